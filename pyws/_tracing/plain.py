"""A report as text and as JSON data."""

from typing import Any

from pyws._text import format_bytes, printable, text_table
from pyws._tracing.findings import findings
from pyws._tracing.stacks import Stack, short_name, source_of, up_to_blamed
from pyws._tracing.summary import MEASURES, TOTALS, Passes, Report, Site, Split, ranked_by

JSON_FORMAT = 1


def top_lines(report: Report, measure: str, most: int = 10) -> str:
    sites = report.ranked(measure)
    # The count is of all that a line allocated, so it would mislead beside the other measures.
    first = 0 if measure == "total_bytes" else 1
    header = ("allocations", "bytes", "line", "source")[first:]
    rows = [
        (f"{site.allocations:,}", format_bytes(getattr(site, measure)), site.place, site.source)[first:]
        for site in sites[:most]
    ]
    rest = f"\n... and {len(sites) - most} more lines" if len(sites) > most else ""
    return text_table(header, rows) + rest if rows else "nothing"


def _calls(stack: Stack) -> str:
    return " > ".join(map(short_name, up_to_blamed(stack)[-5:]))


def as_text(report: Report) -> str:
    own = report.processes[0]
    parts = [f"{report.total('allocations'):,} allocations in {own.seconds:.3g} s\n{own.describe_peak()}"]
    parts.append("\n".join(map(printable, findings(report))))
    for measure, _, question in MEASURES:
        total = report.total(measure)
        parts.append(f"{question}: {format_bytes(total)} ({total} bytes)\n{top_lines(report, measure)}")
    if stacks := ranked_by(report.stacks, "peak_bytes")[:5]:
        rows = [(format_bytes(site.peak_bytes), _calls(site.stack)) for site in stacks]
        parts.append("Call stacks at the peak\n" + text_table(("bytes", "calls"), rows))
    return "\n\n".join([*parts, f"Suggested configuration:\n{report.suggestion().to_json()}"])


def _row(site: Site) -> dict[str, Any]:
    return {**site.frame._asdict(), "source": site.source, **site.totals()}


def _flat(row: Passes | Split) -> dict[str, Any]:
    return row.frame._asdict() | dict(zip(row._fields[1:], row[1:], strict=True))


def as_data(report: Report) -> dict[str, Any]:
    return {
        "pyws_report": JSON_FORMAT,
        "note": report.note,
        "findings": findings(report),
        "totals": {name: report.total(name) for name in TOTALS} | {"peak_resident": report.peak_resident},
        "lines": [_row(site) for site in report.ranked("allocations")],
        "times": [line.as_data() | {"source": source_of(line.frame)} for line in report.times],
        "worth_fusing": [_row(each.site) | {"fusable_seconds": each.fusable_seconds} for each in report.worth_fusing()],
        "passes": [_flat(each) for each in report.passes],
        "splits": [_flat(each) for each in report.splits] if report.is_fused else [],
        "suggestion": report.suggestion().__getstate__(),
        "processes": [process.as_data() for process in report.processes],
    }
