"""Ranking by comparing all pairs. On short rows it is faster than sorting, on a CPU or a GPU."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._kernels.cpu import reductions
from jaxrobust._kernels.float_encoding import decode_floats, encode_floats

# The row lengths up to which comparing all pairs is faster than a sort.
MAX_SELECTION_LENGTH = 48
MAX_RANKING_LENGTH = 256


def select_ranks(x: Array, ranks: Array) -> Array:
    return decode_floats(select_keys(x.T, ranks))


# The CPU's and the GPU's branch both call this, and the jit traces it once for the two.
@jax.jit
def select_keys(x: Array, ranks: Array) -> Array:
    """The key at a sorted position of a column is the largest with at most that many below it."""
    keys = encode_floats(x)
    others = jnp.split(keys, len(keys))
    counts_below = functools.reduce(lax.add, [(y < keys).astype(jnp.int32) for y in others])
    candidates = [
        jnp.where(count <= ranks, key, 0) for key, count in zip(keys, counts_below, strict=True)
    ]
    return functools.reduce(lax.max, candidates)


def compute_centered_ranks(x: Array) -> Array:
    axis = reductions.choose_reduction_axis(x)
    values = jnp.moveaxis(x, -1, axis)

    def add_comparison(j: Array, ranks: Array) -> Array:
        other = lax.dynamic_slice_in_dim(values, j, 1, axis)
        return ranks + ((other < values).astype(jnp.int32) - (other > values))

    ranks = lax.fori_loop(
        0, x.shape[-1], add_comparison, jnp.zeros_like(values, jnp.int32), unroll=4
    )
    return jnp.moveaxis(ranks, axis, -1)
