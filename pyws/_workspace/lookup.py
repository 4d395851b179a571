"""The calling thread's workspaces by id: `pyws.workspace`, `pyws.scoped` and `pyws.load`."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

from pyws._config import configuration, parsing
from pyws._config.configuration import WorkspaceConfiguration
from pyws._errors import ConfigurationError, ScopeError, StoreLockedError
from pyws._scopes import registry
from pyws._scopes.registry import DEFAULT_ID
from pyws._scopes.scope import look_up, pool_behind
from pyws._scopes.wrapping import Function, run_in_scope
from pyws._workspace.workspace import Workspace, check_id, resolve_config, restore


def workspace(
    id: str = DEFAULT_ID, config: WorkspaceConfiguration | None = None, *, replace: bool = False, **fields: Any
) -> Workspace:
    """The calling thread's workspace of that id, made on first use.

    Parameters
    ----------
    id : str
    config : WorkspaceConfiguration, optional
    replace : bool
        Destroy any workspace that has the id, and start anew.
    **fields
        Fields of `WorkspaceConfiguration`, or `device_id`.

    Raises
    ------
    ConfigurationError
        If the arguments disagree with the workspace that exists.

    Examples
    --------
    >>> with pyws.workspace("solver"):
    ...     u = np.sqrt(np.ones(1000) + 1)
    """
    existing: Workspace | None = look_up(registry.thread.workspaces, id)
    if existing is not None and config is None and not fields and not replace:
        return existing
    if replace:
        return _replace(check_id(id), lambda: Workspace(config, id=id, **fields))
    return find_or_make(check_id(id), config, fields)


def find_or_make(id: str, config: WorkspaceConfiguration | None, fields: dict[str, Any]) -> Workspace:
    existing: Workspace | None = registry.find(id)
    if existing is None:
        return register(Workspace(config, id=id, **fields), id)
    if (config is not None or fields) and (conflict := _conflict(existing, config, fields)):
        raise ConfigurationError(
            f"workspace {id!r} exists already with {conflict}; "
            "use another id, or pyws.workspace(..., replace=True) to start afresh"
        )
    return existing


def _replace(id: str, make: Callable[[], Workspace]) -> Workspace:
    """Register a new workspace. Its predecessor is destroyed only once the new one exists."""
    existing: Workspace | None = registry.find(id)
    if existing is None:
        return register(make(), id)
    if pool_behind(existing).open_scopes:
        raise ScopeError(f"workspace {id!r} is open; close it before replacing it")
    try:
        new = make()
    except StoreLockedError as error:
        if error.path != pool_behind(existing).heap.place:
            raise
        existing.destroy()  # the two want the same scratch file
        new = make()
    existing.destroy()
    return register(new, id)


def _conflict(existing: Workspace, config: WorkspaceConfiguration | None, fields: dict[str, Any]) -> str:
    """How the arguments disagree with the workspace, if they do."""
    arguments = existing.config, existing.device_id, config, fields
    if registry.thread.agreed.get(existing.id) == arguments:  # a loop passes the same ones again and again
        return ""
    have = existing.config.__getstate__()
    want = configuration.checked(existing.config if config is None else config).__getstate__()
    want |= {name: parsing.plain(parsing.parse_field(name, fields[name])) for name in fields.keys() - {"device_id"}}
    if fields.get("device_id") is not None:
        from pyws._devices.affinity import resolve_device

        have["device_id"], want["device_id"] = existing.device_id, resolve_device(fields["device_id"]).id
    if have == want:
        registry.thread.agreed[existing.id] = arguments
    return ", ".join(f"{name}={have[name]!r} (not {want[name]!r})" for name in have if have[name] != want[name])


def register(new: Workspace, id: str) -> Workspace:
    registry.thread.workspaces[id] = new
    return new


def scoped(
    id: str = DEFAULT_ID, config: WorkspaceConfiguration | None = None, **fields: Any
) -> Callable[[Function], Function]:
    """A decorator: each call runs in the calling thread's workspace of that id. It takes `workspace`'s arguments.

    Raises
    ------
    ScopeError
        If it decorates a generator function, whose body would run after the scope has ended.
    """
    if callable(id):
        raise ConfigurationError('pyws.scoped needs an id: write @pyws.scoped("id")')
    id = check_id(id)
    resolve_config(config, {name: fields[name] for name in fields.keys() - {"device_id"}})  # fail now, not at the call
    return lambda function: run_in_scope(function, lambda: find_or_make(id, config, fields))


def load(
    path: str | os.PathLike[str],
    *,
    id: str | None = None,
    missing_ok: bool = False,
    version: int | str = -1,
    only: Iterable[Any] | None = None,
    types: Iterable[type] = (),
    mmap: bool = False,
    verify: bool = True,
    allow_pickle: bool = False,
    **fields: Any,
) -> Workspace:
    """Load a saved workspace, already sized. Its arrays are checked and writable, and keep no tie to the file.

    A checkpoint that is too large for memory is copied to a scratch file on a disk.

    Parameters
    ----------
    path : str or path-like
    id : str, optional
        Register it as the calling thread's workspace of this id, in place of any other.
    missing_ok : bool
        Start empty if nothing has been saved at the path. A path that nothing can be saved to is still an error.
    version : int or str
        A number or a tag from `history`, or a negative count from the end.
    only : iterable, optional
        Read just these names of `arrays` and `state`. Saving over the source then needs ``overwrite=True``.
    types : iterable of classes
        The dataclasses, named tuples and enums that `state` may have rebuilt.
    mmap : bool
        Map the arrays in place of copying them. Writes stay in the process, but no other program may write over the
        file while they live.
    verify : bool
        With `mmap`, false skips the check, so that nothing is read until it is used.
    allow_pickle : bool
        Unpickle what `state` holds as a pickle, and import the classes that it names. That can run any code, so pass
        it only for a file that you trust.
    **fields
        Fields of `WorkspaceConfiguration`, or `device_id`, to override the saved ones.

    Raises
    ------
    StoreCorruptError
        If the file is damaged, or nothing was saved to it. It names the newest whole version.
    ValueError
        If it holds a pickle or a class that the arguments do not allow.
    KeyError
        If it lacks a name in `only`.
    """
    from pyws._store.loading import Request, read_checkpoint
    from pyws._store.values import absolute_path

    @functools.cache
    def scratch() -> Workspace:
        place = fields.get("temp_file_path")
        directory = configuration.scratch_directory(os.fspath(place)) if place else None
        return Workspace(
            WorkspaceConfiguration(),
            policy_location="MMAP",
            policy_spill="REALLOCATE",
            temp_file_path=directory,
            device_id="cpu:0",
        )

    def on_disk(nbytes: int, is_zeroed: bool) -> Any:
        return (scratch().zeros if is_zeroed else scratch().empty)(nbytes, "u1")

    if isinstance(only, str):
        raise TypeError(f"only must be a list of names, as in only=[{only!r}]")
    path, names = absolute_path(path), None if only is None else set(only)
    request = Request(missing_ok, version, verify, mmap, names, types, allow_pickle, on_disk)
    checkpoint, sighting = read_checkpoint(path, request)

    def make() -> Workspace:
        loaded = restore(Workspace.__new__(Workspace), checkpoint, id, fields)
        loaded._note_load(path, sighting)
        return loaded

    return make() if id is None else _replace(check_id(id), make)
