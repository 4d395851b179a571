"""Codecs for masked arrays, random generators and SciPy's sparse arrays."""

import functools
import random
from typing import Any

import numpy as np

from pyws._store.state.codec import Codec, Fields, refuse_other_attributes, solid, typed

LARGEST_ENTROPY_POOL = 1024  # mixing one takes the square of its size
LARGEST_EMPTY_RECORD = 1 << 16

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_SPARSE_STORED_AS = {"lil": "csr", "dok": "coo"}
_MASKED_ATTRIBUTES = set("_mask _sharedmask _hardmask _fill_value _baseclass _optinfo _basedict _isfield".split())


def _masked_fields(value: Any) -> Fields:
    refuse_other_attributes(value, _MASKED_ATTRIBUTES)
    if type(value.data) is not np.ndarray:
        raise TypeError(f"its data is a {type(value.data).__name__}")
    mask = value._mask if isinstance(value._mask, np.ndarray) else None
    # Reading the public `fill_value` would set it.
    return {"data": value.data, "mask": mask, "fill_value": value._fill_value, "hard_mask": value.hardmask}


def _masked(data: Any, mask: Any, fill_value: Any, hard_mask: Any) -> Any:
    fitting = typed(data, np.ndarray).shape, np.ma.make_mask_descr(data.dtype)
    if mask is not None and (typed(mask, np.ndarray).shape, mask.dtype) != fitting:
        raise ValueError("a mask does not fit its data")
    if data.dtype.names is not None:  # for records, NumPy first makes a mask of its own
        if solid(data).itemsize > max(data.nbytes, LARGEST_EMPTY_RECORD):  # and a record as the fill value
            raise ValueError("it is empty, and its records are too large")
        solid(mask)
    masked: Any = np.ma.MaskedArray(data, hard_mask=typed(hard_mask, bool))
    masked._mask = np.ma.nomask if mask is None else mask
    masked._fill_value = None if fill_value is None else np.asarray(fill_value)  # the default may not fit the dtype
    return masked


def _random(state: Any) -> random.Random:
    (generator := random.Random()).setstate(state)
    return generator


def _seed_sequence(**fields: Any) -> Any:
    if typed(fields["pool_size"], int) > LARGEST_ENTROPY_POOL:
        raise ValueError(f"its pool has more than {LARGEST_ENTROPY_POOL} words")
    words = sum(len(repr(np.asarray(fields[name], object).tolist())) for name in ("entropy", "spawn_key")) // 10
    if words > 4 * LARGEST_ENTROPY_POOL:
        raise ValueError("its entropy is too long")
    return np.random.SeedSequence(**fields)


def _bit_generator(state: Any, seed: Any) -> Any:
    # NumPy indexes its buffers with these two unchecked.
    is_in_range = 0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4
    if state["bit_generator"] not in _BIT_GENERATORS or not is_in_range:
        raise ValueError("the state of a random generator is of an unknown kind, or out of range")
    if seed is not None and not isinstance(seed, np.random.bit_generator.ISeedSequence):
        raise TypeError("a seed is no SeedSequence")
    generator = getattr(np.random, state["bit_generator"])(seed)
    generator.state = state
    return generator


def _random_state(state: Any, bit_generator: Any = None) -> Any:
    """Its bit generator is stored as well, since a `Generator` may share it. Format 2 has only the state."""
    checked = _bit_generator(state, None)
    legacy = np.random.RandomState(checked if bit_generator is None else typed(bit_generator, type(checked)))
    if bit_generator is None or state["has_gauss"]:
        legacy.set_state(state)
    return legacy


def _sparse_fields(value: Any) -> Fields:
    known = "_shape shape maxprint data indices indptr coords row col offsets rows dtype _dict has_canonical_format"
    refuse_other_attributes(value, {*known.split(), "_has_sorted_indices", "_has_canonical_format"})
    stored = value.asformat(_SPARSE_STORED_AS.get(value.format, value.format))
    fields = {"shape": tuple(map(int, value.shape)), "data": stored.data}
    if stored.format == "coo":
        indices = list(stored.coords) if hasattr(stored, "coords") else [stored.row, stored.col]
        return fields | {"indices": indices, "is_canonical": bool(stored.has_canonical_format)}
    return fields | {"indices": [stored.offsets] if stored.format == "dia" else [stored.indices, stored.indptr]}


def _sparse(layout: str, flavour: str, shape: Any, data: Any, indices: Any, is_canonical: Any = False) -> Any:
    import scipy.sparse

    stored_as, indices = _SPARSE_STORED_AS.get(layout, layout), [solid(each) for each in typed(indices, list)]
    is_typed = all(each.dtype in (np.int32, np.int64) and each.ndim == 1 for each in indices)
    if not is_typed or len(indices) != {"coo": len(typed(shape, tuple)), "dia": 1}.get(stored_as, 2):
        raise ValueError("a sparse array has the wrong indices")
    arrays = (solid(data), tuple(indices)) if stored_as == "coo" else (solid(data), *indices)
    matrix = getattr(scipy.sparse, f"{stored_as}_{flavour}")(arrays, shape=shape)
    if hasattr(matrix, "check_format"):  # SciPy's compiled code trusts the indices
        matrix.check_format(full_check=True)
        if (np.diff(matrix.indptr) < 0).any():  # which it skips if the last is 0
            raise ValueError("a sparse array has the wrong indices")
    # SciPy narrows the indices where it can, and copies a small view of a large array.
    if stored_as == "coo":
        matrix.has_canonical_format = typed(is_canonical, bool)
        vars(matrix).update(
            {"coords": tuple(indices)} if hasattr(matrix, "coords") else {"row": indices[0], "col": indices[1]}
        )
    elif stored_as == "dia":
        matrix.offsets = indices[0]
    else:
        matrix.data, matrix.indices, matrix.indptr = data, indices[0], indices[1]
    return matrix.asformat(layout)


CODECS = {
    "MaskedArray": Codec("numpy", _masked_fields, _masked, ("data", "mask")),
    "Random": Codec("random", lambda value: {"state": value.getstate()}, _random),
    "SeedSequence": Codec("numpy", lambda value: dict(value.state), _seed_sequence),
    "Generator": Codec(
        "numpy",
        lambda value: {"bit_generator": value.bit_generator},
        lambda bit_generator: np.random.Generator(typed(bit_generator, np.random.BitGenerator)),
    ),
    "RandomState": Codec(
        "numpy",
        lambda value: {"state": value.get_state(legacy=False), "bit_generator": value._bit_generator},
        _random_state,
    ),
    **{
        name: Codec("numpy", lambda value: {"state": value.state, "seed": value.seed_seq}, _bit_generator)
        for name in _BIT_GENERATORS
    },
    **{
        f"{layout}_{flavour}": Codec("scipy", _sparse_fields, functools.partial(_sparse, layout, flavour))
        for layout in ("csr", "csc", "bsr", "coo", "dia", "lil", "dok")
        for flavour in ("array", "matrix")
    },
}
