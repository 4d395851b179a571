"""A conversion's target appears whole or not at all, and replaces only what it may."""

import contextlib
import errno
import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from pyws._system.files import sync, sync_directory
from pyws._system.signals import HeldSignals

ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


def is_zarr(directory: Path) -> bool:
    return any((directory / mark).exists() for mark in ZARR_MARKS)


def check_target(source: Path, target: Path, overwrite: bool) -> None:
    place, origin = Path(os.path.realpath(target)), Path(os.path.realpath(source))
    if not place.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "no such directory", str(place.parent))
    if origin.is_relative_to(place):
        raise FileExistsError(f"{str(target)!r} is the source, or holds it")
    if os.path.lexists(target) and not overwrite:
        raise FileExistsError(f"{str(target)!r} exists; pass --overwrite to replace it")
    if place.exists() and not (place.is_file() or is_zarr(place) or (place.is_dir() and not any(place.iterdir()))):
        raise FileExistsError(f"{str(target)!r} is neither a file nor a Zarr store, so it is not replaced")


def _sync_tree(top: Path) -> None:
    for each in (*top.rglob("*"), top):
        if each.is_dir():
            sync_directory(str(each))
        else:
            with each.open("rb") as file:
                sync(file.fileno())


def _replace(draft: Path, place: Path) -> None:
    """Only a file can replace a file in one step. Otherwise the old one steps aside, and returns after a failure."""
    old = draft.with_name("replaced")
    try:
        if place.exists() and place.is_dir() == draft.is_dir():
            shutil.copymode(place, draft)
        if place.exists() and (place.is_dir() or draft.is_dir()):
            place.rename(old)
        draft.replace(place)
    finally:
        if old.exists() and not place.exists():
            old.rename(place)


@contextlib.contextmanager
def _holding_signals() -> Iterator[Callable[[], None]]:
    """A handler's exception could land anywhere, and the libraries that write would swallow or replace it."""

    def stop_if_signalled() -> None:
        if signals.pending:
            raise InterruptedError(signal.strsignal(signals.pending[0]))

    signals = HeldSignals(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    try:
        signals.hold()
        yield stop_if_signalled
    finally:
        signals.let_through()


@contextlib.contextmanager
def drafting(source: Path, target: Path, overwrite: bool) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Provide a path to write to, in a directory of its own beside the target, and a check to call between pieces."""
    place = Path(os.path.realpath(target))
    with (
        _holding_signals() as stop_if_signalled,
        tempfile.TemporaryDirectory(prefix=".pyws-", dir=place.parent, ignore_cleanup_errors=True) as directory,
    ):
        yield (draft := Path(directory, "draft")), stop_if_signalled
        _sync_tree(draft)
        stop_if_signalled()
        check_target(source, target, overwrite)  # it may have appeared meanwhile
        _replace(draft, place)
        sync_directory(str(place.parent))
