"""`pyws run`: an unedited program, as under plain `python`, with its threads and worker processes in workspaces."""

import argparse
import atexit
import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType

from pyws._cli.processes import Coverage, Settings
from pyws._cli.threads import without_frames_of
from pyws._config.configuration import WorkspaceConfiguration, with_unnamed_scratch
from pyws._scopes.scope import OwnScope
from pyws._workspace.workspace import Workspace


def prepare(options: argparse.Namespace) -> Callable[[], int]:
    """Check all that the user gave, and return what starts the program."""
    is_module = options.module is not None
    program = options.module + options.script if is_module else options.script[options.script[:1] == ["--"] :]
    if not program:
        options.usage_error("name a script, or a module with -m")
    if not is_module and not os.path.exists(program[0]):
        options.usage_error(f"can't open file {program[0]!r}: no such file. Name a script, or a module with -m")
    if options.repeat is not None and (options.repeat < 1 or not options.compare):
        options.usage_error("--repeat takes a number from 1, and needs --compare")
    config = with_unnamed_scratch(WorkspaceConfiguration.load(options.config)) if options.config else None
    if options.compare:
        from pyws._cli.compare import compare

        passed_on = ["--config", options.config] if config else []
        return partial(compare, ["-m"] * is_module + program, passed_on, options.repeat or 1, options.fuse)
    workspace, reporter = Workspace(config, id="MainThread"), None
    if options.report:
        from pyws._cli.reporting import Reporter, holds_something_else

        if holds_something_else(options.report):
            options.usage_error(
                f"{options.report!r} would be overwritten; write --report report.html before the program"
            )
        reporter = Reporter(options.report)
    settings = Settings(workspace.config, options.tally, options.fuse)
    return partial(_run, program, is_module, options.fuse, workspace, partial(Coverage, settings, reporter))


def _hide_our_frames_from_excepthook() -> None:
    hook = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        sys.excepthook, error.__traceback__ = hook, without_frames_of(globals(), traceback)
        hook(kind, error, error.__traceback__)

    sys.excepthook = show


def _run(program: list[str], is_module: bool, fuses: bool, workspace: Workspace, cover: Callable[[], Coverage]) -> int:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    path = os.path.join(os.getcwd(), program[0])
    is_importable = not is_module and pkgutil.get_importer(path) is not None  # a directory or a zip file
    sys.argv[:] = ["-m", *program[1:]] if is_module else program
    first_entry = os.getcwd() if is_module else path if is_importable else os.path.dirname(os.path.realpath(path))
    atexit.register(cover().finish)  # which comes after the program's threads and daemon processes have ended
    if not sys.flags.safe_path:
        sys.path[0] = first_entry
    elif is_importable:
        sys.path.insert(0, first_entry)
    if fuses:
        from pyws._fusion import program as fusing

        fusing.main_modules.add(program[0] if is_module else "__main__")
    # Whatever the program raises goes on to the interpreter, which alone knows how to die of Ctrl-C.
    try:
        with OwnScope(workspace, tolerant=True):
            if is_module or is_importable:
                # What `python -m` itself calls; run_module would restore __main__ under the program's other threads.
                runpy._run_module_as_main(program[0] if is_module else "__main__", is_module)  # type: ignore[attr-defined]
            else:
                main.__file__ = path
                if sys.version_info < (3, 15):
                    vars(main)["__cached__"] = None
                if path.endswith(".pyc"):
                    main.__loader__ = compiled = SourcelessFileLoader("__main__", path)
                    exec(compiled.get_code("__main__") or "", vars(main))
                else:
                    main.__loader__ = source = SourceFileLoader("__main__", path)
                    text = source.get_data(path)
                    fused = fusing.compile_fused(text, path) if fuses else None
                    exec(fused or compile(text, path, "exec", dont_inherit=True), vars(main))
    except BaseException:
        _hide_our_frames_from_excepthook()
        raise
    return 0
