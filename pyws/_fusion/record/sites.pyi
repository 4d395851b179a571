from types import CodeType
from typing import Any

def site_of(sites: list[Any], statement: int) -> tuple[CodeType, int, str]: ...
