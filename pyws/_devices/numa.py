"""NUMA nodes, as the kernel tells of them and as far as this process may use them."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from pyws._devices.host import HostDevice, fault_in
from pyws._errors import OutOfMemoryError
from pyws._system import memory
from pyws._system.current import system
from pyws._system.mapping import Mapping


class NumaDevice(HostDevice):
    def __init__(self, id: int, node: int, cpus: set[int], is_only_node: bool) -> None:
        super().__init__(id, f"cpu:{id}")
        self.host_node, self.cpus, self._is_only_node = node, cpus, is_only_node

    def activate(self) -> None:
        if self.cpus:  # some nodes are memory alone
            system.run_on(self.cpus)

    def holds(self, array: Any) -> bool:
        if not isinstance(array, np.ndarray) or not array.nbytes:
            return False
        first_element: Any = (*[slice(1)] * array.ndim, ...)
        fault_in(array[first_element])  # an untouched page is nowhere yet
        return memory.node_of(array.ctypes.data) == self.host_node

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        size = math.prod(shape) * dtype.itemsize
        if dtype.hasobject or size <= 0 or self._is_only_node:
            return super().zeros(shape, dtype)
        try:
            pages = Mapping.of_ram(size)
            pages.bind(self.host_node)
        except (OSError, OverflowError) as error:
            raise OutOfMemoryError(f"cannot allocate {size} bytes on {self.name}: {error}") from None
        return np.ndarray(shape, dtype, pages)  # type: ignore[arg-type, unused-ignore]


def parse_list(text: str) -> set[int]:
    """The kernel's "0-3,8"."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {number for first, last in ranges for number in range(int(first), int(last or first) + 1)}


def host_devices(
    nodes: Path = Path("/sys/devices/system/node"), status: Path = Path("/proc/self/status")
) -> list[HostDevice]:
    return (_numa_devices(nodes, status) if system.HAS_NUMA else []) or [HostDevice(0, "cpu:0")]


def _numa_devices(nodes: Path, status: Path) -> list[HostDevice]:
    try:
        fields = dict(re.findall(r"^(\w+):\t(.*)$", status.read_text(errors="replace"), re.MULTILINE))
        allowed_cpus = parse_list(fields["Cpus_allowed_list"])
        allowed = parse_list((nodes / "has_memory").read_text()) & parse_list(fields["Mems_allowed_list"])
        usable = sorted(filter(memory.can_bind, allowed))
        devices: list[HostDevice] = [
            NumaDevice(
                id, node, parse_list((nodes / f"node{node}/cpulist").read_text()) & allowed_cpus, len(usable) == 1
            )
            for id, node in enumerate(usable)
        ]
        memory.node_of(id(devices))
    except (OSError, KeyError):
        return []
    return devices
