"""The part of a workspace that is saved: its named arrays, attributes and state."""

import functools
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack, cast, overload

from numpy.typing import NDArray

from pyws._errors import ConfigurationError

if TYPE_CHECKING:
    import datetime
    from concurrent.futures import Future

    from pyws._store.checkpoint import Checkpoint
    from pyws._store.lineage import Lineage, Sighting
    from pyws._store.saving import Options
    from pyws._store.values import CheckedMapping

StrPath = str | os.PathLike[str]


class SaveOptions(TypedDict, total=False):
    keep: int | None
    tag: str | None
    compress: bool | None
    overwrite: bool
    allow_pickle: bool
    timeout: float | None


@functools.cache
def _store() -> Any:
    """All of it, at the first use of any: neither a signal handler's save nor one at shutdown can count on imports."""
    import pyws._store.saving

    return pyws._store


class _Contents(NamedTuple):
    arrays: "CheckedMapping[NDArray[Any]]"
    attrs: "CheckedMapping[Any]"
    state: dict[Any, Any]
    lineage: "Lineage"


class Saved:
    _paths: tuple[str, ...] = ()  # the last two that it was loaded from or saved to
    _assigned_path: str | None = None
    _unfinished_step: int | None = None  # of `steps`: the one under way, or that a `break` left
    _was_cut_short = False  # then `attrs["step"]` is None until the user sets it

    def _settings(self) -> dict[str, Any]:
        raise NotImplementedError

    @functools.cached_property
    def _contents(self) -> _Contents:
        values = _store().values
        arrays, attrs = values.CheckedMapping(values.storable_array), values.CheckedMapping(values.checked_attribute)
        return _Contents(arrays, attrs, {}, _store().lineage.Lineage())

    @property
    def arrays(self) -> "CheckedMapping[NDArray[Any]]":
        """The arrays that `save` writes, by name. They are held by reference, and read when saved."""
        return self._contents.arrays

    @property
    def attrs(self) -> "CheckedMapping[Any]":
        """The JSON values that `save` writes, by name. `pyws.history` shows them without loading anything else."""
        return self._contents.attrs

    @property
    def state(self) -> dict[Any, Any]:
        """A dict that `save` writes, for the rest of a run's state.

        It may hold Python's containers, scalars, paths and dates; arrays, also masked and sparse; random generators;
        the objects of pandas and xarray; and dataclasses, named tuples and enums. They come back with their types.
        Anything else needs ``allow_pickle=True``.
        """
        return self._contents.state

    @property
    def path(self) -> str | None:
        """The path that `save` uses by default: the one assigned, or else the one last loaded or saved."""
        return self._assigned_path or (self._paths[-1] if self._paths else None)

    @path.setter
    def path(self, path: StrPath) -> None:
        self._assigned_path = _store().values.absolute_path(path)

    def _resolve(self, path: StrPath | None, caller: str) -> str:
        if path is not None:
            return str(_store().values.absolute_path(path))
        name = f"workspace {self._settings()['id']!r}"
        if self.path is None:
            raise ConfigurationError(f"{name} was never loaded or saved, so {caller}() needs a path")
        if len(self._paths) > 1 and not self._assigned_path:
            raise ConfigurationError(
                f"{name} has had two paths, {self._paths[0]!r} and {self._paths[1]!r}, so {caller}() needs one of "
                "them. To settle it, assign the workspace's `path`"
            )
        return self.path

    def _note_path(self, path: str) -> None:
        others = [each for each in self._paths if each != path and os.path.realpath(each) != os.path.realpath(path)]
        self._paths = (*others[-1:], path)

    @overload
    def save(
        self, path: StrPath | None = None, *, wait: Literal[True] = True, **options: Unpack[SaveOptions]
    ) -> None: ...

    @overload
    def save(
        self, path: StrPath | None = None, *, wait: Literal[False], **options: Unpack[SaveOptions]
    ) -> "Future[None]": ...

    def save(
        self,
        path: StrPath | None = None,
        *,
        keep: int | None = None,
        tag: str | None = None,
        compress: bool | None = None,
        wait: bool = True,
        overwrite: bool = False,
        allow_pickle: bool = False,
        timeout: float | None = None,
    ) -> "Future[None] | None":
        """Write `arrays`, `attrs`, `state`, the configuration and the capacity to a file, as one durable step.

        Only the blocks that differ from the file's last save are written. After a crash, the file holds this save or
        the one before. A signal handler may call it, even during another save.

        Parameters
        ----------
        path : str or path-like, optional
            By default `self.path`.
        keep : int, optional
            How many saves the file keeps. The file remembers the number, which starts at 1.
        tag : str, optional
            A name for this save, which `pyws.load` takes as `version`. The save is kept until the tag moves.
        compress : bool, optional
            Compress the blocks, with the extra ``compress``. The file remembers the choice, which starts as false.
        wait : bool
            If false, return once the changes are copied, and let another thread wait for the disk.
        overwrite : bool
            Save in spite of a conflict.
        allow_pickle : bool
            Pickle what `state` could not hold otherwise.
        timeout : float, optional
            How many seconds to wait for another writer to close the file.

        Returns
        -------
        concurrent.futures.Future or None
            A future if `wait` is false. It then carries any `OSError` but a conflict. If nobody reads that error, the
            next save raises it after its own work, or else the process exits with status 1.

        Raises
        ------
        TypeError
            If something cannot be stored. The file is left as it was.
        ConfigurationError
            Without a path, if the workspace has had none, or two.
        StoreConflictError
            If another writer has committed since this workspace last saw the file, or it is a store and no checkpoint.
        StoreLockedError
            If another writer has the file.
        StoreCorruptError
            If the file is not pyws's, or an array is mapped from damaged bytes.
        """
        path, options = (
            self._resolve(path, "save"),
            _store().saving.Options(
                keep=keep,
                tag=tag,
                compress=compress,
                wait=wait,
                overwrite=overwrite,
                allow_pickle=allow_pickle,
                timeout=timeout,
            ),
        )
        self._count_unfinished_step()
        return self._save(path, options)

    def _count_unfinished_step(self) -> None:
        finished = self.attrs.get("step", 0)
        if self._was_cut_short and finished is None:
            raise ConfigurationError(
                "the loop over steps() was cut short, as by zip or islice, so it is unknown whether its last step ran. "
                'Set attrs["step"] to the number of finished steps, or end the loop with break'
            )
        if self._unfinished_step is not None and finished == self._unfinished_step:
            self.attrs["step"] = finished + 1

    def _save(self, path: str, options: "Options") -> "Future[None] | None":
        store, lineage, before = _store(), self._contents.lineage, self._paths
        try:
            self._note_path(path)  # already, for a signal handler that saves without a path
            outcome: Future[None] | None = store.saving.save(path, self._checkpoint, lineage, options)
        except Exception:
            self._paths = before
            raise
        store.failures.raise_unread(path, lineage, outcome)
        return outcome

    def steps(
        self,
        total: int,
        path: StrPath | None = None,
        *,
        save_every: "int | str | datetime.timedelta" = "5min",
        progress: bool | None = None,
        wait: bool = False,
        **options: Unpack[SaveOptions],
    ) -> Iterable[int]:
        """The steps that a run has left, each in a scope of this workspace, with saves between them.

        It goes on from ``attrs["step"]``, the number of finished steps. It saves in the background, and durably after
        the last step. On SIGTERM or Ctrl-C it finishes the step, saves, and lets the signal take its course; a second
        Ctrl-C stops at once. A step that an exception or ``break`` leaves is not saved. A `save` of your own, in a
        step or after a ``break``, counts that step as finished.

        Parameters
        ----------
        total : int
            The number of steps of the whole run.
        path : str or path-like, optional
            By default `self.path`, as it is now.
        save_every : int, str or timedelta
            A number of steps, or a time such as ``"30s"``, ``"5min"`` or ``"2h"``.
        progress : bool, optional
            Whether to show a bar. By default, on a terminal or in a notebook.
        wait, **options
            Those of `save`. The last save always waits.

        Raises
        ------
        TypeError, OSError
            Before the first step, if the state cannot be stored, or the path cannot be saved to.

        Examples
        --------
        >>> ws = pyws.load("run.pyws", missing_ok=True)
        >>> ws.state.setdefault("u", np.ones(1000))
        >>> for step in ws.steps(100_000, save_every="5min", keep=3):
        ...     ws.state["u"] = advance(ws.state["u"])
        """
        from pyws._workspace.steps import Steps

        path = self._resolve(path, "steps")
        steps = Steps(cast(Any, self), path, total, save_every, progress, _store().saving.Options(wait=wait, **options))
        self._note_path(path)
        return steps

    def _checkpoint(self) -> "Checkpoint":
        settings, (arrays, attrs, state, _) = self._settings(), self._contents
        checkpoint: Checkpoint = _store().checkpoint.Checkpoint(arrays.copy(), attrs.copy(), settings, state)
        return checkpoint

    def _take_contents(self, checkpoint: "Checkpoint") -> None:
        self.arrays.adopt(checkpoint.arrays)
        self.attrs.adopt(checkpoint.attrs)
        self.state.update(checkpoint.state)

    def _note_load(self, path: str, sighting: "Sighting") -> None:
        self._note_path(path)
        self._contents.lineage.note_load(path, sighting)

    def _drop_contents(self) -> None:
        if "_contents" in vars(self):
            self.arrays.clear()
            self.state.clear()
