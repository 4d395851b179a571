"""Idle pages belong to the process, must be earned, and go back by the clock."""

import asyncio
import subprocess
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyws
from pyws._system import clock
from pyws._system.memory import PAGE_SIZE
from tests.support import (
    GAP,
    KIB,
    MIB,
    descriptor_count,
    filled,
    in_forked_child,
    linux_layer_only,
    mapping_count,
    native_memory,
    on_thread,
    page_faults,
    python_command,
    resident,
    run_python,
    status_bytes,
    thread_count,
)

pytestmark = native_memory
locations = pytest.mark.parametrize("location", ["RAM", "MMAP"])


@pytest.fixture
def fast_clock():
    period = clock.set_period(0.05)
    yield
    clock.set_period(period)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def faults(ws, work, *arguments):
    before = page_faults()
    with ws:
        work(*arguments)
    return page_faults() - before > 100  # a cold block takes over 500, and a new thread a few of its own


def touch(nbytes):
    np.empty(nbytes, np.uint8)[::4096] = 1


def warm_up(ws, nbytes=64 * MIB):
    for _ in range(2):
        faults(ws, touch, nbytes)


@pytest.mark.parametrize("make", [filled, lambda nbytes: np.zeros(nbytes, np.uint8).fill(1)])
def test_a_large_block_that_was_never_reused_goes_back_with_its_address_space(make):
    before, mapped = resident(), status_bytes("VmSize")
    with pyws.workspace():
        array, survivor = make(200 * MIB), filled(MIB)
        del array
        assert resident() - before < 8 * MIB and status_bytes("VmSize") - mapped < 8 * MIB
    assert survivor.all()


