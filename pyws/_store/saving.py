"""`Workspace.save`: in the caller's thread or finished in another, in order, and safe to call from a signal handler."""

import contextlib
import dataclasses
import errno
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator

from pyws._errors import StoreConflictError, StoreCorruptError, WorkspaceError
from pyws._store import background, compression, shutdown
from pyws._store.attrs import json_attrs
from pyws._store.catalogue import Contents, encode_json
from pyws._store.checkpoint import Checkpoint
from pyws._store.failures import Outcome
from pyws._store.file import RevokedError, check_can_create
from pyws._store.format import FIRST_SAVE
from pyws._store.keeping import MOST_VERSIONS
from pyws._store.lineage import Lineage
from pyws._store.loading import holds_nothing_yet
from pyws._store.reader import Access
from pyws._store.snapshot import Snapshot
from pyws._store.state.encoding import encode
from pyws._store.values import check_name, check_timeout
from pyws._store.writer import Writer, is_damaged_store


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    keep: int | None = None
    tag: str | None = None
    compress: bool | None = None
    wait: bool = True
    overwrite: bool = False
    allow_pickle: bool = False
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.keep is not None and not 1 <= operator.index(self.keep) <= MOST_VERSIONS:
            raise ValueError(f"keep must be from 1 to {MOST_VERSIONS:,}, not {self.keep}")
        if self.tag is not None and not check_name(self.tag).lstrip("-0123456789"):
            raise ValueError(f"the tag {self.tag!r} is empty, or would be taken for a version's number")
        if self.compress not in (None, True, False):
            raise TypeError(f"compress must be True or False, not {self.compress!r}")
        if self.compress and not sys.is_finalizing():
            compression.library()
        check_timeout(self.timeout)

    def covers(self, other: "Options") -> bool:
        """Whether a save with these leaves nothing for the other to do."""
        return all(getattr(other, name) in (None, getattr(self, name)) for name in ("keep", "tag", "compress"))


def _newest_at(path: str) -> Contents:
    try:
        return Contents() if holds_nothing_yet(path) else Snapshot(path, Access.COPIED).catalogue.newest
    except StoreCorruptError as error:
        if not is_damaged_store(error):
            raise
        return Contents()


def rehearse(path: str, checkpoint: Checkpoint, lineage: Lineage, options: Options) -> None:
    """Raise now what a save would raise however long the run, and from now on notice other writers."""
    json_attrs(checkpoint.attrs)
    encode(checkpoint.arrays, checkpoint.state, allow_pickle=options.allow_pickle)
    background.wait_for_save(path := os.path.realpath(path))
    if not os.path.exists(path):
        check_can_create(path)
    elif not os.access(path, os.R_OK | os.W_OK):
        raise PermissionError(errno.EACCES, "it cannot be written, so nothing could be saved to it", path)
    newest = _newest_at(path)
    if not options.overwrite:
        lineage.check(path, newest)
        lineage.note(path, newest.id)


