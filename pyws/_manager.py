"""The calling thread's workspaces by id: `pyws.workspace`, `pyws.scoped`, `pyws.load` and the manager."""

import os
from collections.abc import Callable
from typing import Any

from pyws import _config, _pool, _registry
from pyws._arrays import current, scope_out
from pyws._config import DebugMode, WorkspaceConfiguration
from pyws._errors import ConfigurationError, ScopeError, StoreLockedError
from pyws._registry import DEFAULT_ID
from pyws._scope import ScopeOut, look_up
from pyws._stats import format_stats, text_table
from pyws._values import absolute_path
from pyws._workspace import Workspace, check_id, new_id, resolve_config
from pyws._wrapping import Function, run_in_scope


def workspace(
    id: str = DEFAULT_ID, config: WorkspaceConfiguration | None = None, *, replace: bool = False, **fields: Any
) -> Workspace:
    """This thread's workspace of that id, made on first use.

    A configuration that disagrees with the existing one is an error. `replace=True` destroys that one and starts anew.
    """
    existing: Workspace | None = look_up(_registry.thread.workspaces, id)
    if existing is not None and config is None and not fields and not replace:
        return existing
    if replace:
        return _take_over(check_id(id), lambda: Workspace(config, id=id, **fields))
    return _find_or_make(check_id(id), config, fields)


def _find_or_make(id: str, config: WorkspaceConfiguration | None, fields: dict[str, Any]) -> Workspace:
    existing: Workspace | None = _registry.find(id)
    if existing is None:
        return _register(Workspace(config, id=id, **fields), id)
    if (config is not None or fields) and (conflict := _conflict(existing, config, fields)):
        raise ConfigurationError(
            f"workspace {id!r} exists already with {conflict}; "
            "use another id, or pyws.workspace(..., replace=True) to start afresh"
        )
    return existing


def _take_over(id: str, make: Callable[[], Workspace]) -> Workspace:
    """Register a new workspace. Its predecessor is destroyed only once the new one exists."""
    existing: Workspace | None = _registry.find(id)
    if existing is None:
        return _register(make(), id)
    if existing._open_scopes:
        raise ScopeError(f"workspace {id!r} is open; close it before replacing it")
    try:
        new = make()
    except StoreLockedError as error:
        if repr(existing._scratch_path) not in str(error):
            raise
        existing.destroy()  # the two want the same scratch file
        new = make()
    existing.destroy()
    return _register(new, id)


def _conflict(existing: Workspace, config: WorkspaceConfiguration | None, fields: dict[str, Any]) -> str:
    """How the arguments disagree with the workspace, if they do."""
    if existing._agreed_arguments == (config, fields):  # a loop passes the same ones again and again
        return ""
    have = existing.config.__getstate__()
    want = _config.checked(existing.config if config is None else config).__getstate__()
    want |= {name: _config.plain(_config.parse_field(name, fields[name])) for name in fields.keys() - {"device_id"}}
    if fields.get("device_id") is not None:
        from pyws._affinity import resolve_device

        have["device_id"], want["device_id"] = existing.device_id, resolve_device(fields["device_id"]).id
    if have == want:
        existing._agreed_arguments = config, fields
    return ", ".join(f"{name}={have[name]!r} (not {want[name]!r})" for name in have if have[name] != want[name])


def _register(new: Workspace, id: str) -> Workspace:
    _registry.thread.workspaces[id] = new
    return new


def scoped(
    id: str = DEFAULT_ID, config: WorkspaceConfiguration | None = None, **fields: Any
) -> Callable[[Function], Function]:
    """A decorator: each call runs in the calling thread's workspace of that id."""
    if callable(id):
        raise ConfigurationError('pyws.scoped needs an id: write @pyws.scoped("id")')
    id = check_id(id)
    resolve_config(config, {name: fields[name] for name in fields.keys() - {"device_id"}})  # fail now, not at the call
    return lambda function: run_in_scope(function, lambda: _find_or_make(id, config, fields))


