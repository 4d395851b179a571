"""What `explain` collects during a call, and its text."""

import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from pyws._fusion.following import is_library
from pyws._fusion.lower.passes import Pass
from pyws._fusion.record.operators import Operator
from pyws._fusion.record.sites import site_of
from pyws._text import printable

MOST_ROWS = 20
_NUMPY, _OWN = (os.path.dirname(file) + os.sep for file in (np.__file__, __file__))


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.number).strip()


class Run(NamedTuple):
    """A pass that has run."""

    pass_: Pass
    seconds: float
    operations: list[tuple[Line, str]]
    reason: str
    ended_at: Line


def _is_numpys(filename: str) -> bool:
    return filename.startswith(_NUMPY)


def _running_line(is_skipped: Callable[[str], bool]) -> Line:
    frame = sys._getframe()
    while frame.f_back and (frame.f_code.co_filename.startswith(_OWN) or is_skipped(frame.f_code.co_filename)):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def _in_words(reason: Any) -> str:
    if isinstance(reason, Operator):
        return f"`{reason.symbol}` is not recorded for these operands"
    if isinstance(reason, str):
        return reason
    name = getattr(reason, "__name__", None)
    return f"`{name if isinstance(name, str) else type(reason).__name__}` runs as it is"


def _origins(pass_: Pass) -> list[int]:
    computed = {value.origin for piece in pass_.pieces for value in piece.values if value.operation}
    return sorted(computed | {write.origin for piece in pass_.pieces for write in piece.writes})


class Log:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        self.obstacles: dict[CodeType, str] = {}  # why a function was not rewritten

    def __call__(self, passes: list[Pass], seconds: list[float], sites: list[Any], reason: object) -> None:
        ended_at = _running_line(_is_numpys)
        for pass_, took in zip(passes, seconds, strict=False):
            found = [site_of(sites, origin) for origin in _origins(pass_)] if sites else []
            operations = [(Line(code.co_filename, line, code.co_name), name) for code, line, name in found]
            why = _in_words(reason) if pass_ is passes[-1] else "a later pass needs its results whole"
            self.runs.append(Run(pass_, took, operations, why, ended_at))


class Tally:
    """The seconds and number of a whole run's passes, by the line that ended them and why."""

    def __init__(self) -> None:
        self.totals: dict[tuple[Line, str], tuple[float, int]] = {}

    def __call__(self, passes: list[Pass], seconds: list[float], sites: list[Any], reason: object) -> None:
        if passes:
            key = _running_line(is_library), _in_words(reason)
            took, count = self.totals.get(key, (0, 0))
            self.totals[key] = took + sum(seconds), count + len(passes)


def _span(run: Run) -> str:
    lines = [line for line, _ in run.operations if not _is_numpys(line.file)] or [run.ended_at]
    numbers = [line.number for line in lines if line.file == lines[-1].file]
    first = lines[-1]._replace(number=min(numbers))
    return f"{first}-{max(numbers)}" if max(numbers) > first.number else str(first)


def _ending(run: Run) -> str:
    is_elsewhere = run.reason in ("the call returned", "a later pass needs its results whole")
    return run.reason if is_elsewhere else f"{run.reason}, at {run.ended_at}: {run.ended_at.source[:60]}"


def explanation(name: str, log: Log) -> str:
    rows: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in log.runs:
        rows[_span(run), _ending(run)].append(run)
    count, seconds = len(log.runs), sum(run.seconds for run in log.runs)
    text = [f"{name}: {count} pass{'es' * (count != 1)}, {1000 * seconds:.2f} ms"]
    if not rows:
        text = [f"{name}: nothing was fused"]
        if not log.obstacles:
            text[0] += (
                ". Its arrays are small, its operations are not recorded, or floating-point errors are set to raise."
            )
    else:
        width = max(len(span) for span, _ in rows)
        text.append(f"{'lines':{width}}  passes  operations        ms  ended because")
        dearest = sorted(rows.items(), key=lambda row: -sum(run.seconds for run in row[1]))
        for (span, ending), runs in dearest[:MOST_ROWS]:
            operations, took = sum(len(run.operations) for run in runs), sum(run.seconds for run in runs)
            text.append(f"{span:{width}}  {len(runs):6}  {operations:10}  {1000 * took:8.2f}  {ending}")
        text += [f"and {len(rows) - MOST_ROWS} cheaper rows"] * (len(rows) > MOST_ROWS)
    text += [f"{code.co_qualname} runs as it is: {why}" for code, why in log.obstacles.items()]
    return "\n".join(map(printable, text))
