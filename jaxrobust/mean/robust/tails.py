"""Tests the tails of each column for cells in excess of what the rest of the tail predicts.

Beyond one scale from the median, each tail of a clean column is taken to be a generalized Pareto
distribution with a finite mean. That family is the limit of the Gaussian, skewed and heavy tails
alike. A tail is tested on a histogram, so the test's cost does not depend on n.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._kernels.dispatch import compute_sum, prevent_fusion, select_at_maximum
from jaxrobust.mean.robust.histograms import (
    BIN_CENTERS,
    BIN_COUNT,
    CUTOFFS,
    FIRST_CUTOFF_BIN,
    build_histograms,
    find_outer_cells,
)
from jaxrobust.mean.robust.near_errors import GAUSSIAN_SURVIVAL, find_near_error_tails

# Under a generalized Pareto tail, log(1 + (d - 1) / offset) is exponential. The largest of these
# offsets makes d itself nearly exponential.
MIN_OFFSET = 0.5
_OFFSETS = MIN_OFFSET * 2 ** np.arange(7)[:, None]
# Where a clean tail starts, its density falls by a factor of e within this many scales.
MAX_TAIL_SCALE = 3
# A larger group is left to the search over rows, which compares it with the table's other groups.
MAX_BAD_FRACTION = 0.1
# Beyond this distance a group is not the structure of a population, and may be larger.
GROSS_DISTANCE = 30
MAX_GROSS_FRACTION = 1 / 3
# Cells piled up at a ceiling are as many as the tail predicts. Bad cells are this many times more.
MIN_EXCESS_RATIO = 3
# The chance of a false alarm in a table, which is divided among its tails.
SIGNIFICANCE_LEVEL = 0.05
# The tails share a cutoff if most columns have an excess beyond it, and if its evidence in the
# whole table is this fraction of the best cutoff's.
MIN_SHARED_EVIDENCE_RATIO = 0.3
# With near errors, leaving out a clean cell costs this fraction of keeping a bad one, since it
# offsets the bias of the bad cells within the cutoff.
NEAR_CLEAN_COST = 0.25
# Keeps the logarithm of an empty count finite.
MIN_COUNT = 1e-6


class _TailFit(NamedTuple):
    """A fit to the cells within each cutoff. The arrays are indexed by tail and cutoff.

    Attributes:
        inner_count, outer_count: The numbers of the tail's cells within the cutoff and beyond it.
        rate, offset: The exponential rate of the transformed distances, and the transform's offset.
        evidence: The log-likelihood ratio of a free `outer_count` to that which the fit predicts.
    """

    inner_count: Array
    outer_count: Array
    rate: Array
    offset: Array
    evidence: Array


def find_excess_cells(bin_indices: Array, is_included: Array, counts: Array) -> Array:
    """The mask of the cells beyond the cutoff of a tail that has an excess.

    Args:
        bin_indices: From `compute_bin_indices`.
        is_included: The rows on which the tails are tested.
        counts: The number of observed cells in each column.
    """
    histograms = build_histograms(bin_indices, is_included.astype(counts.dtype))
    return find_outer_cells(bin_indices, _choose_cutoffs(histograms, counts))


def compute_max_bad_count(count: Array) -> Array:
    """The most bad cells in a tail of a column of `count` cells, with an allowance for chance."""
    return MAX_BAD_FRACTION * count + jnp.sqrt(count) / 2


def _choose_cutoffs(histograms: Array, cell_counts: Array) -> Array:
    """For each tail, the first bin of its bad cells, or `BIN_COUNT` if it has none."""
    p = len(cell_counts)
    has_near_errors = jnp.append(find_near_error_tails(histograms, jnp.tile(cell_counts, 2)), False)
    # The last row is the whole table. It has the evidence for errors that are few in each column.
    histograms = jnp.vstack([histograms, compute_sum(histograms, 0)])
    cell_counts = jnp.hstack([cell_counts, cell_counts, compute_sum(cell_counts)])[:, None]
    fit = _fit_tails(histograms)

    max_fraction = np.where(CUTOFFS > GROSS_DISTANCE, MAX_GROSS_FRACTION, 0).astype(fit.rate.dtype)
    max_count = jnp.maximum(max_fraction * cell_counts, compute_max_bad_count(cell_counts))
    evidence = prevent_fusion(jnp.where(fit.outer_count <= max_count, fit.evidence, -jnp.inf))
    is_significant = evidence > np.log(len(histograms) / SIGNIFICANCE_LEVEL).item()
    excess_count = compute_sum(jnp.maximum(evidence[:p], evidence[p:-1]) > -jnp.inf, 0)
    pooled_evidence = evidence[-1]
    is_shared = (
        is_significant[-1]
        & (2 * excess_count > p)
        & (pooled_evidence > MIN_SHARED_EVIDENCE_RATIO * pooled_evidence.max())
    )
    evidence = jnp.where(is_significant | is_shared, evidence, -jnp.inf)

    # The cutoff with the most evidence lies within the bad cells. The one that misclassifies the
    # fewest cells minimizes (clean beyond it) - (bad beyond it).
    evidence, _, *parameters = select_at_maximum(evidence, fit.inner_count, fit.rate, fit.offset)
    inner_count, rate, offset = (parameter[..., None] for parameter in parameters)
    has_near_errors &= fit.outer_count[:, 0] <= max_count[:, 0]
    clean_cost = jnp.where(
        has_near_errors[:, None],
        (1 + NEAR_CLEAN_COST)
        * cell_counts
        * GAUSSIAN_SURVIVAL[FIRST_CUTOFF_BIN:].astype(rate.dtype),
        2 * inner_count * _compute_survival(rate, offset),
    )
    cutoff_index = lax.argmax(prevent_fusion(fit.outer_count - clean_cost), 1, jnp.int32)
    has_cutoff = has_near_errors | (evidence > -jnp.inf)
    return jnp.where(has_cutoff, FIRST_CUTOFF_BIN + cutoff_index, BIN_COUNT)[:-1]


def _compute_survival(rate: Array, offset: Array) -> Array:
    """The fraction of a generalized Pareto tail that lies beyond each cutoff."""
    return jnp.exp(-rate * jnp.log(1 + (CUTOFFS - 1).astype(rate.dtype) / offset))


def _transform_distances(distances: np.ndarray) -> np.ndarray:
    return np.log1p((distances - 1) / _OFFSETS)


def _fit_tails(histograms: Array) -> _TailFit:
    """Fit each tail within each cutoff, with and without the count beyond as part of the tail."""
    dtype = histograms.dtype
    is_inner = np.arange(BIN_COUNT)[:, None] < np.arange(FIRST_CUTOFF_BIN, BIN_COUNT)
    # One prior cell near the start gives a fit to a tail that has only bad cells.
    histograms = histograms + (np.arange(BIN_COUNT) == 2)

    def sum_bins(terms: np.ndarray) -> Array:
        """For `terms` indexed by offset, bin and cutoff, their sums over each tail's cells."""
        sums = histograms @ np.hstack(tuple(terms)).astype(dtype)
        return sums.reshape(len(histograms), len(terms), len(CUTOFFS))

    inner_count, outer_count = sum_bins(is_inner[None]), sum_bins(~is_inner[None])
    transformed_sum = sum_bins(_transform_distances(BIN_CENTERS)[..., None] * is_inner)
    log_jacobian = sum_bins(-np.log(_OFFSETS + BIN_CENTERS - 1)[..., None] * is_inner)
    cutoffs = _transform_distances(CUTOFFS).astype(dtype)
    # A rate of at least 1 gives a finite mean.
    min_rate = np.maximum(1, _OFFSETS / MAX_TAIL_SCALE).astype(dtype)

    def fit_exponential(total: Array) -> tuple[Array, Array]:
        rate = jnp.maximum(inner_count / total, min_rate)
        return rate, inner_count * jnp.log(rate) - rate * total + log_jacobian

    censored = fit_exponential(transformed_sum + outer_count * cutoffs)[1].max(axis=1)
    # This rate ignores the truncation, which lowers the likelihood unless few cells lie near the
    # cutoff. So a tail that only deviates smoothly from the family gives no evidence at any n.
    rate, truncated = fit_exponential(transformed_sum)
    truncated -= inner_count * jnp.log(1 - jnp.exp(-rate * cutoffs))
    truncated, _, rate, offset = select_at_maximum(
        prevent_fusion(truncated), rate, jnp.asarray(_OFFSETS, dtype), axis=1
    )
    inner_count, outer_count = inner_count[:, 0], outer_count[:, 0]

    outer_fraction = jnp.maximum(outer_count, MIN_COUNT) / (inner_count + outer_count)
    binomial = inner_count * jnp.log1p(-outer_fraction) + outer_count * jnp.log(outer_fraction)
    is_excess = outer_count > MIN_EXCESS_RATIO * inner_count * _compute_survival(rate, offset)
    evidence = jnp.where(is_excess, truncated + binomial - censored, -jnp.inf)
    return _TailFit(inner_count, outer_count, rate, offset, evidence)
