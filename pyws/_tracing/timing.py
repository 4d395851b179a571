"""Samples where the threads' time goes, and how much of it is NumPy streaming through arrays, which fusing saves."""

import collections
import dis
import enum
import functools
import os
import threading
import time
from types import CodeType
from typing import Any, NamedTuple, Self

import numpy as np

from pyws._system import ticker
from pyws._tracing.capture import Recorder
from pyws._tracing.sampling import look_after
from pyws._tracing.stacks import Frame, package_of, trimmed, up_to_blamed

_PERIOD = 0.004
_FREE_GIL_SECONDS = 30e-6  # a GIL that took longer to get was held, so no large array was being worked on

_OPERATORS = ("BINARY_OP", "COMPARE_OP", "UNARY_NEGATIVE", "UNARY_INVERT", "STORE_SUBSCR", "STORE_SLICE")
_STREAMING_CALLS = frozenset(
    [name for name, each in vars(np).items() if isinstance(each, np.ufunc) and not each.signature]
    + "where astype copy copyto concatenate reduce sum prod mean var std min max any all argmin argmax".split()
    + "umr_sum umr_prod umr_minimum umr_maximum umr_any umr_all clip".split()
)
_WAITING_CALLS = frozenset({"sleep", "input"})
_READING_CALLS = frozenset("read readline readinto recv recv_into recvfrom accept poll select".split())
_WAITING_MODULES = frozenset(
    f"{name}.py"
    for name in "threading thread queue queues selectors connection synchronize subprocess popen_fork".split()
)


class Activity(enum.Enum):
    STREAMING = enum.auto()  # element-wise work, copies and reductions
    WAITING = enum.auto()
    READING = enum.auto()  # the main thread's work; any other is taken to be waiting for a message
    OTHER = enum.auto()


class Timed(NamedTuple):
    """The time of one of the user's lines, with all that it called in libraries."""

    frame: Frame
    seconds: float
    streaming_seconds: float
    unlocked_seconds: float  # without the GIL: in NumPy, other compiled code, or a pass

    def as_data(self) -> dict[str, Any]:
        return self.frame._asdict() | dict(zip(self._fields[1:], self[1:], strict=True))

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(Frame(data["filename"], data["line"], data["function"]), *(data[name] for name in cls._fields[1:]))


def _callee(instructions: list[dis.Instruction], call: dis.Instruction) -> str:
    """The last name of the expression that is called. That starts where the call does, and its arguments do not."""

    def start(instruction: dis.Instruction) -> object:
        return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)

    loads = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_NAME")
    names = (each.argval for each in reversed(instructions) if each.opname in loads and start(each) == start(call))
    return str(next(names, ""))


@functools.lru_cache(4096)
def activity_at(code: CodeType, offset: int) -> Activity:
    if package_of(code.co_filename) == "python" and os.path.basename(code.co_filename) in _WAITING_MODULES:
        return Activity.WAITING
    instructions = [each for each in dis.get_instructions(code) if each.offset <= offset]
    if not instructions:
        return Activity.OTHER
    running = instructions[-1]
    if running.opname in _OPERATORS:
        return Activity.OTHER if running.argrepr in ("@", "@=", "[]") else Activity.STREAMING
    callee = _callee(instructions, running) if "CALL" in running.opname else ""
    if callee in _WAITING_CALLS:
        return Activity.WAITING
    if callee.lstrip("_") in _READING_CALLS:
        return Activity.READING
    return Activity.STREAMING if callee in _STREAMING_CALLS else Activity.OTHER


def _is_our_time(frames: list[tuple[str, int, str]]) -> bool:
    """A ticker, a wait for one to stop, or the compiler, which the program does not wait for."""
    return any(
        filename == ticker.__file__ or (name == "_compile_waiting" and package_of(filename) == "pyws")
        for filename, _, name in frames
    )


class Timing:
    """NumPy releases the GIL for a large array, so a sample finds the thread at the very instruction."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._last = recorder, time.monotonic()
        self._seconds: dict[Frame, float] = collections.defaultdict(float)
        self._streaming: dict[Frame, float] = collections.defaultdict(float)
        self._unlocked: dict[Frame, float] = collections.defaultdict(float)
        self._ticker = ticker.Ticker(self._sample, 0)

    def _sample(self) -> float:
        waited, threads = look_after(_PERIOD)
        began, self._last = self._last, time.monotonic()
        if self._recorder.milestones_reported < self._recorder.milestones_passed:  # the program waits for its report
            return 0
        for ident, (frames, code, offset) in threads.items():
            activity = Activity.WAITING if _is_our_time(frames) else activity_at(code, offset)
            is_listening = activity is Activity.READING and ident != threading.main_thread().ident
            if activity is not Activity.WAITING and not is_listening:
                frame = up_to_blamed(trimmed(frames))[-1]
                self._seconds[frame] += self._last - began
                if waited < _FREE_GIL_SECONDS:
                    self._unlocked[frame] += self._last - began
                    self._streaming[frame] += (self._last - began) * (activity is Activity.STREAMING)
        return 0

    def lines(self) -> list[Timed]:
        return [
            Timed(frame, seconds, self._streaming.get(frame, 0), self._unlocked.get(frame, 0))
            for frame, seconds in self._seconds.copy().items()
        ]

    def stop(self) -> None:
        self._ticker.stop()
