"""What the scheduler hands over: passes, made of pieces that each do the same at every point of a box."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from pyws._fusion.backends.loop import Operation, Type, size_of

Shape = tuple[int, ...]


class View(NamedTuple):
    """Elements of a buffer: the bytes to the first, and along each axis of whatever reads or writes them."""

    buffer: int
    offset: int
    strides: tuple[int, ...]
    type: Type

    def extent(self, shape: Shape) -> tuple[int, int]:
        """Its first byte, and the one after its last."""
        low = high = self.offset
        for length, stride in zip(shape, self.strides, strict=True):
            if stride < 0:
                low += stride * (length - 1)
            else:
                high += stride * (length - 1)
        return low, high + size_of(self.type)


@dataclass(frozen=True, eq=False)
class Reduction:
    name: str
    type: Type
    combine: Operation  # two values, element by element
    fold: Operation | None  # a contiguous run into one total, as NumPy does along the innermost axis
    accumulate: Operation  # rows into a row of totals, strictly in order
    identity: bytes


@dataclass(eq=False, slots=True)
class Value:
    """A load from `view`, or else an operation on other values. Equal values of a piece are one object."""

    type: Type
    view: View | None = None
    operation: Operation | None = None
    inputs: tuple["Value", ...] = ()
    origin: int = 0  # the recorded statement


class Write(NamedTuple):
    view: View  # a reduction's has no stride along the reduced axes
    value: Value
    origin: int
    mask: Value | None = None
    reduction: Reduction | None = None


class Piece(NamedTuple):
    shape: Shape
    values: tuple[Value, ...]  # each after its inputs
    writes: tuple[Write, ...]
    cost: float  # of one point

    @property
    def work(self) -> float:
        return self.cost * math.prod(self.shape)

    def views(self) -> list[View]:
        return [value.view for value in self.values if value.view] + [write.view for write in self.writes]

    def totals(self) -> View | None:
        """Where one of its reductions goes. They all reduce the same axes."""
        return next((write.view for write in self.writes if write.reduction), None)

    def folded_from(self) -> int | None:
        """The first reduced axis, if they are folded and not accumulated."""
        folds = [write.view for write in self.writes if write.reduction and write.reduction.fold]
        return folds[0].strides.index(0) if folds else None


class Pass(NamedTuple):
    """Pieces that can run in any order, or else, `by_rows`, in this order on each run of their common first axis."""

    pieces: tuple[Piece, ...]
    by_rows: bool = False
    local: frozenset[int] = frozenset()  # buffers of which only the rows in hand are ever needed
