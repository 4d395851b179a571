"""Which statement each element of a read comes from.

A buffer that the program made, and has only sliced, is virtual: each write to it is a value of its own, which may be
stored anywhere or nowhere. All other buffers are memory, and each write to them takes place.
"""

from typing import NamedTuple

from pyws._fusion.backends.loop import copying, selecting
from pyws._fusion.lower.passes import Reduction, View
from pyws._fusion.schedule import regions
from pyws._fusion.schedule.graph import Contents, Graph, Statement
from pyws._fusion.schedule.regions import Map, Region

UNWRITTEN = -1


class Source(NamedTuple):
    region: Region  # of the reading loop's points
    time: int  # the index of the statement, or UNWRITTEN
    map: Map  # from those points to the statement's


class _Write(NamedTuple):
    time: int
    region: Region
    inverse: Map


class Dataflow:
    def __init__(self, graph: Graph, in_memory: set[int]) -> None:
        self.graph, self.statements = graph, list(graph.statements)
        self.homes: dict[int, View] = {}  # by time, for the values that are stored
        self.zeroed: set[int] = set()  # the buffers whose memory must start as zeros
        self._maps: dict[tuple[View, tuple[int, ...]], Map] = {}
        self.written = {statement.output.buffer for statement in self.statements}
        self.writes: dict[int, list[_Write]] = {number: [] for number in self._virtual(in_memory)}
        for time, statement in enumerate(self.statements):
            self._add(time, statement)
        for number, buffer in enumerate(graph.buffers):
            if number in self.writes and buffer.is_wanted:
                self._complete(number)
            elif number not in self.writes and buffer.contents is Contents.ZEROS:
                self.zeroed.add(number)

    def _virtual(self, in_memory: set[int]) -> set[int]:
        buffers = self.graph.buffers
        virtual = {number for number, each in enumerate(buffers) if each.contents is not Contents.GIVEN} - in_memory
        for statement in self.statements:
            if isinstance(statement.action, Reduction):
                virtual.discard(statement.output.buffer)
            for view in (*statement.inputs, statement.output):
                if view.buffer not in virtual:
                    continue
                key = view, statement.shape
                map_ = self._maps.get(key) or regions.map_into(buffers[view.buffer], *key)
                if not map_ or (view is statement.output and any(abs(step) > 1 for _, step, _ in map_)):
                    virtual.discard(view.buffer)
                else:
                    self._maps[key] = map_
        return virtual

    def _add(self, time: int, statement: Statement) -> None:
        _, shape, output, inputs, origin = statement
        if output.buffer not in self.writes:
            self.homes[time] = output
            return
        if statement.is_masked:
            self.statements[time] = Statement(
                selecting(output.type), shape, output, (inputs[1], inputs[0], output), origin
            )
        map_ = self._maps[output, shape]
        self.writes[output.buffer].append(_Write(time, regions.image(map_, shape), regions.inverse(map_, len(shape))))

    def _complete(self, number: int) -> None:
        """A wanted buffer gets each element once, with its last value."""
        buffer = self.graph.buffers[number]
        view, whole = buffer.whole(number), regions.whole(buffer.shape)
        parts = self._sources(number, len(self.statements), regions.identity(buffer.shape), whole)
        unwritten = sum(regions.volume(part.region) for part in parts if part.time == UNWRITTEN)
        if buffer.contents is Contents.ZEROS and 4 * unwritten > regions.volume(whole):
            self.zeroed.add(number)  # pages that nothing touches cost nothing
        for region, time, _ in parts:
            if time == UNWRITTEN and (buffer.contents is Contents.EMPTY or number in self.zeroed):
                continue
            if time != UNWRITTEN and regions.volume(region) == regions.volume(
                regions.whole(self.statements[time].shape)
            ):
                self.homes[time] = self.statements[time].output
                continue
            shape, part = regions.shape_of(region), regions.within(view, region)
            self._maps[part, shape] = tuple((axis, int(b - a > 1), a) for axis, (a, b) in enumerate(region))
            self.homes[len(self.statements)] = part
            self.statements.append(Statement(copying(buffer.type), shape, part, (part,), 0))

    def sources(self, time: int, view: View, map_: Map, region: Region) -> list[Source]:
        """For an input of a statement, which a loop over `region` reaches through `map_`."""
        into_buffer = regions.composed(self._maps[view, self.statements[time].shape], map_)
        return self._sources(view.buffer, time, into_buffer, region)

    def _sources(self, buffer: int, time: int, map_: Map, region: Region) -> list[Source]:
        found, left = [], [region]
        for write in reversed(self.writes[buffer]):
            if write.time >= time:
                continue
            parts, left = left, []
            for part in parts:
                if covered := regions.preimage(map_, part, write.region):
                    found.append(Source(covered, write.time, regions.composed(write.inverse, map_)))
                    left += regions.without(part, covered) if covered != part else ()
                else:
                    left.append(part)
            if not left:
                break
        return found + [Source(part, UNWRITTEN, ()) for part in left]
