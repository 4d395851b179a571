from pyws._fusion.record.tape cimport Tape


cdef object operate(Tape tape, int operator, left, right, bint is_in_place)
cdef object gather(array, key)
cdef bint store(Tape tape, array, key, value) except -1
cdef bint update_where(Tape tape, int operator, array, mask, value) except -1
