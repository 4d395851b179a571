"""Heat spreading on a ring, saved as it runs. Kill it at any moment and start it again: it ends the same."""

import sys

import numpy as np

import pyws

STEPS, SAVE_EVERY = 2000, 100

ws = pyws.load(sys.argv[1] if len(sys.argv) > 1 else "heat.pyws", missing_ok=True)
done = ws.attrs.get("step", 0)
u = ws.arrays["u"] if done else np.random.default_rng(0).random(200_000)
print(f"starting at step {done}", flush=True)

for step in range(done + 1, STEPS + 1):
    with ws:
        u = u + 0.2 * (np.roll(u, 1) + np.roll(u, -1) - 2 * u)
    if step % SAVE_EVERY == 0:
        ws.arrays["u"], ws.attrs["step"] = u, step
        ws.save()
        print(f"saved step {step}", flush=True)
