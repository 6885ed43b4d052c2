"""A robust sparse start, by hard thresholding pursuit.

Outliers can hide so much of the signal that no Lasso fit predicts better than the median, and then
no reweighting would begin. Least squares on a support of fixed size has no such threshold.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._core.permutations import hash_words
from jaxrobust._kernels.dispatch import compute_sum, reduce_together
from jaxrobust.regression.lasso.least_squares import factorize_by_qr, select_columns, solve_factor
from jaxrobust.regression.lasso.table import mask_slopes
from jaxrobust.regression.lasso.weights import compute_robust_weights, estimate_robust_scale
from jaxrobust.regression.normal_equations import compute_held_out_factors

# The support has one column per this many rows, which keeps the leverages small.
ROWS_PER_COLUMN = 8
# To bound the cost, it also has at most this fraction of the columns, within these two sizes.
MAX_SUPPORT_FRACTION, SUPPORT_SIZE_BOUNDS = 1 / 8, (16, 64)
# A column replaces one in the support if its estimated coefficient is at least 1 over this times
# as large. The steps take these values in turn: 3 leaves a local minimum, and 1 descends to one.
STEP_SIZES = (3, 2, 1)
# With fewer columns than rows, noise columns rarely displace the signal, and two cycles suffice.
MAX_WIDE_STEPS, MAX_NARROW_STEPS = 48, 6
# After two cycles, each step omits a pseudo-random row in this many from the gradient. Otherwise
# the pursuit can return to the same few supports.
OMISSION_PERIOD = 7
# Fitting noise alone does not reduce the scale to this fraction, so the signal has been found.
TARGET_SCALE_RATIO = 0.4
# The pursuit then ends with the first step that leaves more than this fraction of the scale.
MIN_STALLED_RATIO = 0.8


class _PursuitState(NamedTuple):
    """The last fit, and the weights of the best one so far."""

    step: Array
    beta: Array
    residuals: Array
    weights: Array
    best_weights: Array
    best_scale: Array
    is_stalled: Array


def find_sparse_start(
    table: Array, row_mask: Array, weights: Array, scale: Array
) -> tuple[Array, Array]:
    """The bisquare weights and the robust scale of the best fit that the pursuit visits.

    Args:
        table: The intercept's column, those of x, and y minus its median.
        row_mask: The rows to use.
        weights: The bisquare weights of y itself.
        scale: The robust scale of y itself.
    """
    n, p = table.shape[1], len(table) - 2
    max_size = int(np.clip(MAX_SUPPORT_FRACTION * (p + 1), *SUPPORT_SIZE_BOUNDS))
    support_size = min(n // ROWS_PER_COLUMN, max_size, p)
    if support_size == 0:
        return weights, scale
    # The columns are centered at their medians, if an intercept is fitted.
    deviation = jnp.sqrt(compute_sum(weights * table**2) / compute_sum(weights))
    is_candidate = mask_slopes(table) & (deviation > jnp.finfo(table.dtype).eps ** 0.5)

    def replace_support(state: _PursuitState) -> _PursuitState:
        words = hash_words(jnp.arange(n, dtype=jnp.uint32) + n * state.step)
        is_omitted = (state.step >= MAX_NARROW_STEPS) & (words % OMISSION_PERIOD == 0)
        used_weights = jnp.where(is_omitted, 0, state.weights)
        total_weight, total = reduce_together(sums=[used_weights, used_weights * state.residuals])
        residuals = state.residuals - total / total_weight * table[0]
        step_size = jnp.asarray(STEP_SIZES, table.dtype)[state.step % len(STEP_SIZES)]
        changes = step_size * (table @ (used_weights * residuals)) / (total_weight * deviation)
        strengths = jnp.where(is_candidate, jnp.abs(state.beta * deviation + changes), 0)
        support, columns, _ = select_columns(table, strengths.at[0].set(jnp.inf), support_size + 1)

        fit = solve_factor(support, factorize_by_qr(support, state.weights))
        residuals = jnp.append(-fit.beta, 1) @ support
        residuals *= compute_held_out_factors(state.weights * fit.leverages)
        new_scale = estimate_robust_scale(residuals, row_mask, fit.beta)
        new_weights = row_mask * compute_robust_weights(residuals, new_scale)
        is_found = state.best_scale < TARGET_SCALE_RATIO * scale
        return _PursuitState(
            step=state.step + 1,
            beta=jnp.zeros_like(deviation).at[columns].set(fit.beta, mode="drop"),
            residuals=residuals,
            weights=new_weights,
            best_weights=jnp.where(new_scale < state.best_scale, new_weights, state.best_weights),
            best_scale=jnp.fmin(new_scale, state.best_scale),
            is_stalled=is_found & (new_scale > MIN_STALLED_RATIO * state.best_scale),
        )

    max_steps = MAX_WIDE_STEPS if p >= n else MAX_NARROW_STEPS
    beta, y = jnp.zeros_like(deviation), table[-1]
    state = lax.while_loop(
        lambda state: ~state.is_stalled & (state.step < max_steps),
        replace_support,
        _PursuitState(jnp.uint32(0), beta, y, weights, weights, scale, jnp.array(False)),
    )
    return state.best_weights, state.best_scale
