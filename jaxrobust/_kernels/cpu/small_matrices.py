"""Products and linear systems of a few dozen rows, for the body of a loop of many steps.

XLA compiles a loop to a single kernel, with no launch cost in its steps, unless the loop calls a
library: LAPACK, a sort, a product of two matrices, or a large reduction. These forms call none.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax

# XLA splits a longer reduction into two kernels, and gives a larger one to a library.
MAX_REDUCED_LENGTH, MAX_REDUCED_ENTRIES = 32, 4096
# The largest system that this solves faster than LAPACK.
MAX_SYSTEM_SIZE = 32
# The float32 entries of a vector register. The remainder of a row is computed one entry at a time.
ROW_ALIGNMENT = 8


def multiply_arrays(left: Array, right: Array) -> Array:
    """`left @ right`. As a reduction, a small product also compiles five times faster."""
    length = len(right)
    if length > MAX_REDUCED_LENGTH or left.size * right.size >= MAX_REDUCED_ENTRIES * length:
        return left @ right
    return jnp.sum(left.reshape(left.shape + (1,) * (right.ndim - 1)) * right, axis=left.ndim - 1)


def compute_gram(matrix: Array) -> Array:
    if len(matrix) > MAX_REDUCED_LENGTH or matrix.shape[1] > MAX_SYSTEM_SIZE:
        return matrix.T @ matrix
    # In a fusion with its producer or its consumer, the sum would not be vectorized.
    matrix = lax.optimization_barrier(matrix)
    return lax.optimization_barrier(combine_rows(matrix[:, :, None], matrix))


def combine_rows(weights: Array, rows: Array) -> Array:
    """`weights @ rows` for a few long rows, as one loop that fuses with its consumer."""
    return functools.reduce(
        lax.add, [weight * row for weight, row in zip(weights, rows, strict=True)]
    )


def align_matrix(matrix: Array) -> Array:
    """`matrix`, padded with zeros so that its product with a vector has only whole registers."""
    return jnp.pad(matrix, [(0, -size % ROW_ALIGNMENT) for size in matrix.shape])


def multiply_aligned(matrix: Array, vector: Array) -> Array:
    """The product of a matrix from `align_matrix` with a vector that is not padded."""
    return matrix @ lax.dynamic_update_slice(jnp.zeros_like(matrix[0]), vector, (0,))


def solve_positive_definite(matrix: Array, right: Array) -> Array:
    """Factorize as L L', by the rows of L^-1 [matrix, right, I] = [L', L^-1 right, L^-1]."""
    size = len(right)
    identity = jnp.eye(size, size + -(2 * size + 1) % ROW_ALIGNMENT, dtype=right.dtype)
    augmented = jnp.column_stack([matrix, right, identity])

    def compute_row(j: Array, rows: Array) -> Array:
        column = lax.optimization_barrier(rows[:, j])
        row = lax.optimization_barrier(augmented[j] - combine_rows(column, rows))
        return lax.dynamic_update_index_in_dim(rows, row / jnp.sqrt(row[j]), j, 0)

    rows = lax.fori_loop(jnp.uint32(0), jnp.uint32(size), compute_row, jnp.zeros_like(augmented))
    return jnp.sum(rows[:, size, None] * rows[:, size + 1 : 2 * size + 1], axis=0)
