"""The commit protocol. docs/format.md has the argument for it.

A writer's whole state is one transaction. A commit or a rollback builds the next aside, and swaps it in by one
assignment. If an exception comes before that, the old one's phase tells the next call how to finish the step.
"""

import contextlib
import dataclasses
import errno
import functools
import os
from collections.abc import Callable, Iterator

from xxhash import xxh3_64_intdigest

from pyws._errors import ForeignFileError, NewerFormatError, StoreCorruptError, StoreUnusableError
from pyws._store import known
from pyws._store.blocks import Advance
from pyws._store.catalogue import Contents, Record, Retired, encode_catalogue
from pyws._store.commit import Commit, catalogue_range, ranges_of_retired, read_commit
from pyws._store.entry import Entry, Extent
from pyws._store.extents import Range, end_of, range_of, total, union, without
from pyws._store.file import File, RevokedError, read_exactly
from pyws._store.format import (
    ALIGNMENT,
    DATA_START,
    FORMAT,
    HEADER_SIZE,
    SLOT_OFFSETS,
    Slot,
    fits_in_header,
    is_new,
    parse_header,
    room_for_catalogue,
)
from pyws._store.keeping import Keeping
from pyws._store.moving import move, units_of
from pyws._store.transaction import Phase, Transaction

LEAST_WASTE_TO_TIDY = 32 << 10


def is_damaged_store(error: StoreCorruptError) -> bool:
    return not isinstance(error, ForeignFileError | NewerFormatError)


