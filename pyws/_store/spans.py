"""Planning a rewrite: which blocks of an array stay where they are, which are zeros, and which must be written."""

import enum
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from pyws._store.blocks import Blocks
from pyws._store.entry import Run
from pyws._store.format import BLOCK


class Fate(enum.Enum):
    KEPT = enum.auto()
    ZEROS = enum.auto()
    WRITTEN = enum.auto()


class Span(NamedTuple):
    start: int
    stop: int
    fate: Fate
    run: Run | None = None  # for those that are not written


def plan(fates: Sequence[Fate], old: Blocks | None, nbytes: int, most_runs: int) -> list[Span]:
    """Each run costs a reader a mapping. While there are too many, the shortest are written with their neighbours."""
    spans, start = [], 0
    for fate, blocks in itertools.groupby(fates):
        stop = min(start + BLOCK * len(list(blocks)), nbytes)
        if old and fate is Fate.KEPT:
            spans += [Span(first, first + run.nbytes, fate, run) for first, run in old.pieces(start, stop)]
        else:
            spans.append(Span(start, stop, fate, Run.zeros(stop - start) if fate is Fate.ZEROS else None))
        start = stop
    shortest = BLOCK
    while len(spans) > most_runs:
        spans, shortest = _with_short_ones_written(spans, shortest), 2 * shortest
    return spans


def _with_short_ones_written(spans: list[Span], shortest: int) -> list[Span]:
    longer: list[Span] = []
    for stays, group in itertools.groupby(spans, lambda span: bool(span.run) and span.stop - span.start > shortest):
        alike = list(group)
        longer += alike if stays else [Span(alike[0].start, alike[-1].stop, Fate.WRITTEN)]
    return longer
