"""Operations that join no pass still run on pyws's threads, with NumPy's bits."""

import operator
import warnings

import numpy as np
import pytest

import pyws
from pyws._fusion.record import lone
from tests.fusion.comparing import check, logged, operations_in, sample

needs_transforms = pytest.mark.skipif(not lone.TRANSFORMS, reason="NumPy 1 has no ufuncs for its transforms")


@pytest.fixture
def lanes(monkeypatch):
    """For each run, whether its result was used."""
    verdicts, run_lanes = [], lone.run_lanes
    monkeypatch.setattr(lone, "run_lanes", lambda *arguments: verdicts.append(run_lanes(*arguments)) or verdicts[-1])
    return verdicts


@needs_transforms
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16", "i4"])
@pytest.mark.parametrize("shape", [(203, 170), (9, 4099), (19, 35, 64)])
def test_transforms(lanes, dtype, shape):
    def work(a):
        real = a.real
        return (
            *(np.fft.fft(a, axis=axis, norm="ortho") for axis in range(a.ndim)),
            np.fft.ifftn(a * 2),
            np.fft.fft2(a.T[::2]),
            np.fft.fft(a, 100),
            np.fft.ifft(a, 300),
            np.fft.irfft2(np.fft.rfft2(real)),
            np.fft.rfft(real, 77, axis=0),
        )

    check(work, sample(dtype, shape, 1))
    assert sum(lanes) >= 2


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("shape", [(203, 170), (9, 4099), (19, 35, 64)])
def test_running_totals(lanes, dtype, shape):
    def work(a):
        return [
            (np.cumsum(a + 1, axis), a.cumprod(axis=axis), np.maximum.accumulate(a, axis), np.cumsum(a.T, axis))
            for axis in range(-1, a.ndim)
        ]

    check(work, sample(dtype, shape), zeros_are_equal=True)
    assert sum(lanes) >= 9


@pytest.mark.parametrize("work", [lambda a: a.cumsum(0), lambda a: np.cumprod(a, 1), lambda a: np.fft.fft(a)])
def test_an_overflow_on_any_thread_warns_as_numpy_does(work):
    a, heard = np.ones((300, 300)), []
    a[-2:, -2:] = 1.7e308
    for function in (work, pyws.fused(work, threads=2)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function(a)
        heard.append([(str(each.message), each.filename, each.lineno) for each in caught])
    assert heard[0] == heard[1] and (heard[0] or not lone.TRANSFORMS)


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize("share", [0, 1e-5, 0.5, 0.999, 1])
@pytest.mark.parametrize("row", [(), (3,), (2, 5)])
def test_picking_by_a_mask(dtype, share, row):
    def work(a, b, mask):
        picked = a[mask]
        b[mask] = picked[::-1].copy()
        a[~mask] = b[~mask] * b[~mask]
        a[mask] = a[mask][::-1]
        return picked

    mask = np.random.default_rng(0).random((301, 203)) < share
    check(work, *(sample(dtype, mask.shape + row, seed) for seed in (1, 2)), (mask * np.uint8(7)).view(bool))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize("run", [1, 7, 64, 150])
def test_masks_made_of_runs_and_of_any_true_byte(dtype, run):
    def work(a, b, mask):
        chosen, picked = np.where(mask, a, b), a[mask]
        a[mask] = b[mask]
        b[mask] = 5
        return chosen, picked, np.where(mask, a[::-1], 1)

    rng, size = np.random.default_rng(run), 30_011
    mask = np.repeat(rng.random(size) < 0.5, run)[:size] * rng.choice(np.uint8([1, 2, 127, 128, 255]), size)
    assert check(work, sample(dtype, size, 1), sample(dtype, size, 2), mask.view(bool))


@pytest.mark.parametrize("row", [(), (1,), (3,), (2, 5)])
@pytest.mark.parametrize("shape", [(50_000,), (250, 200), (5,)])
def test_picking_by_indices(row, shape):
    indices = np.random.default_rng(0).integers(-9000, 9000, shape)
    check(lambda a, at: (a * 2)[at], sample("f8", (9000, *row)), indices)


def test_picking_that_does_not_fit_raises_numpys_error_and_writes_nothing(x):
    def store(a, mask, values):
        a[mask] = values

    before = x.copy()
    with pytest.raises(IndexError, match="index 250000 is out of bounds"):
        pyws.fused(lambda a, at: a[at])(x, np.arange(1, len(x) + 1))
    with pytest.raises(ValueError, match="cannot assign 250000 input values"):
        pyws.fused(store)(x, x > 0, np.ones(len(x)))
    assert x.tobytes() == before.tobytes()


def test_a_copy_under_one_mask_joins_the_pass(x):
    def work(a):
        mask, doubled, result = a > 0, a * 2, a + 1
        result[mask] = doubled[mask]
        return result

    (run,) = check(work, x)
    assert len(run.pass_.pieces[0].writes) == 1


def test_a_copy_under_one_mask_reads_before_it_writes(x):
    def work(a, mask):
        later, earlier = a[1:], a[:-1]
        later[mask] = earlier[mask]

    assert check(work, x, x[1:] > 0)


class Labelled:
    """It passes operators and ufuncs on, as xarray and pandas do."""

    def __init__(self, values):
        self.values = values

    def combined(self, how, other):
        return Labelled(how(self.values, getattr(other, "values", other)))

    def __mul__(self, other):
        return self.combined(operator.mul, other)

    def __array_ufunc__(self, ufunc, method, *inputs):
        return Labelled(ufunc(*[each.values for each in inputs])) if ufunc is np.exp else NotImplemented


def test_a_wrappers_operators_and_ufuncs_are_followed(x):
    def work(a):
        return np.exp(Labelled(Labelled(a)) * 2).values.values

    assert operations_in(check(work, x)) == ["multiply", "exp"]


def test_a_wrapper_that_declines_a_ufunc_gives_numpys_error(x):
    def work(a):
        return np.add(a, 1)

    wrapper, errors = Labelled(x), []
    for call in (work, lambda a: logged(work, a)):
        with pytest.raises(TypeError) as caught:
            call(wrapper)
        errors.append(str(caught.value))
    assert errors[0] == errors[1]
