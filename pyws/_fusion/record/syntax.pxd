from pyws._fusion.record.tape cimport Tape


cdef object operate(Tape tape, int operator, left, right, bint is_in_place)
cdef object gather(Tape tape, array, key)
cdef bint scatter(Tape tape, array, mask, values) except -1
cdef bint copy_where(Tape tape, array, source, key) except -1
cdef bint store(Tape tape, array, key, value) except -1
cdef bint update_where(Tape tape, int operator, array, mask, value) except -1
cdef object operate_on_named(Tape tape, int operator, left, right)
