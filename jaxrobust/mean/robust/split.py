"""Searches for directions along which the rows fall into two groups."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._kernels.dispatch import compute_sum, materialize_transpose, prevent_fusion
from jaxrobust.mean.robust.mixtures import (
    MIN_TOTAL_VARIANCE,
    THRESHOLD_SLOPE,
    Mixtures,
    fit_groups,
    select_index,
)
from jaxrobust.mean.robust.moments import MIN_SQUARED_NORM, WeightedMoments

# With 100 probes, a cluster of 3% of the rows contains a probe row with probability 0.95.
PROBE_COUNT = 100
# Projections on a probe are clipped, so that a few extreme rows do not outweigh a group.
MAX_PROBE_PROJECTION = 4
# The first steps keep the threshold fixed while the direction changes. Otherwise the search for a
# small group drifts to the skewness of the bulk.
FIXED_THRESHOLD_STEPS = 4
EM_STEPS = 12
# The last starts, whose direction the search does not change.
FIXED_START_COUNT = 3
# Divided by p, this is about half the variance of the log radius of Gaussian rows.
RADIAL_NOISE_VARIANCE = 0.1


def choose_probe_rows(row_count: Array, padded_count: int) -> Array:
    """The indices of `PROBE_COUNT` of the first `row_count` rows, or of all of them."""
    index = np.arange(min(PROBE_COUNT, padded_count), dtype=np.int32)
    # Multiples of the golden ratio are spread evenly over ranges of rows and over any period.
    fractions = (index * (5**0.5 - 1) / 2 % 1).astype(np.float32)
    spread = (fractions * row_count.astype(jnp.float32)).astype(jnp.int32)
    return jnp.where(row_count > PROBE_COUNT, spread, jnp.minimum(index, row_count - 1))


def search_mixtures(
    moments: WeightedMoments, noise_variance: Array, log_radius: Array, probes: Array
) -> Mixtures:
    """Alternate an EM step on a projection with the discriminant direction of its two groups.

    The last three starts keep their projection. Two are the leading axis, from which a cluster with
    its own covariance would divert the search. The last is `log_radius`, for outliers that have no
    common direction.
    """
    weights, leverage = moments.weights, moments.leverage[:, None]
    scores, thresholds = _build_starts(moments, noise_variance, log_radius, probes)
    scores -= compute_sum(scores * weights)[:, None]
    score_variances = compute_sum(scores**2 * weights) + MIN_TOTAL_VARIANCE
    fitted_count = len(scores) - FIXED_START_COUNT
    fixed_noise = jnp.where(
        np.arange(FIXED_START_COUNT) == FIXED_START_COUNT - 1,
        RADIAL_NOISE_VARIANCE / len(noise_variance),
        compute_sum(moments.axes[0] ** 2 * noise_variance),
    )

    # Each row is projected on the direction fitted to the other rows. Its own influence, which is
    # leverage * (membership - fraction), would otherwise confirm any split when p is not far below
    # n. The last entry of a direction carries the fraction.
    dual = materialize_transpose(
        jnp.hstack([moments.dual, jnp.ones_like(leverage)]) * weights[:, None]
    )
    rows = jnp.hstack([moments.centered, leverage]) / (1 - leverage)
    own_influence = (leverage / (1 - leverage)).T

    def run_step(index: Array, last: Mixtures) -> Mixtures:
        initial_log_odds = THRESHOLD_SLOPE * (last.standardize_projections() - thresholds)
        membership = jax.nn.sigmoid(
            jnp.where(index < FIXED_THRESHOLD_STEPS, initial_log_odds, last.compute_log_odds())
        )
        # The large matrices are the left operands, which a CPU does not copy for each product.
        directions = dual @ materialize_transpose(membership[:fitted_count])
        t = prevent_fusion(rows @ directions).T - own_influence * membership[:fitted_count]
        noise = compute_sum(directions[:-1] ** 2 * noise_variance[:, None], 0)
        t, noise = jnp.vstack([t, last.t[fitted_count:]]), jnp.append(noise, fixed_noise)
        return fit_groups(t, noise, membership, weights, moments.row_count)

    # The first steps use only the product of the groups' fractions and means, which must be 0.
    zeros = jnp.zeros((2, len(scores)), scores.dtype)
    initial = Mixtures(scores, score_variances, score_variances, zeros, zeros, zeros)
    return lax.fori_loop(0, FIXED_THRESHOLD_STEPS + EM_STEPS, run_step, initial)


def _build_starts(
    moments: WeightedMoments, noise_variance: Array, log_radius: Array, probes: Array
) -> tuple[Array, np.ndarray]:
    """For each start, a score per row, and the threshold that gives its first two groups."""
    # Two equal groups that differ in one column make its variance small for its MAD.
    variance = jnp.where(moments.variance > noise_variance, moments.variance, jnp.inf)
    column = select_index(moments.centered, lax.argmin(variance, 0, jnp.int32))
    # The origin is the median, so outliers move the mean away from it along their direction.
    shift = compute_sum(moments.dual * moments.mean)
    # A cluster outside the leading axes makes the Mahalanobis distance too large or too small. If
    # its spread is such that it does neither, its rows have large inner products with each other.
    probe = _select_most_skewed_probe(moments, probes)
    projections = moments.axes @ moments.centered.T
    scores = jnp.vstack(
        [projections, shift, moments.squared_distances, probe, column, projections[:1], log_radius]
    )
    # In standard deviations: a small group on either side, or two large ones.
    thresholds = [(-1, 0, 1)] * (len(projections) + 1) + [(-1, 1.5), (1.5,), (0,), (-1, 1), (1.5,)]
    score_index = np.repeat(np.arange(len(thresholds)), [len(group) for group in thresholds])
    selection = np.eye(len(scores), dtype=scores.dtype)[score_index]
    return jnp.matmul(selection, scores), np.concatenate(thresholds)[:, None].astype(scores.dtype)


def _select_most_skewed_probe(moments: WeightedMoments, probes: Array) -> Array:
    """The most skewed of the whitened projections on the rows with the indices `probes`."""
    dual, squared_distances, weights = (
        field.at[probes].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for field in (moments.dual, moments.squared_distances, moments.weights)
    )
    directions = dual * lax.rsqrt(jnp.maximum(squared_distances, MIN_SQUARED_NORM))[:, None]
    t = jnp.clip(directions @ moments.centered.T, -MAX_PROBE_PROJECTION, MAX_PROBE_PROJECTION)
    return select_index(
        t, lax.argmax(compute_sum(t**3 * moments.weights) * weights, 0, jnp.int32), 0
    )
