"""One block as a Blosc frame: its bits are shuffled, and then compressed by Zstandard."""

import functools
import struct
from typing import Any

from pyws._store.format import BLOCK, padded

LEVEL = 3  # on Blosc's scale of 1 to 9
LARGEST_SHUFFLED_ITEM = 255

_HEADER = struct.Struct("<4xI4xI")  # the lengths of the block and of the frame


@functools.cache
def library() -> Any:
    try:
        from numcodecs import blosc
    except ModuleNotFoundError as error:
        advice = "compressed arrays need numcodecs: pip install 'pyws-numpy[compress]'"
        raise ModuleNotFoundError(advice, name=error.name) from error
    blosc.use_threads = False  # as Zarr sets it: the callers bring threads, and Blosc's own share one lock
    return blosc


def is_available() -> bool:
    """Not without the extra, nor if the interpreter is ending and has not imported it yet."""
    try:
        library()
    except ImportError:
        return False
    return True


def compress(block: bytes | memoryview, itemsize: int) -> bytes:
    """Padded, so that any run of frames is an aligned extent."""
    blosc, width = library(), itemsize if 0 < itemsize <= LARGEST_SHUFFLED_ITEM else 1
    shuffle = blosc.BITSHUFFLE if width > 1 else blosc.NOSHUFFLE  # single bytes may be text, which it would spoil
    frame: bytes = blosc.compress(block, b"zstd", LEVEL, shuffle, BLOCK, typesize=width)
    return frame.ljust(padded(len(frame)), b"\0")


def decompress(frame: memoryview, target: memoryview) -> bool:
    """False for a frame that is not of a block of that size. Blosc trusts the lengths in its header."""
    if len(frame) < _HEADER.size:
        return False
    nbytes, length = _HEADER.unpack_from(frame)
    if nbytes != len(target) or padded(length) != len(frame):
        return False
    try:
        library().decompress(frame, target)
    except (RuntimeError, ValueError):
        return False
    return True
