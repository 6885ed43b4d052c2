"""Refines a linear classifier by minimising a bounded loss: the density power divergence.

A median block underrepresents whatever is rare, be it a class, a dummy or an error. So the MOM fit
is only a start, which gross outliers do not affect. The divergence is consistent on clean data, and
its gradient weights a row by a power of the probability of its class, which is 0 for an outlier.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.partitions import PartitionSequence
from jaxrobust._core.types import Scalar
from jaxrobust._core.vector_quantiles import compute_vector_quantile
from jaxrobust._kernels import dispatch
from jaxrobust.learning.softmax import Rows, compute_probabilities, run_adam

# The exponent of the divergence. 0 is maximum likelihood, and from 1 up a class that the start
# ignores would not be recovered.
POWER = 0.5
# With more rows than this, a step takes this many in turn, so that its cost does not grow with n.
MAX_BATCH_SIZE = 1024
# In this first fraction of the steps, distant rows have little weight, so that they cannot decide
# a direction that the start has left open.
NEAR_ROW_STEP_FRACTION = 0.25
# The near rows are this fraction, which excludes 10% of distant outliers by a wide margin. The
# others keep a weight that suffices to fit a rare dummy, which no near row contradicts.
NEAR_ROW_FRACTION, DISTANT_ROW_WEIGHT = 0.75, 0.05
# Later, a distant row has no weight while the probability of its class is below this fraction of
# the class's frequency. Otherwise the small weights of a cluster could gradually turn the boundary.
MIN_PROBABILITY_RATIO = 0.02
# Neither limit applies to a class with less than this fraction of near rows, which it would remove.
MIN_NEAR_CLASS_FRACTION = 0.1


def shuffle_rows(rows: Rows, blocks: PartitionSequence) -> tuple[Rows, PartitionSequence]:
    """The rows present in the random order of `blocks`, and the same partitions of those.

    The order is repeated, for so many more rows that each batch is a slice.
    """
    assert blocks.row_order is not None
    n = len(blocks.row_order)
    positions = jnp.arange(n + MAX_BATCH_SIZE * (n > MAX_BATCH_SIZE), dtype=jnp.int32)
    order = blocks.row_order[lax.rem(positions, blocks.row_count)]
    shuffled = jax.tree.map(lambda leaf: leaf[order], rows)
    return shuffled, blocks._replace(position=positions[:n], row_order=positions[:n])


def minimize_divergence(
    start: Array, rows: Rows, row_count: Array, lam: Scalar, num_steps: Array
) -> tuple[Array, Array]:
    """Minimise the mean divergence of the first `row_count` of `shuffle_rows`, plus the penalty.

    Returns:
        The mean of the second half of the iterates, and its drift.
    """
    is_first, dtype = jnp.arange(len(rows.norms), dtype=jnp.int32) < row_count, start.dtype
    is_batched = len(is_first) > MAX_BATCH_SIZE
    row_weights = jnp.full(len(is_first), 1 / MAX_BATCH_SIZE, dtype)
    if not is_batched:
        row_weights = is_first / row_count.astype(dtype)
    table = rows, row_weights, *_limit_distant_rows(rows, is_first, max(len(start), 2))

    def sum_gradients(step: Array, point: Array, offset: Array, size: int) -> Array:
        def slice_rows(leaf: Array) -> Array:
            # XLA copies a slice of a matrix with short rows one entry at a time.
            width = leaf[0].size
            entries = lax.dynamic_slice_in_dim(leaf.ravel(), offset * width, size * width)
            return dispatch.prevent_fusion(entries).reshape(size, *leaf.shape[1:])

        batch = table if size == len(is_first) else jax.tree.map(slice_rows, table)
        batch, row_weights, early_weights, min_probabilities = batch
        probabilities = dispatch.prevent_fusion(compute_probabilities(batch.compute_logits(point)))
        is_own = batch.mark_classes(len(probabilities))
        is_plausible = jnp.sum(probabilities, axis=0, where=is_own) >= min_probabilities
        is_early = step.astype(dtype) + 1 <= NEAR_ROW_STEP_FRACTION * num_steps.astype(dtype)
        # The factor gives a row between two classes the curvature of the cross-entropy.
        weights = jnp.where(is_early, early_weights, is_plausible) * (2**POWER * row_weights)
        # The divergence is sum(q^(1 + a)) / (1 + a) - q_y^a / a, for probabilities q and a = 1/2.
        errors = dispatch.prevent_fusion(jnp.sqrt(probabilities) * (probabilities - is_own))
        return batch.compute_gradient(weights * (errors - probabilities * errors.sum(axis=0)))

    def compute_gradient(step: Array, points: list[Array], offset: Array) -> tuple:
        if not is_batched:
            return sum_gradients(step, points[0], offset, len(is_first)), True, offset
        gradient = dispatch.evaluate_in_tiles(
            lambda first, size: sum_gradients(step, points[0], offset + first, size),
            lambda gradients: gradients.sum(axis=0),
            MAX_BATCH_SIZE,
            rows.design[0].nbytes,
        )
        return gradient, True, lax.rem(offset + MAX_BATCH_SIZE, row_count)

    return run_adam(compute_gradient, [start], jnp.int32(0), lam, num_steps)[:2]


def _limit_distant_rows(rows: Rows, present: Array, class_count: int) -> tuple[Array, Array]:
    """Each row's weight in the early steps, and the probability that it needs in the later."""
    norms = rows.norms
    radius = compute_vector_quantile(jnp.where(present, norms, jnp.nan), NEAR_ROW_FRACTION)
    is_distant = norms > radius
    is_class = rows.mark_classes(class_count).astype(norms.dtype)
    class_sizes, near_counts = (
        jnp.stack([present, present & ~is_distant]).astype(norms.dtype) @ is_class.T @ is_class
    )
    is_limited = is_distant & (near_counts >= MIN_NEAR_CLASS_FRACTION * class_sizes)
    weights = jnp.where(is_distant, radius / norms, 1)
    min_probabilities = MIN_PROBABILITY_RATIO * class_sizes / present.sum().astype(norms.dtype)
    return (
        jnp.where(is_limited, DISTANT_ROW_WEIGHT * weights, weights),
        jnp.where(is_limited, min_probabilities, 0),
    )
