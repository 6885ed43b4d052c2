"""The rounds of a wide design: a relaxed Lasso each, checked by least squares on its support."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrobust._core.iteration import iterate
from jaxrobust._kernels.dispatch import compute_sum
from jaxrobust.regression.lasso.held_out import HeldOutErrors, compute_held_out_variances
from jaxrobust.regression.lasso.least_squares import factorize_table, solve_factor
from jaxrobust.regression.lasso.relaxed import CenteredTable, center_table, fit_relaxed_lasso
from jaxrobust.regression.lasso.support import SparseFit, analyze_support
from jaxrobust.regression.lasso.sweep import RelaxedLassoFit
from jaxrobust.regression.lasso.table import mask_slopes

# With fewer rows per column than this, the leverages of all columns are mostly noise. With more
# columns than the second value, they cost more than the Lasso.
MIN_ROWS_PER_LEVERAGE_COLUMN, MAX_LEVERAGE_COLUMNS = 1.25, 256
# The check has one column per this many rows, and to bound its cost, at most the second value.
ROWS_PER_SUPPORT_COLUMN, MAX_SUPPORT_COLUMNS = 3, 64
# A column varies mostly in the other rows if its weighted mean square is below this fraction of
# that of all rows.
MIN_WEIGHTED_FRACTION = 1 / 4
# Rows that are far out in more columns than this single out none of them.
MAX_UNWEIGHTED_COLUMNS = 16
# The tied fraction of a 0/1 column is 1, up to rounding.
MIN_INDICATOR_TIED_FRACTION = 0.99
MAX_LASSO_REPEATS = 8


class SparseSolver(NamedTuple):
    """The `Solver` of a design that has few rows for each column."""

    table: Array
    offsets: Array
    tied_fractions: Array

    def build_initial_fit(self) -> SparseFit:
        (m, n), dtype = self.table.shape, self.table.dtype
        size = min(m - 1, n // ROWS_PER_SUPPORT_COLUMN + 1, MAX_SUPPORT_COLUMNS)
        zero, zeros, false = jnp.zeros((), dtype), jnp.zeros(n, dtype), jnp.array(False)
        return SparseFit(
            lasso=RelaxedLassoFit(jnp.zeros(m - 1, dtype), zero, zero, zero, false),
            errors=HeldOutErrors(zeros, zeros, zeros),
            support=jnp.zeros((size + 1, n), dtype),
            transform=jnp.zeros((size, size + 1), dtype),
            min_inverse_units=jnp.zeros(m, dtype),
            has_missed=false,
        )

    def fit_weights(self, weights: Array, last: SparseFit, is_preliminary: Array) -> SparseFit:
        """Repeat the Lasso while it misses a column that is significant, given its support.

        It reaches a column that is nearly collinear with its support, or whose deviation a few far
        rows inflate, only after many columns of noise. So after a miss, each significant column is
        penalised in units of the deviation that the others leave it, as if they were orthogonal.
        """
        centered = center_table(self.table, weights)
        priorities = self._rank_unselected_columns(centered)

        def run_lasso(last: SparseFit) -> tuple[SparseFit, Array]:
            min_inverse_units = last.has_missed * last.min_inverse_units
            lasso, inverse_units = fit_relaxed_lasso(
                centered, self.offsets, min_inverse_units, is_preliminary
            )
            return analyze_support(self.table, weights, lasso, inverse_units, priorities, last)

        fit = iterate(run_lasso, last, MAX_LASSO_REPEATS)[0]
        n, p = len(weights), len(self.offsets) - 2
        if n <= MIN_ROWS_PER_LEVERAGE_COLUMN * p or p > MAX_LEVERAGE_COLUMNS:
            return fit
        excess_variances = _compute_excess_variances(self.table, weights)
        variances = jnp.maximum(fit.errors.variances, excess_variances)
        return fit._replace(errors=fit.errors._replace(variances=variances))

    def finish_fit(self, weights: Array, fit: SparseFit) -> tuple[RelaxedLassoFit, Array, Array]:
        return fit.lasso, fit.support, fit.transform

    def _rank_unselected_columns(self, centered: CenteredTable) -> Array:
        """Priorities for the columns that the rejected rows may need, although no other row does.

        Those are the columns that vary mostly in the rejected rows, and the 0/1 columns, which
        together set apart a category that has no indicator.
        """
        mean_squares = compute_sum(self.table**2) / self.table.shape[1]
        fractions = (centered.mean**2 + centered.deviation**2) / mean_squares
        is_unweighted = fractions < MIN_WEIGHTED_FRACTION
        is_unweighted &= compute_sum(is_unweighted) <= MAX_UNWEIGHTED_COLUMNS
        priorities = jnp.where(is_unweighted, 1 / 2 - fractions, 0)
        is_indicator = jnp.pad(self.tied_fractions > MIN_INDICATOR_TIED_FRACTION, 1)
        priorities = jnp.where(is_indicator, priorities + 1 / 4, priorities)
        return jnp.where(mask_slopes(self.table), priorities, 0)


def _compute_excess_variances(table: Array, weights: Array) -> Array:
    """The held-out variances of least squares on all columns, relative to that of a typical row.

    They are large for a row that only many columns together set apart, such as one in the category
    that has no indicator. They are 0 if the weighted rows are too few.
    """
    factor, _ = factorize_table(table, weights, weights)
    variances = compute_held_out_variances(solve_factor(table, factor).leverages, weights)
    rows_per_column = compute_sum(weights) / (len(table) - 1)
    excess = (1 + variances) * (1 - 1 / rows_per_column) - 1
    return jnp.where(rows_per_column > MIN_ROWS_PER_LEVERAGE_COLUMN, excess, 0)
