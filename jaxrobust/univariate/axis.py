"""The `axis` and `nan_policy` parameters that all statistics along an axis share."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.lib.array_utils import normalize_axis_tuple

from jaxrobust._core.decorator import estimator
from jaxrobust._core.padding import Padding
from jaxrobust._core.quantiles import count_present
from jaxrobust._core.types import Axis, NanPolicy
from jaxrobust._core.validation import NAN_POLICY

# Beyond this many entries, copying the data to pad them would be a large part of a call's time.
MAX_PADDED_SIZE = 2**16


def declare_statistic[**P, R](
    *, static: tuple[str, ...] = (), **declaration: Any
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`estimator`, with `axis` and `nan_policy` already declared.

    Its rows are padded, unless it also takes `y` or `blocks`, which have one entry per row.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        is_padded = inspect.signature(function).parameters.keys().isdisjoint({"y", "blocks"})
        return estimator(
            static=(*static, "axis", "nan_policy"),
            padding=_build_padding(function) if is_padded else None,
            nan_policy=NAN_POLICY,
            **declaration,
        )(function)

    return decorate


def _build_padding(function: Callable[..., Any]) -> Padding:
    def compute_padded(x: Array, row_count: Array, nan_policy: NanPolicy, **options: Any) -> Array:
        result = function(x, nan_policy="omit", **options)
        if nan_policy == "omit":
            return result
        return jnp.where(count_present(move_axes_last(x, 0)) == row_count, result, jnp.nan)

    compute_padded.__name__ = function.__name__
    return Padding(compute_padded, _is_small_host_table)


def _is_small_host_table(arguments: dict[str, Any]) -> bool:
    """Whether `x` is reduced over its rows, and is on the host, as the groups of a frame are.

    Fetching a JAX array would take longer than the statistic.
    """
    x, axis = arguments["x"], arguments["axis"]
    reduces_rows = axis == 0 or (x.ndim == 1 and axis in (None, -1))
    return reduces_rows and isinstance(x, np.ndarray) and x.size <= MAX_PADDED_SIZE


def move_axes_last(x: Array, axis: Axis) -> Array:
    """`x` with the axes to be reduced merged into its last."""
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim, "axis")
    n = math.prod(x.shape[a] for a in axes)
    if n == 0:
        raise ValueError(f"The data, of shape {x.shape}, are empty along axis={axis}.")
    batch_axes = [a for a in range(x.ndim) if a not in axes]
    return x.transpose(*batch_axes, *axes).reshape(*(x.shape[a] for a in batch_axes), n)


def count_used_entries(x: Array, nan_policy: NanPolicy) -> Array:
    """The number of entries along the last axis that a result which is not NaN depends on."""
    return jnp.int32(x.shape[-1]) if nan_policy == "propagate" else count_present(x)


def apply_nan_policy(result: Array, x: Array, nan_policy: NanPolicy) -> Array:
    """Mask a `result` that was computed without the NaN entries along the last axis of `x`."""
    min_count = x.shape[-1] if nan_policy == "propagate" else 1
    return jnp.where(count_present(x) >= min_count, result, jnp.nan)
