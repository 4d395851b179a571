"""`%load_ext pyws`, `%%pyws_trace` and `%%pyws_fused`."""

from html import escape
from types import SimpleNamespace
from typing import Any

from pyws._scopes.scope import OwnScope
from pyws._tracing.page import render
from pyws._tracing.plain import as_text
from pyws._tracing.trace import summarise, trace
from pyws._workspace.lookup import workspace

WORKSPACE_ID = "notebook"


def load_ipython_extension(shell: Any) -> None:
    """Run each later cell as a cycle of ``pyws.workspace("notebook")``."""
    run_nodes = shell.run_ast_nodes

    # IPython's events before and after a cell can come in other contexts than the cell's own.
    async def run_in_workspace(*args: Any, **kwargs: Any) -> Any:
        with OwnScope(workspace(WORKSPACE_ID), tolerant=True):
            return await run_nodes(*args, **kwargs)

    def pyws_trace(line: str, cell: str) -> None:
        """Run the cell, and show where its array memory went."""
        from IPython.display import display

        with trace() as recording:
            result = shell.run_cell(cell)
        report = summarise(recording)
        page = escape(render(report))
        frame = f'<iframe sandbox="allow-scripts" style="width:100%;height:900px;border:0" srcdoc="{page}"></iframe>'
        display({"text/plain": as_text(report), "text/html": frame}, raw=True)
        if not result.success:
            raise _Shown(result.error_before_exec or result.error_in_exec)

    def pyws_fused(line: str, cell: str) -> None:
        """Run the cell as `pyws.fused` runs a function."""
        from pyws._fusion import program

        run_code = shell.run_code

        def visit(tree: Any) -> Any:
            shell.ast_transformers.remove(transformer)  # other magics in the cell may run cells of their own
            return program.fused_cell(tree)

        transformer = SimpleNamespace(visit=visit)
        shell.ast_transformers.append(transformer)
        shell.run_code = lambda code, *args, **kwargs: run_code(program.with_hooks(code), *args, **kwargs)
        sampling = program.start_sampling()
        try:
            result = shell.run_cell(cell)
        finally:
            sampling.stop()
            shell.run_code = run_code
            shell.ast_transformers[:] = [each for each in shell.ast_transformers if each is not transformer]
        if not result.success:
            raise _Shown(result.error_before_exec or result.error_in_exec)

    run_in_workspace.__wrapped__ = run_nodes  # type: ignore[attr-defined]
    shell.run_ast_nodes = run_in_workspace
    for magic in (pyws_trace, pyws_fused):
        shell.register_magic_function(magic, "cell")


def unload_ipython_extension(shell: Any) -> None:
    """Run cells as before, and hand idle memory back."""
    shell.run_ast_nodes = shell.run_ast_nodes.__wrapped__
    for name in ("pyws_trace", "pyws_fused"):
        shell.magics_manager.magics["cell"].pop(name, None)
    workspace(WORKSPACE_ID).trim()


class _Shown(Exception):
    """Fails the cell, so that "Run All" stops, without showing its traceback again."""

    def _render_traceback_(self) -> list[str]:
        return []
