from types import CodeType
from typing import Any

def running_stacks() -> dict[int, list[tuple[CodeType, dict[str, Any], int]]]: ...
