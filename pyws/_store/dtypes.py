"""Data types as JSON. Reading one evaluates nothing and can never yield pointers."""

import functools
import importlib
import json
import re
from typing import Any

import numpy as np

from pyws._store.attrs import DEEPEST_NESTING, json_value
from pyws._store.values import check_dtype

_SCALAR = re.compile(r"[<>|](?:[biufcSUV]\d{1,10}|[mM]8(?:\[\d{0,10}[A-Za-z]{1,2}\])?)", re.ASCII)


def encode_dtype(name: str, dtype: np.dtype[Any]) -> str:
    if dtype.isbuiltin == 1 and dtype.kind in "biufc":
        return _number_text(dtype)
    check_dtype(name, dtype)
    described = _describe(name, dtype, 0)
    if decode_dtype(described) != dtype:
        raise TypeError(f"cannot store {name!r}: its dtype {dtype} is not from NumPy or ml_dtypes; view it as one")
    return as_text(described)


@functools.cache
def _number_text(dtype: np.dtype[Any]) -> str:
    return dtype.str


def as_text(described: Any) -> str:
    return described if isinstance(described, str) else json.dumps(described)


def _describe(name: str, dtype: np.dtype[Any], depth: int) -> Any:
    if depth > DEEPEST_NESTING:
        raise ValueError(f"cannot store {name!r}: its dtype is nested beyond the limit of {DEEPEST_NESTING} levels")
    described: Any = f"ml_dtypes.{dtype.name}" if dtype.type.__module__ == "ml_dtypes" else dtype.str
    if dtype.subdtype:
        described = {"base": _describe(name, dtype.subdtype[0], depth + 1), "shape": list(dtype.shape)}
    elif dtype.names is not None and dtype.fields is not None:
        fields: list[Any] = [(field, *dtype.fields[field]) for field in dtype.names]
        described = {
            "fields": [
                [field, _describe(name, kind, depth + 1), offset, *json_value(name, title)]
                for field, kind, offset, *title in fields
            ],
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
        }
        if dtype.kind != "V":
            described = {"base": dtype.str, "union": described}
    if dtype.metadata:
        metadata = json_value(f"dtype metadata of {name}", dict(dtype.metadata))
        if not _is_same_json(metadata, dict(dtype.metadata)):
            raise TypeError(f"cannot store {name!r}: JSON would change the metadata of its dtype")
        described = {"base": described, "metadata": metadata}
    return described


def _is_same_json(converted: Any, given: Any) -> bool:
    if isinstance(converted, dict):
        return all(_is_same_json(converted[key], given[key]) for key in converted)
    if isinstance(converted, list):
        return isinstance(given, list) and all(map(_is_same_json, converted, given))
    return not isinstance(given, np.ndarray | bytes)


def decode_dtype(described: Any, depth: int = 0) -> np.dtype[Any]:
    """Raises ValueError, TypeError, LookupError or OverflowError for what `encode_dtype` cannot have written."""
    if isinstance(described, str):
        return decode_dtype(json.loads(described), 1) if not depth and described[:1] == "{" else _scalar(described)
    if depth > 2 * DEEPEST_NESTING + 1:
        raise ValueError(f"a dtype is nested beyond the limit of {DEEPEST_NESTING} levels")
    if "metadata" in described:
        return np.dtype(decode_dtype(described["base"], depth + 1), metadata=described["metadata"])
    if "union" in described:
        return np.dtype((_scalar(described["base"]), decode_dtype(described["union"], depth + 1)))
    if "shape" in described:
        return np.dtype((decode_dtype(described["base"], depth + 1), tuple(map(int, described["shape"]))))
    fields = described["fields"]
    layout: Any = {
        "names": [field[0] for field in fields],
        "formats": [decode_dtype(field[1], depth + 1) for field in fields],
        "offsets": [field[2] for field in fields],
        "titles": [field[3] if len(field) > 3 else None for field in fields],
        "itemsize": described["itemsize"],
    }
    dtype: np.dtype[Any] = np.dtype(layout, align=bool(described["aligned"]))
    return dtype


@functools.lru_cache(256)
def _scalar(text: str) -> np.dtype[Any]:
    if match := re.fullmatch(r"ml_dtypes\.((?:b?float|u?int|b?complex)\w+)", text, re.ASCII):
        kind = getattr(importlib.import_module("ml_dtypes"), match[1], None)
        if kind is None:
            raise ValueError(f"this ml_dtypes has no {match[1][:40]}")
        added: np.dtype[Any] = np.dtype(kind)
        return added
    if not _SCALAR.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a dtype")
    dtype: np.dtype[Any] = np.dtype(text)
    return dtype
