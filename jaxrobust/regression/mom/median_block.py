"""The block that attains the median of the loss increments between the two players."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.median_index import is_within_median_multiple, select_median_index
from jaxrobust._core.partitions import PartitionSequence, find_median_index
from jaxrobust._core.vector_quantiles import compute_vector_quantile
from jaxrobust._kernels import dispatch

# A block whose loss exceeds this multiple of the median block loss is assumed to hold an outlier.
MAX_LOSS_RATIO = 10.0


class MedianBlock(NamedTuple):
    """The rows `indices[mask]`, their means, and whether `loss` passes `MAX_LOSS_RATIO`."""

    indices: Array | slice
    mask: Array
    loss: Array
    increment: Array
    is_valid: Array


def find_median_block(
    blocks: PartitionSequence, index: Array, residuals: Array, opponent_residuals: Array
) -> MedianBlock:
    """The block of partition `index` with the lower median of the mean increments.

    A row's increment is residuals^2 - opponent_residuals^2.
    """
    # This term ranks the blocks by loss if their increments are equal: in the first step, and for
    # a response so large that both residuals round to it.
    tie_breaker = jnp.finfo(residuals.dtype).eps * residuals**2
    increments = (residuals - opponent_residuals) * (residuals + opponent_residuals) + tie_breaker
    terms = jnp.column_stack([increments, residuals**2])
    block_count = blocks.nonempty_block_count
    if blocks.row_order is None or blocks.max_blocks == 1:
        labels = blocks.compute_labels(index)
        increments, losses = blocks.compute_means(terms, labels)
        # Cross-validation batches this, and a batch is too large to compare all pairs of blocks.
        label = find_median_index(increments, block_count)
        indices, mask = slice(None), labels == label
    else:
        # For a static K, a gather over a table of the blocks is three times faster than a scatter.
        table, sizes = _build_table(blocks, index)
        table, terms = dispatch.prevent_fusion((table, terms))
        is_member = table < len(terms)
        sums = jnp.sum(terms.at[table].get(mode="clip"), axis=0, where=is_member[..., None])
        increments, losses = sums.T / sizes.astype(sums.dtype)
        label = select_median_index(increments, block_count)
        indices, mask = jnp.minimum(table[:, label], len(terms) - 1), is_member[:, label]
    is_valid = is_within_median_multiple(losses, label, MAX_LOSS_RATIO, block_count)
    return MedianBlock(indices, mask, losses[label], increments[label], is_valid)


def _build_table(blocks: PartitionSequence, index: Array) -> tuple[Array, Array]:
    """The rows of each block of partition `index` in a column, padded with n, and their number."""
    assert blocks.row_order is not None
    num_blocks, n = blocks.max_blocks, len(blocks.row_order)
    positions = jnp.arange(-(-n // num_blocks) * num_blocks, dtype=jnp.int32)
    order = jnp.where(
        positions < blocks.row_count, jnp.resize(blocks.row_order, positions.shape), n
    )
    # In each run of K positions, block k is k positions after block 0, cyclically. So a run's part
    # of the table is a slice of two copies of the run.
    first, _ = blocks._replace(row_order=positions).find_block_rows(jnp.int32(0), index)
    assert not isinstance(first, slice)
    runs = jnp.tile(order.astype(jnp.uint32).reshape(-1, num_blocks), 2).ravel()
    starts = dispatch.prevent_fusion((first + positions[::num_blocks]).astype(jnp.uint32))
    table = jax.vmap(lambda start: lax.dynamic_slice_in_dim(runs, start, num_blocks))(starts)
    last_run = lax.div(blocks.row_count - 1, jnp.int32(num_blocks))
    return table, last_run + (table[last_run] < n)


def compute_median_of_means(blocks: PartitionSequence, values: Array) -> Array:
    """The median of each column's block means, on the first partition. `values` is (n, m)."""
    means = blocks.compute_means(values, blocks.compute_labels(0))
    return jax.vmap(lambda column: compute_vector_quantile(column, 0.5))(means)
