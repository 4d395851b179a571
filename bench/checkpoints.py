"""Saving a run's state again and again, beside the libraries that do so. Every peer is synced to disk too."""

import json
import re
from pathlib import Path

import numpy as np
from disk import GIB, contest, figures_of, parse_options, row_of, sync
from harness import MIB, in_fresh_process, print_table, serve_child
from store import hdf5, npy, raw, safetensors

CHANGED_PLACES = 4


def synced(save):
    def save_and_sync(path, arrays):
        save(path, arrays)
        sync(path)

    return save_and_sync


def workspace():
    import pyws

    ws = pyws.Workspace()
    ws.arrays.clear()  # which imports the store

    def save(path, arrays):
        ws.arrays.update(arrays)
        ws.save(path)

    return save


def joblib_dump():
    import joblib

    return synced(lambda path, arrays: joblib.dump(arrays, path))


def orbax():
    import orbax.checkpoint as ocp

    checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_compression=False))
    return synced(lambda path, arrays: checkpointer.save(path.absolute(), arrays, force=True))


SAVERS = {
    "raw write": lambda: synced(raw()[0]),
    "pyws": workspace,
    "h5py": lambda: synced(hdf5()[0]),
    "joblib": joblib_dump,
    "safetensors": lambda: synced(safetensors()[0]),
    "orbax": orbax,
}


def state_of(count, nbytes):
    rng = np.random.default_rng(0)
    return {f"a{index}": rng.random(nbytes // 8) for index in range(count)}


def changes(arrays):
    """A hundredth of the state, as four ranges. The same share in scattered elements would touch every block."""
    length = GIB // 8 // 100 // CHANGED_PLACES
    return [(name, slice(12_345, 12_345 + length)) for name in list(arrays)[:: len(arrays) // CHANGED_PLACES]]


def change(arrays):
    for name, rows in changes(arrays):
        arrays[name][rows] += 1


def first_save(name, path):
    return figures_of(SAVERS[name](), path, state_of(16, GIB // 16))


def small_arrays(name, path):
    return figures_of(SAVERS[name](), path, state_of(10_000, 1024), needs=16 * MIB)


def second_save(name, path):
    """A peer writes a new file, as it must to keep the old state through a crash."""
    if name in OTHER_WAYS:
        return OTHER_WAYS[name](path)
    save, arrays = SAVERS[name](), state_of(16, GIB // 16)
    save(path, arrays)
    change(arrays)
    return figures_of(save, path if name == "pyws" else path.with_name("second"), arrays)


def in_place_with_h5py(path):
    import h5py

    def update():
        with h5py.File(path, "r+") as file:
            for name, rows in changes(arrays):
                file[name][rows] = arrays[name][rows]
        sync(path)

    SAVERS["h5py"]()(path, arrays := state_of(16, GIB // 16))
    change(arrays)
    return figures_of(update)


def after_load(path):
    import pyws

    in_fresh_process(__file__, FIRST_SAVE, "pyws", path)
    ws = pyws.load(path)
    change(ws.arrays)
    return figures_of(ws.save)


OTHER_WAYS = {
    "pyws, after a load in a new process": after_load,
    "h5py in place, which is not atomic": in_place_with_h5py,
}


def load_and_sum(name, path):
    """From the page cache. Only pyws checks what it reads."""
    from safetensors.numpy import load_file

    import pyws

    def read():
        if name == "np.load":
            arrays = [np.load(file) for file in path.iterdir()]
        elif name == "safetensors":
            arrays = load_file(path).values()
        else:
            arrays = pyws.load(path, mmap="mmap" in name).arrays.values()
        assert sum(array.sum() for array in arrays) > 0

    save = {"np.load": npy()[0], "safetensors": safetensors()[0]}.get(name) or workspace()
    save(path, state_of(16, GIB // 16))
    del save
    sync(path)
    return figures_of(read)


def pause(name, path):
    from xxhash import xxh3_128_digest

    import pyws

    ws = pyws.Workspace()
    ws.arrays.update(state_of(16, GIB // 16))
    ws.save(path)
    change(ws.arrays)
    if name == "hash":
        return figures_of(lambda: [xxh3_128_digest(array) for array in ws.arrays.values()])
    futures = []
    figures = figures_of(lambda: futures.append(ws.save(wait=False)))
    futures[0].result()
    return figures


def large_attribute(name, path):
    import pyws

    ws, numbers = pyws.Workspace(), list(range(500_000))
    ws.attrs.clear()

    def with_json():
        path.write_text(json.dumps(numbers))
        sync(path)
        json.loads(path.read_text())

    def with_pyws():
        ws.attrs["numbers"] = numbers
        ws.save(path)
        pyws.load(path)

    return figures_of(with_json if name == "json" else with_pyws, needs=16 * MIB)


FIRST_SAVE = "the first save of 1 GiB"
CASES = {
    FIRST_SAVE: (first_save, list(SAVERS)),
    "the next, with 1% changed": (second_save, [*SAVERS, *OTHER_WAYS]),
    "loading it, and one pass": (load_and_sum, ["np.load", "safetensors", "pyws", "pyws, one thread", "pyws, mmap"]),
    "the pause of wait=False, with 1% changed": (pause, ["hash", "pyws"]),
    "10,000 arrays of 1 KiB": (small_arrays, list(SAVERS)),
    "an attribute of 500,000 integers, saved and loaded": (large_attribute, ["json", "pyws"]),
}


def main():
    options = parse_options(__doc__)
    for case in filter(re.compile(options.cases).search, CASES):
        results = contest(__file__, case, CASES[case][1], options)
        rows = [[name, *row_of(each), f"{each['written'] / MIB:.1f}"] for name, each in results.items()]
        print_table(case, ["", "ms", "range", "speed", "extra MiB of memory", "MiB written"], rows)


if __name__ == "__main__":
    serve_child(lambda case, name, path: CASES[case][0](name, Path(path)))
    main()