@pytest.mark.parametrize("size", [500, 10 * KIB, 100 * KIB])
def test_many_small_blocks_that_were_never_reused_go_back(size):
    with pyws.workspace() as ws:
        arrays = [filled(size) for _ in range(40 * MIB // size)]
    del arrays
    assert ws._pool.heap.backed_bytes < 6 * MIB


def test_blocks_below_four_mebibytes_are_lazy():
    before = resident()
    with pyws.workspace():
        arrays = [np.empty(250_000) for _ in range(200)] + [np.zeros(15_000) for _ in range(500)]
    for array in arrays:
        array[0] = 1
    assert resident() - before < 8 * MIB + len(arrays) * (PAGE_SIZE - 4 * KIB)


@pytest.mark.parametrize("nbytes", [3 * MIB, 8 * MIB, 64 * MIB])
def test_a_loop_is_warm_by_its_third_cycle(nbytes):
    state = [filled(nbytes)]

    def carry():
        state[0] = state[0] + 1

    def temporaries():
        (np.square(state[0]) * 2 + np.abs(state[0]) * state[0]).max()

    for work in (carry, temporaries, lambda: np.zeros(nbytes, np.uint8).fill(1)):
        ws = pyws.Workspace()
        ws.trim()
        state[0] = filled(nbytes)
        assert [faults(ws, work) for _ in range(6)][2:] == [False] * 4


def test_initial_size_is_kept_from_the_first_cycle():
    ws = pyws.Workspace(initial_size=64 * MIB)
    assert [faults(ws, touch, 64 * MIB) for _ in range(3)] == [True, False, False]


def test_a_need_in_every_fifth_cycle_stays_warm():
    ws = pyws.workspace()
    assert [n for n in range(100) if faults(ws, touch, 64 * MIB if n % 5 == 0 else MIB)] == [0, 5]


@locations
def test_a_fresh_workspace_on_a_fresh_thread_starts_warm_with_its_own_accounts(location):
    warm_up(pyws.Workspace(policy_location=location))
    fresh = pyws.Workspace(policy_location=location, max_size=65 * MIB, policy_spill="fail")
    assert fresh._pool.heap.idle_bytes >= 64 * MIB
    assert not on_thread(faults, fresh, touch, 64 * MIB) or location == "MMAP"  # whose pages fault after each writeback
    assert fresh._pool.heap.backed_bytes < 68 * MIB
    assert (fresh.stats.allocations, fresh.stats.peak_bytes, fresh.stats.cycles) == (2, 64 * MIB + 64, 1)


def test_threads_that_take_turns_need_the_memory_of_one():
    before, workspaces = resident(), [pyws.Workspace() for _ in range(8)]
    for ws in workspaces * 3:
        on_thread(faults, ws, touch, 32 * MIB)
    assert resident() - before < 40 * MIB


@locations
def test_survivors_of_dead_workspaces_pin_no_mapping_descriptor_or_page_each(location):
    keeper = pyws.Workspace(policy_location=location)
    mappings, descriptors = mapping_count(), descriptor_count()
    survivors = [pyws.Workspace(policy_location=location)(np.ones)(3) for _ in range(2000)]
    assert mapping_count() - mappings < 10 and descriptor_count() == descriptors
    assert keeper._pool.heap.backed_bytes < (80 + GAP) * len(survivors)


@pytest.mark.parametrize("reset", pyws.ResetPolicy)
@locations
def test_idle_pages_go_back_by_the_clock_which_then_stops(fast_clock, location, reset):
    threads, ws = thread_count(), pyws.Workspace(policy_location=location, policy_reset=reset, initial_size=64 * MIB)
    kept = ws(filled)(MIB)
    assert thread_count() == threads
    for _ in range(2):
        faults(ws, touch, 64 * MIB)
        assert eventually(lambda: ws._pool.heap.backed_bytes < 2 * MIB and thread_count() == threads)
    assert kept.all() and ws._pool.is_sound()


def test_the_clock_takes_a_spike_from_under_a_running_loop(fast_clock):
    ws = pyws.workspace()
    warm_up(ws, 256 * MIB)
    assert eventually(lambda: not faults(ws, touch, 10 * MIB) and ws._pool.heap.backed_bytes < 16 * MIB)


def test_a_fork_sees_no_clock_and_both_processes_start_their_own(fast_clock):
    threads, ws = thread_count(), pyws.Workspace(initial_size=64 * MIB)

    def shrinks():
        warm_up(ws)
        return eventually(lambda: ws._pool.heap.idle_bytes == 0)

    warm_up(ws)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the test runner has threads of its own
        child_succeeded = in_forked_child(shrinks)
    assert thread_count() <= threads
    assert shrinks() and child_succeeded()


def test_a_process_with_idle_pages_forks_without_a_warning():
    code = """
        import warnings
        warnings.simplefilter("always")
        for _ in range(30):
            pyws.workspace(initial_size="8MiB")(np.ones)(MIB)
            assert thread_count() == 2
            if not os.fork():
                os._exit(0)
            os.wait()
    """
    assert run_python(code).stderr == ""


def test_trim_gives_pages_back_at_once_and_keeps_the_capacity():
    ws, threads = pyws.workspace(initial_size=200 * MIB), thread_count()
    with ws:
        arrays = [filled(size) for size in (500, 10 * KIB, 100 * KIB) for _ in range(1000)]
    del arrays
    capacity, warm = ws.stats.capacity, resident()
    assert ws.stats.resident_bytes > 100 * MIB
    ws.trim()
    assert warm - resident() > 100 * MIB
    assert (ws.stats.capacity, ws.stats.resident_bytes, thread_count()) == (capacity, 0, threads)


@pytest.mark.parametrize("size", [64, 2000, 70_000])
def test_a_survivor_from_each_cycle_costs_about_its_own_size(size):
    ws, survivors = pyws.workspace(), []
    for _ in range(10_000 if size < 10_000 else 1000):
        with ws:
            temporaries = [np.empty(MIB, np.uint8), np.empty(size, np.uint8), np.empty(MIB, np.uint8)]
            survivors.append(np.empty(size, np.uint8))
            del temporaries
    assert ws._pool.heap.backed_bytes < 1.1 * (size + GAP) * len(survivors) + 4 * MIB


def test_idle_pages_that_fit_no_request_do_not_raise_the_peak():
    ws = pyws.workspace(initial_size=200 * MIB)
    with ws:
        filled(100 * MIB)
        small = [filled(10 * KIB) for _ in range(10_000)]
        assert ws._pool.heap.backed_bytes < 130 * MIB
        del small
        zeros = np.zeros(100 * MIB, np.uint8)
        assert ws._pool.heap.backed_bytes < 1.3 * zeros.nbytes


@pytest.mark.parametrize("step", [100_000, 5_000_000])
def test_arrays_that_grow_side_by_side_peak_near_their_size(step):
    run_python(
        """
        before = status_bytes("VmHWM")
        with pyws.workspace():
            a, b = np.ones(1), np.ones(1)
            for length in range(int(sys.argv[1]), 10_000_001, int(sys.argv[1])):
                a.resize(length, refcheck=False)
                b.resize(length, refcheck=False)
        assert a[0] == b[0] == a.sum() == b.sum() == 1
        assert status_bytes("VmHWM") - before < 2 * a.nbytes + 16 * MIB
        """,
        step,
    )


def request(nbytes):
    with pyws.Workspace(max_size=10 * MIB, policy_spill="fail"):
        held = filled(8 * MIB)
        return held.size + filled(nbytes).size


def test_a_refused_request_that_its_traceback_holds_does_not_fail_the_next():
    with ThreadPoolExecutor(1) as executor:
        refused = executor.submit(request, 8 * MIB).exception()
        assert isinstance(refused, MemoryError) and executor.submit(request, MIB).result() == 9 * MIB


def test_tasks_on_one_thread_each_have_their_own_budget():
    async def task():
        with pyws.Workspace(max_size=10 * MIB, policy_spill="fail"):
            held = filled(8 * MIB)
            await asyncio.sleep(0)
            return held.size

    async def main():
        return await asyncio.gather(task(), task(), task())

    assert asyncio.run(main()) == [8 * MIB] * 3


def test_many_holes_take_few_mappings():
    before = mapping_count()
    with pyws.workspace():
        arrays = [np.empty(MIB), *(np.empty(8200) for _ in range(4000))]
        del arrays[1::2]
    assert mapping_count() - before < 300


@pytest.mark.parametrize("make", [np.empty, np.zeros])
def test_reused_memory_that_was_never_touched_stays_lazy(make):
    before = resident()
    with pyws.workspace():
        for _ in range(3):
            np.empty(512 * MIB, np.uint8)[0] = 1
        arrays = [make(250_000) for _ in range(200)]
    for array in arrays:
        array[0] = 1
    assert resident() - before < 16 * MIB + len(arrays) * (PAGE_SIZE - 4 * KIB)


def test_a_survivor_pins_little_address_space():
    before = status_bytes("VmSize")
    with pyws.workspace():
        survivor = [filled(8 * MIB) for _ in range(60)][-1]
    assert status_bytes("VmSize") - before < 150 * MIB and survivor.all()


def test_a_warm_loop_on_huge_pages_keeps_its_arrays_and_its_size():
    before, ws = resident(), pyws.Workspace()
    kept = [ws(filled)(MIB, number) for number in range(8)] + [ws.empty(MIB, np.uint8) for _ in range(32)]
    for _ in range(500):
        ws(filled)(MIB)
    assert [set(array[::999]) for array in kept[:8]] == [{number} for number in range(8)]
    assert resident() - before < 14 * MIB and not ws.zeros(3 * MIB).any()


@linux_layer_only("macOS has no huge pages")
@pytest.mark.parametrize(
    ("for_all_sizes", "for_this_size", "collapses"),
    [("never", None, False), ("never", "inherit", False), ("madvise", "never", False), ("madvise", "inherit", True)],
)
def test_a_warm_loop_stays_on_small_pages_where_the_system_says_never(
    tmp_path, for_all_sizes, for_this_size, collapses
):
    """The settings are a copy, mounted over the system's in a namespace of the test's own."""
    (tmp_path / "enabled").write_text(f"always [{for_all_sizes}]\n")
    if for_this_size:
        (tmp_path / "hugepages-2048kB").mkdir()
        (tmp_path / "hugepages-2048kB/enabled").write_text(f"always [{for_this_size}]\n")
    code = """
        with pyws.workspace():
            kept = [np.ones(MIB, "u1") for _ in range(8)]
            for _ in range(500):
                np.ones(MIB, "u1")
        import re
        mappings = re.findall(r"(?ms)^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", open("/proc/self/smaps").read())
        first, last = kept[0].ctypes.data, kept[-1].ctypes.data  # Python may ask for huge pages for its own memory
        print(any(" hg" in flags for low, high, flags in mappings if int(low, 16) <= last and first < int(high, 16)))
    """
    mount = 'mount --bind "$0" /sys/kernel/mm/transparent_hugepage && echo mounted && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", mount, tmp_path, *python_command(code)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not done.stdout.startswith("mounted") or PAGE_SIZE != 4 * KIB:
        pytest.skip(f"needs the right to mount, and huge pages of 2 MiB: {done.stderr}")
    assert done.stdout.split() == ["mounted", str(collapses)], done.stderr


def test_new_zeros_that_share_their_pages_touch_none():
    before = resident()
    with pyws.workspace():
        arrays = [np.zeros(length) for length in (1000, 15_000) for _ in range(3000)]
    assert resident() - before < 4 * MIB and not any(array.any() for array in arrays[::99])


def test_many_small_blocks_that_are_barely_touched_get_no_huge_pages():
    before = resident()
    with pyws.workspace():
        arrays = [np.empty(60 * KIB, np.uint8) for _ in range(2000)]
        for _ in range(2000):
            arrays.append(np.empty(60 * KIB, np.uint8))
            arrays[-1][0] = 1
    assert resident() - before < 4 * MIB + 2000 * PAGE_SIZE


def test_temporaries_that_grow_a_little_in_each_cycle_need_only_their_own_memory():
    ws, backed = pyws.Workspace(initial_size=16 * MIB), []
    for size in np.tile(np.geomspace(4 * MIB, 8 * MIB, 64).astype(int), 3):
        with ws:
            first, second = filled(size), filled(size)
        backed.append(ws._pool.heap.backed_bytes)
        del first, second
    assert max(backed) < 17 * MIB
