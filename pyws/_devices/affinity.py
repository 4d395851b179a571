"""The affinity manager: which device a thread or an array is on, and copies between devices."""

import enum
import functools
import operator
import re
import threading
import weakref
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from pyws._config.parsing import parse_choice
from pyws._config.policies import Named
from pyws._devices import cuda, numa
from pyws._devices.device import Device
from pyws._devices.host import fault_in
from pyws._errors import DeviceError
from pyws._scopes import registry
from pyws._scopes.scope import ScopeOut
from pyws._scopes.views import as_host_array, is_on_gpu

DeviceId = SupportsIndex | str


class Location(Named):
    """Which copy of an array has its newest contents: the host's, the device's, or both."""

    HOST = enum.auto()
    DEVICE = enum.auto()
    EVERYWHERE = enum.auto()


@functools.cache
def hosts() -> list[Device]:
    return list(numa.host_devices())


@functools.cache
def gpus() -> list[Device]:
    return cuda.gpu_devices(len(hosts()))


def resolve_device(device_id: DeviceId | None) -> Device:
    """None is the calling thread's. CuPy is imported only if the id is not the host's."""
    if device_id is None:
        device_id = registry.thread.device_id or 0
    found: list[Device] = []
    if isinstance(device_id, str):
        match = re.fullmatch(r"(cpu|cuda)(?::(\d{1,9}))?", device_id.strip().lower())
        if match:
            found = (hosts() if match[1] == "cpu" else gpus())[int(match[2] or 0) :]
    elif isinstance(device_id, SupportsIndex) and not isinstance(device_id, bool):
        index = operator.index(device_id)
        if index >= 0:
            found = hosts()[index:] or gpus()[index - len(hosts()) :]
    if not found:
        known = ", ".join(f"{device.id} ({device.name})" for device in hosts() + gpus())
        hint = "" if gpus() else "; a GPU needs CuPy and a CUDA driver"
        raise DeviceError(f"unknown device {device_id!r}: the devices are {known}{hint}")
    return found[0]


def as_array(array: Any) -> Any:
    return array if is_on_gpu(array) else as_host_array(array)


def device_of(array: Any) -> Device:
    holder = next((device for device in (gpus() if is_on_gpu(array) else hosts()) if device.holds(array)), None)
    if holder is None and is_on_gpu(array):
        raise DeviceError(f"a {type(array).__name__} is on no device that pyws knows; convert it with cupy.asarray")
    return holder or hosts()[0]


@dataclass
class _Twins:
    original: "weakref.ref[Any]"  # the twin dies with it
    newest: Location
    twin: Any = None


class _Departure:
    """Forgets a thread's device when the thread ends, as its ident may be used again."""

    def __init__(self, devices: dict[int, int]) -> None:
        self._devices, self._ident = devices, threading.get_ident()

    def __del__(self) -> None:
        self._devices.pop(self._ident, None)


