"""Tests for data that no single linear model describes."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.iteration import iterate
from jaxrobust._kernels.dispatch import compute_sum, reduce_together, select_at_maximum
from jaxrobust.regression.lasso.held_out import HeldOutErrors

# If this fraction of the rows is rejected, either group could be the outliers.
MIN_BREAKDOWN_FRACTION = 3 / 8
# Gaussian noise has 4% of its values within this many standard deviations of its median.
SPIKE_RADIUS = 0.05
# Far more than that fraction, and than the count that chance gives a small sample.
MIN_SPIKE_FRACTION, MIN_SPIKE_COUNT = 1 / 4, 10
# Two planes explain a mixture if they leave less than this fraction of the residual variance. They
# leave 0.36 of Gaussian noise, 0.25 of uniform noise, and 0.1 of two groups 6 deviations apart.
MAX_UNEXPLAINED_FRACTION = 0.1
# The search ends with a step that leaves more than this fraction of the unexplained variance.
MIN_STALLED_RATIO, MAX_MIXTURE_STEPS = 0.98, 16


def detect_breakdown(
    y: Array, residuals: Array, row_mask: Array, weights: Array, scale: Array
) -> Array:
    """Whether the rows that the fit describes are not clearly the inliers.

    Either it rejects nearly half of the rows, or it explains little, and its noise is so much wider
    than a large group of responses that it must be the scatter of the outliers.

    Args:
        y: The response, minus its median.
        residuals: The residuals of the fit.
        row_mask: The rows that passed the screen on x.
        weights: The weights of the fit.
        scale: The standard deviation of the noise.
    """
    # Rows tied at the median are no evidence, since a count or a zero-inflated amount has many.
    is_spike = (y != 0) & (jnp.abs(y) < SPIKE_RADIUS * scale)
    count, rejected_count, spike_count, excess = reduce_together(
        sums=[
            row_mask,
            row_mask & (weights < 1 / 2),
            row_mask & is_spike,
            weights * (residuals**2 - y**2 / 2),
        ]
    )
    has_spike = spike_count >= jnp.maximum(MIN_SPIKE_FRACTION * count, MIN_SPIKE_COUNT)
    explains_little = excess > 0
    return (has_spike & explains_little) | (rejected_count >= MIN_BREAKDOWN_FRACTION * count)


def detect_mixture(
    columns: Array, transform: Array, errors: HeldOutErrors, weights: Array, min_scale: Array
) -> Array:
    """Whether the fit lies between two planes, each of which describes about half of the rows.

    The residuals are then +-(delta @ columns). The search for delta alternates between the signs
    and least squares. It starts from parallel planes, and from two that part at the largest
    residual.

    Args:
        columns: The fit's columns, as a table.
        transform: A matrix whose product with `columns` is orthonormal under `weights`.
        errors: The errors of the fit.
        weights: The weights of the fit.
        min_scale: The noise that no model can explain, such as the rounding of a tied response.
    """
    magnitudes = jnp.where(weights > 0, jnp.abs(errors.fitted_residuals), 0)
    squares = weights * magnitudes**2

    def run_step(state: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        coordinates = transform @ (columns @ (jnp.sign(state[0]) * weights * magnitudes))
        half_gaps = coordinates @ transform @ columns
        gap_errors = jnp.where(weights > 0, magnitudes - jnp.abs(half_gaps), 0)
        unexplained = compute_sum(weights * (gap_errors**2 + min_scale**2))
        return (half_gaps, unexplained), ~(unexplained < MIN_STALLED_RATIO * state[1])

    def search_planes(start: Array) -> Array:
        return iterate(run_step, (start, min_scale + jnp.inf), MAX_MIXTURE_STEPS)[0][1]

    largest, index = select_at_maximum(squares)
    starts = jnp.stack([jnp.ones_like(weights), jnp.arange(len(weights)) == index])
    unexplained = jnp.minimum(*lax.map(search_planes, starts))
    leverages = weights * errors.variances / (1 + weights * errors.variances)
    rank, rss, fourth_powers = reduce_together(sums=[leverages, squares, (squares / largest) ** 2])
    # Two planes with k coefficients each can pass through the 2 k largest residuals.
    effective_count = (rss / largest) ** 2 / fourth_powers
    return unexplained < MAX_UNEXPLAINED_FRACTION * (1 - 2 * (rank + 1) / effective_count) * rss
