"""Samples call stacks. It is compiled so that no other thread runs between the wait for the GIL and the look."""

from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport usleep

from pyws._system.frames cimport line_of
from pyws._system.stacks cimport running_stacks


cdef str file_of(code, namespace):
    """cloudpickle drops the file's name from a function that it sends to a worker, but sends the module's."""
    name = code.co_filename
    if name == "<dynamic-code>" and isinstance(namespace.get("__file__"), str):
        return str(namespace["__file__"])
    return str(name)


cdef list frames_of(list calls):
    """The file, line and function of each call, outermost first."""
    return [
        (file_of(code, namespace), max(line_of(code, instruction), 0), code.co_name)
        for code, namespace, instruction in reversed(calls)
    ]


def look_after(double seconds):
    """Sleep. Return the seconds that the GIL then took to come, and each thread's frames, code and instruction."""
    cdef timespec woke, resumed
    with nogil:
        usleep(<unsigned int>(seconds * 1e6))
        clock_gettime(CLOCK_MONOTONIC, &woke)
    clock_gettime(CLOCK_MONOTONIC, &resumed)
    threads = {}
    for ident, calls in running_stacks().items():
        code, _, instruction = calls[0]
        threads[ident] = frames_of(calls), code, instruction
    return resumed.tv_sec - woke.tv_sec + 1e-9 * (resumed.tv_nsec - woke.tv_nsec), threads
