"""Histograms of both tails of each standardized column."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# A cell at the distance d >= 1 is in bin floor(BIN_COUNT (1 - d^(-1/4))). A bin spans 14% of d at
# d = 3, and a factor of e at d = 10^4.
BIN_COUNT = 40
BIN_EDGES, BIN_CENTERS = (1 - (np.arange(BIN_COUNT) + np.c_[[0, 0.5]]) / BIN_COUNT) ** -4
# The cutoffs are the bin edges from 2.44 on, beyond which a Gaussian tail has under 1% of cells.
FIRST_CUTOFF_BIN = 8
CUTOFFS = BIN_EDGES[FIRST_CUTOFF_BIN:]


def compute_bin_indices(z: Array) -> Array:
    """Each cell's index into histograms of shape (2, p, 1 + BIN_COUNT), by side and column.

    The first entry of a histogram counts the cells of `z` that are in no tail.
    """
    relative_index = 1 - lax.rsqrt(jnp.sqrt(jnp.maximum(jnp.abs(z), 1)))
    bin_index = jnp.minimum((BIN_COUNT * relative_index).astype(jnp.int32), BIN_COUNT - 1)
    lower_start, upper_start = _compute_histogram_starts(z.shape[1])
    return jnp.where(z > 0, upper_start, lower_start) + jnp.where(jnp.abs(z) > 1, 1 + bin_index, 0)


def build_histograms(bin_indices: Array, row_weights: Array) -> Array:
    """The (2 p, BIN_COUNT) sums of `row_weights`, for the lower tails and then the upper ones."""
    tail_count = 2 * bin_indices.shape[1]
    sums = jnp.zeros(tail_count * (1 + BIN_COUNT), row_weights.dtype)
    sums = sums.at[bin_indices].add(
        row_weights[:, None], mode="promise_in_bounds", wrap_negative_indices=False
    )
    return sums.reshape(tail_count, -1)[:, 1:]


def find_outer_cells(bin_indices: Array, first_bins: Array) -> Array:
    """The mask of the cells in their tail's entry of `first_bins`, or beyond that bin."""
    starts = _compute_histogram_starts(bin_indices.shape[1])
    lower_cutoff, upper_cutoff = starts + 1 + first_bins.reshape(starts.shape)
    return bin_indices >= jnp.where(bin_indices < starts[1], lower_cutoff, upper_cutoff)


def _compute_histogram_starts(p: int) -> np.ndarray:
    return (1 + BIN_COUNT) * np.arange(2 * p, dtype=np.int32).reshape(2, p)
