# cython: boundscheck=False, wraparound=False
"""Plans that are ready to run, kept by the tapes that they were made for."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.string cimport memcpy

from pyws._fusion.backends.runner cimport Sweep
from pyws._fusion.record.arrays cimport fields
from pyws._system.clock cimport seconds_now

import os
import sys
from time import thread_time

from pyws._fusion.backends.runner import hot
from pyws._fusion.backends.tiers import take_hot
from pyws._fusion.lower.sweeps import sweeps_for
from pyws._fusion.record.decoding import decoded
from pyws._fusion.schedule.plans import lifetimes, planned, saving

cnp.import_array()

cdef enum:
    MOST_KEPT_BYTES = 2 << 20  # of tapes; a plan takes about ten times its tape
    EXCUSED_PLANS = 12  # that end at one line; a line that needs more keeps changing its shapes
    PLANNING_DEPTH = 100  # frames

cdef dict kept = {}, plans_by_line = {}
cdef Py_ssize_t kept_bytes = 0
cdef object physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
cdef list hot_kernels = hot


@cython.final
cdef class Stage:
    cdef tuple sweeps
    cdef tuple made  # (buffer, bytes, whether zeroed), before the sweeps
    cdef tuple freed  # after them
    cdef bint changes_given


@cython.final
cdef class Replay:
    def __init__(self, tuple key, bint one_by_one):
        cdef Stage stage
        tape, count, threads = self.key = key
        graph = decoded(tape, count)
        self.plan = plan = planned(graph, one_by_one)
        self.constants, self.buffer_count = plan.constants, len(plan.buffers)
        self.statement_count = len(graph.statements)
        stages = []
        for pass_, made, freed, changes_given in lifetimes(plan):
            stage = Stage()
            stage.sweeps, stage.freed, stage.changes_given = sweeps_for(pass_, threads), freed, changes_given
            stage.made = tuple([(number, plan.buffers[number].nbytes, number in plan.zeroed) for number in made])
            stages.append(stage)
        self.stages = tuple(stages)
        # NumPy could not have finished this at all, so nothing is lost if Ctrl-C leaves it undone.
        is_beyond_numpy = any([buffer.nbytes > physical_bytes for buffer in graph.buffers])
        self.can_stop = is_beyond_numpy and not any([stage.changes_given for stage in stages])
        used = [sweep.threads for stage in stages for sweep in stage.sweeps]
        self.saving = saving(graph, plan, max(used, default=1))

    cdef object run(self, list memory, char** origins, int watched_flags, log, list sites, reason, double* gain):
        """Leaves the wanted buffers in `memory`, and returns the statements that raised floating-point flags."""
        cdef Py_ssize_t count = len(memory), index
        cdef list seconds = None if log is None else []
        cdef char** buffers = <char**>PyMem_RawCalloc(self.buffer_count + self.statement_count + 1, sizeof(char*))
        if not buffers:
            raise MemoryError
        cdef int* flags = <int*>(buffers + self.buffer_count)
        memcpy(buffers, origins, count * sizeof(char*))
        buffers[1] = <char*>self.constants
        memory += [None] * (self.buffer_count - count)
        raised, interruption, self.interruption = None, self.interruption, None
        gain[0] += self.saving
        if self.planning_seconds:
            gain[0] -= 0 if is_excused(sites) else self.planning_seconds
            self.planning_seconds = 0
        try:
            if self.run_stages(memory, buffers, watched_flags, flags, seconds):
                del memory[count:]
                return Replay(self.key, True).run(memory, origins, watched_flags, None, sites, reason, gain)
            for index in range(self.statement_count):
                if flags[index]:
                    raised = (raised or []) + [(index, flags[index])]
        finally:
            PyMem_RawFree(buffers)
        if interruption is not None:
            raise interruption
        if hot_kernels:
            take_hot()
        if log is not None:
            log(self.plan.passes, seconds, sites, reason)
        return raised

    cdef int run_stages(self, list memory, char** buffers, int watched_flags, int* flags, list seconds) except -1:
        """1 if memory ran out before anything was changed, so that the statements can still run one by one."""
        cdef Stage stage
        cdef cnp.npy_intp size
        cdef Py_ssize_t number, done = 0
        cdef bint can_restart = not self.plan.is_one_by_one
        cdef double started = 0
        try:
            for stage in self.stages:
                if seconds is not None:
                    started = seconds_now()
                for number, size, is_zeroed in stage.made:
                    memory[number] = (
                        cnp.PyArray_ZEROS(1, &size, cnp.NPY_UINT8, 0)
                        if is_zeroed
                        else cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
                    )
                    buffers[number] = fields(memory[number]).data
                for sweep in stage.sweeps:
                    (<Sweep>sweep).run(buffers, watched_flags, flags, self.can_stop)
                    can_restart &= not stage.changes_given
                for number in stage.freed:
                    memory[number] = None
                if seconds is not None:
                    seconds.append(seconds_now() - started)
                done += 1
        except MemoryError:
            for stage in self.stages[:done + 1] if can_restart else self.stages[done:done + 1]:
                for number, _, _ in stage.made:
                    memory[number] = None
            if not can_restart:
                raise
        return done < len(self.stages)


cdef bint is_excused(list sites) except -1:
    """The first plans of a line are taken to be used again, so their cost does not count against fusing it."""
    if len(plans_by_line) > 4096:
        plans_by_line.clear()
    line = (id(sites[len(sites) - 4]), sites[len(sites) - 3]) if sites else None
    plans_by_line[line] = count = plans_by_line.get(line, 0) + 1
    return count <= EXCUSED_PLANS


cdef Replay new_replay(tuple key):
    """The statements must run, even near the recursion limit or after Ctrl-C, which is raised once they have."""
    cdef Replay replay
    interruption, limit = None, sys.getrecursionlimit()
    for attempt in reversed(range(4)):
        try:
            replay = Replay(key, False)
            replay.interruption = interruption
            return replay
        except BaseException as error:
            if not attempt:
                raise
            if isinstance(error, RecursionError):
                sys.setrecursionlimit(limit + PLANNING_DEPTH)
            else:
                interruption = interruption or error
        finally:
            if sys.getrecursionlimit() != limit and (not attempt or replay is not None):
                sys.setrecursionlimit(limit)


cdef Replay replay_for(tuple key):
    global kept, kept_bytes
    cdef Replay replay = kept.get(key)
    if replay is not None:
        replay.was_used = True
        return replay
    cdef double started = thread_time()  # a wait for a core is no cost of fusing
    replay = new_replay(key)
    replay.planning_seconds = thread_time() - started
    if kept_bytes > MOST_KEPT_BYTES:  # those that were used since the last time stay, if they leave room
        used = [each for each in list(kept.values()) if (<Replay>each).was_used]
        kept, kept_bytes = {}, 0
        for each in used:
            if kept_bytes < MOST_KEPT_BYTES // 2:
                keep(each)
    keep(replay)
    return replay


cdef int keep(Replay replay) except -1:
    global kept_bytes
    kept[replay.key], replay.was_used = replay, False
    kept_bytes += len(replay.key[0]) + 1024
    return 0


def forget_plans():
    """For tests that change the tuning."""
    global kept, kept_bytes
    kept, kept_bytes = {}, 0
