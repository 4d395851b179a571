"""Memory workspaces for NumPy: unchanged code takes its arrays from a warm arena."""

import importlib as _importlib
import typing as _typing

from pyws._arrays import current, detach, is_attached, scope_out, workspace_of
from pyws._config import (
    AllocationPolicy,
    DebugMode,
    LearningPolicy,
    LocationPolicy,
    MirroringPolicy,
    ResetPolicy,
    SpillPolicy,
    WorkspaceConfiguration,
)
from pyws._errors import (
    ConfigurationError,
    DeviceError,
    OutOfMemoryError,
    ScopeError,
    StoreCorruptError,
    StoreLockedError,
    WorkspaceError,
)
from pyws._manager import get_workspace_manager, load, scoped, workspace
from pyws._workspace import Workspace

if _typing.TYPE_CHECKING:
    from pyws._affinity import Location, get_affinity_manager
    from pyws._distributed_array import ArrayType, DistributedArray
    from pyws._instrumentation import CREATED, DESTROYED, get_instrumentation
    from pyws._store.core import Store, open
    from pyws._trace import trace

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
    "MirroringPolicy",
    "OutOfMemoryError",
    "ResetPolicy",
    "ScopeError",
    "SpillPolicy",
    "Store",
    "StoreCorruptError",
    "StoreLockedError",
    "Workspace",
    "WorkspaceConfiguration",
    "WorkspaceError",
    "current",
    "detach",
    "get_affinity_manager",
    "get_instrumentation",
    "get_workspace_manager",
    "is_attached",
    "load",
    "open",
    "scope_out",
    "scoped",
    "trace",
    "workspace",
    "workspace_of",
]

# Imported on first use, so that `import pyws` costs little more than NumPy.
_LAZY = {
    "ArrayType": "_distributed_array",
    "CREATED": "_instrumentation",
    "DESTROYED": "_instrumentation",
    "DistributedArray": "_distributed_array",
    "Location": "_affinity",
    "Store": "_store.core",
    "get_affinity_manager": "_affinity",
    "get_instrumentation": "_instrumentation",
    "open": "_store.core",
    "trace": "_trace",
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "dask":
            return _importlib.import_module("pyws.dask")
        if name not in _LAZY:
            raise AttributeError(f"module 'pyws' has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(f"pyws.{_LAZY[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
