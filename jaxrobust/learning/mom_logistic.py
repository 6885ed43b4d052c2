"""The first stage of `logistic_regression`: `train`, specialised to the cross-entropy.

A row's gradient is its error times the row, so that the size of every block's gradient is known
without computing it. A step then computes one gradient, where `train` computes K.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.median_index import is_within_median_multiple, select_median_index
from jaxrobust._core.partitions import PartitionSequence
from jaxrobust._core.types import Scalar
from jaxrobust._kernels import dispatch
from jaxrobust.learning.fit import CURVE_LENGTH, update_curve
from jaxrobust.learning.median_descent import MAX_GRADIENT_RATIO
from jaxrobust.learning.softmax import Rows, compute_penalty, compute_probabilities, run_adam


class MedianStatistics(NamedTuple):
    """The number of skipped steps, and the MOM of the loss at evenly spaced steps."""

    num_skipped: Array
    curve: Array


def minimize_median_loss(
    starts: list[Array],
    rows: Rows,
    blocks: PartitionSequence,
    num_drawn_blocks: int,
    lam: Scalar,
    num_steps: Array,
) -> tuple[Array, Array, MedianStatistics]:
    """Descend on the median of the first `num_drawn_blocks` blocks of a new partition each step.

    One start gives "min" and two give "minmax". The results are those of `run_adam`.
    """
    dtype = rows.design.dtype
    block_count = jnp.minimum(blocks.nonempty_block_count, num_drawn_blocks)

    def compute_gradient(
        step: Array, points: list[Array], statistics: MedianStatistics
    ) -> tuple[Array, Array, MedianStatistics]:
        table, is_member = _draw_table(blocks, num_drawn_blocks, step)
        batch = _gather_rows(rows, table.ravel())
        weights = is_member / is_member.sum(axis=0, dtype=dtype)

        def average_blocks(values: Array) -> Array:
            return jnp.sum(weights * values.reshape(table.shape), axis=0)

        logits, *opponent_logits = _compute_logits(rows, table.ravel(), points)
        entropies = batch.compute_cross_entropies(logits)
        losses = average_blocks(entropies)
        label = median_label = select_median_index(losses, block_count)
        for opponent in opponent_logits:
            increments = losses - average_blocks(batch.compute_cross_entropies(opponent))
            # The second term ranks the blocks by loss if the two models are equal.
            label = select_median_index(increments + jnp.finfo(dtype).eps * losses, block_count)
        # A row's error is at most 1 and at most its loss, and the intercept adds 1 to its norm.
        sizes = average_blocks(jnp.minimum(entropies, 1) * (1 + batch.norms))
        is_taken = is_within_median_multiple(sizes, label, MAX_GRADIENT_RATIO, block_count)

        block = _gather_rows(rows, table[:, label])
        probabilities = compute_probabilities(logits.reshape(-1, *table.shape)[..., label])
        errors = probabilities - block.mark_classes(len(probabilities))
        loss = losses[median_label] + compute_penalty(points[0], lam)
        statistics = MedianStatistics(
            statistics.num_skipped + ~is_taken,
            update_curve(statistics.curve, loss, step, num_steps),
        )
        return block.compute_gradient(weights[:, label] * errors), is_taken, statistics

    statistics = MedianStatistics(jnp.int32(0), jnp.zeros(CURVE_LENGTH, dtype))
    return run_adam(compute_gradient, starts, statistics, lam, num_steps)


def _gather_rows(rows: Rows, indices: Array) -> Rows:
    return jax.tree.map(
        lambda leaf: leaf.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False),
        rows,
    )


def _compute_logits(rows: Rows, indices: Array, points: list[Array]) -> Array:
    """The stack of each point's logits at the rows `indices`."""

    def compute_tile(start: Array, size: int) -> Array:
        tile = _gather_rows(rows, lax.dynamic_slice_in_dim(indices, start, size))
        return jnp.stack([tile.compute_logits(point) for point in points])

    return dispatch.evaluate_in_tiles(
        compute_tile,
        lambda tiles: lax.collapse(jnp.moveaxis(tiles, 0, 2), 2),
        len(indices),
        rows.design[0].nbytes,
    )


def _draw_table(blocks: PartitionSequence, count: int, step: Array) -> tuple[Array, Array]:
    """The rows of the first `count` blocks, with a column for each, and the mask of the members."""
    if blocks.max_blocks == 1:
        is_member = blocks.compute_labels(0)[:, None] == 0
        return jnp.arange(len(is_member))[:, None], is_member
    labels = jnp.arange(count, dtype=jnp.int32)
    indices, is_member = jax.vmap(blocks.find_block_rows, (0, None), 1)(labels, step)
    return jnp.asarray(indices), is_member
