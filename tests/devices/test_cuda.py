"""Tests that take `cupy` run on a GPU or a simulated one, with `driver` only on that, and with `real` never."""

import asyncio
import gc
import itertools
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import pyws
from pyws._system import clock
from tests.devices.values import copyable, overwrite
from tests.support import GIB, MIB, on_thread


def on_gpu(**fields):
    return pyws.Workspace(device_id="cuda:0", **fields)


def copies(driver):
    return {kind: count for kind, count in driver.calls.items() if kind in ("up", "down", "peer")}


def test_cupy_allocates_from_the_workspace_only_inside_the_scope(cupy):
    own, ws = cupy.cuda.get_allocator(), on_gpu()
    with ws:
        inside = cupy.zeros(1000)
        with pyws.scope_out():
            assert not pyws.is_attached(cupy.zeros(1000))
        with on_gpu(policy_mirroring="HOST_ONLY") as host_only:
            assert (pyws.workspace_of(cupy.zeros(9)), pyws.workspace_of(np.zeros(9))) == (None, host_only)
        assert not pyws.is_attached(pyws.detach(copyable(inside)))
    assert (pyws.workspace_of(inside), ws.stats.live_bytes) == (ws, 8192)
    assert cupy.cuda.get_allocator() == own


def test_blocks_are_reused_but_never_while_they_live(cupy):
    ws, kept, places = on_gpu(), [], set()
    for number in range(20):
        with ws:
            places.add(cupy.empty(4 * MIB, "u1").data.ptr)
            kept.append(cupy.empty(100))
            overwrite(kept[-1], number)
    ws.destroy()
    assert len(places) <= 2
    assert [set(array.tolist()) for array in kept] == [{number} for number in range(20)]
    on_thread(kept.clear)
    assert ws.stats.resident_bytes == 0