class _Save:
    def __init__(self, path: str, lineage: Lineage, options: Options) -> None:
        self.writer, self.lineage, self.options = Writer(path), lineage, options
        self.path = self.writer.file.path
        self.turn = threading.RLock()  # held by the thread that finishes it
        self.is_superseded = self._is_finished = False

    def _check(self, newest: Contents) -> None:
        if not self.options.overwrite:
            self.lineage.check(self.path, newest)

    def _check_again(self) -> None:
        """Without locks, another writer may have replaced the file meanwhile."""
        if self.writer.file.why_locks_fail:
            self._check(_newest_at(self.path))

    def stage(self, checkpoint: Checkpoint, interrupted: "_Save | None") -> None:
        # What cannot be stored is refused before the file is touched.
        options, writer, found = self.options, self.writer, []
        attrs_json = encode_json(json_attrs(checkpoint.attrs))
        untied = encode(checkpoint.arrays, checkpoint.state, allow_pickle=options.allow_pickle)
        if interrupted:
            with interrupted.turn:
                interrupted.writer.file.revoke()
        for path, earlier in list(background.saves.items()):
            if path == self.path or not earlier.writer.file.is_open:
                with earlier.turn:
                    background.saves.pop(path, None)

        def check(newest: Contents) -> None:
            self._check(newest)
            found.append(newest)

        keep = options.keep and operator.index(options.keep)
        writer.open(
            os.O_CREAT, options.timeout, may_replace=is_damaged_store, keep=keep, check=check, first_slot=FIRST_SAVE
        )
        transaction = writer.transaction
        self.lineage.note(self.path, found[0].id, transaction.id)
        keeping = transaction.keeping
        if older := self.lineage.sighting(self.path, found[0]).older:
            keeping = keeping.going_back(older, transaction.earlier)
        if options.tag:
            keeping = keeping._replace(tags=keeping.tags | {options.tag: transaction.last_version + 1})
        transaction.set_keeping(
            keeping._replace(compress=keeping.compress if options.compress is None else bool(options.compress))
        )
        transaction.replace_all(attrs_json, checkpoint.settings, untied)

    def commit(self) -> None:
        try:
            self.writer.commit(before_publishing=self._check_again)
        finally:
            self.writer.close()

    def commit_in_background(self, outcome: Outcome) -> None:
        has_turn = threading.Lock()
        has_turn.acquire()

        def finish() -> None:
            with self.turn:
                has_turn.release()
                try:
                    self.commit()
                except RevokedError:  # before this thread had its turn, so the caller is still there to see to it
                    return
                except Exception as error:
                    outcome.record(error)
                self._is_finished = True
            outcome.settle()

        try:
            threading.Thread(target=finish, name="pyws save", daemon=False).start()
        except RuntimeError:  # there is no room for one
            finish()
        has_turn.acquire()
        background.saves[self.path] = self
        if self.writer.file.is_revoked:
            with self.turn:
                if not self._is_finished:
                    raise RevokedError


_under_way: dict[tuple[int, str], _Save] = {}  # by thread and path


def _may_leave_to_a_thread() -> bool:
    """Not if the interpreter is ending, nor from a signal handler in another save, which will count on this one."""
    thread = threading.get_ident()
    is_nested = sum(key[0] == thread for key in list(_under_way)) > 1
    return not (is_nested or sys.is_finalizing()) and threading.main_thread().is_alive()


def save(path: str, capture: Callable[[], Checkpoint], lineage: Lineage, options: Options) -> Outcome | None:
    """The changed blocks reach the page cache before this returns, so the caller may go on changing the arrays."""
    shutdown.let_libraries_import()
    outcome = None if options.wait else Outcome(os.path.realpath(path), lineage)
    while True:
        this = _Save(path, lineage, options)
        key = threading.get_ident(), this.path
        interrupted, is_in_background = _under_way.get(key), False
        try:
            _under_way[key] = this
            with _closing_on_error(this):
                this.stage(capture(), interrupted)
                if outcome and not interrupted and _may_leave_to_a_thread():
                    this.commit_in_background(outcome)
                    is_in_background = True
                else:
                    this.commit()
            if interrupted and interrupted.lineage is lineage and options.covers(interrupted.options):
                interrupted.is_superseded = True
        except RevokedError:
            if not this.is_superseded:  # the handler's own save failed, or was not the same
                continue
        except OSError as error:
            is_the_callers = error.errno is None and not isinstance(error, WorkspaceError)  # a signal handler's
            if outcome is None or is_the_callers or isinstance(error, StoreConflictError):
                raise
            outcome.record(error)
        finally:
            _under_way.pop(key, None)
            if interrupted:
                _under_way[key] = interrupted
        if outcome and not is_in_background:
            outcome.settle()
        return outcome


@contextlib.contextmanager
def _closing_on_error(save: _Save) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with save.turn:
            save.writer.close()
        raise
