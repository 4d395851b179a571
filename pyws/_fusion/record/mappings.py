"""Whether two mappings may show the same bytes of a file."""

import os
from typing import Any, NamedTuple

from pyws._system.mapping import Mapping


class _Span(NamedTuple):
    inode: int  # 0 if the file is not known
    start: float = 0
    stop: float = float("inf")


def _span(owner: Any) -> _Span:
    if isinstance(owner, Mapping):
        return _Span(owner.inode) if owner.is_pieced else _Span(owner.inode, owner.offset, owner.offset + owner.size)
    try:
        status = os.stat(owner.filename)
    except (OSError, TypeError):
        return _Span(0)
    is_same_file = status.st_size == owner.base.size()  # its name may have gone to another
    return _Span(status.st_ino, owner.offset, owner.offset + owner.nbytes) if is_same_file else _Span(0)


def may_share(one: Any, other: Any) -> bool:
    """Each is a `np.memmap` or one of pyws's own."""
    first, second = _span(one), _span(other)
    if first.inode and second.inode:
        return first.inode == second.inode and first.start < second.stop and second.start < first.stop
    return True
