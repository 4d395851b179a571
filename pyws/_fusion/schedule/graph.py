"""What the recorder hands over: statements, in the order in which the program ran them, on views of buffers."""

import math
from enum import IntEnum
from typing import NamedTuple

from pyws._fusion.backends.loop import Operation, Type, size_of
from pyws._fusion.lower.passes import Reduction, Shape, View

SCALARS = 0  # the buffer that holds the program's scalars
CONSTANTS = 1  # the one that holds the scheduler's own, with zeros at its start


class Contents(IntEnum):
    GIVEN = 0  # memory that exists
    EMPTY = 1  # the others are dense arrays that NumPy would have made
    ZEROS = 2


class Buffer(NamedTuple):
    contents: Contents
    is_wanted: bool = True  # whether anything can still see it after the last statement
    type: Type = "u1"
    shape: Shape = ()
    strides: tuple[int, ...] = ()

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * size_of(self.type)

    def whole(self, number: int) -> View:
        return View(number, 0, self.strides, self.type)


class Statement(NamedTuple):
    """At each point of `shape`, `output = action(*inputs)`. Operands are cast as the action needs."""

    action: Operation | Reduction
    shape: Shape
    output: View  # a reduction's has no stride along the reduced axes
    inputs: tuple[View, ...]
    origin: int  # its number as recorded, which its warnings go to

    @property
    def is_masked(self) -> bool:
        """The second input says where the first is written."""
        return self.action.name == "copy_where"

    def axes(self) -> list[int]:
        """Those that are longer than 1, outermost in memory first."""
        strides = (self.inputs[0] if isinstance(self.action, Reduction) else self.output).strides
        return sorted((axis for axis, length in enumerate(self.shape) if length > 1), key=lambda at: -abs(strides[at]))


class Graph:
    def __init__(self, buffers: list[Buffer], statements: list[Statement], constants: bytearray | None = None) -> None:
        self.buffers, self.statements = buffers, statements
        self.constants = bytearray(16) if constants is None else constants

    def constant(self, value: bytes, type_: Type, ndim: int) -> View:
        item = value.ljust(16, b"\0")
        offsets = range(0, len(self.constants), 16)
        offset = next((at for at in offsets if self.constants[at : at + 16] == item), len(self.constants))
        self.constants[offset : offset + 16] = item
        return View(CONSTANTS, offset, (0,) * ndim, type_)

    def scratch(self, type_: Type, shape: Shape, axes: list[int]) -> View:
        """A new buffer, with these axes from the outermost in."""
        strides, stride = [0] * len(shape), size_of(type_)
        for axis in reversed(axes):
            strides[axis], stride = stride, stride * shape[axis]
        self.buffers.append(Buffer(Contents.EMPTY, False, type_, shape, tuple(strides)))
        return self.buffers[-1].whole(len(self.buffers) - 1)
