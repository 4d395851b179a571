"""Puts the workers of multiprocessing, and so of process pools and joblib, in workspaces too.

The settings travel inside the `Process` object, so other programs that the script starts never see them.
"""

import contextlib
import functools
import os
import posix
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pyws._alloc.pool import taken_bytes
from pyws._cli.threads import cover_threads
from pyws._config.configuration import WorkspaceConfiguration
from pyws._scopes.scope import OwnScope
from pyws._system import termination
from pyws._system.ticker import Ticker
from pyws._workspace.workspace import Workspace

if TYPE_CHECKING:
    from pyws._cli.reporting import WorkerReporter

_WATCH_SECONDS = 0.02
_TERMINATED = "The program was ended by SIGTERM."
_REPLACED = "The program replaced itself with another, which is not covered."


@dataclass(frozen=True)
class Settings:
    config: WorkspaceConfiguration
    tally: str | None  # a file to which each process adds the bytes that it took from workspaces
    fuses: bool


class Coverage:
    """What `pyws run` does in one process."""

    current: "Coverage | None" = None

    def __init__(self, settings: Settings, reporter: "WorkerReporter | None") -> None:
        self._settings, self._reporter, self._pid, self._taken = settings, reporter, os.getpid(), taken_bytes()
        self._watch: Ticker | None = None
        self._concluding, self._is_concluded = threading.RLock(), False
        has_results = bool(reporter or settings.tally)
        inherited, Coverage.current = Coverage.current, self
        if inherited is None:
            cover_threads(settings.config)
            _cover_processes(settings, reporter)
            if has_results:
                _cover_sudden_ends()
        elif inherited._reporter:
            inherited._reporter.abandon()
        self._sampling = _fuse_everything(reporter, inherited is None) if settings.fuses else None
        if has_results and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            termination.hold_back()
            self._watch = Ticker(self._finish_if_terminated, _WATCH_SECONDS)

    def _finish_if_terminated(self) -> float:
        if termination.is_pending():
            self._conclude(_TERMINATED)
        return _WATCH_SECONDS

    def finish(self) -> None:
        if os.getpid() == self._pid:
            for ticker in filter(None, (self._watch, self._sampling)):
                ticker.stop()
            self._conclude(_TERMINATED * termination.is_pending())

    def prepare_for_exec(self) -> None:
        """It may fail, and then the program goes on."""
        if os.getpid() == self._pid:
            self._add_to_tally()
            if self._reporter:
                self._reporter.refresh(_REPLACED)

    def _add_to_tally(self) -> None:
        before, self._taken = self._taken, taken_bytes()
        if self._settings.tally:
            with open(self._settings.tally, "a") as tally:
                print(self._taken - before, file=tally)

    def _conclude(self, note: str) -> None:
        with self._concluding:
            if self._is_concluded:
                return
            self._is_concluded = True
            try:
                self._add_to_tally()
                if self._reporter:
                    self._reporter.finish(note)
            finally:
                termination.let_through()


def _fuse_everything(reporter: "WorkerReporter | None", is_first: bool) -> Ticker:
    from multiprocessing.process import BaseProcess

    from pyws._fusion import program

    def arming(start: Callable[[Any], None]) -> Callable[[Any], None]:
        def arm_and_start(worker: Any) -> None:
            program.arm_loops()
            start(worker)

        return arm_and_start

    if is_first:
        program.cover_imports()
        for kind in (threading.Thread, BaseProcess):
            kind.start = arming(kind.start)  # type: ignore[method-assign, assignment]
    if reporter:
        reporter.count_passes()
    program.arm_loops()
    return program.start_sampling()


def _cover_sudden_ends() -> None:
    """These calls end a program without Python's shutdown. The rest of the exec family goes through the two here."""

    def preceded(call: Callable[..., Any], prepare: Callable[[Coverage], None]) -> Callable[..., Any]:
        @functools.wraps(call)
        def end(*args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(Exception):  # nothing may keep the process alive
                assert Coverage.current
                prepare(Coverage.current)
            return call(*args, **kwargs)

        return end

    ends = dict.fromkeys(("_exit", "abort"), Coverage.finish)
    for name, prepare in (ends | dict.fromkeys(("execv", "execve"), Coverage.prepare_for_exec)).items():
        vars(os)[name] = vars(posix)[name] = preceded(vars(os)[name], prepare)  # pickle looks for it in posix


@dataclass
class _Bootstrap:
    process: Any
    settings: Settings
    report_directory: str | None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        del self.process._bootstrap
        reporter = None
        if self.report_directory:
            from pyws._cli.reporting import WorkerReporter

            reporter = WorkerReporter(self.report_directory, str(self.process.name))
        coverage = Coverage(self.settings, reporter)
        try:
            with OwnScope(Workspace(self.settings.config, id="MainThread"), tolerant=True):
                return self.process._bootstrap(*args, **kwargs)
        finally:
            coverage.finish()


def _runs_this_python() -> bool:
    spawn = sys.modules.get("multiprocessing.spawn")
    return spawn is None or os.fsdecode(spawn.get_executable()) == sys.executable


def _cover_processes(settings: Settings, reporter: "WorkerReporter | None") -> None:
    from multiprocessing.process import BaseProcess

    start: Callable[[Any], None] = BaseProcess.start

    def start_covered(process: Any) -> None:
        if _runs_this_python():  # another may lack pyws
            process._bootstrap = _Bootstrap(process, settings, reporter.directory() if reporter else None)
        try:
            start(process)
        finally:
            vars(process).pop("_bootstrap", None)

    BaseProcess.start = start_covered  # type: ignore[method-assign, assignment]
