"""The plain `jax.numpy` form of each kernel. `dispatch` documents the arguments.

These run wherever a platform has no variant, and each variant is tested against them. None loops
over a batch or reinterprets the bits of a float, which a TPU cannot do in float64.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

# Options of `x.at[indices]` that skip its checks, for indices that are known to be valid.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def select_ranks(x: Array, ranks: Array) -> Array:
    """For `x` (rows, n) and `ranks` (q, rows), the values at those positions of the sorted rows."""
    return jnp.sort(x, stable=False).at[jnp.arange(len(x)), ranks].get(**IN_BOUNDS)


def sort_columns(x: Array) -> Array:
    return lax.sort(x, dimension=0, is_stable=False)


def compute_magnitude_order(magnitudes: Array) -> Array:
    return jnp.argsort(-magnitudes, dtype=jnp.int32)


def compute_centered_ranks(x: Array) -> Array:
    ordered, order = lax.sort_key_val(x, lax.broadcasted_iota(jnp.int32, x.shape, 1))
    ranks = rank_sorted_rows(ordered, jnp.sum(~jnp.isnan(x), axis=1, dtype=jnp.int32))
    return lax.sort_key_val(order, ranks)[1]


def rank_sorted_rows(ordered: Array, count: Array) -> Array:
    """The centered ranks of sorted rows, of which the first `count` entries are not NaN."""
    n = ordered.shape[1]
    position = jnp.arange(n, dtype=jnp.int32)
    previous = ordered.at[:, jnp.maximum(position - 1, 0)].get(**IN_BOUNDS)
    following = ordered.at[:, jnp.minimum(position + 1, n - 1)].get(**IN_BOUNDS)
    below = lax.cummax(jnp.where(ordered != previous, position, 0), axis=1)
    at_most = lax.cummin(jnp.where(ordered != following, position + 1, n), axis=1, reverse=True)
    return below - (count[:, None] - at_most)


def minimize_sweep_count(events: Array) -> tuple[Array, Array]:
    events = lax.sort(events, is_stable=False)
    changes = 1 - 2 * (events & 1).astype(jnp.int32)
    counts_before = jnp.cumsum(changes, axis=1, dtype=jnp.int32) - changes
    index = jnp.argmin(counts_before, axis=1, keepdims=True)
    return counts_before.min(axis=1), jnp.take_along_axis(events, index, axis=1)[:, 0]


def find_first_index(mask: Array) -> Array:
    return lax.argmax(mask.at[..., -1].set(True), mask.ndim - 1, jnp.int32)


def sum_terms(compute_terms: Callable[[Array], Array], x: Array, axis: int) -> Array:
    terms = compute_terms(x)
    return terms.sum(axis, terms.dtype)


def map_points(
    function: Callable[..., Array], points: Array, center: Array, row_values: Sequence[Array]
) -> Array:
    return function(points - center, *(values[:, None] for values in row_values))


def sum_rows(terms: Array) -> Array:
    return terms.sum(axis=-1)


def compute_scatter_matrix(points: Array, center: Array, mask: Array) -> Array:
    centered = jnp.where(mask[:, None], points - center, 0)
    return centered.T @ centered


def gather_scaled_rows(x: Array, indices: Array, factor: float) -> Array:
    """`factor * x[indices]`, and 0 where an index is `len(x)`."""
    rows = x.at[indices].get(mode="clip", wrap_negative_indices=False)
    return jnp.where(jnp.expand_dims(indices < len(x), range(1 - x.ndim, 0)), factor * rows, 0)


def sum_gathered_rows(x: Array, table: Array, factor: float) -> tuple[Array, Array]:
    counts = jnp.sum(table < len(x), axis=0, dtype=jnp.int32)
    return gather_scaled_rows(x, table, factor).sum(axis=0), counts


def solve_positive_definite(matrix: Array, right: Array) -> Array:
    return cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), right)


def solve_semidefinite(gram: Array, right: Array, tolerance: float) -> tuple[Array, Array]:
    # Cholesky's factorization cannot skip a collinear column, so this eliminates a column a step.
    p = gram.shape[-1]
    min_pivots = tolerance * jnp.diagonal(gram, axis1=-2, axis2=-1)

    def eliminate_column(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        augmented, rank = state
        pivot = augmented[..., j, j]
        is_independent = pivot > min_pivots[..., j]
        row = jnp.where(is_independent[..., None], augmented[..., j, :] / pivot[..., None], 0)
        eliminated = augmented - augmented[..., :, j, None] * row[..., None, :]
        is_pivot_row = jnp.arange(p)[:, None] == j
        return jnp.where(is_pivot_row, row[..., None, :], eliminated), rank + is_independent

    initial = jnp.concatenate([gram, right], axis=-1), jnp.zeros(gram.shape[:-2], jnp.int32)
    augmented, rank = lax.fori_loop(0, p, eliminate_column, initial)
    return augmented[..., p:], rank


def pool_adjacent_violators(sums: Array, weights: Array) -> Array:
    # Each pass merges all adjacent blocks that do not decrease, until a pass merges none.
    def merge_blocks(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        is_block_start, _, _ = state
        block = jnp.cumsum(is_block_start) - 1
        totals = jax.ops.segment_sum(jnp.stack([sums, weights], 1), block, len(sums))[block]
        means = totals[:, 0] / totals[:, 1]
        decreases = is_block_start & jnp.append(True, means[1:] < means[:-1])
        return decreases, means, (decreases != is_block_start).any()

    initial = jnp.ones(len(sums), bool), sums, jnp.array(True)
    return lax.while_loop(lambda state: state[2], merge_blocks, initial)[1].clip(min=0)
