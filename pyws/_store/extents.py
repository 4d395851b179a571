"""Sets of byte ranges, each a sorted list of (start, stop)."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from pyws._store.entry import Extent
from pyws._store.format import ALIGNMENT, DATA_START

Range = tuple[int, int]


def union(ranges: Iterable[Range], *, joins_neighbours: bool = True) -> list[Range]:
    merged: list[Range] = []
    first = last = -1
    for start, stop in sorted(ranges):
        if start >= last + joins_neighbours:
            merged.append((first, last))
            first = start
        if stop > last:
            last = stop
    return [(start, stop) for start, stop in (*merged, (first, last)) if start < stop]


def range_of(extent: Extent) -> Range:
    return extent.offset, extent.offset + extent.length + -extent.length % ALIGNMENT


def by_birth(extents: Iterable[Extent]) -> dict[int, list[Range]]:
    grouped = defaultdict(list)
    for offset, length, born in extents:
        grouped[born].append((offset, offset + length + -length % ALIGNMENT))
    return {born: union(ranges) for born, ranges in grouped.items()}


def without(ranges: Iterable[Range], taken: list[Range]) -> Iterator[Range]:
    for start, stop in ranges:
        index = max(bisect.bisect(taken, (start, start)) - 1, 0)
        while start < stop and index < len(taken) and taken[index][0] < stop:
            if start < taken[index][0]:
                yield start, taken[index][0]
            start, index = max(start, taken[index][1]), index + 1
        if start < stop:
            yield start, stop


def end_of(ranges: list[Range]) -> int:
    return ranges[-1][1] if ranges else DATA_START


def total(ranges: Iterable[Range]) -> int:
    return sum(stop - start for start, stop in ranges)


def _holes_between(ranges: list[Range]) -> list[tuple[int, int]]:
    return [(start - stop, stop) for (_, stop), (start, _) in itertools.pairwise(ranges)]


class Usage:
    """The ranges of a file that are in use. A changed copy costs what changes, however many versions there are."""

    def __init__(self, ranges: Iterable[Range] = ()) -> None:
        self.ranges = union([(0, DATA_START), *ranges])
        self.holes = sorted(_holes_between(self.ranges))  # each (length, start)
        self.size = total(self.ranges) - DATA_START

    @property
    def end(self) -> int:
        return end_of(self.ranges)

    def changed(self, *, added: Iterable[Range] = (), removed: Iterable[Range] = ()) -> "Usage":
        new = Usage()
        new.ranges, new.holes, new.size = self.ranges.copy(), self.holes.copy(), self.size
        for each in union(removed):
            new._mark(each, is_used=False)
        for each in union(added):
            new._mark(each, is_used=True)
        return new

    def _mark(self, marked: Range, *, is_used: bool) -> None:
        start, stop = marked
        near = slice(max(bisect.bisect(self.ranges, (start,)) - 1, 0), bisect.bisect(self.ranges, (stop + 1,)) + 1)
        old = self.ranges[near]
        self.ranges[near] = new = union([*old, marked]) if is_used else list(without(old, [marked]))
        self.size += total(new) - total(old)
        for hole in _holes_between(old):
            del self.holes[bisect.bisect_left(self.holes, hole)]
        for hole in _holes_between(new):
            bisect.insort(self.holes, hole)


MOST_TIGHT_TRIES = 16  # of holes that fit only if they start well: aligning leaves many that never do


class Space:
    """Hands out the gaps between the ranges that are in use. An interrupt can lose a gap, but never repeat one."""

    def __init__(self, usage: Usage) -> None:
        self.end, self._holes = usage.end, usage.holes.copy()

    def holes(self) -> list[Range]:
        return [(start, start + length) for length, start in self._holes]

    def take_hole(self, length: int, alignment: int, below: int) -> int | None:
        """The offset of a close fit that ends below a limit, if there is one."""
        length += -length % ALIGNMENT
        tight, roomy = (bisect.bisect_left(self._holes, (room, 0)) for room in (length, length + alignment - ALIGNMENT))
        for index in itertools.chain(range(tight, roomy)[:MOST_TIGHT_TRIES], range(roomy, len(self._holes))):
            room, start = self._holes[index]
            offset = start + -start % alignment
            if offset + length <= min(start + room, below):
                del self._holes[index]
                self._add(start, offset)
                self._add(offset + length, start + room)
                return offset
        return None

    def take_end(self, length: int, alignment: int) -> int:
        start, offset = self.end, self.end + -self.end % alignment
        self.end = offset + length + -length % ALIGNMENT
        self._add(start, offset)
        return offset

    def take(self, length: int, alignment: int = ALIGNMENT) -> int:
        return self.take_hole(length, alignment, self.end) or self.take_end(length, alignment)

    def _add(self, start: int, stop: int) -> None:
        if start < stop:
            bisect.insort(self._holes, (stop - start, start))
