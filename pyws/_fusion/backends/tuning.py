"""The back ends' constants. Tests lower them, to reach every path with small arrays."""

from dataclasses import dataclass


@dataclass
class Tuning:
    register_bytes: int = 24 << 10  # of all registers together, to stay in the first level of cache
    shortest_tile: int = 256  # below this, the calls cost more than the second level of cache does
    longest_tile: int = 8192
    hot_seconds: float = 0.001  # in the interpreter, after which a loop is compiled; that takes about 0.01
    loading_seconds: float = 0.02  # the same for all loops together, after which LLVM is loaded; that takes about 0.1
    most_generated: int = 512  # loops with machine code at one time, each of which holds a few hundred KiB
    most_steps: int = 1500  # of a loop that is compiled
    waits_for_compiler: bool = False
    cpu: tuple[str, str] | None = None  # LLVM's name and features; by default this machine's

    def tile_length(self, bytes_per_point: int) -> int:
        fitting = self.register_bytes // max(bytes_per_point, 1) // 64 * 64
        return min(max(fitting, self.shortest_tile), self.longest_tile)


tuning = Tuning()
