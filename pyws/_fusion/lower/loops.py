"""Turns a piece into a loop, and the box that it runs over."""

import math

from pyws._fusion.backends.boxes import STAGING, Box, Fold, Place, Sharing
from pyws._fusion.backends.loop import Access, Kind, Loop, Step, Stream, size_of
from pyws._fusion.lower.passes import Piece, Shape, Value, View

_LARGEST_KNOWN_STRIDE = 16  # in elements; up to this, a stride is part of the loop
_STAGED_BYTES = 16 << 10  # for all folds together, to stay in the first level of cache
_PAIRWISE_BLOCK = 128  # NumPy's pairwise sum does not halve a run of this length


def _merged_axes(shape: Shape, views: list[View], kept_ndim: int | None) -> list[list[int]]:
    """Runs of neighbouring axes that every view walks as one. Axes of length 1 are left out."""
    runs: list[list[int]] = []
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        is_same_side = runs and (kept_ndim is None or (runs[-1][-1] < kept_ndim) == (axis < kept_ndim))
        if is_same_side and all(view.strides[runs[-1][-1]] == view.strides[axis] * length for view in views):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs or [[0]]


class _Builder:
    def __init__(self, axes: list[int]) -> None:
        self.axes = axes
        self.streams: list[Stream] = []
        self.places: list[Place] = []
        self.steps: list[Step] = []
        self.origins: list[int] = []
        self._numbers: dict[View, int] = {}

    def place(self, view: View) -> Place:
        return Place(view.buffer, view.offset, tuple(view.strides[axis] for axis in self.axes))

    def stream(self, view: View) -> int:
        if view not in self._numbers:
            place = self.place(view)
            stride, rest = divmod(place.strides[-1], size_of(view.type))
            if rest or abs(stride) > _LARGEST_KNOWN_STRIDE:
                stream = Stream(view.type, Access.STRIDED)
            elif stride in (0, 1):
                stream = Stream(view.type, Access.CONTIGUOUS if stride else Access.REPEATED)
            else:
                stream = Stream(view.type, Access.STRIDED, stride)
            self._numbers[view] = self.add_stream(stream, place)
        return self._numbers[view]

    def add_stream(self, stream: Stream, place: Place) -> int:
        self.streams.append(stream)
        self.places.append(place)
        return len(self.streams) - 1

    def step(self, step: Step, origin: int) -> int:
        self.steps.append(step)
        self.origins.append(origin)
        return len(self.steps) - 1

    def is_contiguous(self, number: int) -> bool:
        step = self.steps[number]
        return step.kind is Kind.APPLY or self.streams[step.stream].access is Access.CONTIGUOUS


def lowered(piece: Piece, sharing: Sharing) -> tuple[Loop, Box]:
    folded_from = piece.folded_from()
    runs = _merged_axes(piece.shape, piece.views(), folded_from)
    builder = _Builder([run[-1] for run in runs])
    numbers: dict[Value, int] = {}
    for value in piece.values:
        inputs = tuple(numbers[each] for each in value.inputs)
        if value.view:
            numbers[value] = builder.step(Step(Kind.LOAD, value.type, stream=builder.stream(value.view)), value.origin)
        elif value.operation and value.operation.name == "copy" and builder.is_contiguous(inputs[0]):
            numbers[value] = inputs[0]
        else:
            numbers[value] = builder.step(Step(Kind.APPLY, value.type, inputs, value.operation), value.origin)
    folds = []
    for view, value, origin, mask, reduction in piece.writes:
        if reduction and reduction.fold:
            stream = builder.add_stream(Stream(view.type, Access.CONTIGUOUS), Place(STAGING, 0, ()))
            folds.append(Fold(stream, reduction.fold, reduction.identity, builder.place(view), origin))
            step = Step(Kind.STORE, view.type, (numbers[value],), None, stream)
        elif reduction:
            step = Step(Kind.ACCUMULATE, view.type, (numbers[value],), reduction.accumulate, builder.stream(view))
        elif mask:
            step = Step(Kind.STORE_WHERE, view.type, (numbers[value], numbers[mask]), None, builder.stream(view))
        else:
            step = Step(Kind.STORE, view.type, (numbers[value],), None, builder.stream(view))
        builder.step(step, origin)
    shape = tuple(math.prod(piece.shape[axis] for axis in run) for run in runs)
    box = Box(shape, tuple(builder.places), tuple(builder.origins), sharing)
    if folded_from is not None:
        box = box._replace(
            folds=tuple(folds),
            kept_ndim=sum(run[-1] < folded_from for run in runs),
            row_length=math.prod(piece.shape[folded_from:]),
            staged_length=max(_STAGED_BYTES // sum(len(fold.identity) for fold in folds), 4 * _PAIRWISE_BLOCK),
        )
    return Loop(tuple(builder.streams), tuple(builder.steps)), box
