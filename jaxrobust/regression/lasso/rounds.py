"""The rounds of reweighting: robust ones on the screened rows, then the readmission of the rest."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.iteration import iterate
from jaxrobust._kernels.dispatch import compute_sum, reduce_together
from jaxrobust.regression.lasso.held_out import HeldOutErrors
from jaxrobust.regression.lasso.sweep import RelaxedLassoFit
from jaxrobust.regression.lasso.weights import (
    REJECTION_CUTOFF,
    NoiseModel,
    build_constant_noise,
    compute_rejection_weights,
    compute_robust_weights,
    correct_small_sample,
    estimate_noise,
    estimate_robust_scale,
)
from jaxrobust.regression.problem import compute_rounding_error
from jaxrobust.regression.resolution import estimate_resolution

# The robust rounds continue while each multiplies the scale by at most this ratio. A decrease of
# 5% is about the standard error of the scale at n = 300.
MAX_SCALE_RATIO = 0.95
# A third of outliers raises the robust scale by a factor of 1.8. Readmission starts from this
# fraction of it, so that its scale grows to that of the inliers, and does not start beyond a gap.
INITIAL_SCALE_FRACTION = 0.6
# The scale is at least this fraction of a tied response's resolution. A row one level from the fit
# then has full weight, and an exact fit rejects a row that is two levels from it.
RESOLUTION_FRACTION = 0.5
# The rounds end when new weights would move the fit by less than this many standard errors.
MAX_FIT_CHANGE = 0.5
# A weight whose change has reversed this many times is frozen, which ends any cycle.
MAX_REVERSALS = 3
# If the screen excluded more than this fraction of the rows, they may hold a cluster.
MIN_CLUSTER_FRACTION = 0.03
# A cluster is tested as if it had this many rows, which allows for a model that is not exact.
EFFECTIVE_CLUSTER_SIZE = 4


class Solver(Protocol):
    """The fit of a round. Each has the attributes `beta`, and `errors`, its `HeldOutErrors`."""

    def build_initial_fit(self) -> Any:
        """Zeros in the shapes of a fit."""
        ...

    def fit_weights(self, weights: Array, last: Any, is_preliminary: Array) -> Any:
        """The fit after `last`, which may be approximate if it `is_preliminary`."""
        ...

    def finish_fit(self, weights: Array, fit: Any) -> tuple[RelaxedLassoFit, Array, Array]:
        """The Lasso of the last round, and the `columns` and `transform` of `detect_mixture`."""
        ...


class _Admission(NamedTuple):
    """What limits the next rejection weights.

    The rows of a cluster predict one another, so that once a few are admitted, all pass the test
    of their own residuals. So the rows that the screen excluded wait for one fit without them.
    Each is rejected for good if its held-out prediction later moves too far from that fit's.

    Attributes:
        is_eligible: The rows that may be readmitted.
        is_waiting: Whether the excluded rows wait for that fit.
        reference_residuals: Its held-out residuals.
        max_shifts: How far they may move.
        directions: The sign of the last change of each weight.
        reversal_counts: How often that sign has changed.
    """

    is_eligible: Array
    is_waiting: Array
    reference_residuals: Array
    max_shifts: Array
    directions: Array
    reversal_counts: Array


class RoundState(NamedTuple):
    """The state after a round.

    Attributes:
        fit: The round's fit.
        weights: The weights from which `fit` was computed.
        next_weights: The weights for the next round.
        noise: The noise that gave `next_weights`.
        resolution: That of a tied response, or 0.
        is_readmitting: Whether `next_weights` are rejection weights, and not bisquare weights.
        admission: What limits the rejection weights.
    """

    fit: Any
    weights: Array
    next_weights: Array
    noise: NoiseModel
    resolution: Array
    is_readmitting: Array
    admission: _Admission

    @property
    def min_scale(self) -> Array:
        """The noise that rounding can cause, in the arithmetic or in a tied response."""
        rounding_error = compute_rounding_error(self.fit.beta)
        return jnp.maximum(RESOLUTION_FRACTION * self.resolution, rounding_error)


def run_rounds(
    solver: Solver,
    y: Array,
    present: Array,
    row_mask: Array,
    weights: Array,
    scale: Array,
    max_steps: int | Array,
) -> tuple[RoundState, Array, Array]:
    """Alternate between a fit and the weights that its held-out errors give, until they agree.

    Args:
        solver: Computes the fits.
        y: The response.
        present: The rows that are not missing.
        row_mask: The rows of the robust rounds.
        weights: The bisquare weights of the first round.
        scale: The robust scale that the first round must reduce, for a second robust round to run.
        max_steps: The maximum number of rounds.

    Returns:
        The last state, the number of rounds, and whether the weights have settled.
    """

    def run_round(last: RoundState) -> tuple[RoundState, Array]:
        fit = solver.fit_weights(last.next_weights, last.fit, ~last.is_readmitting)
        state = last._replace(fit=fit, weights=last.next_weights)
        state = lax.cond(last.is_readmitting, lambda state: state, reweight_robustly, state)
        state = lax.cond(
            state.is_readmitting, readmit_rows, lambda state, _: state, state, last.is_readmitting
        )
        return state, last.is_readmitting & (_compute_fit_change(state) <= MAX_FIT_CHANGE)

    def reweight_robustly(state: RoundState) -> RoundState:
        errors = state.fit.errors
        scale = estimate_robust_scale(errors.residuals, row_mask, state.fit.beta)
        scale = correct_small_sample(scale, compute_sum(row_mask / (1 + errors.variances)))
        is_last = ~(scale <= MAX_SCALE_RATIO * state.noise.scale)
        is_inlier = row_mask & (jnp.abs(errors.residuals) <= REJECTION_CUTOFF * scale)
        resolution = lax.cond(
            is_last,
            estimate_resolution,
            lambda *_: state.resolution,
            y,
            present,
            is_inlier,
            errors.fitted_residuals,
        )
        return state._replace(
            next_weights=row_mask * compute_robust_weights(errors.residuals, scale),
            noise=state.noise._replace(
                scale=jnp.where(is_last, INITIAL_SCALE_FRACTION * scale, scale)
            ),
            resolution=resolution,
            is_readmitting=is_last,
        )

    def readmit_rows(state: RoundState, has_readmitted: Array) -> RoundState:
        errors, admission = state.fit.errors, state.admission
        noise = estimate_noise(errors, y, admission.is_eligible, state.noise, state.min_scale)
        is_reference = admission.is_waiting & has_readmitted
        is_shifted = _detect_shifts(errors, noise, admission, row_mask * state.weights)
        is_eligible = row_mask | (present & is_reference) | (admission.is_eligible & ~is_shifted)
        weights = compute_rejection_weights(errors, noise)
        is_frozen = admission.reversal_counts >= MAX_REVERSALS
        weights = is_eligible * jnp.where(is_frozen, state.weights, weights)
        # The change from the bisquare weights is not the first half of a reversal.
        directions = has_readmitted * jnp.sign(weights - state.weights)
        variances = noise.compute_variances(errors, 1 / EFFECTIVE_CLUSTER_SIZE)
        max_shifts = REJECTION_CUTOFF * noise.scale * jnp.sqrt(variances)
        admission = _Admission(
            is_eligible=is_eligible,
            is_waiting=admission.is_waiting & ~has_readmitted,
            reference_residuals=jnp.where(
                is_reference, errors.residuals, admission.reference_residuals
            ),
            max_shifts=jnp.where(is_reference, max_shifts, admission.max_shifts),
            directions=jnp.where(directions == 0, admission.directions, directions),
            reversal_counts=admission.reversal_counts + (directions * admission.directions < 0),
        )
        return state._replace(next_weights=weights, noise=noise, admission=admission)

    zeros = jnp.zeros_like(y)
    kept_count, count = reduce_together(sums=[row_mask, present])
    is_waiting = kept_count < (1 - MIN_CLUSTER_FRACTION) * count
    initial_state = RoundState(
        fit=solver.build_initial_fit(),
        weights=weights,
        next_weights=weights,
        noise=build_constant_noise(scale, len(y)),
        resolution=jnp.zeros_like(scale),
        is_readmitting=jnp.array(False),
        admission=_Admission(
            row_mask | (present & ~is_waiting), is_waiting, zeros, zeros + jnp.inf, zeros, zeros
        ),
    )
    return iterate(run_round, initial_state, max_steps)


def _detect_shifts(
    errors: HeldOutErrors, noise: NoiseModel, admission: _Admission, weights: Array
) -> Array:
    """The rows whose prediction differs from the reference's by more than the errors of the two.

    There are none unless the reference predicts the rows of `weights` significantly better.
    """
    squared_errors = (REJECTION_CUTOFF * noise.scale * noise.factors) ** 2 * errors.variances
    shifts = errors.residuals - admission.reference_residuals
    increases = shifts * (errors.residuals + admission.reference_residuals) / noise.factors**2
    is_harmful = compute_sum(weights * increases) > (REJECTION_CUTOFF * noise.scale) ** 2
    return is_harmful & (shifts**2 > admission.max_shifts**2 + squared_errors)


def _compute_fit_change(state: RoundState) -> Array:
    """How many standard errors the next weights move the fit, for residuals at the cutoff."""
    variances, larger = state.fit.errors.variances, jnp.maximum(state.weights, state.next_weights)
    terms = jnp.where(larger > 0, variances / (larger * (1 + larger * variances)), 0)
    changes = state.next_weights - state.weights
    return REJECTION_CUTOFF * jnp.sqrt(compute_sum(changes**2 * terms))
