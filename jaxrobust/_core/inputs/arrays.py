"""Converts one argument to a JAX or NumPy array, with its labels and its mask."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from jaxrobust._core.inputs.frames import AxisLabels, get_axis_labels, materialize, select_columns
from jaxrobust._core.inputs.labels import are_disjoint, match_columns
from jaxrobust._core.inputs.parsing import (
    check_real_dtype,
    convert_to_floats,
    get_item_types,
    parse_container,
)
from jaxrobust._core.inputs.precision import check_downcast, check_rounding, convert_traced_integers

_COMPUTE_DTYPES = frozenset(map(np.dtype, (np.float32, np.float64)))


class LabeledArray(NamedTuple):
    """The numbers in a user's container, with the metadata that an array does not hold.

    Attributes:
        values: A JAX array if the container is or holds JAX arrays, and otherwise a NumPy array.
        labels: The labels of each axis, or an empty tuple.
        mask: The entries that a NumPy mask hid, which are NaN in `values`, or None.
    """

    values: Any
    labels: AxisLabels = ()
    mask: np.ndarray | None = None

    @property
    def columns(self) -> tuple[Any, ...] | None:
        """The labels of the last axis of a table, or None."""
        names = self.labels[len(self.labels) - 1] if len(self.labels) > 1 else None
        return None if names is None else tuple(names)


def is_float_array(data: Any) -> bool:
    """Whether `data` is a float32 or float64 array that needs no conversion."""
    is_array = type(data) is np.ndarray or isinstance(data, jax.Array)
    return is_array and data.dtype in _COMPUTE_DTYPES


def is_numpy_float64(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype == np.float64


def read_array(data: Any, name: str, *, axis: Any = 0, keep_integers: bool = False) -> LabeledArray:
    """Read any supported container. Missing and masked entries become NaN.

    Floats keep their precision, and a JAX array keeps its dtype. Other numbers become float64.

    Args:
        data: The container.
        name: The argument's name, for error messages.
        axis: The axis of the observations, along which rounding must preserve the spread.
        keep_integers: Whether booleans and integers keep their dtype if none is missing.

    Raises:
        ValueError: If an entry is not a real number, or if float64 cannot tell the entries apart.
    """
    if is_float_array(data):
        return LabeledArray(data)
    data = materialize(data)
    labels = get_axis_labels(data)
    if isinstance(data, list | tuple) and data:
        if _holds_only_jax_arrays(data):
            data = jnp.asarray(data)
        elif len(row_labels := get_axis_labels(data[0])) == 1:
            data, labels = _align_labeled_rows(data, row_labels[0], name), (None, *row_labels)
    if isinstance(data, jax.Array):
        check_real_dtype(data.dtype, name)
        return LabeledArray(data)
    try:
        parsed = parse_container(data, name)
    except jax.errors.TracerArrayConversionError:
        return LabeledArray(jnp.stack([to_float_array(item, name) for item in data]))
    values, residual, mask = parsed if keep_integers else convert_to_floats(parsed)
    if residual is not None:
        check_rounding(values, residual, name, axis)
    return LabeledArray(values, labels, mask)


def _holds_only_jax_arrays(sequence: Sequence[Any]) -> bool:
    first: Any = sequence
    while isinstance(first, list | tuple) and first:
        first = first[0]
    return isinstance(first, jax.Array) and all(
        issubclass(item_type, jax.Array | Tracer) for item_type in get_item_types(sequence)
    )


def _align_labeled_rows(rows: Sequence[Any], expected: Any, name: str) -> list[Any]:
    """A list of Series, each reordered to the labels of the first."""
    aligned = []
    for index, row in enumerate(rows):
        given = get_axis_labels(row)[-1] if get_axis_labels(row) else None
        # Series with no label in common are independent samples, not rows of one table.
        if expected is not None and given is not None and not are_disjoint(expected, given):
            order = match_columns(expected, given, f"{name}[0]", f"{name}[{index}]")
            row = row if order is None or len(order) < len(given) else select_columns(row, order)
        aligned.append(row)
    return aligned


def to_float_array(data: Any, name: str) -> Any:
    """The values of `read_array`, with JAX integers converted to JAX's default float as well."""
    values = read_array(data, name).values
    if jnp.issubdtype(values.dtype, jnp.floating):
        return values
    if isinstance(values, Tracer):
        return convert_traced_integers(values)
    exact, rounded = read_array(np.asarray(values), name).values, values.astype(float)
    if rounded.dtype == np.float32:
        check_downcast(exact, name, "pass a NumPy array")
    return rounded
