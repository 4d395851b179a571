"""Codecs for the standard library's containers, paths, dates and times."""

import collections
import datetime
import pathlib
import zoneinfo
from typing import Any

from pyws._store.state.codec import Codec, Fields, refuse_other_attributes, typed


def _mapping_codec(kind: type[dict[Any, Any]]) -> Codec:
    def take_apart(value: Any) -> Fields:
        refuse_other_attributes(value, set())
        return {"items": dict(value.items())}

    return Codec("collections", take_apart, lambda items: kind(typed(items, dict)), merely_held=("items",))


def _named_fields(kind: type, names: str) -> Codec:
    """For a class whose constructor takes its attributes."""
    return Codec(kind.__module__, lambda value: {name: getattr(value, name) for name in names.split()}, kind)


def _timezone_fields(value: Any) -> Fields:
    offset, *name = value.__getinitargs__()
    return {"offset": offset, "name": name[0] if name else None}


def _zone(key: Any) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(typed(key, str))
    except (zoneinfo.ZoneInfoNotFoundError, OSError):
        raise ValueError(f"this system knows no time zone {key[:80]!r}; pip install tzdata") from None


def _path_codec(kind: type[pathlib.PurePath]) -> Codec:
    return Codec("pathlib", lambda value: {"text": str(value)}, lambda text: kind(typed(text, str)))


CODECS = {
    "set": Codec("builtins", lambda value: {"items": list(value)}, lambda items: set(typed(items, list))),
    "frozenset": Codec("builtins", lambda value: {"items": list(value)}, lambda items: frozenset(typed(items, list))),
    "bytearray": Codec("builtins", lambda value: {"data": bytes(value)}, lambda data: bytearray(typed(data, bytes))),
    "range": Codec(
        "builtins",
        lambda value: {"start": value.start, "stop": value.stop, "step": value.step},
        lambda start, stop, step: range(start, stop, step),
    ),
    "OrderedDict": _mapping_codec(collections.OrderedDict),
    "Counter": _mapping_codec(collections.Counter),
    "deque": Codec(
        "collections",
        lambda value: {"items": list(value), "maxlen": value.maxlen},
        lambda items, maxlen: collections.deque(typed(items, list), maxlen),
        merely_held=("items",),
    ),
    **{
        kind.__name__: _path_codec(kind) for kind in (pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
    },
    "date": _named_fields(datetime.date, "year month day"),
    "time": _named_fields(datetime.time, "hour minute second microsecond tzinfo fold"),
    "datetime": _named_fields(datetime.datetime, "year month day hour minute second microsecond tzinfo fold"),
    "timedelta": _named_fields(datetime.timedelta, "days seconds microseconds"),
    "timezone": Codec(
        "datetime", _timezone_fields, lambda offset, name: datetime.timezone(offset, *[name] * (name is not None))
    ),
    "ZoneInfo": Codec("zoneinfo", lambda value: {"key": value.key}, _zone),
}
