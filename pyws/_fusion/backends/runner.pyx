# cython: boundscheck=False, wraparound=False
"""Runs programs on one tile after another, on many threads and without the GIL."""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree, PyMem_RawMalloc
from libc.string cimport memcpy, memset

from pyws._fusion.backends.workers cimport Job, MOST_THREADS, run_job
from pyws._system.clock cimport seconds_now
from pyws._system.compiler cimport load_relaxed, or_atomically, round_up, store_relaxed, unlikely
from pyws._system.floats cimport feclearexcept, fetestexcept, vector_flags


cdef extern from * nogil:
    """
    #define pyws_published(variable) __atomic_load_n(variable, __ATOMIC_ACQUIRE)
    #define pyws_publish(variable, value) __atomic_store_n(variable, value, __ATOMIC_RELEASE)
    #define pyws_raise_current() (-1)
    """
    Code* published "pyws_published"(Code** variable)
    void publish "pyws_publish"(Code** variable, Code* value)
    int check_signals "PyErr_CheckSignals"()  # leaves its exception set
    int raise_current "pyws_raise_current"() except -1

ctypedef void (*Generated)(Slot* slots, int64_t rows, int64_t columns) noexcept nogil

cpdef enum Action:
    CALL  # an inner loop
    RUN  # generated code
    COMMIT  # what follows cannot be done twice

cdef enum:
    TILES_BETWEEN_SIGNALS = 1024
    STAGING = -1
    LOCAL = -2
    RESPITE = 8  # tiles that go straight to the interpreter after one had to be run again

cdef struct Run:
    Space** spaces
    int space_count
    char** buffers
    int* flags
    int watched_flags
    char* memory
    Py_ssize_t memory_per_thread
    Py_ssize_t slot_bytes
    Py_ssize_t staging_bytes  # with the local buffers, which come first
    Py_ssize_t local_bytes
    char* totals  # of a tree: 16 bytes for each fold and chunk
    bint can_stop
    int is_stopped

cdef struct Worker:
    Run* run
    Space* space
    Code* generated
    Slot* origin  # of the streams, at the start of a rectangle
    Slot* slots
    char* locals
    Py_ssize_t first_row
    char* staging
    char* registers
    int respite
    bint is_caller
    unsigned tiles


cdef void* zeroed(Py_ssize_t count, Py_ssize_t size) except NULL:
    cdef void* memory = PyMem_RawCalloc(count + 1, size)
    if not memory:
        raise MemoryError
    return memory


cdef inline void note_flags(Run* run, int place) noexcept nogil:
    cdef int flags = fetestexcept(run.watched_flags) if run.watched_flags else 0
    if unlikely(flags):
        or_atomically(&run.flags[place], flags)
        feclearexcept(flags)


cdef inline bint is_stopped(Worker* worker) noexcept nogil:
    if not worker.run.can_stop:
        return False
    worker.tiles += 1
    if worker.is_caller and not worker.tiles % TILES_BETWEEN_SIGNALS and not worker.run.is_stopped:
        with gil:
            store_relaxed(&worker.run.is_stopped, check_signals() < 0)
    return load_relaxed(&worker.run.is_stopped)


