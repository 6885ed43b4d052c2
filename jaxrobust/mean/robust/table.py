"""Standardizes a table, and decides which of its rows and cells the search for the bulk uses."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.quantiles import MAD_TO_SIGMA
from jaxrobust._core.standardization import ColumnScaling, estimate_column_scaling
from jaxrobust._kernels.dispatch import compute_sum, prevent_fusion, reduce_together
from jaxrobust.mean.robust.cells import find_bad_cells
from jaxrobust.mean.robust.spikes import find_spike_thresholds, summarize_deviations

# The noise assumed in every standardized column. A smaller shift cannot bias the mean much.
MIN_NOISE_DEVIATION = 0.1
# The two values on either side of a median are equally far from it, up to this relative rounding.
MIDPOINT_TOLERANCE = 1e-3
# Keeping only this fraction of the rows multiplies the squared error by 1.5.
MIN_CLEAN_FRACTION = 2 / 3


class ScreenedTable(NamedTuple):
    """A standardized table with its masks.

    Attributes:
        scaling: The columns' centers and scales.
        z: The standardized cells, and 0 for those that are not observed.
        is_observed: The cells that are finite, in rows that are not left out as missing.
        is_bad: The observed cells that are spikes, or in excess of their column's tail.
        is_present: The rows with an observed cell.
        is_candidate: The rows that may be in the bulk.
        noise_variance: The variance of the noise that is assumed in each column of `z`.
    """

    scaling: ColumnScaling
    z: Array
    is_observed: Array
    is_bad: Array
    is_present: Array
    is_candidate: Array
    noise_variance: Array


def screen_table(x: Array, row_count: Array) -> ScreenedTable:
    """Standardize the columns, and find the missing and the bad cells of `row_count` rows."""
    finite_counts = compute_sum(jnp.isfinite(x))
    is_complete = finite_counts == x.shape[1]
    has_majority = 2 * compute_sum(is_complete) > row_count
    is_present = jnp.where(has_majority, is_complete, finite_counts > 0)
    is_observed = is_present[:, None] & jnp.isfinite(x)
    cells, all_rows = jnp.where(is_observed, lax.stop_gradient(x), jnp.nan), jnp.ones(len(x), bool)
    # The lower median, since half of the nonzero deviations may be those of outliers.
    center, spread = estimate_column_scaling(cells, all_rows, lower=True)
    distances = jnp.abs(cells - center)
    deviations = summarize_deviations(distances, center, spread)
    spike_thresholds, spread = prevent_fusion(find_spike_thresholds(deviations, center, spread))
    scaling = ColumnScaling(jnp.where(deviations.cell_count > 0, center, 0), MAD_TO_SIGMA * spread)
    z = scaling.standardize(jnp.where(is_observed, x, scaling.center), all_rows)

    constant_z, is_spike = lax.stop_gradient(z), distances >= spike_thresholds
    is_bad = find_bad_cells(constant_z, is_spike, is_present, deviations.cell_count, row_count)
    is_clean = is_complete & (compute_sum(is_bad) == 0)
    is_candidate = _select_candidate_rows(is_present, is_clean, row_count)

    # Noise as wide as the spacing of tied values, so that a dummy's ones are not a cluster.
    max_tied = (1 + MIDPOINT_TOLERANCE) * deviations.minimum / scaling.unit
    tied_count = compute_sum((is_observed & (jnp.abs(constant_z) <= max_tied)).astype(x.dtype), 0)
    tie_variance = jnp.where(spread > 0, tied_count / deviations.cell_count / MAD_TO_SIGMA**2, 0)
    noise_variance = tie_variance + MIN_NOISE_DEVIATION**2
    return ScreenedTable(scaling, z, is_observed, is_bad, is_present, is_candidate, noise_variance)


def _select_candidate_rows(is_present: Array, is_clean: Array, row_count: Array) -> Array:
    """Only the clean rows if that costs little, since the estimate is then a mean of whole rows."""
    count, clean_count = reduce_together(sums=[is_present, is_clean])
    has_enough = (2 * clean_count > row_count) & (clean_count >= MIN_CLEAN_FRACTION * count)
    return jnp.where(has_enough, is_clean, is_present)
