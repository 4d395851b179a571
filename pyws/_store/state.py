"""`ws.state` as a tree of JSON and a set of named arrays. docs/format.md lists the kinds of node."""

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyws._errors import StoreCorruptError
from pyws._store import state_objects
from pyws._store.attrs import DEEPEST_NESTING, are_plain
from pyws._store.catalogue import decode_json, encode_json
from pyws._store.dtypes import decode_dtype, encode_dtype
from pyws._store.format import corrupt
from pyws._store.reader import check_origin
from pyws._text import printable

TREE = "state"
SMALLEST_PART = 4096  # shorter bytes stay in the tree, or in the pickle
_PICKLE = "state (pickled objects)"

Arrays = dict[str, NDArray[Any]]


def _as_part(data: bytes | memoryview) -> NDArray[Any]:
    return np.frombuffer(data, np.uint8)


def _checked_bytes(part: NDArray[Any]) -> bytes:
    check_origin(part)
    return part.tobytes()


def _is_storable(dtype: np.dtype[Any]) -> bool:
    try:
        encode_dtype("", dtype)
    except TypeError:
        return False
    return True


class _Encoder:
    def __init__(self, arrays: Arrays) -> None:
        self.parts: Arrays = {}
        self.opaque: list[tuple[str, object]] = []  # what only pickle can store, with its place
        # By id. Each object is kept, so that no other gets its id.
        self._seen: dict[int, tuple[object, Any]] = {
            id(array): (array, ["named", name]) for name, array in arrays.items()
        }
        self._shared = 0
        self.shared_with_pickle: dict[int, object] = {}

    def part(self, place: str, array: NDArray[Any]) -> str:
        """A part is named after its place, so that the next save finds its old blocks."""
        name = place[:1000]
        name = f"{name} #{len(self.parts)}" if name in self.parts or name in (TREE, _PICKLE) else name
        self.parts[name] = array
        return name

    def array_node(self, value: object) -> Any:
        node = self._seen.get(id(value), (None, [None]))[1]
        if node[0] == "same":
            self.shared_with_pickle[id(value)] = value
        return node if node[0] in ("named", "array") else None

    def encode(self, value: Any, place: str, depth: int) -> Any:
        kind = type(value)
        if are_plain([value]):
            return value
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if depth > DEEPEST_NESTING:
            raise ValueError(
                f"cannot save {place[:200]}: it holds itself, or is nested beyond {DEEPEST_NESTING} levels"
            )
        if kind is int:
            return ["int", hex(value)]
        if kind is complex:
            return ["complex", value.real, value.imag]
        if kind is bytes:
            return (
                ["bytes", value.hex()]
                if len(value) < SMALLEST_PART
                else ["long bytes", self.part(place, _as_part(value))]
            )
        if isinstance(value, np.generic) and value.dtype.type is kind and _is_storable(value.dtype):
            return ["scalar", encode_dtype(place, value.dtype), value.tobytes()[: value.dtype.itemsize].hex()]
        if kind is tuple:
            return ["tuple", self._items(value, place, depth)]
        if kind in (np.ndarray, np.memmap) and _is_storable(value.dtype):
            node = reference = ["array", self.part(place, value)]
        elif id(value) in self.shared_with_pickle:
            node = reference = self._opaque_node(value, place)
        elif kind is list:
            node, reference = self._numbered("list", self._items(value, place, depth))
        elif kind is dict:
            keys = self._items(list(value), f"the keys of {place}", depth)
            values = [self.encode(item, f"{place}[{key!r}]", depth + 1) for key, item in list(value.items())]
            node, reference = self._numbered("dict", keys, values)
        elif taken_apart := state_objects.take_apart(value):
            name, fields = taken_apart
            encoded = {field: self.encode(item, f"{place}.{field}", depth + 1) for field, item in fields.items()}
            node, reference = self._numbered("object", name, encoded)
        else:
            node = reference = self._opaque_node(value, place)
        self._seen[id(value)] = value, reference
        return node

    def _opaque_node(self, value: object, place: str) -> list[Any]:
        self.opaque.append((place, value))
        return ["pickled", len(self.opaque) - 1, place[:200]]

    def _items(self, items: Any, place: str, depth: int) -> list[Any]:
        copy = list(items)
        if are_plain(copy):
            return copy
        return [self.encode(item, f"{place}[{index}]", depth + 1) for index, item in enumerate(copy)]

    def _numbered(self, *node: object) -> tuple[list[Any], list[Any]]:
        self._shared += 1
        return list(node), ["same", self._shared - 1]

    def pickle_opaque(self) -> list[str]:
        """All in one pickle, so that they go on sharing what they share. Return the parts that hold its buffers."""
        buffers: list[str] = []

        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes >= SMALLEST_PART:
                buffers.append(self.part(f"{_PICKLE}[{len(buffers)}]", _as_part(buffer.raw())))
            return buffer.raw().nbytes < SMALLEST_PART

        pickler = type("Pickler", (pickle.Pickler,), {"persistent_id": staticmethod(self.array_node)})
        one = pickler(stream := io.BytesIO(), 5, buffer_callback=is_in_band)
        for place, value in self.opaque:
            try:
                one.dump(value)
            except Exception as error:
                error.add_note(f"pyws: this came from pickling {place[:200]}")
                raise
        self.parts[_PICKLE] = _as_part(stream.getvalue())
        return buffers


