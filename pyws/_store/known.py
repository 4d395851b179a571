"""What this process has written to a file, or checked in it. Any change by another program voids that."""

import dataclasses
import os
from typing import Any

from pyws._store.entry import Entry, Run

MOST_FILES = 8

Stamp = tuple[int, int, int, int, int]
Identity = tuple[tuple[Run, ...], str]


def identity(entry: Entry) -> Identity:
    return entry.runs, entry.digest


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclasses.dataclass
class Knowledge:
    intact: set[Identity] = dataclasses.field(default_factory=set)
    commit: Any = None  # as the last writer left it, to spare the next one the parsing


_by_stamp: dict[Stamp, Knowledge] = {}


def recall(stamp: Stamp) -> Knowledge:
    return _by_stamp.get(stamp) or remember(stamp, Knowledge())


def remember(stamp: Stamp, knowledge: Knowledge) -> Knowledge:
    stamps = list(_by_stamp)
    for old in stamps[:-MOST_FILES] + [each for each in stamps if each[:2] == stamp[:2]]:
        _by_stamp.pop(old, None)
    _by_stamp[stamp] = knowledge
    return knowledge
