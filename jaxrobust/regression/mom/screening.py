"""Which rows are consistent with a MOM fit, also in the directions that the fit leaves open.

To a median block, the rows of a rare dummy look like outliers. What distinguishes them is that the
other rows cannot predict them. So a row is rejected only if its residual exceeds the uncertainty of
that prediction, and the rows that no other row predicts are judged by their own majority.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxrobust._core import quantiles
from jaxrobust._core.iteration import iterate
from jaxrobust._core.partitions import PartitionSequence
from jaxrobust._core.vector_quantiles import compute_vector_quantile
from jaxrobust._kernels import dispatch
from jaxrobust.regression.mom.median_block import MAX_LOSS_RATIO, compute_median_of_means
from jaxrobust.regression.mom.objective import Objective, compute_resolution
from jaxrobust.regression.mom.preconditioning import get_max_inlier_squared_norm
from jaxrobust.regression.resolution import estimate_resolution

# A Gaussian row exceeds this many standard deviations of its prediction with probability 0.0005.
MAX_STUDENTIZED_RESIDUAL = 3.5
# Huber's threshold for 95% efficiency, in standard deviations.
HUBER_THRESHOLD = 1.345
# If most distant rows are consistent with the trusted ones, then the others may exceed the variance
# of their prediction by this factor, which allows for noise that grows towards the edge of x.
DISTANT_VARIANCE_RATIO = 4
# The usual bound of a high leverage, as a multiple of the mean leverage.
MAX_LEVERAGE_RATIO = 3
# The Gram matrix gets a ridge of eps ** this times n, which is above its rounding error.
RIDGE_EXPONENT = 0.75
# A row is outside the span of others if its component orthogonal to them has this squared norm.
MIN_ORTHOGONAL_SQUARED_NORM = 0.25
# A Huber fit stops once no prediction moves by this many standard deviations in a step, and the
# rounds stop once none moves by one standard deviation in a whole round.
HUBER_TOLERANCE, MAX_HUBER_STEPS, MAX_ROUNDS = 0.1, 50, 8
# Among the rows that alone inform some direction, this fraction may be outliers, or that among all
# rows if it is larger. More than 3 standard deviations above it, or a third, is a second model.
EXPECTED_DISSENT_FRACTION, MAX_DISSENT_FRACTION = 0.1, 1 / 3
# With many columns, a column is rare if at least this fraction of the blocks has no entry in it.
MIN_EMPTY_BLOCK_FRACTION = 0.1
# At most one rare column is examined for this many rows.
ROWS_PER_RARE_COLUMN = 8


class Screening(NamedTuple):
    """The result of `screen_rows`.

    Attributes:
        is_kept: The rows that are consistent with the fit.
        variance: The estimated variance of the noise.
        is_ambiguous: Whether the rows that alone inform some direction disagree with each other.
    """

    is_kept: Array
    variance: Array
    is_ambiguous: Array


class _RoundState(NamedTuple):
    residuals: Array
    was_outside_span: Array
    is_settled: Array
    screening: Screening


class _BoundedDesign(NamedTuple):
    """A design whose rows were divided by `divisors`, to at most the norm of an inlier.

    Attributes:
        full_weights: The weights that undo the division, as far as `ridge` exceeds rounding error.
        ridge: What is added to the diagonal of a Gram matrix.
    """

    rows: Array
    divisors: Array
    full_weights: Array
    ridge: Array

    def invert_factor(self, weights: Array) -> Array:
        """The matrix W with W W' the inverse of the weighted Gram matrix."""
        identity = jnp.eye(self.rows.shape[1], dtype=self.rows.dtype)
        gram = (self.rows * weights[:, None]).T @ self.rows + self.ridge * identity
        # LAPACK stores columns, so these transpositions are free.
        factor = lax.linalg.cholesky(gram.T, symmetrize_input=False)
        return solve_triangular(factor, identity, lower=True).T

    def compute_leverages(self, is_used: Array) -> Array:
        """The variance of each row's prediction from the rows used; infinite outside their span."""
        whitening = self.invert_factor(is_used * self.full_weights)
        squares = jnp.sum((self.rows @ whitening) ** 2, axis=1)
        is_in_span = self.ridge * squares < MIN_ORTHOGONAL_SQUARED_NORM
        return jnp.where(is_in_span, squares * self.divisors**2, jnp.inf)

    def fit_residuals(self, residuals: Array, weights: Array) -> Array:
        """The fitted values of weighted least squares."""
        # The barrier makes the kernels of all calls identical, so that XLA compiles them once.
        residuals, weights = dispatch.prevent_fusion((residuals, weights))
        whitening, multiply = self.invert_factor(weights), dispatch.multiply_small_arrays
        scores = (weights * residuals / self.divisors) @ self.rows
        return self.divisors * (self.rows @ multiply(whitening, multiply(scores, whitening)))


