"""Reads labels of any type, such as classes and block names."""

from typing import Any

import numpy as np
from jax.core import Tracer

from jaxrobust._core.inputs.frames import get_columns, materialize, wrap_series
from jaxrobust._core.inputs.parsing import is_null_scalar


def read_categories(data: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The labels that are not missing, and the mask of those, with the shape of `data`.

    The labels keep their own type, which a placeholder for the missing ones would change.
    """
    data = materialize(data)
    if (columns := get_columns(data)) is not None:
        if len(columns) != 1:
            raise ValueError(f"{name} must have one column of labels; got {len(columns)}.")
        labels, present = read_categories(columns[0][1], name)
        return labels, present[:, None]
    if (series := wrap_series(data)) is not None:
        is_valid = ~series.is_null().to_numpy()
        labels, is_finite = read_categories(series.drop_nulls().to_numpy(), name)
        is_valid[np.flatnonzero(is_valid)[~is_finite]] = False
        return labels, is_valid
    if isinstance(data, list | tuple):
        items = np.array([None if item is np.ma.masked else item for item in data], object)
        labels, present = read_categories(items, name)
        return np.array(labels.tolist()), present
    array = np.asarray(data)
    present = ~np.ma.getmaskarray(data) if np.ma.isMaskedArray(data) else np.ones(array.shape, bool)
    if array.dtype.kind in "fmM":
        present &= np.isfinite(array)
    elif array.dtype == object:
        present &= ~np.vectorize(is_missing_label, otypes=[bool])(array)
    return array[present], present


def is_missing_label(label: Any) -> bool:
    if isinstance(label, float | np.floating):
        return not np.isfinite(label)
    return label is np.ma.masked or is_null_scalar(label)


def to_category_array(data: Any, name: str) -> Any:
    """`data` as a NumPy array of labels, none of which may be missing.

    A tracer is returned unchanged, and a list of groups as a list of arrays.
    """
    if isinstance(data, Tracer):
        return data
    if np.iterable(data) and not hasattr(data, "__array__"):
        data = list(data)
    if isinstance(data, list) and data and np.ndim(data[0]):
        return [to_category_array(item, f"{name}[{i}]") for i, item in enumerate(data)]
    labels, present = read_categories(data, name)
    if not present.all():
        raise ValueError(
            f"{name} has a missing label at position {np.argmin(present)}. "
            "Give every row a label, or drop the row."
        )
    return labels.reshape(present.shape)
