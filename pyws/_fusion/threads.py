"""How many threads a fused call may use."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator

import threadpoolctl

from pyws._fusion.backends.workers import start_workers
from pyws._system.current import system
from pyws._system.limits import usable_cpus

_BINDINGS = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"
limit: list[int] = []  # threadpoolctl's, while there is one


def _openmp_places() -> set[int]:
    cpus: set[int] = set()
    for each in threadpoolctl.ThreadpoolController().select(internal_api="openmp").lib_controllers:
        for place in range(each.dynlib.omp_get_num_places()):
            ids = (ctypes.c_int * each.dynlib.omp_get_place_num_procs(place))()
            each.dynlib.omp_get_place_proc_ids(place, ids)
            cpus.update(ids)
    return cpus


@contextlib.contextmanager
def _unbound() -> Iterator[bool]:
    """OpenMP, when told to bind, pins the thread that loads it to one CPU. Its places are what the process had."""
    own = system.own_cpus() if any(name in os.environ for name in _BINDINGS) else None
    if own is None or (places := _openmp_places()) <= own:
        yield False
        return
    system.run_on(own | places)
    try:
        yield True
    finally:
        system.run_on(own)


def usual_threads(asked: int = 0) -> int:
    """Before threadpoolctl's limit."""
    multiprocessing = sys.modules.get("multiprocessing")
    is_worker = multiprocessing and multiprocessing.parent_process() and "OMP_NUM_THREADS" not in os.environ
    with _unbound() as was_bound:
        count = asked or (1 if is_worker else usable_cpus())
        if was_bound:
            start_workers(count)
    return count


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = "openmp"
    internal_api = "pyws"
    filename_prefixes = ("workers.cpython",)
    check_symbols = ("PyInit_workers",)

    def get_num_threads(self) -> int:
        return limit[0] if limit else usual_threads()

    def set_num_threads(self, num_threads: int) -> None:
        limit[:] = [] if num_threads == usual_threads() else [max(num_threads, 1)]

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
