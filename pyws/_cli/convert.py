"""`pyws convert`."""

import argparse
import sys
from pathlib import Path

from pyws._cli.files import show
from pyws._formats.convert import convert as convert_file
from pyws._progress import bar_of_bytes
from pyws._text import format_bytes, printable


def convert(options: argparse.Namespace) -> int:
    source, target = Path(options.file), Path(options.target)
    with bar_of_bytes("converting", 0) as bar:
        contents = convert_file(source, target, options.version, options.overwrite, bar)
    count, nbytes = len(contents.arrays), sum(array.nbytes for array in contents.arrays.values())
    for name, reason in contents.left_out:
        print(printable(f"pyws: left out {name!r}: {reason}"), file=sys.stderr)
    text = f"{target}: {count} arrays ({format_bytes(nbytes)}) and {len(contents.attrs)} attributes written"
    facts = {
        "path": options.file,
        "ok": not contents.left_out,
        "target": options.target,
        "arrays": list(contents.arrays),
        "nbytes": nbytes,
        "left_out": [each._asdict() for each in contents.left_out],
    }
    show(options.json, facts, printable(text + (f", {len(contents.left_out)} left out" if contents.left_out else "")))
    return 1 if contents.left_out else 0
