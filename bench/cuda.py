"""CuPy loops in a workspace, beside CuPy's default pool."""

import contextlib

from harness import MIB, in_rounds, machine, print_table, race, serve_child, take_turns

import pyws

CONTENDERS = ("CuPy's pool", "pyws")
LENGTHS = (1000, 1_000_000, 100_000_000)


def measure(length, contender):
    import cupy

    u = cupy.linspace(0, 1, int(length), dtype="f4")
    scope = pyws.workspace(device_id="cuda:0") if contender == "pyws" else contextlib.nullcontext()
    cupy.get_default_memory_pool().free_all_blocks()

    def step():
        with scope:
            return float((u + 0.2 * (cupy.roll(u, 1) + cupy.roll(u, -1) - 2 * u) * cupy.sqrt(u * u + 1)).sum())

    figures = take_turns(step)
    in_workspace = scope.stats.resident_bytes if contender == "pyws" else 0
    return figures | {"held": cupy.get_default_memory_pool().total_bytes() + in_workspace}


def main():
    try:
        pyws.Workspace(device_id="cuda:0")
    except pyws.DeviceError as error:
        print(f"Skipped: {error}")
        return
    print(machine())
    results = in_rounds(LENGTHS, 3, lambda n: race(__file__, {c: ((n, c), None) for c in CONTENDERS}, 2))
    rows = [
        [f"{length:,}", *(f"{row[c]['speed-up']:.2f} / {row[c]['held'] / MIB:.0f}" for c in CONTENDERS)]
        for length, row in results.items()
    ]
    print_table("Speed as a ratio / MiB of GPU memory held", ["elements", *CONTENDERS], rows)


if __name__ == "__main__":
    serve_child(measure)
    main()
