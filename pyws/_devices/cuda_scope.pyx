"""Makes a scope's GPU current, and points CuPy at pyws's allocator, on the thread that opens the scope."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport uint64_t

from pyws._devices.cuda_allocator cimport Allocator
from pyws._scopes.stack cimport Scope, skip_abandoned, top
from pyws._system.compiler cimport next_number

import threading

from pyws._devices.cuda import has_context

cdef object per_thread = threading.local()
cdef uint64_t threads_numbered = 0


cdef object thread_number():
    """Unlike an ident, it is never used again."""
    number = getattr(per_thread, "number", None)
    if number is None:
        number = per_thread.number = next_number(&threads_numbered)
    return number


cdef bint is_in_gpu_scope() except -1:
    cdef Scope scope = skip_abandoned(top())
    while scope is not None and (scope.pool is None or scope.pool.gpu is None):
        scope = skip_abandoned(scope.outer)
    return scope is not None


@cython.final
cdef class GpuScope:
    """Making it opens the scope, and calling it ends the scope. Those of asyncio tasks end in any order."""

    cdef Allocator allocator
    cdef int outer_ordinal
    cdef unsigned long thread

    def __init__(self, cuda, int ordinal):
        self.thread, self.outer_ordinal = PyThread_get_thread_ident(), cuda.runtime.getDevice()
        if ordinal != self.outer_ordinal:
            cuda.runtime.setDevice(ordinal)
        current = cuda.get_allocator()
        owner = getattr(current, "__self__", None)
        if isinstance(owner, Allocator):
            self.allocator = owner
        else:
            self.allocator = Allocator(cuda, current, thread_number())
            using = cuda.using_allocator(self.allocator.allocate)
            finish_or_put_back(self.allocator, using, using.__enter__, ())
            self.allocator.using, self.allocator.first_ordinal = using, self.outer_ordinal
        self.allocator.open_scopes += 1

    def __call__(self):
        cdef Allocator allocator = self.allocator
        allocator.open_scopes -= 1
        # Closed from another thread, the allocator stays until this thread's next scope ends. It only forwards.
        if <unsigned long>PyThread_get_thread_ident() != self.thread:
            return
        if not allocator.open_scopes and allocator.using is not None:
            using, allocator.using = allocator.using, None
            finish_or_put_back(allocator, using, using.__exit__, (None, None, None))
            allocator.let_go()
            switch_back(allocator.cuda.runtime, allocator.first_ordinal)
        elif is_in_gpu_scope():  # not just another task's
            switch_back(allocator.cuda.runtime, self.outer_ordinal)


cdef int finish_or_put_back(Allocator allocator, using, step, tuple arguments) except -1:
    """CuPy's context manager is Python code, in which an interrupt can leave our allocator set."""
    try:
        step(*arguments)
    except BaseException:
        using.gen.close()
        for outer in (None, allocator.source):
            if allocator.cuda.get_allocator() is not allocator.source:
                allocator.cuda.memory._set_thread_local_allocator(outer)
        raise
    return 0


cdef int switch_back(runtime, int ordinal) except -1:
    """Not to a GPU that the process has never used: that would make a context there, of hundreds of MB."""
    if runtime.getDevice() != ordinal and has_context(ordinal):
        runtime.setDevice(ordinal)
    return 0
