"""What differs between systems, for Python code. The build picks a layer, and linux.py or darwin.py is its half."""

import sys
from typing import IO, Protocol

from pyws._system.mapping import Descriptor
from pyws._system.memory import LAYER


class System(Protocol):
    HAS_NUMA: bool

    def reopen(self, fd: int, path: str, flags: int) -> Descriptor | None:
        """None if the file cannot be reached without a name, and has lost its last."""

    def unnamed_file(self, directory: str) -> IO[bytes]: ...
    def sync(self, fd: int) -> None:
        """Make a file or a directory survive a power cut."""

    def sync_data(self, fd: int) -> None:
        """The same, but perhaps without the file's times."""

    def reserve(self, fd: int, offset: int, length: int) -> None:
        """Give a range its disk space, unchanged. A hole inside the file may get its own only when written."""

    def why_locks_are_local(self, device: int) -> str | None: ...

    def available_memory(self) -> float: ...
    def resident_bytes(self) -> int: ...
    def peak_resident_bytes(self) -> int | None:
        """None if getrusage is the only record."""

    def mapping_limit_reached(self) -> int:
        """The most mappings that a process may have, if this one has about as many, or else 0."""

    def cpu_limit(self) -> float: ...
    def own_cpus(self) -> set[int] | None:
        """Those that this thread is kept on, or None if the system has no such thing."""

    def run_on(self, cpus: set[int]) -> None: ...


system: System
if sys.platform == "linux" and LAYER == "linux":
    from pyws._system import linux

    system = linux
else:
    from pyws._system import darwin

    system = darwin
