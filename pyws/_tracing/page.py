"""A report as one HTML page."""

import os
from html import escape
from importlib.resources import files
from string import Template

from pyws._text import format_bytes
from pyws._tracing.charts import arrays_chart, flame_graph, resident_chart, text
from pyws._tracing.summary import MEASURES, Process, Report, Site

MOST_ROWS = 2000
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


def _row(site: Site) -> str:
    place = f"{os.path.basename(site.frame.filename)}:{site.frame.line}"
    cells = [
        f'<td title="{text(site.place)} in {text(site.frame.function)}">{text(place)}</td>',
        f"<td><code>{text(site.source)}</code></td>",
        f'<td data-number="{site.allocations}">{site.allocations:,}</td>',
    ]
    for measure, _, _ in MEASURES:
        nbytes = getattr(site, measure)
        cells.append(f'<td data-number="{nbytes}">{format_bytes(nbytes) if nbytes else ""}</td>')
    return f"<tr>{''.join(cells)}</tr>"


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


def _hints(report: Report) -> str:
    items = "".join(
        f"<li><b>{text(site.frame.function)}</b> at {text(site.place)} made "
        f"{format_bytes(site.temporary_bytes)} of large temporaries</li>"
        for site in report.worth_fusing()
    )
    return items and f'<h2>Where pyws.fused may save most</h2><ul id="fuse">{items}</ul>'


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
        hints=_hints(report),
        shown=f"{len(sites):,} of {len(report.lines):,}",
        header="".join(f"<th><button>{title}</button></th>" for title in titles),
        rows="\n".join(map(_row, sites)),
        suggestion=escape(report.suggestion().to_json(), quote=False),
    )
