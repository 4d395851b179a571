cdef enum:
    DEEPEST = 128  # calls of a stack

cdef list calls_from(frame)
cpdef dict running_stacks()
