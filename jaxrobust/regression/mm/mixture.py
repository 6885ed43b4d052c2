"""A group of rows that follows a plane of its own, found as a component of a Gaussian mixture.

A tilted plane can fit both the inliers and a cluster of outliers, with a smaller scale than the
true plane has. No function of the residuals alone prefers the true one. A mixture of two Gaussians
in x and y does, since one of them absorbs the cluster, whether that is tight, wide or elongated.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._kernels.dispatch import materialize_transpose
from jaxrobust.regression.mm.group_test import OUTLIER_CUTOFF
from jaxrobust.regression.normal_equations import count_rows, get_collinearity_tolerance

NUM_EM_STEPS = 10
# Added to each standardised column's variance, since a component can be constant in it.
MIN_VARIANCE = 1e-4
# The overlap is the mean probability, over the group, that a row belongs to the other component.
# Two Gaussians also fit skewed noise or a curved surface, with an overlap of this or more.
MAX_OVERLAP = 0.1
# Such a fit truncates the larger component, or leaves the smaller one less than
# `MIN_DISTANT_OFFSET` noise deviations off its plane. If neither holds, this overlap is accepted.
MAX_DISTANT_OVERLAP = 0.4
MIN_DISTANT_OFFSET = 2 * OUTLIER_CUTOFF
# In a group with this many rows per column, overfitting halves the overlap.
OVERFIT_ROWS_PER_COLUMN = 8
# A Gaussian has 2.3% of its rows beyond this many deviations on each side. A component is truncated
# if it has at most a third of that, or at most `MAX_TRUNCATED_COUNT` rows.
TAIL_DEVIATIONS = 2
MAX_TRUNCATED_FRACTION, MAX_TRUNCATED_COUNT = 0.008, 2


class _Mixtures(NamedTuple):
    """A batch of mixtures. The leading axes are the component, larger first, and the batch.

    Attributes:
        counts: The number of rows of each component.
        moments: The mean outer product of its rows of the table.
        whitening: The inverse Cholesky factor of the regularized `moments`.
        quadratic_forms: For each mixture, the Q for which t' Q t is the log odds that the row t
            is in the smaller component.
    """

    counts: Array
    moments: Array
    whitening: Array
    quadratic_forms: Array


def find_mixture_group(
    table: Array,
    row_mask: Array,
    initial_groups: Array,
    min_variance: Array,
    rows: Array | slice,
) -> Array:
    """The smaller component of the mixture that explains the residuals best, or no rows.

    The component must be separated from the larger one, and be off that one's plane by more than
    the noise of either.

    Args:
        table: A column of ones, the columns of x, and last the residuals, all standardised.
        row_mask: The rows to fit, which must exclude gross outliers.
        initial_groups: The starts of the EM algorithm, of shape (batch, subsample size).
        min_variance: The variance that the residuals have by rounding alone.
        rows: The subsample on which the mixtures are fitted.
    """
    weights = row_mask[rows].astype(table.dtype)
    sample = jnp.where(row_mask[rows, None], table[rows], 0)
    columns, column_count = materialize_transpose(sample), table.shape[1]
    ridge = np.diag(MIN_VARIANCE * (np.arange(column_count) > 0)).astype(table.dtype)
    ridge = jnp.add(ridge, min_variance * np.diag(np.arange(column_count) == column_count - 1))

    def update_mixtures(_: Array, state: tuple[_Mixtures, Array]) -> tuple[_Mixtures, Array]:
        mixtures = _fit_components(sample, columns, weights, state[1], ridge)
        log_odds = jnp.sum(mixtures.quadratic_forms @ columns * columns, axis=1)
        return mixtures, weights * jax.nn.sigmoid(log_odds)

    initial = weights * initial_groups
    matrices = jnp.zeros((2, len(initial), column_count, column_count), table.dtype)
    placeholder = _Mixtures(matrices[..., 0, 0], matrices, matrices, matrices[0])
    mixtures, memberships = lax.fori_loop(0, NUM_EM_STEPS, update_mixtures, (placeholder, initial))

    counts = mixtures.counts
    # The last row of `whitening` gives a row's residual from the component's plane, over its noise.
    planes, precisions = mixtures.whitening[0, :, -1], mixtures.whitening[..., -1, -1]
    squared_offsets = jnp.sum(planes[..., None] * mixtures.moments[1] * planes[:, None], (1, 2))
    noise_ratios = jnp.maximum(precisions[0] / precisions[1], 1)
    is_off_plane = squared_offsets > (OUTLIER_CUTOFF * noise_ratios) ** 2
    is_distant = squared_offsets > MIN_DISTANT_OFFSET**2
    is_distant &= ~_is_truncated(mixtures, columns, weights - memberships)
    overlaps = count_rows(memberships * (1 - memberships), table.dtype) / counts[1]
    overlaps *= 1 + OVERFIT_ROWS_PER_COLUMN * column_count / counts[1]
    is_valid = is_off_plane & (overlaps < jnp.where(is_distant, MAX_DISTANT_OVERLAP, MAX_OVERLAP))
    log_likelihoods = sum(counts * jnp.log(precisions))
    best = jnp.argmax(jnp.where(is_valid, log_likelihoods, -jnp.inf))
    return is_valid[best] & (jnp.sum(table @ mixtures.quadratic_forms[best] * table, axis=1) > 0)


def _fit_components(
    table: Array, columns: Array, weights: Array, memberships: Array, ridge: Array
) -> _Mixtures:
    """The maximization step, given each row's probability of being in one of the components."""
    column_count = table.shape[1]
    is_majority = count_rows(2 * memberships - weights, table.dtype) > 0
    is_complement = is_majority == np.array([[False], [True]])
    component_weights = jnp.where(is_complement[..., None], weights - memberships, memberships)
    grams = (component_weights[..., None, :] * columns) @ table
    counts = grams[..., :1, :1]
    moments = grams / counts
    covariances = moments - moments[..., :1] * moments[..., :1, :]
    # A group with few rows per column takes the covariance of the other rows.
    shrinkage = column_count / (counts + column_count)
    identity = np.eye(column_count, dtype=table.dtype)
    regularized = moments + shrinkage * (covariances[0] - covariances) + ridge
    regularized *= 1 + get_collinearity_tolerance(table.dtype) * identity
    factors = lax.linalg.cholesky(regularized, symmetrize_input=False)
    whitening = lax.linalg.triangular_solve(
        factors, jnp.broadcast_to(identity, factors.shape), left_side=True, lower=True
    )
    log_determinants = jnp.log(jnp.sum(factors * identity, axis=-1)).sum(axis=-1)
    log_factors = jnp.log(counts) - log_determinants[..., None, None]
    # The table's first column is 1, so the first entry of a quadratic form is its constant.
    log_densities = log_factors * np.outer(identity[0], identity[0]) - whitening.mT @ whitening / 2
    return _Mixtures(counts[..., 0, 0], moments, whitening, log_densities[1] - log_densities[0])


def _is_truncated(mixtures: _Mixtures, columns: Array, weights: Array) -> Array:
    """Whether the larger component, which has these row `weights`, lacks a Gaussian's tails.

    A part of a curved surface ends abruptly in x towards the other part. A skewed column or skewed
    noise ends abruptly on the side that is opposite to its tail.
    """
    is_residual = np.arange(len(columns)) == len(columns) - 1
    is_x = ~is_residual & (np.arange(len(columns)) > 0)
    signs = np.array([1.0 * is_x, -1.0 * is_x, -1.0 * is_residual], columns.dtype)
    whitening, group_means = mixtures.whitening[0], mixtures.moments[1, :, 0]
    directions = signs * jnp.sum(whitening * group_means[:, None], axis=-1)[:, None]
    limits = TAIL_DEVIATIONS * jnp.linalg.norm(directions, axis=-1, keepdims=True)
    is_in_tail = directions @ whitening @ columns > limits
    tail_counts = count_rows(is_in_tail * weights[:, None], columns.dtype).min(axis=1)
    max_counts = jnp.maximum(MAX_TRUNCATED_FRACTION * mixtures.counts[0], MAX_TRUNCATED_COUNT)
    return tail_counts <= max_counts
