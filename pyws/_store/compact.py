"""Rewriting a store without its holes."""

from collections.abc import Callable

from pyws._store.format import corrupt
from pyws._store.writer import Writer


def compact(path: str, advance: Callable[[int], object]) -> None:
    """Copy into a new file that then takes the name. Readers keep the old one until they refresh."""
    old = Writer.open(path, 0)
    try:
        new = Writer.replacing(old.journal.file)
        try:
            new.replace_all(old.catalogue.attrs, old.catalogue.workspace)
            for name, entry in old.catalogue.arrays.items():
                new.put(name, old.array(name))
                if new.catalogue.arrays[name].checksum != entry.checksum:
                    raise corrupt(path, f"the array {name!r} fails its checksum, so nothing was changed")
                advance(entry.nbytes)
            new.commit()
        finally:
            new.close()
    finally:
        old.close()
