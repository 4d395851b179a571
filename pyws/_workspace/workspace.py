"""`Workspace`: a pool with its policies, its named arrays, and its device."""

import copyreg
import operator
import os
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyws._alloc import learning
from pyws._alloc.advice import describe_refusal
from pyws._alloc.pool import Pool, get_debug_mode
from pyws._config import configuration, sizing
from pyws._config.configuration import WorkspaceConfiguration
from pyws._config.policies import DebugMode
from pyws._errors import ConfigurationError, OutOfMemoryError, ScopeError
from pyws._scopes import registry
from pyws._scopes.scope import Scoped, pool_behind, retire
from pyws._scopes.stack import open_workspaces
from pyws._scopes.wrapping import Function, run_in_scope
from pyws._stats import WorkspaceStats
from pyws._workspace import display
from pyws._workspace.building import new_pool, release_heap, trim
from pyws._workspace.saved import Saved

if TYPE_CHECKING:
    from pyws._store.checkpoint import Checkpoint

Shape = SupportsIndex | Sequence[SupportsIndex]


def new_id() -> str:
    return os.urandom(16).hex()


def check_id(id: object) -> str:
    if not isinstance(id, str):
        raise ConfigurationError(f"a workspace id must be a str, not {type(id).__name__}")
    return str.__str__(id)


def resolve_config(config: WorkspaceConfiguration | None, fields: dict[str, Any]) -> WorkspaceConfiguration:
    return (registry.default_config if config is None else configuration.checked(config)).replace(**fields)