class AffinityManager:
    """Devices are the host's NUMA nodes, then the CUDA GPUs. Each method takes an array or any buffer."""

    def __init__(self) -> None:
        self._thread_devices: dict[int, int] = {}
        self._thread = threading.local()
        self._twins: dict[int, _Twins] = {}  # by the id of the original, and of the twin
        self._peer_access_allowed = True
        self._lock = threading.RLock()

    def get_number_of_devices(self) -> int:
        """How many NUMA nodes and GPUs there are. Their ids count from 0, nodes first."""
        return len(hosts()) + len(gpus())

    def get_device_for_current_thread(self) -> int:
        """The id of the calling thread's device, which is 0 until the thread chooses one."""
        return registry.thread.device_id or 0

    def get_device_for_thread(self, ident: int) -> int:
        """`ident` is from `threading.get_ident()`. A thread that chose no device is on device 0."""
        return self._thread_devices.get(operator.index(ident), 0)

    def get_device_for_array(self, a: Any) -> int:
        """On the host, the node that the kernel gives for the first element."""
        return device_of(as_array(a)).id

    def unsafe_set_device(self, device_id: DeviceId) -> None:
        """Move the calling thread. Workspaces that it makes from now on are on that device."""
        device = resolve_device(device_id)
        device.activate()
        if not hasattr(self._thread, "departure"):
            self._thread.departure = _Departure(self._thread_devices)
        registry.thread.device_id = self._thread_devices[threading.get_ident()] = device.id

    def touch(self, a: Any) -> None:
        """Make the array present on the thread's device, with its contents unchanged."""
        if resolve_device(None).is_gpu:
            self.ensure_location(a, Location.DEVICE)
        else:
            fault_in(as_host_array(self.ensure_location(a, Location.HOST)))

    def replicate_to_device(self, device_id: DeviceId, a: Any) -> Any:
        """An independent copy there, which belongs to no workspace."""
        if isinstance(a, np.ndarray) and hasattr(a, "mask"):
            raise TypeError("a replica of a MaskedArray would lose its mask; replicate the data and the mask apart")
        twins = self._twins.get(id(a))
        if twins and twins.twin is not None and twins.newest is not Location.EVERYWHERE:
            a = self.ensure_location(a, twins.newest)
        return self._replicate(resolve_device(device_id), as_array(a))

    def _replicate(self, device: Device, source: Any) -> Any:
        with ScopeOut():
            copy = device.zeros(source.shape, source.dtype)
            self._copy(source, copy, device)
        return copy

    def _copy(self, source: Any, target: Any, device: Device) -> None:
        if not is_on_gpu(source):
            device.upload(source, target)
            return
        origin = device_of(source)
        if not device.is_gpu:
            origin.download(source, target)
        elif (origin is device or self._peer_access_allowed) and device.can_reach(origin):
            device.copy_from_peer(source, target)
        else:
            staged = np.empty(source.shape, source.dtype)
            origin.download(source, staged)
            device.upload(staged, target)

    # Locations

    def _twins_of(self, array: Any) -> _Twins | None:
        """None if there is only one side."""
        twins = self._twins.get(id(array))
        if twins is None and (is_on_gpu(as_array(array)) or resolve_device(None).is_gpu):
            try:
                original = weakref.ref(array)
            except TypeError:
                raise DeviceError(f"a {type(array).__name__} cannot have a twin; keep a memoryview of it") from None
            twins = self._twins[id(array)] = _Twins(original, Location.DEVICE if is_on_gpu(array) else Location.HOST)
            weakref.finalize(array, self._forget, id(array))
        return twins

    def _forget(self, key: int) -> None:
        self._twins.pop(id(self._twins.pop(key).twin), None)

    def tag_location(self, a: Any, location: Location | str) -> None:
        """Mark which side is newest, after writing to it."""
        location = parse_choice(Location, "location", location)
        with self._lock:
            if twins := self._twins_of(a):
                twins.newest = location

    def get_active_location(self, a: Any) -> Location:
        """The `Location` that has the array's newest contents."""
        with self._lock:
            twins = self._twins_of(a)
        return twins.newest if twins else Location.EVERYWHERE

    def ensure_location(self, a: Any, location: Location | str) -> Any:
        """The array on that side, copied only if the other side is newer. EVERYWHERE updates both."""
        location = parse_choice(Location, "location", location)
        with self._lock, ScopeOut():
            twins = self._twins_of(a)
            original = twins.original() if twins else None
            if twins is None or original is None:
                return a
            home = Location.DEVICE if is_on_gpu(original) else Location.HOST
            if location is not Location.EVERYWHERE and twins.newest in (location, Location.EVERYWHERE):
                is_ready = location is home or twins.twin is not None
            else:
                is_ready = twins.twin is None and location is home
            if not is_ready:
                self._level(twins, original, home)
            if location is Location.DEVICE and home is Location.HOST:
                self._follow_thread(twins)
            return a if location is Location.EVERYWHERE else original if location is home else twins.twin

    def _level(self, twins: _Twins, original: Any, home: Location) -> None:
        if twins.twin is None:
            device = resolve_device(None if home is Location.HOST else 0)
            if home is Location.HOST and not device.is_gpu:
                device = gpus()[0]
            self._set_twin(twins, self._replicate(device, as_array(original)))
        elif twins.newest is not Location.EVERYWHERE:
            source, target = as_array(original), twins.twin
            if twins.newest is not home:
                source, target = target, source
            self._copy(source, target, device_of(target))
        twins.newest = Location.EVERYWHERE

    def _follow_thread(self, twins: _Twins) -> None:
        device = resolve_device(None)
        if device.is_gpu and not device.holds(twins.twin):
            self._set_twin(twins, self._replicate(device, twins.twin))

    def _set_twin(self, twins: _Twins, twin: Any) -> None:
        self._twins.pop(id(twins.twin), None)
        twins.twin, self._twins[id(twin)] = twin, twins

    # Peer access

    def is_cross_device_access_supported(self) -> bool:
        """Whether there are several GPUs, each can reach each other directly, and that is allowed."""
        reachable = all(one.can_reach(other) for one in gpus() for other in gpus())
        return len(gpus()) > 1 and reachable and self._peer_access_allowed

    def allow_cross_device_access(self, allow: bool) -> None:
        """For the whole process. Without it, copies between GPUs go through the host."""
        self._peer_access_allowed = bool(allow)


_MANAGER = AffinityManager()


def get_affinity_manager() -> AffinityManager:
    """The one `AffinityManager`, which has ND4J's methods for placing threads and arrays on devices."""
    return _MANAGER
