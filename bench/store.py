"""Durable saves and reads, beside the formats that a user would pick instead. Every peer is synced to disk too."""

import re
import statistics
import time
from pathlib import Path

import numpy as np
from disk import GIB, contest, figures_of, parse_options, row_of, sync, timed
from harness import MIB, print_table, serve_child

# Each format imports its library, outside the timing, and returns its save, and its quickest way to one element.


def raw():
    def save(path, arrays):
        with open(path, "wb") as file:
            for array in arrays.values():
                file.write(np.ascontiguousarray(array).data)

    return save, None


def pyws_store():
    import pyws

    open_store = pyws.open

    def save(path, arrays):
        with open_store(path, "w") as store:
            store.update(arrays)

    def read(path, name):
        with open_store(path, verify=False) as store:
            return store[name][0]

    return save, read


def checked_read(path, name):
    import pyws

    with pyws.open(path) as store:
        return store.read(name, 0)


def npy():
    def save(path, arrays):
        path.mkdir()
        for name, array in arrays.items():
            np.save(path / name, array)

    return save, lambda path, name: np.load(path / f"{name}.npy", mmap_mode="r")[0]


def npz():
    def save(path, arrays):
        with open(path, "wb") as file:
            np.savez(file, **arrays)

    def read(path, name):
        with np.load(path) as file:
            return file[name][0]

    return save, read


def safetensors():
    from safetensors import safe_open
    from safetensors.numpy import save_file

    def read(path, name):
        with safe_open(path, "np") as file:
            return file.get_slice(name)[:1][0]

    return lambda path, arrays: save_file({k: np.ascontiguousarray(a) for k, a in arrays.items()}, path), read


def hdf5():
    import h5py

    def save(path, arrays):
        with h5py.File(path, "w") as file:
            file.update(arrays)

    def read(path, name):
        with h5py.File(path) as file:
            return file[name][0]

    return save, read


def zarr_group(chunk_bytes):
    import zarr

    def save(path, arrays):
        group = zarr.open_group(path, mode="w")
        for name, array in arrays.items():
            chunks = (min(len(array), chunk_bytes // array.itemsize),)
            group.create_array(name, data=array, chunks=chunks, compressors=None)

    return save, lambda path, name: zarr.open_array(path / name, mode="r")[0]


def lmdb_file():
    import lmdb

    def save(path, arrays):
        with lmdb.open(str(path), map_size=4 * GIB, subdir=False, lock=False) as env, env.begin(write=True) as txn:
            for name, array in arrays.items():
                txn.put(name.encode(), np.ascontiguousarray(array).data)

    def read(path, name):
        with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as env, env.begin(buffers=True) as txn:
            return np.frombuffer(txn.get(name.encode()))[0]

    return save, read


ZARR_CHUNK_BYTES = MIB // 4, 8 * MIB
FORMATS = {
    "raw write": raw,
    "pyws": pyws_store,
    "np.save": npy,
    "np.savez": npz,
    "safetensors": safetensors,
    "h5py": hdf5,
    **{f"Zarr {size}": lambda size=size: zarr_group(size) for size in ZARR_CHUNK_BYTES},
    "LMDB": lmdb_file,
}
LARGE = "128 MiB in 16 arrays"
CASES = {  # arrays, bytes in each, stride
    LARGE: (16, 8 * MIB, 1),
    "64 MiB in 1,024 arrays": (1024, MIB // 16, 1),
    "1 MiB in 16 arrays": (16, MIB // 16, 1),
    "64 MiB, one strided array": (1, 64 * MIB, 2),
}


def make_arrays(case):
    count, size, stride = CASES[case]
    data = np.random.default_rng(0).random((count, size // 8 * stride))
    return {f"a{index}": row[::stride] for index, row in enumerate(data)}


def save_and_read(case, name, path):
    (save, read), arrays = FORMATS[name](), make_arrays(case)
    is_synced, nbytes = name.startswith("pyws"), sum(array.nbytes for array in arrays.values())
    figures = figures_of(lambda: (save(path, arrays), is_synced or sync(path)), needs=nbytes)
    if read:
        assert read(path, "a0") == arrays["a0"][0]
        figures["read"] = read_time(read, path)
    return figures | ({"checked read": read_time(checked_read, path)} if name == "pyws" else {})


def read_time(read, path):
    reads, end = [], time.perf_counter() + 0.1
    while time.perf_counter() < end:
        reads.append(timed(read, path, "a0"))
    return statistics.median(reads)


def small_changes(path):
    import h5py

    import pyws

    arrays, change = make_arrays(LARGE), np.ones(MIB // 8)
    pyws_store()[0](path, arrays)

    def commit_change():
        with pyws.open(path, "a") as store:
            store["change"] = change

    def append_tenth(store):
        for _ in range(100):
            for _ in range(10):
                store.append("log", change[:128].reshape(1, -1))
            store.commit()

    def change_in_hdf5():
        with h5py.File(other, "r+") as file:
            file["a0"][: len(change)] = change
        sync(other)

    hdf5()[0](other := path.with_name("other"), arrays)
    sync(other)
    in_place = statistics.median(timed(change_in_hdf5) for _ in range(21))
    commit = statistics.median(timed(commit_change) for _ in range(21))
    with pyws.open(path, "w") as store:
        store.commit()
        tenths = [timed(append_tenth, store) for _ in range(10)]
    return {"seconds": commit, "h5py": in_place, "first": tenths[0], "last": tenths[-1]}


def contenders(case):
    """Chunks that are larger than an array are all the same."""
    alike = [size for size in ZARR_CHUNK_BYTES if size >= CASES[case][1]][1:]
    return [name for name in FORMATS if name not in [f"Zarr {size}" for size in alike]]


def show(title, results, key, cell):
    """Zarr is shown with the chunks that are best for each figure."""
    columns = []
    for figures in results.values():
        column = {}
        for name in (name for name in figures if key in figures[name]):
            short = "Zarr" if name.startswith("Zarr") else name
            column[short] = min(column.get(short, figures[name]), figures[name], key=lambda each: each[key])
        columns.append(column)
    print_table(title, ["", *results], [[name, *(cell(column[name]) for column in columns)] for name in columns[0]])


def main():
    options = parse_options(__doc__)
    is_wanted = re.compile(options.cases).search
    if results := {case: contest(__file__, case, contenders(case), options) for case in filter(is_wanted, CASES)}:
        title = "A durable save: ms / speed over the raw write / extra MiB of memory"
        show(title, results, "seconds", lambda each: "{0} / {2} / {3}".format(*row_of(each)))
        show("Open and read one element: ms", results, "read", lambda each: f"{each['read'] * 1e3:.3g}")
        show(
            "The same, checked by store.read", results, "checked read", lambda each: f"{each['checked read'] * 1e3:.3g}"
        )
    if is_wanted("small changes"):
        small = contest(__file__, "small changes", ["pyws"], options)["pyws"]
        print(
            f"\nOpening a store of 128 MiB and committing 1 MiB takes {small['seconds'] * 1e3:.1f} ms.\n"
            f"h5py's update in place, which is not atomic, takes {small['h5py'] * 1e3:.1f} ms.\n"
            f"Of 10,000 appends with a commit every 10, the first tenth takes {small['first'] * 1e3:.0f} ms "
            f"and the last {small['last'] / small['first']:.2f}× that."
        )


if __name__ == "__main__":
    serve_child(
        lambda case, name, path: save_and_read(case, name, Path(path)) if case in CASES else small_changes(Path(path))
    )
    main()
