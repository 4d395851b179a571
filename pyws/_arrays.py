"""Where an array's memory lives."""

import contextlib
from typing import Any, TypeVar, cast

import numpy as np

from pyws._scope import ScopeOut
from pyws._stack import open_workspaces
from pyws._views import is_on_gpu, pool_holding
from pyws._workspace import Workspace, is_in_effect

Array = TypeVar("Array")

_SCOPE_OUT = ScopeOut()


def scope_out() -> ScopeOut:
    """A context manager in which arrays are allocated as if no workspace were open."""
    return _SCOPE_OUT


def current() -> Workspace | None:
    """The workspace that the calling context allocates from."""
    workspace = next(open_workspaces(), None)
    return workspace if is_in_effect(workspace) else None


def workspace_of(array: object) -> Workspace | None:
    """The workspace whose arena holds an array, a view or a buffer."""
    pool = pool_holding(array)
    return None if pool is None else Workspace._of_pool(pool)


def is_attached(array: object) -> bool:
    return pool_holding(array) is not None


def detach(array: Array) -> Array:
    """A copy on the ordinary heap, or `array` itself if it is in no arena."""
    if not is_attached(array):
        return array
    with scope_out(), cast(Any, array).device if is_on_gpu(array) else contextlib.nullcontext():
        if isinstance(array, memoryview):
            return cast(Array, np.array(array).data)
        return cast(Array, cast(Any, array).copy(order="K"))
