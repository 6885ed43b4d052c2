"""Finds the spikes of nearly constant columns.

Spikes are most of their column's nonzero deviations, so they set its scale. In those units they
equal the ones of a rare dummy, and only a magnitude from elsewhere tells the two apart. Every such
magnitude is a deviation, so no rule depends on a column's origin.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrobust._core.quantiles import compute_tie_tolerance
from jaxrobust._kernels.dispatch import reduce_together
from jaxrobust.mean.robust.tails import compute_max_bad_count

# Spikes are this many times larger than the other deviations of their column.
GAP_RATIO = 10
# Leaving out this many cells moves a column's mean by at most three standard errors.
MAX_ISOLATED_COUNT = 9
# So few are spikes if they are this many times the typical spread of the other columns, and
# `GAP_RATIO` times every dense column's spread.
ISOLATED_SPIKE_RATIO = 100
# More may be a dummy in other units, so they must be this many times every dense column's spread.
FREQUENT_SPIKE_RATIO = 1000


class Deviations(NamedTuple):
    """For each column, a summary of its cells' distances from its median.

    Attributes:
        cell_count: The number of observed cells.
        nonzero_count: The number that are not tied with the median.
        large_count: The number that are not far below the column's spread. The others are small.
        minimum, min_nonzero, min_large: The smallest distance of each kind.
        max_small: The largest nonzero distance that is small, or 0.
    """

    cell_count: Array
    nonzero_count: Array
    large_count: Array
    minimum: Array
    min_nonzero: Array
    min_large: Array
    max_small: Array


def summarize_deviations(distances: Array, center: Array, spread: Array) -> Deviations:
    """Summarize the (n, p) `distances` from `center`, which are NaN where not observed."""
    is_nonzero = distances > compute_tie_tolerance(center)
    # A gap of `GAP_RATIO` below the typical deviation contains this boundary.
    is_large = distances >= spread / GAP_RATIO**0.5
    masks = [~jnp.isnan(distances), is_nonzero, is_large]
    summary = reduce_together(
        sums=masks,
        minima=[jnp.where(mask, distances, jnp.inf) for mask in masks],
        maxima=[jnp.where(is_nonzero & ~is_large, distances, 0)],
        axis=0,
    )
    return Deviations(*(field.astype(distances.dtype) for field in summary))


def find_spike_thresholds(
    deviations: Deviations, center: Array, spread: Array
) -> tuple[Array, Array]:
    """Each column's smallest deviation that is a spike, or infinity; and its spread without spikes.

    `center` and `spread` are from `estimate_column_scaling`.
    """
    count, nonzero_count, large_count, _, step, min_large, max_small = deviations
    max_count = compute_max_bad_count(count)
    is_varying, is_dense = spread > 0, nonzero_count > max_count
    log_spread = jnp.log(jnp.where(is_varying, spread, 1))
    varying_count, log_total, max_dense_spread = reduce_together(
        sums=[is_varying, log_spread], maxima=[jnp.where(is_dense, spread, 0)]
    )
    # The geometric mean over the other columns. Without any, most rows are equal and are the bulk.
    other_count = varying_count.astype(spread.dtype) - 1
    typical_spread = jnp.where(other_count > 0, jnp.exp((log_total - log_spread) / other_count), 0)
    is_gross = jnp.where(
        nonzero_count <= MAX_ISOLATED_COUNT,
        (step / ISOLATED_SPIKE_RATIO > typical_spread) & (step / GAP_RATIO > max_dense_spread),
        (step / FREQUENT_SPIKE_RATIO > max_dense_spread) & (max_dense_spread > 0),
    )
    # A step of 1 is that of an indicator or a count, whatever the units of the other columns.
    is_indicator = jnp.abs(step - 1) <= compute_tie_tolerance(jnp.abs(center) + 1)
    is_constant = is_gross & is_varying & ~is_dense & ~is_indicator

    # Smaller deviations give a magnitude too, as in a rare dummy that also has bad cells.
    has_gap = (min_large / GAP_RATIO > max_small) & (max_small > 0)
    has_gap &= (large_count > MAX_ISOLATED_COUNT) & (large_count <= max_count)
    return (
        jnp.where(is_constant, step, jnp.where(has_gap, min_large, jnp.inf)),
        jnp.where(is_constant, step / ISOLATED_SPIKE_RATIO, jnp.where(has_gap, max_small, spread)),
    )
