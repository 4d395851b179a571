"""Which frames of a call stack are the user's."""

import functools
import linecache
import os
from typing import NamedTuple

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PYWS = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Frame(NamedTuple):
    filename: str
    line: int
    function: str


Stack = tuple[Frame, ...]  # outermost first

NOWHERE = Frame("<library code>", 0, "")


@functools.cache
def package_of(filename: str) -> str | None:
    """The installed package that a file belongs to, "python" for the standard library, or None for the user's own."""
    parts = filename.split(os.sep)
    for index, part in enumerate(parts[:-1]):
        if part in ("site-packages", "dist-packages"):
            return parts[index + 1]
    if filename.startswith(_PYWS) or parts[-2:] == ["bin", "pyws"]:
        return "pyws"
    return "python" if filename.startswith((_STANDARD_LIBRARY, "<frozen ")) else None


def is_users(frame: Frame) -> bool:
    """Code from a string is mostly a library's, and has no source to show."""
    return package_of(frame.filename) is None and frame.filename != "<string>"


def _is_outside_python_and_numpy(frame: Frame) -> bool:
    return package_of(frame.filename) not in ("python", "numpy")


def trimmed(frames: list[tuple[str, int, str]]) -> Stack:
    """Without pyws, and without what merely started the user's code."""
    stack = [Frame(*frame) for frame in frames if package_of(frame[0]) != "pyws"]
    return tuple(stack[next((index for index, frame in enumerate(stack) if is_users(frame)), 0) :])


def up_to_blamed(stack: Stack) -> Stack:
    """It ends with the user's innermost frame or, if there is none, with the package that was run."""
    for may_be_blamed in (is_users, _is_outside_python_and_numpy):
        for index in reversed(range(len(stack))):
            if may_be_blamed(stack[index]):
                return stack[: index + 1]
    return (NOWHERE,)


def is_importing(stack: Stack) -> bool:
    """Whether the user's line allocated by making a library import something."""
    return any(frame.filename.startswith("<frozen importlib") for frame in stack[len(up_to_blamed(stack)) :])


def short_name(frame: Frame) -> str:
    return f"{frame.function} ({os.path.basename(frame.filename)}:{frame.line})"


def source_of(frame: Frame) -> str:
    return linecache.getline(frame.filename, frame.line).strip()[:200]
