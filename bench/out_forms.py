"""Three workloads rewritten by hand with `out=`, in the same order of operations: what an allocator can hope for."""

from functools import partial

import numpy as np


def option_prices(n):
    rng = np.random.default_rng(0)
    spot, strike, years = (rng.uniform(lo, hi, n).astype("f4") for lo, hi in ((10, 50), (10, 50), (1, 2)))
    d1, d2, t = (np.empty(n, "f4") for _ in range(3))

    def cdf(x):
        """In place, with `t` as scratch."""
        np.multiply(x, 0.044715, out=t)
        np.multiply(t, x, out=t)
        np.multiply(t, x, out=t)
        x += t
        x *= 0.7978845608
        np.tanh(x, out=x)
        x += 1
        x *= 0.5

    def step():
        spread = np.multiply(np.sqrt(years, out=d2), 0.2, out=d2)
        np.log(np.divide(spot, strike, out=d1), out=d1)
        np.add(d1, np.multiply(years, 0.07, out=t), out=d1)
        np.divide(d1, spread, out=d1)
        np.subtract(d1, spread, out=d2)
        cdf(d1)
        np.multiply(d1, spot, out=d1)
        cdf(d2)
        np.exp(np.multiply(years, -0.05, out=t), out=t)
        np.multiply(np.multiply(t, strike, out=t), d2, out=t)
        return float(np.subtract(d1, t, out=d1).sum())

    return step


def adam_update(n):
    rng = np.random.default_rng(0)
    weights, grad, mean, var = (rng.random(n, dtype="f4") for _ in range(4))
    m, s, t = (np.empty(n, "f4") for _ in range(3))

    def step():
        np.add(np.multiply(mean, 0.9, out=m), np.multiply(grad, 0.1, out=t), out=m)
        np.multiply(np.multiply(grad, 0.001, out=t), grad, out=t)
        np.add(np.multiply(var, 0.999, out=s), t, out=s)
        np.multiply(np.divide(m, 0.1, out=m), 1e-3, out=m)
        np.add(np.sqrt(np.divide(s, 0.001, out=s), out=s), 1e-8, out=s)
        return float(np.subtract(weights, np.divide(m, s, out=m), out=m)[0])

    return step


def n_body(n):
    rng = np.random.default_rng(0)
    x, y, z, mass = (rng.random(n) for _ in range(4))
    dx, dy, dz, r2, t = (np.empty((n, n)) for _ in range(5))

    def step():
        for position, distance in ((x, dx), (y, dy), (z, dz)):
            np.subtract(position, position[:, None], out=distance)
        np.multiply(dx, dx, out=r2)
        np.add(r2, np.multiply(dy, dy, out=t), out=r2)
        np.add(r2, np.multiply(dz, dz, out=t), out=r2)
        np.add(r2, 1e-3, out=r2)
        pull = np.divide(1, np.multiply(r2, np.sqrt(r2, out=t), out=t), out=t)
        fx, fy, fz = (np.multiply(distance, pull, out=distance) @ mass for distance in (dx, dy, dz))
        return float((fx + fy + fz)[0])

    return step


OUT_FORMS = {
    "option_prices_4MB": partial(option_prices, 1_000_000),
    "adam_update_1MB": partial(adam_update, 250_000),
    "n_body_2MB": partial(n_body, 500),
}
