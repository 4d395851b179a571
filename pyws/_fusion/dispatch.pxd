from pyws._fusion.record.tape cimport Tape


cdef object DONE, UNDONE
cdef object dispatch(Tape tape, function, tuple arguments, dict keywords)
cdef object read_attribute(Tape tape, thing, name)
cdef object with_followed_method(Tape tape, thing, str name, tuple arguments)
cdef object private_append
cdef object by_special_method(Tape tape, int operator, left, right)
