cdef list frames_of(list calls)