def load(path: str | os.PathLike[str], *, id: str | None = None, missing_ok: bool = False, **fields: Any) -> Workspace:
    """A saved workspace, already sized. Its arrays are mapped privately: the file changes only on `save`."""
    from pyws._store.checkpoint import read_checkpoint

    path = absolute_path(path)
    checkpoint = read_checkpoint(path, missing_ok=missing_ok)

    def restore() -> Workspace:
        loaded = Workspace.__new__(Workspace)
        loaded._restore(checkpoint, id, fields)
        loaded._path = path
        return loaded

    return restore() if id is None else _take_over(check_id(id), restore)


class WorkspaceManager:
    """ND4J's workspace manager. Unless a method says otherwise, it concerns the calling thread."""

    def get_workspace_for_current_thread(
        self, id: str = DEFAULT_ID, config: WorkspaceConfiguration | None = None
    ) -> Workspace:
        return workspace(id, config)

    def get_and_activate_workspace(
        self, id: str = DEFAULT_ID, config: WorkspaceConfiguration | None = None
    ) -> Workspace:
        """The workspace, opened. A `with` on the result opens nothing more, and closes it."""
        return _find_or_make(check_id(id), config, {})._open_for_with()

    def create_new_workspace(
        self, id: str | None = None, config: WorkspaceConfiguration | None = None, device_id: int | str | None = None
    ) -> Workspace:
        if id is not None and self.check_if_workspace_exists(id):
            raise ConfigurationError(
                f"workspace {id!r} exists already; use another id, or pyws.workspace(..., replace=True)"
            )
        new = Workspace(config, id=id, device_id=device_id)
        return _register(new, new.id)

    def set_workspace_for_current_thread(self, ws: Workspace, id: str | None = None) -> None:
        """Register a workspace from any thread, by default under its own id, without opening it."""
        if not isinstance(ws, Workspace):
            raise TypeError(f"expected a Workspace, not {type(ws).__name__}")
        if ws._pool.retired:
            raise ScopeError(f"workspace {ws.id!r} was destroyed and cannot be registered")
        _register(ws, ws.id if id is None else check_id(id))

    def destroy_workspace(self, ws: Workspace | None = None) -> None:
        """Destroy a workspace, or the default one if it exists."""
        ws = _registry.find(DEFAULT_ID) if ws is None else ws
        if isinstance(ws, Workspace):
            ws.destroy()
        elif ws is not None:
            raise TypeError(f"expected a Workspace or None, not {type(ws).__name__}")

    def destroy_all_workspaces_for_current_thread(self) -> None:
        """Destroy all of them or, if one is open, none."""
        workspaces = self.get_all_workspaces_for_current_thread()
        for each in sorted(workspaces, key=lambda each: not each._open_scopes):  # an open one raises first
            each.destroy()

    def check_if_workspace_exists(self, id: str = DEFAULT_ID) -> bool:
        return _registry.find(check_id(id)) is not None

    def check_if_workspace_exists_and_active(self, id: str = DEFAULT_ID) -> bool:
        found = _registry.find(check_id(id))
        return found is not None and found.is_active

    def any_workspace_active_for_current_thread(self) -> bool:
        return current() is not None

    def get_all_workspaces_for_current_thread(self) -> list[Workspace]:
        return list(_registry.registered().values())

    def get_all_workspaces_ids_for_current_thread(self) -> list[str]:
        return list(_registry.registered())

    def print_allocation_statistics_for_current_thread(self) -> None:
        rows = {id: format_stats(each.stats) for id, each in _registry.registered().items()}
        columns = next(iter(rows.values()), {})
        print(text_table(("workspace", *columns), [(id, *row.values()) for id, row in rows.items()]))

    def scope_out_of_workspaces(self) -> ScopeOut:
        return scope_out()

    def get_uuid(self) -> str:
        """An id that is unique across processes."""
        return new_id()

    def set_default_workspace_configuration(self, config: WorkspaceConfiguration) -> None:
        """For the whole process, and for later workspaces only."""
        _registry.default_config = _config.checked(config)

    def get_debug_mode(self) -> DebugMode:
        return list(DebugMode)[_pool.get_debug_mode()]

    def set_debug_mode(self, mode: DebugMode | str) -> None:
        """For the whole process."""
        _pool.set_debug_mode(list(DebugMode).index(_config.parse_choice(DebugMode, "the debug mode", mode)))


_MANAGER = WorkspaceManager()


def get_workspace_manager() -> WorkspaceManager:
    return _MANAGER
