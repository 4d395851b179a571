"""A hard limit on array memory: a request that is too large fails, and the service goes on."""

import numpy as np

import pyws


@pyws.scoped("requests", max_size="64MiB", policy_spill="FAIL")
def mean_distance(count):
    points = np.linspace(0, 1, count)
    return np.abs(points - points[:, None]).mean()


for count in (1000, 20_000, 1000):
    try:
        print(f"{count} points: {mean_distance(count):.4f}")
    except MemoryError as error:
        print(f"{count} points: refused. {error.__notes__[0]}")
