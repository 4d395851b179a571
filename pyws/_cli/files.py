"""`pyws ls`, `pyws verify` and `pyws compact`."""

import contextlib
import datetime
import json
import os
import reprlib
import sys
from typing import Any

from pyws._errors import StoreCorruptError
from pyws._progress import bar_of_bytes
from pyws._store.core import listing
from pyws._store.format import corrupt
from pyws._store.loading import versions_in
from pyws._store.snapshot import Snapshot
from pyws._store.values import absolute_path
from pyws._store.writer import Writer
from pyws._text import format_bytes, printable, text_table


def _damage_in(snapshot: Snapshot) -> list[str]:
    total = 0
    for number in snapshot.catalogue.numbers():
        with contextlib.suppress(StoreCorruptError):
            total += snapshot.version(number).stored_bytes()
    with bar_of_bytes("verifying", total) as bar:
        return snapshot.all_damage(bar.update)


def show(as_json: bool, facts: dict[str, Any], text: str) -> None:
    encoding = sys.stdout.encoding
    strict = json.loads(json.dumps(facts), parse_constant=str) if as_json else None
    print(json.dumps(strict) if as_json else text.encode(encoding, "backslashreplace").decode(encoding))


def ls(path: str, as_json: bool) -> int:
    snapshot, shorten = Snapshot(absolute_path(path)), reprlib.Repr()
    shorten.maxstring = 100
    newest, versions = snapshot.catalogue.newest, versions_in(snapshot)
    arrays, parts, attrs = list(listing(path, newest.arrays)), list(listing(path, newest.parts)), newest.attrs(path)
    tables = [
        text_table(("name", "dtype", "shape", "size"), [(*row[:3], format_bytes(row[3])) for row in arrays + parts])
    ]
    if attrs:
        tables.append(text_table(("attribute", "value"), [(name, shorten.repr(attrs[name])) for name in attrs]))
    if versions:
        rows = [(number, _local_time(time), ", ".join(tags), shorten.repr(own)) for number, time, own, tags in versions]
        tables.append(text_table(("version", "saved", "tags", "attributes"), rows))
    facts = {
        "path": path,
        "ok": True,
        "arrays": [dict(zip(("name", "dtype", "shape", "nbytes"), row, strict=True)) for row in arrays],
        "attrs": attrs,
        "history": [each._asdict() for each in versions],
    }
    show(as_json, facts, "\n\n".join(tables))
    return 0


def _local_time(seconds: float) -> str:
    return f"{datetime.datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}" if 0 <= seconds < 1e11 else "unknown"


def verify(path: str, as_json: bool) -> int:
    snapshot = Snapshot(absolute_path(path))
    snapshot.check_committed(may_be_new_store=True)
    damaged = _damage_in(snapshot)
    count, warning = len(snapshot.catalogue.newest.entries()), snapshot.header_warning()
    verdict = f"{len(damaged)} of {count} arrays are damaged: {', '.join(map(repr, damaged))}"
    text = f"{path}: {verdict if damaged else f'ok, {count} arrays checked'}" + (f"; but {warning}" if warning else "")
    facts = {"path": path, "ok": not damaged, "checked": count, "damaged": damaged, "warning": warning}
    show(as_json, facts, printable(text))
    return 1 if damaged else 0


def compact(path: str, as_json: bool) -> int:
    writer = Writer(absolute_path(path))
    try:
        writer.open(0)
        snapshot, before = Snapshot(absolute_path(path)), os.path.getsize(path)
        if damaged := _damage_in(snapshot):
            raise corrupt(path, f"the array {damaged[0]!r} fails its checksum, so nothing was changed")
        with bar_of_bytes("compacting", writer.transaction.base.usage.size) as bar:
            writer.compact(bar.update)
    finally:
        writer.close()
    after = os.path.getsize(path)
    text = printable(f"{path}: {format_bytes(before)} before, {format_bytes(after)} now")
    show(as_json, {"path": path, "ok": True, "bytes_before": before, "bytes_after": after}, text)
    return 0
