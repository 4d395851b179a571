"""How a workspace shows itself, at a prompt and in a notebook."""

import itertools
from collections.abc import Mapping
from typing import Any

from pyws._config.configuration import WorkspaceConfiguration
from pyws._stats import WorkspaceStats, format_stats
from pyws._text import format_bytes, html_table

_MOST_ARRAYS = 100


def as_text(id: str, stats: WorkspaceStats, is_destroyed: bool) -> str:
    room = "destroyed" if is_destroyed else f"capacity {format_bytes(stats.capacity)}"
    return f"<pyws.Workspace {id!r}: {format_bytes(stats.live_bytes)} live, {room}>"


def as_html(id: str, stats: WorkspaceStats, config: WorkspaceConfiguration, arrays: Mapping[str, Any]) -> str:
    rows = [*format_stats(stats).items()]
    rows += [(name, value) for name, value in config.__getstate__().items() if name.startswith("policy")]
    for name, array in itertools.islice(arrays.items(), _MOST_ARRAYS):
        rows.append((f"arrays[{name!r}]", f"{array.dtype} {array.shape}"))
    return html_table(f"Workspace {id}", ("name", "value"), rows)
