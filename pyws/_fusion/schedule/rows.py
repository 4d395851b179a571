"""Joins passes that depend on each other only within rows, so that a row is still in cache for the later one."""

import math
from collections import Counter

from pyws._fusion.backends.loop import size_of
from pyws._fusion.lower.passes import Pass, Piece, Shape, View
from pyws._fusion.schedule.costs import costs


def _rows(pieces: tuple[Piece, ...]) -> int | None:
    """The length of the first axis, if they all have it, and none reduces it."""
    lengths = {piece.shape[0] for piece in pieces}
    if len(lengths) > 1 or any(not write.view.strides[0] for piece in pieces for write in piece.writes):
        return None
    return lengths.pop()


def _keep_to_rows(accesses: list[tuple[View, Shape]]) -> bool:
    """Whether no row of one view meets another row of any."""
    extents = [view.extent((1, *shape[1:])) for view, shape in accesses]
    strides = {view.strides[0] for view, _ in accesses}
    return len(strides) == 1 and max(high for _, high in extents) - min(low for low, _ in extents) <= abs(strides.pop())


def _can_join(pieces: tuple[Piece, ...]) -> bool:
    if (_rows(pieces) or 0) < costs.fewest_rows:
        return False
    written: dict[int, list[tuple[View, Shape]]] = {write.view.buffer: [] for piece in pieces for write in piece.writes}
    for piece in pieces:
        for view in piece.views():
            written.get(view.buffer, []).append((view, piece.shape))
    return all(map(_keep_to_rows, written.values()))


def _buffers(pass_: Pass) -> set[int]:
    """The large ones."""
    return {
        view.buffer
        for piece in pass_.pieces
        for view in piece.views()
        if view.strides[0] and math.prod(piece.shape) * size_of(view.type) >= costs.least_joined_bytes
    }


def _with_local_buffers(pass_: Pass, needed_elsewhere: set[int]) -> Pass:
    if not pass_.by_rows:
        return pass_
    local = {write.view.buffer for piece in pass_.pieces for write in piece.writes} - needed_elsewhere
    for piece in pass_.pieces:
        for view in piece.views():
            low, high = view.extent((1, *piece.shape[1:]))
            if not 0 <= low < high <= view.strides[0] <= costs.longest_local_row:
                local.discard(view.buffer)
    return pass_._replace(local=frozenset(local))


def buffers_of(pass_: Pass) -> set[int]:
    return {view.buffer for piece in pass_.pieces for view in piece.views()} - pass_.local


def joined(passes: list[Pass], lasting: set[int]) -> list[Pass]:
    """The contents of the `lasting` buffers matter before or after these passes."""
    runs: list[list[Pass]] = []
    for each in passes:
        if runs and len(runs[-1]) < costs.most_joined and _can_join(_together([*runs[-1], each]).pieces):
            runs[-1].append(each)
        else:
            runs.append([each])
    passes = [each for run in runs for each in ([_together(run)] if _share_memory(run) else run)]
    users = Counter(buffer for each in passes for buffer in buffers_of(each))
    return [_with_local_buffers(each, lasting | {buffer for buffer in users if users[buffer] > 1}) for each in passes]


def _together(run: list[Pass]) -> Pass:
    return Pass(tuple(piece for each in run for piece in each.pieces), by_rows=True)


def _share_memory(run: list[Pass]) -> bool:
    buffers = [buffer for each in run for buffer in _buffers(each)]
    return len(set(buffers)) < len(buffers)
