"""Where an array's items lie in a range of bytes: indexing and bounds, with no memory behind them."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Layout(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @classmethod
    def contiguous(cls, shape: tuple[int, ...], itemsize: int, order: str = "C") -> "Layout":
        axes = range(len(shape))
        strides = [itemsize * math.prod(shape[:axis] if order == "F" else shape[axis + 1 :]) for axis in axes]
        return cls(0, shape, tuple(strides), itemsize)

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Layout":
        """Its offset is the array's address."""
        return cls(array.__array_interface__["data"][0], array.shape, array.strides, array.itemsize)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    def steps(self) -> list[tuple[int, int]]:
        """The (length, stride) of each axis that has more than one item."""
        return [(length, stride) for length, stride in zip(self.shape, self.strides, strict=True) if length > 1]

    def bounds(self) -> tuple[int, int]:
        """From its first byte to past its last. It must not be empty."""
        start = stop = self.offset
        for length, stride in self.steps():
            if stride < 0:
                start += (length - 1) * stride
            else:
                stop += (length - 1) * stride
        return start, stop + self.itemsize

    def is_contiguous(self, order: str) -> bool:
        return self.steps() == Layout.contiguous(self.shape, self.itemsize, order).steps()

    def select(self, index: Any) -> "Layout":
        """As NumPy does, for integers and slices on the leading axes."""
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) > len(self.shape):
            raise IndexError(f"too many indices for an array of {len(self.shape)} dimensions")
        offset, shape, strides = self.offset, [], []
        for each, length, stride in zip(indices, self.shape, self.strides, strict=False):
            if isinstance(each, slice):
                chosen = range(length)[each]
                offset += chosen.start * stride if chosen else 0
                shape.append(len(chosen))
                strides.append(stride * chosen.step if len(chosen) > 1 else stride)
            elif -length <= (row := operator.index(each)) < length:
                offset += row % length * stride
            else:
                raise IndexError(f"index {row} is out of bounds for an axis of length {length}")
        rest = slice(len(indices), None)
        return Layout(offset, (*shape, *self.shape[rest]), (*strides, *self.strides[rest]), self.itemsize)

    def over(self, buffer: Any, dtype: np.dtype[Any], start: int = 0) -> NDArray[Any]:
        """The array, in a buffer that holds the bytes from `start` on. NumPy checks that it lies within."""
        return np.ndarray(self.shape, dtype, buffer, self.offset - start, self.strides)
