from enum import IntEnum

from pyws._fusion.backends.boxes import Box
from pyws._fusion.backends.loop import Loop

class Action(IntEnum):
    CALL = 0
    RUN = 1
    COMMIT = 2

class Program:
    def __init__(
        self,
        instructions: list[tuple[Action, int, tuple[int, ...], int, int]],
        registers: list[tuple[int, int]],
        tile_length: int,
        least_columns: int = 1,
        owner: object = None,
    ) -> None: ...

class Kernel:
    loop: Loop
    generated: Program | None
    seconds: float
    reports_at: float
    def __init__(self, loop: Loop, interpreted: Program, reports_at: float) -> None: ...
    def adopt(self, generated: Program) -> None: ...

class Nest:
    kernel: Kernel
    def __init__(self, kernel: Kernel, box: Box) -> None: ...

class Sweep:
    nests: tuple[Nest, ...]
    threads: int
    def __init__(self, nests: tuple[Nest, ...], threads: int, local_bytes: int = ...) -> None: ...

hot: list[Kernel]
