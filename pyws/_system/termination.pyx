"""Holds SIGTERM back until its owner is ready, or a deadline has passed.

A Python handler would wait for a main thread that may be blocked. The owner needs the GIL, which a long C call may
never release, so the kernel keeps the deadline.
"""

from libc.signal cimport SIG_DFL, SIGALRM, SIGTERM, signal
from posix.signal cimport kill
from posix.unistd cimport alarm, getpid

from pyws._system.compiler cimport full_fence, load_relaxed, store_relaxed

cdef unsigned int GRACE_SECONDS = 2
cdef int owner = 0, receiver = 0  # process ids


cdef void terminate() noexcept nogil:
    signal(SIGTERM, SIG_DFL)
    kill(getpid(), SIGTERM)


cdef void on_deadline(int number) noexcept nogil:
    terminate()


cdef void on_signal(int number) noexcept nogil:
    signal(SIGTERM, SIG_DFL)  # a second one ends the process at once
    store_relaxed(&receiver, getpid())
    full_fence()  # with the one in `let_through`, at least one of the two sees the other's store
    if getpid() != load_relaxed(&owner):  # a forked child, or an owner that has let go
        terminate()
    else:
        signal(SIGALRM, on_deadline)
        alarm(GRACE_SECONDS)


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
