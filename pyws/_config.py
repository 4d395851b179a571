"""`WorkspaceConfiguration`, its policies, and its JSON."""

import enum
import json
import math
import numbers
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from pyws._errors import ConfigurationError

LARGEST_SIZE = 1 << 60
LARGEST_JSON = 1 << 20


class Named(enum.Enum):
    """An enum that is looked up by name, in any letter case."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(value.strip().upper()) if isinstance(value, str) else None

    def __init_subclass__(cls) -> None:
        cls.__module__ = "pyws"  # pickles must outlive the private layout


class AllocationPolicy(Named):
    STRICT = enum.auto()
    OVERALLOCATE = enum.auto()


class LearningPolicy(Named):
    FIRST_LOOP = enum.auto()
    OVER_TIME = enum.auto()
    NONE = enum.auto()


class SpillPolicy(Named):
    EXTERNAL = enum.auto()
    REALLOCATE = enum.auto()
    FAIL = enum.auto()


class ResetPolicy(Named):
    BLOCK_LEFT = enum.auto()
    ENDOFBUFFER_REACHED = enum.auto()


class LocationPolicy(Named):
    RAM = enum.auto()
    MMAP = enum.auto()


class MirroringPolicy(Named):
    FULL = enum.auto()
    HOST_ONLY = enum.auto()


class DebugMode(Named):
    # In the order of the enum in _allocator.pxd.
    DISABLED = enum.auto()
    SPILL_EVERYTHING = enum.auto()
    BYPASS_EVERYTHING = enum.auto()
    POISON = enum.auto()


Choice = TypeVar("Choice", bound=Named)


def _invalid(field: str, value: object, expected: str) -> ConfigurationError:
    shown = "a huge integer" if isinstance(value, int) and value.bit_length() > 128 else reprlib.repr(value)
    return ConfigurationError(f"{field} must be {expected}, not {shown}")


def parse_choice(choices: type[Choice], field: str, value: object) -> Choice:
    try:
        return choices(value)
    except ValueError:
        raise _invalid(field, value, "one of " + ", ".join(choices.__members__)) from None


def _number(field: str, value: Any, expected: str, least: int = 0) -> Any:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not least <= value <= LARGEST_SIZE:  # type: ignore[operator]
        raise _invalid(field, value, expected)
    return value


def _whole(field: str, value: Any, least: int = 0, expected: str = "") -> int:
    expected = expected or f"a whole number from {least} to 2**60"
    if _number(field, value, expected, least) != math.floor(value):
        raise _invalid(field, value, expected)
    return int(value)


def _share(field: str, value: object) -> float:
    return float(_number(field, value, "a finite number, 0 or more"))


_SIZE = re.compile(r"(\d{1,20}|\d{0,20}(?=\.\d))(?:\.(\d{1,20}))?\s*(?:([kmgtp])(i?)b|b|bytes?)?", re.IGNORECASE)


def parse_size(field: str, value: object) -> int:
    expected = 'a number of bytes from 0 (none) to 2**60, or text such as "512MiB" or "1.5 GB"'
    if isinstance(value, str):
        match = _SIZE.fullmatch(value.strip())
        if not match or (match[2] and not match[3]):
            raise _invalid(field, value, expected)
        whole, fraction, prefix, binary = match.groups("")
        unit = (1024 if binary else 1000) ** ("kmgtp".index(prefix.lower()) + 1) if prefix else 1
        value = -(-int(whole + fraction) * unit // 10 ** len(fraction))
    return _whole(field, value, expected=expected)


def _path(field: str, value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | bytes | os.PathLike) or not os.fspath(value) or "\0" in os.fsdecode(value):
        raise _invalid(field, value, "a path or None")
    return os.fsdecode(value)


_PARSERS: dict[str, Callable[[str, Any], object]] = {
    "policy_allocation": partial(parse_choice, AllocationPolicy),
    "policy_learning": partial(parse_choice, LearningPolicy),
    "policy_spill": partial(parse_choice, SpillPolicy),
    "policy_reset": partial(parse_choice, ResetPolicy),
    "policy_location": partial(parse_choice, LocationPolicy),
    "policy_mirroring": partial(parse_choice, MirroringPolicy),
    "temp_file_path": _path,
    "initial_size": parse_size,
    "min_size": parse_size,
    "max_size": parse_size,
    "cycles_before_initialization": _whole,
    "overallocation_limit": _share,
    "steps_number": partial(_whole, least=1),
}


def parse_field(field: str, value: object) -> object:
    if field not in _PARSERS:
        import difflib

        nearest = difflib.get_close_matches(field[:100].lower(), _PARSERS, n=1, cutoff=0)
        raise ConfigurationError(f"unknown configuration key {reprlib.repr(field)}; did you mean {nearest[0]!r}?")
    return _PARSERS[field](field, value)


def plain(value: object) -> object:
    return value.name if isinstance(value, Named) else value


_FROM_CAMEL_CASE = {re.sub("_(.)", lambda match: match[1].upper(), field): field for field in _PARSERS}


def _json_object(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in pairs:
        field = _FROM_CAMEL_CASE.get(key, key)
        if field in fields:
            raise ConfigurationError(f"the key {reprlib.repr(field)} is given twice; keep one")
        fields[field] = value
    return fields


@dataclass(frozen=True, init=False)
class WorkspaceConfiguration:
    """How a workspace is sized, where it lives, and what it does when full. See docs/scopes.md."""

    policy_allocation: AllocationPolicy = AllocationPolicy.OVERALLOCATE
    policy_learning: LearningPolicy = LearningPolicy.FIRST_LOOP
    policy_spill: SpillPolicy = SpillPolicy.EXTERNAL
    policy_reset: ResetPolicy = ResetPolicy.BLOCK_LEFT
    policy_location: LocationPolicy = LocationPolicy.RAM
    policy_mirroring: MirroringPolicy = MirroringPolicy.FULL
    temp_file_path: str | None = None
    initial_size: int = 0
    min_size: int = 0
    max_size: int = 0
    cycles_before_initialization: int = 0
    overallocation_limit: float = 0.3
    steps_number: int = 2

    def __init__(self, /, **fields: Any) -> None:
        self.__setstate__(fields)

    def __getstate__(self) -> dict[str, Any]:
        return {name: plain(value) for name, value in vars(self).items()}

    def __setstate__(self, fields: Mapping[str, Any]) -> None:
        vars(self).update({name: getattr(type(self), name) for name in _PARSERS})
        vars(self).update({name: parse_field(name, value) for name, value in fields.items()})
        for name in ("min_size", "initial_size"):
            if getattr(self, name) > self.max_size > 0:
                raise ConfigurationError(f"{name} ({getattr(self, name)}) is above max_size ({self.max_size})")
        has_size = self.initial_size or self.min_size or self.max_size
        if self.policy_learning is LearningPolicy.NONE and self.policy_spill is SpillPolicy.FAIL and not has_size:
            raise ConfigurationError(
                "policy_learning=NONE with policy_spill=FAIL can allocate nothing: "
                "give initial_size, min_size or max_size"
            )

    def replace(self, /, **fields: Any) -> Self:
        """A copy with these fields changed."""
        return type(self)(**vars(self) | fields) if fields else self

    def to_json(self) -> str:
        return json.dumps(self.__getstate__(), indent=2)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Keys may be in snake_case or in ND4J's camelCase, and bytes in UTF-8, UTF-16 or UTF-32."""
        if len(text) > LARGEST_JSON:
            raise ConfigurationError("a configuration may be at most 1 MiB of JSON, and this is larger")
        try:
            # Given bytes, json finds the encoding and skips a byte-order mark.
            fields = json.loads(text.encode() if isinstance(text, str) else text, object_pairs_hook=_json_object)
        except ConfigurationError:
            raise
        except RecursionError:
            raise ConfigurationError("the JSON is nested too deeply: a configuration is one flat object") from None
        except ValueError as error:
            raise ConfigurationError(f"the configuration is not valid JSON: {error}") from None
        if not isinstance(fields, dict):
            raise _invalid("a configuration", fields, "a JSON object")
        return cls(**fields)

    def save(self, path: str | os.PathLike[str]) -> None:
        with open(path, "w", encoding="utf-8") as file:
            file.write(self.to_json() + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        with open(path, "rb") as file:
            text = file.read(LARGEST_JSON + 1)
        try:
            return cls.from_json(text)
        except ConfigurationError as error:
            raise ConfigurationError(f"{os.fspath(path)!r}: {error}") from None


WorkspaceConfiguration.__module__ = "pyws"


def checked(config: object) -> WorkspaceConfiguration:
    if not isinstance(config, WorkspaceConfiguration):
        error = _invalid("config", config, "a WorkspaceConfiguration")
        if isinstance(config, str | os.PathLike):
            raise ConfigurationError(f"{error}; pass an id as id=..., or read a file with WorkspaceConfiguration.load")
        raise error
    return config


def scratch_directory(temp_file_path: str) -> str:
    path = os.path.expanduser(temp_file_path)
    return path if os.path.isdir(path) else os.path.dirname(path) or os.curdir


def with_unnamed_scratch(config: WorkspaceConfiguration) -> WorkspaceConfiguration:
    """For many workspaces, now and later: the path only picks a directory, and can never be taken for a file."""
    if config.temp_file_path is None:
        return config
    return config.replace(temp_file_path=os.path.join(os.path.realpath(scratch_directory(config.temp_file_path)), ""))
