"""The median block of a step of a MOM descent, in as few kernels as possible."""

import jax.numpy as jnp
from jax import Array

from jaxrobust._core.partitions import find_median_index

# Up to this many blocks, comparing all pairs is faster than a selection. It is a power of two.
MAX_PAIRWISE_BLOCKS = 64
# XLA splits a reduction into three kernels if one of its axes is longer than this.
MAX_AXIS_LENGTH = 32


def select_median_index(values: Array, count: Array) -> Array:
    """The first index of the lower median of the `count` values that are not NaN."""
    if len(values) > MAX_PAIRWISE_BLOCKS:
        return find_median_index(values, count)
    grid = _fold_vector(values)
    ranks = jnp.sum(grid[:, :, None, None] < grid, axis=(0, 1), dtype=jnp.int32)
    # The smallest code has the largest rank, and among equal values the smallest index.
    codes = jnp.arange(grid.size, dtype=jnp.int32).reshape(grid.shape) - MAX_PAIRWISE_BLOCKS * ranks
    is_candidate = (2 * ranks < count) & ~jnp.isnan(grid)
    return jnp.min(codes, where=is_candidate, initial=len(values) - 1) & (MAX_PAIRWISE_BLOCKS - 1)


def is_within_median_multiple(values: Array, index: Array, factor: float, count: Array) -> Array:
    """Whether `values[index]` is at most `factor` times the lower median of the `count` values."""
    return 2 * jnp.sum(factor * _fold_vector(values) < values[index], dtype=jnp.int32) < count


def _fold_vector(values: Array) -> Array:
    """`values` in rows of at most `MAX_AXIS_LENGTH`, padded with NaN."""
    width = min(len(values), MAX_AXIS_LENGTH)
    return jnp.pad(values, (0, -len(values) % width), constant_values=jnp.nan).reshape(-1, width)
