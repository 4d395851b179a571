from types import CodeType
from typing import Any

linked: dict[str, object]

def is_library(filename: str) -> bool: ...
def may_be_armed(code: CodeType, namespace: dict[str, Any]) -> bool: ...
