"""Detects conversions to floating point that would lose the spread of the data.

Rounding a huge outlier is harmless, and so is rounding values that are far apart. What matters is
the rounding error relative to the differences between typical values. So each check sorts a column,
and compares the exact and the rounded width of every window that spans half of its entries.

The `residual` of a value is the exact value minus the rounded one.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# The relative error allowed in a window's width, by the item size of the float: about half of its
# significant digits.
MAX_WIDTH_ERROR = {4: 1e-3, 8: 1e-8}
# float64 values closer than this, relative to their size, differ only by their own rounding.
FLOAT64_NOISE = 2.0**-44
# Checks of the bulk of the data read a strided sample of about this many rows.
SAMPLE_SIZE = 1024
_SMALLEST_NORMAL = {np.dtype(t): float(np.finfo(t).tiny) for t in (np.float32, np.float64)}


def get_exact_integer_limit(dtype: Any) -> int:
    """The magnitude up to which a floating-point dtype represents every integer."""
    return 2 ** (int(jnp.finfo(dtype).nmant) + 1)


def exceeds_exact_range(integers: np.ndarray, dtype: Any) -> bool:
    """Whether the floating-point `dtype` may round any of the `integers`."""
    limit = get_exact_integer_limit(dtype)
    return integers.size > 0 and (int(integers.max()) > limit or int(integers.min()) < -limit)


def has_wide_integers(array: Array) -> bool:
    """Whether a concrete JAX array holds integers that JAX's default float may round."""
    return array.dtype.kind in "iu" and exceeds_exact_range(
        np.asarray(array), jnp.result_type(float)
    )


def compute_integer_residual(integers: Any, rounded: Any) -> Any:
    """`integers - rounded`, exactly, in the dtype of `rounded`, for NumPy or JAX arrays."""
    # Each half of the bits converts to floating point without rounding.
    low_bits = integers & ((1 << 4 * integers.dtype.itemsize) - 1)
    return ((integers - low_bits).astype(rounded.dtype) - rounded) + low_bits.astype(rounded.dtype)


def _find_distorted_columns(rounded: Any, residual: Any, noise: float = 0.0) -> Any:
    """Whether rounding changes the spread of each column. Both arrays are sorted along axis 0."""
    window = max(len(rounded) // 2, 1)
    error = residual[window:] - residual[:-window]
    width = rounded[window:] - rounded[:-window] + error
    is_distorted = abs(error) > MAX_WIDTH_ERROR[rounded.dtype.itemsize] * width
    return (is_distorted & (width > noise * abs(rounded[window:]))).any(axis=0)


def _move_axis_first(values: Any, axis: Any) -> Any:
    """`values` with the observations along axis 0. Anything but one valid axis flattens it."""
    if isinstance(axis, int) and -values.ndim <= axis < values.ndim:
        return values.swapaxes(axis, 0)
    return values.reshape(-1)


def check_rounding(rounded: np.ndarray, residual: np.ndarray, name: str, axis: Any = 0) -> None:
    """Raise ValueError if rounding to float64 merged integers or changed a column's spread."""
    rounded, residual = _move_axis_first(rounded, axis), _move_axis_first(residual, axis)
    order = np.lexsort((residual, rounded), axis=0)
    rounded, residual = (np.take_along_axis(a, order, axis=0) for a in (rounded, residual))
    is_merged = (rounded[1:] == rounded[:-1]) & (np.diff(residual, axis=0) >= 1)
    with np.errstate(invalid="ignore", over="ignore"):
        is_distorted = _find_distorted_columns(rounded, residual)
    if is_merged.any() or is_distorted.any():
        raise ValueError(
            f"{name} holds values that differ in digits which float64 cannot represent. Subtract "
            "an offset, such as the minimum, or convert them to float to accept the rounding."
        )


def check_downcast(values: np.ndarray, name: str, remedy: str, axis: Any = 0) -> None:
    """Raise ValueError if rounding float64 `values` to float32 changes a column's spread."""
    values = _move_axis_first(values, axis)
    exact = np.sort(values[:: len(values) // SAMPLE_SIZE + 1], axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        rounded = exact.astype(np.float32)
        is_distorted = _find_distorted_columns(rounded, exact - rounded, FLOAT64_NOISE)
    if is_distorted.any():
        raise ValueError(
            f"{name} holds values that differ in digits which float32 cannot represent, and this "
            f"call computes in float32. Subtract an offset, such as the median, or {remedy}."
        )


def convert_traced_integers(integers: Array, axis: Any = 0) -> Array:
    """Convert to JAX's default float, with NaN in each column whose spread that would change.

    Compiled code can neither raise nor choose a wider dtype from the values.
    """
    rounded = integers.astype(float)
    limit = get_exact_integer_limit(rounded.dtype)
    if integers.dtype == bool or jnp.iinfo(integers.dtype).max <= limit or integers.size < 2:
        return rounded
    columns = _move_axis_first(integers, axis)

    def check_columns(state: tuple[Array, Array]) -> tuple[Array, Array]:
        exact = jnp.sort(columns, axis=0)
        sorted_floats = exact.astype(rounded.dtype)
        residual = compute_integer_residual(exact, sorted_floats)
        return jnp.zeros_like(state[0]), _find_distorted_columns(sorted_floats, residual)

    # Unlike `cond`, a loop of zero or one iterations skips the sort under `vmap` too.
    initial_state = (jnp.abs(rounded).max() >= limit, jnp.zeros_like(columns[0], bool))
    _, is_distorted = lax.while_loop(lambda state: state[0], check_columns, initial_state)
    if is_distorted.ndim:
        is_distorted = is_distorted[None].swapaxes(axis, 0)
    return jnp.where(is_distorted, jnp.nan, rounded)


def check_not_subnormal(values: np.ndarray, name: str) -> None:
    """Raise ValueError if XLA, which flushes subnormal numbers to zero, would see only zeros."""
    # Half precision is converted to float32, in which its subnormal numbers are normal.
    smallest = _SMALLEST_NORMAL.get(values.dtype)
    if smallest is None or values.size == 0 or smallest <= abs(values.item(0)) < np.inf:
        return
    # The sample almost always contains a normal number, which saves the full pass.
    for entries in (values.flat[:: values.size // SAMPLE_SIZE + 1], values):
        largest = np.abs(entries).max(initial=0, where=np.isfinite(entries))
        if largest >= smallest:
            return
    if largest > 0:
        raise ValueError(
            f"{name} holds only subnormal numbers, below {smallest:.3g} in {values.dtype}, and XLA "
            f"flushes those to zero. Multiply {name} by a constant, and rescale the result."
        )
