"""Codecs for pandas. Its objects copy shared memory before a write only if they made the sharing, so none is tied."""

import contextlib
import datetime
import functools
import importlib
import importlib.util
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np

from pyws._store.state.codec import Codec, Fields, Sharing, solid, typed

_INDEXES = "Index PeriodIndex CategoricalIndex IntervalIndex"


@functools.cache
def _pandas() -> Any:
    return importlib.import_module("pandas")


def _values_of(holder: Any) -> Any:
    """Of a Series or an Index: an ndarray, or one of pandas' own arrays."""
    return np.asarray(holder) if type(holder.array).__name__ == "NumpyExtensionArray" else holder.array


def _column(values: Any, length: int | None = None) -> Any:
    if not isinstance(values, _pandas().api.extensions.ExtensionArray):
        solid(values)
    if values.ndim != 1 or length not in (None, len(values)):
        raise ValueError("a column does not fit its index")
    return values


def _index(value: Any) -> Any:
    return typed(value, _pandas().Index)


# Series and DataFrame


def _shared_fields(value: Any) -> Fields:
    if others := [name for name in vars(value) if not name.startswith("_")]:
        raise TypeError(f"it has an attribute of its own, {others[0]!r}")
    return {"index": value.index, "attrs": dict(value.attrs), "allows_duplicates": value.flags.allows_duplicate_labels}


def _finished(value: Any, attrs: Any, allows_duplicates: Any) -> Any:
    value.attrs, value.flags.allows_duplicate_labels = typed(attrs, dict), typed(allows_duplicates, bool)
    return value


def _series(values: Any, index: Any, name: Any, **others: Any) -> Any:
    values = _column(values, len(_index(index)))
    return _finished(_pandas().Series(values, index, values.dtype, name, copy=False), **others)


def _frame_fields(value: Any) -> Fields:
    """Columns that lie in one array stay so, which decides the speed of a frame and the bits of its sums."""
    places, blocks = [], []
    for block in value._mgr.blocks:
        positions = block.mgr_locs.as_array.tolist()
        if isinstance(block.values, np.ndarray) or block.values.ndim == 1:
            places.append(positions)
            blocks.append(block.values)
        else:  # dates and times
            places += [[position] for position in positions]
            blocks += [block.values[row] for row in range(len(positions))]
    return {"blocks": blocks, "places": places, "columns": value.columns} | _shared_fields(value)


def _frame(blocks: Any, places: Any, columns: Any, index: Any, **others: Any) -> Any:
    pandas, length = _pandas(), len(_index(index))
    positions = sorted(typed(place, int) for each in places for place in typed(each, list))
    if len(positions) != len(_index(columns)) or positions != list(range(len(positions))):
        raise ValueError("a frame's blocks do not fit its columns")
    for values, each in zip(typed(blocks, list), places, strict=True):
        shape = solid(values).shape if isinstance(values, np.ndarray) else (1, len(_column(values)))
        if shape != (len(each), length) or (isinstance(values, np.ndarray) and values.dtype.kind not in "biufcOSV"):
            raise ValueError("a frame's block has the wrong shape or dtype")
    try:
        from_blocks = importlib.import_module("pandas.api.internals").create_dataframe_from_blocks
    except ModuleNotFoundError:  # before pandas 3
        rows = [row for values in blocks for row in (values if values.ndim == 2 else [values])]
        by_place = sorted(
            zip((place for each in places for place in each), rows, strict=True), key=lambda pair: pair[0]
        )
        series = {place: pandas.Series(row, dtype=row.dtype, copy=False) for place, row in by_place}
        frame = pandas.DataFrame(series, pandas.RangeIndex(length), copy=False)
        frame.index, frame.columns = index, columns
    else:
        frame = from_blocks(
            [(values, np.array(each, np.intp)) for values, each in zip(blocks, places, strict=True)], index, columns
        )
    return _finished(frame, **others)


# Indexes


def _plain_index(values: Any, name: Any) -> Any:
    return _pandas().Index(_column(values), values.dtype, copy=False, name=name, tupleize_cols=False)


def _time_index_fields(value: Any) -> Fields:
    if value.freq is not None and _pandas().tseries.frequencies.to_offset(value.freqstr) != value.freq:
        raise TypeError("the name of its frequency does not tell all of it")
    return {"values": value.array, "name": value.name, "frequency": value.freqstr}


def _time_index(values: Any, name: Any, frequency: Any) -> Any:
    index = _plain_index(values, name)
    return index if frequency is None else type(index)(index, freq=typed(frequency, str), copy=False)


def _multi_index(levels: Any, codes: Any, names: Any) -> Any:
    return _pandas().MultiIndex(
        [_index(each) for each in levels], [solid(each) for each in codes], names=typed(names, list)
    )


# pandas' own arrays


def _nullable_fields(value: Any) -> Fields:
    dtype = value.dtype.numpy_dtype
    return {"values": value.to_numpy(dtype, na_value=dtype.type(0)), "mask": np.asarray(value.isna())}


def _zone(value: Any) -> Any:
    """pandas would take a text for the path of a file."""
    return typed(value, datetime.tzinfo)  # type: ignore[type-abstract]


