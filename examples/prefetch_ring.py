"""A thread prepares batches in a ring while the main thread consumes them."""

import queue
import threading

import numpy as np

import pyws

AHEAD = 2
# Room for the queued batches, the one being made, and the one being used.
ring = pyws.Workspace(id="batches", policy_reset="ENDOFBUFFER_REACHED", steps_number=AHEAD + 2)
batches = queue.Queue(AHEAD)


def prefetch():
    for number in range(100):
        with ring:
            batch = np.full((256, 1024), number, "f4")
        batches.put(batch)
    batches.put(None)


threading.Thread(target=prefetch).start()
number = 0
while (batch := batches.get()) is not None:
    assert (batch == number).all()  # however long it is held, the ring steps over it
    number += 1
print(f"{number} batches of 1 MiB went through {ring}")
