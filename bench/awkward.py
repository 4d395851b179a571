"""Loops that are hard on an arena: sizes that never repeat, zeros of middling size, and many survivors."""

import itertools
from functools import partial

import numpy as np


def growing_sizes():
    """Each step is 64 steps that grow by 1%, then it starts again."""
    data = np.random.default_rng(0).random(1_000_000)

    def step():
        return float(sum((np.sqrt(data[:n] * 2 + 1) - data[:n])[0] for n in np.geomspace(5e5, 1e6, 64).astype(int)))

    return step


def growing_history():
    """A survivor that is copied into a longer one, again and again."""
    rows = np.ones(20_000)

    def step():
        history = rows
        for _ in range(100):
            history = np.concatenate([history, rows])
        return float(history[-1])

    return step


def random_sizes():
    rng = np.random.default_rng(0)
    data = rng.random(2_000_000)
    sizes = np.exp(rng.uniform(np.log(100), np.log(data.size), 60)).astype(int)

    def step():
        kept = [None] * 5
        for slot, n in zip(itertools.cycle(range(5)), sizes):
            kept[slot] = data[:n] * data[:n] + np.abs(data[:n])
        return float(kept[0][0])

    return step


def dense_zeros(n):
    data = np.random.default_rng(0).random(n)

    def step():
        total = np.zeros(n)
        total += data
        return float(total[1])

    return step


def scattered_zeros(n):
    places = np.random.default_rng(0).integers(0, n, 20)

    def step():
        counts = np.zeros(n)
        counts[places] += 1
        return float(counts[places].sum())

    return step


def mixed_zeros(n):
    """Two zeros of one size, of which only one gets filled."""
    dense, scattered = dense_zeros(n), scattered_zeros(n)
    return lambda: dense() + scattered()


def small_survivors():
    row = np.arange(20.0)

    def step():
        rows = [row * i for i in range(100_000)]
        return float(rows[-1][1])

    return step


AWKWARD = {
    "growing_sizes": growing_sizes,
    "growing_history": growing_history,
    "random_sizes": random_sizes,
    "dense_zeros_400KB": partial(dense_zeros, 50_000),
    "dense_zeros_8MB": partial(dense_zeros, 1_000_000),
    "dense_zeros_64MB": partial(dense_zeros, 8_000_000),
    "scattered_zeros_1MB": partial(scattered_zeros, 125_000),
    "scattered_zeros_16MB": partial(scattered_zeros, 2_000_000),
    "mixed_zeros_8MB": partial(mixed_zeros, 1_000_000),
    "small_survivors": small_survivors,
}
