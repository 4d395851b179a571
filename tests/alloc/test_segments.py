"""The heap behind GPU memory, on made-up pointers: it must never touch them."""

import bisect
import itertools
import random
import threading

import pytest

import pyws
from pyws._alloc.segments import SegmentHeap
from tests.support import FIRST_SEED, GIB, KIB, MIB


class Source:
    """Segments lie far apart, and aligned only as RMM's are."""

    def __init__(self, limit=1 << 50):
        self.segments, self.limit, self.numbers, self.calls, self.peak = {}, limit, itertools.count(1), 0, 0

    @property
    def held(self):
        return sum(self.segments.copy().values())

    def __call__(self, size):
        if self.held + size > self.limit:
            raise MemoryError
        segment = Segment((next(self.numbers) << 40) + 256, self.segments)
        self.segments[segment.ptr] = size
        self.calls, self.peak = self.calls + 1, max(self.peak, self.held)
        return segment

    def holds(self, pointer, size):
        start = (pointer >> 40 << 40) + 256
        return pointer + size <= start + self.segments.get(start, 0)


class Segment:
    def __init__(self, ptr, segments):
        self.ptr, self.segments = ptr, segments

    def __del__(self):
        del self.segments[self.ptr]


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + 6))
def test_blocks_lie_in_held_segments_and_never_overlap(seed):
    rng, source, is_ring = random.Random(seed), Source(), seed % 3 == 0
    ring = {"policy_reset": "ENDOFBUFFER_REACHED", "initial_size": 8 * MIB} if is_ring else {}
    ws, heap, live, pointers = pyws.Workspace(**ring), SegmentHeap(source, is_ring), {}, []
    for _ in range(3000):
        if pointers and rng.random() < len(pointers) / 100:
            del live[pointers.pop(rng.randrange(len(pointers)))]
        else:
            size = 512 * int(2 ** rng.uniform(0, 18))
            lease = heap.lend(ws._pool, size)
            index = bisect.bisect(pointers, lease.pointer)
            assert index == 0 or pointers[index - 1] + live[pointers[index - 1]][1] <= lease.pointer
            assert index == len(pointers) or lease.pointer + size <= pointers[index]
            pointers.insert(index, lease.pointer)
            live[lease.pointer] = lease, size
            del lease
        if rng.random() < 0.01:
            heap.trim()
            assert heap.is_sound()
            assert source.held == heap.backed_bytes
        assert all(source.holds(pointer, live[pointer][1]) for pointer in pointers)
        assert ws.stats.live_bytes == sum(size for _, size in live.values())
    live.clear()
    heap.trim()
    assert source.held == 0


@pytest.mark.parametrize("survivor", [512, 100 * KIB, 2 * MIB])
def test_survivors_do_not_each_pin_a_large_segment(survivor):
    source, ws, kept = Source(), pyws.Workspace(), []
    heap = SegmentHeap(source, False)
    for _ in range(200):
        heap.lend(ws._pool, GIB)
        kept.append(heap.lend(ws._pool, survivor))
    assert source.peak <= 2 * GIB + 200 * survivor


@pytest.mark.parametrize("size", [512, 700 * KIB, 3 * MIB])
def test_many_blocks_take_few_segments_and_little_more_than_their_bytes(size):
    source, ws = Source(), pyws.Workspace()
    heap = SegmentHeap(source, False)
    kept = [heap.lend(ws._pool, size) for _ in range(20_000)]
    assert source.calls < 400
    assert source.held <= 1.04 * len(kept) * size + 2 * MIB


def test_a_refusal_leaves_no_mark():
    source, ws = Source(limit=MIB), pyws.Workspace()
    heap = SegmentHeap(source, False)
    with pytest.raises(MemoryError):
        heap.lend(ws._pool, 2 * MIB)
    assert (ws.stats.capacity, ws.stats.allocations, source.held) == (0, 0, 0)


def test_threads_share_a_heap_within_one_budget():
    source, ws = Source(), pyws.Workspace(max_size=8 * MIB, policy_spill="FAIL")
    heap, owners, clashes = SegmentHeap(source, False), {}, []

    def work(seed):
        rng = random.Random(seed)
        for _ in range(3000):
            if lease := heap.lend(ws._pool, rng.choice([512, MIB, 3 * MIB])):
                if owners.setdefault(lease.pointer, seed) != seed or not source.holds(lease.pointer, 512):
                    clashes.append(seed)
                if rng.random() < 0.1:
                    heap.trim()
                del owners[lease.pointer]

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    heap.trim()
    assert (clashes, source.held, ws.stats.live_bytes) == ([], 0, 0)
    assert 3 * MIB <= ws.stats.peak_bytes <= 8 * MIB
