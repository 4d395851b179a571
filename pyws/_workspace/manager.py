"""ND4J's workspace manager."""

from pyws._alloc import pool
from pyws._config import configuration, parsing
from pyws._config.configuration import WorkspaceConfiguration
from pyws._config.policies import DebugMode
from pyws._errors import ConfigurationError, ScopeError
from pyws._scopes import registry
from pyws._scopes.registry import DEFAULT_ID
from pyws._scopes.scope import ScopeOut, activate, pool_behind
from pyws._stats import format_stats
from pyws._text import text_table
from pyws._workspace.arrays import current
from pyws._workspace.lookup import find_or_make, register, workspace
from pyws._workspace.workspace import Workspace, check_id, new_id


class WorkspaceManager:
    """ND4J's workspace manager. Unless a method says otherwise, it concerns the calling thread."""

    def get_workspace_for_current_thread(
        self, id: str = DEFAULT_ID, config: WorkspaceConfiguration | None = None
    ) -> Workspace:
        """The same as `pyws.workspace`."""
        return workspace(id, config)

    def get_and_activate_workspace(
        self, id: str = DEFAULT_ID, config: WorkspaceConfiguration | None = None
    ) -> Workspace:
        """The workspace, opened. A `with` on the result opens nothing more, and closes it."""
        return activate(find_or_make(check_id(id), config, {}))

    def create_new_workspace(
        self, id: str | None = None, config: WorkspaceConfiguration | None = None, device_id: int | str | None = None
    ) -> Workspace:
        """Make and register a workspace, by default under a new id. An id in use is a `ConfigurationError`."""
        if id is not None and self.check_if_workspace_exists(id):
            raise ConfigurationError(
                f"workspace {id!r} exists already; use another id, or pyws.workspace(..., replace=True)"
            )
        new = Workspace(config, id=id, device_id=device_id)
        return register(new, new.id)

    def set_workspace_for_current_thread(self, ws: Workspace, id: str | None = None) -> None:
        """Register a workspace from any thread, by default under its own id, without opening it."""
        if not isinstance(ws, Workspace):
            raise TypeError(f"expected a Workspace, not {type(ws).__name__}")
        if pool_behind(ws).retired:
            raise ScopeError(f"workspace {ws.id!r} was destroyed and cannot be registered")
        register(ws, ws.id if id is None else check_id(id))

    def destroy_workspace(self, ws: Workspace | None = None) -> None:
        """Destroy a workspace, or the default one if it exists."""
        ws = registry.find(DEFAULT_ID) if ws is None else ws
        if isinstance(ws, Workspace):
            ws.destroy()
        elif ws is not None:
            raise TypeError(f"expected a Workspace or None, not {type(ws).__name__}")

    def destroy_all_workspaces_for_current_thread(self) -> None:
        """Destroy all of them or, if one is open, none."""
        workspaces = self.get_all_workspaces_for_current_thread()
        for each in sorted(workspaces, key=lambda each: not pool_behind(each).open_scopes):  # an open one raises first
            each.destroy()

    def check_if_workspace_exists(self, id: str = DEFAULT_ID) -> bool:
        """Whether a workspace is registered under this id."""
        return registry.find(check_id(id)) is not None

    def check_if_workspace_exists_and_active(self, id: str = DEFAULT_ID) -> bool:
        """Whether a workspace is registered under this id, and has a scope open in the calling context."""
        found = registry.find(check_id(id))
        return found is not None and found.is_active

    def any_workspace_active_for_current_thread(self) -> bool:
        """Whether NumPy now allocates from a workspace in the calling context."""
        return current() is not None

    def get_all_workspaces_for_current_thread(self) -> list[Workspace]:
        """The registered workspaces, oldest first."""
        return list(registry.registered().values())

    def get_all_workspaces_ids_for_current_thread(self) -> list[str]:
        """The ids of the registered workspaces, oldest first."""
        return list(registry.registered())

    def print_allocation_statistics_for_current_thread(self) -> None:
        """Print a table of each registered workspace's `stats`."""
        rows = {id: format_stats(each.stats) for id, each in registry.registered().items()}
        columns = next(iter(rows.values()), {})
        print(text_table(("workspace", *columns), [(id, *row.values()) for id, row in rows.items()]))

    def scope_out_of_workspaces(self) -> ScopeOut:
        """Leave all workspaces now, until the result's `close`, or until a `with` on the result ends."""
        return activate(_SCOPE_OUT)

    def get_uuid(self) -> str:
        """An id that is unique across processes."""
        return new_id()

    def set_default_workspace_configuration(self, config: WorkspaceConfiguration) -> None:
        """Set the configuration of later workspaces that are given none, in the whole process."""
        registry.default_config = configuration.checked(config)

    def get_debug_mode(self) -> DebugMode:
        """The `DebugMode` of the whole process."""
        return pool.get_debug_mode()

    def set_debug_mode(self, mode: DebugMode | str) -> None:
        """Set the `DebugMode`, or its name, for the whole process."""
        pool.set_debug_mode(parsing.parse_choice(DebugMode, "the debug mode", mode))


_SCOPE_OUT = ScopeOut(takes_over=True)
_MANAGER = WorkspaceManager()


def get_workspace_manager() -> WorkspaceManager:
    """The one `WorkspaceManager`, which has ND4J's methods for finding, opening and destroying workspaces."""
    return _MANAGER
