"""The rounds of a tall design: least squares on all columns, and one Lasso after the last."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._kernels.dispatch import compute_sum
from jaxrobust.regression.lasso.held_out import (
    HeldOutErrors,
    compute_held_out_variances,
    compute_residuals,
)
from jaxrobust.regression.lasso.least_squares import (
    factorize_table,
    refine_coefficients,
    solve_factor,
)
from jaxrobust.regression.lasso.relaxed import center_table, fit_relaxed_lasso
from jaxrobust.regression.lasso.sweep import RelaxedLassoFit


class _Factorization(NamedTuple):
    """A factorisation of the table under some weights, which may be those of an earlier round.

    Attributes:
        factor: The R factor.
        transform: That of a `LeastSquaresFit`.
        variances: The held-out variances, times the sum of those weights.
        is_cholesky: Whether it is Cholesky's, which leaves the coefficients to be solved for.
    """

    factor: Array
    transform: Array
    variances: Array
    is_cholesky: Array


class DenseFit(NamedTuple):
    """Least squares on all columns."""

    beta: Array
    errors: HeldOutErrors
    factorization: _Factorization


class DenseSolver(NamedTuple):
    """The `Solver` of a design that has several rows for each column."""

    table: Array
    offsets: Array
    row_mask: Array

    def build_initial_fit(self) -> DenseFit:
        (m, n), dtype = self.table.shape, self.table.dtype
        zeros, matrix = jnp.zeros(n, dtype), jnp.zeros((m, m), dtype)
        factorization = _Factorization(matrix, matrix[1:], zeros, jnp.array(False))
        return DenseFit(matrix[0, 1:], HeldOutErrors(zeros, zeros, zeros), factorization)

    def fit_weights(self, weights: Array, last: DenseFit, is_preliminary: Array) -> DenseFit:
        """The preliminary rounds share a factorisation of `row_mask`, unless it is ill-conditioned.

        Such a round costs O(np), and its variances are approximate. Those of the others are exact.
        """
        table = self.table

        def update_factorization() -> tuple[_Factorization, Array]:
            shared_weights = jnp.where(is_preliminary, self.row_mask, weights)
            factor, is_cholesky = factorize_table(table, weights, shared_weights)
            used_weights = jnp.where(is_cholesky, shared_weights, weights)
            fit = solve_factor(table, factor)
            variances = compute_held_out_variances(fit.leverages, used_weights)
            variances *= compute_sum(used_weights)
            return _Factorization(factor, fit.transform, variances, is_cholesky), fit.beta

        factorization, beta = lax.cond(
            is_preliminary & last.factorization.is_cholesky,
            lambda: (last.factorization, last.beta),
            update_factorization,
        )
        beta = lax.cond(
            factorization.is_cholesky,
            lambda: refine_coefficients(table, weights, factorization.transform, beta),
            lambda: beta,
        )
        residuals = compute_residuals(table, beta)
        variances = factorization.variances / compute_sum(weights)
        errors = HeldOutErrors(residuals * (1 + weights * variances), variances, residuals)
        return DenseFit(beta, errors, factorization)

    def finish_fit(self, weights: Array, fit: DenseFit) -> tuple[RelaxedLassoFit, Array, Array]:
        factor, residuals = fit.factorization.factor, fit.errors.fitted_residuals
        y = jnp.append(factor[:-1, :-1] @ fit.beta, jnp.sqrt(compute_sum(weights * residuals**2)))
        factor = jnp.where(fit.factorization.is_cholesky, factor.at[:, -1].set(y), factor)
        centered = center_table(factor.T, weights, is_factor=True)
        lasso, _ = fit_relaxed_lasso(centered, self.offsets, 0, False, is_factor=True)
        return lasso, self.table, fit.factorization.transform
