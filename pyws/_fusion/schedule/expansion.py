"""Spells out the statements that no single loop can run."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator

from pyws._fusion.backends.loop import copying
from pyws._fusion.lower.passes import Reduction, View
from pyws._fusion.schedule.costs import costs
from pyws._fusion.schedule.graph import Graph, Statement
from pyws._fusion.schedule.regions import may_overlap


@functools.cache
def _in_order(reduction: Reduction) -> Reduction:
    return dataclasses.replace(reduction, fold=None)


def _unrolled(graph: Graph, statement: Statement, reduction: Reduction, reduced: list[int]) -> list[Statement]:
    """A short reduction, as operations on its slices, in NumPy's order."""
    source, axes = statement.inputs[0], statement.axes()
    shape = tuple(1 if axis in reduced else length for axis, length in enumerate(statement.shape))
    kept = [axis for axis in axes if axis not in reduced]
    strides = tuple(0 if axis in reduced else stride for axis, stride in enumerate(source.strides))
    offsets = itertools.product(
        *([source.strides[axis] * at for at in range(statement.shape[axis])] for axis in reduced)
    )
    items = [View(source.buffer, source.offset + sum(each), strides, source.type) for each in offsets]
    statements: list[Statement] = []

    def combined(one: View, other: View) -> View:
        result = graph.scratch(reduction.type, shape, kept)
        statements.append(Statement(reduction.combine, shape, result, (one, other), statement.origin))
        return result

    if reduction.name == "add" and axes[-1] in reduced and len(items) >= 8:
        rest = items[len(items) // 8 * 8 :]
        sums = [functools.reduce(combined, items[lane : len(items) - len(rest) : 8]) for lane in range(8)]
        while len(sums) > 1:
            sums = [combined(one, other) for one, other in zip(sums[::2], sums[1::2], strict=True)]
        items = [functools.reduce(combined, rest, sums[0])]
    functools.reduce(combined, items, graph.constant(reduction.identity, reduction.type, len(shape)))
    return [*statements[:-1], statements[-1]._replace(output=statement.output)]


def _reduction(graph: Graph, statement: Statement, reduction: Reduction) -> list[Statement]:
    axes = statement.axes()
    reduced = [axis for axis in axes if not statement.output.strides[axis]]
    length = math.prod(statement.shape[axis] for axis in reduced)
    if length <= costs.short_axis and math.prod(statement.shape) >= length * costs.long_enough:
        return _unrolled(graph, statement, reduction, reduced)
    if axes[-1] in reduced:
        return [statement]
    shape = tuple(1 if axis in reduced else length for axis, length in enumerate(statement.shape))
    start = graph.constant(reduction.identity, reduction.type, len(shape))
    return [
        Statement(copying(reduction.type), shape, statement.output, (start,), statement.origin),
        statement._replace(action=_in_order(reduction)),
    ]


def _without_overlap(graph: Graph, statement: Statement) -> Iterator[Statement]:
    """NumPy acts as if it had read all operands before it writes."""
    _, shape, output, inputs, origin = statement
    copies = {}
    for view in inputs:
        if view.buffer == output.buffer and view != output and may_overlap(view, shape, output, shape):
            own = tuple(length if stride else 1 for length, stride in zip(shape, view.strides, strict=True))
            copies[view] = graph.scratch(view.type, own, [axis for axis in statement.axes() if own[axis] > 1])
            yield Statement(copying(view.type), own, copies[view], (view,), origin)
    yield statement._replace(inputs=tuple(copies.get(view, view) for view in inputs)) if copies else statement


def expanded(recorded: Graph) -> Graph:
    graph = Graph(list(recorded.buffers), [])
    for statement in recorded.statements:
        if isinstance(statement.action, Reduction):
            graph.statements += _reduction(graph, statement, statement.action)
        else:
            graph.statements += _without_overlap(graph, statement)
    return graph
