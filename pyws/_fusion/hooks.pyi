"""Only rewritten code calls these."""

from typing import Any

def __getattr__(name: str) -> Any: ...
