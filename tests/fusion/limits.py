"""The thresholds at their lowest, so that small arrays reach every path."""

import contextlib
from unittest import mock

from pyws._fusion.backends import tiers
from pyws._fusion.backends.tuning import tuning
from pyws._fusion.lower.sweeps import chunking
from pyws._fusion.record.operands import set_least_recorded
from pyws._fusion.record.replay import forget_plans
from pyws._fusion.schedule.costs import costs


def forget():
    forget_plans()
    tiers._kernels.clear()


@contextlib.contextmanager
def lowest_limits():
    former = set_least_recorded(1)
    forget()
    try:
        with (
            mock.patch.multiple(tuning, shortest_tile=64, longest_tile=64, hot_seconds=1e9),
            mock.patch.multiple(chunking, work_for_a_thread=1, chunks_for_a_thread=2, cached_bytes=1024),
            mock.patch.multiple(costs, long_enough=8, short_axis=9, fewest_rows=2, least_joined_bytes=1),
        ):
            yield
    finally:
        set_least_recorded(former)
        forget()
