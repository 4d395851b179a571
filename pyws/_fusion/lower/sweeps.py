"""Shares a pass out in chunks, which threads take one at a time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from pyws._fusion.backends.boxes import LOCAL, Place, Sharing
from pyws._fusion.backends.runner import Nest, Sweep
from pyws._fusion.backends.tiers import kernel_for
from pyws._fusion.lower.loops import lowered
from pyws._fusion.lower.passes import Pass, Piece, View


@dataclass
class Chunking:
    work_for_a_thread: float = 250_000  # in the scheduler's units; about 15 microseconds, which waking one costs
    chunks_for_a_thread: int = 8  # so that a thread that starts late, or is held up, costs little
    cached_bytes: int = 256 << 10  # that a chunk of rows may touch, to find them again in the second level of cache
    shortest_branch: int = 256  # of a sum's tree; a shorter run is not halved


chunking = Chunking()


def _nest(piece: Piece, sharing: Sharing) -> Nest:
    loop, box = lowered(piece, sharing)
    return Nest(kernel_for(loop), box)


def _part(piece: Piece, axis: int, start: int, stop: int, chunk: int) -> Nest:
    """So much of one axis, as a chunk of its own."""
    shape = (*piece.shape[:axis], stop - start, *piece.shape[axis + 1 :])
    loop, box = lowered(piece._replace(shape=shape), Sharing(1, math.prod(shape), chunk, 1))
    views = dict.fromkeys(piece.views())
    streams = [
        place._replace(offset=place.offset + start * view.strides[axis])
        for place, view in zip(box.streams, views, strict=True)
    ]
    return Nest(kernel_for(loop), box._replace(streams=tuple(streams)))


def _columns(piece: Piece, totals: View, threads: int) -> Iterator[Nest]:
    """Totals are added to in order, so threads can only take different ones."""
    kept = [axis for axis, stride in enumerate(totals.strides) if stride]
    axis = max(kept, key=lambda axis: piece.shape[axis], default=0)
    line = max(64 // abs(totals.strides[axis]), 1) if kept else piece.shape[0]  # threads keep off each other's lines
    lines = -(-piece.shape[axis] // line)
    parts = max(min(threads, lines // 4), 1)
    for part in range(parts):
        start, stop = (min(lines * each // parts * line, piece.shape[axis]) for each in (part, part + 1))
        yield _part(piece, axis, start, stop, part)


def _nests(piece: Piece, threads: int, chunks: int) -> Iterator[Nest]:
    points, totals, folded_from = math.prod(piece.shape), piece.totals(), piece.folded_from()
    if totals and not totals.strides[0] and folded_from is None:
        yield from _columns(piece, totals, threads)
        return
    units = math.prod(piece.shape[:folded_from]) if folded_from is not None else piece.shape[0]
    if not totals and units < 8 * chunks:
        units = points
    is_slight = piece.work < chunking.work_for_a_thread / chunking.chunks_for_a_thread
    yield _nest(piece, Sharing(units, points // units, 0, 1 if is_slight else min(chunks, units)))


def _by_rows(pieces: tuple[Piece, ...], local: frozenset[int], threads: int, chunks: int) -> Sweep:
    rows = pieces[0].shape[0]
    row_bytes = {view.buffer: abs(view.strides[0]) for piece in pieces for view in piece.views()}
    chunks = min(max(chunks, rows * sum(row_bytes.values()) // chunking.cached_bytes), rows)
    strides = {view.buffer: view.strides[0] for piece in pieces for view in piece.views() if view.buffer in local}
    sizes = [(-(-rows // chunks) * stride + 127) // 64 * 64 for stride in strides.values()]
    starts = dict(zip(strides, itertools.accumulate(sizes, initial=0), strict=False))

    def moved(place: Place) -> Place:
        buffer = place.buffer
        return Place(LOCAL, starts[buffer] + place.offset, place.strides, strides[buffer]) if buffer in local else place

    nests = []
    for piece in pieces:
        loop, box = lowered(piece, Sharing(rows, math.prod(piece.shape[1:]), 0, chunks))
        folds = tuple(fold._replace(target=moved(fold.target)) for fold in box.folds)
        nests.append(Nest(kernel_for(loop), box._replace(streams=tuple(map(moved, box.streams)), folds=folds)))
    return Sweep(tuple(nests), threads, sum(sizes))


def _threads_for(work: float, threads: int) -> int:
    return max(min(threads, int(work / chunking.work_for_a_thread)), 1)


def _chunks_for(work: float, threads: int) -> int:
    """Even the smallest chunk is a quarter of a thread's least work."""
    each = min(chunking.chunks_for_a_thread, int(4 * work / threads / chunking.work_for_a_thread))
    return 1 if threads == 1 else threads * each


def _tree(piece: Piece, threads: int) -> Sweep:
    points, threads = math.prod(piece.shape), _threads_for(piece.work, threads)
    chunks = max(min(_chunks_for(piece.work, threads), points // chunking.shortest_branch), 1)
    return Sweep((_nest(piece, Sharing(1, points, 0, 1 << chunks.bit_length() - 1, is_tree=True)),), threads)


def sweeps_for(pass_: Pass, threads: int) -> tuple[Sweep, ...]:
    trees = [_tree(piece, threads) for piece in pass_.pieces if piece.folded_from() == 0]
    pieces = tuple(piece for piece in pass_.pieces if piece.folded_from() != 0)
    work = sum(piece.work for piece in pieces)
    threads = _threads_for(work, threads)
    chunks = _chunks_for(work, threads)
    if pass_.by_rows:
        return (_by_rows(pieces, pass_.local, threads, chunks),)
    nests = tuple(nest for piece in pieces for nest in _nests(piece, threads, chunks))
    return (*trees, Sweep(nests, threads)) if nests else tuple(trees)
