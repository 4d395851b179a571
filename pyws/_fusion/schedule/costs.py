"""The cost model. Its unit is one addition of one element in generated code."""

from dataclasses import dataclass

from pyws._fusion.backends.loop import Operation, Type, size_of
from pyws._fusion.lower.passes import Reduction, Value, View, Write
from pyws._fusion.schedule.graph import Statement


@dataclass
class Costs:
    seconds: float = 6e-11
    of_pass: float = 30_000  # looking a plan up, and starting its loops
    of_row: float = 80  # NumPy's step from one run of the innermost axis to the next
    division: float = 8  # also a square root
    library_call: float = 30  # whatever stays a loop of NumPy's that is not mere arithmetic
    cached_access: float = 2  # loading or storing eight bytes
    strided_access: float = 8
    cached_round_trip: float = 6  # storing eight bytes in one pass, and loading them in another
    round_trip: float = 16  # the same, for a buffer of more than `cached_bytes`
    cached_bytes: int = 512 << 10
    dearest_recipe: float = 400  # recomputing is never taken to cost more, so that thin borders stay affordable
    short_axis: int = 16  # up to this length, an axis may be unrolled, so that loops run along a long one
    vector_bytes: int = 64  # a loop can run along a short axis that fills this
    most_unrolled: int = 32  # copies of one statement
    long_enough: int = 256  # points that must be left for the loop after unrolling
    most_pieces: int = 100  # that one pass is cut into
    most_values: int = 1200  # in one loop
    spare_bytes: int = 512 << 10  # that a schedule may need beyond NumPy's peak
    fewest_rows: int = 16  # for passes to be run together, some rows at a time
    most_joined: int = 8  # of those
    longest_local_row: int = 128 << 10  # bytes, of a buffer that such passes keep only some rows of
    least_joined_bytes: int = 256 << 10  # of a buffer that they share


costs = Costs()
_DIVISIONS = {"divide", "sqrt", "reciprocal"}
_LIBRARY_CALLS = {"floor_divide", "remainder", "fmod", "power", "gcd", "lcm"}


def of_action(action: Operation | Reduction) -> float:
    if isinstance(action, Reduction):
        return 2
    if action.name == "copy":
        return 0
    if not action.is_exact or action.name in _LIBRARY_CALLS:
        return costs.library_call
    return (costs.division if action.name in _DIVISIONS else 1) * max(size_of(action.output), 4) / 8


def _of_access(view: View) -> float:
    size, nearest = size_of(view.type), min(filter(None, map(abs, view.strides)), default=0)
    return costs.strided_access if nearest > size else costs.cached_access * nearest / 8


def of_numpy(statement: Statement) -> float:
    """One element of a statement that runs alone."""
    operands, axes = (statement.output, *statement.inputs), statement.axes()
    row = statement.shape[axes[-1]] if axes else 1
    has_rows = len(axes) > 1 and any(view.strides[axes[-2]] != view.strides[axes[-1]] * row for view in operands)
    return of_action(statement.action) + sum(map(_of_access, operands)) + has_rows * costs.of_row / row


def of_point(values: tuple[Value, ...], writes: tuple[Write, ...]) -> float:
    actions = [value.operation for value in values] + [write.reduction for write in writes]
    views = [value.view for value in values] + [write.view for write in writes]
    return sum(of_action(each) for each in actions if each) + sum(_of_access(each) for each in views if each)


def is_cheaper_to_recompute(recipe: float, times: float, size: int, type_: Type) -> bool:
    """`recipe` is the cost of an element, and `times` how often each would be computed."""
    is_cached = size * size_of(type_) <= costs.cached_bytes
    round_trip = (costs.cached_round_trip if is_cached else costs.round_trip) * size_of(type_) / 8
    return (times - 1) * min(recipe, costs.dearest_recipe) <= round_trip
