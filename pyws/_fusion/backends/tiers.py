"""Gives each loop its kernel, and has the hot ones compiled on a thread that no call waits for.

That thread imports nothing of pyws. Under pytest an import parses it, which early Python 3.11 cannot do on two threads.
"""

import collections
import contextvars
import functools
import importlib.util
import os
import threading
import weakref

from pyws._fusion.backends.generator import generated
from pyws._fusion.backends.interpreter import interpreted
from pyws._fusion.backends.llvm import Target
from pyws._fusion.backends.loop import Loop
from pyws._fusion.backends.runner import Kernel, hot
from pyws._fusion.backends.tuning import tuning

_kernels: weakref.WeakValueDictionary[Loop, Kernel] = weakref.WeakValueDictionary()
_compiled: weakref.WeakSet[Kernel] = weakref.WeakSet()
_waiting: collections.deque[weakref.ref[Kernel]] = collections.deque()
_starting = threading.Lock()
_thread: threading.Thread | None = None
_earned_seconds = 0.0
_is_paused = False


def kernel_for(loop: Loop) -> Kernel:
    """It lasts, with its machine code, as long as a schedule uses it."""
    kernel = _kernels.get(loop)
    if kernel is None:
        loop.check()
        kernel = _kernels[loop] = Kernel(loop, interpreted(loop), tuning.hot_seconds)
        if tuning.waits_for_compiler:
            _compile(kernel)
    return kernel


@functools.cache
def target_for(cpu: tuple[str, str] | None) -> Target | None:
    return Target(cpu) if importlib.util.find_spec("llvmlite") else None


def _compile(kernel: Kernel) -> None:
    target = target_for(tuning.cpu)
    if target is None or kernel.generated or len(kernel.loop.steps) > tuning.most_steps:
        return
    if len(_compiled) >= tuning.most_generated:
        kernel.reports_at = 2 * kernel.seconds
        return
    if program := generated(kernel.loop, target):
        kernel.adopt(program)
        _compiled.add(kernel)


def _compile_waiting() -> None:
    while _waiting and not _is_paused and threading.main_thread().is_alive():
        if kernel := _waiting.popleft()():
            _compile(kernel)


def take_hot() -> None:
    """Queue the kernels that the runner has found hot. It returns at once."""
    global _earned_seconds, _thread
    if not _starting.acquire(blocking=False):
        return
    try:
        while hot:
            kernel = hot.pop(0)
            _earned_seconds += kernel.seconds
            # It reports again until it is compiled, as the thread may be just ending.
            kernel.reports_at = 2 * kernel.seconds
            if weakref.ref(kernel) not in _waiting:
                _waiting.append(weakref.ref(kernel))
        if _earned_seconds >= tuning.loading_seconds and not (_thread and _thread.is_alive()):
            _thread = threading.Thread(target=_compile_waiting, name="pyws compiler", daemon=False)
            contextvars.Context().run(_thread.start)  # a thread may inherit the caller's, and so hold its scope
    except RuntimeError:  # no more threads, or Python is shutting down: the interpreter goes on
        _thread = None
    finally:
        _starting.release()


def finish_compiling() -> None:
    """For benchmarks and tests that want the steady state."""
    if _thread:
        _thread.join()


def _before_fork() -> None:
    """A child must not inherit LLVM in the middle of its work."""
    global _is_paused
    _starting.acquire()
    _is_paused = True
    finish_compiling()


def _after_fork() -> None:
    global _is_paused
    _is_paused = False
    _starting.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
