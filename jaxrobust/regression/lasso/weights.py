"""The weights of the rows: the bisquare in the robust rounds, then those that reject outliers."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrobust._core.iteration import iterate
from jaxrobust._kernels.dispatch import compute_sum, prevent_fusion, reduce_together
from jaxrobust.regression.bisquare import compute_bisquare_weights, solve_m_scale
from jaxrobust.regression.lasso.held_out import HeldOutErrors
from jaxrobust.regression.problem import compute_rounding_error

# The cutoff of the bisquare weights, in robust scales. It favours robustness over efficiency, which
# the readmission restores.
BISQUARE_CUTOFF = 3.0
SCALE_RTOL = 1e-2
MAX_NOISE_STEPS = 16
# The three-sigma rule: a weight is 1 up to one sigma below this cutoff. It then falls to 0 as a
# parabola, so that it is continuous in the residual.
REJECTION_CUTOFF = 4.0
# A trend of the noise is shrunk towards 0, and is 0 within this many standard errors of it.
TREND_STANDARD_ERRORS = 2
# A scale with d degrees of freedom is multiplied by 1 + this / d. Student's quantile at the cutoff
# needs 4.25, and the rest allows for the bias of a scale from the rows that were chosen to fit.
SMALL_SAMPLE_CORRECTION = 10
# That of the exponential distribution.
MAX_SKEWNESS = 2
# A Gaussian's standard deviation, divided by its mean absolute deviation.
MEAN_DEVIATION_TO_SIGMA = math.sqrt(math.pi / 2)


class NoiseModel(NamedTuple):
    """Noise whose standard deviation may follow a linear trend in the predicted value.

    Attributes:
        scale: The standard deviation at the mean prediction, and its lower bound.
        factors: Each row's standard deviation, divided by `scale`.
        max_inlier_factor: The largest factor among the rows that are not rejected.
        slope: The derivative of the standard deviation with respect to the prediction.
    """

    scale: Array
    factors: Array
    max_inlier_factor: Array
    slope: Array

    def compute_variances(self, errors: HeldOutErrors, noise_fraction: float = 1) -> Array:
        """The variance of each held-out residual, divided by `scale` squared.

        `noise_fraction` multiplies the variance of the row's own noise.
        """
        # A prediction depends most on the inliers that resemble its row.
        inlier_factors = jnp.minimum(self.factors, self.max_inlier_factor)
        return noise_fraction * self.factors**2 + inlier_factors**2 * errors.variances


def build_constant_noise(scale: Array, n: int) -> NoiseModel:
    return NoiseModel(scale, jnp.ones(n, scale.dtype), jnp.ones_like(scale), jnp.zeros_like(scale))


def estimate_robust_scale(residuals: Array, row_mask: Array, beta: Array) -> Array:
    """The M-scale of the `residuals` of `beta` in `row_mask`, with breakdown point 1/2."""
    min_scale = compute_rounding_error(beta[None])
    count = compute_sum(row_mask).astype(residuals.dtype)
    return solve_m_scale(residuals[None], row_mask, count, min_scale + 1, min_scale, SCALE_RTOL)[0]


def correct_small_sample(scale: Array, degrees_of_freedom: Array) -> Array:
    """`scale`, raised so that its sampling error does not reject inliers."""
    return scale * (1 + SMALL_SAMPLE_CORRECTION / jnp.maximum(degrees_of_freedom, 1))


def compute_robust_weights(residuals: Array, scale: Array) -> Array:
    return compute_bisquare_weights(residuals / (BISQUARE_CUTOFF * scale))


def compute_rejection_weights(errors: HeldOutErrors, noise: NoiseModel) -> Array:
    """1 for a row whose held-out residual is within the cutoff, and 0 for one beyond it.

    A row that the others cannot predict passes that test whatever its residual. So its weighted
    squared residual is capped, and it reaches full weight only once the fit has moved to it.
    """
    # Noise that grows with the mean is skewed: in an exponential family, such as that of a count,
    # the skewness is twice `noise.slope`. This is Cornish and Fisher's correction of the cutoff.
    half_skewness = jnp.clip(jnp.sign(errors.residuals) * noise.slope, 0, MAX_SKEWNESS / 2)
    scales = noise.scale * (1 + half_skewness * REJECTION_CUTOFF / 3)
    u = jnp.abs(errors.residuals) / (scales * jnp.sqrt(noise.compute_variances(errors)))
    cap = (REJECTION_CUTOFF * scales * noise.factors / errors.fitted_residuals) ** 2
    return jnp.minimum(cap, 1) * jnp.clip(REJECTION_CUTOFF - u, 0, 1) ** 2


def estimate_noise(
    errors: HeldOutErrors, y: Array, present: Array, initial: NoiseModel, min_scale: Array
) -> NoiseModel:
    """The noise of the rows that it does not itself reject, by iteration from `initial`.

    The scale is their root mean square error, so it grows along a continuous tail, and stops at a
    gap. The trend is the regression of their absolute errors on their predictions.
    """
    predictions = y - errors.residuals

    def update_noise(noise: NoiseModel) -> tuple[NoiseModel, Array]:
        # The fraction of a held-out residual's variance that is the row's own noise.
        information = noise.factors**2 / noise.compute_variances(errors)
        weights = present * information * compute_rejection_weights(errors, noise)
        magnitudes = jnp.where(weights > 0, jnp.abs(errors.residuals) * jnp.sqrt(information), 0)
        weights, magnitudes = prevent_fusion((weights, magnitudes))
        trend_weights = weights / noise.factors**2
        count, total_weight, *totals = reduce_together(
            sums=[weights, trend_weights, trend_weights * predictions, trend_weights * magnitudes]
        )
        centered, mean = predictions - totals[0] / total_weight, totals[1] / total_weight
        slope = _fit_trend(centered, magnitudes - mean, trend_weights, count)
        slope, mean_scale = MEAN_DEVIATION_TO_SIGMA * slope, MEAN_DEVIATION_TO_SIGMA * mean
        # If the scale is at its floor, a row's trend must exceed that floor to count.
        trend = mean_scale + slope * centered
        factors = jnp.fmax(trend / jnp.fmax(mean_scale, min_scale), 1)
        variance = compute_sum(weights * (magnitudes / factors) ** 2) / count
        scale = jnp.fmax(correct_small_sample(jnp.sqrt(variance), count), min_scale)
        changes = jnp.abs(scale * factors / (noise.scale * noise.factors) - 1)
        max_factor, change = reduce_together(
            maxima=[jnp.where(weights > 1 / 2, factors, 1), changes]
        )
        return NoiseModel(scale, factors, max_factor, slope), ~(change > SCALE_RTOL)

    initial = initial._replace(scale=jnp.fmax(initial.scale, min_scale))
    return iterate(update_noise, initial, MAX_NOISE_STEPS)[0]


def _fit_trend(predictions: Array, magnitudes: Array, weights: Array, count: Array) -> Array:
    """The shrunk slope of `magnitudes` on `predictions`, which both have a weighted mean of 0."""
    weighted = weights * predictions
    variance, covariance, magnitude_variance = reduce_together(
        sums=[weighted * predictions, weighted * magnitudes, weights * magnitudes**2]
    )
    slope = covariance / variance
    squared_correlation = slope * covariance / magnitude_variance
    squared_t = count * squared_correlation / (1 - squared_correlation)
    is_significant = squared_t > TREND_STANDARD_ERRORS**2
    return jnp.where(is_significant, slope * (1 - TREND_STANDARD_ERRORS**2 / squared_t), 0)
