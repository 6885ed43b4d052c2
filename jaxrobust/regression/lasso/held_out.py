"""Each row's residual from the fit without that row, and the variance of that prediction.

An outlier cannot reduce its held-out residual by being fitted. A row that the others cannot
predict, such as one far out in x or in a category of its own, has a large variance.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrobust._kernels.dispatch import compute_sum
from jaxrobust.regression.normal_equations import compute_held_out_factors
from jaxrobust.regression.problem import ROUNDING_EPSILONS


class HeldOutErrors(NamedTuple):
    """One entry per row.

    Attributes:
        residuals: The residual from the fit with this row's weight set to 0.
        variances: The variance of that fit's prediction, divided by the noise variance.
        fitted_residuals: The residual from the fit itself.
    """

    residuals: Array
    variances: Array
    fitted_residuals: Array


def compute_residuals(table: Array, beta: Array) -> Array:
    """The residuals of the last column, less their rounding error, which holding out amplifies."""
    residuals = jnp.append(-beta, 1) @ table
    magnitudes = compute_sum(jnp.abs(jnp.append(beta, 0)[:, None] * table), axis=0)
    rounding_errors = ROUNDING_EPSILONS * jnp.finfo(table.dtype).eps * magnitudes
    return residuals - jnp.clip(residuals, -rounding_errors, rounding_errors)


def compute_held_out_variances(leverages: Array, weights: Array) -> Array:
    """`HeldOutErrors.variances` of weighted least squares."""
    return leverages * compute_held_out_factors(weights * leverages)