class Workspace(Scoped, Saved):
    """Memory that NumPy allocates from inside ``with``. Any threads and tasks may use one at once.

    Calling it on a function gives a function whose every call is a scope. `pyws.workspace` keeps one by id for you.

    Parameters
    ----------
    config : WorkspaceConfiguration, optional
        By default the manager's, whose capacity grows on demand.
    id : str, optional
        Its name in messages and reports.
    device_id : int or str, optional
        A device such as ``"cpu:1"`` or ``"cuda:0"``. By default the calling thread's.
    **fields
        Fields of `WorkspaceConfiguration`, to override those of `config`.

    Raises
    ------
    ConfigurationError, DeviceError
        If an argument cannot be used.

    Examples
    --------
    >>> with pyws.Workspace(max_size="1GiB", policy_spill="fail"):
    ...     total = (np.ones(1000) * 2).sum()
    """

    __module__ = "pyws"
    _remove_file: Callable[[], object] | None = None

    _is_destroyed = False

    def __init__(
        self,
        config: WorkspaceConfiguration | None = None,
        *,
        id: str | None = None,
        device_id: int | str | None = None,
        **fields: Any,
    ) -> None:
        pool, remove = new_pool(resolve_config(config, fields), new_id() if id is None else check_id(id), device_id)
        self._attach(pool)
        self._remove_file = weakref.finalize(self, remove) if remove else None

    @classmethod
    def _of_pool(cls, pool: Pool) -> "Workspace":
        """A pool's workspace. One that was collected comes back as a destroyed one, with its id and statistics."""
        workspace: Workspace | None = pool.workspace()
        if workspace is None:
            workspace = cls.__new__(cls)
            workspace._attach(pool)
        return workspace

    @property
    def id(self) -> str:
        """Its name in messages and reports."""
        return self._pool.id

    @property
    def config(self) -> WorkspaceConfiguration:
        """The configuration that it was made with."""
        return self._pool.config

    @property
    def device_id(self) -> int:
        """The number of the device that its memory lies on."""
        return self._pool.device_id

    @property
    def is_active(self) -> bool:
        """Whether a scope of this workspace is open in the calling context, innermost or not."""
        return is_in_effect(self) and self in open_workspaces()

    @property
    def parent(self) -> "Workspace | None":
        """The other workspace, if any, in which this one was opened in the calling context."""
        scopes = open_workspaces()
        if not is_in_effect(self) or self not in scopes:
            return None
        outer: Workspace | None = next((other for other in scopes if other is not self), None)
        return outer if is_in_effect(outer) else None

    @property
    def stats(self) -> WorkspaceStats:
        """Its figures at this moment."""
        pool = self._pool
        accounts = pool.accounts()
        live, peak = accounts["live"], accounts["peak"]
        idle = 0 if pool.retired else pool.heap.idle_bytes + (pool.gpu.idle_bytes if pool.gpu else 0)
        return WorkspaceStats(
            capacity=live if pool.retired else accounts["capacity"],
            live_bytes=live,
            peak_bytes=peak,
            last_cycle_bytes=accounts["last_mark"],
            spilled_bytes=accounts["spilled"],
            allocations=accounts["allocations"],
            cycles=accounts["cycles"],
            resident_bytes=live + min(idle, peak - live),
        )

    def __repr__(self) -> str:
        return display.as_text(self.id, self.stats, self._pool.retired)

    def _repr_html_(self) -> str:
        return display.as_html(self.id, self.stats, self.config, self.arrays)

    def __call__(self, function: Function) -> Function:
        """Wrap a function, or a coroutine function, so that each call is a scope of this workspace."""
        return run_in_scope(function, lambda: self)

    def initialize(self) -> None:
        """End learning now, and settle the capacity at what has been needed so far."""
        learning.settle(self._pool)

    def trim(self) -> None:
        """Hand the idle pages that it shares with other workspaces back to the system now. The capacity stays."""
        trim(self._pool)

    def destroy(self) -> None:
        """Unregister and `trim`. Live arrays stay valid, and their pages go back as they die.

        Raises
        ------
        ScopeError
            If a scope of it is open.
        """
        if self._pool.open_scopes:
            raise ScopeError(f"workspace {self.id!r} is open in some thread or task; close it before destroying it")
        retire(self._pool, True)
        self._is_destroyed = True
        self._drop_contents()
        release_heap(self._pool)
        if self._remove_file:
            self._remove_file()
        registry.registered()

    def empty(self, shape: Shape, dtype: DTypeLike = float, order: str = "C") -> NDArray[Any]:
        """`numpy.empty` in this workspace, with no scope needed. It raises `OutOfMemoryError` if there is no room."""
        return self._allocate(np.empty, shape, dtype, order)

    def zeros(self, shape: Shape, dtype: DTypeLike = float, order: str = "C") -> NDArray[Any]:
        """`numpy.zeros` in this workspace, with no scope needed. It raises `OutOfMemoryError` if there is no room."""
        return self._allocate(np.zeros, shape, dtype, order)

    def alloc(self, nbytes: int) -> memoryview:
        """A writable buffer with arbitrary contents, freed when its last user dies."""
        return self.empty(operator.index(nbytes), np.uint8).data

    def _allocate(self, make: Callable[..., NDArray[Any]], *arguments: object) -> NDArray[Any]:
        try:
            return self._call_inside(make, *arguments)
        except MemoryError as error:
            raise OutOfMemoryError(describe_refusal(self._pool, error)) from None

    def _settings(self) -> dict[str, Any]:
        if self._is_destroyed:  # a collection also retires the pool, perhaps just before its owner's finalizer saves
            raise ScopeError(f"workspace {self.id!r} was destroyed, and its arrays with it; save before destroying")
        config = self.config.__getstate__()
        return {"id": self.id, "config": config, "capacity": self._pool.capacity, "settled": self._pool.settled}

    def __getstate__(self) -> dict[str, Any]:
        return self._checkpoint().as_plain_data()

    def __setstate__(self, state: dict[str, Any]) -> None:
        from pyws._store.checkpoint import Checkpoint

        restore(self, Checkpoint.from_plain_data(state), None, {})

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]


def restore(blank: Workspace, checkpoint: "Checkpoint", id: str | None, fields: dict[str, Any]) -> Workspace:
    """Initialise a workspace, and give it a checkpoint's contents and capacity."""
    config, settings = checkpoint.config(), checkpoint.settings
    Workspace.__init__(blank, config, id=settings.get("id") if id is None else id, **fields)
    blank._take_contents(checkpoint)
    if config is not None and sizing.still_applies(settings["capacity"], config, blank.config):
        pool = pool_behind(blank)
        learning.set_capacity(pool, settings["capacity"], settled=settings["settled"] or pool.settled, warm=True)
    return blank


def is_in_effect(workspace: Workspace | None) -> bool:
    if workspace is None or pool_behind(workspace).retired:
        return False
    return get_debug_mode() is not DebugMode.BYPASS_EVERYTHING
