import linecache
import warnings

import numpy as np

import pyws
from pyws._fusion.explanation import Log


def bits(array, zeros_are_equal=False):
    """NumPy leaves a NaN's sign and payload to chance."""
    array = np.array(array, order="C", ndmin=1)
    if array.dtype.kind == "c":
        array = array.view(array.real.dtype)
    if array.dtype.kind == "f":
        array[np.isnan(array)] = np.nan
        if zeros_are_equal:
            array[array == 0] = 0
    return array.tobytes()


def assert_same(ours, plain, zeros_are_equal=False):
    assert type(ours) is type(plain)
    if isinstance(plain, tuple | list):
        for one, other in zip(ours, plain, strict=True):
            assert_same(one, other, zeros_are_equal)
    elif isinstance(plain, np.ndarray | np.generic):
        assert (ours.dtype, ours.shape) == (plain.dtype, plain.shape)
        assert ours.strides == plain.strides or not plain.size
        assert (ours.flags.owndata, ours.flags.writeable) == (plain.flags.owndata, plain.flags.writeable)
        assert bits(ours, zeros_are_equal) == bits(plain, zeros_are_equal)
    else:
        assert ours == plain


def logged(function, *arguments, threads=2):
    """The result of a fused call, and the passes that it ran."""
    log = Log()
    return pyws.fused(function, threads=threads)._call(arguments, {}, log), log.runs


def operations_in(runs):
    return [name for run in runs for _, name in run.operations]


def check(function, *arrays, threads=2, zeros_are_equal=False):
    """Compare the result and the arguments afterwards, and return the passes."""
    plain_arguments, our_arguments = ([array.copy("K") for array in arrays] for _ in range(2))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ours, runs = logged(function, *our_arguments, threads=threads)
        assert_same((ours, our_arguments), (function(*plain_arguments), plain_arguments), zeros_are_equal)
    return runs


def defined(source, **names):
    """The namespace of a module with this text, as a notebook would hold it."""
    filename = f"<program {hash(source)}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    namespace = {"__name__": "program", "np": np, **names}
    exec(compile(source, filename, "exec"), namespace)
    return namespace


def sample(dtype, shape, seed=0):
    """Ordinary values, among which are the awkward ones of the dtype."""
    rng, dtype, size = np.random.default_rng(seed), np.dtype(dtype), int(np.prod(shape))
    if dtype.kind == "c":
        parts = sample(dtype.char.lower(), 2 * size, seed)
        return parts.view(dtype).reshape(shape)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        about = np.finfo(dtype)
        values = (rng.normal(size=size) * 10.0 ** rng.integers(-2, 3, size)).astype(dtype)
        awkward = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, about.max, about.tiny, about.smallest_subnormal]
    else:
        about = np.iinfo(dtype)
        values = rng.integers(max(about.min, -20), 20, size).astype(dtype)
        awkward = [0, 1, about.min, about.max]
    places = rng.random(size) < (0.1 if seed % 3 == 0 else 0)
    values[places] = rng.choice(np.array(awkward, dtype), places.sum())
    return values.reshape(shape)