@contextlib.contextmanager
def _if_the_system_allows() -> Iterator[None]:
    """For work that only saves space. An error without a number is not the system's."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise


class Writer:
    """Make it, call `open`, and call `close` whatever happens."""

    _transaction: Transaction | None = None

    def __init__(self, path: str) -> None:
        self.file = File(path)
        self._is_first = False  # whether it found no commit, so that even an empty one is news
        self._must_publish = False

    def open(
        self,
        flags: int,
        timeout: float | None = None,
        *,
        may_replace: Callable[[StoreCorruptError], bool] | None = None,
        starts_empty: bool = False,
        keep: int | None = None,
        check: Callable[[Contents], object] = id,
        first_slot: Slot = Slot(),  # noqa: B008
    ) -> None:
        """`may_replace` decides about a file that does not open as a store. Without it, changes are made in place.

        `check` sees the newest version before anything is written, and may raise.
        """
        file = self.file
        file.open(flags, timeout)
        if file.why_locks_fail and may_replace is None:
            raise StoreUnusableError(
                errno.ENOLCK,
                f"cannot change it in place: {file.why_locks_fail}, so readers and other writers would not be safe. "
                'Reading, load, save and mode "w" work; for the rest, mount it with locks or use another disk',
                file.path,
            )
        knowledge, start = known.recall(known.stamp_of(file.status())), file.read(0, HEADER_SIZE)
        base = None
        try:
            slot = first_slot if is_new(start) else parse_header(file.path, start).newest
            base = knowledge.commit if knowledge.commit and knowledge.commit.slot == slot else read_commit(file, slot)
        except StoreCorruptError as error:
            if may_replace is None or not may_replace(error):
                raise
        if base and base.damage and may_replace is None:
            raise StoreCorruptError(base.damage)
        check(base.newest if base else Contents())
        self._is_first = base is not None and not slot.commit
        if base is None:
            self._begin_draft(Commit(), starts_empty)
        elif file.why_locks_fail or base.damage:  # in place, it would write over what is left of the damaged version
            is_kept = (keep or base.keeping.keep) > 1 or base.keeping.tags  # or it would be copied only to be dropped
            bare = Commit(newest=base.newest, keeping=base.keeping._replace(abandoned=frozenset()))
            self._begin_draft(base if is_kept else bare, starts_empty)
        else:
            self._begin(base, knowledge.intact, starts_empty)
        self.transaction.keeping = self.transaction.keeping._replace(keep=keep or self.transaction.keeping.keep)

    def _begin(
        self, base: Commit, intact: set[known.Identity], starts_empty: bool, before: Transaction | None = None
    ) -> None:
        """Start from the newest commit in the file, whose writer may have been stopped before it was durable."""
        file, start = self.file, self.file.read(0, HEADER_SIZE)
        slots = [None, None] if is_new(start) else parse_header(file.path, start).slots
        if slots != [base.slot, base.slot]:
            newer = int(slots[1] == base.slot)
            file.write(SLOT_OFFSETS[newer], base.slot.pack())
            file.sync()
            if base.slot.commit:
                file.write(SLOT_OFFSETS[1 - newer], base.slot.pack())
        transaction = Transaction(file, base.guarding_uncommitted_arrays(file), intact, starts_empty=starts_empty)
        if before:
            transaction.go_on_filling(before)
        self._transaction = transaction

    def _begin_draft(self, old: Commit, starts_empty: bool, advance: Advance = int) -> None:
        """Start a new file to take this one's place, with the versions of `old`."""
        source = self.file.reopen(os.O_RDONLY)
        self.file.start_draft()
        self._begin(Commit(), set(), starts_empty)
        transaction = self.transaction
        transaction.last_version, transaction.keeping = old.newest.number, Keeping() if starts_empty else old.keeping
        if old.versions and not starts_empty:
            stager = transaction.space()[0]
            versions = [each.with_entries(Entry.without_slack) for each in old.versions]
            units = units_of(versions)
            targets = {unit: stager.space.take(unit[1] - unit[0], alignment) for unit, alignment in units.items()}
            moved = move(versions, targets, functools.partial(read_exactly, source.fd), stager, 1, advance)
            transaction.earlier, transaction.previous = moved, moved[-1]

    @property
    def transaction(self) -> Transaction:
        """The one that is open, once any interrupted commit or rollback is settled."""
        old, file = self._transaction, self.file
        if old is None or not file.is_open:
            raise StoreUnusableError(errno.EBADF, file.refusal, file.path)
        if old.phase is Phase.STAGING:
            return old
        slot = parse_header(file.path, file.read(0, HEADER_SIZE)).newest
        if old.phase is Phase.COMMITTING and slot == old.base.slot:
            old.phase = Phase.STAGING
            return old
        old.forget_readers()
        is_committed = old.phase is Phase.COMMITTING
        if not is_committed:
            with contextlib.suppress(MemoryError):  # such a window stays shared, and its pin keeps its bytes out of use
                old.end_filling()
        self._must_publish |= slot != old.base.slot
        base = old.base if slot == old.base.slot else read_commit(file, slot)
        self._begin(base, old.intact, old.starts_empty and base is old.base, old if is_committed else None)
        assert self._transaction
        return self._transaction

    @property
    def has_staged_work(self) -> bool:
        transaction = self.transaction
        return transaction.is_changed or transaction.encoded_attrs() != transaction.attrs_json

    def commit(self, *, is_last: bool = True, before_publishing: Callable[[], object] = int) -> None:
        """Unless it is the last, arrays from `create` stay with their owners."""
        if self.has_staged_work or (self._is_first and not self.transaction.base.slot.commit):
            transaction = self.transaction
            newest = transaction.contents(is_last=is_last or bool(self.file.why_locks_fail))
            self._must_publish = True
            self._write_commit(*transaction.keeping.evict([*transaction.earlier, newest]))
        if self._must_publish:
            before_publishing()
            self.file.publish()
            self._must_publish = False
            with _if_the_system_allows():
                self._tidy()

    def _write_commit(self, keeping: Keeping, versions: list[Contents], below: int = 0) -> None:
        transaction, file = self.transaction, self.file
        stager, retired = transaction.reserved_space()
        base, number = transaction.base, transaction.number
        if parse_header(file.path, file.read(0, HEADER_SIZE)).newest != base.slot:
            file.refusal = "another program has written over the file while it was open"
            file.check_writable()

        def allocate(length: int) -> int:
            return stager.space.take_hole(length, ALIGNMENT, below) or stager.space.take(length)

        def recorded(version: Contents) -> Contents:
            data = (version := version.with_entries(Entry.without_slack)).encode(file.path)
            file.write(offset := allocate(len(data)), data)
            return dataclasses.replace(
                version, record=Record(Extent(offset, len(data), number), xxh3_64_intdigest(data))
            )

        versions = [each if each.record else recorded(each) for each in versions[:-1]] + versions[-1:]
        usage, retiring = base.turnover(versions)
        retired = retired + retiring
        transaction.forget_readers()
        if transaction.has_pinned_staging():  # someone holds an array that was staged, and perhaps replaced since
            accounted = union(usage.ranges + base.usage.ranges + ranges_of_retired(retired) + stager.space.holes())
            strays = {*without([(DATA_START, stager.space.end)], accounted), *map(range_of, transaction.inherited)}
            retired += [Retired(start, stop - start, number, number + 1) for start, stop in strays]
        entries = versions[-1].entries()
        unseen = [entry for each in versions[:-1] for entry in each.entries()] if not base.versions else []
        is_pieced = (base.is_pieced and len(versions) > 1) or any(entry.is_pieced for entry in entries + unseen)
        data = encode_catalogue(file.path, versions, keeping, retired, is_pieced)
        slot = Slot(FORMAT, number, allocate(room_for_catalogue(len(data))), len(data), xxh3_64_intdigest(data))
        file.write(slot.offset, data)
        second = slot.pack()
        if fits_in_header(len(data)):
            second = second.ljust(slot.spare_offset - SLOT_OFFSETS[1], b"\0") + data
        else:
            file.write(slot.spare_offset, data)
        usage = usage.changed(added=[catalogue_range(slot)])
        intact = transaction.intact.intersection(map(known.identity, entries))
        following = Transaction(file, Commit(slot, versions[-1], versions, keeping, retired, usage, is_pieced), intact)
        following.go_on_filling(transaction)
        file.sync()
        transaction.phase = Phase.COMMITTING
        file.write(SLOT_OFFSETS[1], second)
        file.sync()
        file.write(SLOT_OFFSETS[0], slot.pack())
        self._transaction = following

    def rollback(self) -> None:
        if self._transaction:
            self._transaction.phase = Phase.ROLLED_BACK
        self.give_space_back()

    def give_space_back(self) -> None:
        with _if_the_system_allows():
            self.transaction.give_space_back()

    def _tidy(self) -> None:
        """With nothing staged, bring a file that is mostly holes back within three times what it must hold."""
        base = self.transaction.base
        if self.file.status().st_size <= _size_limit(base.usage.size):
            return
        pinned = union(ranges_of_retired(base.still_pinned(self.file)))
        limit = _size_limit(base.usage.size + total(pinned))
        if self.file.status().st_size <= limit:
            return
        try:
            if end_of(pinned) <= limit < base.usage.end and not self._move_below(limit):
                # Small extents split the holes. With all of them out of the way, the start is one hole.
                self.transaction.give_space_back()
                space, units = self.transaction.space()[0].space, units_of(base.versions)
                self._move({unit: space.take_end(unit[1] - unit[0], alignment) for unit, alignment in units.items()})
                self._move_below(limit)
        finally:
            self.give_space_back()

    def _move_below(self, limit: int) -> bool:
        space, targets = self.transaction.space()[0].space, {}
        units = units_of(self.transaction.base.versions)
        for unit in sorted(units, key=lambda unit: unit[0] - unit[1]):
            if unit[1] > limit:
                if (offset := space.take_hole(unit[1] - unit[0], units[unit], limit)) is None:
                    return False
                targets[unit] = offset
        self._move(targets, limit)
        return True

    def _move(self, targets: dict[Range, int], below: int = 0) -> None:
        transaction = self.transaction
        stager = transaction.reserved_space()[0]
        moved = move(transaction.base.versions, targets, self.file.read, stager, transaction.number)
        self._write_commit(transaction.base.keeping, moved, below)

    def compact(self, advance: Advance) -> None:
        """Copy every version into a new file, which then takes the name."""
        if self.transaction.base.versions:
            self._begin_draft(self.transaction.base, False, advance)
            self._write_commit(self.transaction.keeping, self.transaction.earlier)
            self.file.publish()

    def close(self) -> None:
        """Without committing. What is staged gives its disk space back."""
        try:
            if self._transaction and self.file.is_open:
                with _if_the_system_allows(), contextlib.suppress(RevokedError, StoreCorruptError):
                    transaction = self._transaction
                    if transaction.has_used_space() or transaction.phase is not Phase.STAGING:
                        self.rollback()
                    knowledge = known.Knowledge(self.transaction.intact, self.transaction.base)
                    known.remember(known.stamp_of(self.file.status()), knowledge)
        finally:
            self.file.close()
            self._transaction = None


def _size_limit(needed: int) -> int:
    return DATA_START + max(5 * needed // 2, needed + LEAST_WASTE_TO_TIDY)
