"""`Workspace.steps`: a loop that resumes, and saves only between two steps."""

import contextlib
import dataclasses
import datetime
import dis
import enum
import inspect
import numbers
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from pyws import _progress
from pyws._errors import ConfigurationError
from pyws._store import background, saving
from pyws._system.signals import HeldSignals

if TYPE_CHECKING:
    from pyws._workspace.workspace import Workspace

_UNITS = {"ms": 1e-3, "s sec second seconds": 1, "m min minute minutes": 60, "h hour hours": 3600, "d day days": 86400}
_SECONDS = {name: seconds for names, seconds in _UNITS.items() for name in names.split()}


class Schedule(NamedTuple):
    """One of the two is set."""

    steps: int | None = None
    seconds: float | None = None

    @classmethod
    def parse(cls, every: object) -> "Schedule":
        if _is_count(every) and every:
            return cls(steps=int(every))  # type: ignore[call-overload]
        if isinstance(every, datetime.timedelta) and every.total_seconds() >= 0:
            return cls(seconds=every.total_seconds())
        match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([a-z]+)", every) if isinstance(every, str) else None
        if not match or match[2] not in _SECONDS:
            raise ConfigurationError(f'save_every must be a number of steps, or a time such as "5min", not {every!r}')
        return cls(seconds=float(match[1]) * _SECONDS[match[2]])

    def is_due(self, finished: int, last_save: float) -> bool:
        return finished % self.steps == 0 if self.steps else time.monotonic() - last_save >= (self.seconds or 0)


def _is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0


class Ending(enum.Enum):
    """Why a loop drops its iterator before the last step is over."""

    BREAK = enum.auto()  # or `return`
    EXCEPTION = enum.auto()
    CUT_SHORT = enum.auto()  # by `zip` or `islice`, either before the step that was handed out or after it


def _ending(frame: FrameType | None) -> Ending:
    """A generator gets the same GeneratorExit for each. Only the instruction of the loop's frame tells."""
    while frame:
        before, now = (dis.opname[frame.f_code.co_code[place]] for place in (frame.f_lasti - 2, frame.f_lasti))
        if now == "FOR_ITER" or (before, now) == ("END_FOR", "POP_ITER"):
            return Ending.CUT_SHORT
        if now in ("POP_TOP", "POP_ITER"):
            return Ending.BREAK
        frame = frame.f_back if frame.f_code.co_flags & inspect.CO_GENERATOR else None  # a wrapper, such as tqdm
    return Ending.EXCEPTION


def _announce(number: int) -> None:
    """Past `sys.stderr`, which the handler may have interrupted."""
    if number == signal.SIGINT:
        with contextlib.suppress(OSError):
            os.write(2, b"\npyws: finishing this step, and saving. Press Ctrl-C again to stop at once.\n")


class Steps:
    """Not an iterator itself: a `for` holds the only reference to that, so `break` ends the step's scope at once."""

    def __init__(
        self,
        workspace: "Workspace",
        path: str,
        total: int,
        every: object,
        progress: bool | None,
        options: saving.Options,
    ) -> None:
        if not _is_count(total):
            raise ConfigurationError(f"the number of steps must be a whole number, and not negative, not {total!r}")
        self._workspace, self._path, self._total, self._progress = workspace, path, int(total), progress
        self._schedule, self._options = Schedule.parse(every), options
        workspace._count_unfinished_step()
        if len(self):
            saving.rehearse(path, workspace._checkpoint(), workspace._contents.lineage, options)

    def _finished(self) -> int:
        if not _is_count(finished := self._workspace.attrs.get("step", 0)):
            raise ConfigurationError(f'attrs["step"] must be the number of finished steps, not {finished!r}')
        return int(finished)

    def __len__(self) -> int:
        return max(self._total - self._finished(), 0)

    def __iter__(self) -> Iterator[int]:
        self._workspace._count_unfinished_step()
        workspace, first = self._workspace, self._finished()
        signals = HeldSignals(signal.SIGTERM, signal.SIGINT, announce=_announce)
        durably = dataclasses.replace(self._options, wait=True)
        bar = _progress.bar(self._total, is_wanted=self._progress if len(self) else False, initial=first, unit="step")
        workspace._unfinished_step, last_save = None, time.monotonic()
        try:
            signals.hold()
            for step in range(first, self._total):
                with workspace:
                    workspace.attrs["step"] = workspace._unfinished_step = step
                    yield step
                workspace.attrs["step"], workspace._unfinished_step = step + 1, None
                bar.update()
                if not signals.pending and step + 1 < self._total and self._schedule.is_due(step + 1, last_save):
                    workspace._save(self._path, self._options)
                    last_save = time.monotonic()
                if signals.pending or step + 1 == self._total:
                    workspace._save(self._path, durably)
                    signals.let_through()
                    signals.hold()  # the handler has let the program go on
        except GeneratorExit:
            if (ending := _ending(sys._getframe().f_back)) is not Ending.BREAK:
                workspace._unfinished_step = None
            if ending is Ending.CUT_SHORT:
                workspace.attrs["step"], workspace._was_cut_short = None, True
            if signals.pending:
                background.wait_for_save(self._path)
            signals.let_through_soon()
            raise
        finally:
            bar.close()
            signals.let_through()
