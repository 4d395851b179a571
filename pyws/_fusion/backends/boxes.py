"""A loop's arguments: the points that it runs over, and where its streams lie."""

from typing import NamedTuple

from pyws._fusion.backends.loop import Operation

STAGING = -1  # in place of a buffer: each thread's own area for values that are about to be folded
LOCAL = -2  # and its area for the rows of its chunk


class Place(NamedTuple):
    """Bytes into a buffer, and along each axis."""

    buffer: int
    offset: int
    strides: tuple[int, ...]
    row_bytes: int = 0  # of a local buffer


class Fold(NamedTuple):
    """Reduces a staged stream along the last axes, in the order of NumPy's pairwise sum."""

    stream: int
    operation: Operation
    identity: bytes
    target: Place
    origin: int


class Sharing(NamedTuple):
    """The box is `units` runs of `unit_length` points, dealt evenly to `chunks` chunks from `first_chunk`."""

    units: int
    unit_length: int
    first_chunk: int
    chunks: int
    is_tree: bool = False  # everything folds into one result, and each chunk is a branch of that


class Box(NamedTuple):
    shape: tuple[int, ...]
    streams: tuple[Place, ...]
    origins: tuple[int, ...]  # for each step, the recorded operation that its warnings belong to
    sharing: Sharing
    folds: tuple[Fold, ...] = ()
    kept_ndim: int = 0
    row_length: int = 1
    staged_length: int = 0
