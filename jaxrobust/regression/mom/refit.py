"""The refit that completes a MOM fit: penalised least squares on the rows that it does not reject.

The minmax criterion is nearly flat in a direction that most blocks do not inform, such as the
coefficient of a rare dummy. Each player then stops at a value of its own, and their average is
arbitrary.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.partitions import PartitionSequence
from jaxrobust._core.types import Scalar
from jaxrobust.regression.mom.descent import Solution
from jaxrobust.regression.mom.least_squares import decompose_rows, solve_least_squares
from jaxrobust.regression.mom.median_block import compute_median_of_means
from jaxrobust.regression.mom.objective import Objective, compute_relative_threshold
from jaxrobust.regression.mom.screening import Screening, screen_rows, select_screened_columns
from jaxrobust.regression.problem import Problem

# A direction is uninformed if the median block has less than this fraction of its mean square.
# Gaussian columns give 0.45 or more, for blocks of any size.
MIN_INFORMED_FRACTION = 0.25
# The rounds of `refit_pilot`, and all but the last one's lam as a fraction of the universal
# threshold. The residuals include the shrinkage, so the noise level would not fall at the full one.
NUM_WIDE_ROUNDS, THRESHOLD_FRACTION = 5, 0.5


class Refit(NamedTuple):
    """The final point `t`, which is the descent's own unless `is_adopted`."""

    t: Array
    converged: Array
    is_adopted: Array
    is_kept: Array
    is_ambiguous: Array


def skip_refit(problem: Problem, solution: Solution) -> Refit:
    """The result that leaves `solution` unchanged."""
    false = jnp.array(False)
    return Refit(solution.t, solution.converged, false, problem.present, false)


def refit_kept_rows(
    objective: Objective, screening: Screening, lam: Scalar, start: Array, max_steps: int | Array
) -> Refit:
    """Penalised least squares on the rows that `screening` keeps."""
    loss = decompose_rows(objective, screening.is_kept)
    t, converged = solve_least_squares(objective, loss, lam, start, max_steps)
    return Refit(t, converged, jnp.array(True), screening.is_kept, screening.is_ambiguous)


def refit_pilot(
    objective: Objective,
    blocks: PartitionSequence,
    lam: Scalar,
    max_lam: Array,
    pilot: Solution,
    max_steps: int | Array,
) -> Refit:
    """The refit after a short run on small blocks.

    With many columns the short run is coarse, and so is its screening. Rounds at the universal
    threshold, at which a fit does not absorb outliers, then refine both.
    """
    num_rounds = NUM_WIDE_ROUNDS if objective.is_wide and objective.penalty is not None else 1

    def run_round(index: Array, last: Refit) -> Refit:
        screening = screen_rows(objective, blocks, last.t)
        threshold = max_lam * compute_relative_threshold(objective, screening.variance)
        round_lam = jnp.maximum(
            lam, jnp.where(index < num_rounds - 1, THRESHOLD_FRACTION * threshold, 0)
        )
        return refit_kept_rows(objective, screening, round_lam, last.t, max_steps)

    refit = lax.fori_loop(0, num_rounds, run_round, skip_refit(objective.problem, pilot))
    return refit._replace(converged=refit.converged & pilot.is_complete)


def complete_solution(
    objective: Objective,
    blocks: PartitionSequence,
    lam: Scalar,
    solution: Solution,
    max_steps: int | Array,
) -> Refit:
    """The refit if the descent has left a direction undetermined, and otherwise `solution`."""
    unchanged = skip_refit(objective.problem, solution)

    def compare_with_refit() -> Refit:
        screening = screen_rows(objective, blocks, solution.t, allows_for_ties=False)
        refit = refit_kept_rows(objective, screening, lam, solution.t, max_steps)
        is_adopted = ~solution.converged | _is_improvement(
            objective, blocks, lam, solution.t, refit.t, screening
        )
        result = jax.tree.map(lambda new, old: jnp.where(is_adopted, new, old), refit, unchanged)
        return result._replace(is_ambiguous=screening.is_ambiguous)

    _, column_count = select_screened_columns(objective, blocks, solution.t)
    return lax.cond(
        solution.is_complete & (column_count > 0), compare_with_refit, lambda: unchanged
    )


def _is_improvement(
    objective: Objective,
    blocks: PartitionSequence,
    lam: Scalar,
    t: Array,
    refit: Array,
    screening: Screening,
) -> Array:
    """Whether `refit` differs from t where most blocks cannot tell, or wins the MOM test."""
    problem = objective.problem
    changes = problem.design @ (refit - t)
    gains = changes * (2 * problem.compute_residuals(t) - changes)
    changes = jnp.where(screening.is_kept, changes, 0)
    median_square, test = compute_median_of_means(blocks, jnp.column_stack([changes**2, gains]))
    test += objective.compute_penalty(t, lam) - objective.compute_penalty(refit, lam)

    row_count, dimension = blocks.row_count.astype(t.dtype), jnp.sum(refit != 0).astype(t.dtype)
    mean_square, row_variance = changes @ changes / row_count, screening.variance / row_count
    # The squared error of least squares is rarely above its mean plus 3 standard deviations.
    is_significant = mean_square > row_variance * (dimension + 3 * jnp.sqrt(2 * dimension))
    is_uninformed = median_square < MIN_INFORMED_FRACTION * mean_square
    # The squared error of MOM is of order sigma^2 (dimension + K) / n.
    wins_test = test > row_variance * (dimension + blocks.nonempty_block_count)
    return is_significant & (is_uninformed | wins_test)
