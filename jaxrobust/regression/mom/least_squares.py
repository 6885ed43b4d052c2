"""Penalised least squares on a subset of the rows, by ADMM on their singular value decomposition.

The decomposition makes each step cheap for any rho, so that rho can adapt. The number of steps then
barely depends on how correlated the columns are.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.iteration import iterate
from jaxrobust._core.types import Scalar
from jaxrobust._kernels import dispatch
from jaxrobust.regression.mom.objective import Objective
from jaxrobust.regression.mom.preconditioning import find_resolved_directions

# rho adapts once in this many steps, by at most this factor.
STEPS_PER_RHO, MAX_RHO_FACTOR = 10, 3
# Each reversal multiplies the logarithm of that factor by this, so that rho cannot cycle.
REVERSAL_DAMPING = 0.7
# The solver stops at this relative change, or at this many epsilons if that is larger.
TOLERANCE, TOLERANCE_EPSILONS = 1e-9, 100
# A fit that only has to rank the values of lam takes at most this many steps.
MAX_VALIDATION_STEPS = 300


class LeastSquares(NamedTuple):
    """The mean squared loss of some rows, as |singular_values * (basis @ t) - targets|^2."""

    singular_values: Array
    basis: Array
    targets: Array


class _ADMMState(NamedTuple):
    """The estimate, the scaled dual variable, rho, and its last proposed and largest change."""

    z: Array
    u: Array
    rho: Array
    log_factor: Array
    max_log_factor: Array


def decompose_rows(objective: Objective, is_used: Array) -> LeastSquares:
    """The loss of the rows `is_used`."""
    x, y = objective.problem.design, objective.problem.y
    # A row with a larger entry is scaled down, so that its rounding error does not hide the others.
    max_entry = jnp.finfo(x.dtype).eps ** -0.5
    factors = is_used / jnp.maximum(jnp.abs(x).max(axis=1) / max_entry, 1)
    factors /= jnp.sqrt(jnp.maximum(is_used.sum(), 1).astype(x.dtype))
    left, singular_values, basis = jnp.linalg.svd(factors[:, None] * x, full_matrices=False)
    is_resolved = find_resolved_directions(singular_values, basis * objective.rounding_errors)
    return LeastSquares(is_resolved * singular_values, basis, (factors * y) @ left)


def solve_least_squares(
    objective: Objective, loss: LeastSquares, lam: Scalar, start: Array, max_steps: int | Array
) -> tuple[Array, Array]:
    """The minimiser of `loss` plus lam times the penalty, and whether the solver has converged."""
    values, basis, targets = loss
    if objective.penalty is None:
        scores = jnp.where(values > 0, targets / values, 0)
        return dispatch.multiply_small_arrays(scores, basis), jnp.array(True)
    prox_steps = objective.compute_prox_steps(lam)
    eps = float(jnp.finfo(start.dtype).eps)
    tolerance = max(TOLERANCE, TOLERANCE_EPSILONS * eps)
    # The best constant rho for a quadratic. An adapted one stays near the range of the curvatures.
    max_value = jnp.where(values[0] > 0, values[0], 1)
    min_value = jnp.min(values, where=values > 0, initial=max_value)
    min_rho, max_rho = eps**0.5 * min_value**2, max_value**2

    def run_steps(state: _ADMMState) -> tuple[_ADMMState, Array]:
        rho = state.rho

        def run_step(_: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            z, u, _, _ = carry
            anchor = z - u
            residuals = targets - values * dispatch.multiply_small_arrays(basis, anchor)
            t = anchor + dispatch.multiply_small_arrays(
                values * residuals / (values**2 + rho), basis
            )
            updated = objective.apply_prox(t + u, prox_steps / (2 * rho))
            return updated, u + (t - updated), t - updated, updated - z

        z, u, gap, change = lax.fori_loop(
            0, STEPS_PER_RHO, run_step, (state.z, state.u, start, start)
        )
        z_norm, gap, change = jnp.linalg.norm(jnp.stack([z, gap, change]), axis=1) + eps**2
        # A larger rho closes the gap between t and z faster, and a smaller one moves z faster.
        log_factor = jnp.log(gap / change) / 2
        is_reversal = log_factor * state.log_factor < 0
        limit = state.max_log_factor * jnp.where(is_reversal, REVERSAL_DAMPING, 1).astype(z.dtype)
        adapted = jnp.clip(rho * jnp.exp(jnp.clip(log_factor, -limit, limit)), min_rho, max_rho)
        has_converged = gap + change <= tolerance * (1 + z_norm)
        return _ADMMState(z, u * (rho / adapted), adapted, log_factor, limit), has_converged

    zero = jnp.zeros((), start.dtype)
    initial_state = _ADMMState(
        start, jnp.zeros_like(start), min_value * max_value, zero, zero + math.log(MAX_RHO_FACTOR)
    )
    state, _, converged = iterate(run_steps, initial_state, max_steps // STEPS_PER_RHO)
    return state.z, converged


def solve_at_validated_lam(
    objective: Objective,
    is_kept: Array,
    folds: Array,
    num_folds: int,
    lams: Array,
    start: Array,
    max_steps: int | Array,
) -> tuple[Array, Array, Array]:
    """`solve_least_squares` on the rows `is_kept`, and the lam that cross-validation chose for it.

    The final fit is one more iteration of the loop over the folds, with no test rows and with each
    lam equal to the best, so that the solver is compiled once.
    """

    def fit_fold(fold: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        errors, is_final = state[0], fold == num_folds
        loss = decompose_rows(objective, is_kept & (folds != fold))
        num_steps = jnp.where(is_final, max_steps, MAX_VALIDATION_STEPS)
        points, converged = jax.vmap(
            lambda lam: solve_least_squares(objective, loss, lam, start, num_steps)
        )(jnp.where(is_final, lams[jnp.argmin(errors)], lams))
        squares = jax.vmap(objective.problem.compute_residuals)(points) ** 2
        errors += jnp.sum(squares, axis=1, where=is_kept & (folds == fold))
        return errors, points[0], converged[0]

    first_fold = 0 if len(lams) > 1 else num_folds
    errors, t, converged = lax.fori_loop(
        first_fold, num_folds + 1, fit_fold, (jnp.zeros_like(lams), start, jnp.array(False))
    )
    return t, converged, lams[jnp.argmin(errors)]
