"""Sorts non-negative floats into buckets by their logarithm, and then by insertion."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._kernels.cpu.batching import serialize_vmap
from jaxrobust._kernels.cpu.scalar_loops import set_entry

# Up to this length, insertion alone is as fast, and it has fewer kernels to compile.
MAX_INSERTION_LENGTH = 32
BUCKETS_PER_ENTRY = 2


# XLA compiles a loop over scalars to one kernel, but not after `vmap` has batched it.
@serialize_vmap
def compute_magnitude_order(magnitudes: Array) -> Array:
    def insert_entry(position: Array, order: Array) -> Array:
        index = lax.optimization_barrier(order[position])

        def precedes_previous(state: tuple[Array, Array]) -> Array:
            order, position = state
            return (position > 0) & (magnitudes[order[position - 1]] < magnitudes[index])

        def shift_previous(state: tuple[Array, Array]) -> tuple[Array, Array]:
            order, position = state
            return set_entry(order, position, order[position - 1]), position - 1

        order, position = lax.while_loop(precedes_previous, shift_previous, (order, position))
        return set_entry(order, position, index)

    size = len(magnitudes)
    is_short = size <= MAX_INSERTION_LENGTH
    order = jnp.arange(size, dtype=jnp.uint32) if is_short else _sort_into_buckets(magnitudes)
    return lax.fori_loop(jnp.uint32(1), jnp.uint32(size), insert_entry, order).astype(jnp.int32)


def _sort_into_buckets(magnitudes: Array) -> Array:
    """The stable order of the buckets, from the largest magnitudes. The zeros fill the last."""
    size, bit_count = len(magnitudes), 8 * magnitudes.dtype.itemsize
    num_buckets = BUCKETS_PER_ENTRY * size
    # The leading bits of a float are a piecewise linear logarithm.
    bits = lax.bitcast_convert_type(magnitudes, f"int{bit_count}") >> (bit_count - 32)
    logarithms = jnp.where(magnitudes > 0, bits.astype(jnp.int32), 0)
    depths = jnp.where(magnitudes > 0, logarithms.max() - logarithms, 0).astype(jnp.float32)
    buckets = (depths * ((num_buckets - 2) / (depths.max() + 1))).astype(jnp.int32)
    buckets = jnp.where(magnitudes > 0, buckets, num_buckets - 1).astype(jnp.uint32)
    counts = jnp.zeros(num_buckets, jnp.uint32).at[buckets].add(1, mode="promise_in_bounds")

    def accumulate_count(bucket: Array, ends: Array) -> Array:
        return set_entry(ends, bucket, ends[bucket] + ends[bucket - 1])

    # Each update reads what the one before it wrote, so that XLA performs both in place.
    def fill_bucket(offset: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (ends, order), index = state, size - 1 - offset
        ends = set_entry(ends, buckets[index], ends[buckets[index]] - 1)
        return ends, set_entry(order, ends[buckets[index]], index)

    ends = lax.fori_loop(jnp.uint32(1), jnp.uint32(num_buckets), accumulate_count, counts)
    return lax.fori_loop(jnp.uint32(0), jnp.uint32(size), fill_bucket, (ends, buckets))[1]
