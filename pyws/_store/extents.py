"""Which parts of a file may be written: the gaps between the extents that some commit still needs."""

import bisect
from collections.abc import Callable, Iterable

from pyws._store.catalogue import Retired
from pyws._store.format import DATA_START


def gaps_between(extents: Iterable[tuple[int, int]]) -> tuple[list[tuple[int, int]], int]:
    """The (offset, length) of each gap, and where the last extent ends. Overlap is a ValueError."""
    gaps, end = [], DATA_START
    for offset, length in sorted(extent for extent in extents if extent[1]):
        if offset < end:
            raise ValueError(f"two extents overlap at byte {offset}")
        if offset > end:
            gaps.append((end, offset - end))
        end = offset + length
    return gaps, end


class Space:
    def __init__(self, end: int, retired: list[Retired]) -> None:
        self.end = end  # all from here on is free
        self.retired = retired
        self._holes: list[tuple[int, int]] = []  # (length, offset), sorted

    def take_hole(self, length: int, below: int | None = None) -> int | None:
        """The offset of the best fit, if a hole fits."""
        for index in range(bisect.bisect_left(self._holes, (length, 0)), len(self._holes)):
            room, offset = self._holes[index]
            if below is None or offset < below:
                del self._holes[index]
                if room > length:
                    bisect.insort(self._holes, (room - length, offset + length))
                return offset
        return None

    def take_end(self, length: int) -> int:
        self.end += length
        return self.end - length

    def reclaim(self, is_needed: Callable[[int, int], bool]) -> None:
        """Free each retired extent for whose lifetime `is_needed(born, died)` is false."""
        freed = [extent[:2] for extent in self.retired if not is_needed(extent.born, extent.died)]
        if not freed:
            return
        self.retired = [extent for extent in self.retired if is_needed(extent.born, extent.died)]
        holes: list[tuple[int, int]] = []
        for offset, length in sorted(freed + [(offset, length) for length, offset in self._holes]):
            if holes and sum(holes[-1]) == offset:
                before, offset = holes.pop()
                length += before
            holes.append((length, offset))
        if sum(holes[-1]) == self.end:
            self.end = holes.pop()[1]
        self._holes = sorted(holes)
