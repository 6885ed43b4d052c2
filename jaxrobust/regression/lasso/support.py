"""Least squares on the support of a Lasso, which gives its held-out errors and finds its misses."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrobust._kernels.dispatch import compute_sum, prevent_fusion, reduce_together
from jaxrobust.regression.lasso.held_out import (
    HeldOutErrors,
    compute_held_out_variances,
    compute_residuals,
)
from jaxrobust.regression.lasso.least_squares import (
    compute_squared_ridges,
    factorize_by_qr,
    select_columns,
    solve_factor,
)
from jaxrobust.regression.lasso.sweep import RelaxedLassoFit
from jaxrobust.regression.lasso.table import mask_slopes
from jaxrobust.regression.normal_equations import compute_held_out_factors
from jaxrobust.regression.problem import compute_rounding_error

# A bound on the probability that any column of noise is significant.
FALSE_POSITIVE_RATE = 0.01
# A miss calls for another Lasso only if it divides the column's unit by more than this.
MIN_UNIT_CHANGE = 1.5


class SparseFit(NamedTuple):
    """A relaxed Lasso, with approximate held-out errors.

    Attributes:
        lasso: The fit.
        errors: Its held-out errors.
        support: A table of the columns of the least-squares fit.
        transform: That of the `LeastSquaresFit` of `support`.
        min_inverse_units: For each column that has been significant, 1 over its reduced unit.
        has_missed: Whether a fit has missed a significant column, so that those units apply.
    """

    lasso: RelaxedLassoFit
    errors: HeldOutErrors
    support: Array
    transform: Array
    min_inverse_units: Array
    has_missed: Array

    @property
    def beta(self) -> Array:
        return self.lasso.beta


def analyze_support(
    table: Array,
    weights: Array,
    lasso: RelaxedLassoFit,
    inverse_units: Array,
    priorities: Array,
    last: SparseFit,
) -> tuple[SparseFit, Array]:
    """The `SparseFit` of `lasso`, and whether another Lasso would be no better.

    Args:
        table: The data.
        weights: The weight of each row.
        lasso: The fit.
        inverse_units: 1 over the unit in which it penalised each column.
        priorities: Below 1, and positive for the unselected columns that may fill up the support.
        last: The fit before it.
    """
    beta = jnp.append(lasso.beta, 0)
    is_selected = beta != 0
    # Columns that have been significant come first, then the selected ones, then the others.
    strengths = jnp.where(is_selected, 1 + jnp.tanh(jnp.abs(beta) / inverse_units), priorities)
    strengths = (strengths + 2 * (last.min_inverse_units > 0)).at[0].set(jnp.inf)
    support, columns, strengths = select_columns(table, strengths, len(last.transform))
    fit = solve_factor(support, factorize_by_qr(support, weights))
    basis = fit.transform @ support
    fitted_leverages = compute_sum(jnp.where(strengths[:, None] >= 1, basis**2, 0), axis=0)
    total_weight, fitted_rank, rank = reduce_together(
        sums=[weights, weights * fitted_leverages, weights * fit.leverages]
    )

    # Each column's part that the support leaves, and its coefficient, given the other columns.
    coordinates = table @ (weights * basis).T
    remainders = prevent_fusion(table - coordinates @ basis)
    squares = prevent_fusion(remainders**2)
    squared_norms = squares @ weights
    squared_norms += compute_squared_ridges(squared_norms + compute_sum(coordinates**2))
    coef = (remainders @ (weights * remainders[-1])) / squared_norms
    # The search for a column costs about as many degrees of freedom as its coefficient.
    variance = squared_norms[-1] / jnp.maximum(total_weight - rank - fitted_rank, 1)
    variance = jnp.maximum(variance, compute_rounding_error(lasso.beta) ** 2)
    is_slope = mask_slopes(table)
    # A row's variance also allows for the one further column that raises it most.
    leverages = fit.leverages + (squares * (is_slope / squared_norms)[:, None]).max(axis=0)

    beta_variances = compute_sum(fit.transform[:, :-1] ** 2, axis=0)
    coef = coef.at[columns].set(fit.beta, mode="drop")
    squared_norms = squared_norms.at[columns].set(1 / beta_variances, mode="drop")
    threshold = 2 * math.log(is_slope.sum() / FALSE_POSITIVE_RATE)
    is_significant = (inverse_units > 0) & (coef**2 * squared_norms > threshold * variance)
    bounds = jnp.where(is_significant, jnp.sqrt(total_weight / squared_norms), 0)
    is_reduced = bounds > MIN_UNIT_CHANGE * last.has_missed * inverse_units
    is_missed = compute_sum(is_reduced & ~is_selected) > 0

    # The residuals are corrected as for least squares on the support, and the df beyond that are
    # spread evenly over the rows.
    other_leverage = (lasso.degrees_of_freedom - fitted_rank) / (total_weight - fitted_rank)
    other_leverage = jnp.where(other_leverage > 0, jnp.minimum(other_leverage, 1 / 2), 0)
    factors = compute_held_out_factors(weights * fitted_leverages) / (1 - weights * other_leverage)
    residuals = compute_residuals(table, lasso.beta)
    # The Lasso's shrinkage is an error of its prediction, which is large at a far row.
    biases = factors * (jnp.append(-lasso.beta, 1) @ coordinates @ basis)
    variances = compute_held_out_variances(leverages, weights) + biases**2 / variance
    return SparseFit(
        lasso=lasso,
        errors=HeldOutErrors(factors * residuals, variances, residuals),
        support=support,
        transform=fit.transform,
        min_inverse_units=jnp.maximum(last.min_inverse_units, bounds),
        has_missed=last.has_missed | is_missed,
    ), ~is_missed
