"""A screen for high-leverage rows, whose residuals can be small even if they are outliers.

It takes `z`, the columns of x minus their medians and divided by their robust scales.
"""

import math

import jax.numpy as jnp
from jax import Array

from jaxrobust._core.iteration import iterate
from jaxrobust.regression.normal_equations import (
    count_rows,
    get_collinearity_tolerance,
    invert_gram,
)

# The probability that the screen excludes any row of a Gaussian design.
FALSE_POSITIVE_RATE = 0.05
MAX_BACON_STEPS = 10
# An entry of z is tied with the column's scale if its magnitude is within this of 1.
TIE_TOLERANCE = 1e-6


def find_high_leverage_rows(z: Array, present: Array) -> Array:
    """The rows whose Mahalanobis distances are outlying, by the BACON algorithm.

    The set of rows starts as the half of the rows nearest to the median. Each step adds the rows
    whose distance from it is below a chi-squared quantile, times BACON's small-sample factor. That
    factor requires n > 3p + 1, so in a smaller sample no row is outlying.

    References:
        Billor, Hadi and Velleman (2000), *BACON: blocked adaptive computationally efficient
        outlier nominators*.
    """
    n, p = count_rows(present, z.dtype), z.shape[1]
    # The asymptotic normal quantile, in the Wilson-Hilferty approximation to the chi-squared one.
    log_term = 2 * jnp.log(n / FALSE_POSITIVE_RATE)
    normal_quantile = jnp.sqrt(log_term - jnp.log(2 * math.pi * log_term))
    quantile = p * (1 - 2 / (9 * p) + normal_quantile * (2 / (9 * p)) ** 0.5) ** 3
    threshold = quantile * (1 + (p + 1) / (n - p) + 2 / (n - 1 - 3 * p)) ** 2
    threshold = jnp.where(n > 3 * p + 1, threshold, jnp.inf)
    ridge = jnp.diag(compute_tied_fractions(z, present))
    # No column is dropped as collinear, so a row that breaks a collinearity is outlying.
    inflation = 1 + 2 * get_collinearity_tolerance(z.dtype) * jnp.eye(p, dtype=z.dtype)

    def extend_mask(state: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        row_mask, count = state
        weights = row_mask / count
        centered = z - weights @ z
        inverse, _ = invert_gram(inflation * ((centered.T * weights) @ centered) + ridge)
        is_near = jnp.sum(centered @ inverse * centered, axis=1) <= threshold
        extended = row_mask | (present & is_near)
        new_count = count_rows(extended, z.dtype)
        return (extended, new_count), new_count == count

    squared_norms = jnp.where(present, jnp.sum(z * z, axis=1), jnp.nan)
    nearest_half = squared_norms <= jnp.sort(squared_norms, stable=False)[n.astype(int) // 2]
    initial_state = nearest_half, count_rows(nearest_half, z.dtype)
    return present & ~iterate(extend_mask, initial_state, MAX_BACON_STEPS)[0][0]


def compute_tied_fractions(z: Array, present: Array) -> Array:
    """The fraction of each column of `z` that equals 0, 1 or -1. It is 1 for a 0/1 column.

    The screen adds it to the column's variance, so that a rare category is not outlying.
    """
    is_tied = (z == 0) | (jnp.abs(jnp.abs(z) - 1) < TIE_TOLERANCE)
    return count_rows(is_tied.T & present, z.dtype) / count_rows(present, z.dtype)
