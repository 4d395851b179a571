"""Codecs for xarray."""

import importlib
from typing import Any

import numpy as np

from pyws._store.state.codec import Codec, Fields, solid, typed


def _xarray() -> Any:
    return importlib.import_module("xarray")


def _variable_fields(value: Any) -> Fields:
    """A variable that xarray reads lazily is read into a copy, so that saving does not keep it in memory."""
    if value.chunks is not None:
        raise TypeError("its data is a Dask array; compute it first")
    data = value.copy(deep=False).data
    if type(data) is not np.ndarray and not type(data).__module__.startswith("pandas"):
        raise TypeError(f"its data is a {type(data).__name__}")
    return {"dims": tuple(value.dims), "data": data, "attrs": dict(value.attrs), "encoding": dict(value.encoding)}


def _variable(dims: Any, data: Any, attrs: Any, encoding: Any) -> Any:
    if not isinstance(data, np.ndarray | importlib.import_module("pandas").api.extensions.ExtensionArray):
        raise TypeError("a variable's data is no array")
    # The fast path takes an array as it is, and would not turn objects into dates.
    is_plain = isinstance(data, np.ndarray) and data.ndim > 0
    return _xarray().Variable(typed(dims, tuple), data, typed(attrs, dict), typed(encoding, dict), fastpath=is_plain)


def _coordinate_fields(value: Any) -> Fields:
    """`indexes` has, by the first coordinate of each, pandas' index, or None if the coordinate tells all of it."""
    indexes, variables = {}, {name: each.to_base_variable() for name, each in value.coords.variables.items()}
    for index, members in value.xindexes.group_by_index():
        if type(index).__name__ not in ("PandasIndex", "PandasMultiIndex") or not type(index).__module__.startswith(
            "xarray"
        ):
            raise TypeError(f"it has a {type(index).__name__}")
        labels, name = index.index, next(iter(members))
        is_told = type(labels).__name__ == "Index" or (
            labels.dtype.kind in "mM" and isinstance(labels.dtype, np.dtype) and not labels.freq
        )
        indexes[name] = None if is_told and isinstance(index.coord_dtype, np.dtype) else labels
    return {"coords": variables, "indexes": indexes}


def coordinates(coords: Any, indexes: Any) -> Any:
    xarray, pandas, made = _xarray(), importlib.import_module("pandas"), {}
    kinds = importlib.import_module("xarray.indexes")
    variables = {name: typed(each, xarray.Variable) for name, each in typed(coords, dict).items()}
    for name, labels in typed(indexes, dict).items():
        (dimension,), given = variables[name].dims, variables[name]
        if isinstance(data := given.data, np.ndarray):
            solid(data)
        if labels is None:
            index = kinds.PandasIndex.from_variables({name: given}, options={})
        elif len(typed(labels, pandas.Index)) != given.size:
            raise ValueError("an index does not fit its coordinate")
        elif isinstance(labels, pandas.MultiIndex):
            index = kinds.PandasMultiIndex(labels, dimension, {level: variables[level].dtype for level in labels.names})
        else:
            index = kinds.PandasIndex(labels.rename(name), dimension, given.dtype)
        for member, variable in index.create_variables(variables).items():
            variables[member], made[member] = variable, index
    return xarray.Coordinates(variables, made)


def _data_array(variable: Any, name: Any, **others: Any) -> Any:
    holder = dataset({"": typed(variable, _xarray().Variable)}, {}, {}, **others)
    (array := holder[""]).name = name
    return array


def dataset(variables: Any, attrs: Any, encoding: Any, **others: Any) -> Any:
    xarray = _xarray()
    variables = {name: typed(each, xarray.Variable) for name, each in typed(variables, dict).items()}
    made = xarray.Dataset(variables, coordinates(**others), typed(attrs, dict))
    made.encoding = typed(encoding, dict)
    return made


def _dataset_fields(value: Any) -> Fields:
    variables = {name: value.variables[name] for name in value.data_vars}
    return {"variables": variables, "attrs": dict(value.attrs), "encoding": dict(value.encoding)} | _coordinate_fields(
        value
    )


CODECS = {
    "Variable": Codec("xarray", _variable_fields, _variable, ("data", "attrs", "encoding")),
    "DataArray": Codec(
        "xarray",
        lambda value: {"variable": value.variable.to_base_variable(), "name": value.name} | _coordinate_fields(value),
        _data_array,
    ),
    "Dataset": Codec("xarray", _dataset_fields, dataset, ("attrs", "encoding")),
}
