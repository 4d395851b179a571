"""The findings of a trace, as data, as text and as JSON."""

import collections
import functools
import linecache
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

from pyws._config.configuration import WorkspaceConfiguration
from pyws._config.policies import SpillPolicy
from pyws._text import format_bytes, text_table
from pyws._tracing.residency import Sample
from pyws._tracing.stacks import Frame, Stack, is_plain_numpy, up_to_blamed

# A total of each site, its column's title, and the question that it answers.
MEASURES = (
    ("total_bytes", "allocated", "Lines that churn the most bytes"),
    ("peak_bytes", "at peak", "Alive at the peak"),
    ("outlived_bytes", "outlived scope", "Outlived their scope"),
    ("spilled_bytes", "spilled", "Spilled to the heap"),
    ("live_bytes", "still alive", "Still alive"),
)
TOTALS = ("allocations", *(measure for measure, _, _ in MEASURES), "temporary_bytes")
JSON_FORMAT = 1


@dataclass(frozen=True)
class Site:
    """What was allocated under one call stack, or on one line."""

    stack: Stack
    allocations: int
    total_bytes: int
    peak_bytes: int
    outlived_bytes: int
    spilled_bytes: int
    live_bytes: int
    temporary_bytes: int  # of large arrays that died within a few allocations

    @functools.cached_property
    def frame(self) -> Frame:
        return up_to_blamed(self.stack)[-1]

    @property
    def place(self) -> str:
        return f"{self.frame.filename}:{self.frame.line}"

    @property
    def source(self) -> str:
        return linecache.getline(self.frame.filename, self.frame.line).strip()[:200]

    def totals(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in TOTALS}


def _merged(sites: Iterable[Site], key: Callable[[Site], object], stack: Callable[[Site], Stack]) -> list[Site]:
    groups = collections.defaultdict(list)
    for site in sites:
        groups[key(site)].append(site)
    return [
        Site(stack(group[0]), *(sum(getattr(site, name) for site in group) for name in TOTALS))
        for group in groups.values()
    ]


def _ranked(sites: Iterable[Site], measure: str) -> list[Site]:
    return sorted((site for site in sites if getattr(site, measure)), key=lambda site: -getattr(site, measure))


@dataclass(frozen=True)
class Process:
    name: str
    pid: int
    sites: list[Site]  # by stack
    seconds: float
    timeline: list[dict[str, Any]]
    samples: list[Sample]
    peak_resident: int
    is_finished: bool

    def as_data(self) -> dict[str, Any]:
        stacks = [{"frames": [frame._asdict() for frame in site.stack], **site.totals()} for site in self.sites]
        samples = [sample._asdict() for sample in self.samples]
        return {name: value for name, value in vars(self).items() if name != "sites"} | {
            "samples": samples,
            "stacks": stacks,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        sites = [Site(tuple(Frame(**frame) for frame in site.pop("frames")), **site) for site in data.pop("stacks")]
        samples = [Sample(**sample) for sample in data.pop("samples")]
        return cls(sites=sites, samples=samples, **data)

    def total(self, measure: str) -> int:
        return sum(getattr(site, measure) for site in self.sites)

    def describe_peak(self) -> str:
        top = max(self.samples, key=lambda sample: sample.resident, default=Sample(0, 0, 0, 0))
        return (
            f"{format_bytes(self.peak_resident)} resident at most. The highest sample has {format_bytes(top.arrays)} "
            f"of live arrays, {format_bytes(top.idle)} of idle pages and {format_bytes(top.other)} of everything else."
        )


@dataclass(frozen=True)
class Report:
    """The first process is the program's own. Over several, a peak is the sum of their peaks."""

    processes: list[Process]
    note: str = ""

    @functools.cached_property
    def stacks(self) -> list[Site]:
        sites = (site for process in self.processes for site in process.sites)
        return _merged(sites, lambda site: site.stack, lambda site: site.stack)

    @functools.cached_property
    def lines(self) -> list[Site]:
        return _merged(self.stacks, lambda site: site.frame, lambda site: (site.frame,))

    @property
    def peak_resident(self) -> int:
        return sum(process.peak_resident for process in self.processes)

    def total(self, measure: str) -> int:
        return sum(getattr(site, measure) for site in self.stacks)

    def ranked(self, measure: str) -> list[Site]:
        return _ranked(self.lines, measure)

    def worth_fusing(self) -> list[Site]:
        """The user's functions with the most bytes in temporaries, each given by its busiest line."""
        direct = _ranked((site for site in self.stacks if is_plain_numpy(site.stack)), "temporary_bytes")
        functions = _merged(direct, lambda site: (site.frame.filename, site.frame.function), lambda site: (site.frame,))
        return _ranked(functions, "temporary_bytes")[:5]

    def suggestion(self) -> WorkspaceConfiguration:
        """Sized for the peak from the start, and free to grow."""
        mebibytes = -(-max(process.total("peak_bytes") for process in self.processes) // (1 << 20))
        return WorkspaceConfiguration(initial_size=mebibytes << 20, policy_spill=SpillPolicy.REALLOCATE)

    def top_lines(self, measure: str, most: int = 10) -> str:
        sites = self.ranked(measure)
        # The count is of all that a line allocated, so it would mislead beside the other measures.
        first = 0 if measure == "total_bytes" else 1
        header = ("allocations", "bytes", "line", "source")[first:]
        rows = [
            (f"{site.allocations:,}", format_bytes(getattr(site, measure)), site.place, site.source)[first:]
            for site in sites[:most]
        ]
        rest = f"\n... and {len(sites) - most} more lines" if len(sites) > most else ""
        return text_table(header, rows) + rest if rows else "nothing"

    def as_text(self) -> str:
        own = self.processes[0]
        parts = [f"{self.total('allocations'):,} allocations in {own.seconds:.3g} s\n{own.describe_peak()}"]
        for measure, _, question in MEASURES:
            total = self.total(measure)
            parts.append(f"{question}: {format_bytes(total)} ({total} bytes)\n{self.top_lines(measure)}")
        if stacks := _ranked(self.stacks, "peak_bytes")[:5]:
            rows = [(format_bytes(site.peak_bytes), _calls(site.stack)) for site in stacks]
            parts.append("Call stacks at the peak\n" + text_table(("bytes", "calls"), rows))
        if functions := self.worth_fusing():
            hints = [(format_bytes(site.temporary_bytes), site.frame.function, site.place) for site in functions]
            parts.append("Where pyws.fused may save most\n" + text_table(("temporaries", "function", "line"), hints))
        return "\n\n".join([*parts, f"Suggested configuration:\n{self.suggestion().to_json()}"])

    def as_data(self) -> dict[str, Any]:
        def rows(sites: list[Site]) -> list[dict[str, Any]]:
            return [{**site.frame._asdict(), "source": site.source, **site.totals()} for site in sites]

        return {
            "pyws_report": JSON_FORMAT,
            "note": self.note,
            "totals": {name: self.total(name) for name in TOTALS} | {"peak_resident": self.peak_resident},
            "lines": rows(self.ranked("allocations")),
            "worth_fusing": rows(self.worth_fusing()),
            "suggestion": self.suggestion().__getstate__(),
            "processes": [process.as_data() for process in self.processes],
        }


def short_name(frame: Frame) -> str:
    return f"{frame.function} ({os.path.basename(frame.filename)}:{frame.line})"


def _calls(stack: Stack) -> str:
    return " > ".join(map(short_name, up_to_blamed(stack)[-5:]))
