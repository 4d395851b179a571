"""From a configuration to a pool on the right heap and device."""

from collections.abc import Callable
from typing import Any, cast

from pyws._alloc import fork, learning
from pyws._alloc.pool import Heap, Pool
from pyws._config import sizing
from pyws._config.configuration import WorkspaceConfiguration
from pyws._config.policies import LocationPolicy, MirroringPolicy
from pyws._scopes import registry

fork.watch_forks()

_in_ram: dict[int, Heap] = {}  # by NUMA node


def new_pool(
    config: WorkspaceConfiguration, id: str, device_id: int | str | None
) -> tuple[Pool, Callable[[], None] | None]:
    """Also return what removes its scratch file's name, if that has one."""
    device = None
    if device_id is not None or registry.thread.device_id is not None:
        from pyws._devices.affinity import resolve_device

        device = resolve_device(device_id)
    heap, remove_file = _heap_for(config, -1 if device is None else device.host_node)
    pool = Pool(heap, id, config, 0 if device is None else device.id)
    if device is not None and device.is_gpu and config.policy_mirroring is MirroringPolicy.FULL:
        from pyws._devices.cuda_pool import CudaPool

        pool.gpu = CudaPool(cast(Any, device), config)
    capacity = sizing.capacity_for(config, config.initial_size)
    learning.set_capacity(pool, capacity, settled=not sizing.learns(config), warm=capacity > 0)
    return pool, remove_file


def _heap_for(config: WorkspaceConfiguration, node: int) -> tuple[Heap, Callable[[], None] | None]:
    if config.policy_location is LocationPolicy.MMAP:
        from pyws._alloc.scratch import heap_in_file

        return heap_in_file(config.temp_file_path, sizing.is_ring(config))
    if sizing.is_ring(config):  # its blocks come in address order, so it cannot share
        return Heap(is_ring=True, node=node), None
    return _in_ram.get(node) or _in_ram.setdefault(node, Heap(node=node)), None


def trim(pool: Pool) -> None:
    pool.heap.trim()
    if pool.gpu:
        pool.gpu.trim()


def release_heap(pool: Pool) -> None:
    trim(pool)
    if pool.heap.place:
        from pyws._alloc.scratch import let_go

        let_go(pool.heap)
