"""The average of the iterates over the second half of a run, and the stopping rule on it.

On random blocks the iterates do not converge, but their average does. The run is divided into
windows whose lengths grow geometrically, so that both need only the last `NUM_WINDOWS` means.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.partitions import PartitionSequence
from jaxrobust._core.types import Scalar
from jaxrobust._kernels import dispatch
from jaxrobust.regression.mom.objective import Objective, compute_resolution

# A window has 1/11 as many steps as precede it, so the last 8 are half the run: (12/11)^8 = 2.
NUM_WINDOWS, WINDOW_DIVISOR, MIN_WINDOW_STEPS = 8, 11, 6
# A window whose loss exceeds this multiple of the smallest contains a step on an outlier.
MAX_WINDOW_LOSS_RATIO = 4


class WindowMeans(NamedTuple):
    """The means, over some updates, of `z`, of `dual` and of the median block's loss.

    A history is a matrix with a row for each of `NUM_WINDOWS` windows, oldest first. A row holds
    the fields in this order.
    """

    z: Array
    dual: Array
    loss: Array
    num_updates: Array


def read_windows(history: Array) -> WindowMeans:
    """The fields of a history, or of one of its rows."""
    z, dual = jnp.split(history[..., :-2], 2, axis=-1)
    return WindowMeans(z, dual, history[..., -2], history[..., -1])


def build_empty_history(t: Array) -> Array:
    """A history of empty windows, for points of the shape and dtype of `t`."""
    return jnp.zeros((NUM_WINDOWS, 2 * len(t) + 2), t.dtype)


def append_window(history: Array, window: WindowMeans) -> Array:
    """`history` with `window` appended, and without its oldest window."""
    return jnp.vstack([history[1:], jnp.hstack(window)])


def compute_window_length(num_steps: Array) -> Array:
    """The number of steps in the window that starts after `num_steps` steps."""
    return jnp.maximum(lax.div(num_steps, jnp.int32(WINDOW_DIVISOR)), MIN_WINDOW_STEPS)


def average_windows(history: Array) -> Array:
    """The mean of the rows, weighted by the windows' lengths, without those of a large loss."""
    _, _, losses, lengths = read_windows(history)
    min_loss = jnp.min(losses, where=lengths > 0, initial=jnp.inf)
    lengths = jnp.where(losses <= MAX_WINDOW_LOSS_RATIO * min_loss, lengths, 0)
    return dispatch.multiply_small_arrays(lengths, history) / lengths.sum()


def has_converged(
    objective: Objective,
    blocks: PartitionSequence,
    history: WindowMeans,
    variance: Array,
    step_size: Array,
    rtol: Scalar,
) -> Array:
    """Whether the two halves of the average agree, to `rtol` times the statistical error."""
    older, newer = history.z.reshape(2, NUM_WINDOWS // 2, -1)
    change, t = (newer - older).mean(axis=0), newer[-1]
    distance = drift = estimate_prediction_change(objective, change)
    if objective.decorrelation is not None:
        # With correlated columns, a small change does not imply a small distance to the solution.
        # The change per unit of step size is the mean gradient, and this is its Newton step.
        total_step_size = step_size * history.num_updates.sum() / 2
        newton_step = dispatch.multiply_small_arrays(change, objective.decorrelation)
        distance += jnp.sum((newton_step / total_step_size) ** 2)
    # The squared error of MOM is of order sigma^2 (dimension + K) / n. One block is solved exactly.
    dimension = (jnp.sum(t != 0) + blocks.nonempty_block_count).astype(t.dtype)
    squared_error = variance * jnp.minimum(dimension / blocks.row_count, 1)
    is_within_error = (blocks.nonempty_block_count > 1) & (distance <= rtol**2 * squared_error)
    return (rtol > 0) & (is_within_error | (drift <= compute_resolution(t) ** 2))


def estimate_prediction_change(objective: Objective, change: Array) -> Array:
    """The mean squared change of the prediction at a new row, if t changes by `change`."""
    weights, changes = objective.row_weights, objective.problem.design @ change
    # The fitted values do not reflect the component of `change` that is orthogonal to the rows.
    return weights @ changes**2 + min(len(change) / len(weights), 1) * (change @ change)
