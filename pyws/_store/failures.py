"""The future of a background save. If it fails and nobody asks, the next save raises its error, or the exit fails."""

import atexit
import contextlib
import functools
import os
import sys
import warnings
from concurrent.futures import Future

from pyws._store import background
from pyws._store.exit_status import set_failing


class Outcome(Future[None]):
    def __init__(self, path: str, owner: object) -> None:
        super().__init__()
        self.path, self.owner = path, owner
        self.error: Exception | None = None
        self.set_running_or_notify_cancel()
        _watch_exit_of_worker(os.getpid())

    def record(self, error: Exception) -> None:
        """Apart from `settle`, which takes the future's lock: a signal handler may have interrupted its holder."""
        self.error = error
        _unread.append(self)
        set_failing(True)

    def settle(self) -> None:
        if self.error is None:
            self.set_result(None)
            return
        self.set_exception(self.error)
        warnings.warn(f"the save to {self.path!r} failed: {self.error}", RuntimeWarning, stacklevel=1)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self.mark_as_read()
        return error

    def result(self, timeout: float | None = None) -> None:
        if error := self.exception(timeout):
            raise error

    def mark_as_read(self) -> None:
        with contextlib.suppress(ValueError):
            _unread.remove(self)
            set_failing(False)
            if _unread:
                set_failing(True)


_unread: list[Outcome] = []


def raise_unread(path: str, owner: object, own: Outcome | None) -> None:
    """Those of the earlier saves to a path, or of a workspace."""
    path = os.path.realpath(path) if _unread else path
    failed = [each for each in _unread.copy() if each is not own and (each.path == path or each.owner is owner)]
    for each in failed:
        each.mark_as_read()
    if failed and (error := failed[0].error):
        more = f", as did {len(failed) - 1} more" if failed[1:] else ""
        error.add_note(f"pyws: an earlier save(wait=False) to {failed[0].path!r} failed with this error{more}")
        raise error


@atexit.register
def _report() -> None:
    for each in _unread if sys.stderr else ():
        print(f"pyws: exiting with status 1, as the save to {each.path!r} failed: {each.error}", file=sys.stderr)


@functools.cache
def _watch_exit_of_worker(process: int) -> None:
    """A worker that `multiprocessing` forked ends by `os._exit`, which runs only that module's own finalizers."""
    module = sys.modules.get("multiprocessing")
    if module and module.parent_process() and module.get_start_method() != "spawn":
        module.util.Finalize(None, _fail_worker, exitpriority=-sys.maxsize)


def _fail_worker() -> None:
    for path in list(background.saves):
        background.wait_for_save(path)
    if _unread:
        try:
            _report()
            sys.stdout.flush()
        finally:
            os._exit(1)


os.register_at_fork(after_in_child=_unread.clear)
