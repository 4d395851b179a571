"""What only files of format 1 have: a catalogue of one JSON object, and a checksum of a whole array."""

from collections.abc import Callable
from typing import Any

from xxhash import xxh3_64_intdigest

from pyws._store.dtypes import as_text
from pyws._store.entry import State
from pyws._store.format import Slot

LINK = 1 << 20  # the bytes of each hash in the chain


def checksum(read: Callable[[int, int], bytes | memoryview], nbytes: int) -> str:
    """`read` takes a start and a stop. The chain ends with a shorter link, which may be empty."""
    chained = 0
    for start in range(0, nbytes + 1, LINK):
        chained = xxh3_64_intdigest(read(start, min(start + LINK, nbytes)), chained)
    return f"{chained:016x}"


def _row(row: Any) -> list[Any]:
    dtype, shape, order, offset, nbytes, capacity, born, _, chained = row
    runs = [[offset, nbytes, born]] if capacity else []
    return [as_text(dtype), shape, order, nbytes, runs, capacity - nbytes, f"{chained:016x}", None, State.CHAINED, None]


def as_lines(catalogue: Any, slot: Slot, modified: float) -> list[Any]:
    """The four lines that later formats have in its place."""
    version = {"number": slot.commit, "time": modified, "id": f"{slot.checksum:016x}"}
    members: Any = dict.copy(catalogue) | version | {"pieced": False, "keep": 1, "history": []}
    attrs, rows = members.pop("attrs"), members.pop("arrays")
    return [members, attrs, {name: _row(row) for name, row in dict.items(rows)}, {}]
