"""The `array_budget` fixture.

pytest loads this in every project that has pyws installed. So it imports nothing of NumPy's until the fixture is used,
and asks nothing of pytest that old versions lack.
"""

from __future__ import annotations

import contextlib
import dataclasses
import gc
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pyws._tracing.trace import Trace


def _enforce(recording: Trace, measure: str, limit: int, complaint: str) -> None:
    from pyws._text import format_bytes
    from pyws._tracing.plain import top_lines
    from pyws._tracing.stacks import is_importing
    from pyws._tracing.summary import Report
    from pyws._tracing.trace import summarise

    (own,) = summarise(recording).processes
    # A library that is first imported during the test keeps its tables for good, through no fault of the test.
    report = Report([dataclasses.replace(own, sites=[site for site in own.sites if not is_importing(site.stack)])])
    if report.total(measure) > limit:
        heading = f"{format_bytes(report.total(measure))} of arrays {complaint} {format_bytes(limit)}"
        pytest.fail(f"{heading}:\n{top_lines(report, measure)}", pytrace=False)


class _ArrayBudget:
    def __init__(self) -> None:
        self.leak_checks: list[tuple[Trace, int]] = []
        self.not_entered = 0

    def __call__(
        self, peak: int | str | None = None, *, leak: int | str | None = 0
    ) -> contextlib.AbstractContextManager[None]:
        self.not_entered += 1
        return self._watch(peak, leak)

    @contextlib.contextmanager
    def _watch(self, peak: int | str | None, leak: int | str | None) -> Iterator[None]:
        from pyws._config.parsing import parse_size
        from pyws._tracing.trace import trace

        self.not_entered -= 1
        most = None if peak is None else parse_size("peak", peak)
        with trace() as recording:
            if leak is not None:
                self.leak_checks.append((recording, parse_size("leak", leak)))
            yield
        if most is not None:
            _enforce(recording, "peak_bytes", most, "were alive at once, over the budget of")


_budgets: dict[pytest.Item, _ArrayBudget] = {}


@pytest.fixture
def array_budget(request: pytest.FixtureRequest) -> Iterator[_ArrayBudget]:
    """`with array_budget("64MiB", leak=0):` fails if the block's arrays pass that peak, or outlive the test."""
    yield _budgets.setdefault(request.node, _ArrayBudget())
    _budgets.pop(request.node).leak_checks.clear()


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Leaks are judged once the test has returned, when its local variables are gone."""
    budget = _budgets.get(item, _ArrayBudget())
    if budget.not_entered > 0:
        pytest.fail("array_budget(...) checks nothing until it is entered; use it in a `with`", pytrace=False)
    for recording, allowance in budget.leak_checks:
        gc.collect()
        _enforce(recording, "live_bytes", allowance, "leaked, over the allowance of")
