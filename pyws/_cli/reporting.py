"""`pyws run --report`: a file that is up to date however the program ends."""

import contextlib
import dataclasses
import json
import os
import shutil
import stat
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from pyws._system.ticker import Ticker
from pyws._text import printable
from pyws._tracing.page import render
from pyws._tracing.plain import as_data
from pyws._tracing.stacks import Frame
from pyws._tracing.summary import Passes, Process, Report
from pyws._tracing.trace import summarise, trace

if TYPE_CHECKING:
    from pyws._fusion.explanation import Tally

_POLL_SECONDS = 0.004
_REFRESH_SECONDS = 2
_RUN_TO_REFRESH = 50  # the least ratio of their times
UNFINISHED = "The program was still running when this was written. If it has ended, it crashed or was killed."


def holds_something_else(path: str) -> bool:
    if path.lower().endswith((".html", ".htm")) or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(15) not in (b"", b"<!doctype html>", b'{"pyws_report":')


def _replace(path: Path, text: str) -> None:
    """A kill leaves the old file or the new."""
    draft = path.with_name(f".pyws-{os.getpid()}.draft")
    try:
        draft.write_text(text, encoding="utf-8")
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    except PermissionError:  # the file may be writable where its directory is not
        path.write_text(text, encoding="utf-8")
    finally:
        draft.unlink(missing_ok=True)


class WorkerReporter:
    """Traces a process, and keeps its findings in a directory, for the first process to gather."""

    _tally: "Tally | None" = None

    def __init__(self, directory: str, name: str) -> None:
        self._part = Path(directory, f"{time.time_ns()}-{os.getpid()}.json")
        self._begin(name, refreshes=True)

    def _begin(self, name: str, *, refreshes: bool) -> None:
        self._name, self._pid, self._writing = name, os.getpid(), threading.RLock()
        self._trace = trace().__enter__()
        self._due, self._ticker = time.monotonic() + _REFRESH_SECONDS, None
        if refreshes:
            self._ticker = Ticker(self._refresh_if_due, _POLL_SECONDS)
            self._trace._recorder.hold_at_milestones()

    def _refresh_if_due(self) -> float:
        recorder, start = self._trace._recorder, time.monotonic()
        milestones = recorder.milestones_passed
        if milestones > recorder.milestones_reported or start >= self._due:
            self.refresh(UNFINISHED)
            recorder.report_made(milestones)
            self._due = time.monotonic() + max(_REFRESH_SECONDS, _RUN_TO_REFRESH * (time.monotonic() - start))
        return _POLL_SECONDS

    def refresh(self, note: str) -> None:
        with self._writing, contextlib.suppress(OSError):  # the last write will say why
            self._write(note)

    def directory(self) -> str:
        return str(self._part.parent)

    def _own(self) -> Process:
        own = summarise(self._trace, self._name).processes[0]
        if self._tally is None:
            return own
        totals = self._tally.totals.copy()
        return dataclasses.replace(own, passes=[Passes(Frame(*at), why, *totals[at, why]) for at, why in totals])

    def count_passes(self) -> None:
        from pyws._fusion.calls import tell_passes_to
        from pyws._fusion.explanation import Tally

        self._tally = Tally()
        tell_passes_to(self._tally)

    def _write(self, note: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # the first process has ended
            _replace(self._part, json.dumps(self._own().as_data()))

    def abandon(self) -> None:
        """In a forked child, which reports for itself."""
        self._trace.__exit__()

    def finish(self, note: str = "") -> None:
        self._trace.__exit__()
        if self._ticker:
            self._ticker.stop()
        try:
            if os.getpid() == self._pid:
                self._write(note)
        except OSError as error:
            print(f"pyws: cannot write the report: {printable(str(error))}", file=sys.stderr)


class Reporter(WorkerReporter):
    def __init__(self, path: str) -> None:
        with open(path, "ab", buffering=0) as file:  # better to fail now than after the run
            self._is_file = stat.S_ISREG(os.fstat(file.fileno()).st_mode) and not path.startswith(
                ("/dev/std", "/dev/fd")
            )
            try:
                file.write(b"")
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
        self._is_json = path.lower().endswith(".json")
        self._path = Path(os.path.realpath(path) if self._is_file else os.path.abspath(path))
        self._directory: str | None = None
        self._making_directory = threading.Lock()
        self._begin("MainProcess", refreshes=self._is_file)
        if self._is_file:
            self.refresh(UNFINISHED)  # so that it never shows an earlier run

    def directory(self) -> str:
        """For workers' parts. It is made for the first worker, so a program without any leaves nothing if killed."""
        with self._making_directory:
            self._directory = self._directory or tempfile.mkdtemp(prefix="pyws-report-")
            return self._directory

    def _write(self, note: str) -> None:
        parts = sorted(Path(self._directory).glob("*.json")) if self._directory else []
        workers = [Process.from_data(json.loads(part.read_bytes())) for part in parts]
        report = Report([self._own(), *workers], note)
        text = json.dumps(as_data(report)) if self._is_json else render(report)
        if self._is_file:
            _replace(self._path, text)
        else:
            self._path.write_text(text, encoding="utf-8")

    def finish(self, note: str = "") -> None:
        super().finish(note)
        if os.getpid() == self._pid and self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)
