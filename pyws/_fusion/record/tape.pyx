# cython: boundscheck=False, wraparound=False
"""Each thread's record of the statements that have not run yet, as numbers that are also the key to their plan."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF

from pyws._fusion.record.arrays cimport (
    ADDRESS_BITS,
    Array,
    dtype_of,
    fields,
    itemsize_of,
    markers_of,
    ndarray_type,
    references,
    set_type,
    size_of,
    type_number,
    type_of,
)
from pyws._fusion.record.replay cimport Replay, replay_for
from pyws._fusion.record.sites cimport add_site, warn_at, watched_flags

import mmap
import threading

import numpy as np

from pyws._fusion.record.decoding import actions
from pyws._fusion.record.mappings import may_share
from pyws._system.mapping import Mapping


cdef extern from "_fusion/record/pending.h":
    """
    static __thread PyObject *pyws_own_tape;
    """
    ctypedef struct Marker "pyws_marker":
        PyObject* target
    PyTypeObject pyws_pending_type, pyws_marker_type
    object (*pyws_resolve)(object)
    object pyws_new_marker(object target)
    PyObject* own_tape "pyws_own_tape"
    int PyType_Ready(PyTypeObject* type_) except -1
    object PyArray_NewFromDescr(
        PyTypeObject*, cnp.dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides, void* data, int flags, void*
    )

cnp.import_array()

cdef enum:
    MADE = -1  # in place of an action's number
    WORDS_OF_STATEMENT = 2 + MOST_DIMS + (MOST_INPUTS + 1) * (3 + MOST_DIMS)
    WORDS_OF_BUFFER = 7 + 2 * MOST_DIMS

# Until its plan is known, a statement is taken to save this much for each element.
cdef double PROMISE = 1e-10
cdef object per_thread = threading.local(), mmap_type = mmap.mmap, memmap = np.memmap


@cython.final
cdef class Action:
    """An operation or a reduction, with what the recorder needs to know of it."""

    def __init__(self, action, str name, tuple inputs, cnp.dtype output, is_exact=True, needs_contiguous=False):
        """`name` is the one in NumPy's warnings."""
        self.action, self.name, self.inputs, self.output, self.arity = action, name, inputs, output, len(inputs)
        self.is_exact, self.needs_contiguous = is_exact, needs_contiguous
        self.number = actions.number_of(action)


cdef bint is_recordable(array) noexcept:
    """For an ndarray or a pending value."""
    cdef Array* own = fields(array)
    cdef int number = type_number(array)
    return (
        (number <= cnp.NPY_CDOUBLE and number != cnp.NPY_LONGDOUBLE)
        and own.nd <= MOST_DIMS
        and own.flags & cnp.NPY_ARRAY_ALIGNED
        and own.flags >= 0  # the top bit asks for a warning on writing
        and cnp.PyArray_ISNBO(dtype_of(array).byteorder)
        and dtype_of(array).metadata is None
        and size_of(array) > 0
    )


cdef object owner_of(array):
    """What keeps its memory alive. None if something could take that away or write to it unseen."""
    while True:
        if cnp.PyArray_Check(array):
            if fields(array).flags & cnp.NPY_ARRAY_OWNDATA:
                return array
            if not fields(array).base:
                return None
            if type(<object>fields(array).base) is mmap_type:  # only a memmap, as SharedMemory closes its mapping
                return array if type(array) is memmap else None
            array = <object>fields(array).base
        elif type(array) is memoryview:
            array = array.obj
        else:
            return array if type(array) is bytes or isinstance(array, Mapping) else None


cdef inline bint is_mapping(owner) noexcept:
    return fields(owner).base != NULL if cnp.PyArray_Check(owner) else type(owner) is not bytes


cdef inline bint is_unseen(array, Py_ssize_t own_references) noexcept:
    return references(array) <= own_references + markers_of(array)


cdef void become_array(pending, char* data) noexcept:
    fields(pending).data, fields(pending).weakreflist = data, NULL
    set_type(pending, &ndarray_type)


