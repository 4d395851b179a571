"""Records allocations for a trace, in memory that follows the live arrays and the call sites, not the events."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memset
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport getpid, usleep

from pyws._alloc.pool cimport Pool
from pyws._scopes cimport listener as hooks
from pyws._scopes.stack cimport Scope, skip_abandoned, top
from pyws._system.compiler cimport load_acquire, next_number, store_release
from pyws._system.frames cimport code_of, instruction_of, new_caller_reference, new_frame_reference
from pyws._system.layer cimport CHEAP_CLOCK
from pyws._system.stacks cimport DEEPEST, calls_from
from pyws._system.table cimport Table, table_get, table_make_room, table_pop, table_put
from pyws._tracing.sampling cimport frames_of

from pyws._tracing.stacks import trimmed, up_to_blamed


cdef enum:
    MOMENTS = 1024
    REMEMBERED_DEATHS = 10000
    VISIBLE = 4096  # a smaller change cannot be seen in the picture, and is not worth the exact clock
    MOST_STACKS = 50000  # further ones count by their line alone
    FUSABLE = 128 << 10
    SHORT_LIFE = 64  # allocations
    FIRST_MILESTONE = 1 << 20
    LONGEST_HOLD = 1  # seconds that an allocation waits for a report

MOST_DESTROYED = REMEMBERED_DEATHS

cdef struct Record:
    uint64_t serial
    size_t address
    size_t nbytes
    double time
    uint64_t scope
    uint32_t site
    uint32_t workspace

cdef struct Site:
    uint64_t allocations
    uint64_t total_bytes
    size_t live_count
    size_t live_bytes
    uint64_t spilled_bytes
    uint64_t outlived_bytes
    uint64_t temporary_bytes
    size_t peak_bytes  # its live bytes at peak number `peak_number`
    uint64_t peak_number

cdef struct Moment:
    bint seen
    size_t highest
    size_t last
    size_t capacity
    uint64_t cycles
    uint64_t spills

cdef list recorders = []  # also the lock, through critical sections, which let the Python code inside them block
cdef uint64_t scopes_numbered = 0


cdef inline double now(bint exactly=True) noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC if exactly else CHEAP_CLOCK, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline int put(Table* table, size_t key, size_t value) except -1:
    if not table_make_room(table):
        raise MemoryError
    table_put(table, key, <void*>value)
    return 0


@cython.final
cdef class Recorder:
    """A site is a call stack."""

    cdef bint recording
    cdef double start, moment_length
    cdef readonly double duration
    cdef readonly uint64_t allocations
    cdef readonly size_t live_bytes, peak_bytes
    cdef uint64_t peak_number, deaths
    cdef Table live  # address: Record
    cdef Record* dead  # a ring of the latest deaths
    cdef Table open_scopes
    cdef Table site_at  # hash of a stack: site number + 1
    cdef dict codes  # kept alive, so that their addresses stay theirs
    cdef dict site_numbers  # by stack
    cdef Site* sites
    cdef size_t site_room
    cdef dict workspace_numbers  # by id
    cdef uint64_t last_pool, last_scope
    cdef uint32_t last_workspace
    cdef Table capacities  # pool serial: capacity
    cdef size_t capacity
    cdef Moment moments[MOMENTS]
    cdef int reporting_process  # its id, or 0
    cdef uint64_t total_bytes, total_milestone, peak_milestone
    cdef readonly int milestones_passed, milestones_reported

    def __cinit__(self):
        self.codes, self.site_numbers, self.workspace_numbers = {}, {}, {None: 0}
        self.moment_length = 1e-5
        self.dead = <Record*>calloc(REMEMBERED_DEATHS, sizeof(Record))
        if not self.dead:
            raise MemoryError

    def __dealloc__(self):
        cdef size_t index
        for index in range(self.live.size):
            free(self.live.slots[index].value)
        free(self.live.slots)
        free(self.dead)
        free(self.open_scopes.slots)
        free(self.site_at.slots)
        free(self.sites)
        free(self.capacities.slots)

    def begin(self):
        with cython.critical_section(recorders):
            self.recording, self.start = True, now()
            recorders.append(self)
            hooks.is_listening = len(recorders) > 0

    def end(self):
        """Record no more allocations. Deaths are noticed until `forget`."""
        with cython.critical_section(recorders):
            self.moment(now() - self.start)
            self.recording = False

    def hold_at_milestones(self):
        """Whenever the peak has doubled, or the total grown eightfold, make the allocation wait for `report_made`.

        A crash or a kill gives no warning, so the report on disk must never be far behind. The array that runs the
        machine out of memory is then in it before its pages are touched.
        """
        self.total_milestone = self.peak_milestone = FIRST_MILESTONE
        self.reporting_process = getpid()

    def report_made(self, int milestones):
        store_release(&self.milestones_reported, milestones)

    cdef void wait_for_report(self) noexcept:
        self.total_milestone = max(self.total_milestone, 8 * self.total_bytes)
        self.peak_milestone = max(self.peak_milestone, 2 * self.peak_bytes)
        if self.reporting_process != getpid():  # a forked child has no thread that reports
            return
        self.milestones_passed += 1
        cdef int wanted = self.milestones_passed
        cdef double deadline = now() + LONGEST_HOLD
        with nogil:
            while load_acquire(&self.milestones_reported) < wanted and now() < deadline:
                usleep(500)

    def catch_up(self):
        with cython.critical_section(recorders):
            if self.recording:
                self.moment(now() - self.start)

    def forget(self):
        with cython.critical_section(recorders):
            if self in recorders:
                recorders.remove(self)
            hooks.is_listening = len(recorders) > 0

    cdef Py_ssize_t number_site(self, tuple stack) except -1:
        cdef Site* sites
        if <size_t>len(self.site_numbers) == self.site_room:
            sites = <Site*>realloc(self.sites, (2 * self.site_room + 1) * sizeof(Site))
            if not sites:
                raise MemoryError
            memset(sites + self.site_room, 0, (self.site_room + 1) * sizeof(Site))
            self.sites, self.site_room = sites, 2 * self.site_room + 1
        return self.site_numbers.setdefault(stack, len(self.site_numbers))

    cdef Py_ssize_t describe_stack(self, size_t key) except -1:
        cdef PyObject* innermost = new_frame_reference()
        frame = <object>innermost if innermost else None
        Py_XDECREF(innermost)
        calls = calls_from(frame)
        self.codes.update({id(code): code for code, _, _ in calls})
        stack = trimmed(frames_of(calls))
        if self.site_at.count >= MOST_STACKS:
            return self.number_site(up_to_blamed(stack)[-1:])
        cdef Py_ssize_t number = self.number_site(stack)
        put(&self.site_at, key, number + 1)
        return number

    cdef Py_ssize_t calling_site(self) except -1:
        cdef PyObject* frame = new_frame_reference()
        cdef PyObject* callee
        cdef uint64_t key = 0
        cdef int depth = 0
        while frame and depth < DEEPEST:
            code = code_of(frame)
            # Instructions lie inside the code object, so this sum names one.
            key = (key ^ key >> 29) * 0x9E3779B97F4A7C15ULL + <size_t><PyObject*>code + instruction_of(frame)
            callee, frame, depth = frame, new_caller_reference(frame), depth + 1
            Py_XDECREF(callee)
        Py_XDECREF(frame)
        key = key or 1
        cdef Py_ssize_t found = <Py_ssize_t>table_get(&self.site_at, key)
        return found - 1 if found else self.describe_stack(key)

    cdef Site* changing_site(self, uint32_t number) noexcept:
        """A site copies its share of the peak only when it first changes after it, so a new peak costs nothing."""
        cdef Site* site = &self.sites[number]
        if site.peak_number != self.peak_number:
            site.peak_bytes, site.peak_number = site.live_bytes, self.peak_number
        return site

    cdef Moment* moment(self, double time) noexcept:
        """Bring the timeline up to `time`. When it is full, its moments double in length."""
        cdef int index
        cdef Moment first, second
        self.duration = max(self.duration, time)
        while self.duration >= MOMENTS * self.moment_length:
            for index in range(MOMENTS // 2):
                first, second = self.moments[2 * index], self.moments[2 * index + 1]
                self.moments[index] = second if second.seen else first
                self.moments[index].highest = max(first.highest, second.highest)
                self.moments[index].cycles = first.cycles + second.cycles
                self.moments[index].spills = first.spills + second.spills
            memset(&self.moments[MOMENTS // 2], 0, MOMENTS // 2 * sizeof(Moment))
            self.moment_length *= 2
        cdef Moment* moment = &self.moments[min(<int>(self.duration / self.moment_length), MOMENTS - 1)]
        moment.seen, moment.last, moment.capacity = True, self.live_bytes, self.capacity
        moment.highest = max(moment.highest, self.live_bytes)
        return moment

    cdef uint32_t enter_workspace(self, Pool pool) except? 0:
        cdef size_t capacity = pool.state.budget.capacity, known = <size_t>table_get(&self.capacities, pool.serial)
        if capacity != known:
            put(&self.capacities, pool.serial, capacity)
            self.capacity += capacity - known
        if pool.serial != self.last_pool:
            self.last_workspace = self.workspace_numbers.setdefault(pool.id, len(self.workspace_numbers))
            self.last_pool = pool.serial
        return self.last_workspace

    cdef uint64_t enter_scope(self) except? 0:
        cdef Scope scope = skip_abandoned(top())
        if scope is None or scope.workspace is None or scope.context is None:
            return 0
        scope.serial = scope.serial or next_number(&scopes_numbered)
        if scope.serial != self.last_scope:
            put(&self.open_scopes, scope.serial, True)
            self.last_scope = scope.serial
        return scope.serial

    cdef int allocated(self, size_t address, size_t nbytes, Pool pool) except -1:
        cdef Record entry
        cdef bint in_workspace = pool is not None and not pool.state.retired
        entry.site = self.calling_site()
        entry.workspace = self.enter_workspace(pool) if in_workspace else 0
        entry.scope = self.enter_scope() if in_workspace else 0
        # No Python code runs from here on, so nothing else changes the recorder.
        cdef Record* record = <Record*>malloc(sizeof(Record)) if table_make_room(&self.live) else NULL
        if not record:
            raise MemoryError
        self.allocations += 1
        entry.serial, entry.address, entry.nbytes = self.allocations, address, nbytes
        entry.time = max(now(nbytes >= VISIBLE) - self.start, self.duration)
        record[0] = entry
        table_put(&self.live, address, record)
        cdef bint spilled = in_workspace and pool.state.budget.spilled and not pool.holds(address)
        cdef Site* site = self.changing_site(entry.site)
        site.allocations += 1
        site.total_bytes += nbytes
        site.live_count += 1
        site.live_bytes += nbytes
        site.spilled_bytes += nbytes * spilled
        self.live_bytes += nbytes
        if self.live_bytes > self.peak_bytes:
            self.peak_bytes = self.live_bytes
            self.peak_number += 1
        self.moment(entry.time).spills += spilled
        self.total_bytes += nbytes
        if self.reporting_process and (
            self.total_bytes >= self.total_milestone or self.peak_bytes >= self.peak_milestone
        ):
            self.wait_for_report()
        return 0

    cdef inline bint has_outlived(self, Record* record) noexcept:
        return record.scope and not table_get(&self.open_scopes, record.scope)

    cdef void freed(self, size_t address) noexcept:
        cdef Record* record = <Record*>table_pop(&self.live, address)
        if not record:
            return
        cdef Site* site = self.changing_site(record.site)
        site.live_count -= 1
        site.live_bytes -= record.nbytes
        site.outlived_bytes += record.nbytes * self.has_outlived(record)
        if record.nbytes >= FUSABLE and self.allocations - record.serial <= SHORT_LIFE:
            site.temporary_bytes += record.nbytes
        self.live_bytes -= record.nbytes
        if self.recording:
            self.moment(now() - self.start if record.nbytes >= VISIBLE else 0)
        self.dead[self.deaths % REMEMBERED_DEATHS] = record[0]
        self.deaths += 1
        free(record)

    def stacks(self):
        """By site number."""
        return list(self.site_numbers)

    def workspace_ids(self):
        return list(self.workspace_numbers)

    # Building Python objects can free arrays, so the queries first copy what they need into bytes.

    cdef bytes copy_live(self):
        cdef size_t index, count = 0
        cdef Record* records = <Record*>malloc((self.live.count + 1) * sizeof(Record))
        if not records:
            raise MemoryError
        for index in range(self.live.size):
            if self.live.slots[index].key:
                records[count] = (<Record*>self.live.slots[index].value)[0]
                count += 1
        try:
            return (<char*>records)[:count * sizeof(Record)]
        finally:
            free(records)

    def live_records(self):
        with cython.critical_section(recorders):
            copy = self.copy_live()
        return unpack_records(copy)

    def dead_records(self):
        with cython.critical_section(recorders):
            copy = (<char*>self.dead)[:min(self.deaths, <uint64_t>REMEMBERED_DEATHS) * sizeof(Record)]
        return unpack_records(copy)

    def is_live(self, uint64_t serial, size_t address):
        with cython.critical_section(recorders):
            record = <Record*>table_get(&self.live, address)
            return record != NULL and record.serial == serial

    def site_totals(self):
        """For each site number, a dict of its totals."""
        cdef size_t index, count
        cdef Record* record
        cdef Site* sites
        with cython.critical_section(recorders):
            count = len(self.site_numbers)
            for index in range(count):
                self.changing_site(index)
            copy = bytearray((<char*>self.sites)[:count * sizeof(Site)])
            sites = <Site*><char*>copy
            for index in range(self.live.size):
                record = <Record*>self.live.slots[index].value
                if record and record.site < count and self.has_outlived(record):
                    sites[record.site].outlived_bytes += record.nbytes
        return [sites[index] for index in range(count)]

    def timeline(self):
        """Each moment in which something happened, as a dict."""
        cdef Moment moments[MOMENTS]
        with cython.critical_section(recorders):
            moments, length = self.moments, self.moment_length
        return [dict(moments[index], time=index * length) for index in range(MOMENTS) if moments[index].seen]


cdef list unpack_records(bytes copy):
    cdef Record* records = <Record*><char*>copy
    return [records[index] for index in range(len(copy) // sizeof(Record))]


cdef void note_allocation(size_t address, size_t size, Pool pool) noexcept:
    cdef Recorder recorder
    with cython.critical_section(recorders):
        for recorder in tuple(recorders) if len(recorders) > 1 else recorders:
            if recorder.recording:
                recorder.allocated(address, size, pool)


cdef void note_free(size_t address) noexcept:
    cdef Recorder recorder
    with cython.critical_section(recorders):
        for recorder in recorders:
            recorder.freed(address)


cdef void note_scope_end(uint64_t scope, bint ends_cycle) noexcept:
    cdef Recorder recorder
    with cython.critical_section(recorders):
        for recorder in recorders:
            table_pop(&recorder.open_scopes, scope)
            if ends_cycle and recorder.recording:
                recorder.moment(now() - recorder.start).cycles += 1


cdef void note_workspace_end(uint64_t pool) noexcept:
    cdef Recorder recorder
    with cython.critical_section(recorders):
        for recorder in recorders:
            recorder.capacity -= <size_t>table_pop(&recorder.capacities, pool)


hooks.listener.allocated, hooks.listener.freed = note_allocation, note_free
hooks.listener.scope_ended, hooks.listener.workspace_ended = note_scope_end, note_workspace_end
