"""Integer geometry: boxes of points, maps between index spaces, and whether two views share a byte."""

import math

from pyws._fusion.backends.loop import size_of
from pyws._fusion.lower.passes import Shape, View
from pyws._fusion.schedule.graph import Buffer

Region = tuple[tuple[int, int], ...]  # for each axis, the first index and the one after the last
# For each axis of the target: (axis, step, start), for `start + step * point[axis]`. A fixed index has step 0.
Map = tuple[tuple[int, int, int], ...]


def whole(shape: Shape) -> Region:
    return tuple([(0, length) for length in shape])


def shape_of(region: Region) -> Shape:
    return tuple([stop - start for start, stop in region])


def volume(region: Region) -> int:
    return math.prod([stop - start for start, stop in region])


def hull(one: Region, other: Region) -> Region:
    return one if one == other else tuple([(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(one, other, strict=True)])


def without(region: Region, hole: Region) -> list[Region]:
    """`hole` lies within `region`."""
    parts = []
    for axis, ((start, stop), (low, high)) in enumerate(zip(region, hole, strict=True)):
        parts += [
            (*hole[:axis], side, *region[axis + 1 :]) for side in ((start, low), (high, stop)) if side[0] < side[1]
        ]
    return parts


def identity(shape: Shape) -> Map:
    return tuple([(axis, 1, 0) if length > 1 else (0, 0, 0) for axis, length in enumerate(shape)])


def composed(outer: Map, inner: Map) -> Map:
    """First `inner`, then `outer`."""
    return tuple(
        [
            (inner[axis][0], step * inner[axis][1], start + step * inner[axis][2]) if step else (0, 0, start)
            for axis, step, start in outer
        ]
    )


def placed(view: View, map_: Map, ndim: int) -> View:
    """The view as a loop of so many axes sees it."""
    offset, strides = view.offset, [0] * ndim
    for stride, (axis, step, start) in zip(view.strides, map_, strict=True):
        offset += stride * start
        strides[axis] += stride * step
    return View(view.buffer, offset, tuple(strides), view.type)


def within(view: View, region: Region) -> View:
    offset = view.offset + sum([stride * start for stride, (start, _) in zip(view.strides, region, strict=True)])
    return View(view.buffer, offset, view.strides, view.type)


def map_into(buffer: Buffer, view: View, shape: Shape) -> Map | None:
    """None if the view is more than slicing, broadcasting and transposing."""
    axes = sorted((axis for axis, length in enumerate(buffer.shape) if length > 1), key=lambda at: -buffer.strides[at])
    map_, rest = [(0, 0, 0)] * len(buffer.shape), view.offset
    for axis in axes:
        start, rest = divmod(rest, buffer.strides[axis])
        map_[axis] = (0, 0, start)
    if rest or view.type != buffer.type:
        return None
    for own, (length, stride) in enumerate(zip(shape, view.strides, strict=True)):
        if length > 1 and stride:
            axis = next((axis for axis in axes if stride % buffer.strides[axis] == 0), -1)
            if axis < 0 or map_[axis][1]:
                return None
            step, start = stride // buffer.strides[axis], map_[axis][2]
            if not 0 <= start + step * (length - 1) < buffer.shape[axis]:
                return None
            map_[axis] = (own, step, start)
    return tuple(map_)


def image(map_: Map, shape: Shape) -> Region:
    """For a map whose steps are 1, 0 or -1."""
    ends = [(start, start + step * (shape[axis] - 1) if step else start) for axis, step, start in map_]
    return tuple([(min(each), max(each) + 1) for each in ends])


def inverse(map_: Map, ndim: int) -> Map:
    """The same holds here."""
    found = [(0, 0, 0)] * ndim
    for target, (axis, step, start) in enumerate(map_):
        if step:
            found[axis] = (target, step, -step * start)
    return tuple(found)


def preimage(map_: Map, region: Region, target: Region) -> Region | None:
    """The points of `region` that are mapped into `target`."""
    found = list(region)
    for (axis, step, start), (low, high) in zip(map_, target, strict=True):
        if not step:
            if not low <= start < high:
                return None
            continue
        near, far = (low, high - 1) if step > 0 else (high - 1, low)
        first, stop = max(found[axis][0], -((start - near) // step)), min(found[axis][1], (far - start) // step + 1)
        if first >= stop:
            return None
        found[axis] = (first, stop)
    return tuple(found)


def _extent_modulo(view: View, shape: Shape, period: int) -> tuple[int, int]:
    return view._replace(strides=tuple([stride if stride % period else 0 for stride in view.strides])).extent(shape)


def may_overlap(one: View, its_shape: Shape, other: View, others_shape: Shape) -> bool:
    """False is certain. Interleaved views, such as two columns, are apart modulo one of their strides."""
    (low, high), (others_low, others_high) = one.extent(its_shape), other.extent(others_shape)
    if high <= others_low or others_high <= low:
        return False
    for period in {abs(stride) for stride in one.strides + other.strides if abs(stride) > size_of(one.type)}:
        low, high = _extent_modulo(one, its_shape, period)
        others_low, others_high = _extent_modulo(other, others_shape, period)
        gap = (others_low - low) % period
        if high - low <= gap and gap + others_high - others_low <= period:
            return False
    return True
