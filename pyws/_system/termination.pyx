"""Holds SIGTERM back until its owner is ready. A Python handler would wait for a main thread that may be blocked."""

from libc.signal cimport SIG_DFL, SIGTERM, raise_, signal
from posix.unistd cimport getpid

from pyws._system.compiler cimport full_fence, load_relaxed, store_relaxed

cdef int owner = 0, receiver = 0  # process ids


cdef void terminate() noexcept nogil:
    signal(SIGTERM, SIG_DFL)
    raise_(SIGTERM)


cdef void on_signal(int number) noexcept nogil:
    store_relaxed(&receiver, getpid())
    full_fence()  # with the one in `let_through`, at least one of the two sees the other's store
    if getpid() != load_relaxed(&owner):  # a forked child, or an owner that has let go
        terminate()


def hold_back():
    store_relaxed(&owner, getpid())
    signal(SIGTERM, on_signal)


def is_pending():
    return load_relaxed(&receiver) == getpid()


def let_through():
    store_relaxed(&owner, 0)
    full_fence()
    if is_pending():
        terminate()