def encode_state(
    state: dict[Any, Any], arrays: Arrays, *, allow_pickle: bool, shared: dict[int, object] | None = None
) -> Arrays:
    """The parts to store. An array that is also in `arrays` is only referred to."""
    if not state:
        return {}
    encoder = _Encoder(arrays)
    encoder.shared_with_pickle.update(shared or {})
    tree = encoder.encode(state, TREE, 0)
    if encoder.opaque and not allow_pickle:
        place, value = encoder.opaque[0]
        raise TypeError(
            f"cannot save {place[:200]}: a {type(value).__name__} needs pickle. "
            "Pass allow_pickle=True to save and to load, or store its data as arrays"
        )
    places = [place[:200] for place, _ in encoder.opaque]
    document = {"tree": tree, "pickled": places, "buffers": encoder.pickle_opaque() if places else []}
    if len(encoder.shared_with_pickle) > len(shared or {}):  # only within one pickle do they stay one object
        return encode_state(state, arrays, allow_pickle=allow_pickle, shared=encoder.shared_with_pickle)
    return encoder.parts | {TREE: _as_part(encode_json(document))}


def _check_origins(value: object) -> None:
    if isinstance(value, np.ndarray):
        check_origin(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _check_origins(item)


class _Decoder:
    def __init__(self, parts: Mapping[str, NDArray[Any]], arrays: Arrays) -> None:
        self._parts, self._arrays = parts, arrays
        self._shared: list[object] = []
        self.unpickled: list[object] = []

    def decode(self, node: Any, depth: int = 0) -> Any:
        if type(node) is not list:
            if type(node) is dict:
                raise ValueError("a node has no kind")
            return node
        if depth > DEEPEST_NESTING + 1:
            raise ValueError(f"it is nested beyond the limit of {DEEPEST_NESTING} levels")
        value: object
        match node:
            case ["int", str(digits)]:
                return int(digits, 16)
            case ["complex", float(real), float(imaginary)]:
                return complex(real, imaginary)
            case ["bytes", str(digits)]:
                return bytes.fromhex(digits)
            case ["long bytes", str(name)]:
                return _checked_bytes(self._parts[name])
            case ["scalar", str(dtype), str(digits)]:
                return np.ndarray((), decode_dtype(dtype), bytearray.fromhex(digits))[()]
            case ["tuple", list(items)]:
                return tuple(self._items(items, depth))
            case ["array", str(name)]:
                return self._parts[name]
            case ["named", str(name)]:
                return self._arrays[name]
            case ["pickled", int(index), _]:
                return self.unpickled[index]
            case ["same", int(index)]:
                return self._shared[index]
            case ["list", list(items)]:
                value = self._items(items, depth)
            case ["dict", list(keys), list(items)]:
                value = dict(zip(self._items(keys, depth), self._items(items, depth), strict=True))
            case ["object", str(name), dict(fields)]:
                decoded = {key: self.decode(fields[key], depth + 1) for key in fields}
                if state_objects.copies_its_arrays(name):
                    _check_origins(decoded)
                value = state_objects.put_together(name, decoded)
            case _:
                raise ValueError("a node is of no known kind")
        self._shared.append(value)
        return value

    def _items(self, items: list[Any], depth: int) -> list[Any]:
        return items if are_plain(items) else [self.decode(item, depth + 1) for item in items]


def decode_state(path: str, parts: Arrays, arrays: Arrays, *, allow_pickle: bool) -> dict[Any, Any]:
    if not parts:
        return {}

    def parsed(step: Callable[[], Any]) -> Any:
        try:
            return step()
        except StoreCorruptError:
            raise
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            ArithmeticError,
            RecursionError,
            np.ma.MAError,
        ) as error:
            raise corrupt(path, f"its state is malformed ({error})") from None

    document, decoder = parsed(lambda: decode_json(_checked_bytes(parts[TREE]))), _Decoder(parts, arrays)
    if places := parsed(lambda: list(document["pickled"])):
        if not allow_pickle:
            raise ValueError(
                f"{path!r} holds {printable(str(places[0])[:200])} as a pickle, and loading one can run any code. "
                "If you trust the file, pass allow_pickle=True"
            )
        stream, buffers = parsed(
            lambda: (_checked_bytes(parts[_PICKLE]), [parts[name].data for name in document["buffers"]])
        )
        unpickler = type("Unpickler", (pickle.Unpickler,), {"persistent_load": staticmethod(decoder.decode)})
        one = unpickler(io.BytesIO(stream), buffers=buffers)
        decoder.unpickled = [one.load() for _ in places]
    state: dict[Any, Any] = parsed(lambda: dict.copy(decoder.decode(document["tree"])))
    return state
