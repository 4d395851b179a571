"""Opening one commit for reading. It stays as it is for as long as any of its arrays lives."""

import bisect
import errno
import functools
import operator
import os
import reprlib
from collections.abc import Iterator

from pyws._errors import NoSuchVersionError, StoreCorruptError, StoreUnusableError
from pyws._store import pins
from pyws._store.blocks import Advance
from pyws._store.catalogue import Catalogue, Contents, find_catalogue, parse_catalogue
from pyws._store.file import check_regular, raise_with_path, read_exactly
from pyws._store.format import HEADER_SIZE, Slot, holds_no_commit, parse_header
from pyws._store.reader import Access, Reader
from pyws._store.stored import StoredArray
from pyws._system import files
from pyws._system.mapping import Descriptor, Mapping


def nothing_saved(path: str) -> StoreCorruptError:
    return StoreCorruptError(
        f"nothing was saved to {path!r}: its first writer is still at work, or was stopped. "
        "pyws.load(..., missing_ok=True) starts empty from such a file."
    )


class Snapshot:
    """The newest commit, or the one of a slot that another snapshot holds."""

    catalogue: Catalogue

    def __init__(self, path: str, access: Access = Access.SHARED, wanted: Slot | None = None) -> None:
        self.path = path
        try:
            while not self._open(access, wanted):
                pass
        except OSError as error:
            raise_with_path(error, path)

    def _open(self, access: Access, wanted: Slot | None) -> bool:
        file = Descriptor(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK))
        check_regular(os.fstat(file.fd), self.path)
        self._start = os.pread(file.fd, HEADER_SIZE, 0)
        self.header = parse_header(self.path, self._start)
        slot = wanted or self.header.newest
        pins.pin_commits(file.fd, slot.commit, slot.commit)
        # Arrays outlive the snapshot, and need no catalogue. So that has a pin of its own.
        try:
            second = files.reopen(file.fd, self.path, os.O_RDONLY)
        except files.NamelessError:  # another file has just taken the name
            return False
        if slot != self.header.newest and not pins.is_pinned(second.fd, slot.commit, slot.commit):
            raise self._gone(slot)
        pins.pin_catalogue(second.fd, slot.commit)
        data, self._is_from_spare = find_catalogue(slot, functools.partial(read_exactly, file.fd))
        if os.pread(file.fd, HEADER_SIZE, 0) != self._start:  # a writer may have reused its bytes before the pins
            return False
        status = os.fstat(file.fd)
        try:
            self.catalogue = parse_catalogue(self.path, slot, data, status)
        except StoreCorruptError:
            if slot == self.header.newest:
                raise
            raise self._gone(slot) from None
        if pins.why_locks_fail(status, pins.is_pinned(file.fd, slot.commit, slot.commit)):
            access = Access.COPIED
        self.reader = Reader(self.path, file, status, status.st_size, access, is_pieced=self.catalogue.is_pieced)
        self._catalogue_pin = None if access is Access.COPIED else Mapping.of_file(second, 0, 1)
        return True

    def _gone(self, slot: Slot) -> OSError:
        return StoreUnusableError(
            errno.ESTALE,
            f"commit {slot.commit}, of which this store was pickled, is gone: either the sender closed or refreshed "
            "its store and a writer has moved on, or the path is now another file",
            self.path,
        )

    def check_committed(self, *, may_be_new_store: bool = False) -> None:
        if holds_no_commit(self.path, self._start) and not (may_be_new_store and self.header.newest == Slot()):
            raise nothing_saved(self.path)

    def number_of(self, wanted: int | str) -> int:
        """A version is asked for by its number, by a count from the end, or by a tag."""
        numbers, tags = self.catalogue.numbers(), self.catalogue.keeping.tags
        if isinstance(wanted, str):
            if wanted not in tags:
                known = f"its tags are {reprlib.repr(list(tags))[1:-1]}" if tags else "see save(tag=...)"
                raise NoSuchVersionError(f"{self.path!r} has no version with the tag {wanted!r}; {known}")
            wanted = tags[wanted]
        if (wanted := operator.index(wanted)) not in numbers and not -len(numbers) <= wanted < 0:
            kept = f"versions {numbers[0]} to {numbers[-1]}" if len(numbers) > 1 else f"only version {numbers[0]}"
            kept += "" if numbers[-1] - numbers[0] < len(numbers) else ", with gaps"
            raise NoSuchVersionError(f"{self.path!r} has no version {wanted}: it keeps {kept}; see save(keep=...)")
        return wanted if wanted >= 0 else numbers[wanted]

    def version(self, number: int) -> Contents:
        """It must be one of the catalogue's numbers."""
        if number == self.catalogue.newest.number:
            return self.catalogue.newest
        index = bisect.bisect_left(self.catalogue.history, number, key=operator.itemgetter(0))
        return self.catalogue.earlier(self.path, index, self.reader.read)

    def damage(self, number: int, advance: Advance = int) -> Iterator[str]:
        """The names of what is damaged in a version."""
        try:
            contents = self.version(number)
            contents.attrs(self.path)
            names = [(entries, name) for entries in (contents.arrays, contents.parts) for name in entries]
        except StoreCorruptError:
            yield "its record"
            return
        for entries, name in names:
            try:
                if not (entry := entries[name]).dtype.startswith("ml_dtypes"):  # which need not be installed
                    StoredArray(self.reader, name, entry, contents.parts)
                if self.reader.is_intact(name, entry, advance):
                    continue
            except StoreCorruptError:
                pass
            yield name

    def all_damage(self, advance: Advance = int) -> list[str]:
        *earlier, newest = self.catalogue.numbers()
        older = [f"{name} in version {number}" for number in earlier for name in self.damage(number, advance)]
        return [*self.damage(newest, advance), *older]

    def header_warning(self) -> str | None:
        if self.header.is_damaged:
            return "one of its two header slots is damaged, so it may be showing the commit before its last"
        return "one of the two copies of its catalogue is damaged" if self._is_from_spare else None
