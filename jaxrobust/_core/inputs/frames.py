"""Gives the containers of pandas, polars, Arrow and xarray one interface, through narwhals.

No DataFrame library is imported here: an instance can exist only if its library is loaded.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

if TYPE_CHECKING:
    import narwhals as nw

# For each axis, a pandas Index, a tuple of column names, or None if the axis has no labels.
type AxisLabels = tuple[Any, ...]

_UNLABELED_TYPES = (np.ndarray, np.generic, jax.Array, list, tuple, range, int, float, type(None))


def is_instance_of(data: Any, module_name: str, *class_names: str) -> bool:
    """`isinstance` for the classes of an optional library, without importing it."""
    module = sys.modules.get(module_name)
    return module is not None and any(isinstance(data, getattr(module, c)) for c in class_names)


def materialize(data: Any) -> Any:
    """Collect a lazy frame, and convert an xarray Dataset to a DataFrame of its variables.

    An Arrow table that holds a pandas index among its columns becomes that DataFrame again.
    """
    if is_instance_of(data, "pyarrow", "Table", "RecordBatch"):
        index_columns = (data.schema.pandas_metadata or {}).get("index_columns", [])
        if any(column in data.column_names for column in index_columns):
            return data.to_pandas()
    if is_instance_of(data, "xarray", "Dataset"):
        return data.to_dataframe()[list(data.data_vars)]
    frame = _wrap_frame(data)
    return frame.collect().to_native() if hasattr(frame, "collect") else data


def _wrap_frame(data: Any) -> Any:
    """`data` as a narwhals frame, eager or lazy, or None.

    pandas and Arrow allow duplicate column names and narwhals does not, so their tables are split
    into columns first, and only the columns are wrapped.
    """
    if (
        isinstance(data, _UNLABELED_TYPES)
        or is_instance_of(data, "pandas", "DataFrame", "Series")
        or is_instance_of(data, "pyarrow", "Table", "RecordBatch")
    ):
        return None
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame | nw.LazyFrame) else None


def wrap_series(data: Any) -> nw.Series[Any] | None:
    """`data` as a narwhals Series, or None if it is not a column of a DataFrame library."""
    if isinstance(data, _UNLABELED_TYPES):
        return None
    import narwhals as nw

    pandas, arrow = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if pandas and isinstance(data, pandas.Index):
        data = data.to_series()
    elif pandas and isinstance(data, pandas.api.extensions.ExtensionArray):
        data = pandas.Series(data)
    elif arrow and isinstance(data, arrow.Array):
        data = arrow.chunked_array([data])
    series = nw.from_native(data, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def get_columns(data: Any) -> list[tuple[Any, Any]] | None:
    """The name and the values of each column of an eager table, or None if `data` is not one."""
    if is_instance_of(data, "pandas", "DataFrame"):
        return list(data.items())
    if is_instance_of(data, "pyarrow", "Table", "RecordBatch"):
        return list(zip(data.column_names, data.columns, strict=True))
    if (frame := _wrap_frame(data)) is not None:
        return [(column.name, column.to_native()) for column in frame.iter_columns()]
    return None


def get_axis_labels(data: Any) -> AxisLabels:
    """The labels of each axis of `data`, or an empty tuple for a container without labels."""
    if is_instance_of(data, "pandas", "DataFrame", "Series"):
        return tuple(data.axes)
    if is_instance_of(data, "xarray", "DataArray"):
        return tuple(data.indexes.get(dimension) for dimension in data.dims)
    if is_instance_of(data, "pyarrow", "Table", "RecordBatch"):
        return None, tuple(data.column_names)
    if (frame := _wrap_frame(data)) is not None:
        return None, tuple(frame.collect_schema().names())
    return ()


def has_row_labels(data: Any) -> bool:
    labels = get_axis_labels(data)
    return bool(labels) and labels[0] is not None


def get_category_order(series: Any) -> list[Any]:
    """The categories of an ordered pandas or Arrow categorical, and otherwise an empty list.

    narwhals exposes neither order, and the categories of polars are always text.
    """
    dtype = getattr(series, "dtype", None)
    if is_instance_of(dtype, "pandas", "CategoricalDtype"):
        return series.dtype.categories.tolist() if series.dtype.ordered else []
    if is_instance_of(dtype, "pandas", "ArrowDtype"):
        series = series.array.__arrow_array__()
    if is_instance_of(series, "pyarrow", "ChunkedArray") and getattr(series.type, "ordered", False):
        return series.combine_chunks().dictionary.to_pylist()
    return []


def select_columns(data: Any, indices: Sequence[int]) -> Any:
    """The entries of a labeled container at `indices` along its last axis."""
    if is_instance_of(data, "pandas", "DataFrame", "Series"):
        return data.take(indices, axis=data.ndim - 1)
    if is_instance_of(data, "pyarrow", "Table", "RecordBatch"):
        return data.select(indices)
    if (frame := _wrap_frame(data)) is not None:
        return frame[:, list(indices)].to_native()
    return data[..., list(indices)]


def transpose_like(data: Any, reference: Any, *, trailing: bool) -> Any:
    """Order the dimensions that two xarray DataArrays share as `reference` does.

    They become the last dimensions of `data` if `trailing`, and otherwise the first.
    """
    if not all(is_instance_of(array, "xarray", "DataArray") for array in (data, reference)):
        return data
    candidates = reference.dims[1:] if trailing else reference.dims
    shared = [dimension for dimension in candidates if dimension in data.dims]
    return data.transpose(..., *shared) if trailing else data.transpose(*shared, ...)