def _standard_zone(zone: Any) -> Any:
    """Before version 3, pandas takes a zone's name for one of pytz's."""
    if type(zone).__module__.partition(".")[0] != "pytz":
        return zone
    return zoneinfo.ZoneInfo(zone.zone) if zone.zone else datetime.timezone(zone.utcoffset(None))


def _time_fields(value: Any) -> Fields:
    zone = _standard_zone(getattr(value, "tz", None))
    return {"values": value.asi8.view(f"{value.dtype.kind}8[{value.unit}]"), "zone": zone}


def _times(values: Any, zone: Any) -> Any:
    pandas = _pandas()
    times = {"M": pandas.DatetimeIndex, "m": pandas.TimedeltaIndex}[_column(solid(values)).dtype.kind](
        values, copy=False
    )
    return (times if zone is None else times.tz_localize("UTC").tz_convert(_zone(zone))).array


def _text_fields(value: Any) -> Fields:
    values, dtype = value.to_numpy(object, na_value=None), value.dtype
    return {"values": values, "storage": dtype.storage, "misses_nan": isinstance(dtype.na_value, float)}


def _texts(values: Any, storage: Any, misses_nan: Any) -> Any:
    """Without pyarrow, the same texts are kept by Python."""
    storage = typed(storage, str) if importlib.util.find_spec("pyarrow") else "python"
    dtype = _pandas().StringDtype(storage)
    if misses_nan:
        with contextlib.suppress(TypeError):  # before pandas 2.3, missing text is always NA
            dtype = _pandas().StringDtype(storage, np.nan)
    if set(map(type, _column(solid(values)))) - {str, np.str_, type(None)}:
        raise TypeError("a column of text holds something else")
    return _pandas().array(values, dtype)


def _timestamp(value: Any, zone: Any) -> Any:
    stamp = _pandas().Timestamp(typed(value, np.datetime64))
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(_zone(zone))


def _codec(take_apart: Callable[[Any], Fields], put_together: Callable[..., Any], *held: str) -> Codec:
    return Codec("pandas", take_apart, put_together, held, Sharing.UNTIES)


def _array_codec(take_apart: Callable[[Any], Fields], put_together: Callable[..., Any]) -> Codec:
    return Codec("pandas", take_apart, put_together, (), Sharing.IS_AN_ARRAY)


def _nullable_codec(name: str) -> Codec:
    return _array_codec(
        _nullable_fields, lambda values, mask: getattr(_pandas().arrays, name)(_column(solid(values)), solid(mask))
    )


CODECS = {
    "Series": _codec(
        lambda value: {"values": _values_of(value), "name": value.name} | _shared_fields(value), _series, "attrs"
    ),
    "DataFrame": _codec(_frame_fields, _frame, "attrs"),
    **dict.fromkeys(
        _INDEXES.split(), _codec(lambda value: {"values": _values_of(value), "name": value.name}, _plain_index)
    ),
    **dict.fromkeys(("DatetimeIndex", "TimedeltaIndex"), _codec(_time_index_fields, _time_index)),
    "RangeIndex": _codec(
        lambda value: {"start": int(value.start), "stop": int(value.stop), "step": int(value.step), "name": value.name},
        lambda start, stop, step, name: _pandas().RangeIndex(range(start, stop, step), name=name),
    ),
    "MultiIndex": _codec(
        lambda value: {
            "levels": list(value.levels),
            "codes": [np.asarray(each) for each in value.codes],
            "names": list(value.names),
        },
        _multi_index,
    ),
    **{name: _nullable_codec(name) for name in ("IntegerArray", "FloatingArray", "BooleanArray")},
    **dict.fromkeys(("DatetimeArray", "TimedeltaArray"), _array_codec(_time_fields, _times)),
    **dict.fromkeys(("StringArray", "ArrowStringArray"), _array_codec(_text_fields, _texts)),
    "Categorical": _array_codec(
        lambda value: {"codes": value.codes, "categories": value.categories, "ordered": value.ordered},
        lambda codes, categories, ordered: _pandas().Categorical.from_codes(
            _column(solid(codes)), _index(categories), ordered
        ),
    ),
    "PeriodArray": _array_codec(
        lambda value: {"ordinals": value.asi8, "frequency": value.freqstr},
        lambda ordinals, frequency: _pandas().arrays.PeriodArray(
            _column(solid(ordinals)), _pandas().PeriodDtype(typed(frequency, str))
        ),
    ),
    "IntervalArray": _array_codec(
        lambda value: {"left": value.left, "right": value.right, "closed": value.closed},
        lambda left, right, closed: _pandas().arrays.IntervalArray.from_arrays(_index(left), _index(right), closed),
    ),
    "Timestamp": _codec(lambda value: {"value": value.asm8, "zone": _standard_zone(value.tzinfo)}, _timestamp),
    "Timedelta": _codec(
        lambda value: {"value": value.asm8}, lambda value: _pandas().Timedelta(typed(value, np.timedelta64))
    ),
    "Period": _codec(
        lambda value: {"ordinal": value.ordinal, "frequency": value.freqstr},
        lambda ordinal, frequency: _pandas().Period(ordinal=typed(ordinal, int), freq=typed(frequency, str)),
    ),
    "NaTType": _codec(lambda _: {}, lambda: _pandas().NaT),
    "NAType": _codec(lambda _: {}, lambda: _pandas().NA),
}
