"""CuPy in a workspace, beside CuPy's default pool. With --no-kernels, only allocating and freeing."""

import contextlib
import random
import sys

from harness import MIB, in_rounds, machine, print_table, race, serve_child, take_turns

import pyws

CONTENDERS = ("CuPy's pool", "pyws")
CALLS = 1000  # in one step


def one_size(cupy, nbytes):
    def work():
        for _ in range(CALLS):
            cupy.empty(nbytes, "u1")

    return work


def on_a_stream(cupy, nbytes):
    cupy.cuda.Stream(non_blocking=True).use()
    return one_size(cupy, nbytes)


def mixed_sizes(cupy, largest):
    """Fifty blocks are alive, and each new one replaces one of them."""
    rng, live = random.Random(0), [None] * 50
    requests = [(rng.randrange(len(live)), int(largest ** rng.uniform(0.3, 1))) for _ in range(CALLS)]

    def work():
        for place, nbytes in requests:
            live[place] = cupy.empty(nbytes, "u1")

    return work


def ten_in_a_scope(cupy, nbytes):
    def work():
        for _ in range(10):
            cupy.empty(nbytes, "u1")

    return work


def stencil(cupy, nbytes):
    u = cupy.linspace(0, 1, nbytes // 4, dtype="f4")
    return lambda: float((u + 0.2 * (cupy.roll(u, 1) + cupy.roll(u, -1) - 2 * u) * cupy.sqrt(u * u + 1)).sum())


ALLOCATING = [("one_size", size) for size in (512, MIB, 1024 * MIB)] + [
    ("on_a_stream", MIB),
    ("mixed_sizes", 64 * MIB),
    ("ten_in_a_scope", MIB),
]
COMPUTING = [("stencil", size) for size in (4096, 4 * MIB, 400 * MIB)]


def measure(name, nbytes, contender):
    import cupy

    work = globals()[name](cupy, int(nbytes))
    scope = pyws.workspace(device_id="cuda:0") if contender == "pyws" else contextlib.nullcontext()

    def step():
        with scope:
            return work() or 0

    return take_turns(step) | {"held": cupy.get_default_memory_pool().total_bytes()}


def main():
    pyws.Workspace(device_id="cuda:0")
    print(machine())
    cases = ALLOCATING + COMPUTING * ("--no-kernels" not in sys.argv)
    results = in_rounds(cases, 3, lambda case: race(__file__, {c: ((*case, c), None) for c in CONTENDERS}, 1))
    rows = [
        [name, f"{nbytes:,}", *(f"{row[c]['speed-up']:.2f} / {row[c]['held'] / MIB:.0f}" for c in CONTENDERS)]
        for (name, nbytes), row in results.items()
    ]
    print_table("Speed as a ratio / MiB taken from the driver", ["case", "bytes", *CONTENDERS], rows)


if __name__ == "__main__":
    serve_child(measure)
    main()
