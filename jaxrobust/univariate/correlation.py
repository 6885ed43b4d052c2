"""Rank correlation."""

import jax.numpy as jnp
from jax import Array

from jaxrobust._core.types import Axis, Data, NanPolicy
from jaxrobust._kernels.dispatch import compute_centered_ranks, prevent_fusion
from jaxrobust.univariate.axis import declare_statistic, move_axes_last


@declare_statistic(data=("x", "y"))
def spearman(x: Data, y: Data, axis: Axis = 0, nan_policy: NanPolicy = "propagate") -> Array:
    """Spearman's correlation: Pearson's, of the ranks. Ties share their mean rank.

    The other axes of `x` and `y` broadcast, so an (n, p) `x` and an (n,) `y` give p
    correlations. A constant input gives NaN, and "omit" leaves out a pair if either is NaN. It
    costs O(n) on the CPU.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Section 2.2.

    Examples:
        >>> print(rb.spearman([1, 2, 3, 4, 5], [10, 30, 20, 40, 1e9]).round(6))
        0.9
    """
    x, y = move_axes_last(x, axis), move_axes_last(y, axis)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"x has {x.shape[-1]} values along axis={axis}, but y has {y.shape[-1]}.")
    if nan_policy == "omit":
        is_missing = jnp.isnan(x) | jnp.isnan(y)
        ranks = _rank_together(*(jnp.where(is_missing, jnp.nan, values) for values in (x, y)))
        return _correlate(*(jnp.where(is_missing, 0, values) for values in ranks))
    has_nan = jnp.isnan(x).any(axis=-1) | jnp.isnan(y).any(axis=-1)
    return jnp.where(has_nan, jnp.nan, _correlate(*_rank_together(x, y)))


def _rank_together(x: Array, y: Array) -> tuple[Array, Array]:
    """The centered ranks of `x` and of `y`, within [-1, 1], from one call that compiles once."""
    n = x.shape[-1]
    columns = jnp.concatenate([x.reshape(-1, n).T, y.reshape(-1, n).T], axis=1)
    ranks = compute_centered_ranks(prevent_fusion(columns).T).astype(x.dtype) / n
    x_ranks, y_ranks = jnp.split(ranks, [x.size // n])
    return x_ranks.reshape(x.shape), y_ranks.reshape(y.shape)


def _correlate(x: Array, y: Array) -> Array:
    """Pearson's correlation along the last axis, of data whose mean is 0."""
    variances = jnp.sum(x * x, -1) * jnp.sum(y * y, -1)
    return jnp.clip(jnp.sum(x * y, -1) / jnp.sqrt(variances), -1, 1)
