"""From a workspace's arrays and state to what is stored."""

import dataclasses
import datetime
import enum
import pickle
import struct
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyws._store.attrs import DEEPEST_NESTING, are_plain
from pyws._store.catalogue import encode_json
from pyws._store.dtypes import encode_dtype
from pyws._store.state import classes, codecs, pickling
from pyws._store.state.codec import UNFIT, Fields, Sharing
from pyws._store.state.effort import Effort
from pyws._store.ties import Arrays, Untied, overlapping, untie

TREE = "state"  # the part that holds it
SMALLEST_PART = 4096  # shorter bytes stay in the tree, and smaller arrays in the pickle

_WITHOUT_IDENTITY = (
    int,
    str,
    bytes,
    tuple,
    frozenset,
    enum.Enum,
    np.dtype,
    datetime.tzinfo,
)  # a pickle may have its own copy of these
_CONTAINERS = ("OrderedDict", "deque", "ndarray")


class _TooDeepError(ValueError):
    pass


@dataclasses.dataclass
class _Lessons:
    """What an attempt found out that the next must know from its start. Each object is kept, by id."""

    pickled: dict[int, object] = dataclasses.field(default_factory=dict)  # only in one pickle do they stay one object
    tied: dict[int, object] = dataclasses.field(default_factory=dict)  # small arrays that must not be in the pickle
    pickles_classes: bool = False  # since objects that refer to one another are too deep for a tree


def _as_part(data: bytes | memoryview) -> NDArray[Any]:
    return np.frombuffer(data, np.uint8)


def _is_storable(dtype: np.dtype[Any]) -> bool:
    try:
        encode_dtype("", dtype)
    except TypeError:
        return False
    return True


def _is_plain_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap) and _is_storable(value.dtype)


def _is_array(value: object) -> bool:
    name = codecs.name_of(value)
    return isinstance(value, np.ndarray) or bool(name and codecs.CODECS[name].sharing is Sharing.IS_AN_ARRAY)


def _scalar_node(value: Any) -> list[Any] | None:
    if type(value) is float:
        return ["float", struct.pack("<d", value).hex()]
    if type(value) is complex:
        return ["complex", struct.pack("<dd", value.real, value.imag).hex()]
    if isinstance(value, np.generic) and value.dtype.type is type(value) and _is_storable(value.dtype):
        if isinstance(value, str | bytes) and value[-1:] in ("\0", b"\0"):  # an array of it would drop that
            return None
        return ["scalar", encode_dtype("", value.dtype), value.tobytes()[: value.dtype.itemsize].hex()]
    return None


def _label(key: object, index: int) -> str:
    return repr(key) if are_plain([key]) or (type(key) is tuple and len(key) < 9 and are_plain(key)) else f"#{index}"


