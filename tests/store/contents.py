import re

import numpy as np

import pyws
from tests.support import proc_file


def contents(store):
    arrays = {name: (array.dtype, array.shape, array.tobytes()) for name, array in store.items()}
    return arrays, dict(store.attrs)


def contents_at(path):
    with pyws.open(path) as store:
        store.verify()
        return contents(store)


def write(path, mode="a", **arrays):
    with pyws.open(path, mode) as store:
        store.update(arrays)


def ramp(length, start=0):
    return np.arange(start, start + length, dtype="i4")


def create(store):
    store.create("made", 700, "i4")[:] = ramp(700, 5)


def everything_at(path):
    """Each kept version, checked."""
    pyws.open(path).verify()
    versions = [(pyws.load(path, version=each.number), each.tags) for each in pyws.history(path)]
    return [
        (
            {k: a.tobytes() for k, a in ws.arrays.items()},
            dict(ws.attrs),
            re.sub(" at 0x\\w+", "", repr((ws.state, tags))),
        )
        for ws, tags in versions
    ]


def transferred(counter="wchar"):
    with proc_file("io").open() as counters:
        return sum(int(line.split()[1]) for line in counters if line.startswith(counter))


def damage(path, pattern):
    data = path.read_bytes()
    with open(path, "r+b") as file:
        file.seek(place := data.index(pattern))
        file.write(bytes([data[place] ^ 1]))
