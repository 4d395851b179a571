"""How readers keep a commit's bytes from being reused: a shared lock on a byte that stands for the commit.

No such lock is ever undone. It goes with the last mapping made through its descriptor, or with the process.
"""

import os

from pyws._store.format import LARGEST_NUMBER
from pyws._system import locks
from pyws._system.mounts import why_locks_are_local

FOREVER = 2 * LARGEST_NUMBER
_CATALOGUES = 1 << 62


def pin_commits(fd: int, first: int, last: int) -> None:
    locks.lock_shared(fd, first + 1, last + 2)


def pin_catalogue(fd: int, commit: int) -> None:
    locks.lock_shared(fd, _CATALOGUES + commit, _CATALOGUES + commit + 1)


def is_pinned(fd: int, born: int, died: int) -> bool:
    """Whether a commit from `born` to before `died` is. If the two are equal, whether that commit's catalogue is."""
    if born >= died:
        return locks.is_locked(fd, _CATALOGUES + born, _CATALOGUES + born + 1)
    return locks.is_locked(fd, born + 1, died + 1)


def why_locks_fail(status: os.stat_result, lock_is_seen: bool) -> str | None:
    """None if a lock on this file reaches everyone who can open it."""
    if cause := why_locks_are_local(status.st_dev):
        return f"its mount ({cause}) is not known to show locks to other hosts"
    return None if lock_is_seen else "its file system has no working locks"
