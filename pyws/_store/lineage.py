"""What a workspace knows of the files that it has loaded or saved, so that it never replaces another writer's work."""

import dataclasses
import os
from collections import deque

from pyws._errors import StoreConflictError
from pyws._store.catalogue import Contents

IDS_KEPT = 16  # a save that was interrupted may or may not have been committed, so the last id is not enough


@dataclasses.dataclass
class Sighting:
    """What a load found at a path."""

    newest: str = ""  # the id of the newest version, if there was one
    older: int | None = None  # the number of the version that was loaded in its place
    is_partial: bool = False


class Lineage:
    def __init__(self) -> None:
        self._ids: dict[str, deque[str]] = {}  # by real path, the versions that it may replace
        self._loaded: tuple[str, Sighting] = "", Sighting()

    def note_load(self, path: str, sighting: Sighting) -> None:
        self._loaded = os.path.realpath(path), sighting
        self.note(self._loaded[0], sighting.newest)

    def note(self, path: str, *ids: str) -> None:
        self._ids.setdefault(path, deque(maxlen=IDS_KEPT)).extend(ids)

    def sighting(self, path: str, newest: Contents) -> Sighting:
        """The load's, if nothing has been saved to its path since."""
        source, sighting = self._loaded
        return sighting if (source, sighting.newest) == (path, newest.id) else Sighting()

    def check(self, path: str, newest: Contents) -> None:
        if not newest.number:
            return
        if self.sighting(path, newest).is_partial:
            cause = "this workspace was loaded from it only in part, and the rest would be lost"
        elif path in self._ids and newest.id not in self._ids[path]:
            cause = f"another writer has committed version {newest.number} since this workspace last saw the file"
        elif path not in self._ids and not newest.workspace and (newest.arrays or newest.attrs_json != b"{}"):
            cause = "it holds a store's arrays, and no checkpoint"
        else:
            return
        raise StoreConflictError(f"not saving to {path!r}: {cause}. Use another path, or pass overwrite=True")
