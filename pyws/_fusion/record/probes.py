"""Asks this NumPy, on this processor, what its documentation leaves open."""

import functools
import itertools
from enum import Enum
from typing import Any

import numpy as np

from pyws._fusion.backends.kernels import run_inner_loop
from pyws._fusion.backends.loop import Operation

Array = np.ndarray[Any, Any]
_SAMPLES = 2048
_CUTS = [0, *itertools.accumulate([1, 3] * 40)]


class Dependence(Enum):
    """What a loop's bits depend on, beside its operands' values."""

    NONE = 0
    STRIDES = 1
    POSITION = 2


def same_bits(one: Array, other: Array) -> bool:
    return one.tobytes() == other.tobytes() or (one.dtype.kind in "fc" and np.array_equal(one, other, equal_nan=True))


def _samples(dtype: np.dtype[Any], seed: int) -> Array:
    values = np.arange(2.0 * _SAMPLES) * (0.6180339887498949 + seed / 7) % 1 * np.resize([1, 1, 7, 1, -3], 2 * _SAMPLES)
    return np.array(values.view("c16") if dtype.kind == "c" else values[:_SAMPLES], dtype)


@np.errstate(all="ignore")
def dependence(operation: Operation, dtypes: tuple[np.dtype[Any], ...]) -> Dependence:
    inputs = [_samples(dtype, seed) for seed, dtype in enumerate(dtypes[:-1])]

    def run(operands: list[Array], step: int = 1) -> Array:
        output = np.empty(len(operands[0]) * step + 16, dtypes[-1])[8:-8:step]
        run_inner_loop(operation.function, operation.data, [*operands, output])
        return output

    usual = run(inputs)
    short = [run([each[start:stop] for each in inputs]) for start, stop in itertools.pairwise(_CUTS)]
    if not same_bits(np.concatenate(short), usual[: _CUTS[-1]]):
        return Dependence.POSITION
    tries = [(run(inputs, 2), usual)]
    for place, each in enumerate(inputs):
        before, after, repeated = inputs[:place], inputs[place + 1 :], np.broadcast_to(each[1], each.shape)
        tries.append((run([*before, each.repeat(2)[::2], *after]), usual))
        tries.append((run([*before, repeated, *after]), run([*before, repeated.copy(), *after])))
        if each.dtype == usual.dtype:
            own = each.copy()
            run_inner_loop(operation.function, operation.data, [*before, own, *after, own])
            if not same_bits(own, usual):
                return Dependence.POSITION
    return Dependence.NONE if all(same_bits(*pair) for pair in tries) else Dependence.STRIDES


@functools.cache
def _sums_past_its_buffer() -> bool:
    """Whether NumPy makes one pairwise sum of a long array, and not one for each bufferful."""
    values = np.sin(np.arange(60_000, dtype="f4")) * np.arange(60_000, dtype="f4")
    halves = [(values[:count], count // 16 * 8) for count in range(40_000, 60_000, 2503)]
    usual = np.setbufsize(8192)
    try:
        return all(whole.sum() == whole[:half].sum() + whole[half:].sum() for whole, half in halves)
    finally:
        np.setbufsize(usual)


def sums_pairwise(length: int) -> bool:
    return _sums_past_its_buffer() or length <= np.getbufsize()


@functools.cache
def conjugate_of_real_is_itself() -> bool:
    array = np.zeros(1)
    return array.conj() is array
