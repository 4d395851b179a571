"""Making the process end with status 1. An `atexit` function cannot, unless it cuts the rest of the shutdown short."""

from libc.stdio cimport fflush
from libc.stdlib cimport atexit
from posix.unistd cimport _exit, getpid

cdef int failing_process = 0  # a forked child has another id


cdef void fail_if_asked() noexcept nogil:
    if failing_process == getpid():
        fflush(NULL)
        _exit(1)


def set_failing(bint is_failing):
    global failing_process
    failing_process = getpid() if is_failing else 0


atexit(fail_if_asked)
