"""What a commit holds, and its JSON. No object here changes once it is made."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from pyws._errors import StoreCorruptError
from pyws._store import format1
from pyws._store.attrs import json_attrs
from pyws._store.entry import Entry, Extent, parse_entry, parse_extent
from pyws._store.extents import Range, by_birth
from pyws._store.format import LARGEST_CATALOGUE, LARGEST_NUMBER, Slot, corrupt
from pyws._store.keeping import MOST_VERSIONS, Keeping

SEARCHES_BEFORE_PARSING = 16
MALFORMED = (ValueError, TypeError, LookupError, RecursionError)

Read = Callable[[int, int], bytes | memoryview]  # offset, length

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_DECODER = json.JSONDecoder()


def encode_json(value: object) -> bytes:
    return _to_json(value).encode("utf-8", "surrogatepass")


def decode_json(data: bytes) -> Any:
    return _DECODER.decode(data.decode("utf-8", "surrogatepass"))


def _malformed(path: str, error: Exception) -> OSError:
    return corrupt(path, f"its catalogue is malformed ({error})")


def _typed(value: Any, kind: Any) -> Any:
    if (type(value) is int and not 0 <= value <= 2 * LARGEST_NUMBER) or type(value) is not kind:
        raise TypeError("a member has the wrong type or range")
    return value


class Rows(Mapping[str, Entry]):
    """Entries that are parsed as they are asked for, so that reading one array of many is quick."""

    def __init__(self, path: str, text: bytes, size: int) -> None:
        self._path, self._text, self._size, self._searches_left = path, text, size, SEARCHES_BEFORE_PARSING

    @functools.cached_property
    def _rows(self) -> dict[str, Any]:
        try:
            rows: dict[str, Any] = _typed(decode_json(self._text), dict)
        except MALFORMED as error:
            raise _malformed(self._path, error) from None
        self._searches_left = 0
        return rows

    def _row(self, name: str) -> Any:
        if self._searches_left > 0 and isinstance(name, str):
            self._searches_left -= 1
            key = encode_json(name) + b":"
            before = 1 if self._text.startswith(key, 1) else self._text.find(b"]," + key) + 2
            if self._text.startswith(key, before):
                start = before + len(key)
                try:
                    return _DECODER.raw_decode(self._text[start : start + 4096].decode("utf-8", "surrogatepass"))[0]
                except MALFORMED:
                    pass  # a long row, or a bad one: the full parse tells which
        return self._rows[name]

    def __getitem__(self, name: str) -> Entry:
        return parse_entry(self._path, name, self._row(name), self._size)

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


class Record(NamedTuple):
    """Where an earlier version is described."""

    extent: Extent
    checksum: int


@dataclasses.dataclass(eq=False)
class Contents:
    """One version of what the file holds."""

    number: int = 0
    time: float = 0.0
    id: str = ""  # tells it from every other version of any file, wherever its bytes move
    workspace: dict[str, Any] = dataclasses.field(default_factory=dict)
    attrs_json: bytes = b"{}"
    arrays: Mapping[str, Entry] = dataclasses.field(default_factory=dict)
    parts: Mapping[str, Entry] = dataclasses.field(default_factory=dict)  # `ws.state`, and the bases of views
    record: Record | None = None  # the newest version has none, as the catalogue describes it

    def attrs(self, path: str) -> dict[str, Any]:
        try:
            return json_attrs(_typed(decode_json(self.attrs_json), dict))
        except MALFORMED as error:
            raise _malformed(path, error) from None

    def entries(self) -> list[Entry]:
        return [*self.arrays.values(), *self.parts.values()]

    def stored_bytes(self) -> int:
        """Before compression."""
        return sum([entry.nbytes for entry in self.entries() if not entry.view])

    def with_entries(self, change: Callable[[Entry], Entry]) -> "Contents":
        arrays, parts = ({name: change(each[name]) for name in each} for each in (self.arrays, self.parts))
        return dataclasses.replace(self, arrays=arrays, parts=parts)

    @functools.cached_property
    def extents(self) -> dict[int, list[Range]]:
        extents = [extent for entry in self.entries() for extent in entry.extents(with_slack=True)]
        return by_birth([*extents, self.record.extent] if self.record else extents)

    @functools.cached_property
    def history_row(self) -> bytes:
        """Kept as text, so that a save does not encode the whole history again."""
        assert self.record
        return encode_json([self.number, *self.record])

    def encode(self, path: str, more_members: bytes = b"") -> bytes:
        members = encode_json({"number": self.number, "time": self.time, "id": self.id, "workspace": self.workspace})
        rows = [encode_json({name: entry.row() for name, entry in each.items()}) for each in (self.arrays, self.parts)]
        lines = members[:-1] + more_members + b"}", self.attrs_json, *rows
        if len(data := b"\n".join(lines)) > LARGEST_CATALOGUE:
            raise ValueError(
                f"the catalogue of {path!r} would be {len(data)} bytes, over the limit of {LARGEST_CATALOGUE}; "
                "keep bulk data in arrays rather than attrs, or use several files"
            )
        return data


class Retired(NamedTuple):
    """Bytes of the commits from `born` to before `died`. If the two are equal, they are that commit's catalogue."""

    offset: int
    length: int
    born: int
    died: int


