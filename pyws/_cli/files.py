"""`pyws ls`, `pyws verify` and `pyws compact`."""

import json
import os
import reprlib
import sys
from typing import Any

from tqdm import tqdm

from pyws._stats import format_bytes, printable, text_table
from pyws._store.compact import compact as compact_file
from pyws._store.core import Store


def _progress(store: Store, activity: str) -> "tqdm[Any]":
    total = sum(entry[3] for entry in store._rows())
    return tqdm(desc=activity, total=total, unit="B", unit_scale=True, unit_divisor=1024, leave=False, disable=None)


def _show(as_json: bool, facts: dict[str, Any], text: str) -> None:
    encoding = sys.stdout.encoding
    print(json.dumps(facts) if as_json else text.encode(encoding, "backslashreplace").decode(encoding))


def ls(path: str, as_json: bool) -> int:
    with Store(path) as store:
        rows, attrs = list(store._rows()), dict(store.attrs)
    arrays = [dict(zip(("name", "dtype", "shape", "nbytes"), row, strict=True)) for row in rows]
    tables = [text_table(("name", "dtype", "shape", "size"), [(*row[:3], format_bytes(row[3])) for row in rows])]
    if attrs:
        shorten = reprlib.Repr()
        shorten.maxstring = 100
        tables.append(
            text_table(("attribute", "value"), [(name, shorten.repr(value)) for name, value in attrs.items()])
        )
    _show(
        as_json,
        {"path": path, "ok": True, "arrays": arrays, "attrs": json.loads(json.dumps(attrs), parse_constant=str)},
        "\n\n".join(tables),
    )
    return 0


def verify(path: str, as_json: bool) -> int:
    with Store(path) as store, _progress(store, "verifying") as bar:
        count, damaged = len(store), store._damaged(bar.update)
    verdict = f"{len(damaged)} of {count} arrays are damaged: {', '.join(map(repr, damaged))}"
    text = printable(f"{path}: {verdict if damaged else f'ok, {count} arrays checked'}")
    _show(as_json, {"path": path, "ok": not damaged, "checked": count, "damaged": damaged}, text)
    return 1 if damaged else 0


def compact(path: str, as_json: bool) -> int:
    with Store(path) as store, _progress(store, "compacting") as bar:
        before = os.path.getsize(path)
        compact_file(path, bar.update)
    after = os.path.getsize(path)
    text = printable(f"{path}: {format_bytes(before)} before, {format_bytes(after)} now")
    _show(as_json, {"path": path, "ok": True, "bytes_before": before, "bytes_after": after}, text)
    return 0
