"""Saving a run's state again and again, beside the libraries that do so. Every peer is synced to disk too."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
from disk import GIB, contest, figures_of, parse_options, row_of, size_of, sync, threads_of
from harness import MIB, in_fresh_process, print_table, race, serve_child, take_turns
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


def saving(name, path):
    """A peer writes all of a new file each time, as it must to keep the old state through a crash."""
    return LATER_SAVES[name](path) if name in LATER_SAVES else first_save(name, path)


def changed_workspace(path):
    import pyws

    ws = pyws.Workspace()
    ws.arrays.update(state_of(16, GIB // 16))
    ws.save(path)
    change(ws.arrays)
    return ws


def pause(path):
    ws, futures = changed_workspace(path), []
    figures = figures_of(lambda: futures.append(ws.save(wait=False)), needs=16 * MIB)
    futures[0].result()
    return figures


def in_place_with_h5py(path):
    import h5py

    def update():
        with h5py.File(path, "r+") as file:
            for name, rows in changes(arrays):
                file[name][rows] = arrays[name][rows]
        sync(path)

    SAVERS["h5py"]()(path, arrays := state_of(16, GIB // 16))
    change(arrays)
    return figures_of(update, needs=16 * MIB)


def after_load(path):
    import pyws

    in_fresh_process(__file__, SAVING, "pyws", path)
    ws = pyws.load(path)
    change(ws.arrays)
    return figures_of(ws.save, needs=16 * MIB)


LATER_SAVES = {
    "pyws, 1% changed": lambda path: figures_of(changed_workspace(path).save, needs=16 * MIB),
    "the same, after a load in a new process": after_load,
    "the same, the pause of wait=False": pause,
    "h5py, 1% in place, which is not atomic": in_place_with_h5py,
}


def loading(name, place):
    """From the page cache, in turns. Only pyws checks what it reads."""
    from safetensors.numpy import load_file

    from pyws import Store, load

    def one_pass(arrays):
        return sum(array.sum() for array in arrays)

    reads = {
        "np.load": lambda: one_pass([np.load(file) for file in (place / "npy").iterdir()]),
        "safetensors": lambda: one_pass(load_file(place / "safetensors").values()),
        "pyws": lambda: one_pass(load(place / "pyws").arrays.values()),
        "pyws, mmap=True": lambda: one_pass(load(place / "pyws", mmap=True).arrays.values()),
        "np.load of one": lambda: np.load(place / "npy/a7.npy")[-1],
        "store.read": lambda: Store(place / "pyws").read("a7")[-1],
        "load(only=...)": lambda: load(place / "pyws", only=["a7"]).arrays["a7"][-1],
    }
    return take_turns(reads[name.removesuffix(", one thread")])


LOADS = {
    "loading 1 GiB, and one pass": ["np.load", "safetensors", "pyws", "pyws, one thread", "pyws, mmap=True"],
    "loading one of its 16 arrays": ["np.load of one", "store.read", "load(only=...)"],
}


def race_loads(options):
    with tempfile.TemporaryDirectory(dir=options.directory) as place:
        arrays = state_of(16, GIB // 16)
        for name, save in ("npy", synced(npy()[0])), ("safetensors", SAVERS["safetensors"]()), ("pyws", workspace()):
            save(Path(place, name), arrays)
        for case, names in LOADS.items():
            contenders = {name: (["loading", name, place], threads_of(name)) for name in names}
            results = race(__file__, contenders, options.rounds * (4 if "GiB" in case else 1))
            assert np.ptp([each["result"] for each in results.values()]) < 1e-3
            rows = [
                [name, f"{each['seconds'] * 1e3:.0f}", f"{each['speed-up']:.2f}", f"{each['peak'] / MIB:.0f}"]
                for name, each in results.items()
            ]
            print_table(case, ["", "ms", "speed", "peak MiB"], rows)


def there_and_back(save, load, path):
    """The figures of a durable save, with the time and memory of a load, and the size on disk."""
    figures, back = figures_of(save, needs=GIB // 4), figures_of(load, needs=5 * GIB // 8)
    return figures | {"load": back["seconds"], "load memory": back["memory"], "size": size_of(path)}


def fields_and_counts():
    """Eight of each, of 64 MiB. No chunk or block spans two arrays, so their likeness helps nobody."""
    y, x = np.ogrid[0:6:4096j, 0:6:4096j]
    field = (np.sin(x + np.cos(y)) * np.exp(-y / 4)).astype("f4")
    counts = np.random.default_rng(0).poisson(5 * field + 5).astype("i4")
    return {f"field{n}": field * (n + 1) + n for n in range(8)} | {f"counts{n}": counts + n for n in range(8)}


ZARR_FORMS = {  # chunks and shuffles: those that give the smallest file, and the quickest
    "Zarr, tiles of 1 MiB": ((512, 512), "shuffle"),
    "Zarr, rows of 8 MiB": ((512, 4096), "bitshuffle"),
}


def compressed(name, path):
    import zarr

    import pyws

    def save_with_zarr():
        group, (chunks, shuffle) = zarr.open_group(path, mode="w"), ZARR_FORMS[name]
        codec = zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle=shuffle)
        for key, array in ws.arrays.items():
            group.create_array(key, data=array, chunks=chunks, compressors=codec)
        sync(path)

    (ws := pyws.Workspace()).arrays.update(fields_and_counts())
    if name == "pyws":
        return there_and_back(lambda: ws.save(path, compress=True), lambda: pyws.load(path), path)
    return there_and_back(save_with_zarr, lambda: [each[...] for each in zarr.open_group(path).array_values()], path)


def data_frame(name, path):
    """Four columns of floats, and two of integers."""
    import pandas as pd
    import pyarrow.feather  # noqa: F401 (outside the timing)

    import pyws

    rng, rows = np.random.default_rng(0), 10_000_000
    columns = {key: rng.random(rows) for key in "abcd"} | {key: rng.integers(1000, size=rows) for key in "ij"}
    frame = (ws := pyws.Workspace()).state["frame"] = pd.DataFrame(columns)
    if name == "pyws":
        return there_and_back(lambda: ws.save(path), lambda: pyws.load(path), path)
    save = synced(lambda path, frame: frame.to_feather(path, compression="uncompressed"))
    return there_and_back(lambda: save(path, frame), lambda: pd.read_feather(path), path)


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


SAVING = "saving 1 GiB"
CASES = {
    SAVING: (saving, [*SAVERS, *LATER_SAVES]),
    "1 GiB of fields and counts, compressed": (compressed, ["pyws", *ZARR_FORMS]),
    "a DataFrame of 10 million rows": (data_frame, ["pyws", "Feather, uncompressed"]),
    "10,000 arrays of 1 KiB": (small_arrays, [name for name in SAVERS if name != "orbax"]),
    "an attribute of 500,000 integers, saved and loaded": (large_attribute, ["json", "pyws"]),
}


def main():
    options = parse_options(__doc__)
    if re.search(options.cases, "loading"):
        race_loads(options)
    for case in filter(re.compile(options.cases).search, CASES):
        results = contest(__file__, case, CASES[case][1], options)
        header, rows = ["ms", "range", "speed", "extra MiB"], {name: row_of(each) for name, each in results.items()}
        if all("load" in each for each in results.values()):
            header = ["save ms", *header[1:], "load ms", *header[1:], "MiB on disk"]
            for name, each in results.items():
                rows[name] += [*row_of(each, "load", "load memory"), f"{each['size'] / MIB:.0f}"]
        print_table(case, ["", *header], [[name, *row] for name, row in rows.items()])


if __name__ == "__main__":
    serve_child(lambda case, name, path: (loading if case == "loading" else CASES[case][0])(name, Path(path)))
    main()
