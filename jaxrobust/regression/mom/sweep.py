"""The sweep of MOM cross-validation: a short run for each K, lam and fold."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core import quantiles
from jaxrobust._core.partitions import PartitionSequence
from jaxrobust.regression.mom.descent import run_descent
from jaxrobust.regression.mom.folds import compute_mom_loss, split_fold
from jaxrobust.regression.mom.objective import Objective, compute_relative_threshold
from jaxrobust.regression.mom.schedule import build_short_schedule, choose_short_run_steps
from jaxrobust.regression.mom.solvers import Update

# All but the last default lam span this ratio, and the last is smaller again by the same ratio.
NUM_DEFAULT_LAMS, LAM_RANGE = 12, 1e-3


class SweepResult(NamedTuple):
    """The results for each K, along the first axis, and each of `lams`, along the second.

    Attributes:
        lams: The values of lam.
        criterion: The median of `fold_losses` over the folds.
        fold_losses: The MOM test loss of each fold.
        fold_fits: The point t that was fitted without each fold.
    """

    lams: Array
    criterion: Array
    fold_losses: Array
    fold_fits: Array


def run_sweep(
    objective: Objective,
    blocks: PartitionSequence,
    update: Update,
    *,
    block_counts: tuple[int, ...],
    lams: Array | None,
    max_lam: Array,
    num_folds: int,
    num_test_blocks: int,
    num_steps: int | Array | None,
) -> SweepResult:
    """Cross-validate each pair of K and lam. `lams` and `num_steps` have defaults if None.

    The default `lams` are scaled by the noise level from a pilot sweep at the largest K. The pilot
    is the first iteration of the loop over K, so that the descent is compiled once.
    """
    problem = objective.problem
    has_pilot = lams is None and objective.penalty is not None
    relative_lams = _build_relative_lams(objective) if lams is None else jnp.atleast_1d(lams)

    def sweep_lams(lam_scale: Array, stage: tuple[Array, Array]) -> tuple[Array, tuple]:
        num_blocks, is_pilot = stage
        all_rows = blocks.replace_num_blocks(num_blocks)
        steps = (
            choose_short_run_steps(problem, all_rows, is_pilot) if num_steps is None else num_steps
        )

        def validate_fold(lam: Array, fold: Array) -> tuple[Array, Array]:
            train, test = split_fold(all_rows, fold, num_folds, num_test_blocks)
            schedule = build_short_schedule(objective, train, lam, max_lam, steps)
            t = run_descent(objective, train, update, lam, schedule, steps, rtol=None).t
            return compute_mom_loss(problem, test, t), t

        validate_grid = jax.vmap(jax.vmap(validate_fold, (None, 0)), (0, None))
        folds = jnp.arange(num_folds, dtype=jnp.int32)
        losses, fits = validate_grid(lam_scale * relative_lams, folds)
        criterion = quantiles.compute_median(losses)
        if has_pilot:
            # A larger lam only adds bias, which a median of medians can fail to detect.
            threshold = lam_scale * compute_relative_threshold(objective, criterion.min())
            lam_scale = jnp.where(is_pilot, threshold, lam_scale)
        return lam_scale, (criterion, losses, fits)

    stage_block_counts = jnp.array(block_counts[-1:] * has_pilot + block_counts, jnp.int32)
    stages = stage_block_counts, jnp.arange(len(stage_block_counts)) < has_pilot
    lam_scale = max_lam if lams is None else jnp.ones_like(max_lam)
    lam_scale, results = lax.scan(sweep_lams, lam_scale, stages)
    without_pilot = (result[-len(block_counts) :] for result in results)
    return SweepResult(lam_scale * relative_lams, *without_pilot)


def _build_relative_lams(objective: Objective) -> Array:
    """The default values of lam, divided by the largest."""
    if objective.penalty is None:
        return jnp.ones(1, objective.problem.y.dtype)
    # The lam at which a column enters the fit is proportional to the column's scale.
    smallest = LAM_RANGE * objective.penalty_scale.min() / objective.penalty_scale.max()
    lams = smallest ** jnp.linspace(0, 1, NUM_DEFAULT_LAMS - 1, dtype=smallest.dtype)
    # The last value is for data with almost no noise.
    return jnp.append(lams, LAM_RANGE * lams[-1])
