"""What a fork does to the heaps: the clock stops, idle pages go back, and the child gets its own copy of each file.

The parent makes the copy at the instant of the fork. A child that copied for itself would race the parent's writes.
"""

from libc.errno cimport EMFILE, errno
from libc.stdio cimport fputs, stderr
from posix.unistd cimport _exit, close

from pyws._alloc cimport heap as shared
from pyws._alloc.heap cimport HeapState, purge_all
from pyws._alloc.pages cimport pages_copy, pages_switch
from pyws._system cimport clock
from pyws._system.compiler cimport lock, pthread_atfork, spin_lock, spin_unlock, unlock
from pyws._system.layer cimport SPARE_DIRECTORY
from pyws._system.memory cimport open_unnamed


cdef extern from "Python.h" nogil:
    int PyGILState_Check()

cdef enum:
    EXIT_NO_COPY = 71  # EX_OSERR

cdef bint copies  # false for a fork from outside the interpreter, whose child can only exec


cdef int copy_into(HeapState* heap, const char* directory) noexcept nogil:
    """A descriptor, or minus an errno."""
    cdef int fd = open_unnamed(directory), error = errno if fd < 0 else pages_copy(&heap.pages, fd)
    if error and fd >= 0:
        close(fd)
    return -error if error else fd


cdef void before_fork() noexcept nogil:
    global copies
    clock.hold()
    lock(&shared.heaps_mutex)
    copies = PyGILState_Check()
    cdef HeapState* heap = shared.heaps
    while heap:
        spin_lock(&heap.lock)
        purge_all(heap)
        heap.copy = -1
        if copies and heap.directory:
            heap.copy = copy_into(heap, heap.directory)
            if heap.copy < 0:
                heap.copy = copy_into(heap, SPARE_DIRECTORY)
        heap = heap.next


cdef bint switch_to_copy(HeapState* heap) noexcept nogil:
    """An empty heap can do without a file: only its next request fails."""
    return (heap.copy >= 0 or not heap.pages.regions) and not pages_switch(&heap.pages, heap.copy)


cdef void after_fork(bint in_child) noexcept nogil:
    cdef HeapState* heap = shared.heaps
    while heap:
        if not in_child and heap.copy >= 0:
            close(heap.copy)
        elif in_child and copies and heap.directory and not switch_to_copy(heap):
            # A fork cannot be refused from here, and running on would write into the parent's arrays.
            fputs("pyws: a forked child stops: ", stderr)
            fputs("no file descriptor" if heap.copy == -EMFILE else "no room", stderr)
            fputs(" for its copy of the MMAP workspace in ", stderr)
            fputs(heap.directory, stderr)
            fputs(". Free some, or use the spawn start method.\n", stderr)
            _exit(EXIT_NO_COPY)
        spin_unlock(&heap.lock)
        heap = heap.next
    unlock(&shared.heaps_mutex)
    clock.let_go()


cdef void in_parent() noexcept nogil:
    after_fork(False)


cdef void in_child() noexcept nogil:
    after_fork(True)


def watch_forks():
    if pthread_atfork(before_fork, in_parent, in_child):
        raise MemoryError
