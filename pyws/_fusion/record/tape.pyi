from typing import Any

import numpy as np

class Action:
    action: Any
    name: str
    def __init__(
        self,
        action: object,
        name: str,
        inputs: tuple[np.dtype[Any], ...],
        output: np.dtype[Any],
        is_exact: bool = ...,
        needs_contiguous: bool = ...,
    ) -> None: ...
