from typing import Any

from typing_extensions import Buffer

class Descriptor:
    fd: int
    def __init__(self, fd: int) -> None: ...
    def close(self) -> None: ...

class Mapping(Buffer):
    address: int
    offset: int
    size: int
    is_file: bool
    is_private: bool
    is_pieced: bool
    inode: int
    origin: Any
    lock_holder: Descriptor | None
    @staticmethod
    def of_file(
        file: Descriptor, offset: int, size: int, *, writable: bool = False, private: bool = False
    ) -> Mapping: ...
    @staticmethod
    def of_pieces(
        file: Descriptor, pieces: list[tuple[int | None, int]], origin: object, *, private: bool = False
    ) -> Mapping: ...
    @staticmethod
    def of_ram(size: int) -> Mapping: ...
    def part(self, offset: int, size: int, origin: object = None) -> Mapping: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def release_pages(self) -> None: ...
    def bind(self, node: int) -> None: ...
    def make_private(self, file: Descriptor) -> None: ...
