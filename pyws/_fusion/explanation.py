"""The text of `function.explain`."""

import linecache
import os
from typing import Any

from pyws._text import printable


def _place(site: Any) -> str:
    return f"{os.path.basename(site.code.co_filename)}:{site.line}"


def _source(site: Any) -> str:
    return f"{_place(site)}  {linecache.getline(site.code.co_filename, site.line).strip()[:100]}"


def _describe(shape: tuple[int, ...], operations: list[Any], results: int, reason: Any, end: Any) -> str:
    by_line: dict[str, list[str]] = {}
    for site, name in sorted(operations, key=lambda each: (each[0].code.co_filename, each[0].line)):
        by_line.setdefault(_source(site), []).append(name)
    lines = [f"{len(operations)} operations, {results} result{'s' * (results != 1)} of shape {shape}"]
    lines += [f"    {line}  [{', '.join(names)}]" for line, names in by_line.items()]
    if not isinstance(reason, str):
        reason = f"{getattr(reason, '__name__', reason)} is left to NumPy"
    lines.append(f"  ended: {reason}" + ("" if reason == "the call returned" else f", at {_source(end)}"))
    return "\n".join(map(printable, lines))


def explanation(name: str, passes: list[Any]) -> str:
    if not passes:
        return (
            f"{printable(name)}: nothing was fused. Its array arguments are small or absent, its operations cannot be "
            "recorded, or floating-point errors are set to raise."
        )
    repeats: dict[str, int] = {}  # a loop makes the same pass again and again
    for each in passes:
        text = _describe(*each)
        repeats[text] = repeats.get(text, 0) + 1
    parts = [
        f"pass {number}{f' ({count} times)' * (count > 1)}: {text}"
        for number, (text, count) in enumerate(repeats.items(), 1)
    ]
    return "\n".join([f"{printable(name)}: {len(passes)} pass{'es' * (len(passes) != 1)}", *parts])
