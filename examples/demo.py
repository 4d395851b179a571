"""A Gray-Scott reaction-diffusion simulation in plain NumPy. `make demo` runs it, unedited, under `pyws run --fuse`."""

import hashlib

import numpy as np


def laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def main(size=600, steps=500):
    v = 0.25 * (np.random.default_rng(0).random((size, size)) < 0.3)
    u = 1 - v
    for _ in range(steps):
        reaction = u * v * v
        u, v = u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u), v + 0.08 * laplacian(v) + reaction - 0.095 * v
    print(f"After {steps} steps, the fields' hash is {hashlib.sha256(u.tobytes() + v.tobytes()).hexdigest()[:16]}.")


if __name__ == "__main__":
    main()
