"""The `pyws` command. It exits with 0, with 1 if it could not do what was asked, and with 2 for wrong usage."""

import argparse
import json
import os
import signal
import sys

from pyws._errors import WorkspaceError
from pyws._text import printable


def _version(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pyws", allow_abbrev=False, description="Memory workspaces for NumPy.")
    parser.add_argument("--version", action="version", version=f"pyws {sys.modules['pyws'].__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in {
        "ls": "list the arrays and attributes of a file",
        "verify": "check every checksum of a file",
        "compact": "rewrite a file without its unused space",
    }.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.add_argument("file")
        command.add_argument("--json", action="store_true", help="print one JSON object")
    purpose = "convert between .pyws, .npz, .safetensors, .h5 or .hdf5, and .zarr, by the names of the files"
    convert = commands.add_parser("convert", allow_abbrev=False, help=purpose, description=purpose)
    convert.add_argument("file", metavar="IN")
    convert.add_argument("target", metavar="OUT")
    convert.add_argument("--version", type=_version, help="of a pyws file: a number, a count from the end, or a tag")
    convert.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")
    convert.add_argument("--json", action="store_true", help="print one JSON object")
    purpose = "run an unedited program with each of its threads and worker processes in a workspace"
    run = commands.add_parser(
        "run",
        allow_abbrev=False,
        help=purpose,
        description=purpose,
        usage="%(prog)s [options] (script.py | -m module) [arguments ...]",
    )
    run.add_argument("--config", metavar="FILE", help="a WorkspaceConfiguration as JSON")
    extras = run.add_mutually_exclusive_group()
    extras.add_argument(
        "--report", metavar="FILE", help="trace the program, and write the report as HTML, or as JSON to FILE.json"
    )
    extras.add_argument("--compare", action="store_true", help="run it without and with pyws, side effects and all")
    run.add_argument("--fuse", action="store_true", help="fuse the whole program, as @pyws.fused does a function")
    run.add_argument("--repeat", metavar="N", type=int, help="with --compare: run it N times each way")
    run.add_argument("--tally", help=argparse.SUPPRESS)
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    run.add_argument("script", nargs=argparse.REMAINDER, help="the program and its arguments")
    run.set_defaults(json=False, usage_error=run.error)
    return parser


def _discard_output() -> None:
    """Or the flush at exit complains too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _act_on_file(options: argparse.Namespace) -> int:
    if options.command == "convert":
        from pyws._cli.convert import convert

        return convert(options)
    from pyws._cli import files

    return int(getattr(files, options.command)(options.file, options.json))


def main() -> int:
    options = _parser().parse_args()
    try:
        if options.command != "run":
            if sys.stdout is None:
                raise OSError("standard output is closed")
            status = _act_on_file(options)
            sys.stdout.flush()
            return status
        from pyws._cli import run

        start = run.prepare(options)
    except BrokenPipeError:
        _discard_output()
        return 128 + signal.SIGPIPE
    except (WorkspaceError, OSError, ModuleNotFoundError) as error:
        print(f"pyws: {printable(str(error))}", file=sys.stderr)
        try:
            if options.json:
                print(json.dumps({"path": options.file, "ok": False, "error": str(error)}))
            print(end="", flush=True)
        except OSError:
            _discard_output()
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return start()  # outside the try: the program's errors are its own
