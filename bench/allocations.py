"""The cost of one allocation and of one scope, as steps for the harness. Run it to see the figures."""

import argparse
import contextlib
import random
import threading
from functools import partial
from itertools import repeat
from statistics import geometric_mean

import numpy as np
from harness import in_rounds, machine, print_table, race, serve_child, take_turns

CALLS = 2000  # in one step
SIZES = [64 << (2 * power) for power in range(11)]  # 64 B to 64 MiB


def scope_for(contender):
    if contender == "stock":
        return contextlib.nullcontext()
    import pyws

    if contender == "no reuse":
        pyws.get_workspace_manager().set_debug_mode("SPILL_EVERYTHING")
    return pyws.Workspace(policy_location="MMAP" if contender == "MMAP" else "RAM")


def empty_and_free(contender, nbytes):
    scope, empty, length = scope_for(contender), np.empty, int(nbytes) // 8

    def step():
        with scope:
            for _ in repeat(None, CALLS):
                empty(length)

    return step


def among_live_blocks(contender, count):
    """Blocks of mixed sizes come and go, among `count` live ones with holes between them."""
    scope, rng = scope_for(contender), random.Random(0)
    lengths = [int(2 ** rng.uniform(3, 10)) for _ in range(CALLS)]
    with scope:
        live = [np.empty(rng.choice(lengths)) for _ in range(2 * int(count))][::2]
    places = [rng.randrange(1000) * (len(live) // 1000) for _ in range(CALLS)]

    def step():
        with scope:
            for place, length in zip(places, lengths, strict=True):
                live[place] = np.empty(length)

    return step


def enter_and_leave(contender, _=None):
    import pyws

    def errstate():
        for _ in repeat(None, CALLS):
            with np.errstate(all="ignore"):
                pass

    def workspace():
        for _ in repeat(None, CALLS):
            with pyws.workspace("id"):
                pass

    pyws.workspace("id", policy_location="MMAP" if contender == "MMAP" else "RAM", replace=True)
    return errstate if contender == "stock" else workspace


def on_threads(contender, count):
    """Each thread does the same work in a workspace of its own. Without a GIL, more should take no longer."""
    steps = [empty_and_free(contender, 4096) for _ in range(int(count))]

    def step():
        threads = [threading.Thread(target=lambda own=own: [own() for _ in range(50)]) for own in steps]
        for act in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                act(thread)

    return step


STEPS = {step.__name__: step for step in (empty_and_free, among_live_blocks, enter_and_leave, on_threads)}


def speed_ratio(step, base, other, seconds=0.5, rounds=3):
    """The figures of `step(*other)` in a race with `step(*base)`."""
    contenders = {name: ((step.__name__, *arguments), None) for name, arguments in (("base", base), ("other", other))}
    return in_rounds([step.__name__], rounds, lambda _: race(__file__, contenders, seconds))[step.__name__]["other"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    ratio = partial(speed_ratio, rounds=parser.parse_args().rounds)
    print(machine())
    cases = {f"np.empty and free, {size:,} B, to stock": (empty_and_free, "stock", size, size) for size in SIZES}
    cases["100,000 live blocks, to 1,000"] = (among_live_blocks, None, 1000, 100_000)
    cases["scope, to np.errstate"] = (enter_and_leave, "stock", 0, 0)
    rows, ratios = [], []
    for title, (step, base, base_argument, argument) in cases.items():
        figures = [ratio(step, (base or place, base_argument), (place, argument)) for place in ("RAM", "MMAP")]
        rows.append([title, *(f"{each['speed-up']:.2f} ({each['seconds'] / CALLS * 1e9:.0f} ns)" for each in figures)])
        ratios.append([each["speed-up"] for each in figures])
    means = [f"{geometric_mean(column):.2f}" for column in zip(*ratios[: len(SIZES)], strict=True)]
    rows.insert(len(SIZES), ["geometric mean of those", *means])
    print_table("Throughput, as a ratio", ["", "RAM", "MMAP"], rows)
    for contender in ("stock", "RAM"):
        scaling = 2 * ratio(on_threads, (contender, 1), (contender, 2))["speed-up"]
        print(f"{contender}: two threads allocate {scaling:.2f}× as much as one.")


if __name__ == "__main__":
    serve_child(lambda step, *arguments: take_turns(STEPS[step](*arguments)) | {"result": 0})
    main()
