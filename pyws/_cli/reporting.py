"""`pyws run --report`: a file that is up to date however the program ends."""

import contextlib
import json
import os
import shutil
import stat
import sys
import tempfile
import time
from pathlib import Path

from pyws._system.ticker import Ticker
from pyws._text import printable
from pyws._tracing.page import render
from pyws._tracing.summary import Process, Report
from pyws._tracing.trace import summarise, trace

_REFRESH_SECONDS = 2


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

    def __init__(self, directory: str, name: str) -> None:
        self._name, self._pid = name, os.getpid()
        self._part = Path(directory, f"{time.time_ns()}-{self._pid}.json")
        self._trace = trace().__enter__()
        self._ticker = Ticker(self._refresh, _REFRESH_SECONDS)

    def _refresh(self) -> float:
        start = time.monotonic()
        with contextlib.suppress(OSError):  # the last write will say why
            self._write("The program was still running when this was written.")
        return max(_REFRESH_SECONDS, 50 * (time.monotonic() - start))

    def _own(self) -> Process:
        return summarise(self._trace, self._name).processes[0]

    def _write(self, note: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # the first process has ended
            _replace(self._part, json.dumps(self._own().as_data()))

    def abandon(self) -> None:
        """In a forked child, which reports for itself."""
        self._trace.__exit__()

    def finish(self, note: str = "") -> None:
        self._ticker.stop()
        self._trace.__exit__()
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
        self.directory = tempfile.mkdtemp(prefix="pyws-report-")
        super().__init__(self.directory, "MainProcess")
        self._refresh()  # so that it never shows an earlier run

    def _refresh(self) -> float:
        return super()._refresh() if self._is_file else 3600

    def _write(self, note: str) -> None:
        workers = [
            Process.from_data(json.loads(part.read_bytes())) for part in sorted(self._part.parent.glob("*.json"))
        ]
        report = Report([self._own(), *workers], note)
        text = json.dumps(report.as_data()) if self._is_json else render(report)
        if self._is_file:
            _replace(self._path, text)
        else:
            self._path.write_text(text, encoding="utf-8")

    def finish(self, note: str = "") -> None:
        super().finish(note)
        if os.getpid() == self._pid:
            shutil.rmtree(self.directory, ignore_errors=True)
