"""Whole programs that are hard on an allocator that keeps memory. `python programs.py NAME` runs one."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import status_bytes


def in_new_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def threads_taking_turns():
    mutex = threading.Lock()

    def job(_):
        with mutex:
            values = np.ones(5_000_000)
            (values * 2 + values).sum()

    with ThreadPoolExecutor(16) as executor:
        list(executor.map(job, range(48)))


def array_then_bytes():
    np.ones(60_000_000)
    return b"x" * 480_000_000


def many_arrays_then_bytes():
    [np.ones(20_000) for _ in range(3000)]
    return b"x" * 480_000_000


def small_arrays_then_large():
    [np.ones(2000) for _ in range(20_000)]
    return np.ones(40_000_000)


def barely_touched():
    buffers = [np.empty(250_000) for _ in range(500)]
    for buffer in buffers:
        buffer[:10] = 1


def barely_touched_after_a_loop():
    for _ in range(20):
        np.ones(250_000).sum()
    barely_touched()


def untouched_zeros():
    return [np.zeros(15_000) for _ in range(8000)]


def growing_by_resize():
    arrays = [np.empty(0), np.empty(0)]
    for length in range(100_000, 20_000_000, 100_000):
        for array in arrays:
            array.resize(length, refcheck=False)


def growing_by_concatenate():
    history, rows = np.empty(0), np.ones(500_000)
    for _ in range(40):
        history = np.concatenate([history, rows])


def every_other_freed():
    kept = [np.ones(300_000) for _ in range(200)][::2]
    return kept, [np.ones(700_000) for _ in range(40)]


def short_threads():
    for _ in range(500):
        in_new_thread(lambda: (np.ones(200_000) * 2).sum())


def a_result_from_each_thread():
    results = []
    for _ in range(10_000):
        in_new_thread(lambda: results.append(np.ones(3)))


PROGRAMS = [
    threads_taking_turns,
    array_then_bytes,
    many_arrays_then_bytes,
    small_arrays_then_large,
    barely_touched,
    barely_touched_after_a_loop,
    untouched_zeros,
    growing_by_resize,
    growing_by_concatenate,
    every_other_freed,
    short_threads,
    a_result_from_each_thread,
]

if __name__ == "__main__":
    start = time.perf_counter()
    globals()[sys.argv[1]]()
    print(json.dumps({"seconds": time.perf_counter() - start, "peak": status_bytes("VmHWM")}))
