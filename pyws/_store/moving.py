"""Moving stored bytes as they are, within a file or to another. Versions that shared bytes go on sharing them."""

import bisect
import dataclasses
from typing import TypeVar

from pyws._store.alignment import alignment_for
from pyws._store.blocks import STEP, Advance
from pyws._store.catalogue import Contents, Read
from pyws._store.entry import Codec, Entry, Extent, Run
from pyws._store.extents import Range, range_of, union
from pyws._store.format import ALIGNMENT
from pyws._store.staging import Stager

Place = TypeVar("Place", Run, Extent)


def units_of(versions: list[Contents]) -> dict[Range, int]:
    """The ranges that must each move as one, with the alignment that its arrays need, whatever it has now."""
    entries = [entry for version in versions for entry in version.entries()]
    extents = {extent for entry in entries for extent in entry.extents(with_slack=True)}
    units = union(map(range_of, extents), joins_neighbours=False)
    alignments = [ALIGNMENT] * len(units)
    for entry in entries:
        if (alignment := alignment_for(entry.nbytes + entry.slack)) > ALIGNMENT:
            for run in entry.runs:
                if run.codec is Codec.RAW and (index := _index_of(units, run)) is not None:
                    alignments[index] = max(alignments[index], alignment)
    return dict(zip(units, alignments, strict=True))


def _index_of(units: list[Range], place: Run | Extent) -> int | None:
    index = bisect.bisect(units, (place.offset + 1,)) - 1
    return index if index >= 0 and place.offset < units[index][1] else None


def move(
    versions: list[Contents], targets: dict[Range, int], read: Read, stager: Stager, born: int, advance: Advance = int
) -> list[Contents]:
    """Copy each unit to its target. `read` may stop short, as slack can lie past the end of a file."""
    units = sorted(targets)
    for start, stop in units:
        for offset in range(start, stop, STEP):
            stager.file.write(targets[start, stop] + offset - start, data := read(offset, min(STEP, stop - offset)))
            advance(len(data))

    def moved_place(place: Place) -> Place:
        if (index := _index_of(units, place)) is None:
            return place
        return place._replace(offset=targets[units[index]] + place.offset - units[index][0], born=born)

    def moved(entry: Entry) -> Entry:
        table = moved_place(entry.table) if isinstance(entry.table, Extent) else entry.table
        return entry._replace(runs=tuple([moved_place(run) for run in entry.runs]), table=table)

    return [dataclasses.replace(version.with_entries(moved), record=None) for version in versions]
