"""Speed gates. Each asserts a ratio from a race of fresh processes, with room for noise below its target.

pytest-benchmark times the same step once more, so that its own speed can be tracked with --benchmark-compare.
"""

import functools
from statistics import geometric_mean

import pytest
from allocations import CALLS, SIZES, among_live_blocks, empty_and_free, enter_and_leave, scope_for, speed_ratio
from allocators import compare, mean_speed_up
from fused import FUSED_ALONE, SCOPE, SMALL, compare_kernels, in_pyws, make_step, warm_up
from fused_steps import compare_steps, mean_speed
from kernels import KERNELS
from whole_steps import PROGRAMS
from workloads import HEAVY

pytestmark = pytest.mark.benchmark(max_time=0.2)


def track(benchmark, step, calls, ratio):
    benchmark(step)
    if benchmark.stats:
        benchmark.extra_info.update(ratio=ratio, allocations_per_second=calls / benchmark.stats["median"])


@pytest.mark.parametrize("nbytes", SIZES)
def test_empty_and_free_keeps_up_with_stock(benchmark, contender, nbytes):
    ratio = speed_ratio(empty_and_free, ("stock", nbytes), (contender, nbytes), seconds=0.3)["speed-up"]
    track(benchmark, empty_and_free(contender, nbytes), CALLS, ratio)
    assert ratio > 0.88  # the target is 0.95


def test_a_hundred_thousand_live_blocks_cost_little_more_than_a_thousand(benchmark, contender):
    ratio = speed_ratio(among_live_blocks, (contender, 1000), (contender, 100_000))["speed-up"]
    track(benchmark, among_live_blocks(contender, 100_000), CALLS, ratio)
    assert ratio > 0.45  # the target is 0.5


def test_a_scope_is_no_dearer_than_errstate(benchmark, contender):
    ratio = speed_ratio(enter_and_leave, ("stock",), (contender,))["speed-up"]
    track(benchmark, enter_and_leave(contender), 0, ratio)
    assert ratio > 0.9  # the target is 1


def test_heavy_workloads_are_well_ahead_of_stock(benchmark, contender):
    name = {"RAM": "pyws", "MMAP": "pyws MMAP", "no reuse": "pyws, no reuse"}[contender]
    ratio = mean_speed_up(compare(HEAVY, ["stock", name], rounds=1, seconds=0.5), name)
    ws = scope_for(contender)
    steps = [ws(make()) for make in HEAVY.values()]

    def step_each():
        for step in steps:
            step()

    step_each()
    track(benchmark, step_each, ws.stats.allocations, ratio)
    assert ratio > 1.4


@pytest.fixture
def fused(request):
    return "fused, bypassed" if request.config.option.no_reuse else FUSED_ALONE


@pytest.mark.parametrize("size, least_mean", [(SMALL, 1.6), (2_000_000, 4.5)])  # runs give 1.9, and 5 to 6
def test_fused_kernels_are_well_ahead_of_a_scope(benchmark, fused, size, least_mean):
    results = compare_kernels([(name, size) for name in KERNELS], [SCOPE, fused], rounds=1, seconds=0.3)
    ratios = [row[fused]["speed-up"] for row in results.values()]
    step = make_step("adam_update", size, FUSED_ALONE)
    warm_up(step)
    track(benchmark, step, 3, geometric_mean(ratios))
    assert geometric_mean(ratios) > least_mean and min(ratios) > 0.85  # the target for each is 0.95


def test_fused_steps_are_well_ahead_of_a_scope(benchmark, fused):
    results = compare_steps(list(PROGRAMS), [SCOPE, fused], rounds=1, seconds=0.5)
    function, arguments = PROGRAMS["shallow_water"]()
    step = functools.partial(in_pyws(function, FUSED_ALONE), *arguments)
    warm_up(step)
    track(benchmark, step, 3, mean_speed(results, fused))
    assert mean_speed(results, fused) > 3.5  # published: 4.2
    assert min(row[fused]["speed-up"] for row in results.values()) > 0.9
