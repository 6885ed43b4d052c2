"""Trims the rows that are far from the median, by a choice among nested balls around it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._core import quantiles
from jaxrobust._core.missing import fill_missing_rows
from jaxrobust._core.standardization import compute_gaussian_max_bound
from jaxrobust._kernels.dispatch import compute_sum, reduce_together
from jaxrobust.mean.robust.mixtures import select_index
from jaxrobust.mean.robust.moments import ColumnMoments, compute_column_moments

# If the median distance from the center is this many times the lower quartile, scattered rows
# outnumber a tight group.
MAX_RADIUS_RATIO = 10
BALL_COUNT = 16
# Fewer rows than this count as this many for the largest radius, so that a small sample keeps a
# row at up to 10 median distances.
MIN_ROW_COUNT = 100


class NestedBalls(NamedTuple):
    """The rows by their distances from the median.

    Attributes:
        log_radius: Each row's log distance.
        masks: The rows in each ball, from the smallest to the largest.
        has_tight_minority: Whether a quarter of the rows are much nearer than most.
    """

    log_radius: Array
    masks: Array
    has_tight_minority: Array


def build_nested_balls(
    z: Array, noise_variance: Array, present: Array, count: Array
) -> NestedBalls:
    """The balls from one that holds all Gaussian rows to one that holds all but gross outliers."""
    radius = jnp.sqrt(compute_sum(z**2 + noise_variance))
    # Sorting one vector costs little, and compiles much faster than a selection.
    middle_index = (count.astype(jnp.int32) - 1) // 2
    sorted_radius = jnp.sort(fill_missing_rows(radius, present))
    quartile, median = sorted_radius[middle_index // 2], sorted_radius[middle_index]
    mad = jnp.sort(fill_missing_rows(jnp.abs(radius - median), present))[middle_index]
    # The radius of a Gaussian row has a variance near 1/2 or more.
    deviation = jnp.fmax(quantiles.MAD_TO_SIGMA * jnp.minimum(mad, median), 0.5**0.5)
    smallest = median + deviation * compute_gaussian_max_bound(count)
    # Beyond `largest`, a single row moves the mean by more than its standard error.
    largest = jnp.maximum(smallest, median * jnp.sqrt(jnp.maximum(count, MIN_ROW_COUNT)))
    radii = smallest * (largest / smallest) ** np.linspace(0, 1, BALL_COUNT, dtype=radius.dtype)
    # The offset removes the long tail that the logarithm has at the center.
    log_radius = jnp.log(radius + median / 2)
    return NestedBalls(log_radius, radius <= radii[:, None], median > MAX_RADIUS_RATIO * quartile)


def trim_far_rows(z: Array, kept: Array, ball_masks: Array) -> tuple[Array, ColumnMoments]:
    """Keep the smallest ball whose mean is within sampling error of the largest ball's.

    Scattered outliers cancel in the mean, so they are dropped. The tail of a skewed distribution
    moves the mean in one direction, so most of it is kept.

    Returns:
        The rows' weights, and the moments under them.
    """
    weights = kept * ball_masks
    moments = counts, means, variances = compute_column_moments(z, weights)
    squared_shift, mean_square = reduce_together(
        sums=[(means - means[-1]) ** 2, variances + means**2]
    )
    squares = counts * mean_square
    # Twice the variance of the rows dropped, and half that of the rows kept.
    tolerance = 2 * (squares[-1] - squares) + squares / 2
    index = lax.argmax(counts[-1] ** 2 * squared_shift <= tolerance, 0, jnp.int32)
    return jax.tree.map(lambda field: select_index(field, index, 0), (weights, moments))
