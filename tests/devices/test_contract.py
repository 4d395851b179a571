"""What holds on every back end."""

import threading

import numpy as np
import pytest

import pyws
from tests.devices.values import overwrite
from tests.support import on_thread


@pytest.mark.parametrize(
    "source",
    [np.arange(12.0).reshape(3, 4)[::-1, ::2], np.array(7), np.empty((0, 2)), bytearray(b"abc")],
    ids=["strided", "0-d", "empty", "buffer"],
)
def test_a_replica_is_equal_independent_and_in_no_workspace(affinity, device, source):
    expected = np.asarray(source).tolist()
    with pyws.Workspace(device_id=device):
        replica = affinity.replicate_to_device(device, source)
        back = affinity.replicate_to_device(0, replica)
    assert (affinity.get_device_for_array(replica), replica.tolist()) == (device, expected)
    overwrite(replica, 1)
    assert back.tolist() == np.asarray(source).tolist() == expected
    assert not any(map(pyws.is_attached, (replica, back)))


def test_a_threads_device_is_its_own_and_its_later_workspaces(affinity, device):
    def move():
        affinity.unsafe_set_device(device)
        seen = on_thread(affinity.get_device_for_thread, threading.get_ident())
        return seen, affinity.get_device_for_current_thread(), pyws.workspace().device_id, threading.get_ident()

    *devices, ident = on_thread(move)
    assert devices == [device] * 3
    assert affinity.get_device_for_current_thread() == affinity.get_device_for_thread(ident) == 0


def test_touch_and_ensure_location_keep_the_contents(affinity, device):
    affinity.unsafe_set_device(device)
    for array in (np.arange(5000.0)[::-3], np.frombuffer(bytes(range(64)), "u1"), np.empty(0)):
        expected = array.tolist()
        affinity.touch(array)
        assert affinity.get_active_location(array) is pyws.Location.EVERYWHERE
        assert [affinity.ensure_location(array, side).tolist() for side in pyws.Location] == [expected] * 3


def test_a_workspace_on_the_device_serves_numpy(device):
    with pyws.workspace(device_id=device) as ws:
        assert pyws.workspace_of(np.ones(100_000)) is pyws.workspace(device_id=device) is ws


def test_propagate_gives_independent_copies_outside_any_scope(affinity, device):
    spread, source = pyws.DistributedArray("syncable", [0, device, device]), np.arange(3)
    assert (spread.num_entries(), spread.num_active_entries(), spread.get_array_type()) == (
        3,
        0,
        pyws.ArrayType.SYNCABLE,
    )
    with pyws.Workspace(device_id=device):
        spread.propagate(source)
        spread.allocate(0, source)
    overwrite(spread.entry(1), 9)
    entries = [spread.entry(i) for i in range(3)]
    assert [entry.tolist() for entry in entries] == [[0, 0, 0], [9, 9, 9], source.tolist()]
    assert [affinity.get_device_for_array(entry) for entry in entries] == [0, device, device]
    assert not any(map(pyws.is_attached, entries))
    assert spread.entry() is entries[0]


def test_each_array_type_is_enforced(device):
    constant, syncable, variadic = (pyws.DistributedArray(kind, [0, device]) for kind in pyws.ArrayType)
    for spread in (constant, syncable, variadic):
        spread.allocate(0, (2, 3), "f4")
        assert spread.num_active_entries() == 1
    for spread in (constant, syncable):
        for shape, dtype in (((3, 2), "f4"), ((2, 3), "f8")):
            with pytest.raises(pyws.DeviceError, match="one shape and dtype"):
                spread.allocate(1, shape, dtype)
    variadic.allocate(1, 5, int)
    assert variadic.entry(1).tolist() == [0] * 5
    constant.propagate(np.arange(2))
    constant.allocate(1, constant.entry(0))
    assert constant.entry(1).tolist() == [0, 1]
    with pytest.raises(ValueError, match="read-only"):
        constant.entry(0)[0] = 1


def test_missing_entries_and_unknown_devices_are_clear_errors(affinity, device):
    spread = pyws.DistributedArray("variadic")
    assert spread.num_entries() == affinity.get_number_of_devices() > device
    for index, cause in ((None, "not allocated"), (device, "not allocated"), (99, "no entry 99"), (-1, "no entry")):
        with pytest.raises(pyws.DeviceError, match=cause):
            spread.entry(index)
    for unknown in (99, -1, "cuda:99", "tpu:0", True, 0.0):
        for use in (affinity.unsafe_set_device, lambda id: pyws.Workspace(device_id=id)):
            with pytest.raises(pyws.DeviceError, match=r"unknown device.*cpu:0"):
                use(unknown)
