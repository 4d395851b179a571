"""Reads a tape's numbers as a graph, for a tape that has no plan yet."""

import threading

import numpy as np

from pyws._fusion.backends.loop import Operation
from pyws._fusion.lower.passes import Reduction, View
from pyws._fusion.schedule.graph import Buffer, Contents, Graph, Statement

_TYPES: dict[int, str] = {np.dtype(code).num: np.dtype(code).str[1:] for code in "?bBhHiIlLqQfdFD"}
_MADE = -1


class _Actions(list[Operation | Reduction]):
    """By the numbers that stand for them on tapes."""

    _lock = threading.RLock()

    def number_of(self, action: Operation | Reduction) -> int:
        with self._lock:
            if action not in self:
                self.append(action)
            return self.index(action)


actions = _Actions()


def decoded(tape: bytes, buffer_count: int) -> Graph:
    words = tuple(memoryview(tape).cast("q"))
    end = len(words) - buffer_count + 2
    fates = (-1, -1, *words[end:])
    buffers = [Buffer(Contents.GIVEN, fate < 0, shape=(max(fate, 0),)) for fate in fates]
    statements: list[Statement] = []
    at = 0
    while at < end:
        number, ndim = words[at : at + 2]
        if number == _MADE:
            buffer, contents, type_ = words[at + 2 : at + 5]
            shape, strides = words[at + 5 : at + 5 + ndim], words[at + 5 + ndim : at + 5 + 2 * ndim]
            strides = tuple(stride if length > 1 else 0 for length, stride in zip(shape, strides, strict=True))
            buffers[buffer] = Buffer(Contents(contents), fates[buffer] < 0, _TYPES[type_], shape, strides)
            at += 5 + 2 * ndim
            continue
        action, shape, views = actions[number], words[at + 2 : at + 2 + ndim], []
        at += 2 + ndim
        for _ in range(2 if isinstance(action, Reduction) else len(action.inputs) + 1):
            views.append(View(words[at], words[at + 2], words[at + 3 : at + 3 + ndim], _TYPES[words[at + 1]]))
            at += 3 + ndim
        statements.append(Statement(action, shape, views[0], tuple(views[1:]), len(statements)))
    return Graph(buffers, statements)