cdef inline void call(Instruction* instruction, Slot* slots, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    cdef char* pointers[MOST_OPERANDS]
    cdef Py_ssize_t strides[MOST_OPERANDS]
    cdef Py_ssize_t row, count = columns * rows
    cdef int index
    cdef Slot* slot
    for index in range(instruction.count):
        slot = &slots[instruction.slots[index]]
        strides[index] = slot.inner
        if slot.row != slot.inner * columns:
            count = columns
    for row in range(rows if count == columns else 1):
        for index in range(instruction.count):
            slot = &slots[instruction.slots[index]]
            pointers[index] = slot.data + row * slot.row
        (<InnerLoop>instruction.function)(pointers, &count, strides, instruction.data)


cdef bint run_tile(Worker* worker, Code* code, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """False if generated code raised a flag, which only the interpreter can trace to its line."""
    cdef Slot* registers = worker.slots + worker.space.stream_count
    cdef Instruction* instruction
    cdef Py_ssize_t size
    cdef int index, watched = worker.run.watched_flags
    cdef bint can_repeat = code != worker.space.interpreted
    for index in range(code.register_count):
        size = code.registers[index].itemsize
        registers[index] = Slot(worker.registers + code.registers[index].offset, size, size * columns)
    for index in range(code.instruction_count):
        instruction = &code.instructions[index]
        if instruction.action == COMMIT:
            can_repeat = False
        elif instruction.action == CALL:
            call(instruction, worker.slots, rows, columns)
            if can_repeat and watched and unlikely(fetestexcept(watched)):
                return False
            if not can_repeat:
                note_flags(worker.run, worker.space.flags[instruction.step])
        else:
            (<Generated>instruction.function)(worker.slots, rows, columns)
            if can_repeat and unlikely(vector_flags(watched)):
                return False
    return True


cdef void run_rectangle(
    Worker* worker, Code* code, Py_ssize_t top, Py_ssize_t left, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """Long rows are cut into nearly equal tiles, so that none is too short for generated code."""
    cdef Py_ssize_t pieces = (columns + code.tile_length - 1) // code.tile_length
    cdef Py_ssize_t most_rows = max(code.tile_length // columns, 1), row = top, height, piece, start, stop
    cdef Slot* origin
    cdef int index
    while row < top + rows and not is_stopped(worker):
        height, start = min(most_rows, top + rows - row), 0
        for piece in range(1, pieces + 1):
            stop = columns if piece == pieces else columns * piece // pieces
            for index in range(worker.space.stream_count):
                origin = &worker.origin[index]
                worker.slots[index] = origin[0]
                worker.slots[index].data += row * origin.row + (left + start) * origin.inner
            if code == worker.space.interpreted:
                run_tile(worker, code, height, stop - start)
            elif worker.respite or stop - start < code.least_columns:
                worker.respite -= worker.respite > 0
                run_rectangle(worker, worker.space.interpreted, row, left + start, height, stop - start)
            elif not run_tile(worker, code, height, stop - start):
                feclearexcept(worker.run.watched_flags)
                worker.respite = RESPITE
                run_rectangle(worker, worker.space.interpreted, row, left + start, height, stop - start)
            start = stop
        row += height


cdef inline char* address(Worker* worker, Placed* placed, Py_ssize_t* position, int ndim) noexcept nogil:
    cdef char* data = worker.locals if placed.buffer == LOCAL else worker.run.buffers[placed.buffer]
    cdef int axis
    data += placed.offset - worker.first_row * placed.row_bytes
    for axis in range(ndim):
        data += position[axis] * placed.strides[axis]
    return data


cdef inline void unravel(Py_ssize_t point, Py_ssize_t* shape, int ndim, Py_ssize_t* position) noexcept nogil:
    cdef int axis
    for axis in reversed(range(ndim)):
        position[axis] = point % shape[axis]
        point //= shape[axis]


cdef void run_points(Worker* worker, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """So many points in C order. What is staged lands in that order too, from the start of its area."""
    cdef Space* space = worker.space
    cdef Py_ssize_t position[MOST_DIMS]
    cdef Py_ssize_t done = 0, rows, columns, size
    cdef int last = space.ndim - 1, index
    cdef Placed* placed
    while done < count and not is_stopped(worker):
        unravel(start + done, space.shape, space.ndim, position)
        rows, columns = 1, min(space.shape[last] - position[last], count - done)
        if last and columns == space.shape[last]:
            rows = min(space.shape[last - 1] - position[last - 1], (count - done) // columns)
        for index in range(space.stream_count):
            placed = &space.streams[index]
            if placed.buffer == STAGING:
                size = placed.strides[0]
                worker.origin[index] = Slot(worker.staging + placed.offset + done * size, size, size * columns)
            else:
                worker.origin[index] = Slot(
                    address(worker, placed, position, space.ndim),
                    placed.strides[last],
                    placed.strides[last - 1] if last else 0,
                )
        run_rectangle(worker, worker.generated if worker.generated else space.interpreted, 0, 0, rows, columns)
        done += rows * columns


cdef inline void fold_into(Fold* fold, char* total, char* items, Py_ssize_t count) noexcept nogil:
    """The way that NumPy calls a loop to reduce."""
    cdef char* pointers[3]
    cdef Py_ssize_t strides[3]
    pointers[0], pointers[1], pointers[2] = total, items, total
    strides[0], strides[1], strides[2] = 0, fold.itemsize, 0
    fold.function(pointers, &count, strides, fold.data)


cdef inline void fold_staged(
    Worker* worker, Fold* fold, char* total, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    memcpy(total, fold.identity, fold.itemsize)
    fold_into(fold, total, worker.staging + worker.space.streams[fold.stream].offset + first * fold.itemsize, count)


cdef inline void join_totals(Run* run, Space* space, char* totals, char* others) noexcept nogil:
    cdef int index
    for index in range(space.fold_count):
        fold_into(&space.folds[index], totals + 16 * index, others + 16 * index, 1)
        note_flags(run, space.folds[index].flag)


cdef inline void store_totals(Worker* worker, Space* space, Py_ssize_t row, char* totals) noexcept nogil:
    cdef Py_ssize_t position[MOST_DIMS]
    cdef int index
    cdef Fold* fold
    unravel(row, space.shape, space.kept_ndim, position)
    for index in range(space.fold_count):
        fold = &space.folds[index]
        memcpy(address(worker, &fold.target, position, space.kept_ndim), totals + 16 * index, fold.itemsize)


cdef inline Py_ssize_t first_branch(Py_ssize_t count) noexcept nogil:
    return count // 16 * 8


cdef void fold_branch(Worker* worker, Py_ssize_t start, Py_ssize_t count, char* totals) noexcept nogil:
    """Follows NumPy's pairwise tree. Each level takes the next set of totals for its second half."""
    cdef Space* space = worker.space
    cdef Py_ssize_t half = first_branch(count)
    cdef char* second = totals + 16 * space.fold_count
    cdef int index
    if is_stopped(worker):
        return
    if count <= space.staged_length:
        run_points(worker, start, count)
        for index in range(space.fold_count):
            fold_staged(worker, &space.folds[index], totals + 16 * index, 0, count)
            note_flags(worker.run, space.folds[index].flag)
        return
    fold_branch(worker, start, half, totals)
    fold_branch(worker, start + half, count - half, second)
    join_totals(worker.run, space, totals, second)


cdef void fold_rows(Worker* worker, Py_ssize_t row, Py_ssize_t stop) noexcept nogil:
    cdef Space* space = worker.space
    cdef Py_ssize_t position[MOST_DIMS]
    cdef Py_ssize_t length = space.row_length, rows, each
    cdef char* totals = worker.staging
    cdef Fold* fold
    cdef int index
    while row < stop and not is_stopped(worker):
        rows = min(space.staged_length // length, stop - row)
        if not rows:
            fold_branch(worker, row * length, length, totals)
            store_totals(worker, space, row, totals)
            row += 1
            continue
        run_points(worker, row * length, rows * length)
        for index in range(space.fold_count):
            fold = &space.folds[index]
            for each in range(rows):
                unravel(row + each, space.shape, space.kept_ndim, position)
                fold_staged(
                    worker, fold, address(worker, &fold.target, position, space.kept_ndim), each * length, length
                )
            note_flags(worker.run, fold.flag)
        row += rows


cdef void fold_subtree(Worker* worker, Py_ssize_t chunk) noexcept nogil:
    """The bits of a chunk's number are the way down the tree to it."""
    cdef Space* space = worker.space
    cdef Py_ssize_t start = 0, count = space.row_length, bit = space.chunks // 2, half
    while bit:
        half = first_branch(count)
        start, count = start + half if chunk & bit else start, count - half if chunk & bit else half
        bit //= 2
    fold_branch(worker, start, count, worker.staging)
    memcpy(worker.run.totals + 16 * space.fold_count * chunk, worker.staging, 16 * space.fold_count)


cdef void join_subtrees(Run* run, Space* space) noexcept nogil:
    cdef Py_ssize_t gap = 1, chunk, size = 16 * space.fold_count
    feclearexcept(run.watched_flags)
    while gap < space.chunks:
        chunk = 0
        while chunk < space.chunks:
            join_totals(run, space, run.totals + chunk * size, run.totals + (chunk + gap) * size)
            chunk += 2 * gap
        gap *= 2
    cdef Worker worker
    worker.run, worker.locals, worker.first_row = run, NULL, 0
    store_totals(&worker, space, 0, run.totals)


cdef void run_chunk(void* work, int thread, Py_ssize_t chunk) noexcept nogil:
    cdef Run* run = <Run*>work
    cdef char* memory = run.memory + thread * run.memory_per_thread
    cdef Worker worker
    cdef Space* space
    cdef Py_ssize_t own, first, stop, results
    cdef int index
    worker.run, worker.origin, worker.slots = run, <Slot*>memory, <Slot*>(memory + run.slot_bytes)
    worker.is_caller, worker.tiles = thread == 0, 0
    worker.locals = memory + 2 * run.slot_bytes
    worker.staging, worker.registers = worker.locals + run.local_bytes, worker.locals + run.staging_bytes
    if fetestexcept(run.watched_flags):
        feclearexcept(run.watched_flags)
    for index in range(run.space_count):
        worker.space = space = run.spaces[index]
        own = chunk - space.first_chunk
        if not 0 <= own < space.chunks:
            continue
        worker.respite, worker.generated = 0, published(space.generated)
        if worker.generated and not fits(run, space, worker.generated):
            worker.generated = NULL
        first, stop = space.units * own // space.chunks, space.units * (own + 1) // space.chunks
        worker.first_row = first
        if space.is_tree:
            fold_subtree(&worker, own)
        elif space.fold_count:
            results = space.unit_length // space.row_length
            fold_rows(&worker, first * results, stop * results)
        else:
            run_points(&worker, first * space.unit_length, (stop - first) * space.unit_length)


cdef inline Py_ssize_t slot_bytes(Space* space, Code* code) noexcept nogil:
    return round_up((space.stream_count + code.register_count) * sizeof(Slot), 64)


cdef inline bint fits(Run* run, Space* space, Code* code) noexcept nogil:
    """Code that arrives in the middle of a run may need more memory than was set aside."""
    return (
        slot_bytes(space, code) <= run.slot_bytes
        and 2 * run.slot_bytes + run.staging_bytes + code.register_bytes <= run.memory_per_thread
    )


@cython.final
cdef class Program:
    """What is done to one tile. Its slots are the loop's streams, and then its registers."""

    def __init__(self, list instructions, list registers, tile_length, least_columns=1, owner=None):
        """An instruction is (action, step, slots, function, data), and a register is (offset, itemsize)."""
        cdef Instruction* instruction
        cdef Code* code = &self.code
        code.instructions = <Instruction*>zeroed(len(instructions), sizeof(Instruction))
        code.registers = <Register*>zeroed(len(registers), sizeof(Register))
        code.instruction_count, code.register_count = len(instructions), len(registers)
        code.tile_length, code.least_columns, self.owner = tile_length, least_columns, owner
        for index, (action, step, slots, function, data) in enumerate(instructions):
            instruction = &code.instructions[index]
            instruction.action, instruction.step, instruction.count = action, step, len(slots)
            instruction.function, instruction.data = <void*><size_t>function, <void*><size_t>data
            for place, slot in enumerate(slots):
                instruction.slots[place] = slot
        for index, (offset, itemsize) in enumerate(registers):
            code.registers[index] = Register(offset, itemsize)
            code.register_bytes = max(code.register_bytes, offset + itemsize * tile_length)

    def __dealloc__(self):
        PyMem_RawFree(self.code.instructions)
        PyMem_RawFree(self.code.registers)


@cython.final
cdef class Kernel:
    """A loop, with the programs that run it."""

    def __init__(self, loop, Program interpreted, double reports_at):
        self.loop, self.interpreted, self.reports_at = loop, interpreted, reports_at

    def adopt(self, Program generated):
        """Running threads may hold on to the code, so it is never replaced."""
        if self.generated is None:
            self.generated = generated
            publish(&self.generated_code, &generated.code)


cdef void place(Placed* placed, source) except *:
    placed.buffer, placed.offset, strides, placed.row_bytes = source
    for axis, stride in enumerate(strides):
        placed.strides[axis] = stride


@cython.final
cdef class Nest:
    """A kernel over a box of points, and how that box is shared out in chunks."""

    def __init__(self, Kernel kernel, box):
        """`box` is a `pyws._fusion.backends.boxes.Box`."""
        cdef Space* space = &self.space
        cdef Fold* fold
        cdef bytes identity
        self.kernel, space.interpreted, space.generated = kernel, &kernel.interpreted.code, &kernel.generated_code
        space.streams = <Placed*>zeroed(len(box.streams), sizeof(Placed))
        space.folds = <Fold*>zeroed(len(box.folds), sizeof(Fold))
        space.flags = <int*>zeroed(len(box.origins), sizeof(int))
        space.ndim, space.stream_count, space.fold_count = len(box.shape), len(box.streams), len(box.folds)
        space.kept_ndim, space.row_length, space.staged_length = box.kept_ndim, box.row_length, box.staged_length
        space.units, space.unit_length, space.first_chunk, space.chunks, space.is_tree = box.sharing
        for index, length in enumerate(box.shape):
            space.shape[index] = length
        for index, origin in enumerate(box.origins):
            space.flags[index] = origin
        for index, stream in enumerate(box.streams):
            place(&space.streams[index], stream)
        self.staging_bytes = 64 * 16 * space.fold_count  # totals, for each level of the deepest tree
        for index, each in enumerate(box.folds):
            fold, identity = &space.folds[index], each.identity
            fold.stream, fold.flag, fold.itemsize = each.stream, each.origin, len(identity)
            fold.function, fold.data = <InnerLoop><size_t>each.operation.function, <void*><size_t>each.operation.data
            memcpy(fold.identity, <char*>identity, fold.itemsize)
            place(&fold.target, each.target)
            space.streams[fold.stream].offset = self.staging_bytes
            space.streams[fold.stream].strides[0] = fold.itemsize
            self.staging_bytes += round_up(fold.itemsize * space.staged_length, 64) + 64

    def __dealloc__(self):
        PyMem_RawFree(self.space.streams)
        PyMem_RawFree(self.space.folds)
        PyMem_RawFree(self.space.flags)


@cython.final
cdef class Sweep:
    """One pass over memory. A chunk runs its share of each nest in turn, and chunks are independent."""

    def __init__(self, tuple nests, int threads, Py_ssize_t local_bytes=0):
        cdef Nest nest
        self.local_bytes = local_bytes
        self.nests, self.spaces = nests, <Space**>zeroed(len(nests), sizeof(Space*))
        for index, nest in enumerate(nests):
            self.spaces[index] = &nest.space
            self.chunks = max(self.chunks, nest.space.first_chunk + nest.space.chunks)
        self.threads = min(threads, self.chunks, MOST_THREADS)

    def __dealloc__(self):
        PyMem_RawFree(self.spaces)

    cdef int run(self, char** buffers, int watched_flags, int* flags, bint can_stop) except -1:
        """After a MemoryError it has done nothing. Signal handlers run in it only if it can stop."""
        cdef Run run
        memset(&run, 0, sizeof(Run))
        run.spaces, run.space_count, run.buffers, run.flags = self.spaces, len(self.nests), buffers, flags
        run.watched_flags, run.local_bytes, run.can_stop = watched_flags, self.local_bytes, can_stop
        cdef Space* first = self.spaces[0]
        cdef Py_ssize_t register_bytes = 0, waiting = 0, total_bytes = 16 * first.fold_count * first.chunks
        cdef Code* codes[2]
        cdef Code* code
        cdef Nest nest
        cdef Job job
        for nest in self.nests:
            run.staging_bytes = max(run.staging_bytes, self.local_bytes + nest.staging_bytes)
            codes[0], codes[1] = nest.space.interpreted, published(nest.space.generated)
            for code in codes:
                if code:
                    run.slot_bytes = max(run.slot_bytes, slot_bytes(&nest.space, code))
                    register_bytes = max(register_bytes, code.register_bytes)
            waiting += 0 if published(nest.space.generated) else nest.space.units * nest.space.unit_length
        run.memory_per_thread = round_up(2 * run.slot_bytes + run.staging_bytes + register_bytes + 64, 128)
        cdef char* memory = <char*>PyMem_RawMalloc(run.memory_per_thread * self.threads + total_bytes + 128)
        if not memory:
            raise MemoryError
        run.memory = <char*>round_up(<size_t>memory, 128)
        run.totals = run.memory + run.memory_per_thread * self.threads
        job.work, job.run, job.threads = &run, run_chunk, self.threads
        cdef double started = seconds_now() if waiting else 0
        with nogil:
            run_job(&job, self.chunks)
            if first.is_tree:
                join_subtrees(&run, first)
        PyMem_RawFree(memory)
        if run.is_stopped:
            raise_current()
        if waiting:
            share_out(self.nests, (seconds_now() - started) * self.threads / waiting)
        return 0


cdef void share_out(tuple nests, double seconds_per_point) noexcept:
    cdef Nest nest
    for nest in nests:
        if not published(nest.space.generated):
            nest.kernel.seconds += seconds_per_point * nest.space.units * nest.space.unit_length
            if nest.kernel.seconds >= nest.kernel.reports_at:
                nest.kernel.reports_at = 1e300
                hot.append(nest.kernel)


hot = []  # kernels whose time in the interpreter has passed their `reports_at`, for whoever wants to take them
