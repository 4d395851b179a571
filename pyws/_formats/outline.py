"""A saved version whose arrays stay in the file, and whose objects stay taken apart. It needs no class or pickle."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from pyws._errors import WorkspaceError
from pyws._store import background
from pyws._store.attrs import are_plain
from pyws._store.checkpoint import Materialised
from pyws._store.format import Slot
from pyws._store.reader import Access
from pyws._store.snapshot import Snapshot
from pyws._store.state.codec import Fields
from pyws._store.state.codecs import CODECS
from pyws._store.state.decoding import Decoder
from pyws._store.state.encoding import TREE
from pyws._store.stored import StoredArray
from pyws._store.values import absolute_path

# Paths repeat what the state shares, so a few bytes could stand for any number of them. Weights are in plain items.
NODE_WEIGHT = 64
LARGEST_ARRAY_WEIGHT = 8192  # an array of more than 64 KiB is never copied into an attribute
FREE_WEIGHT = 8 << 20
MOST_REPEATS = 64  # of the whole state, beyond that


class Saved:
    """One version of a file. It pickles as a reference to its commit, which is valid while the sender lives."""

    def __init__(
        self, path: str, version: int | str | None, access: Access = Access.SHARED, slot: Slot | None = None
    ) -> None:
        self.path = absolute_path(path)
        background.wait_for_save(self.path)
        self.snapshot = Snapshot(self.path, access, slot)
        self.snapshot.check_committed(may_be_new_store=True)
        self.contents = self.snapshot.version(self.snapshot.number_of(-1 if version is None else version))

    def __reduce__(self) -> tuple[Any, ...]:
        return Saved, (self.path, self.contents.number, Access.SHARED, self.snapshot.catalogue.slot)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Unread(StoredArray):
    def __init__(self, saved: Saved, name: str, is_part: bool) -> None:
        self._arguments, contents = (saved, name, is_part), saved.contents
        entry = (contents.parts if is_part else contents.arrays)[name]
        super().__init__(saved.snapshot.reader, name, entry, contents.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Unread, self._arguments


@dataclass(eq=False)
class Unbuilt:
    kind: str  # the name of a codec, or "dataclass", "named tuple" or "enum"
    fields: Fields
    node: list[Any]


@dataclass(frozen=True)
class Pickled:
    place: str


class UnbuildableError(WorkspaceError):
    """A value needs one of the user's classes, or a pickle."""


class _Builder(Decoder):
    def _instance(self, flavour: str, module: str, name: str, fields: Fields) -> Any:
        raise UnbuildableError(f"it needs the class {name[:80]!r}, which only pyws.load takes")

    def _pickled(self, index: int, place: str) -> Any:
        raise UnbuildableError(f"{place[:200]!r} is a pickle, which only pyws.load reads")


def _source(saved: Saved) -> Materialised:
    return Materialised(saved.path, saved.contents, saved.snapshot.reader.copied)


class Outline(Decoder):
    """For a version that has a state."""

    def __init__(self, saved: Saved) -> None:
        self._saved = saved
        self._weights: dict[int, int] = {}  # by id; the decoder keeps each value
        self._distinct_weight = 0
        super().__init__(_source(saved))

    @staticmethod
    def exists_in(saved: Saved) -> bool:
        return TREE in saved.contents.parts

    def stored_bytes(self) -> int:
        return self._saved.contents.stored_bytes()

    def _build(self, node: list[Any]) -> Any:
        match node:
            case ["array" | "long bytes" | "named" as kind, str(name)]:
                return Unread(self._saved, name, kind != "named")
            case ["object", str(kind), dict(fields)] if kind in CODECS:
                return Unbuilt(kind, {name: self._decode(item) for name, item in fields.items()}, node)
            case ["instance", "dataclass" | "named tuple" | "enum" as kind, str(), str(), dict(fields)]:
                return Unbuilt(kind, {name: self._decode(item) for name, item in fields.items()}, node)
            case ["pickled", int(), str(place)]:
                return Pickled(place)
        return super()._build(node)

    def _weight(self, value: Any) -> int:
        """With each shared part counted every time."""
        if id(value) not in self._weights:
            items: list[Any] = []
            if isinstance(value, Unbuilt):
                items = list(value.fields.values())
                text = value.fields.get("items")
                own = NODE_WEIGHT + (text.nbytes // 8 if isinstance(text, Unread) else 0)
            elif isinstance(value, dict | list | tuple):
                items = [*value, *value.values()] if isinstance(value, dict) else list(value)
                own = NODE_WEIGHT + len(items) * (NODE_WEIGHT // 8 if isinstance(value, dict) else 1)
            elif isinstance(value, Unread):
                own = NODE_WEIGHT + min(value.nbytes // 8, LARGEST_ARRAY_WEIGHT)
            else:
                own = len(value) // 8 if isinstance(value, str | bytes) else 0
            self._distinct_weight += own
            self._weights[id(value)] = own + (0 if are_plain(items) else sum(map(self._weight, items)))
        return self._weights[id(value)]

    @contextmanager
    def walking(self) -> Iterator[dict[Any, Any]]:
        """Provide the state. What its fields make the walker raise is reported as damage."""
        with self._reporting_damage():
            if self._weight(state := self.state()) > FREE_WEIGHT + MOST_REPEATS * self._distinct_weight:
                raise ValueError("it repeats shared values so often that its paths are out of proportion to its size")
            yield state

    @functools.cached_property
    def _builder(self) -> Decoder:
        return _Builder(_source(self._saved))

    def built(self, value: Any) -> Any:
        """As `load` gives it. Raises UnbuildableError."""
        if isinstance(value, Unbuilt):
            return self._builder._decode(value.node)
        if isinstance(value, Unread):
            array: NDArray[Any] = value[...]
            return array
        if isinstance(value, dict):
            return {self.built(key): self.built(item) for key, item in value.items()}
        if isinstance(value, Pickled):
            return self._builder._pickled(0, value.place)
        return type(value)(map(self.built, value)) if isinstance(value, list | tuple) else value
