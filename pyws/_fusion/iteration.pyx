# cython: binding=False
"""The hooks for loops and unpacking."""

cimport cython

from pyws._fusion.gates cimport Gate, charge, is_recording
from pyws._fusion.lookups cimport is_collection, is_sequence
from pyws._fusion.record.tape cimport Tape, current, is_blank
from pyws._system.clock cimport seconds_now

import itertools
from gc import get_referents

cdef enum:
    LONG_TAPE = 160  # statements; ending a tape between iterations makes later ones equal to it
    LONGEST_STRIDE = 1 << 12  # iterations between looks at the clock

cdef double CLOCK_INTERVAL = 50e-6
cdef frozenset silent_iterators = frozenset(
    [type(way(each)) for each in ([], (), range(1), {}, {}.items(), {}.values()) for way in (iter, reversed)]
    + [type(iter(set())), type(iter("a"))]
) - {reversed}


cdef bint is_silent(iterable, int depth=0) except -1:
    """Whether iterating over it runs no other code."""
    if is_collection(iterable) or type(iterable) in silent_iterators:
        return True
    if type(iterable) not in (zip, enumerate, reversed) or depth == 4:
        return False
    parts = [each for each in get_referents(iterable) if type(each) is not int]
    if type(iterable) is zip:
        parts = parts[0]
    return all([is_silent(each, depth + 1) for each in parts])


def can_iterate(iterable):
    return is_silent(iterable)


cdef bint unpacks_silently(value, tuple pattern) except -1:
    if not pattern:
        return is_silent(value)
    if not is_sequence(value) or len(value) != len(pattern):
        return False
    return all([part is None or unpacks_silently(item, part) for item, part in zip(value, pattern)])


def unpackable(value, tuple pattern):
    cdef Tape tape = current()
    if not is_blank(tape) and not unpacks_silently(value, pattern):
        tape.flush("something is unpacked")
    return value


@cython.final
cdef class Items:
    """The items of an iterable, for a rewritten body or, while the gate is shut, for the original one."""

    cdef object iterator
    cdef tuple pattern
    cdef Gate gate
    cdef bint is_silent, escapes, is_plain, is_exhausted
    cdef double gain, looked
    cdef Py_ssize_t stride, countdown

    def __iter__(self):
        return self

    def __next__(self):
        if self.is_plain:
            self.countdown -= 1
            if self.countdown < 0 and self.wakes():
                raise StopIteration
            return self.take()
        cdef Tape tape = current()
        charge(tape)
        if self.gate is not None:
            self.gate.settle(tape.gain - self.gain)
            self.gain = tape.gain
            if not is_recording(tape) and not self.gate.is_open(False):
                tape.flush("a loop has nothing more to fuse")
                self.is_plain, self.stride, self.countdown, self.looked = True, 1, 1, seconds_now()
                raise StopIteration
        if not self.is_silent or self.escapes:
            tape.flush("a loop sets a global" if self.escapes else "a loop's iterator may run other code")
        elif tape.statement_count >= LONG_TAPE:
            tape.flush("many operations were pending")
        item = self.take()
        if self.pattern is not None and not is_blank(tape) and not unpacks_silently(item, self.pattern):
            tape.flush("something is unpacked")
        return item

    cdef inline object take(self):
        self.is_exhausted = True
        item = next(self.iterator)
        self.is_exhausted = False
        return item

    cdef bint wakes(self) except -1:
        if self.gate.is_open(False):
            self.is_plain, self.gain = False, current().gain
            return True
        cdef double now = seconds_now()
        self.stride = min(2 * self.stride, LONGEST_STRIDE) if now - self.looked < CLOCK_INTERVAL else 1
        self.countdown, self.looked = self.stride, now
        return False


@cython.final
cdef class Phases:
    """Each phase tells which body to run, and its items. A loop has no names for them, and finds them on the stash."""

    cdef Items items
    cdef bint has_names

    @property
    def is_fused(self):
        return not self.items.is_plain

    def __iter__(self):
        return self

    def __next__(self):
        if self.items.is_exhausted:
            raise StopIteration
        if self.has_names:
            return not self.items.is_plain, self.items
        cdef list stash = current().stash
        stash.append(self.items)
        stash.append(not self.items.is_plain)
        return ()


cdef Items items_of(iterable, pattern, bint is_known):
    cdef Tape tape = current()
    cdef Items items = Items.__new__(Items)
    items.is_silent, items.pattern, items.gain = is_known or is_silent(iterable), pattern, tape.gain
    if not items.is_silent:
        tape.flush("a loop's iterator may run other code")
    items.iterator = iter(iterable)
    return items


cdef Phases phases_of(Items items):
    cdef Phases result = Phases.__new__(Phases)
    result.items, items.gate = items, Gate.__new__(Gate)
    return result


def iterate(iterable, pattern):
    """For a later `for` of a comprehension."""
    return items_of(iterable, pattern, False)


def named_phases(iterable, pattern):
    """For its first."""
    cdef Phases result = phases_of(items_of(iterable, pattern, False))
    result.has_names = True
    return result


def phases(iterable, pattern, bint escapes):
    cdef Items items = items_of(iterable, pattern, False)
    items.escapes = escapes
    return phases_of(items)


def endless_phases():
    return phases_of(items_of(itertools.repeat(()), None, True))