class _Encoder:
    def __init__(self, arrays: Arrays, lessons: _Lessons) -> None:
        self.parts: Arrays = {}
        self.effort = Effort()
        self.independent: set[str] = set()  # the parts that are tied to nothing
        self._is_untying = False
        self.opaque: list[tuple[str, object]] = []  # what only pickle can store, with its place
        self.first_refusal = ""
        self._arrays, self._lessons, self._numbered = arrays, lessons, 0
        # By id, the node that refers to an object again. Each object is kept, so that no other gets its id.
        self._seen: dict[int, tuple[object, Any]] = {id(each): (each, ["named", name]) for name, each in arrays.items()}

    def _part(self, place: str, array: NDArray[Any]) -> str:
        """A part is named after its place, so that the next save finds its old blocks."""
        name = place[:1000]
        name = f"{name} #{len(self.parts)}" if name in self.parts or name in (TREE, pickling.PICKLE) else name
        self.parts[name] = array
        if self._is_untying:
            self.independent.add(name)
        return name

    def encode(self, value: Any, place: str, depth: int) -> Any:
        if are_plain([value]):
            return value
        is_alone = self._is_untying and _is_array(value)
        if id(value) in self._seen and not is_alone:
            return self._seen[id(value)][1]
        if depth > DEEPEST_NESTING:
            raise _TooDeepError(
                f"cannot save {place[:200]}: it holds itself, or is nested beyond {DEEPEST_NESTING} levels"
            )
        node: list[Any] | None
        reference: list[Any]
        if node := _scalar_node(value):
            return node
        if _is_plain_array(value):
            node = reference = ["array", self._part(place, value)]
        elif id(value) not in self._lessons.pickled and (node := self._numbered_node(value, place, depth + 1)):
            reference, self._numbered = ["same", self._numbered], self._numbered + 1
        else:
            self._refuse(value, place)
            node = reference = ["pickled", len(self.opaque), place[:200]]
            self.opaque.append((place, value))
        if not is_alone:
            self._seen[id(value)] = value, reference
        return node

    def _refuse(self, value: object, place: str, cause: object = None) -> None:
        refusal = f"cannot save {place[:200]}: a {type(value).__name__} needs pickle" + (f" ({cause})" if cause else "")
        self.first_refusal = self.first_refusal or refusal

    def _numbered_node(self, value: Any, place: str, depth: int) -> list[Any] | None:
        kind = type(value)
        if kind is int:
            return ["int", hex(value)]
        if kind is str:
            return ["str", value]
        if kind is bytes:
            is_short = len(value) < SMALLEST_PART
            return ["bytes", value.hex()] if is_short else ["long bytes", self._part(place, _as_part(value))]
        if kind is tuple or kind is list:
            return [kind.__name__, self._items(list(value), place, depth)]
        if kind is dict:
            keys, values = list(copy := value.copy()), list(copy.values())
            if not are_plain(keys):
                self.effort.read(keys)
            return ["dict", self._items(keys, f"the keys of {place}", depth), self._items(values, place, depth, keys)]
        if (name := codecs.name_of(value)) and not (self._lessons.pickles_classes and name in _CONTAINERS):
            return self._object_node(name, value, place, depth)
        if (flavour := classes.kind_of(kind)) and not self._lessons.pickles_classes:
            return self._instance_node(flavour, value, place, depth)
        return None

    def _items(self, items: list[Any], place: str, depth: int, keys: list[Any] | None = None) -> list[Any]:
        if are_plain(items):
            return items
        labels = map(_label, keys, range(len(keys))) if keys else range(len(items))
        return [self.encode(item, f"{place}[{label}]", depth) for label, item in zip(labels, items, strict=True)]

    def _object_node(self, name: str, value: object, place: str, depth: int) -> list[Any] | None:
        codec = codecs.CODECS[name]
        try:
            fields = codec.take_apart(value)
            if not sys.is_finalizing():  # when nothing can be imported
                codec.put_together(**fields)  # what a load would refuse must not be saved
        except UNFIT as error:
            self._refuse(value, place, error)
            return None
        self.effort.build(codec, fields)
        outside, self._is_untying = self._is_untying, self._is_untying or codec.sharing is not Sharing.KEPT
        node = ["object", name, self._fields(fields, place, depth)]
        self._is_untying = outside
        return node

    def _instance_node(self, flavour: str, value: object, place: str, depth: int) -> list[Any] | None:
        try:
            fields = classes.take_apart(value)
            classes.check(type(value), fields)
        except UNFIT as error:
            self._refuse(value, place, error)
            return None
        self.effort.note_inside(value, fields)
        return [
            "instance",
            flavour,
            type(value).__module__,
            type(value).__qualname__,
            self._fields(fields, place, depth),
        ]

    def _fields(self, fields: Fields, place: str, depth: int) -> Fields:
        return {name: self.encode(item, f"{place}.{name}", depth) for name, item in fields.items()}

    def pickle_opaque(self) -> list[str]:
        """Return the parts that hold the pickle's buffers."""
        buffers: list[str] = []
        small: dict[int, NDArray[Any]] = {}

        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes >= SMALLEST_PART:
                buffers.append(self._part(f"{pickling.PICKLE}[{len(self.parts)}]", _as_part(buffer.raw())))
            return buffer.raw().nbytes < SMALLEST_PART

        def node_of(value: Any) -> Any:
            node = self._seen.get(id(value), (None, [None]))[1]
            if node[0] == "same" and not isinstance(value, _WITHOUT_IDENTITY):
                self._lessons.pickled[id(value)] = value
            if node[0] is None and _is_plain_array(value):
                is_exact = value.flags.forc and value.dtype.isnative  # as NumPy pickles it
                if value.nbytes >= SMALLEST_PART or id(value) in self._lessons.tied or not is_exact:
                    return self.encode(value, f"{pickling.PICKLE}[{len(self.parts)}]", 0)
                small[id(value)] = value
            return node if node[0] in ("named", "array") else None

        self.parts[pickling.PICKLE] = _as_part(pickling.dumps(self.opaque, node_of, is_in_band))
        every = [*self._arrays.values(), *self.parts.values(), *small.values()]
        tied = [every[place] for group in overlapping(every) for place in group] if small else []
        self._lessons.tied.update({id(array): array for array in tied if id(array) in small})
        return buffers


def encode(arrays: Arrays, state: dict[Any, Any], *, allow_pickle: bool) -> Untied:
    """Whatever cannot be stored is refused here. An array that is also in `arrays` is only referred to."""
    for name in {id(array.dtype): name for name, array in arrays.items()}.values():
        encode_dtype(name, arrays[name].dtype)
    if not state:
        return untie(arrays, {})
    lessons = _Lessons()
    while True:
        encoder, before, knew_ties = _Encoder(arrays, lessons), len(lessons.pickled), bool(lessons.tied)
        try:
            tree = encoder.encode(state.copy(), TREE, 0)
        except _TooDeepError:
            if not allow_pickle or lessons.pickles_classes:
                raise
            lessons = _Lessons(pickles_classes=True)
            continue
        if encoder.opaque and not allow_pickle:
            raise TypeError(
                f"{encoder.first_refusal}. Pass allow_pickle=True to save and to load, or store its data as arrays"
            )
        places = [place[:200] for place, _ in encoder.opaque]
        document = {"format": 3, "tree": tree, "pickled": places, "buffers": encoder.pickle_opaque() if places else []}
        # Arrays that a __reduce__ makes are new in each attempt, so only the first can learn of ties.
        if len(lessons.pickled) == before and (knew_ties or not lessons.tied):
            break
    untied = untie(arrays, encoder.parts | {TREE: _as_part(encode_json(document))}, encoder.independent)
    try:
        encoder.effort.check(untied.stored_bytes())
    except ValueError as error:
        raise ValueError(f"cannot save the state: {error}") from None
    return untied
