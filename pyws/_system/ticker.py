"""A thread that calls a function again and again. The program does not see it, wait for it, or fork with it."""

import _thread
import os
import time
from collections.abc import Callable

from pyws._system.clock import is_thread_counted

_running: set["Ticker"] = set()
_paused: list["Ticker"] = []


class Ticker:
    """`tick` returns the seconds until the next call."""

    def __init__(self, tick: Callable[[], float], delay: float) -> None:
        self._tick, self._due = tick, time.monotonic() + delay
        self._resume()

    def _resume(self) -> None:
        self._go_on, self._alive = _thread.allocate_lock(), _thread.allocate_lock()
        self._go_on.acquire()
        self._alive.acquire()
        self._task = 0
        try:
            self._ident = _thread.start_new_thread(self._run, (self._go_on, self._alive))
        except RuntimeError:  # no thread can be had, or the interpreter is ending
            return
        _running.add(self)

    def _run(self, go_on: _thread.LockType, alive: _thread.LockType) -> None:
        self._task = _thread.get_native_id()
        try:
            while not go_on.acquire(timeout=max(self._due - time.monotonic(), 0)):
                self._due = self._tick() + time.monotonic()
        finally:
            alive.release()

    def stop(self) -> None:
        """Also wait for a call that is under way."""
        try:
            _running.remove(self)
        except KeyError:
            return
        self._go_on.release()
        if self._ident != _thread.get_ident():
            self._alive.acquire(timeout=30)


def _pause() -> None:
    for ticker in list(_running):
        ticker.stop()
        _paused.append(ticker)
        for _ in range(100):  # the kernel counts it for a moment longer, and Python warns by that count
            if not is_thread_counted(ticker._task):
                break
            time.sleep(1e-4)


def _resume() -> None:
    while _paused:
        _paused.pop()._resume()


os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_paused.clear)
