"""What the traces of a program's processes recorded, summed by stack, line and function."""

import collections
import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from pyws._config.configuration import WorkspaceConfiguration
from pyws._config.policies import SpillPolicy
from pyws._text import format_bytes
from pyws._tracing.residency import Sample
from pyws._tracing.stacks import Frame, Stack, is_users, source_of, up_to_blamed
from pyws._tracing.timing import Timed

# A total of each site, its column's title, and the question that it answers.
MEASURES = (
    ("total_bytes", "allocated", "Lines that churn the most bytes"),
    ("peak_bytes", "at peak", "Alive at the peak"),
    ("outlived_bytes", "outlived scope", "Outlived their scope"),
    ("spilled_bytes", "spilled", "Spilled out of their workspace"),
    ("live_bytes", "still alive", "Still alive"),
)
TOTALS = ("allocations", *(measure for measure, _, _ in MEASURES), "temporary_bytes")
_LEAST_FUSABLE_SHARE = 0.1  # of the time; a smaller one is lost in the noise of a comparison
_MOST = 0.8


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
        return source_of(self.frame)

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


def _function(frame: Frame) -> tuple[str, str]:
    return frame.filename, frame.function


def ranked_by(sites: Iterable[Site], measure: str) -> list[Site]:
    return sorted((site for site in sites if getattr(site, measure)), key=lambda site: -getattr(site, measure))


class Candidate(NamedTuple):
    """A function that fusing may speed up. Its site is at its dearest line."""

    site: Site
    fusable_seconds: float


class Passes(NamedTuple):
    """The passes that one line ended, for one reason."""

    frame: Frame
    reason: str
    seconds: float
    number: int


class Split(NamedTuple):
    """A line's seconds in a fused run."""

    frame: Frame
    in_passes: float
    in_numpy: float
    elsewhere: float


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
    times: list[Timed]
    passes: list[Passes] | None = None  # of a fused run

    def as_data(self) -> dict[str, Any]:
        stacks = [{"frames": [frame._asdict() for frame in site.stack], **site.totals()} for site in self.sites]
        samples = [sample._asdict() for sample in self.samples]
        return {name: value for name, value in vars(self).items() if name != "sites"} | {
            "samples": samples,
            "stacks": stacks,
            "times": [line.as_data() for line in self.times],
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        sites = [Site(tuple(Frame(**frame) for frame in site.pop("frames")), **site) for site in data.pop("stacks")]
        samples = [Sample(**sample) for sample in data.pop("samples")]
        times = [Timed.from_data(line) for line in data.pop("times")]
        listed = data.pop("passes")
        passes = listed and [Passes(Frame(*frame), *rest) for frame, *rest in listed]
        return cls(sites=sites, samples=samples, times=times, passes=passes, **data)

    def total(self, measure: str) -> int:
        return sum(getattr(site, measure) for site in self.sites)

    def highest_sample(self) -> Sample:
        return max(self.samples, key=lambda sample: sample.resident, default=Sample(0, 0, 0, 0))

    def describe_peak(self) -> str:
        top = self.highest_sample()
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
        return ranked_by(self.lines, measure)

    @functools.cached_property
    def times(self) -> list[Timed]:
        """By line, over all threads and processes, dearest first."""
        sums: dict[Frame, Timed] = {}
        for line in (line for process in self.processes for line in process.times):
            before = sums.get(line.frame, Timed(line.frame, 0, 0, 0))
            sums[line.frame] = Timed(line.frame, *map(operator.add, before[1:], line[1:]))
        return sorted(sums.values(), key=lambda line: -line.seconds)

    @property
    def is_fused(self) -> bool:
        return self.processes[0].passes is not None

    @functools.cached_property
    def passes(self) -> list[Passes]:
        """Over all processes, dearest first."""
        sums: dict[tuple[Frame, str], Passes] = {}
        for each in (each for process in self.processes for each in process.passes or ()):
            before = sums.get(each[:2], each._replace(seconds=0, number=0))
            sums[each[:2]] = each._replace(seconds=before.seconds + each.seconds, number=before.number + each.number)
        return sorted(sums.values(), key=lambda each: -each.seconds)

    @functools.cached_property
    def splits(self) -> list[Split]:
        """Passes are timed, and count for the line that ended them. The rest is sampled."""
        in_passes: dict[Frame, float] = collections.defaultdict(float)
        for each in self.passes:
            in_passes[each.frame] += each.seconds
        times = {frame: Timed(frame, 0, 0, 0) for frame in in_passes} | {line.frame: line for line in self.times}
        splits = []
        for frame, seconds, _, unlocked in times.values():
            compiled = max(unlocked, in_passes[frame])
            splits.append(Split(frame, in_passes[frame], compiled - in_passes[frame], max(seconds - compiled, 0)))
        return sorted(splits, key=lambda each: -sum(each[1:]))

    @property
    def busy_seconds(self) -> float:
        return sum(line.seconds for line in self.times)

    @functools.cached_property
    def fusable(self) -> dict[Frame, float]:
        """The seconds of streaming on each line that also made large temporaries."""
        with_temporaries = {site.frame for site in self.lines if site.temporary_bytes}
        return {line.frame: line.streaming_seconds for line in self.times if line.frame in with_temporaries}

    @property
    def fusable_seconds(self) -> float:
        return sum(self.fusable.values())

    def worth_fusing(self) -> list[Candidate]:
        """The user's functions with the most of that time. There are none if all of it is little."""
        if self.fusable_seconds <= _LEAST_FUSABLE_SHARE * self.busy_seconds:
            return []
        seconds: dict[object, float] = collections.defaultdict(float)
        for frame, fusable in self.fusable.items():
            seconds[_function(frame)] += fusable
        lines = sorted(self.lines, key=lambda site: -self.fusable.get(site.frame, 0))
        sites = _merged(lines, lambda site: _function(site.frame), lambda site: site.stack)
        candidates = [
            Candidate(site, seconds[_function(site.frame)]) for site in sites if seconds[_function(site.frame)]
        ]
        return sorted(candidates, key=lambda each: -each.fusable_seconds)[:5]

    def best_to_decorate(self) -> Frame | None:
        """The innermost of the user's functions whose calls hold most of that time. The decorator follows calls."""
        temporaries = {site.frame: site.temporary_bytes for site in self.lines}
        seconds: dict[tuple[str, str], float] = collections.defaultdict(float)
        places: dict[tuple[str, str], tuple[int, Frame]] = {}
        for site in reversed(ranked_by(self.stacks, "temporary_bytes")):
            callers = {_function(frame): (depth, frame) for depth, frame in enumerate(site.stack) if is_users(frame)}
            places |= callers
            for function in callers:
                seconds[function] += self.fusable.get(site.frame, 0) * site.temporary_bytes / temporaries[site.frame]
        covering = [places[function] for function in places if seconds[function] > _MOST * self.fusable_seconds]
        innermost = max(covering)[1] if covering else None
        return innermost if innermost and not innermost.function.startswith("<") else None

    def suggestion(self) -> WorkspaceConfiguration:
        """Sized for the peak from the start, and free to grow."""
        mebibytes = -(-max(process.total("peak_bytes") for process in self.processes) // (1 << 20))
        return WorkspaceConfiguration(initial_size=mebibytes << 20, policy_spill=SpillPolicy.REALLOCATE)
