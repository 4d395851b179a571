"""Memory workspaces for NumPy: unchanged code takes its arrays from a warm arena.

Each name is imported on first use. So importing pyws, as pytest does for its plugin, does not even import NumPy.
"""

import importlib as _importlib
import sys as _sys

__version__ = "0.3.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyws._config.configuration import WorkspaceConfiguration
    from pyws._config.policies import (
        AllocationPolicy,
        DebugMode,
        LearningPolicy,
        LocationPolicy,
        MirroringPolicy,
        ResetPolicy,
        SpillPolicy,
    )
    from pyws._devices.affinity import Location, get_affinity_manager
    from pyws._devices.distributed_array import ArrayType, DistributedArray
    from pyws._errors import (
        ConfigurationError,
        DeviceError,
        OutOfMemoryError,
        ScopeError,
        StoreConflictError,
        StoreCorruptError,
        StoreLockedError,
        WorkspaceError,
    )
    from pyws._fusion.decorator import fused
    from pyws._stats import WorkspaceStats
    from pyws._store.core import Store, open
    from pyws._store.loading import Version, history
    from pyws._tracing.instrumentation import CREATED, DESTROYED, LogEntry, get_instrumentation
    from pyws._tracing.trace import trace
    from pyws._workspace.arrays import current, detach, is_attached, scope_out, workspace_of
    from pyws._workspace.lookup import load, scoped, workspace
    from pyws._workspace.manager import get_workspace_manager
    from pyws._workspace.workspace import Workspace

__all__ = [
    "CREATED",
    "DESTROYED",
    "AllocationPolicy",
    "ArrayType",
    "ConfigurationError",
    "DebugMode",
    "DeviceError",
    "DistributedArray",
    "LearningPolicy",
    "Location",
    "LocationPolicy",
    "LogEntry",
    "MirroringPolicy",
    "OutOfMemoryError",
    "ResetPolicy",
    "ScopeError",
    "SpillPolicy",
    "Store",
    "StoreConflictError",
    "StoreCorruptError",
    "StoreLockedError",
    "Version",
    "Workspace",
    "WorkspaceConfiguration",
    "WorkspaceError",
    "WorkspaceStats",
    "current",
    "detach",
    "fused",
    "get_affinity_manager",
    "get_instrumentation",
    "get_workspace_manager",
    "history",
    "is_attached",
    "load",
    "open",
    "scope_out",
    "scoped",
    "trace",
    "workspace",
    "workspace_of",
]

# The private names are here so that pickles can name `pyws`.
_NAMES = {
    "_config.configuration": "WorkspaceConfiguration",
    "_config.policies": "AllocationPolicy DebugMode LearningPolicy LocationPolicy MirroringPolicy "
    "ResetPolicy SpillPolicy",
    "_devices.affinity": "Location get_affinity_manager",
    "_devices.distributed_array": "ArrayType DistributedArray",
    "_errors": "ConfigurationError DeviceError OutOfMemoryError ScopeError StoreCorruptError StoreLockedError "
    "WorkspaceError ForeignFileError NewerFormatError NoRoomError NoSuchEntryError NoSuchVersionError "
    "StoreConflictError StoreUnusableError",
    "_fusion.decorator": "fused _unpickle",
    "_ipython": "load_ipython_extension unload_ipython_extension",
    "_stats": "WorkspaceStats",
    "_store.core": "Store open",
    "_store.loading": "Version history",
    "_tracing.instrumentation": "CREATED DESTROYED LogEntry get_instrumentation",
    "_tracing.trace": "trace",
    "_workspace.arrays": "current detach is_attached scope_out workspace_of",
    "_workspace.lookup": "load scoped workspace",
    "_workspace.manager": "get_workspace_manager",
    "_workspace.workspace": "Workspace",
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names.split()}

# What pickles of version 0.1 name in modules that are gone. Today each is in `pyws`, without a leading underscore.
_IN_OLD_PICKLES = {
    "_affinity": "get_affinity_manager",
    "_arrays": "current detach is_attached scope_out workspace_of",
    "_distributed_array": "_NoSuchEntryError",
    "_instrumentation": "LogEntry get_instrumentation",
    "_manager": "get_workspace_manager load scoped workspace",
    "_trace": "trace",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "dask":
            return _importlib.import_module("pyws.dask")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'pyws' has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(f"pyws.{_MODULE_OF[name]}"), name)
        return globals()[name]

    class _GoneModule(type(_sys)):
        def __getattr__(self, name: str) -> object:
            if name not in _IN_OLD_PICKLES[self.__name__.removeprefix("pyws.")].split():
                raise AttributeError(f"module {self.__name__!r} is gone, and no pickle names {name!r} in it")
            return __getattr__(name.removeprefix("_"))

    _sys.modules.update({f"pyws.{name}": _GoneModule(f"pyws.{name}") for name in _IN_OLD_PICKLES})


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
