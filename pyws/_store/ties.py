"""Arrays that share memory. Their bytes are stored once, as a part, and each of them is a view of that."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyws._scopes.views import owner_of
from pyws._store.chunks import axes_in_memory, stored_order
from pyws._store.dtypes import encode_dtype
from pyws._store.entry import Entry, State, View
from pyws._store.layout import Layout
from pyws._store.reader import check_origin

BASE_PREFIX = "memory of "
MOST_WORK = 10_000  # for NumPy to tell whether two arrays overlap; beyond it they are taken to

Arrays = dict[str, NDArray[Any]]


class Untied(NamedTuple):
    """No two of its arrays need to stay tied. Each entry is a view of one of the parts."""

    arrays: dict[str, NDArray[Any] | Entry]
    parts: dict[str, NDArray[Any] | Entry]

    def stored_bytes(self) -> int:
        return sum([each.nbytes for group in self for each in group.values() if not isinstance(each, Entry)])


class _Member(NamedTuple):
    start: int
    stop: int
    place: int  # in the list that was given
    array: NDArray[Any]


def overlapping(arrays: list[NDArray[Any]]) -> Iterator[list[int]]:
    """The groups of several arrays that must be stored together, as places in the list."""
    owners = [id(array if array.base is None else owner_of(array)) for array in arrays]
    by_owner = defaultdict(list)
    for place, owner in enumerate(owners) if len(set(owners)) < len(owners) else ():
        if arrays[place].nbytes:
            by_owner[owner].append(place)
    for places in by_owner.values():
        if len(places) > 1:
            members = sorted(_Member(*Layout.of(arrays[place]).bounds(), place, arrays[place]) for place in places)
            for cluster in _with_overlapping_bounds(members):
                yield from (sorted(each.place for each in group) for group in _sharing(cluster) if len(group) > 1)


def _with_overlapping_bounds(members: list[_Member]) -> Iterator[list[_Member]]:
    first, stop = 0, members[0].stop
    for index, member in enumerate(members):
        if member.start >= stop:
            yield members[first:index]
            first = index
        stop = max(stop, member.stop)
    yield members[first:]


def _sharing(cluster: list[_Member]) -> list[list[_Member]]:
    """A few columns of a large matrix lie between one another, but share nothing."""
    if max(each.stop for each in cluster) - cluster[0].start <= sum(each.array.nbytes for each in cluster):
        return [cluster]  # together they take no more room than apart
    groups: list[list[_Member]] = []
    for member in cluster:
        meets = [any(_overlap(member.array, other.array) for other in group) for group in groups]
        joined = [other for group, is_met in zip(groups, meets, strict=True) if is_met for other in group]
        groups = [*(group for group, is_met in zip(groups, meets, strict=True) if not is_met), [member, *joined]]
    return groups


def _overlap(one: NDArray[Any], other: NDArray[Any]) -> bool:
    try:
        return bool(np.shares_memory(one, other, MOST_WORK))  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


class _Bytes:
    """A range of the memory that an array lies in."""

    def __init__(self, base: NDArray[Any], start: int, stop: int) -> None:
        self.base = base
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (stop - start,), "data": (start, True)}


def _base_of(group: list[NDArray[Any]]) -> tuple[NDArray[Any], list[Layout]]:
    """What to store for the group, and where each of its arrays lies in the stored bytes."""
    layouts = [Layout.of(array) for array in group]
    if len(set(layouts)) == 1:  # only the elements, in the order of the axes in memory
        axes = axes_in_memory(group[0])
        base = group[0].transpose(axes)
        strides = Layout.contiguous(base.shape, base.itemsize, stored_order(base)).strides
        layout = layouts[0]._replace(offset=0, strides=tuple(strides[axes.index(axis)] for axis in range(base.ndim)))
        return base, [layout] * len(group)
    starts, stops = zip(*(layout.bounds() for layout in layouts), strict=True)
    start, stop = min(starts), max(stops)
    start -= start % max(array.dtype.alignment for array in group if array.flags.aligned or array is group[0])
    base = np.asarray(_Bytes(group[0], start, stop))
    if not (start % (itemsize := group[0].itemsize) or (stop - start) % itemsize):
        base = base.view(np.dtype((np.void, itemsize)))  # so that compression shuffles by that width
    return base, [layout._replace(offset=layout.offset - start) for layout in layouts]


def _keeps_its_axes(array: NDArray[Any]) -> bool:
    return array.flags.forc or stored_order(array) == "F" or axes_in_memory(array) == list(range(array.ndim))


def untie(arrays: Arrays, parts: Arrays, independent: Collection[str] = ()) -> Untied:
    """`independent` names the parts that are to be tied to nothing."""
    untied = Untied(dict(arrays), dict(parts))
    homes = [untied.arrays] * len(arrays) + [untied.parts] * len(parts)
    names, every = [*arrays, *parts], [*arrays.values(), *parts.values()]
    places = [place for place, name in enumerate(names) if place < len(arrays) or name not in independent]
    groups = [[places[each] for each in group] for group in overlapping([every[place] for place in places])]
    tied = {place for group in groups for place in group}
    groups += [[place] for place, array in enumerate(every) if not _keeps_its_axes(array) and place not in tied]
    for group in groups:
        name = BASE_PREFIX + names[group[0]][:1000]  # after a member, so that the next save finds its old blocks
        name = f"{name} #{len(untied.parts)}" if name in untied.parts else name
        untied.parts[name], layouts = _base_of([every[place] for place in group])
        for place, layout in zip(group, layouts, strict=True):
            check_origin(array := every[place])
            described = encode_dtype(names[place], array.dtype), array.shape, "C", array.nbytes
            homes[place][names[place]] = Entry(
                *described, state=State.VIEW, view=View(name, layout.offset, layout.strides)
            )
    return untied


def _bases(entries: Iterable[Entry]) -> set[str]:
    return {entry.view.base for entry in entries if entry.view}


def without_unused_bases(arrays: Mapping[str, Entry], parts: dict[str, Entry]) -> dict[str, Entry]:
    """A store's writer may have replaced or deleted their views."""
    unused = {name for name in parts if name.startswith(BASE_PREFIX)}
    if unused:
        unused -= _bases(arrays.values()) | _bases(parts.values())
    return {name: entry for name, entry in parts.items() if name not in unused} if unused else parts
