"""One call of a fused function, from entering a workspace to the last fence."""

cimport cython
from libc.stdlib cimport getenv

from pyws._alloc cimport allocator
from pyws._fusion.following cimport Copy, Wrapper, add_alias, copy_for, rewrite, with_code
from pyws._fusion.gates cimport Gate
from pyws._fusion.record.operands cimport is_large
from pyws._fusion.record.tape cimport Tape, current
from pyws._scopes.stack cimport Scope, skip_abandoned, top
from pyws._system.clock cimport seconds_now

import os
import weakref
from types import FunctionType

from pyws._fusion import following, hooks
from pyws._fusion.threads import limit as threadpoolctls_limit, usual_threads
from pyws._scopes.scope import OwnScope

following.linked["hooks"] = hooks

cdef double RECOUNT_SECONDS = 0.05  # affinity and cgroups take too long to read at every call
cdef double ENTRY_SECONDS = 5e-7
# Seconds for rewriting what has large arrays in reach. A decorator says that there is something to gain.
cdef double DECORATED_ALLOWANCE = 0.15, PROGRAMS_ALLOWANCE = 0.05
cdef object tally = None
cdef list limit = threadpoolctls_limit
cdef tuple counted = (None, 0.0, 0)  # for what, until when, and how many


def forget_threads():
    global counted
    counted = (None, 0.0, 0)


os.register_at_fork(after_in_parent=forget_threads, after_in_child=forget_threads)


cdef int threads_now(int asked, double now) except -1:
    global counted
    cdef char* variable = getenv("OMP_NUM_THREADS")
    question = asked, <bytes>variable if variable else None
    known, until, count = counted
    if question != known or now > until:
        count = usual_threads(asked)
        counted = question, now + RECOUNT_SECONDS, count
    return min(count, limit[0]) if limit and asked else limit[0] if limit else count


@cython.final
@cython.freelist(8)
cdef class Outer:
    """What a call finds on the tape, and restores."""

    cdef object log
    cdef int threads
    cdef bint is_explaining
    cdef double gain, started, rewriting, starting_gain, allowance


cdef int enter(Tape tape, int threads, double allowance, log) except -1:
    cdef Outer outer = Outer.__new__(Outer)
    cdef double now = seconds_now()
    tape.flush("a signal handler or a finaliser ran")
    threads = 0 if allocator.debug_mode == allocator.BYPASS_EVERYTHING else threads_now(threads, now)
    outer.log, outer.threads, outer.is_explaining = tape.log, tape.threads, tape.is_explaining
    outer.gain, outer.started, outer.rewriting = tape.gain, tape.started, tape.rewriting
    outer.starting_gain, outer.allowance = tape.starting_gain, tape.allowance
    tape.outer_calls.append(outer)
    tape.threads, tape.started, tape.rewriting = threads, now, 0
    tape.starting_gain, tape.allowance = tape.gain, allowance
    if log is not None:
        tape.log, tape.is_explaining = log, True
    elif not tape.is_explaining:
        tape.log = tally
    return 0


cdef int leave(Tape tape, Gate gate) except -1:
    cdef Outer outer = tape.outer_calls.pop()
    try:
        tape.flush("the call returned")
    finally:
        if gate is not None:
            gate.settle(tape.gain - outer.gain - ENTRY_SECONDS)
        tape.log, tape.threads, tape.is_explaining = outer.log, outer.threads, outer.is_explaining
        tape.started, tape.rewriting = outer.started, outer.rewriting
        tape.starting_gain, tape.allowance = outer.starting_gain, outer.allowance
    return 0


def tell_passes_to(log):
    """Those of all threads, from their next calls on."""
    global tally
    tally = log


cdef class Caller(Wrapper):
    cdef object own_workspace
    cdef int threads
    cdef Gate gate

    def __init__(self, function, int threads, own_workspace):
        """With no number of threads, each call decides."""
        self.function, self.threads, self.own_workspace, self.gate = function, threads, own_workspace, Gate()

    def __call__(self, /, *args, **kwargs):
        return self._call(args, kwargs, None)

    cpdef object _call(self, tuple args, dict kwargs, log):
        if allocator.debug_mode == allocator.BYPASS_EVERYTHING:
            return self.function(*args, **kwargs)
        cdef Scope scope = skip_abandoned(top())
        if scope is not None and (scope.workspace is not None or scope.handler):
            return self.call(args, kwargs, log)
        with OwnScope(self.own_workspace(), True):
            return self.call(args, kwargs, log)

    cdef object copy(self, Tape tape):
        cdef Copy copy = copy_for(self.function)
        if copy.code is None and copy.obstacle is None:
            rewrite(tape, copy, self.function)
        if copy.code is None and tape.is_explaining:
            tape.log.obstacles[copy.original] = copy.obstacle
        return self.function if copy.code is None else with_code(self.function, copy.code)

    cdef object call(self, tuple args, dict kwargs, log):
        cdef bint has_large = False
        for argument in args:
            has_large |= is_large(argument)
        if log is None and not self.gate.is_open(has_large):
            return self.function(*args, **kwargs)
        cdef Tape tape = current()
        cdef Py_ssize_t stashed = len(tape.stash)
        enter(tape, self.threads, DECORATED_ALLOWANCE, log)
        try:
            if type(self.function) is FunctionType:
                return self.copy(tape)(*args, **kwargs)
            return hooks.call_spread(self.function, *args, **kwargs)(*hooks.take(), **hooks.take())
        finally:
            del tape.stash[stashed:]
            leave(tape, self.gate)


@cython.final
cdef class Entry:
    """Stands in the place of the gate, in rewritten code that any code may call."""

    cdef Copy copy
    cdef object functions

    @staticmethod
    def arm(function):
        cdef Copy copy = copy_for(function)
        cdef Entry entry
        if copy.code is None and copy.obstacle is None:
            rewrite(current(), copy, function)
        if copy.code is not None and function.__code__ is copy.original:
            if copy.armed is None:
                entry = Entry()
                entry.copy, entry.functions = copy, weakref.WeakSet()
                constants = tuple([entry if each is copy.gate else each for each in copy.code.co_consts])
                add_alias(copy, copy.code.replace(co_consts=constants))
            (entry,) = [each for each in copy.armed.co_consts if type(each) is Entry]
            entry.functions.add(function)
            function.__code__ = copy.armed

    def __enter__(self):
        enter(current(), 0, PROGRAMS_ALLOWANCE, None)

    def __exit__(self, kind, error, traceback):
        leave(current(), None if self.copy is None else self.copy.gate)
        if self.copy is not None and self.copy.gate.rests_until:
            for function in list(self.functions):
                if function.__code__ is self.copy.armed:
                    function.__code__ = self.copy.original

    def __reduce__(self):
        return Entry, ()
