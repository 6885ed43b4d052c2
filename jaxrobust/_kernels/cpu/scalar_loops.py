"""Access to single entries, for loops that XLA's CPU backend compiles to one native function.

It does not after `vmap` has batched a loop, or if the body has many independent reads of arrays
over 128 kB. It then launches each operation as a kernel, 100 times slower, so time long inputs too.
Indices are uint32, whose bounds check takes half the instructions of a signed index's.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

INDEX_DTYPE = jnp.uint32


def get_entry(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def read_before_update(array: Array, index: Array) -> Array:
    """`get_entry` for an array that the same iteration updates.

    XLA would otherwise repeat the read in each of its users, and copy the array to keep it valid.
    """
    return lax.optimization_barrier(get_entry(array, index))


def set_entry(array: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def loop_over_range[State](
    first: int | Array, stop: int | Array, step: Callable[[Array, State], State], state: State
) -> State:
    """`lax.fori_loop`, with an index of `INDEX_DTYPE`."""
    return lax.fori_loop(INDEX_DTYPE(first), INDEX_DTYPE(stop), step, state)
