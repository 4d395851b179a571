"""What every back end provides."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np


class Device(ABC):
    """Arrays are NumPy's on the host and CuPy's on a GPU. Callers see to it that no workspace is open."""

    is_gpu = False
    host_node = -1  # the NUMA node that a workspace on this device binds its pages to, if any

    def __init__(self, id: int, name: str) -> None:
        self.id, self.name = id, name

    @abstractmethod
    def activate(self) -> None:
        """Move the calling thread here."""

    @abstractmethod
    def holds(self, array: Any) -> bool: ...

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any: ...

    @abstractmethod
    def upload(self, source: np.ndarray[Any, Any], target: Any) -> None:
        """Copy from the host into an array here, and wait for it."""

    @abstractmethod
    def download(self, source: Any, target: np.ndarray[Any, Any]) -> None:
        """Copy an array here to the host, and wait for it."""

    def can_reach(self, other: "Device") -> bool:
        """Whether `copy_from_peer` works with arrays on the other device."""
        return False

    def copy_from_peer(self, source: Any, target: Any) -> None:
        raise NotImplementedError
