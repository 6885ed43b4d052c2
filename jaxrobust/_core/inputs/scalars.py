"""Converts one-dimensional containers to lists of Python values."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust._core.inputs.frames import wrap_series


def to_scalar_list(values: Any, name: str) -> list[Any]:
    """The entries of an iterable, with array scalars converted to Python values.

    Integers stay integers. A float32 is converted through its shortest decimal, so that its 0.1
    equals Python's 0.1. Other objects, None and the rows of a matrix are returned unchanged.

    Raises:
        ValueError: If an entry of an array or a Series is masked or null.
    """
    if (series := wrap_series(values)) is not None:
        _require_no_missing(series.is_null().to_numpy(), name)
        values = series.to_numpy() if series.dtype.is_float() else series.to_list()
    elif hasattr(values, "columns") or not np.iterable(values):
        raise ValueError(f"{name} must be one-dimensional; got a {type(values).__name__}.")
    elif isinstance(values, jax.Array) and not _is_key(values):
        values = np.asarray(values)
    entries = list(values)
    _require_no_missing([np.ma.isMaskedArray(v) and np.ma.is_masked(v) for v in entries], name)
    return [_to_python_scalar(entry) for entry in entries]


def _require_no_missing(is_missing: Any, name: str) -> None:
    if np.any(is_missing):
        raise ValueError(
            f"{name} has a masked or null entry at index {np.argmax(is_missing)}. "
            "Remove it, or give it a value."
        )


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _to_python_scalar(value: Any) -> Any:
    if getattr(value, "ndim", None) != 0 or _is_key(value):
        return value
    scalar = np.asarray(value)
    if jnp.issubdtype(scalar.dtype, jnp.floating):
        return float(str(scalar[()]))
    # `item` would turn a date or a duration in nanoseconds into an integer.
    return scalar[()] if scalar.dtype.kind in "mM" else scalar.item()
