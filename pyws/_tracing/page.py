"""A report as one HTML page."""

import os
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template

from pyws._text import format_bytes
from pyws._tracing.charts import arrays_chart, flame_graph, resident_chart, text
from pyws._tracing.findings import advice_for, findings
from pyws._tracing.stacks import Frame, source_of
from pyws._tracing.summary import MEASURES, Process, Report, Site

MOST_ROWS = 2000
MOST_TIMED = 10
MOST_CHARTED = 32  # processes
_TEMPLATE = Template(files("pyws._tracing").joinpath("page.html").read_text(encoding="utf-8"))

_RESIDENT_LEGEND = (
    '<p class="legend"><span class="arrays">■ live arrays</span><span class="idle">■ idle workspace pages</span>'
    '<span class="other">■ everything else</span><span>┄ peak</span></p>'
)
_ARRAYS_LEGEND = (
    '<p class="legend"><span class="arrays">■ live arrays</span><span class="capacity">━ capacity</span>'
    '<span>╵ end of a cycle</span><span class="spills">▼ spill</span></p>'
)


def _place_cells(frame: Frame) -> str:
    title = text(f"{frame.filename}:{frame.line} in {frame.function}")
    place = text(f"{os.path.basename(frame.filename)}:{frame.line}")
    return f'<td title="{title}">{place}</td><td><code>{text(source_of(frame))}</code></td>'


def _number_cell(number: float, shown: str) -> str:
    return f'<td data-number="{number}">{shown if number else ""}</td>'


def _seconds_cells(*figures: float) -> str:
    return "".join(_number_cell(round(seconds, 3), f"{seconds:.3f} s") for seconds in figures)


def _table(name: str, titles: Iterable[str], rows: Iterable[str]) -> str:
    header = "".join(f"<th><button>{title}</button></th>" for title in titles)
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return (
        f'<div class="scrolls"><table id="{name}"><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table></div>'
    )


def _row(site: Site) -> str:
    sizes = (getattr(site, measure) for measure, _, _ in MEASURES)
    cells = "".join(_number_cell(nbytes, format_bytes(nbytes)) for nbytes in sizes)
    return _place_cells(site.frame) + _number_cell(site.allocations, f"{site.allocations:,}") + cells


def _fused_times(report: Report) -> str:
    lines = [
        f"{_place_cells(each.frame)}<td>{text(each.frame.function)}</td>{_seconds_cells(*each[1:])}"
        for each in report.splits[:MOST_TIMED]
    ]
    passes = [
        _place_cells(each.frame)
        + _seconds_cells(each.seconds)
        + _number_cell(each.number, f"{each.number:,}")
        + f"<td>{text(each.reason)}. {text(advice_for(each.reason))}</td>"
        for each in report.passes[:MOST_TIMED]
    ]
    return (
        "<h2>The dearest lines <small>A pass counts for the line that ended it.</small></h2>"
        + _table("times", ("line", "source", "function", "in passes", "in NumPy", "elsewhere"), lines)
        + "<h2>What ended the dearest passes</h2>"
        + _table("passes", ("line", "source", "time", "passes", "why"), passes)
    )


def _times(report: Report) -> str:
    rows = [
        _place_cells(line.frame) + _seconds_cells(line.seconds, report.fusable.get(line.frame, 0))
        for line in report.times[:MOST_TIMED]
    ]
    title = (
        f"<h2>The dearest lines <small>of {report.busy_seconds:.2f} s, over all threads that were at work</small></h2>"
    )
    return title + _table("times", ("line", "source", "time", "fusable"), rows) if rows else ""


def _charts(process: Process) -> str:
    return (
        f"<h2>Resident memory <small>{process.describe_peak()}</small></h2>{_RESIDENT_LEGEND}{resident_chart(process)}"
        f"<h2>Live arrays and capacity</h2>{_ARRAYS_LEGEND}{arrays_chart(process)}"
    )


def _processes(processes: list[Process]) -> str:
    if len(processes) == 1:
        return _charts(processes[0])
    parts = [f"<h2>{len(processes)} processes <small>A peak above is the sum of theirs.</small></h2>"]
    for number, process in enumerate([processes[0], *sorted(processes[1:], key=lambda each: -each.peak_resident)]):
        summary = (
            f"<b>{text(process.name)}</b> ({process.pid}): {format_bytes(process.peak_resident)} resident, "
            f"{format_bytes(process.total('peak_bytes'))} of arrays at the peak, "
            f"{format_bytes(process.total('total_bytes'))} allocated{'' if process.is_finished else ', unfinished'}"
        )
        charts = _charts(process) + flame_graph(process.sites, "peak_bytes") if number < MOST_CHARTED else ""
        parts.append(f"<details{' open' * (number == 0)}><summary>{summary}</summary>{charts}</details>")
    return "".join(parts)


def render(report: Report) -> str:
    leaders = {site for measure, _, _ in MEASURES for site in report.ranked(measure)[: MOST_ROWS // len(MEASURES)]}
    sites = [site for site in report.ranked("total_bytes") if site in leaders]
    figures = [("resident at most", format_bytes(report.peak_resident))]
    figures += [("allocations", f"{report.total('allocations'):,}")]
    figures += [(title, format_bytes(report.total(measure))) for measure, title, _ in MEASURES]
    titles = ("line", "source", "allocations", *(title for _, title, _ in MEASURES))
    return _TEMPLATE.substitute(
        note=report.note and f'<p id="note">{text(report.note)}</p>',
        figures="".join(f"<div><b>{value}</b>{title}</div>" for title, value in figures),
        processes=_processes(report.processes),
        peak=flame_graph(report.stacks, "peak_bytes"),
        churn=flame_graph(report.stacks, "total_bytes"),
        findings="".join(f"<li>{text(finding)}</li>" for finding in findings(report)),
        times=_fused_times(report) if report.is_fused else _times(report),
        shown=f"{len(sites):,} of {len(report.lines):,}",
        lines=_table("lines", titles, map(_row, sites)),
        suggestion=escape(report.suggestion().to_json(), quote=False),
    )
