"""Makes a scope's GPU current, and points CuPy at pyws's allocator, on the thread that opens the scope."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

from pyws._devices.cuda import CudaDevice
from pyws._devices.cuda_allocator import Allocator
from pyws._scopes.scope import pool_behind
from pyws._scopes.stack import open_workspaces

_thread_numbers = itertools.count(1)


class ThreadScopes:
    def __init__(self) -> None:
        self._number = next(_thread_numbers)  # unlike an ident, never used again
        self._ident = threading.get_ident()
        self._open = 0
        self._using: Any = None  # CuPy's context manager, while the allocator is set
        self._first_ordinal = 0

    def enter(self, device: CudaDevice) -> Callable[[], None]:
        """The result ends the scope."""
        cuda = device.cupy.cuda
        outer_ordinal = device.switch_here()
        if self._using is None:
            self._using, self._first_ordinal = (
                cuda.using_allocator(Allocator(cuda, self._number).allocate),
                outer_ordinal,
            )
            self._using.__enter__()
        self._open += 1

        def leave() -> None:
            self._open -= 1
            # Closed from another thread, the allocator stays until this thread's next scope ends. It only forwards.
            if threading.get_ident() != self._ident:
                return
            if not self._open and self._using:
                using, self._using = self._using, None
                using.__exit__(None, None, None)
                device.switch_back(self._first_ordinal)
            elif any(each is not None and pool_behind(each).gpu for each in open_workspaces()):  # not another task's
                device.switch_back(outer_ordinal)

        return leave


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.scopes = ThreadScopes()


thread = _PerThread()