def select_screened_columns(
    objective: Objective, blocks: PartitionSequence, t: Array
) -> tuple[Array, Array]:
    """The columns whose coefficients the screen may correct, and how many are not zero.

    With enough rows these are all columns, whitened. Otherwise the rows predict no other row, so
    they are only the rare columns whose rows have residuals of one sign.
    """
    problem = objective.problem
    if not objective.is_wide:
        matrix = objective.decorrelation
        columns = problem.design if matrix is None else problem.design @ matrix
        return columns, jnp.any(
            (problem.whitening if matrix is None else matrix) != 0, axis=0
        ).sum()
    (n, p), dtype = problem.design.shape, t.dtype
    signs = jnp.sign(problem.design)
    entry_counts, row_count = jnp.abs(signs).sum(axis=0), blocks.row_count.astype(dtype)
    block_size = row_count / blocks.nonempty_block_count
    is_rare = (1 - entry_counts / row_count) ** block_size >= MIN_EMPTY_BLOCK_FRACTION
    scores = (jnp.sign(problem.compute_residuals(t)) @ signs) ** 2 / jnp.maximum(entry_counts, 1)
    scores, indices = lax.top_k(is_rare * scores, min(max(n // ROWS_PER_RARE_COLUMN, 1), p))
    # A score of k needs k rows. If 10% of the rows are outliers, then with probability 0.99 no
    # column has this many rows that all are.
    is_selected = scores >= math.log10(100 * p)
    return problem.design[:, indices] * is_selected, is_selected.sum()


def screen_rows(
    objective: Objective, blocks: PartitionSequence, t: Array, allows_for_ties: bool = True
) -> Screening:
    """Screen the rows by their residuals at t, which rounds of Huber fits correct.

    Each round trusts the rows with small residuals and ordinary leverage, and fits all rows that
    those do not refute. The Huber loss is convex, so the fit does not depend on t in a direction
    that the trusted rows do not inform. A single block rejects no row.

    With `allows_for_ties`, the resolution of a tied response is a floor for the noise level. A
    caller that checks the refit on all rows does not need that, and saves its compilation.
    """
    problem, false = objective.problem, jnp.array(False)
    present, row_count = problem.present, blocks.row_count.astype(t.dtype)

    def estimate_variance(residuals: Array) -> Array:
        loss = compute_median_of_means(blocks, residuals[:, None] ** 2)[0]
        return jnp.maximum(loss, compute_resolution(t) ** 2)

    initial_residuals = problem.compute_residuals(t)
    unscreened = Screening(present, estimate_variance(initial_residuals), false)
    if blocks.max_blocks == 1:
        return unscreened
    limit = MAX_STUDENTIZED_RESIDUAL * jnp.sqrt(unscreened.variance)
    is_fitted_by_t = present & (jnp.abs(initial_residuals) <= limit)
    min_sigma = estimate_resolution(problem.y, present, is_fitted_by_t) if allows_for_ties else 0
    columns, column_count = select_screened_columns(objective, blocks, t)
    design, column_count = _bound_rows(columns, row_count), column_count.astype(t.dtype)
    # Residuals are smaller than the noise by the degrees of freedom of the fit.
    variance_factor = row_count / jnp.maximum(row_count - column_count, 1)
    # The leverage in a few of the columns does not show a row that is distant in the others.
    has_large_norm = objective.is_wide & (
        jnp.sum(problem.design**2, axis=1)
        > DISTANT_VARIANCE_RATIO * get_max_inlier_squared_norm(problem.design)
    )

    def run_round(state: _RoundState) -> tuple[_RoundState, Array]:
        residuals = state.residuals
        variance = variance_factor * estimate_variance(residuals)
        sigma = jnp.maximum(jnp.sqrt(variance), min_sigma)
        # A row is consistent with the rows that predict it if its leverage is at least this.
        min_leverages = (residuals / (MAX_STUDENTIZED_RESIDUAL * sigma)) ** 2 - 1
        is_fitted = present & (min_leverages <= 0)
        max_leverage = MAX_LEVERAGE_RATIO * column_count / is_fitted.sum().astype(t.dtype)

        def exclude_high_leverage(is_used: Array, _: None) -> tuple[Array, Array]:
            leverages = design.compute_leverages(is_used)
            return is_used & (leverages <= max_leverage), leverages

        _, (leverages, trusted_leverages) = lax.scan(exclude_high_leverage, is_fitted, length=2)
        is_distant = (trusted_leverages > 1) & jnp.isfinite(trusted_leverages) | has_large_norm
        min_leverages = _judge_distant_rows(
            design,
            problem.y / sigma,
            residuals / sigma,
            present,
            is_distant,
            trusted_leverages,
            min_leverages,
        )
        is_unrefuted = present & (trusted_leverages >= min_leverages)
        # A row outside the span of the trusted rows stays a member once its majority is trusted.
        was_outside_span = state.was_outside_span | present & jnp.isinf(trusted_leverages)
        is_unpredicted = is_unrefuted & (trusted_leverages > 1) | was_outside_span
        agrees, dissents = _compare_with_majority(residuals, sigma, is_unpredicted)
        is_consistent = present & (leverages >= min_leverages)
        dissents &= ~is_consistent | jnp.isinf(leverages)
        is_kept = is_consistent & ~dissents | agrees & is_unrefuted
        # Two groups of equal size have no majority: the fit lies between them, far from each row.
        dissents |= is_unpredicted & jnp.isinf(leverages) & (min_leverages > MAX_LOSS_RATIO)
        distances = jnp.abs(initial_residuals)
        rejected_count, member_count, dissent_count, majority_count, dissent_sum, majority_sum = (
            dispatch.sum_each(
                present & ~is_kept,
                is_unpredicted,
                dissents,
                agrees,
                jnp.where(dissents, distances, 0),
                jnp.where(agrees, distances, 0),
                dtype=t.dtype,
            )
        )
        is_ambiguous = _is_dissent_excessive(
            dissent_count, member_count, rejected_count / row_count
        )
        # Such a majority must not move the fit farther from t than the minority would.
        dissent_distance = dissent_sum / dissent_count
        is_overruled = is_ambiguous & (dissent_distance < majority_sum / majority_count)
        is_near_minority = dissents & (distances <= 2 * dissent_distance)
        is_kept = jnp.where(is_overruled, is_fitted_by_t | is_near_minority, is_kept)

        max_steps = jnp.where(state.is_settled, 0, MAX_HUBER_STEPS)
        corrected = _fit_huber(design, residuals, sigma, is_unrefuted, max_steps)
        is_settled = jnp.all(jnp.abs(corrected - residuals) < sigma, where=is_unrefuted)
        screening = Screening(is_kept, variance, is_ambiguous)
        return _RoundState(corrected, was_outside_span, is_settled, screening), state.is_settled

    initial_state = _RoundState(initial_residuals, jnp.zeros_like(present), false, unscreened)
    return iterate(run_round, initial_state, MAX_ROUNDS)[0].screening


def _bound_rows(columns: Array, row_count: Array) -> _BoundedDesign:
    eps = jnp.finfo(columns.dtype).eps
    squares = jnp.maximum(jnp.sum(columns**2, axis=1) / get_max_inlier_squared_norm(columns), 1)
    divisors, full_weights = jnp.sqrt(squares), jnp.minimum(squares, eps ** (RIDGE_EXPONENT - 1))
    ridge = eps**RIDGE_EXPONENT * row_count
    return _BoundedDesign(columns / divisors[:, None], divisors, full_weights, ridge)


def _judge_distant_rows(
    design: _BoundedDesign,
    y: Array,
    residuals: Array,
    present: Array,
    is_distant: Array,
    leverages: Array,
    min_leverages: Array,
) -> Array:
    """`min_leverages`, lowered for the distant rows if they are valid, and otherwise infinite.

    The prediction of a distant row is so uncertain that an outlier often matches it by chance. So
    the rows are valid only if most match, and if either the fit explains most of their responses,
    or fitting them barely moves the other rows' predictions. `y` and `residuals` are in units of
    the noise.
    """
    is_distant &= present
    lowered = jnp.where(is_distant, min_leverages / DISTANT_VARIANCE_RATIO, min_leverages)
    is_used = present & (leverages >= lowered) & jnp.isfinite(leverages)
    changes = design.fit_residuals(residuals, is_used * design.full_weights)
    match_excess, change_sum, explained_sum = dispatch.sum_each(
        is_distant * jnp.where(leverages >= min_leverages, 1, -1),
        jnp.where(is_used & ~is_distant, changes**2, 0),
        jnp.where(is_used & is_distant, y**2 - DISTANT_VARIANCE_RATIO * residuals**2, 0),
        dtype=y.dtype,
    )
    is_harmless = change_sum <= DISTANT_VARIANCE_RATIO * get_max_inlier_squared_norm(design.rows)
    are_valid = (match_excess > 0) & (is_harmless | (explained_sum > 0))
    return jnp.where(is_distant & ~are_valid, jnp.inf, lowered)


def _compare_with_majority(residuals: Array, sigma: Array, is_member: Array) -> tuple[Array, Array]:
    """The members whose residuals are ordinary among the members', and those that are gross."""
    magnitudes = jnp.where(is_member, jnp.abs(residuals), jnp.nan)
    scale = quantiles.MAD_TO_SIGMA * compute_vector_quantile(magnitudes, 0.5, lower=True)
    ratios = magnitudes / (MAX_STUDENTIZED_RESIDUAL * jnp.maximum(scale, sigma))
    return ratios <= 1, ratios**2 > MAX_LOSS_RATIO


def _is_dissent_excessive(count: Array, member_count: Array, rejected_fraction: Array) -> Array:
    """Whether the `count` members that dissent are too many to be ordinary outliers."""
    fraction = jnp.maximum(rejected_fraction, EXPECTED_DISSENT_FRACTION)
    max_count = fraction * member_count + 3 * jnp.sqrt(fraction * (1 - fraction) * member_count)
    return count > jnp.clip(MAX_DISSENT_FRACTION * member_count, 1, jnp.maximum(max_count, 1))


def _fit_huber(
    design: _BoundedDesign, residuals: Array, sigma: Array, is_used: Array, max_steps: Array
) -> Array:
    """The residuals of a Huber fit in which each row's influence is bounded, in x as in y."""

    def run_step(residuals: Array) -> tuple[Array, Array]:
        weights = HUBER_THRESHOLD * sigma * design.divisors / jnp.abs(residuals)
        changes = design.fit_residuals(
            residuals, is_used * jnp.minimum(weights, design.full_weights)
        )
        return residuals - changes, jnp.all(
            jnp.abs(changes) < HUBER_TOLERANCE * sigma, where=is_used
        )

    return iterate(run_step, residuals, max_steps)[0]
