"""Isotonic regression in linear time, by loops over scalars."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._kernels.cpu.batching import serialize_vmap
from jaxrobust._kernels.cpu.scalar_loops import set_entry

# The first index, the mean and the weight of a block, or of the block that ends at each index.
type Block = tuple[Array, Array, Array]


# XLA compiles a loop over scalars to one kernel, but not after `vmap` has batched it.
@serialize_vmap
def pool_adjacent_violators(sums: Array, weights: Array) -> Array:
    """Find the last block of each prefix's fit. The fit is their running maximum from the end."""
    indices = jnp.arange(len(sums), dtype=jnp.uint32)

    def extend_prefix(end: Array, blocks: Block) -> Block:
        starts, means, totals = blocks

        def violates_order(block: Block) -> Array:
            return (block[0] > 0) & (means[block[0] - 1] <= block[1])

        def merge_previous(block: Block) -> Block:
            start, mean, total = block
            previous = start - 1
            merged_total = total + totals[previous]
            merged_sum = mean * total + means[previous] * totals[previous]
            return starts[previous], merged_sum / merged_total, merged_total

        start, mean, total = lax.while_loop(
            violates_order, merge_previous, (end, means[end], totals[end])
        )
        return (
            set_entry(starts, end, start),
            set_entry(means, end, mean),
            set_entry(totals, end, total),
        )

    def propagate_maximum(offset: Array, means: Array) -> Array:
        index = count - offset
        return set_entry(means, index - 1, jnp.maximum(means[index - 1], means[index]))

    # After the last positive sum the fit is 0, and those entries join no positive block.
    zero, count = jnp.uint32(0), jnp.max(indices + 1, where=sums > 0, initial=0)
    _, means, _ = lax.fori_loop(zero, count, extend_prefix, (indices, sums / weights, weights))
    return jnp.maximum(lax.fori_loop(zero + 1, count, propagate_maximum, means), 0)
