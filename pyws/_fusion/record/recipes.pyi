"""Each recipe takes the tape, and then the parameters of its NumPy function."""

from collections.abc import Callable
from typing import Any

def __getattr__(name: str) -> Callable[..., Any]: ...