def test_the_policies_hold_on_the_gpu(cupy, manager):
    with on_gpu(max_size=MIB, policy_spill="FAIL"):
        with pytest.raises(pyws.OutOfMemoryError, match=f"{2 * MIB} bytes.*{MIB} bytes"):
            cupy.empty(2 * MIB, "u1")
        assert pyws.is_attached(cupy.empty(MIB, "u1"))
    with on_gpu(initial_size=MIB, policy_spill="EXTERNAL") as ws:
        assert not pyws.is_attached(cupy.empty(2 * MIB, "u1"))
        manager.set_debug_mode("POISON")
        assert np.isnan(cupy.empty(3).tolist()).all()
    assert (ws.stats.spilled_bytes, ws.stats.live_bytes) == (2 * MIB, 0)
    ring = on_gpu(policy_reset="ENDOFBUFFER_REACHED", policy_allocation="STRICT", initial_size=MIB, steps_number=4)
    places = [ring(cupy.empty)(MIB, "u1").data.ptr for _ in range(8)]
    assert [(place - places[0]) // MIB for place in places] == [0, 1, 2, 3] * 2


def test_an_impossible_request_leaves_the_workspace_usable(cupy):
    with on_gpu() as ws:
        with pytest.raises(pyws.OutOfMemoryError, match="cuda:0") as caught:
            cupy.empty(4096 * GIB, "u1")
        assert isinstance(caught.value, cupy.cuda.memory.OutOfMemoryError)
        assert pyws.is_attached(cupy.empty(1))
    assert ws.stats.capacity < MIB


def test_a_loop_asks_its_allocator_for_nothing_once_it_is_warm(cupy):
    ws, asked, own = on_gpu(), [], cupy.cuda.get_allocator()

    def counting(size):
        asked.append(size)
        return own(size)

    def step():
        with ws:
            return len([cupy.empty(size, "u1") for size in (100, 70_000, 3 * MIB, 50 * MIB, 50 * MIB)])

    with cupy.cuda.using_allocator(counting):
        for _ in range(3):
            step()
        assert sum(asked) > 103 * MIB
        asked.clear()
        for _ in range(20):
            step()
    assert asked == []


def test_trim_gives_idle_memory_back_to_its_allocator(cupy, driver):
    before, ws = driver.held[0], on_gpu()
    with cupy.cuda.using_allocator(None):
        for _ in range(3):
            ws(cupy.empty)(64 * MIB, "u1")
    assert ws.stats.resident_bytes == driver.held[0] - before == 64 * MIB
    ws.trim()
    assert ws.stats.resident_bytes == driver.held[0] - before == 0


def test_a_spike_goes_back_by_itself_within_a_scope(cupy):
    pool, period = cupy.get_default_memory_pool(), clock.set_period(0.02)
    try:
        with on_gpu():
            for _ in range(3):
                cupy.empty(64 * MIB, "u1")
            deadline = time.monotonic() + 30
            while pool.used_bytes() > MIB and time.monotonic() < deadline:
                cupy.empty(1)
            assert pool.used_bytes() <= MIB
    finally:
        clock.set_period(period)


def test_code_outside_a_scope_has_all_of_cupys_pool(cupy):
    pool, ws = cupy.get_default_memory_pool(), on_gpu()
    pool.set_limit(size=100 * MIB)
    try:
        for _ in range(4):
            with ws:
                for _ in range(3):
                    cupy.empty(60 * MIB, "u1")
                with pyws.scope_out():
                    cupy.empty(60 * MIB, "u1")
                survivor = cupy.empty(60 * MIB, "u1")
            del survivor
            assert pool.used_bytes() == 0
            cupy.empty(60 * MIB, "u1")
    finally:
        pool.set_limit(size=0)


def test_a_ring_holds_its_length_once_however_many_streams_use_it(cupy):
    streams = [cupy.cuda.Stream() for _ in range(8)]
    with on_gpu(policy_reset="ENDOFBUFFER_REACHED", policy_allocation="STRICT", initial_size=16 * MIB):
        for stream in streams:
            with stream:
                cupy.empty(MIB, "u1")
        assert cupy.get_default_memory_pool().total_bytes() == (32 + 7) * MIB


def test_short_lived_streams_do_not_pile_up(cupy):
    with on_gpu():
        streams = weakref.WeakSet()
        for _ in range(2000):
            with cupy.cuda.Stream() as stream:
                streams.add(stream)
                cupy.empty(1)
        assert len(streams) < 50
        assert cupy.get_default_memory_pool().total_bytes() < MIB


@pytest.mark.parametrize("per_thread", [False, True])
def test_a_stream_ordered_allocator_can_free_on_the_blocks_own_stream(cupy, per_thread):
    ws, own, freed_safely = on_gpu(), cupy.cuda.get_allocator(), []

    class Allocator:
        __hash__ = None

        def __call__(self, size):
            stream, thread, inner = weakref.ref(cupy.cuda.get_current_stream()), threading.get_ident(), own(size)
            owner = Allocator()
            owner.inner = inner
            weakref.finalize(
                owner, lambda: freed_safely.append(threading.get_ident() == thread if per_thread else bool(stream()))
            )
            return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(inner.ptr, size, owner, 0), 0)

    def work():
        with cupy.cuda.using_allocator(Allocator()), ws, cupy.cuda.Stream(ptds=per_thread):
            assert pyws.is_attached(cupy.empty(1000))

    on_thread(work)
    ws.trim()
    assert freed_safely == [True]


def test_a_scope_inside_another_allocators_block_is_served(cupy, driver):
    with on_gpu(), cupy.cuda.using_allocator(cupy.cuda.malloc_managed), on_gpu() as inner:
        assert pyws.workspace_of(cupy.empty(1000)) is inner
        assert driver.calls == {"managed": 1}


def test_an_interrupt_on_the_way_in_or_out_leaves_cupys_allocator_as_it_was(cupy):
    ws, own = on_gpu(), cupy.cuda.get_allocator()
    for point in itertools.count():
        events = itertools.count()

        def interrupt(frame, event, argument, point=point, events=events):
            # Python looks for signals as a function starts, and when a compiled one returns.
            if event in ("call", "c_return") and frame.f_code.co_filename != __file__ and next(events) == point:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            with ws:
                pass
            break
        except KeyboardInterrupt:
            assert cupy.cuda.get_allocator() == own
        finally:
            sys.setprofile(None)
        assert pyws.workspace_of(ws(cupy.empty)(1)) is ws
    assert point > 4


