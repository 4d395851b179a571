"""Holding signals back until the work can stop cleanly."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

DELAY_SECONDS = 0.05


class HeldSignals:
    """Only the main thread can handle signals. One that is ignored stays so."""

    def __init__(self, *numbers: int, announce: Callable[[int], object] = int) -> None:
        self.pending: list[int] = []
        self._numbers, self._announce, self._process = numbers, announce, os.getpid()
        self._previous: dict[int, Any] = {}

    def hold(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in self._numbers:
                if (previous := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                    self._previous[number] = previous
                    signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._process:  # a forked worker has no work to finish
            self.pending = [number]
            self.let_through()
        elif number not in self.pending:
            self.pending.append(number)
            self._announce(number)
        elif number == signal.SIGINT:
            self.let_through()

    def _restore(self) -> list[int]:
        for number, previous in self._previous.items():
            if signal.getsignal(number) == self._handle:  # unless the work has set its own
                with contextlib.suppress(ValueError):  # the loop was dropped in another thread
                    signal.signal(number, previous)
        pending, self.pending = self.pending, []
        return sorted(pending, key=signal.SIGINT.__eq__)  # Ctrl-C last, or KeyboardInterrupt would cut the others off

    def let_through(self) -> None:
        for number in self._restore():
            signal.raise_signal(number)

    def let_through_soon(self) -> None:
        """For a finalizer, which would swallow the exception of a handler."""
        for number in self._restore():
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.raise_signal(number)
            else:
                threading.Timer(DELAY_SECONDS, os.kill, (os.getpid(), number)).start()
