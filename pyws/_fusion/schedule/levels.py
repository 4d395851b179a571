"""Decides which values are stored, and in which pass.

One sweep goes from the last statement to the first. Level 0 runs last, and each store runs as late as it can. A value
that is not stored is computed in each loop that uses it.
"""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

from pyws._fusion.backends.loop import size_of
from pyws._fusion.lower.passes import Reduction, Shape, View
from pyws._fusion.schedule import costs as model
from pyws._fusion.schedule import regions
from pyws._fusion.schedule.costs import costs
from pyws._fusion.schedule.dataflow import UNWRITTEN, Dataflow
from pyws._fusion.schedule.graph import Statement
from pyws._fusion.schedule.regions import Map, Region


class Group(NamedTuple):
    """The stores that share a loop."""

    level: int
    shape: Shape


Uses = dict[tuple[Group, Map], Region]  # the loops that compute a statement, and at which of their points


class _Access(NamedTuple):
    group: Group
    view: View
    region: Region

    def may_overlap(self, other: "_Access") -> bool:
        one, two = regions.within(self.view, self.region), regions.within(other.view, other.region)
        return regions.may_overlap(one, regions.shape_of(self.region), two, regions.shape_of(other.region))


def _longest_unrolled(statement: Statement, flow: Dataflow) -> int:
    """Unrolling makes every access strided. It pays for rows that fill no vector, or that are written item by item."""
    views, axes = (statement.output, *statement.inputs), statement.axes()
    dense = [math.prod(statement.shape[inner] for inner in axes[place + 1 :]) for place in range(len(axes))]
    writes = max(len(flow.writes.get(view.buffer, ())) for view in views)
    merges_its_axes = writes <= 1 and all(
        [view.strides[axis] // size_of(view.type) for axis in axes] in (dense, [0] * len(axes)) for view in views
    )
    lanes = costs.vector_bytes // max(size_of(view.type) for view in views)
    return 0 if merges_its_axes else min(max(lanes - 1, writes), costs.short_axis)


def _recipes(flow: Dataflow) -> list[float]:
    """For each statement, what an element costs to compute from memory."""
    found: list[float] = []
    for time, statement in enumerate(flow.statements):
        cost, size = model.of_action(statement.action), math.prod(statement.shape)
        for buffer in {view.buffer for view in statement.inputs}:
            earlier = [each.time for each in flow.writes.get(buffer, ()) if each.time < time]
            shares = [(math.prod(flow.statements[at].shape) / size, at) for at in earlier[-4:] if at not in flow.homes]
            cost += max((found[at] for share, at in shares if share > 1 / 2), default=0)
        found.append(min(cost, costs.dearest_recipe))
    return found


class Levels:
    def __init__(self, flow: Dataflow) -> None:
        self.flow = flow
        self.stores: dict[Group, list[tuple[int, Map]]] = defaultdict(list)
        self._uses: dict[int, Uses] = defaultdict(dict)
        self._reads: dict[int, dict[_Access, None]] = defaultdict(dict)  # by buffer, of the statements swept so far
        self._writes: dict[int, dict[_Access, None]] = defaultdict(dict)
        self._reduced: dict[Group, object] = {}
        self._unrolled: dict[Shape, int] = defaultdict(int)  # alike for a shape, so that its statements share loops
        for each in flow.statements:
            self._unrolled[each.shape] = max(self._unrolled[each.shape], _longest_unrolled(each, flow))
        recipes = _recipes(flow)
        for time in reversed(range(len(flow.statements))):
            self._place(time, flow.statements[time], recipes[time])

    def _place(self, time: int, statement: Statement, recipe: float) -> None:
        flow, uses, home = self.flow, self._uses.pop(time, {}), self.flow.homes.get(time)
        if home is None:
            if not uses or (self._is_worth_recomputing(statement, uses, recipe) and self._can_wait(statement, uses)):
                self._read(time, statement, uses)
                return
            home = flow.homes[time] = flow.graph.scratch(statement.output.type, statement.shape, statement.axes())
        for (group, map_), region in uses.items():
            self._reads[home.buffer][_Access(group, regions.placed(home, map_, len(group.shape)), region)] = None
        if flow.graph.buffers[home.buffer].is_wanted or self._reads[home.buffer]:
            self._store(time, statement, home)

    @staticmethod
    def _is_worth_recomputing(statement: Statement, uses: Uses, recipe: float) -> bool:
        size = math.prod(statement.shape)
        times = sum(map(regions.volume, uses.values())) / size
        return model.is_cheaper_to_recompute(recipe, times, size, statement.output.type)

    def _can_wait(self, statement: Statement, uses: Uses) -> bool:
        """Whether the memory that it reads is still the same in the loops that use it."""
        return all(
            self._level_before(self._writes[view.buffer], access) == group.level
            for view in statement.inputs
            if view.buffer not in self.flow.writes and self._writes[view.buffer]
            for (group, map_), region in uses.items()
            for access in [_Access(group, regions.placed(view, map_, len(group.shape)), region)]
        )

    @staticmethod
    def _level_before(later: dict[_Access, None], access: _Access, can_share: bool = True) -> int:
        """The lowest level from its own up at which `access` comes before the others. A loop keeps order at a point."""
        level, shape = access.group
        for other in reversed(later):
            if other.group.level >= level:
                is_same_point = can_share and other.view == access.view and other.group.shape == shape
                if is_same_point or access.may_overlap(other):
                    level = other.group.level + (not is_same_point)
        return level

    def _loops(self, statement: Statement) -> tuple[Shape, list[Map]]:
        """The shape of its loop, and one map for each index of the axes that are unrolled."""
        axes, shape, unrolled, copies = statement.axes(), statement.shape, [], 1
        for axis in reversed(axes):
            more = copies * shape[axis]
            is_short = shape[axis] <= self._unrolled[shape] and more <= costs.most_unrolled
            if is_short and statement.output.strides[axis] and math.prod(shape) >= more * costs.long_enough:
                unrolled.append(axis)
                copies = more
        axes = [axis for axis in axes if axis not in unrolled]
        maps = [
            tuple(
                (axes.index(axis), 1, 0) if axis in axes else (0, 0, fixed.get(axis, 0)) for axis in range(len(shape))
            )
            for indices in itertools.product(*(range(shape[axis]) for axis in reversed(unrolled)))
            for fixed in [dict(zip(reversed(unrolled), indices, strict=True))]
        ]
        return tuple(shape[axis] for axis in axes) or (1,), maps

    def _store(self, time: int, statement: Statement, home: View) -> None:
        shape, maps = self._loops(statement)
        action, whole, level = statement.action, regions.whole(shape), 0
        can_share = not isinstance(action, Reduction) and not statement.is_masked
        outputs = [regions.placed(home, map_, len(shape)) for map_ in maps]
        for view, later in itertools.product(outputs, (self._reads[home.buffer], self._writes[home.buffer])):
            level = self._level_before(later, _Access(Group(level, shape), view, whole), can_share)
        for view, map_ in itertools.product(statement.inputs, maps):
            if view.buffer not in self.flow.writes and self._writes[view.buffer]:
                access = _Access(Group(level, shape), regions.placed(view, map_, len(shape)), whole)
                level = self._level_before(self._writes[view.buffer], access)
        if isinstance(action, Reduction):  # those of one loop reduce the same axes in the same way
            way = action.fold is None, tuple(map(bool, outputs[0].strides))
            while self._reduced.setdefault(Group(level, shape), way) != way:
                level += 1
        group = Group(level, shape)
        self.stores[group] += [(time, map_) for map_ in maps]
        self._writes[home.buffer] |= dict.fromkeys(_Access(group, view, whole) for view in outputs)
        self._read(time, statement, {(group, map_): whole for map_ in maps})

    def _read(self, time: int, statement: Statement, uses: Uses) -> None:
        for view, ((group, map_), region) in itertools.product(statement.inputs, uses.items()):
            if view.buffer not in self.flow.writes:
                if view.buffer in self.flow.written:
                    self._reads[view.buffer][_Access(group, regions.placed(view, map_, len(group.shape)), region)] = (
                        None
                    )
                continue
            for part, source, its_map in self.flow.sources(time, view, map_, region):
                if source != UNWRITTEN:
                    known = self._uses[source].get((group, its_map))
                    self._uses[source][group, its_map] = regions.hull(known, part) if known else part
