"""The pictures of a report, as SVG and HTML."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape

from pyws._text import format_bytes, printable
from pyws._tracing.stacks import NOWHERE, Frame, package_of, short_name
from pyws._tracing.summary import Process, Site

LEFT, TOP, WIDTH, HEIGHT = 80, 24, 1000, 170  # of a plot, in its own units
NARROWEST = 0.002  # share of a flame graph
DEEPEST = 40


def text(value: str) -> str:
    return escape(printable(value))


def round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, of which about five cover the span."""
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 6)


class _Plot:
    def __init__(self, seconds: float, highest: int) -> None:
        self.seconds = seconds or 1
        self.unit = 1024 ** min((max(highest, 1).bit_length() - 1) // 10, 5)
        self.step = round_step(max(highest, 5) / self.unit) * self.unit
        self.highest = self.step * math.ceil(max(highest, 1) / self.step)

    def x(self, time: float) -> str:
        return f"{LEFT + WIDTH * min(time / self.seconds, 1):.1f}"

    def y(self, nbytes: float) -> str:
        return f"{TOP + HEIGHT * (1 - nbytes / self.highest):.1f}"

    def svg(self, label: str, paths: dict[str, str]) -> str:
        parts, unit, tick = [], format_bytes(self.unit).split()[1], round_step(self.seconds)
        for nbytes in (self.step * count for count in range(round(self.highest / self.step) + 1)):
            parts.append(f'<path class="grid" d="M{LEFT} {self.y(nbytes)}h{WIDTH}"/>')
            label_at = f'x="{LEFT - 8}" y="{self.y(nbytes)}" dy="4" text-anchor="end"'
            parts.append(f"<text {label_at}>{nbytes / self.unit:g} {unit}</text>")
        for time in (tick * count for count in range(int(self.seconds / tick) + 1)):
            parts.append(f'<text x="{self.x(time)}" y="{TOP + HEIGHT + 24}" text-anchor="middle">{time:g} s</text>')
        parts += [f'<path class="{name}" d="{path}"/>' for name, path in paths.items()]
        return f'<svg viewBox="0 0 1120 {TOP + HEIGHT + 32}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def arrays_chart(process: Process) -> str:
    moments = process.timeline
    plot = _Plot(process.seconds, max((max(moment["highest"], moment["capacity"]) for moment in moments), default=0))
    x, y = plot.x, plot.y
    start, end = f"M{x(0)} {y(0)}", f"H{x(plot.seconds)}"
    live = "".join(f"H{x(moment['time'])}V{y(moment['highest'])}V{y(moment['last'])}" for moment in moments)
    paths = {
        "area": f"{start}{live}{end}V{y(0)}z",
        "live": f"{start}{live}{end}",
        "capacity": start + "".join(f"H{x(moment['time'])}V{y(moment['capacity'])}" for moment in moments) + end,
        "cycles": "".join(f"M{x(moment['time'])} {y(0)}v8" for moment in moments if moment["cycles"]),
        "spills": "".join(f"M{x(moment['time'])} {TOP - 4}l-4 -9h8z" for moment in moments if moment["spills"]),
    }
    return plot.svg("Live bytes and capacity over time", paths)


def resident_chart(process: Process) -> str:
    plot = _Plot(process.seconds, process.peak_resident)
    paths = {}
    for name, first in (("arrays", 1), ("idle", 2), ("other", 3)):  # each is drawn over the one before
        tops = "".join(f"L{plot.x(sample.time)} {plot.y(sum(sample[first:]))}" for sample in process.samples)
        paths[name] = f"M{plot.x(0)} {plot.y(0)}{tops}V{plot.y(0)}z"
    paths["peak"] = f"M{LEFT} {plot.y(process.peak_resident)}h{WIDTH}"
    return plot.svg("Resident memory over time", paths)


@dataclass
class _Call:
    nbytes: int = 0
    callees: dict[Frame, "_Call"] = field(default_factory=dict)


def _boxes(call: _Call, total: int) -> Iterator[str]:
    for frame, callee in sorted(call.callees.items(), key=lambda item: -item[1].nbytes):
        if callee.nbytes >= NARROWEST * total:
            kind = "own" if package_of(frame.filename) is None else "library"
            title = f"{format_bytes(callee.nbytes)} in {frame.function}, {frame.filename}:{frame.line}"
            yield (
                f'<div style="width:{100 * callee.nbytes / call.nbytes:.2f}%">'
                f'<button class="{kind}" title="{text(title)}">{text(short_name(frame))}</button>'
                f"<div>{''.join(_boxes(callee, total))}</div></div>"
            )
    if narrow := [callee.nbytes for callee in call.callees.values() if callee.nbytes < NARROWEST * total]:
        label = f"{len(narrow):,} smaller call{'s' * (len(narrow) > 1)}, {format_bytes(sum(narrow))}"
        width = 100 * sum(narrow) / call.nbytes
        yield f'<div style="width:{width:.2f}%"><button title="{label}">{label}</button></div>'


def flame_graph(sites: list[Site], measure: str) -> str:
    root = _Call()
    for site in (site for site in sites if getattr(site, measure)):
        calls = [root]
        for frame in site.stack[:DEEPEST] or (NOWHERE,):
            calls.append(calls[-1].callees.setdefault(frame, _Call()))
        for call in calls:
            call.nbytes += getattr(site, measure)
    return f'<div class="flames" data-measure="{measure}">{"".join(_boxes(root, root.nbytes))}</div>'