@cython.final
cdef class Tape:
    def __cinit__(self):
        cdef size_t words = MOST_STATEMENTS * WORDS_OF_STATEMENT + MOST_BUFFERS * WORDS_OF_BUFFER
        self.words = <int64_t*>PyMem_RawMalloc(8 * words)
        self.scalars = <char*>PyMem_RawMalloc(16 * MOST_INPUTS * MOST_STATEMENTS)
        if not self.words or not self.scalars:
            raise MemoryError
        self.owners, self.views, self.sites, self.outer_calls = [None, None], [], [], []
        self.stash = [None] * 96
        del self.stash[64:]  # what stays at the bottom keeps the list from being resized all the time

    def __dealloc__(self):
        global own_tape
        if own_tape == <PyObject*>self:
            own_tape = NULL
        PyMem_RawFree(self.words)
        PyMem_RawFree(self.scalars)

    cdef bint begin(self) except -1:
        """Makes room for a call's statements. False if they may not be put off."""
        if self.is_busy or not self.threads:
            return False
        if (
            max(self.statement_count, self.scalar_count // MOST_INPUTS) > MOST_STATEMENTS - ROOM
            or len(self.owners) > MOST_BUFFERS - 4 * ROOM
            or len(self.views) > 4 * MOST_BUFFERS
        ):
            self.flush("many operations were pending")
        if len(self.owners) == FIRST_BUFFER:  # these settings cannot change before the next fence
            self.watched_flags, self.scalar_count = watched_flags(), 0
        return self.watched_flags >= 0

    cdef object make(self, cnp.dtype dtype, Layout* layout, int contents):
        cdef int number = len(self.owners), axis
        cdef int64_t* words = self.words + self.length
        Py_INCREF(dtype)
        pending = PyArray_NewFromDescr(
            &ndarray_type,
            dtype,
            layout.ndim,
            layout.shape,
            layout.strides,
            <void*>(<size_t>number << ADDRESS_BITS),
            cnp.NPY_ARRAY_WRITEABLE,
            NULL,
        )
        set_type(pending, pending_type)
        self.owners.append(pending)
        self.uses[number] = Use(NULL, False, False, False)
        words[0], words[1], words[2], words[3], words[4] = MADE, layout.ndim, number, contents, dtype.type_num
        for axis in range(layout.ndim):
            words[5 + axis], words[5 + layout.ndim + axis] = layout.shape[axis], layout.strides[axis]
        self.length += 5 + 2 * layout.ndim
        return pending

    cdef bint owns(self, pending) noexcept:
        """False for one that was never computed, or is another thread's."""
        cdef Array* own = fields(pending)
        cdef Py_ssize_t number = <size_t>own.data >> ADDRESS_BITS
        return number < len(self.owners) and self.owners[number] is (<object>own.base if own.base else pending)

    cdef object adopt(self, view, parent):
        """Makes a pending value of a view that NumPy took of one."""
        owner = self.owners[<size_t>fields(parent).data >> ADDRESS_BITS]
        cdef PyObject* base = fields(view).base
        Py_INCREF(owner)
        fields(view).base = <PyObject*>owner
        set_type(view, pending_type)
        Py_XDECREF(base)
        self.views.append(view)
        return view

    cdef int use_of(self, array) except -2:
        """1 if a statement may write to a real array's memory, 0 if one only reads it, and else -1."""
        cdef int number, found = -1
        owner = owner_of(array)
        cdef bint is_mapped = owner is None or is_mapping(owner)
        for number in range(FIRST_BUFFER, len(self.owners)):
            if self.uses[number].is_given and (
                owner is None or self.owners[number] is owner or (is_mapped and self.uses[number].is_mapped)
            ):
                found = max(found, self.uses[number].is_written)
        return found

    cdef bint describe(self, array, Layout* loop, Operand* operand, bint is_written) except -1:
        """As it is broadcast to the loop's shape. False if its memory cannot be tracked."""
        cdef Array* own = fields(array)
        cdef int axis, at, number = <size_t>own.data >> ADDRESS_BITS
        cdef bint is_mapped
        if type_of(array) == pending_type:
            if not self.owns(array):
                return False
            operand.offset = <size_t>own.data - (<size_t>number << ADDRESS_BITS)
        else:
            owner = owner_of(array)
            if owner is None:
                return False
            is_mapped = is_mapping(owner)
            number = len(self.owners)
            for at in range(FIRST_BUFFER, len(self.owners)):
                if self.owners[at] is owner:
                    number = at
                elif is_mapped and self.uses[at].is_mapped and (is_written or self.uses[at].is_written):
                    if may_share(owner, self.owners[at]):
                        return False
            if number == len(self.owners):
                self.owners.append(owner)
                self.uses[number] = Use(own.data, True, False, is_mapped)
            self.uses[number].is_written |= is_written
            operand.offset = own.data - self.uses[number].origin
        operand.buffer, operand.type = number, type_number(array)
        for axis in range(loop.ndim):
            at = axis - loop.ndim + own.nd
            operand.strides[axis] = own.strides[at] if at >= 0 and own.dimensions[at] > 1 else 0
        return True

    cdef char* add_scalar(self, int type_, Operand* operand) noexcept:
        """Returns where its value goes. It is part of the next statement."""
        cdef int axis
        operand.buffer, operand.type, operand.offset = 0, type_, 16 * self.scalar_count
        for axis in range(MOST_DIMS):
            operand.strides[axis] = 0
        self.scalar_count += 1
        return self.scalars + operand.offset

    cdef int add(self, Action action, Layout* loop, Operand* operands) except -1:
        """The first operand is the output."""
        cdef int64_t* words = self.words + self.length
        cdef int axis, index
        cdef double promise = PROMISE
        add_site(self.sites, action.name)
        words[0], words[1] = action.number, loop.ndim
        words += 2
        for axis in range(loop.ndim):
            words[axis] = loop.shape[axis]
            promise *= loop.shape[axis]
        words += loop.ndim
        for index in range(action.arity + 1):
            words[0], words[1], words[2] = operands[index].buffer, operands[index].type, operands[index].offset
            for axis in range(loop.ndim):
                words[3 + axis] = operands[index].strides[axis]
            words += 3 + loop.ndim
        self.length, self.idle_hooks = words - self.words, 0
        self.statement_count += 1
        self.gain += promise
        self.promised += promise
        return 0

    cdef int flush(self, reason) except -1:
        """Runs every statement, and makes arrays of the pending values that anything can still see."""
        cdef Py_ssize_t count = len(self.owners), number
        if count == FIRST_BUFFER or self.is_busy:
            return 0
        cdef list owners = self.owners, sites = self.sites, views = seen_views(self.views)
        cdef list memory = [None] * count
        cdef int64_t* fates = self.words + self.length
        cdef char* origins[MOST_BUFFERS]
        cdef Replay replay
        for number in range(FIRST_BUFFER, count):
            fates[number - FIRST_BUFFER] = fate_of(owners[number], self.uses[number].is_given)
            origins[number] = self.uses[number].origin
            if self.uses[number].is_given:
                memory[number], owners[number] = owners[number], None
        origins[0] = self.scalars
        words = PyBytes_FromStringAndSize(<char*>self.words, 8 * (self.length + count - FIRST_BUFFER))
        key = words, count, self.threads
        self.owners, self.views, self.sites, self.is_busy = [None, None], [], [], True
        self.gain -= self.promised
        self.length = self.scalar_count = self.statement_count = self.promised = 0
        try:
            replay = replay_for(key)
            raised = replay.run(memory, origins, self.watched_flags, self.log, sites, reason, &self.gain)
        finally:
            self.is_busy = False
            settle(owners, views, memory)
        for number, flags in raised or ():
            warn_at(sites, number, flags)
        return 0


cdef list seen_views(list views):
    """The others let go of their buffers, as markers are all that refer to them."""
    cdef list seen = []
    cdef PyObject* base
    for view in views:
        if is_unseen(view, 2):
            base, fields(view).base, fields(view).data = fields(view).base, NULL, NULL
            Py_XDECREF(base)
        else:
            seen.append(view)
    return seen


cdef int64_t fate_of(owner, bint is_given) noexcept:
    """-1 if anything can see the buffer later. Else the bytes that are freed with it, if it is given."""
    if not is_given:
        return 0 if is_unseen(owner, 2) else -1
    if references(owner) > 2 or not cnp.PyArray_CheckExact(owner) or fields(owner).base or fields(owner).weakreflist:
        return -1
    return size_of(owner) * itemsize_of(owner)


cdef void settle(list owners, list views, list memory) noexcept:
    """Each pending value takes over the memory that was filled for it. One with none can no longer be used."""
    cdef size_t address
    cdef Array* giver
    for owner, filled in zip(owners, memory):
        if owner is not None and filled is None:
            fields(owner).data = NULL
        elif owner is not None:
            giver = fields(filled)
            become_array(owner, giver.data)
            fields(owner).mem_handler, giver.mem_handler = giver.mem_handler, NULL
            fields(owner).flags |= cnp.NPY_ARRAY_OWNDATA
            giver.flags &= ~cnp.NPY_ARRAY_OWNDATA
    for view in views:
        address, giver = <size_t>fields(view).data, <Array*>fields(view).base
        if giver.data:
            become_array(view, giver.data + (address & ((<size_t>1 << ADDRESS_BITS) - 1)))
        else:
            fields(view).data = NULL


cdef Tape current():
    global own_tape
    if not own_tape:
        per_thread.tape = Tape()
        own_tape = <PyObject*>per_thread.tape
    return <Tape>own_tape


cdef object new_marker(pending):
    return pyws_new_marker(pending)


cdef object resolve(thing):
    if type_of(thing) == &pyws_marker_type:
        thing = <object>(<Marker*><PyObject*>thing).target
    if type_of(thing) == pending_type:
        current().flush("a frame was inspected")
    if type_of(thing) == pending_type:
        raise RuntimeError(
            "pyws.fused has not computed this array: its function had no more use for it, ran out of memory, "
            "or is still running on another thread"
        )
    return thing


pyws_resolve, pending_type = resolve, &pyws_pending_type
PyType_Ready(&pyws_pending_type)
PyType_Ready(&pyws_marker_type)
