"""What a report has to say first: a few sentences, each from figures that were measured."""

import os
from collections.abc import Iterator

from pyws._text import format_bytes
from pyws._tracing.stacks import NOWHERE, Frame
from pyws._tracing.summary import Report

_SHORTEST_TIMED = 0.1  # seconds; fewer samples say nothing
_MOST_NAMED = 3
_LARGE_REST = 128 << 20  # more than Python and a few libraries take
_ADVICE = {  # by words in the reason why a pass ended
    "is stored where": "If this is an intermediate, make it a local variable of a function, and it need not be stored.",
    "sets a global": "Move the loop into a function.",
    "a scalar is needed": "If it is only for checking or logging, compute it less often.",
    "truth value": "If it is only for checking or logging, compute it less often.",
    "runs as it is": "Move that call before or after the arithmetic, if it stands in the middle.",
    "picked from": "Slices, np.roll and np.where are fused, where they can do the same.",
    "left to NumPy": "Slices, np.roll and np.where are fused, where they can do the same.",
    "may run other code": "Move that before or after the arithmetic, if it stands in the middle.",
}


def _place(frame: Frame) -> str:
    return f"{os.path.basename(frame.filename)}:{frame.line}"


def _function(frame: Frame) -> str:
    return f"{'the top level' if frame.function == '<module>' else frame.function} ({_place(frame)})"


def _about_time(report: Report) -> Iterator[str]:
    total, candidates = report.busy_seconds, report.worth_fusing()
    if total < _SHORTEST_TIMED:
        yield "The run was too short to tell where its time goes."
        return
    share = f"{report.fusable_seconds / total:.0%} of the time went to element-wise work on large arrays"
    if not candidates:
        dearest = max(report.times, key=lambda line: line.seconds)
        yield f"Fusing would gain little: {share}."
        yield f"The dearest line is {_place(dearest.frame)}, with {dearest.seconds / total:.0%} of the time."
        return
    named = [each for each in candidates[:_MOST_NAMED] if each.fusable_seconds >= candidates[0].fusable_seconds / 10]
    parts = ", ".join(f"{each.fusable_seconds / total:.0%} in {_function(each.site.frame)}" for each in named)
    yield f"{share}: {parts}."
    best = report.best_to_decorate()
    decorator = f", or put @pyws.fused on {best.function} in {os.path.basename(best.filename)}" if best else ""
    yield f"Fusing speeds up that part. Measure it with pyws run --compare --fuse{decorator}."


def advice_for(reason: str) -> str:
    return next((advice for words, advice in _ADVICE.items() if words in reason), "")


def _about_fusing(report: Report) -> Iterator[str]:
    in_passes, in_numpy, elsewhere = (sum(each[column] for each in report.splits) for column in (1, 2, 3))  # type: ignore[misc]
    total = in_passes + in_numpy + elsewhere
    if total < _SHORTEST_TIMED:
        yield "The run was too short to tell where its time goes."
        return
    yield (
        f"{in_passes / total:.0%} of the time went to fused passes, {in_numpy / total:.0%} to NumPy and other compiled "
        f"code, and {elsewhere / total:.0%} to everything else."
    )
    unfused = max(report.splits, key=lambda each: (each.frame != NOWHERE, each.in_numpy + each.elsewhere))
    share = (unfused.in_numpy + unfused.elsewhere) / total
    yield f"Outside passes, the dearest line is in {_function(unfused.frame)}, with {share:.0%} of the time."
    dearest = [each for each in report.passes[:_MOST_NAMED] if each.seconds >= total / 20]
    for reason in dict.fromkeys(each.reason for each in dearest):
        alike = [each for each in dearest if each.reason == reason]
        share, places = sum(each.seconds for each in alike) / total, ", ".join(_place(each.frame) for each in alike)
        yield f"{share:.0%} went to passes that ended at {places}: {reason}. {advice_for(reason)}".strip()


def _about_memory(report: Report) -> Iterator[str]:
    arrays = report.total("peak_bytes")
    if arrays:
        largest = report.ranked("peak_bytes")[0]
        yield (
            f"Arrays took {format_bytes(arrays)} at their peak, "
            f"{largest.peak_bytes / arrays:.0%} of it from {_place(largest.frame)}."
        )
    rest = max(process.highest_sample().other for process in report.processes)
    if rest > max(arrays, _LARGE_REST):
        yield f"{format_bytes(rest)} is in Python objects and libraries' own buffers, which no workspace holds."
    if spilled := report.total("spilled_bytes"):
        place = _place(report.ranked("spilled_bytes")[0].frame)
        yield f"{format_bytes(spilled)} did not fit its workspace, most at {place}. See the suggested configuration."


def findings(report: Report) -> list[str]:
    return [*(_about_fusing if report.is_fused else _about_time)(report), *_about_memory(report)]
