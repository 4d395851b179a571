"""Where an array's memory lives."""

import contextlib
import mmap
from typing import Any, TypeVar, cast

import numpy as np

from pyws._scopes.scope import ScopeOut
from pyws._scopes.stack import open_workspaces
from pyws._scopes.views import is_file_backed, is_on_gpu, pool_holding
from pyws._workspace.workspace import Workspace, is_in_effect

Array = TypeVar("Array")

_SCOPE_OUT = ScopeOut()


def scope_out() -> ScopeOut:
    """A context manager in which arrays are allocated as if no workspace were open."""
    return _SCOPE_OUT


def current() -> Workspace | None:
    """The workspace that the calling context allocates from."""
    workspace = next(open_workspaces(), None)
    return workspace if is_in_effect(workspace) else None


def workspace_of(a: object) -> Workspace | None:
    """The workspace whose arena holds an array, a view or a buffer."""
    pool = pool_holding(a)
    return None if pool is None else Workspace._of_pool(pool)


def is_attached(a: object) -> bool:
    """Whether an array, a view or a buffer lies in a workspace's memory. A spilled array does not."""
    return pool_holding(a) is not None


def detach(a: Array) -> Array:
    """A copy in memory from malloc, or `a` itself if it is in no arena and no file."""
    if not (is_attached(a) or is_file_backed(a)):
        return a
    with scope_out(), cast(Any, a).device if is_on_gpu(a) else contextlib.nullcontext():
        if isinstance(a, memoryview | mmap.mmap):
            return cast(Array, np.array(a).data)
        return cast(Array, cast(Any, a).copy(order="K") if hasattr(a, "flags") else cast(Any, a).copy())
