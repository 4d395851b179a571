"""`pyws.fused` on single functions, beside a plain scope, numexpr, Numba and JAX."""

import argparse
import os
import sys
import time
from statistics import geometric_mean

import numpy as np
import peer_kernels
import xxhash
from allocators import environment
from harness import MIB, in_rounds, machine, print_table, race, save_means, serve_child, take_turns
from kernels import KERNELS, SIZES
from more_kernels import MORE, NOTHING_TO_FUSE

SCOPE, FUSED_ALONE, FUSED = "scope", "fused, 1 thread", "fused, 2 threads"
PEERS = [f"{peer}, {threads}" for peer in ("numexpr", "Numba", "JAX") for threads in ("1 thread", "2 threads")]
CONTENDERS = [SCOPE, "stock", FUSED_ALONE, FUSED, *PEERS]
SMALL = 20_000
WARMING_SECONDS = 0.05


def threads_of(contender):
    return 2 if "2 threads" in contender else 1


def in_pyws(function, contender):
    import pyws

    if "bypassed" in contender:
        pyws.get_workspace_manager().set_debug_mode("BYPASS_EVERYTHING")
    return pyws.Workspace()(function) if contender == SCOPE else pyws.fused(function, threads=threads_of(contender))


def warm_up(step):
    """Until the hot loops are compiled, as the other compilers' are after their first call."""
    for _ in range(3):
        end = time.perf_counter() + WARMING_SECONDS
        while time.perf_counter() < end:
            step()
        if tiers := sys.modules.get("pyws._fusion.backends.tiers"):
            tiers.finish_compiling()


def first_call(step):
    """Its time, and what it returned, as a hash and as a total."""
    start = time.perf_counter()
    results = step()
    seconds = time.perf_counter() - start
    results = [np.asarray(each, order="C") for each in (results if isinstance(results, tuple) else [results])]
    results = [each for each in results if each.dtype != object]
    bits = sum(xxhash.xxh32_intdigest(each.reshape(-1)) for each in results)
    return {"first": seconds, "bits": bits, "total": sum(float(abs(each.sum(dtype="D"))) for each in results)}


def make_step(name, size, contender):
    function, make = (KERNELS | MORE | NOTHING_TO_FUSE)[name]
    arguments = make(size)
    if contender.startswith("JAX"):
        return peer_kernels.for_jax(name, arguments)
    if contender.startswith("numexpr"):
        function = peer_kernels.for_numexpr()[name]
    elif contender.startswith("Numba"):
        function = peer_kernels.for_numba(threads_of(contender) > 1)[name]
    elif contender.startswith(("fused", SCOPE)):
        function = in_pyws(function, contender)
    return lambda: function(*arguments)


def measure(name, size, contender):
    if contender == "JAX, 1 thread":  # it has no setting for that
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    step = make_step(name, int(size), contender)
    figures = first_call(step)
    warm_up(step)
    return figures | take_turns(lambda: step() is None)


def environment_for(contender):
    if contender.startswith(("numexpr", "Numba", "torch")):  # they take their results from malloc, so they get the best
        threads = str(threads_of(contender))
        settings = dict.fromkeys(("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"), threads)
        return environment("tcmalloc") | settings | {"GOMP_SPINCOUNT": "30000"}
    return environment("tcmalloc" if contender.startswith("JAX") else contender)


def compare_kernels(cases, contenders, rounds, seconds):
    environments = {contender: environment_for(contender) for contender in contenders}

    def run(case):
        row = race(__file__, {c: ((*case, c), environments[c]) for c in contenders}, seconds)
        expected = row[contenders[0]]
        for contender, figures in row.items():
            is_exact = contender not in PEERS
            assert figures["bits"] == expected["bits"] or not is_exact, (case, contender)
            assert np.isclose(figures["total"], expected["total"], rtol=1e-3, atol=1e-3), (case, contender)
        return row

    return in_rounds(cases, rounds, run)


def report(title, results, contenders):
    def mean(contender, figure):
        return geometric_mean(figure(row[contender], row[contenders[0]]) for row in results.values())

    means = {c: mean(c, lambda own, _: own["speed-up"]) for c in contenders}
    rows = [
        [name, f"{size:,}", f"{row[contenders[0]]['seconds'] * 1e3:.3g} ms"]
        + [f"{row[c]['speed-up']:.2f}" for c in contenders[1:]]
        for (name, size), row in results.items()
    ]
    rows.append(["geometric mean", "", "", *(f"{means[c]:.2f}" for c in contenders[1:])])
    print_table(title, ["function", "elements", *contenders], rows)
    rows = [
        [
            c,
            f"{means[c]:.2f}",
            f"{mean(c, lambda own, base: own['cpu'] / base['cpu']):.2f}",
            f"{max(row[c]['peak'] for row in results.values()) / MIB:.0f}",
            f"{mean(c, lambda own, _: own['first']) * 1e3:.0f}",
            f"{sum(row[c]['bits'] == row[contenders[0]]['bits'] for row in results.values())} of {len(results)}",
        ]
        for c in contenders
    ]
    print_table(f"{title}, in sum", ["", "speed", "CPU time", "highest peak MiB", "first call ms", "same bits"], rows)
    return means


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--figures", help="a directory in which to leave figures for chart.py")
    options = parser.parse_args()
    print(machine())
    for title, functions, sizes, contenders in (
        ("Over a scope", KERNELS, SIZES, CONTENDERS),
        ("Small arrays, over a scope", KERNELS, [SMALL], [SCOPE, FUSED_ALONE, FUSED]),
        ("Other styles, over a scope", MORE, SIZES[:2], [SCOPE, FUSED_ALONE, FUSED]),
        ("Nothing to fuse, over stock", NOTHING_TO_FUSE, [0], ["stock", FUSED]),
    ):
        cases = [(name, size) for name in functions for size in sizes]
        seconds = options.seconds if contenders is CONTENDERS else options.seconds / 3
        means = report(title, compare_kernels(cases, contenders, options.rounds, seconds), contenders)
        if contenders is CONTENDERS:
            save_means(
                options.figures, "fused", {c: means[c] for c in (SCOPE, FUSED_ALONE, FUSED, *PEERS[2:], PEERS[1])}
            )


if __name__ == "__main__":
    serve_child(measure)
    main()
