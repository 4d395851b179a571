"""Spreading work over threads that end with it.

They are bare threads. `threading` and `ThreadPoolExecutor` take locks that a signal handler's save would then wait
for, and the executor refuses work once the interpreter is ending.
"""

import _thread
import contextlib
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pyws._system.limits import usable_cpus

MOST_THREADS = 8  # more do not make memory any faster

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    return 1 if sys.is_finalizing() else min(usable_cpus(), MOST_THREADS)


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The results in order. `function` must change no file, as it may go on for a moment after an interrupt.

    Nor may it slice a memoryview that another thread uses: without the GIL, CPython then miscounts the slices and
    releases the buffer (its issue 155606). Share an array, and take a memoryview of each slice.
    """
    if len(items) < 2:
        return [function(item) for item in items]
    waiting, results = deque(enumerate(items)), list[Any]([None] * len(items))
    errors: list[BaseException] = []

    def work() -> None:
        while not errors:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            results[index] = function(item)

    def assist(running: _thread.LockType) -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)
        finally:
            running.release()

    try:
        helpers = []
        with contextlib.suppress(RuntimeError):  # there is no room for a thread, or the interpreter is ending
            for _ in range(min(len(items), thread_count()) - 1):
                (running := _thread.allocate_lock()).acquire()
                _thread.start_new_thread(assist, (running,))
                helpers.append(running)
        work()
        for running in helpers:
            running.acquire()
        if errors:
            raise errors[0]
    finally:
        waiting.clear()
        errors.clear()
    return results
