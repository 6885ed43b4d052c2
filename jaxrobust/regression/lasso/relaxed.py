"""The relaxed Lasso on weighted rows, with an unpenalised intercept.

References:
    Meinshausen (2007), *Relaxed Lasso*.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrobust._kernels.dispatch import compute_sum, reduce_together
from jaxrobust.regression.lasso.least_squares import RIDGE_EPSILONS
from jaxrobust.regression.lasso.path import LassoProblem
from jaxrobust.regression.lasso.sweep import RelaxedLassoFit, compute_criterion, select_relaxed_fit
from jaxrobust.regression.lasso.table import mask_slopes


class CenteredTable(NamedTuple):
    """A table, with the weighted regression of each column on the intercept's.

    Attributes:
        table: The table.
        root_weights: The root of each row's fraction of the weight.
        mean: The coefficient of each column.
        deviation: The weighted root mean square of its residuals.
        sample_size: The effective number of rows.
    """

    table: Array
    root_weights: Array
    mean: Array
    deviation: Array
    sample_size: Array


def center_table(table: Array, weights: Array, is_factor: bool = False) -> CenteredTable:
    """Center `table`, which if it `is_factor` holds the R factor of the weighted rows."""
    total_weight, squared_norm = reduce_together(sums=[weights, weights**2])
    fractions = (jnp.ones_like(table[0]) if is_factor else weights) / total_weight
    products = table @ (fractions * table[0])
    # If no intercept is fitted, the first column is 0, or holds only a ridge.
    mean = jnp.where(products[0] > jnp.finfo(table.dtype).eps, products / products[0], 0)
    deviation = jnp.sqrt((table - mean[:, None] * table[0]) ** 2 @ fractions)
    sample_size = total_weight**2 / squared_norm
    return CenteredTable(table, jnp.sqrt(fractions), mean, deviation, sample_size)


def fit_relaxed_lasso(
    centered: CenteredTable,
    offsets: Array,
    min_inverse_units: Array | float,
    is_preliminary: Array | bool,
    is_factor: bool = False,
) -> tuple[RelaxedLassoFit, Array]:
    """The relaxed Lasso with the smallest generalised cross-validation error.

    The columns of x are penalised in units of their weighted standard deviation. The result's `lam`
    is for the loss sum w r^2 / sum w, and its df include the intercept's.

    Args:
        centered: The data.
        offsets: The magnitude of what was subtracted from each column, which had rounding error.
        min_inverse_units: For each column, a lower bound on 1 over the unit of its penalty.
        is_preliminary: Whether to search less of the path.
        is_factor: Whether `centered` is from an R factor. The search then continues until it has a
            fit that is as good as least squares on all columns.

    Returns:
        The fit, and 1 over the unit of each column of x, which is 0 for a constant column.
    """
    table, root_weights, mean, deviation, sample_size = centered
    p, eps, has_intercept = len(mean) - 2, jnp.finfo(mean.dtype).eps, mean[0] != 0
    # The rounding errors of the data's own digits, and of the arithmetic since.
    rounding_errors = eps * (offsets + 2 * RIDGE_EPSILONS * (jnp.abs(mean) + deviation))
    inverse_units = jnp.maximum(1 / deviation, min_inverse_units)
    inverse_units = jnp.where(deviation > rounding_errors, inverse_units, 0)
    y = root_weights * (table[-1] - mean[-1] * table[0]) * inverse_units[-1]
    inverse_units = jnp.where(mask_slopes(table), inverse_units, 0)
    lasso = LassoProblem(
        table,
        root_weights,
        mean,
        inverse_units,
        deviation * inverse_units,
        y,
        rounding_errors * inverse_units,
    )
    sample_size -= has_intercept
    max_criterion = compute_criterion(y[-1] ** 2, sample_size - p) if is_factor else np.inf
    fit = select_relaxed_fit(lasso, p, sample_size, max_criterion, is_preliminary)

    # In an exact fit, the coefficients of the columns that it does not need are rounding error.
    slopes = fit.beta * inverse_units
    slopes = jnp.where(jnp.abs(slopes) * deviation > eps**0.75, slopes * deviation[-1], 0)
    fit = fit._replace(
        beta=jnp.append(mean[-1] - compute_sum(slopes * mean), slopes[1:-1]),
        # The path's loss is half the mean squared residual.
        lam=2 * fit.lam * deviation[-1],
        degrees_of_freedom=fit.degrees_of_freedom + has_intercept,
    )
    return fit, inverse_units
