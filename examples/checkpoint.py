"""Noisy heat on a ring, saved as it runs. Kill it at any moment and start it again: it ends the same."""

import sys

import numpy as np

import pyws

ws = pyws.load(sys.argv[1] if len(sys.argv) > 1 else "heat.pyws", missing_ok=True)
rng = ws.state.setdefault("rng", np.random.default_rng(0))
ws.arrays.setdefault("u", np.zeros(200_000))
print(f"starting at step {ws.attrs.get('step', 0)}", flush=True)

for step in ws.steps(2000, save_every=100, keep=3, progress=False):
    u = ws.arrays["u"]
    u = u + 0.2 * (np.roll(u, 1) + np.roll(u, -1) - 2 * u)
    u[rng.integers(len(u))] += rng.normal()
    ws.arrays["u"], ws.attrs["hottest"] = u, u.max()
    if step % 200 == 199:
        print(f"finished step {step + 1}", flush=True)

for version in pyws.history(ws.path):
    print(f"version {version.number} is step {version.attrs['step']}, with {version.attrs['hottest']:.3f} at most")
