"""The commit protocol, and the rules by which space is reused. docs/format.md has the argument for both."""

import contextlib
import functools
from collections.abc import Callable

from xxhash import xxh3_64_intdigest

from pyws._store.catalogue import Retired
from pyws._store.chunks import CHUNK
from pyws._store.extents import Space, gaps_between
from pyws._store.file import File
from pyws._store.format import (
    DATA_START,
    HEADER_SIZE,
    NEW_FILE,
    SLOT_OFFSETS,
    Header,
    Slot,
    corrupt,
    is_new,
    padded,
    parse_header,
)
from pyws._store.snapshot import check_catalogue, check_regular, is_any_commit_locked, lock_commits

FOREVER = 1 << 61
LEAST_WASTE_TO_TIDY = 32 << 10


class Journal:
    """A writer's view of its file: the last commit, and the catalogue that will be the next."""

    header: Header

    def __init__(self, file: File) -> None:
        self.file = file
        check_regular(file.fd, file.path)
        if is_new(file.read(0, HEADER_SIZE)):
            file.write(0, NEW_FILE)
            file.sync()
        self._header_is_durable = False  # the last writer may have died before its second sync
        self.reload()

    @property
    def next_commit(self) -> int:
        return self.header.slot.commit + 1

    def reload(self) -> None:
        """Forget all that is staged."""
        file = self.file
        self.header = parse_header(file.path, file.read(0, HEADER_SIZE))
        data = file.read(self.header.slot.offset, self.header.slot.length)
        self.catalogue = catalogue = check_catalogue(file.fd, file.path, self.header, data)
        # Someone may hold arrays that were never committed. They can lie in any gap, slack or retired extent.
        died = self.next_commit
        while died < FOREVER and is_any_commit_locked(file.fd, died):
            died += died - self.header.slot.commit
        gaps_are_free = died == self.next_commit
        for name in catalogue.arrays:
            entry, _ = catalogue.entry(name)
            catalogue.arrays[name] = entry if gaps_are_free else entry._replace(capacity=entry.nbytes)
        retired = [each if gaps_are_free else each._replace(died=died) for each in catalogue.retired_extents()]
        extents = [(entry.offset, padded(entry.capacity)) for entry in catalogue.arrays.values()]
        extents += [extent[:2] for extent in (*retired, self._old_catalogue())]
        try:
            gaps, end = gaps_between(extents)
        except ValueError as error:
            raise corrupt(file.path, str(error)) from None
        size = max(end, padded(file.size()))
        retired += [Retired(*gap, self.next_commit, died) for gap in (*gaps, (end, size - end)) if gap[1]]
        self._space = Space(size, retired)
        self._reclaim()

    def staged_lock(self) -> Callable[[int], None]:
        """What a descriptor must do to keep the extents that are staged now, or were committed last."""
        return functools.partial(lock_commits, first=self.header.slot.commit, last=self.next_commit)

    # Space

    def allocate(self, length: int) -> int:
        if not length:
            return 0
        length = padded(length)
        offset = self._space.take_hole(length)
        if offset is None and self._unchecked >= length:
            self._reclaim()
            offset = self._space.take_hole(length)
        # Giving up the fallback costs a sync, so it is for when that keeps the file much smaller.
        if offset is None and self._held_by_fallback >= max(length, self._space.end // 4):
            self._drop_fallback()
            offset = self._space.take_hole(length)
        return self._space.take_end(length) if offset is None else offset

    def retire(self, offset: int, length: int, born: int) -> None:
        """Let go of an extent. Staged arrays count as part of the next commit, as someone may have looked at them."""
        if length:
            is_staged = born == self.next_commit
            self._space.retired.append(Retired(offset, padded(length), born, self.next_commit + is_staged))
            self._unchecked += padded(length) * is_staged

    def abandon(self, offset: int, length: int) -> None:
        """Free an extent that nobody has seen, after a failed write."""
        if length:
            self._space.retired.append(Retired(offset, padded(length), self.next_commit, self.next_commit))
            with contextlib.suppress(OSError):
                self._reclaim()
                self.cut_free_end()

    def copy(self, source: int, target: int, length: int) -> None:
        for done in range(0, length, CHUNK):
            self.file.write(target + done, self.file.read(source + done, min(CHUNK, length - done)))

    def _old_catalogue(self) -> Retired:
        slot = self.header.slot
        return Retired(slot.offset, padded(slot.length), slot.commit, slot.commit)  # readers have no more use for it

    def _reclaim(self) -> None:
        newest = self.header.slot.commit
        fallback = (self.header.other or self.header.slot).commit

        @functools.cache
        def is_read(born: int, died: int) -> bool:
            return born <= newest < died or (born < died and is_any_commit_locked(self.file.fd, born, died))

        self._space.reclaim(lambda born, died: born <= fallback < max(died, born + 1) or is_read(born, died))
        self._held_by_fallback = sum(extent.length for extent in self._space.retired if not is_read(*extent[2:]))
        # Bytes that may have become free since. What is staged and still in use puts the next look off.
        self._unchecked = -sum(extent.length for extent in self._space.retired if extent.born > newest)

    def _drop_fallback(self) -> None:
        if self.header.other != self.header.slot:
            if not self._header_is_durable:
                self.file.sync()
            self._write_slot(self.header.slot)
        self._reclaim()

    # Committing

    def _write_slot(self, slot: Slot) -> None:
        """Durably, over the older one."""
        index = 1 - self.header.index
        try:
            self.file.write(SLOT_OFFSETS[index], slot.pack())
            self.file.sync()
            self.header, self._header_is_durable = Header(slot, index, self.header.slot), True
        except BaseException:
            self.file.failure = self.file.failure or "a commit was interrupted; open the file again"
            raise

    def commit(self, below: int | None = None) -> None:
        catalogue, old_catalogue = self.catalogue, self._old_catalogue()
        self._reclaim()
        catalogue.end = max((entry.offset + entry.nbytes for entry in catalogue.arrays.values()), default=0)
        catalogue.retired = self._space.retired + [old_catalogue] * bool(old_catalogue.length)
        data = catalogue.encode()
        offset = self._space.take_hole(padded(len(data)), below) or self._space.take_end(padded(len(data)))
        try:
            self.file.write(offset, data)
            self.file.sync()
        except BaseException:
            self.abandon(offset, len(data))
            raise
        self._write_slot(Slot(self.next_commit, offset, len(data), xxh3_64_intdigest(data)))
        self._space.retired, self._unchecked = catalogue.retired, FOREVER
        if self.header.slot.commit == 1:
            # Damage to one slot must not bring back the empty file that nobody committed.
            self.file.write(SLOT_OFFSETS[1 - self.header.index], self.header.slot.pack())
            self.header = self.header._replace(other=self.header.slot)
            self.file.sync_name()

    def cut_free_end(self) -> None:
        if self.file.size() > self._space.end:
            self.file.truncate(self._space.end)

    def tidy(self) -> None:
        """With nothing staged, bring a file that is mostly holes back within three times its contents."""
        arrays = self.catalogue.arrays
        contents = sum(padded(entry.capacity) for entry in arrays.values()) + padded(self.header.slot.length)
        limit = DATA_START + max(5 * contents // 2, contents + LEAST_WASTE_TO_TIDY)
        if self.file.size() <= limit:
            return
        self._reclaim()
        beyond = {extent[2:] for extent in self._space.retired if extent.offset + extent.length > limit}
        if any(is_any_commit_locked(self.file.fd, *lifetime) for lifetime in beyond if lifetime[0] < lifetime[1]):
            return
        self._drop_fallback()
        moved = False
        for name, entry in sorted(arrays.items(), key=lambda item: -item[1].capacity):
            if entry.offset + entry.capacity > limit:
                offset = self._space.take_hole(padded(entry.capacity), limit - entry.capacity)
                if offset is not None:
                    self.copy(entry.offset, offset, entry.nbytes)
                    self.retire(entry.offset, entry.capacity, entry.born)
                    arrays[name], moved = entry._replace(offset=offset, born=self.next_commit), True
        if moved or self.header.slot.offset > limit:
            self.commit(limit)
            self._drop_fallback()
        self.cut_free_end()
