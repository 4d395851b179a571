"""NumPy loops on the stock allocator, in a workspace, and under the allocators that a user would pick instead."""

import argparse
import ctypes.util
import math
import sys
from statistics import geometric_mean

from allocations import scope_for
from awkward import AWKWARD
from harness import MIB, in_rounds, machine, print_table, race, serve_child, take_turns
from library_calls import LIBRARY_CALLS
from out_forms import OUT_FORMS
from workloads import HEAVY, NEUTRAL

GROUPS = {"heavy": HEAVY, "neutral": NEUTRAL, "awkward": AWKWARD, "libraries": LIBRARY_CALLS}
WORKLOADS = HEAVY | NEUTRAL | AWKWARD | LIBRARY_CALLS
WORKSPACES = {"pyws": "RAM", "pyws MMAP": "MMAP", "pyws, no reuse": "no reuse"}
PRELOADS = {"tcmalloc": "tcmalloc_minimal", "mimalloc": "mimalloc", "jemalloc": "jemalloc"}
TUNABLES = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:glibc.malloc.hugetlb=1"
PEERS = (*PRELOADS, "tuned glibc")
CONTENDERS = ("stock", "pyws", "pyws MMAP", *PEERS, "out=")


def measure(workload, contender):
    step = (OUT_FORMS if contender == "out=" else WORKLOADS)[workload]()
    if contender not in WORKSPACES:
        return take_turns(step)
    ws = scope_for(WORKSPACES[contender])

    def step_in_scope():
        with ws:
            return step()

    return take_turns(step_in_scope)


def environment(contender):
    if contender in PRELOADS:
        library = ctypes.util.find_library(PRELOADS[contender])
        if library is None:
            sys.exit(f"{contender} is missing. On Debian: apt install libtcmalloc-minimal4 libmimalloc2.0 libjemalloc2")
        return {"LD_PRELOAD": library}
    return {"GLIBC_TUNABLES": TUNABLES} if contender == "tuned glibc" else {}


def compare(workloads, contenders, rounds, seconds):
    environments = {contender: environment(contender) for contender in contenders}

    def run(workload):
        present = [contender for contender in contenders if contender != "out=" or workload in OUT_FORMS]
        return race(__file__, {c: ((workload, c), environments[c]) for c in present}, seconds)

    results = in_rounds(workloads, rounds, run)
    for workload, row in results.items():
        for contender, figures in row.items():
            if not math.isclose(figures["result"], row["stock"]["result"], rel_tol=1e-5 * (contender == "out=")):
                sys.exit(f"{workload} gives another result under {contender}")
    return results


def mean_speed_up(results, contender):
    return geometric_mean(row[contender]["speed-up"] for row in results.values())


def mean_peak(results, contender):
    return geometric_mean(row[contender]["peak"] / row["stock"]["peak"] for row in results.values())


def report(group, results, contenders):
    def rows(show):
        return [[name, *(show(c, row[c]) if c in row else "" for c in contenders)] for name, row in results.items()]

    def speed_and_peak(contender, figures):
        speed = f"{figures['seconds'] * 1e3:.3g} ms" if contender == "stock" else f"{figures['speed-up']:.2f}"
        return f"{speed} ({figures['peak'] / MIB:.0f})"

    means = [
        "" if c in ("stock", "out=") else f"{mean_speed_up(results, c):.2f} ({mean_peak(results, c):.2f}×)"
        for c in contenders
    ]
    header = ["workload", *contenders]
    print_table(f"{group}: speed-up over stock (peak MiB)", header, [*rows(speed_and_peak), ["geometric mean", *means]])
    print_table(f"{group}: page faults in a step", header, rows(lambda _, figures: f"{figures['faults']:.0f}"))
    if peers := [c for c in contenders if c in PEERS]:
        best = max(peers, key=lambda peer: mean_speed_up(results, peer))
        print(f"\npyws is {mean_speed_up(results, 'pyws') / mean_speed_up(results, best):.3f}× the best peer, {best}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS[2:], default=CONTENDERS[2:])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of turns for each workload in each round")
    options = parser.parse_args()
    print(machine())
    for group in options.groups:
        contenders = ["stock", "pyws", *(c for c in options.contenders if c != "out=" or group == "heavy")]
        results = compare(GROUPS[group], contenders, options.rounds, options.seconds)
        report(group, results, contenders)


if __name__ == "__main__":
    serve_child(measure)
    main()
