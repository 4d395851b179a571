"""The user's dataclasses, named tuples and enums. They are rebuilt from their fields, and no `__init__` runs."""

import contextlib
import dataclasses
import enum
import functools
import importlib
import types
from collections.abc import Iterable
from typing import Any, Generic

from pyws._store.state.codec import Fields, typed

_IS_WRITTEN_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs_ex__")


def kind_of(cls: Any) -> str | None:
    if not isinstance(cls, type):
        return None
    if issubclass(cls, enum.Enum):
        return "enum"
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_field_defaults"):
        return "named tuple"
    return "dataclass" if dataclasses.is_dataclass(cls) else None


def _slots(cls: type) -> list[str]:
    members = (item for each in cls.__mro__[:-1] for item in vars(each).items())
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


def take_apart(value: Any) -> Fields:
    cls = type(value)
    if isinstance(value, enum.Flag):
        return {"value": value.value}
    if isinstance(value, enum.Enum):
        return {"name": value.name}
    if isinstance(value, tuple):
        if getattr(value, "__dict__", None):
            raise TypeError("it has attributes beside its fields")
        return dict(zip(cls._fields, value, strict=True))
    for name in _PICKLING:
        method = getattr(cls, name, None)
        if method is not getattr(object, name, None) and getattr(method, "__module__", "") != "dataclasses":
            raise TypeError(f"it has its own {name}")
    return {name: getattr(value, name) for name in _slots(cls) if hasattr(value, name)} | getattr(value, "__dict__", {})


def check(cls: Any, fields: Fields) -> None:
    """Raise what `put_together` would. A dataclass is not made, as its `__del__` would then run on shared fields."""
    if issubclass(cls, enum.Enum):
        put_together(cls, fields)
    elif not issubclass(cls, tuple):
        if any(not each.__flags__ & _IS_WRITTEN_IN_PYTHON for each in cls.__mro__[:-1] if each is not Generic):
            raise TypeError("it derives from a built-in class")
        _defaults(cls, fields)


def put_together(cls: Any, fields: Fields) -> Any:
    """A field that the class has gained since takes its default."""
    if issubclass(cls, enum.Flag):
        return cls(typed(fields["value"], int))
    if issubclass(cls, enum.Enum):
        if typed(fields["name"], str) not in cls.__members__:
            raise ValueError(f"it has no member {fields['name'][:80]!r}")
        return cls[fields["name"]]
    if issubclass(cls, tuple):
        given = cls._field_defaults | fields
        if differing := given.keys() ^ set(cls._fields):
            raise ValueError(f"only one of the two has the field {min(differing)[:80]!r}")
        return tuple.__new__(cls, [given[name] for name in cls._fields])
    value, slots = object.__new__(cls), _slots(cls)
    for name, item in (_defaults(cls, fields) | fields).items():
        if name in slots:
            object.__setattr__(value, name, item)
        elif hasattr(value, "__dict__"):  # directly, so that no property runs
            vars(value)[name] = item
        else:
            raise ValueError(f"it has no field {name[:80]!r}")
    return value


def _defaults(cls: Any, fields: Fields) -> Fields:
    defaults = {}
    for field in dataclasses.fields(cls):
        if field.name in fields or not field.init or isinstance(getattr(cls, field.name, None), property):
            continue
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
        elif field.default is dataclasses.MISSING:
            raise ValueError(f"its field {field.name!r} was not saved, and has no default")
        elif not hasattr(type(getattr(cls, field.name, None)), "__set__") or field.name in _slots(cls):
            defaults[field.name] = field.default
    return defaults


class Allowed:
    """The classes that a load may rebuild."""

    def __init__(self, classes: Iterable[type], *, may_import: bool) -> None:
        if isinstance(classes, type | str):
            raise TypeError(f"types must be a list of classes, as in types=[{getattr(classes, '__name__', classes)}]")
        self._classes, self._may_import = list(classes), may_import
        for cls in self._classes:
            if not kind_of(cls):
                raise TypeError(f"types takes dataclasses, named tuples and enums, not {cls!r}")

    def find(self, module: str, name: str) -> type | None:
        """The module decides only between classes of one name, as a script's `__main__` may be imported later."""
        named = [cls for cls in self._classes if cls.__qualname__.rpartition(".")[2] == name.rpartition(".")[2]]
        exact = [cls for cls in named if (cls.__module__, cls.__qualname__) == (module, name)]
        if exact or (len(named) == 1 and not self._may_import):
            return (exact or named)[0]
        with contextlib.suppress(ImportError, AttributeError):
            if self._may_import:
                return typed(functools.reduce(getattr, name.split("."), importlib.import_module(module)), type)
        return named[0] if len(named) == 1 else None
