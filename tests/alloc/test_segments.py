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
    """Segments lie far apart and in falling order, and are aligned only as RMM's are."""

    def __init__(self, limit=None):
        self.segments, self.limit, self.numbers, self.calls = {}, limit, itertools.count(1 << 20, -1), 0

    @property
    def held(self):
        return sum(self.segments.copy().values())

    def __call__(self, size):
        if self.limit and self.held + size > self.limit:
            raise MemoryError
        segment = Segment((next(self.numbers) << 33) + 256, self.segments)
        self.segments[segment.ptr] = size
        self.calls += 1
        return segment

    def holds(self, pointer, size):
        start = (pointer >> 33 << 33) + 256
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
    ws, heap, live, pointers = pyws.Workspace(**ring), SegmentHeap(source, is_ring=is_ring), {}, []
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
    heap = SegmentHeap(source)
    for _ in range(200):
        heap.lend(ws._pool, GIB)
        kept.append(heap.lend(ws._pool, survivor))
        assert source.held <= GIB + 2 * len(kept) * survivor


def test_small_blocks_share_segments():
    source, ws = Source(), pyws.Workspace()
    heap = SegmentHeap(source)
    kept = [heap.lend(ws._pool, 1536) for _ in range(20_000)]
    assert source.calls < 40
    assert source.held <= len(kept) * 1536 + 2 * MIB


@pytest.mark.parametrize("size", [256 * KIB, 4 * MIB])
def test_large_survivors_pin_only_their_own_bytes(size):
    source, ws = Source(), pyws.Workspace()
    heap = SegmentHeap(source)
    kept = [heap.lend(ws._pool, size) for _ in range(900)][::10]
    heap.rest()
    assert source.held == 90 * size
    del kept[1:]
    assert source.held == size


def test_a_heap_that_keeps_nothing_frees_each_block_as_it_dies():
    source, ws = Source(), pyws.Workspace()
    heap = SegmentHeap(source, keeps_nothing=True)
    kept = [heap.lend(ws._pool, 512) for _ in range(50)]
    while kept:
        assert len(source.segments) == len(kept)
        kept.pop(len(kept) // 2)


def test_a_refusal_leaves_no_mark():
    source, ws = Source(limit=MIB), pyws.Workspace()
    heap = SegmentHeap(source)
    with pytest.raises(MemoryError):
        heap.lend(ws._pool, 2 * MIB)
    assert (ws.stats.capacity, ws.stats.allocations, source.held) == (0, 0, 0)


def test_threads_share_a_heap_within_one_budget():
    source, ws = Source(), pyws.Workspace(max_size=8 * MIB, policy_spill="FAIL")
    heap, owners, clashes = SegmentHeap(source), {}, []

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
