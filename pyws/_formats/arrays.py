"""An array that stays in its file, and is read in pieces of bounded size."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

PIECE_BYTES = 16 << 20  # of an array that are in memory at once, unless its source has larger chunks
MOST_CHUNKS = 1024  # in a piece, as HDF5 and Zarr take some kilobytes for each
MOST_TEXTS = 1 << 16  # in a piece, where their length is unknown

Box = tuple[slice, ...]
Shape = tuple[int, ...]
Order = Literal["C", "F"]


def shape_of(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def _sliced(array: Any, box: Box) -> Any:
    return array[box or ...]


@dataclass(frozen=True)
class Array:
    """`order` and `chunks` tell which pieces are cheap for the source. The dtype `object` is text of any length."""

    shape: Shape
    dtype: np.dtype[Any]
    read: Callable[[Box], Any]
    order: Order = "C"
    chunks: Shape | None = None
    before_piece: Callable[[], object] = int  # may raise, to stop whatever walks over them

    @classmethod
    def of(cls, array: Any) -> Self:
        """Anything with a shape, a dtype and slicing. The result pickles if that does."""
        return cls(tuple(array.shape), array.dtype, functools.partial(_sliced, array), getattr(array, "order", "C"))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def _fastest_axes_first(self, order: Order) -> range:
        return range(len(self.shape))[:: 1 if order == "F" else -1]

    @functools.cached_property
    def piece_shape(self) -> Shape:
        """Whole chunks, joined along the fastest axes first."""
        piece = [max(min(pair), 1) for pair in zip(self.shape, self.chunks or [1] * len(self.shape), strict=True)]
        most = MOST_TEXTS if self.dtype.hasobject else PIECE_BYTES // max(self.dtype.itemsize, 1)
        most = min(most, MOST_CHUNKS * math.prod(piece)) if self.chunks else most
        for axis in self._fastest_axes_first(self.order):
            piece[axis] = max(min(piece[axis] * max(most // math.prod(piece), 1), self.shape[axis]), 1)
            if piece[axis] < self.shape[axis]:
                break
        return tuple(piece)

    def comes_in_order(self, order: Order) -> bool:
        """Whether its pieces, one after another, are its elements in that order."""
        axes, piece = [axis for axis in self._fastest_axes_first(order) if self.shape[axis] > 1], self.piece_shape
        cut = list(itertools.dropwhile(lambda axis: piece[axis] == self.shape[axis], axes))
        is_slab = all(piece[axis] == 1 for axis in cut[1:])
        return not self.nbytes or (is_slab and (order == self.order or len(cut) < 2))

    def boxes(self, within: Box | None = None) -> Iterator[Box]:
        """Those of its pieces, in its order; with `within`, only the ones that meet that box."""
        if not self.nbytes:
            return
        within = within or tuple(slice(0, length) for length in self.shape)
        spans = [
            [slice(at, min(at + step, length)) for at in range(span.start - span.start % step, span.stop, step)]
            for span, length, step in zip(within, self.shape, self.piece_shape, strict=True)
        ]
        direction = -1 if self.order == "F" else 1
        for box in itertools.product(*spans[::direction]):
            self.before_piece()
            yield box[::direction]

    def pieces(self) -> Iterator[tuple[Box, NDArray[Any]]]:
        return ((box, np.asarray(self.read(box), self.dtype)) for box in self.boxes())

    def whole(self) -> NDArray[Any]:
        array = np.zeros(self.shape, self.dtype, self.order)
        for box, piece in self.pieces():
            array[box or ...] = piece
        return array
