"""Sizes, users' text and tables, as they are shown."""

from collections.abc import Iterable, Sequence


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if abs(count) < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} EiB"


def printable(text: str) -> str:
    """Users' text with control characters escaped, so that a terminal shows it and does not obey it."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def text_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    from html import escape

    def row(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(printable(str(cell)))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(row("td", cells) for cells in rows)
    title = f"<caption>{escape(printable(caption))}</caption>"
    return f"<table>{title}<thead>{row('th', header)}</thead><tbody>{body}</tbody></table>"