def test_the_limit_of_cupys_pool_holds(cupy):
    pool = cupy.get_default_memory_pool()
    pool.set_limit(size=pool.total_bytes() + 10 * MIB)
    try:
        with on_gpu(initial_size=GIB):
            with pytest.raises(pyws.OutOfMemoryError, match="limit set to"):
                cupy.empty(11 * MIB, "u1")
            assert len([cupy.empty(MIB // 2, "u1") for _ in range(20)]) == 20  # to the last byte
            assert pyws.is_attached(cupy.empty(10 * MIB, "u1"))  # idle segments make room
    finally:
        pool.set_limit(size=0)


def test_what_cupys_pool_has_cached_is_used_again(cupy, driver):
    cupy.empty(1_000_001)
    driver.calls.clear()
    assert pyws.is_attached(on_gpu()(cupy.empty)(1_000_001))
    assert not driver.calls


def test_memory_comes_from_the_allocator_that_is_set(cupy, driver):
    ws = on_gpu()
    ws(cupy.empty)(1000)
    driver.calls.clear()
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed), ws:
        assert pyws.workspace_of(cupy.empty(1000)) is ws
        assert driver.calls == {"managed": 1}
        with pytest.raises(pyws.OutOfMemoryError, match="cuda:0"):
            cupy.empty(4096 * GIB, "u1")


def test_a_scope_on_one_gpu_makes_no_context_on_another(cupy, driver):
    with pyws.Workspace(device_id="cuda:1") as ws:
        array = cupy.zeros(MIB)
    del array
    on_thread(ws.destroy)
    assert driver.contexts() == {1}


def test_a_transfer_leaves_the_current_gpu_alone(cupy, driver, affinity):
    affinity.replicate_to_device("cuda:1", np.ones(3))
    assert cupy.empty(1).device.id == 0


def test_a_graph_is_captured_on_cupys_own_memory(cupy, driver):
    with on_gpu() as ws, cupy.cuda.Stream() as stream:
        driver.capturing.add(stream.ptr)
        assert not pyws.is_attached(cupy.empty(MIB))
    held = driver.held[0]
    ws.destroy()
    assert driver.held[0] == held  # a replay writes there


def test_a_large_transfer_goes_in_pieces(cupy, affinity):
    array = np.arange(5_000_001)
    assert np.array_equal(affinity.replicate_to_device(0, affinity.replicate_to_device("cuda:0", array)), array)


def test_interleaved_tasks_each_allocate_from_their_own(cupy):
    own = cupy.cuda.get_allocator()

    async def task(ws, turns):
        with ws or pyws.scope_out():
            for _ in range(turns):
                await asyncio.sleep(0)
                assert pyws.workspace_of(cupy.empty(1)) is ws

    async def main():
        await asyncio.gather(task(on_gpu(), 1), task(on_gpu(), 4), task(None, 3))

    asyncio.run(main())
    assert cupy.cuda.get_allocator() == own


@pytest.mark.parametrize("size", [512, MIB, 64 * MIB])
@pytest.mark.parametrize("pooled", [True, False])
def test_work_that_is_queued_on_a_freed_block_never_reaches_another_streams_array(cupy, size, pooled):
    first, second = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with cupy.cuda.using_allocator(cupy.cuda.get_allocator() if pooled else None), on_gpu():
        for _ in range(4):
            with first:
                cupy.empty(size, "u1").data.memset_async(1, size)
            with second:
                array = cupy.zeros(size, "u1")
                second.synchronize()
                first.synchronize()
                assert not array.get().any()


def test_each_thread_has_its_own_per_thread_stream(cupy):
    ws, per_thread = on_gpu(), cupy.cuda.Stream.ptds

    with ws, per_thread:
        freed = cupy.empty(1000).data.ptr

        def allocate():
            with ws, per_thread:
                return cupy.empty(1000).data.ptr

        assert on_thread(allocate) != freed == allocate()


def test_a_scope_selects_its_gpu_and_leaves_other_gpus_to_cupy(cupy, driver):
    cupy.empty(1)
    with pyws.Workspace(device_id="cuda:1") as ws:
        with on_gpu():
            assert cupy.empty(1).device.id == 0
        assert (cupy.empty(1).device.id, pyws.workspace_of(cupy.empty(1))) == (1, ws)
        with cupy.cuda.Device(0):
            assert not pyws.is_attached(cupy.empty(1))
        array = cupy.empty(1)
    assert (cupy.cuda.runtime.getDevice(), pyws.detach(copyable(array)).device.id) == (0, 1)


def test_ensure_location_copies_only_when_the_other_side_is_newer(driver, affinity):
    affinity.unsafe_set_device("cuda:0")
    array = np.zeros(3)
    assert affinity.get_active_location(array) is pyws.Location.HOST
    assert affinity.ensure_location(array, "host") is array
    twin = affinity.ensure_location(array, "device")
    assert affinity.ensure_location(array, "device") is affinity.ensure_location(twin, "device") is twin
    assert affinity.ensure_location(twin, "host") is array
    assert copies(driver) == {"up": 1}
    overwrite(twin, 5)
    affinity.tag_location(twin, "device")
    assert affinity.ensure_location(array, "device") is twin
    assert affinity.ensure_location(array, "host").tolist() == [5, 5, 5]
    array.fill(6)
    affinity.tag_location(array, "host")
    affinity.ensure_location(array, "everywhere")
    assert (copies(driver), twin.tolist()) == ({"up": 2, "down": 1}, [6, 6, 6])
    affinity.unsafe_set_device("cuda:1")
    assert affinity.ensure_location(array, "device").device.id == 1


@pytest.mark.parametrize("home", ["host", "device"])
def test_a_twin_dies_with_its_array(cupy, affinity, home):
    affinity.unsafe_set_device("cuda:0")
    array = (np if home == "host" else cupy).zeros(3)
    twin = weakref.ref(affinity.ensure_location(array, "device" if home == "host" else "host"))
    gc.collect()
    assert twin().tolist() == [0, 0, 0]
    del array
    assert twin() is None


@pytest.mark.parametrize(("allow", "expected"), [(True, {"peer": 1}), (False, {"down": 1, "up": 1})])
def test_without_peer_access_a_copy_goes_through_the_host(driver, affinity, allow, expected):
    array = affinity.replicate_to_device("cuda:0", np.arange(4))
    driver.calls.clear()
    affinity.allow_cross_device_access(allow)
    copy = affinity.replicate_to_device("cuda:1", array)
    assert (copy.device.id, copies(driver), copy.tolist()) == (1, expected, [0, 1, 2, 3])
    assert affinity.is_cross_device_access_supported() is allow


def test_unchanged_cupy_code_gives_the_same_result_on_two_streams(real):
    def step(u):
        return u + 0.2 * (real.roll(u, 1) + real.roll(u, -1) - 2 * u)

    ws, streams = on_gpu(), [real.cuda.Stream(non_blocking=True) for _ in range(2)]
    plain = real.arange(1_000_000.0) % 17
    states = [plain, plain]
    real.cuda.Device().synchronize()
    for _ in range(200):
        for index, stream in enumerate(streams):
            with ws, stream:
                states[index] = step(states[index])
    real.cuda.Device().synchronize()
    for _ in range(200):
        plain = step(plain)
    assert all(real.array_equal(state, plain) for state in states)


def test_an_array_that_a_finaliser_revives_keeps_its_block(cupy):
    revived = []

    class Holder:
        def __del__(self):
            revived.append(self.array)

    with on_gpu():
        holder = Holder()
        holder.array, holder.cycle = cupy.empty(1000), holder
        del holder
        gc.collect()
        assert cupy.empty(1000).data.ptr != revived[0].data.ptr
    revived.clear()


def test_an_older_cupy_is_refused_a_budget(cupy, monkeypatch):
    monkeypatch.setattr(cupy, "__version__", "14.0.1")
    with pytest.raises(pyws.DeviceError, match=r"14\.1"):
        on_gpu(max_size=MIB, policy_spill="FAIL")
    assert on_gpu(max_size=MIB).config.max_size == MIB
