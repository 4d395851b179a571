"""From a stored tree back to a state. Only the nodes that are asked for are built, and only their arrays are read."""

import contextlib
import struct
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pyws._errors import StoreCorruptError
from pyws._store.attrs import DEEPEST_NESTING, are_plain
from pyws._store.catalogue import decode_json
from pyws._store.dtypes import decode_dtype
from pyws._store.format import corrupt
from pyws._store.reader import check_origin
from pyws._store.state import classes, pickling
from pyws._store.state.codec import UNFIT, Fields, solid, typed
from pyws._store.state.codecs import CODECS
from pyws._store.state.effort import Effort
from pyws._store.state.encoding import TREE
from pyws._text import printable

_NUMBERED_IN_FORMAT_2 = {"list", "dict", "object"}
_NUMBERED = _NUMBERED_IN_FORMAT_2 | {"int", "str", "bytes", "long bytes", "tuple", "instance"}


class Source(Protocol):
    """A version's arrays. The same name gives the same object each time."""

    path: str

    def array(self, name: str) -> NDArray[Any]: ...
    def part(self, name: str) -> NDArray[Any]: ...
    def stored_bytes(self) -> int: ...


class _NoDamage(Exception):
    """Carries an error that is not the file's fault past the place that reports damage."""


def _check_origins(value: object) -> None:
    """Damage to a mapped array that gets copied could not be traced later, and would get a fresh checksum."""
    if isinstance(value, np.ndarray):
        check_origin(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _check_origins(item)


class Decoder:
    def __init__(self, source: Source, allowed: classes.Allowed | None = None, *, allow_pickle: bool = False) -> None:
        self._source, self._allow_pickle, self._effort = source, allow_pickle, Effort(source.stored_bytes)
        self._allowed = allowed or classes.Allowed((), may_import=allow_pickle)
        self._nodes: list[Any] = []  # those that have a number
        self._built: dict[int, Any] = {}  # by the node's id
        self._unpickled: list[object] | None = None
        with self._reporting_damage():
            self._document = decode_json(self._bytes(TREE))
            self._kinds = _NUMBERED if "format" in self._document else _NUMBERED_IN_FORMAT_2
            match self._linked(self._document["tree"], 0):
                case ["dict", list(keys), list(values)]:
                    self._top = dict(zip(self._keys(keys), values, strict=True))
                case ["pickled", *_] as node:  # format 2 did that with a state to which a pickled object referred
                    self._top = {key: _Built(value) for key, value in dict.items(self._decode(node))}
                case _:
                    raise ValueError("it is no dict")

    def keys(self) -> Collection[Any]:
        return self._top.keys()

    def state(self, only: Collection[Any] | None = None) -> dict[Any, Any]:
        with self._reporting_damage():
            return {key: self._decode(node) for key, node in self._top.items() if only is None or key in only}

    @contextlib.contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except StoreCorruptError:
            raise
        except _NoDamage as carrier:
            raise carrier.args[0] from carrier.args[0].__cause__
        except (*UNFIT, struct.error) as error:
            raise corrupt(self._source.path, f"its state is malformed ({printable(str(error)[:200])})") from None

    def _bytes(self, name: str) -> bytes:
        check_origin(part := solid(self._source.part(name)))
        self._effort.read(part)
        return part.tobytes()

    def _linked(self, node: Any, depth: int) -> Any:
        """Number the nodes, and put each in the place of the references to it."""
        if type(node) is not list:
            if type(node) is dict:
                raise ValueError("a node has no kind")
            return node
        if depth > DEEPEST_NESTING + 1:
            raise ValueError(f"it is nested beyond the limit of {DEEPEST_NESTING} levels")
        if node[0] == "same":
            return self._nodes[node[1]]
        if node[0] in ("list", "tuple", "dict"):
            for items in node[1:]:
                if not are_plain(typed(items, list)):
                    items[:] = [self._linked(item, depth + 1) for item in items]
        elif node[0] in ("object", "instance"):
            node[-1] = {name: self._linked(item, depth + 1) for name, item in typed(node[-1], dict).items()}
        if node[0] in self._kinds:
            self._nodes.append(node)
        return node

    def _decode(self, node: Any) -> Any:
        if type(node) is not list:
            return node.value if type(node) is _Built else node
        if id(node) not in self._built:
            self._built[id(node)] = self._build(node)
        return self._built[id(node)]

    def _items(self, items: list[Any]) -> list[Any]:
        return items if are_plain(items) else [self._decode(item) for item in items]

    def _keys(self, nodes: list[Any]) -> list[Any]:
        if not are_plain(keys := self._items(nodes)):
            self._effort.read(keys)
        return keys

    def _build(self, node: list[Any]) -> Any:
        match node:
            case ["list", list(items)]:
                return self._items(items)
            case ["tuple", list(items)]:
                return tuple(self._items(items))
            case ["dict", list(keys), list(items)]:
                return dict(zip(self._keys(keys), self._items(items), strict=True))
            case ["array", str(name)]:
                return self._array(name, is_part=True)
            case ["named", str(name)]:
                return self._array(name, is_part=False)
            case ["int", str(digits)]:
                return int(digits, 16)
            case ["float", str(digits)]:
                return struct.unpack("<d", bytes.fromhex(digits))[0]
            case ["complex", str(digits)]:
                return complex(*struct.unpack("<dd", bytes.fromhex(digits)))
            case ["complex", float(real), float(imaginary)]:  # format 2
                return complex(real, imaginary)
            case ["str", str(text)]:
                return text
            case ["bytes", str(digits)]:
                return bytes.fromhex(digits)
            case ["long bytes", str(name)]:
                return self._bytes(name)
            case ["scalar", str(dtype), str(digits)]:
                return np.ndarray((), decode_dtype(dtype), bytearray.fromhex(digits))[()]
            case ["object", str(name), dict(fields)] if name in CODECS:
                return self._object(name, {field: self._decode(item) for field, item in fields.items()})
            case ["instance", str(flavour), str(module), str(name), dict(fields)]:
                return self._instance(
                    flavour, module, name, {field: self._decode(item) for field, item in fields.items()}
                )
            case ["pickled", int(index), str(place)]:
                return self._pickled(index, place)
        raise ValueError("a node is of no known kind")

    def _array(self, name: str, *, is_part: bool) -> Any:
        return self._source.part(name) if is_part else self._source.array(name)

    def _object(self, name: str, fields: Fields) -> Any:
        self._effort.build(codec := CODECS[name], fields)
        _check_origins([value for field, value in fields.items() if field not in codec.merely_held])
        try:
            return codec.put_together(**fields)
        except ModuleNotFoundError as error:
            error.add_note(f"the state in {self._source.path!r} holds a {name}: pip install {codec.package}")
            raise

    def _instance(self, flavour: str, module: str, name: str, fields: Fields) -> Any:
        holds = f"{self._source.path!r} holds the {printable(f'{flavour} {module}.{name}'[:200])}"
        if (cls := self._allowed.find(module, name)) is None:
            short = printable(name.rpartition(".")[2][:80])
            raise _NoDamage(ValueError(f"{holds}. To load it, pass that class: types=[{short}]"))
        try:
            if classes.kind_of(cls) != flavour:
                raise TypeError(f"it is no {flavour[:20]!r}")
            value = classes.put_together(cls, fields)
        except UNFIT as error:
            raise _NoDamage(
                ValueError(f"{holds}, which does not fit {cls.__qualname__} as it is now: {error}")
            ) from None
        self._effort.note_inside(value, fields)
        return value

    def _pickled(self, index: int, place: str) -> Any:
        if not self._allow_pickle:
            raise _NoDamage(
                ValueError(
                    f"{self._source.path!r} holds {printable(place[:200])} as a pickle, and loading one can run any "
                    "code. If you trust the file, pass allow_pickle=True"
                )
            )
        if self._unpickled is None:
            data, count = self._bytes(pickling.PICKLE), len(self._document["pickled"])
            buffers = [self._source.part(name).data for name in self._document["buffers"]]
            try:
                self._unpickled = pickling.loads(data, count, self._build, buffers)
            except Exception as error:
                raise _NoDamage(error) from None
        return self._unpickled[index]


class _Built(NamedTuple):
    value: object
