"""Reads call stacks. It is compiled so that no other thread runs, and no frame ends, while it holds one."""

from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport usleep

import sys


cdef extern from "Python.h":
    int PyGC_Disable()
    int PyGC_Enable()


cdef str file_of(frame):
    """cloudpickle drops the file's name from a function that it sends to a worker, but sends the module's."""
    name = frame.f_code.co_filename
    if name == "<dynamic-code>" and isinstance(frame.f_globals.get("__file__"), str):
        return str(frame.f_globals["__file__"])
    return str(name)


cdef list frames_from(frame, dict codes):
    """The file, line and function of a frame and its callers, outermost first. `codes` gets their code, by id."""
    cdef list frames = []
    while frame is not None and len(frames) < DEEPEST:
        code = frame.f_code
        codes[id(code)] = code
        frames.append((file_of(frame), frame.f_lineno or 0, code.co_name))
        frame = frame.f_back
    return frames[::-1]


def look_after(double seconds):
    """Sleep. Return the seconds that the GIL then took to come, and each thread's frames, code and instruction."""
    cdef timespec woke, resumed
    with nogil:
        usleep(<unsigned int>(seconds * 1e6))
        clock_gettime(CLOCK_MONOTONIC, &woke)
    clock_gettime(CLOCK_MONOTONIC, &resumed)
    cdef bint collects = PyGC_Disable()  # a collection inside _current_frames can deadlock Python 3.11
    try:
        threads = {
            ident: (frames_from(frame, {}), frame.f_code, frame.f_lasti)
            for ident, frame in sys._current_frames().items()
        }
    finally:
        if collects:
            PyGC_Enable()
    return resumed.tv_sec - woke.tv_sec + 1e-9 * (resumed.tv_nsec - woke.tv_nsec), threads
