"""`pyws.trace()`: every NumPy allocation in the process, by call site."""

import json
import os
import re
import time
import traceback
import weakref
from pathlib import Path
from typing import Any, Self

from pyws._errors import ScopeError
from pyws._scopes import hook
from pyws._tracing.capture import Recorder
from pyws._tracing.instrumentation import CREATED, DESTROYED, LogEntry
from pyws._tracing.plain import as_data, as_text
from pyws._tracing.residency import Residency
from pyws._tracing.stacks import up_to_blamed
from pyws._tracing.summary import TOTALS, Process, Report, Site
from pyws._tracing.timing import Timing


def _stop_listening(recorder: Recorder, residency: Residency, timing: Timing) -> None:
    timing.stop()
    residency.stop()
    recorder.forget()
    hook.unwatch_heap(recorder)


class Trace:
    """It records inside its `with` block. Afterwards it still notices which of those arrays die."""

    def __init__(self) -> None:
        self._recorder = Recorder()
        self._residency: Residency | None = None
        self._timing: Timing | None = None
        self._is_finished = False
        self._prefix = os.urandom(4).hex()
        self._started: float | None = None

    def __enter__(self) -> Self:
        if self._started is not None:
            raise ScopeError("a trace records only once; call pyws.trace() again")
        self._started = time.time()
        hook.watch_heap(self._recorder)
        self._residency, self._timing = Residency(self._recorder), Timing(self._recorder)
        self._stop_listening = weakref.finalize(self, _stop_listening, self._recorder, self._residency, self._timing)
        self._stop_listening.atexit = False
        self._recorder.begin()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._residency and self._timing and not self._is_finished:
            self._timing.stop()
            self._residency.stop()
            self._residency.catch_up()
            self._recorder.end()
        self._is_finished = True
        if not self._recorder.live_bytes:
            self._stop_listening()

    def _entries(self, records: list[dict[str, Any]], status: str) -> list[LogEntry]:
        places, workspaces = self._recorder.stacks(), self._recorder.workspace_ids()
        stacks = {
            site: traceback.StackSummary.from_list([traceback.FrameSummary(*at) for at in up_to_blamed(places[site])])
            for site in {record["site"] for record in records}
        }
        return [
            LogEntry(
                f"{self._prefix}-{record['serial']}-{record['address']:x}",
                status,
                record["nbytes"],
                workspaces[record["workspace"]],
                stacks[record["site"]],
                (self._started or 0) + record["time"],
            )
            for record in sorted(records, key=lambda record: record["serial"])
        ]

    def get_still_alive(self) -> list[LogEntry]:
        """An entry for each recorded array that is alive, oldest first."""
        return self._entries(self._recorder.live_records(), CREATED)

    def get_destroyed(self) -> list[LogEntry]:
        """The last 10,000 that died."""
        return self._entries(self._recorder.dead_records(), DESTROYED)

    def is_destroyed(self, id: str) -> bool:
        """Whether the array with this entry's id has died. It is exact for every id of this trace."""
        match = re.fullmatch(rf"{self._prefix}-(\d{{1,19}})-([0-9a-f]{{1,16}})", str(id))
        if not match or not 0 < int(match[1]) <= self._recorder.allocations:
            return False
        return not self._recorder.is_live(int(match[1]), int(match[2], 16))

    def report(self) -> str:
        """The findings; which lines churn, peak, outlive their scope, spill and remain; and a configuration as JSON."""
        return as_text(summarise(self))

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one page that needs no network."""
        from pyws._tracing.page import render

        Path(path).write_text(render(summarise(self)), encoding="utf-8")

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """The report as JSON, for scripts. With a path, it is also written there."""
        text = json.dumps(as_data(summarise(self)))
        if path is not None:
            Path(path).write_text(text, encoding="utf-8")
        return text


def summarise(recording: Trace, name: str = "MainProcess") -> Report:
    recorder, residency = recording._recorder, recording._residency
    if residency and not recording._is_finished:
        residency.catch_up()
    recorder.catch_up()
    totals = recorder.site_totals()
    sites = [
        Site(stack, *(site[total] for total in TOTALS))
        for stack, site in zip(recorder.stacks(), totals, strict=False)
        if site["allocations"]
    ]
    samples, peak = (list(residency.samples), residency.peak) if residency else ([], 0)
    timeline, is_finished = recorder.timeline(), recording._is_finished
    times = recording._timing.lines() if recording._timing else []
    return Report([Process(name, os.getpid(), sites, recorder.duration, timeline, samples, peak, is_finished, times)])


def trace() -> Trace:
    """A context manager that records every NumPy allocation, on any thread, in a workspace or not.

    Examples
    --------
    >>> with pyws.trace() as recording:
    ...     u = np.ones(1000) * 2
    >>> recording.to_html("report.html")
    """
    return Trace()