def encode_catalogue(
    path: str, versions: list[Contents], keeping: Keeping, retired: list[Retired], is_pieced: bool
) -> bytes:
    members = keeping._asdict() | {"abandoned": sorted(keeping.abandoned), "pieced": is_pieced, "retired": retired}
    history = b",".join([each.history_row for each in versions[:-1]])
    return versions[-1].encode(path, b',%s,"history":[%s]' % (encode_json(members)[1:-1], history))


class Catalogue(NamedTuple):
    """A commit as a reader finds it."""

    slot: Slot
    newest: Contents
    size: int = 0  # of the file
    is_pieced: bool = False  # whether an entry of some version may be
    keeping: Keeping = Keeping()
    history: list[Any] = []  # noqa: RUF012
    retired: list[Any] = []  # noqa: RUF012

    def earlier(self, path: str, index: int, read: Read) -> Contents:
        try:
            number, row, checksum = self.history[index]
            extent = parse_extent(row, self.size)
            data = bytes(read(extent.offset, min(extent.length, LARGEST_CATALOGUE)))
            if xxh3_64_intdigest(data) != checksum:
                raise corrupt(path, f"the record of version {number} fails its checksum")
            contents = _parse_contents(path, data, self.size)[0]
            if contents.number != number:
                raise ValueError(f"version {number} has the record of another")
        except StoreCorruptError:
            raise
        except MALFORMED as error:
            raise _malformed(path, error) from None
        return dataclasses.replace(contents, record=Record(extent, checksum))

    def numbers(self) -> list[int]:
        return [*(row[0] for row in self.history), self.newest.number]

    def retired_extents(self, path: str) -> list[Retired]:
        try:
            return [Retired(*(_typed(number, int) for number in row)) for row in self.retired]
        except MALFORMED as error:
            raise _malformed(path, error) from None


def _parse_contents(path: str, data: bytes, size: int) -> tuple[Contents, dict[str, Any]]:
    first, attrs, arrays, parts = data.split(b"\n")
    members = _typed(decode_json(first), dict)
    number, time = _typed(members["number"], int), _typed(members["time"], float)
    id, workspace = _typed(members.get("id", f"{number} at {time}"), str), _typed(members["workspace"], dict)
    return Contents(number, time, id, workspace, attrs, Rows(path, arrays, size), Rows(path, parts, size)), members


def _parse_keeping(members: dict[str, Any]) -> Keeping:
    """Format 2 has only `keep`."""
    tags = {tag: _typed(number, int) for tag, number in _typed(members.get("tags", {}), dict).items()}
    abandoned = frozenset(_typed(number, int) for number in members.get("abandoned", ()))
    return Keeping(_typed(members["keep"], int), tags, abandoned, _typed(members.get("compress", False), bool))


class Found(NamedTuple):
    data: bytes | None  # None if no copy is whole
    is_spare: bool = False


def find_catalogue(slot: Slot, read: Read) -> Found:
    for offset in (slot.offset, slot.spare_offset) if slot.has_spare else (slot.offset,):
        if xxh3_64_intdigest(data := bytes(read(offset, slot.length))) == slot.checksum:
            return Found(data, offset != slot.offset)
    return Found(None)


def parse_catalogue(path: str, slot: Slot, data: bytes | None, status: os.stat_result) -> Catalogue:
    if slot.commit == 0:
        return Catalogue(slot, Contents())
    if data is None and slot.offset + slot.length > status.st_size:
        raise corrupt(path, f"it is truncated, and the catalogue of its newest commit ({slot.commit}) is cut off")
    if data is None:
        raise corrupt(path, f"the catalogue of its newest commit ({slot.commit}) fails its checksum")
    try:
        if slot.format == 1:
            data = b"\n".join(map(encode_json, format1.as_lines(decode_json(data), slot, status.st_mtime)))
        newest, members = _parse_contents(path, data, status.st_size)
        history, keeping = _typed(members["history"], list), _parse_keeping(members)
        retired = _typed(members["retired"], list)
        catalogue = Catalogue(slot, newest, status.st_size, bool(members["pieced"]), keeping, history, retired)
        numbers = [_typed(number, int) for number in catalogue.numbers()]
        if not 0 < keeping.keep <= MOST_VERSIONS or numbers != sorted(set(numbers)):
            raise ValueError("its history is out of range")
    except MALFORMED as error:
        raise _malformed(path, error) from None
    return catalogue
