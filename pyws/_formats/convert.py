"""Converts one file to another format."""

import contextlib
import importlib
import shutil
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pyws._errors import WorkspaceError
from pyws._formats import isolation, own
from pyws._formats.arrays import Array, Box, shape_of
from pyws._formats.contents import Contents
from pyws._formats.limits import give_text_a_width
from pyws._formats.publishing import check_target, drafting
from pyws._text import format_bytes


class Format(NamedTuple):
    module: str  # has `read(path)`, `fit(contents)`, which leaves out what it cannot hold, and `write(path, contents)`
    best_ratio: int = 1  # how much its compression may be trusted to save, in judging whether the disk has room
    may_crash: bool = False  # on a damaged file


_OWN, _HDF5 = Format("pyws._formats.own"), Format("pyws._formats.hdf5", may_crash=True)
_FORMATS = {
    ".pyws": _OWN,
    ".npz": Format("pyws._formats.npz"),
    ".safetensors": Format("pyws._formats.safetensors"),
    ".h5": _HDF5,
    ".hdf5": _HDF5,
    ".zarr": Format("pyws._formats.zarr", best_ratio=100),
}
_EXTRAS = {"h5py": "hdf5", "zarr": "zarr"}


class Progress(Protocol):
    """In bytes."""

    def reset(self, total: int) -> object: ...
    def update(self, n: int) -> object: ...


class ConversionError(WorkspaceError):
    """It says what the user can change."""


@contextlib.contextmanager
def _explaining(activity: str) -> Iterator[None]:
    """Other libraries raise all kinds of errors for a damaged file."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = f"'pyws-numpy[{_EXTRAS[error.name]}]'" if error.name in _EXTRAS else error.name
        raise ConversionError(f"cannot {activity} without {error.name}: pip install {package}") from error
    except Exception as error:
        if isinstance(error, WorkspaceError) and not getattr(error, "errno", None):  # which would name the draft
            raise
        is_bare = isinstance(error, LookupError | MemoryError) or not str(error)
        words = [type(error).__name__] * is_bare + [str(error)[:500], *getattr(error, "__notes__", ())]
        raise ConversionError(f"cannot {activity}: {' '.join(words)}") from error


def _formats_of(source: Path, target: Path, version: int | str | None) -> tuple[Format, Format]:
    """A source whose name tells no format is taken for a pyws file."""
    read, written = _FORMATS.get(source.suffix.lower(), _OWN), _FORMATS.get(target.suffix.lower())
    if not written or (written is _OWN and source.suffix.lower() not in _FORMATS):
        name = str(source if written else target)
        raise ConversionError(f"the name {name!r} tells no format; end it with one of {', '.join(_FORMATS)}")
    if read is written:
        raise ConversionError(f"by their names, {str(source)!r} and {str(target)!r} have the same format")
    if version is not None and read is not _OWN:
        raise ConversionError(f"only a pyws file has versions, and {str(source)!r} is none")
    if stat.S_IFMT(source.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise ConversionError(f"{str(source)!r} is not a regular file")
    return read, written


def _reading(source: str, kind: Format, version: int | str | None) -> contextlib.AbstractContextManager[Contents]:
    if kind is _OWN:
        return own.read(source, version)
    return isolation.read(kind.module, source) if kind.may_crash else importlib.import_module(kind.module).read(source)


def _checked_size(contents: Contents, target: Path, kind: Format) -> int:
    """A small file can describe a huge array that it never wrote."""
    total, free = sum(array.nbytes for array in contents.arrays.values()), shutil.disk_usage(target.parent).free
    if total > free * kind.best_ratio:
        raise ConversionError(f"{str(target)!r} needs {format_bytes(total)}, and {format_bytes(free)} are free")
    return total


def _watched(array: Array, activity: str, progress: Progress) -> Array:
    def read(box: Box) -> Any:
        with _explaining(activity):
            piece = array.read(box)
        progress.update(replace(array, shape=shape_of(box)).nbytes)
        return piece

    return replace(array, read=read)


def convert(source: Path, target: Path, version: int | str | None, overwrite: bool, progress: Progress) -> Contents:
    """Return what was written, and what was left out."""
    read, written = _formats_of(source, target, version)
    check_target(source, target, overwrite)
    with contextlib.ExitStack() as stack:
        with _explaining(f"write {str(target)!r}"):
            writer = importlib.import_module(written.module)
        with _explaining(f"read {str(source)!r}"):
            contents = stack.enter_context(_reading(str(source), read, version))
            _checked_size(contents, target, written)
            give_text_a_width(contents)
            writer.fit(contents)
        if contents.left_out and not contents.arrays and not contents.attrs:
            reasons = "; ".join(f"{name!r}: {reason}" for name, reason in contents.left_out)
            raise ConversionError(f"nothing of {str(source)!r} can go into {str(target)!r}: {reasons}")
        progress.reset(_checked_size(contents, target, written))
        with _explaining(f"write {str(target)!r}"), drafting(source, target, overwrite) as (draft, stop_if_signalled):
            for name, array in contents.arrays.items():
                watched = _watched(array, f"read {name!r} in {str(source)!r}", progress)
                contents.arrays[name] = replace(watched, before_piece=stop_if_signalled)
            writer.write(str(draft), contents)
    return contents
