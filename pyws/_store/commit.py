"""A commit as its writer knows it: every kept version, and which bytes of the file are still needed."""

import dataclasses
import functools
from collections.abc import Iterable

from pyws._errors import StoreCorruptError
from pyws._store.catalogue import Contents, Retired, find_catalogue, parse_catalogue
from pyws._store.entry import Entry
from pyws._store.extents import Range, Usage, end_of, range_of, total, union, without
from pyws._store.file import File
from pyws._store.format import DATA_START, Slot, corrupt, padded
from pyws._store.keeping import Keeping
from pyws._store.pins import FOREVER


def ranges_of(versions: Iterable[Contents]) -> list[Range]:
    return [each for version in versions for ranges in version.extents.values() for each in ranges]


def ranges_of_retired(retired: Iterable[Retired]) -> list[Range]:
    return [(each.offset, each.offset + each.length) for each in retired]


def catalogue_range(slot: Slot) -> Range:
    return slot.offset, slot.offset + padded(slot.room)


@dataclasses.dataclass(eq=False)
class Commit:
    slot: Slot = dataclasses.field(default_factory=Slot)
    newest: Contents = dataclasses.field(default_factory=Contents)
    versions: list[Contents] = dataclasses.field(default_factory=list)  # oldest first, without the damaged ones
    keeping: Keeping = dataclasses.field(default_factory=Keeping)
    retired: list[Retired] = dataclasses.field(default_factory=list)
    usage: Usage = dataclasses.field(default_factory=Usage)  # by the versions and the catalogue
    is_pieced: bool = False
    damage: str | None = None  # why `newest` is not among the versions

    def still_pinned(self, file: File) -> list[Retired]:
        is_pinned = functools.cache(file.is_pinned)
        return [each for each in self.retired if is_pinned(each.born, each.died)]

    def turnover(self, versions: list[Contents]) -> tuple[Usage, list[Retired]]:
        """What these versions use, and what the next commit lets go of if it keeps them.

        A version shares bytes only with the one before it, so the users of a byte follow one another. That is why
        the neighbours of those that go are enough to look at, however many versions there are.
        """
        old, new, number = set(self.versions), set(versions), self.slot.commit
        gone, fresh = old - new, new - old
        places = [index for index, each in enumerate(self.versions) if each in gone]
        neighbours = {each for index in places for each in self.versions[max(index - 1, 0) : index + 2]} - gone
        kept = union(ranges_of(fresh | neighbours))
        retired = {
            Retired(start, stop - start, born, number + 1)
            for version in gone
            for born, ranges in version.extents.items()
            for start, stop in without(ranges, kept)
        }
        if self.slot.length:
            retired.add(Retired(self.slot.offset, padded(self.slot.room), number, number))
        if len(fresh | neighbours) == len(new):
            return Usage(kept), sorted(retired)
        added = without(union(ranges_of(fresh)), union(ranges_of(gone)))
        return self.usage.changed(added=added, removed=ranges_of_retired(retired)), sorted(retired)

    def _with_gaps_retired(self, size: int, born: int, died: int) -> "Commit":
        taken = union(self.usage.ranges + ranges_of_retired(self.retired))
        gaps = without([(DATA_START, max(padded(size), end_of(taken)))], taken)
        retired = self.retired + [Retired(start, stop - start, born, died) for start, stop in gaps]
        return dataclasses.replace(self, retired=retired)

    def guarding_uncommitted_arrays(self, file: File) -> "Commit":
        """Someone may hold arrays that were staged and never committed. They can lie anywhere that is not used."""
        coming = died = self.slot.commit + 1
        while died < FOREVER and file.is_pinned(died, FOREVER):
            died = min(2 * died - self.slot.commit, FOREVER)
        if died == coming:
            return self
        versions = self.versions[:-1] + [each.with_entries(Entry.without_slack) for each in self.versions[-1:]]
        again = [Retired(start, stop - start, coming, died) for start, stop in union(ranges_of_retired(self.retired))]
        retired = list(dict.fromkeys(self.retired + again))
        usage = Usage([*ranges_of(versions), catalogue_range(self.slot)])
        guarded = dataclasses.replace(self, versions=versions, retired=retired, usage=usage)
        size = max(file.status().st_size, self.usage.end)  # slack may reach past the file's end
        return guarded._with_gaps_retired(size, coming, died)


def _parsed_newest(path: str, slot: Slot, contents: Contents) -> Contents:
    newest = contents.with_entries(lambda entry: entry)
    ranges = [range_of(extent) for entry in newest.entries() for extent in entry.extents(with_slack=True)]
    ranges.append((slot.offset, slot.offset + slot.room))
    if total(ranges) != total(union(ranges)):
        raise corrupt(path, "two of its extents overlap")
    return newest


def read_commit(file: File, slot: Slot) -> Commit:
    """A version that is damaged is left out, and the others need not be."""
    path, status = file.path, file.status()
    catalogue = parse_catalogue(path, slot, find_catalogue(slot, file.read).data, status)
    if not slot.commit:
        return Commit(slot)
    versions, newest, damage = [], catalogue.newest, None
    for index in range(len(catalogue.history)):
        try:
            versions.append(catalogue.earlier(path, index, file.read).with_entries(Entry.without_slack))
        except StoreCorruptError:
            continue
    try:
        versions.append(newest := _parsed_newest(path, slot, newest))
    except StoreCorruptError as error:
        newest, damage = dataclasses.replace(newest, arrays={}, parts={}), str(error)
    numbers, keeping = {each.number for each in versions}, catalogue.keeping
    tags = {tag: number for tag, number in keeping.tags.items() if number in numbers}
    keeping = keeping._replace(tags=tags, abandoned=keeping.abandoned & numbers)
    usage, retired = Usage([*ranges_of(versions), catalogue_range(slot)]), catalogue.retired_extents(path)
    commit = Commit(slot, newest, versions, keeping, retired, usage, catalogue.is_pieced, damage)
    is_whole = len(versions) > len(catalogue.history)
    return commit if is_whole else commit._with_gaps_retired(status.st_size, 0, slot.commit + 1)
