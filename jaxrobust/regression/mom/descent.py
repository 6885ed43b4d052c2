"""The alternating descent of the two players on the median block.

References:
    Zouhir and Durand (2022), *Introduction to robust estimation*, Figure 5.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.partitions import PartitionSequence
from jaxrobust._core.types import Scalar
from jaxrobust._kernels import dispatch
from jaxrobust.regression.mom import averaging
from jaxrobust.regression.mom.averaging import WindowMeans, read_windows
from jaxrobust.regression.mom.median_block import find_median_block
from jaxrobust.regression.mom.objective import Objective
from jaxrobust.regression.mom.schedule import Schedule
from jaxrobust.regression.mom.solvers import BlockRows, SolverState, Update

# The step size of the final prox: half of the exact one for a single standardised column.
FINAL_STEP_SIZE = 0.25


class Trace(NamedTuple):
    """After each update, the player's `z`; and the opponent's test against it before the update."""

    z: Array
    test: Array


def build_empty_trace(num_steps: int, t: Array) -> Trace:
    """A trace of NaN, for `num_steps` steps of points of the shape and dtype of `t`."""
    points = jnp.full((2 * num_steps, len(t)), jnp.nan, t.dtype)
    return Trace(points, points[:, 0])


class Player(NamedTuple):
    """A player's iterates, and the residuals at its t."""

    iterates: SolverState
    residuals: Array


class MinmaxState(NamedTuple):
    """The state between two updates. `player` is the one that is updated next."""

    player: Player
    opponent: Player
    counts: Array
    trace: Trace


class Solution(NamedTuple):
    """The estimate `t`, and how often each row was in the median block after the warm-up.

    `is_complete` is false if the caller's `max_steps` or `rtol` ended the run before its schedule.
    """

    t: Array
    counts: Array
    num_steps: Array
    converged: Array
    is_complete: Array
    trace: Trace


class _RunState(NamedTuple):
    """The state between two averaging windows. `average` is that of the rows of `history`."""

    minmax: MinmaxState
    history: Array
    average: Array
    num_steps: Array
    converged: Array


def run_descent(
    objective: Objective,
    blocks: PartitionSequence,
    update: Update,
    lam: Scalar,
    schedule: Schedule,
    max_steps: int | Array,
    rtol: Scalar | None,
    num_trace_steps: int = 0,
) -> Solution:
    """Descend until the average converges or, if `rtol` is None, for exactly `max_steps` steps.

    A step is one update of each player, and update number i uses partition number i of `blocks`.
    """
    problem = objective.problem
    dtype = problem.y.dtype
    zeros = jnp.zeros_like(problem.design[0])
    prox_steps = objective.compute_prox_steps(lam)
    block_size = blocks.row_count.astype(dtype) / blocks.nonempty_block_count
    design = dispatch.LoopMatrix(problem.design)

    def update_player(index: Array, state: MinmaxState) -> tuple[MinmaxState, Array]:
        """Apply update `index`. Also return the loss of its block."""
        (player, residuals), opponent, counts, trace = state
        step = (index >> 1).astype(dtype)
        step_size, lam_factor = schedule.evaluate_at(step)
        median = find_median_block(blocks, index, residuals, opponent.residuals)
        rows = design.gather_rows(median.indices)
        block = BlockRows(median.indices, median.mask, rows, residuals, block_size)

        def apply_prox(v: Array, step_size: Array) -> Array:
            return objective.apply_prox(v, step_size * lam_factor * prox_steps)

        updated = update(player, block, step_size, apply_prox)
        updated = jax.tree.map(
            lambda new, old: jnp.where(median.is_valid, new, old), updated, player
        )
        is_counted = median.mask & median.is_valid & (step >= schedule.warm_up_steps)
        counts = counts.at[median.indices].add(is_counted.astype(jnp.int32))
        if num_trace_steps:
            test = median.increment + objective.compute_penalty(player.t, lam)
            test -= objective.compute_penalty(opponent.iterates.t, lam)
            trace = Trace(trace.z.at[index].set(updated.z), trace.test.at[index].set(test))
        state = MinmaxState(
            opponent, Player(updated, problem.y - design.multiply_vector(updated.t)), counts, trace
        )
        return state, jnp.where(median.is_valid, median.loss, 0)

    def run_window(run: _RunState) -> _RunState:
        start = run.num_steps
        stop = jnp.minimum(start + averaging.compute_window_length(start), max_steps)
        # Summing differences from this point avoids losing precision in float32.
        origin = run.minmax.player.iterates

        def accumulate_update(index: Array, carry: tuple) -> tuple:
            state, z_sum, dual_sum, loss_sum = carry
            state, loss = update_player(index, state)
            _, z, dual = state.opponent.iterates
            return state, z_sum + (z - origin.z), dual_sum + (dual - origin.dual), loss_sum + loss

        state, z_sum, dual_sum, loss_sum = lax.fori_loop(
            2 * start, 2 * stop, accumulate_update, (run.minmax, zeros, zeros, zeros[0])
        )
        count = 2 * (stop - start).astype(dtype)
        z, dual = origin.z + z_sum / count, origin.dual + dual_sum / count
        history = averaging.append_window(
            run.history, WindowMeans(z, dual, loss_sum / count, count)
        )
        average = averaging.average_windows(history)
        if rtol is None:
            return _RunState(state, history, average, stop, stop >= max_steps)

        def test_convergence() -> Array:
            assert rtol is not None
            step_size, _ = schedule.evaluate_at(stop.astype(dtype))
            windows, variance = read_windows(history), read_windows(average).loss
            return averaging.has_converged(objective, blocks, windows, variance, step_size, rtol)

        converged = lax.cond(stop >= schedule.min_steps, test_convergence, lambda: run.converged)
        return _RunState(state, history, average, stop, converged)

    initial_player = Player(SolverState(zeros, zeros, zeros), problem.y)
    initial_state = MinmaxState(
        initial_player,
        initial_player,
        counts=jnp.zeros(len(problem.y), jnp.int32),
        trace=build_empty_trace(num_trace_steps, zeros),
    )
    history = averaging.build_empty_history(zeros)
    state, _, average, num_steps, converged = lax.while_loop(
        lambda run: ~run.converged & (run.num_steps < max_steps),
        run_window,
        _RunState(initial_state, history, history[0], jnp.int32(0), jnp.array(False)),
    )
    z, dual, _, _ = read_windows(average)
    # An average of sparse points is not sparse. This prox sets to 0 the entries whose mean
    # subgradient is interior, and does not change those that kept their sign throughout.
    t = objective.apply_prox(z + FINAL_STEP_SIZE * dual, FINAL_STEP_SIZE * prox_steps)
    is_complete = (num_steps >= schedule.min_steps) & (rtol is None or rtol > 0)
    return Solution(t, state.counts, num_steps, converged, is_complete, state.trace)
