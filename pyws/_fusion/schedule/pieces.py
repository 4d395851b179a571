"""Cuts a group's points into boxes within which every read has one source, and builds each box's values."""

import heapq
import itertools

from pyws._fusion.backends.loop import Operation, Type, casting, copying, size_of
from pyws._fusion.lower.passes import Piece, Reduction, Shape, Value, View, Write
from pyws._fusion.schedule import costs as model
from pyws._fusion.schedule import regions
from pyws._fusion.schedule.costs import costs
from pyws._fusion.schedule.dataflow import UNWRITTEN, Dataflow, Source
from pyws._fusion.schedule.graph import CONSTANTS, SCALARS
from pyws._fusion.schedule.regions import Map, Region

Use = tuple[int, Map]  # a statement's time, and the map to its points


class TooLargeError(Exception):
    """The statements cannot be run well as one schedule."""


class CutAcrossTotalsError(Exception):
    """A reduction would have to be cut along a reduced axis, which would change its order."""

    def __init__(self, buffers: set[int]) -> None:
        self.buffers = buffers


def _trace(flow: Dataflow, stores: list[Use], region: Region) -> dict[Use, list[Source | None]] | Source:
    """Where the inputs of all that the stores need come from, or else a source that covers only part of the region."""
    traced: dict[Use, list[Source | None]] = {}
    waiting = [(-time, map_) for time, map_ in stores]
    heapq.heapify(waiting)
    while waiting:
        negated, map_ = heapq.heappop(waiting)
        if (-negated, map_) in traced:
            continue
        found = traced[-negated, map_] = []
        for view in flow.statements[-negated].inputs:
            source = flow.sources(-negated, view, map_, region)[0] if view.buffer in flow.writes else None
            if source and source.region != region:
                return source
            if source and source.time != UNWRITTEN and source.time not in flow.homes:
                heapq.heappush(waiting, (-source.time, source.map))
            found.append(source)
        if len(traced) > 4 * costs.most_values:
            raise TooLargeError
    return traced


class _Builder:
    def __init__(self, flow: Dataflow, region: Region) -> None:
        self.flow, self.region = flow, region
        self.writes: dict[object, Write] = {}
        self._memory: dict[View, Value] = {}  # what each place holds by now
        self._known: dict[tuple[Operation, tuple[Value, ...]], Value] = {}
        self._results: dict[Use, Value] = {}

    def _placed(self, view: View, map_: Map) -> View:
        return regions.within(regions.placed(view, map_, len(self.region)), self.region)

    def _load(self, view: View) -> Value:
        if view not in self._memory:
            self._memory[view] = Value(view.type, view)
        return self._memory[view]

    def _apply(self, operation: Operation, inputs: tuple[Value, ...], origin: int) -> Value:
        if (operation, inputs) not in self._known:
            self._known[operation, inputs] = Value(operation.output, None, operation, inputs, origin)
        return self._known[operation, inputs]

    def _cast(self, value: Value, type_: Type, origin: int) -> Value:
        operation = casting(value.type, type_) if value.type != type_ else None
        return self._apply(operation, (value,), origin) if operation else value

    def _input(self, view: View, map_: Map, source: Source | None) -> Value:
        if source is None:
            return self._load(self._placed(view, map_))
        if source.time == UNWRITTEN:
            return self._load(View(CONSTANTS, 0, (0,) * len(self.region), view.type))
        home = self.flow.homes.get(source.time)
        return self._load(self._placed(home, source.map)) if home else self._results[source.time, source.map]

    def add(self, time: int, map_: Map, sources: list[Source | None]) -> None:
        statement = self.flow.statements[time]
        action, origin, mask = statement.action, statement.origin, None
        types = (action.type,) if isinstance(action, Reduction) else action.inputs
        inputs = [
            self._cast(self._input(view, map_, source), type_, origin)
            for view, source, type_ in zip(statement.inputs, sources, types, strict=True)
        ]
        if statement.is_masked:
            value, mask = inputs
        elif isinstance(action, Reduction) or action.name == "copy":
            value = inputs[0]
        else:
            if not action.is_exact:  # its bits may depend on strides, so it gets what it was tried with
                inputs = [
                    each if view.buffer == SCALARS else self._apply(copying(each.type), (each,), origin)
                    for each, view in zip(inputs, statement.inputs, strict=True)
                ]
            value = self._apply(action, tuple(inputs), origin)
        value = self._results[time, map_] = self._cast(value, statement.output.type, origin)
        if home := self.flow.homes.get(time):
            view = self._placed(home, map_)
            if mask or isinstance(action, Reduction):
                self.writes[time, map_] = Write(
                    view, value, origin, mask, action if isinstance(action, Reduction) else None
                )
            else:
                self.writes[view], self._memory[view] = Write(view, value, origin), value


def _in_order_of_use(writes: tuple[Write, ...]) -> tuple[Value, ...]:
    """Depth first, which keeps few values alive at once."""
    ordered: dict[Value, None] = {}
    stack = [value for write in reversed(writes) for value in (write.mask, write.value) if value]
    while stack:
        if missing := [each for each in reversed(stack[-1].inputs) if each not in ordered]:
            stack += missing
        else:
            ordered[stack.pop()] = None
    return tuple(ordered)


def _long_axis_inside(piece: Piece) -> Piece:
    """A border may be only a few columns wide. Its values are this piece's alone."""
    shape = piece.shape
    inner = max((axis for axis, length in enumerate(shape) if length > 1), default=0)
    longest = max(range(len(shape)), key=shape.__getitem__)
    lanes = costs.vector_bytes // max((size_of(value.type) for value in piece.values), default=1)
    if shape[inner] >= min(lanes, costs.short_axis, shape[longest]) or piece.totals():
        return piece
    order = [axis for axis in range(len(shape)) if axis != longest] + [longest]

    def turned(view: View) -> View:
        return view._replace(strides=tuple(view.strides[axis] for axis in order))

    for value in piece.values:
        value.view = value.view and turned(value.view)
    writes = tuple(write._replace(view=turned(write.view)) for write in piece.writes)
    return piece._replace(shape=tuple(shape[axis] for axis in order), writes=writes)


def _piece(flow: Dataflow, region: Region, traced: dict[Use, list[Source | None]]) -> Piece:
    builder = _Builder(flow, region)
    for time, map_ in sorted(traced):
        builder.add(time, map_, traced[time, map_])
    writes = tuple(each for each in builder.writes.values() if each.value.view != each.view or each.reduction)
    values = _in_order_of_use(writes)
    if len(values) > costs.most_values:
        raise TooLargeError
    return _long_axis_inside(Piece(regions.shape_of(region), values, writes, model.of_point(values, writes)))


def pieces_of(flow: Dataflow, shape: Shape, stores: list[Use]) -> list[Piece]:
    reductions = [(flow.statements[time], map_) for time, map_ in stores]
    totals = [
        regions.placed(each.output, at, len(shape)) for each, at in reductions if isinstance(each.action, Reduction)
    ]
    pieces, waiting = [], [regions.whole(shape)]
    for count in itertools.count():
        if not waiting:
            break
        if count > 2 * costs.most_pieces:
            raise TooLargeError
        region = waiting.pop()
        traced = _trace(flow, stores, region)
        if isinstance(traced, dict):
            pieces.append(_piece(flow, region, traced))
        elif totals and any(
            a != b and not at for a, b, at in zip(region, traced.region, totals[0].strides, strict=True)
        ):
            raise CutAcrossTotalsError({flow.statements[traced.time].output.buffer})
        else:
            waiting += [*regions.without(region, traced.region), traced.region]
    return [piece for piece in pieces if piece.writes]
