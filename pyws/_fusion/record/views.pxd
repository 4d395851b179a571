from pyws._fusion.record.tape cimport Tape


cdef bint is_view_key(array, key) except -1
cdef object item_of(Tape tape, array, key)
cdef object attribute_of(Tape tape, array, name)
cdef object view_by(Tape tape, array, str method, tuple arguments)
cdef object broadcast_view(Tape tape, array, tuple shape)
cdef object call_on_shapes(function, tuple arguments)
