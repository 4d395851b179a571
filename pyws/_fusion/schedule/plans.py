"""From a graph to all its passes, with the memory that each of them needs."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyws._fusion.lower.passes import Pass
from pyws._fusion.schedule import costs as model
from pyws._fusion.schedule.costs import costs
from pyws._fusion.schedule.dataflow import Dataflow
from pyws._fusion.schedule.expansion import expanded
from pyws._fusion.schedule.graph import Buffer, Contents, Graph, Statement
from pyws._fusion.schedule.levels import Levels
from pyws._fusion.schedule.pieces import CutAcrossTotalsError, TooLargeError, pieces_of
from pyws._fusion.schedule.rows import buffers_of, joined


class Plan(NamedTuple):
    passes: list[Pass]
    buffers: list[Buffer]  # the graph's, and then scratch
    zeroed: set[int]
    constants: bytes
    is_one_by_one: bool = False


class Lifetime(NamedTuple):
    pass_: Pass
    made: tuple[int, ...]  # buffers, before the pass
    freed: tuple[int, ...]  # after it
    changes_given: bool


def _used_by(statement: Statement) -> set[int]:
    return {view.buffer for view in (statement.output, *statement.inputs)}


def _peak(buffers: list[Buffer], steps: list[set[int]]) -> int:
    """Beyond the memory at the start, if each buffer lasts from its first use to its last."""
    first = {number: when for when, used in reversed(list(enumerate(steps))) for number in used}
    last = {number: when for when, used in enumerate(steps) for number in used}
    changes = [0] * (len(steps) + 1)
    for number, when in first.items():
        if buffers[number].contents is not Contents.GIVEN:
            changes[when] += buffers[number].nbytes
        changes[-1 if buffers[number].is_wanted else last[number] + 1] -= buffers[number].nbytes
    return max(itertools.accumulate(changes, initial=0))


def _passes(graph: Graph) -> tuple[list[Pass], set[int]]:
    in_memory: set[int] = set()
    while True:
        flow = Dataflow(graph, in_memory)
        stores = sorted(Levels(flow).stores.items(), key=lambda item: -item[0].level)
        try:
            levels = [
                tuple(piece for group, each in groups for piece in pieces_of(flow, group.shape, each))
                for _, groups in itertools.groupby(stores, lambda item: item[0].level)
            ]
        except CutAcrossTotalsError as error:
            in_memory |= error.buffers
        else:
            lasting = {
                at for at, each in enumerate(graph.buffers) if each.is_wanted or each.contents is not Contents.EMPTY
            }
            return joined([Pass(pieces) for pieces in levels if pieces], lasting), flow.zeroed


def _changed(buffers: list[Buffer], numbers: Iterable[int], **changes: object) -> list[Buffer]:
    buffers = list(buffers)
    for number in numbers:
        buffers[number] = buffers[number]._replace(**changes)  # type: ignore[arg-type]
    return buffers


def _planned(graph: Graph, one_by_one: bool) -> Plan:
    """What would be too large, or need more memory than NumPy, is planned in two halves."""
    statements, count = graph.statements, len(graph.buffers)
    if len(statements) <= 1 or not one_by_one:
        numpys_peak = _peak(graph.buffers, list(map(_used_by, statements)))
        with contextlib.suppress(TooLargeError):
            passes, zeroed = _passes(graph)
            excess = _peak(graph.buffers, list(map(buffers_of, passes))) - numpys_peak
            if len(statements) <= 1 or excess <= costs.spare_bytes:
                return Plan(passes, graph.buffers, zeroed, bytes(graph.constants))
    buffers, cut = graph.buffers[:count], _narrowest_cut(graph)
    early, late = (set().union(*map(_used_by, half)) for half in (statements[:cut], statements[cut:]))
    kept = _changed(_changed(buffers, late - early, is_wanted=False), early & late, is_wanted=True)
    first = _planned(Graph(kept, statements[:cut], graph.constants), one_by_one)
    rest = buffers + first.buffers[count:]
    given = _changed(rest, early, contents=Contents.GIVEN)
    second = _planned(Graph(given, statements[cut:], graph.constants), one_by_one)
    zeroed = first.zeroed & early | second.zeroed
    return Plan(first.passes + second.passes, rest + second.buffers[len(rest) :], zeroed, second.constants)


def _narrowest_cut(graph: Graph) -> int:
    """Near the middle, where the fewest bytes are alive."""
    count, used = len(graph.statements), list(map(_used_by, graph.statements))
    first = {number: when for when, each in reversed(list(enumerate(used))) for number in each}
    last = {number: when for when, each in enumerate(used) for number in each}
    changes = [0] * (count + 1)
    for number, when in first.items():
        changes[when + 1] += graph.buffers[number].nbytes
        changes[last[number] + 1] -= graph.buffers[number].nbytes
    alive = list(itertools.accumulate(changes))
    return min(range(max(count // 3, 1), 2 * count // 3 + 1), key=lambda cut: (alive[cut], abs(2 * cut - count)))


def planned(recorded: Graph, one_by_one: bool = False) -> Plan:
    return _planned(expanded(recorded), one_by_one)._replace(is_one_by_one=one_by_one)


def lifetimes(plan: Plan) -> Iterator[Lifetime]:
    """A last, empty pass makes the wanted buffers that nothing has written to."""
    passes = [*plan.passes, Pass(())]
    used = [*map(buffers_of, plan.passes), {number for number, each in enumerate(plan.buffers) if each.is_wanted}]
    given = {number for number, each in enumerate(plan.buffers) if each.contents is Contents.GIVEN}
    last = {number: when for when, each in enumerate(used) for number in each}
    there = set(given)
    for when, pass_ in enumerate(passes):
        freed = tuple(number for number in used[when] if last[number] == when and not plan.buffers[number].is_wanted)
        written = {write.view.buffer for piece in pass_.pieces for write in piece.writes}
        yield Lifetime(pass_, tuple(used[when] - there), freed, not given.isdisjoint([*written, *freed]))
        there |= used[when]


def saving(recorded: Graph, plan: Plan, threads: int) -> float:
    """An estimate of the seconds by which the plan beats NumPy, recording included."""
    numpys = sum(model.of_numpy(each) * math.prod(each.shape) for each in recorded.statements)
    computing = sum(model.of_action(each.action) * math.prod(each.shape) for each in recorded.statements)
    own = sum(piece.work for each in plan.passes for piece in each.pieces)
    if 2 * computing > own:  # else it waits for memory, which more threads may not make faster
        own /= threads
    return (numpys - own - costs.of_pass * len(plan.passes)) * costs.seconds
