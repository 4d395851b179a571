import pyws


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
