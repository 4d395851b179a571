cdef enum:
    DEEPEST = 128  # frames of a stack

cdef list frames_from(frame, dict codes)
