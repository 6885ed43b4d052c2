"""Median-of-means, and other quantiles of block means."""

import jax.numpy as jnp
from jax import Array

from jaxrobust._core import quantiles
from jaxrobust._core.partitions import average_blocks, prepare_blocks
from jaxrobust._core.types import Axis, Data, NanPolicy
from jaxrobust._core.validation import COUNT, FRACTION
from jaxrobust._kernels.dispatch import recompute_where
from jaxrobust.univariate.axis import declare_statistic, move_axes_last


@declare_statistic(
    static=("num_blocks",),
    requested=("num_blocks",),
    prepare=prepare_blocks,
    q=FRACTION,
    num_blocks=COUNT,
)
def quantile_of_means(
    x: Data,
    q: Data,
    num_blocks: int | None = None,
    key: Array | None = None,
    *,
    blocks: Data = None,
    axis: Axis = 0,
    nan_policy: NanPolicy = "propagate",
) -> Array:
    r"""The q-quantile $Q_{q,K}$ of the means of K blocks.

    That is a u with at least qK means at or below it, and (1 - q)K at or above it. Where such u
    form an interval, its midpoint is returned. The other arguments are those of
    `median_of_means`.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Definition 3.1.

    Examples:
        >>> print(rb.quantile_of_means([1, 3, 10, 30, 5, 7], 0.9, blocks=[0, 0, 1, 1, 2, 2]))
        20.0
    """
    assert num_blocks is not None
    x = move_axes_last(x, axis)
    if nan_policy == "omit":
        # Each vector has its own missing entries, and so its own partition of the others.
        means = jnp.vectorize(
            lambda vector: average_blocks(vector, num_blocks, key, blocks, ~jnp.isnan(vector)),
            signature="(n)->(k)",
        )(x)
        return quantiles.compute_quantile_set_midpoint(means, q)
    rows = jnp.moveaxis(x, -1, 0)
    means = average_blocks(rows, num_blocks, key, blocks, None)
    # A block that holds NaN has the mean infinity, so without one `x` is read only once.
    has_nan = recompute_where(
        (means == jnp.inf).any(), lambda: jnp.isnan(rows).any(axis=0), jnp.zeros(x.shape[:-1], bool)
    )
    quantile = quantiles.compute_quantile_set_midpoint(jnp.moveaxis(means, 0, -1), q)
    return jnp.where(has_nan, jnp.nan, quantile)


@declare_statistic(
    static=("num_blocks",), requested=("num_blocks",), prepare=prepare_blocks, num_blocks=COUNT
)
def median_of_means(
    x: Data,
    num_blocks: int | None = None,
    key: Array | None = None,
    *,
    blocks: Data = None,
    axis: Axis = 0,
    nan_policy: NanPolicy = "propagate",
) -> Array:
    r"""The median of the means of K blocks, $\operatorname{MOM}_K$.

    It tolerates fewer than K/2 outliers. K = 1 gives the mean and K = n the median. Every row
    is used, and block sizes differ by at most one. It costs O(n).

    Args:
        x: The data.
        num_blocks: K. Prefer an odd number above twice the number of outliers.
        key: Draws a random partition. Without it, each run of K consecutive rows gives one row
            to each block, and run r is rotated by floor(K frac(1.618... r²)), so that neither
            sorted nor periodic rows align with the blocks.
        blocks: Your own partition: a label for each row, or a list of lists of row indices.
        axis: The axis or axes to reduce; None for all.
        nan_policy: "propagate" or "omit".

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Section 3.1.2.

    Examples:
        >>> print(rb.median_of_means([1, 3, 10, 1e9, 5, 7], blocks=[[0, 1], [2, 3], [4, 5]]))
        6.0
    """
    return quantile_of_means(
        x, 0.5, num_blocks, key, blocks=blocks, axis=axis, nan_policy=nan_policy
    )
