"""The `array_budget` fixture, which pytest loads through an entry point."""

import contextlib
import gc
from collections.abc import Callable, Iterator

import pytest

from pyws._config import parse_size
from pyws._stats import format_bytes


@contextlib.contextmanager
def _watch(peak: int | str | None = None, *, leak: int | str | None = 0) -> Iterator[None]:
    from pyws._trace import trace

    __tracebackhide__ = True
    limits = {
        "peak_bytes": (None if peak is None else parse_size("peak", peak), "were alive at once, over the budget of"),
        "live_bytes": (None if leak is None else parse_size("leak", leak), "leaked, over the allowance of"),
    }
    with trace() as recording:
        yield
    gc.collect()
    report = recording._summary()
    failures = [
        f"{format_bytes(report.total(measure))} of arrays {what} {format_bytes(limit)}:\n{report.top_lines(measure)}"
        for measure, (limit, what) in limits.items()
        if limit is not None and report.total(measure) > limit
    ]
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)


@pytest.fixture
def array_budget() -> Callable[..., contextlib.AbstractContextManager[None]]:
    """`with array_budget("64MiB", leak=0):` fails if the block's arrays pass that peak, or outlive the block."""
    return _watch
