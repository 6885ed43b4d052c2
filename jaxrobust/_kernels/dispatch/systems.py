"""Small products and linear systems."""

import functools

import jax.numpy as jnp
from jax import Array

from jaxrobust._kernels import reference
from jaxrobust._kernels.cpu import (
    linalg,
    small_matrices,
)
from jaxrobust._kernels.dispatch.variants import call_variant


def multiply_small_arrays(left: Array, right: Array) -> Array:
    """`left @ right`, for vectors or matrices that are often small."""
    return call_variant(small_matrices.multiply_arrays, jnp.matmul, left, right)


def compute_gram(matrix: Array) -> Array:
    """`matrix.T @ matrix`, for a matrix that is often small."""
    return call_variant(small_matrices.compute_gram, lambda matrix: matrix.T @ matrix, matrix)


def solve_positive_definite(matrix: Array, right: Array) -> Array:
    """The solution for a vector `right`. It is not finite if `matrix` is not positive definite."""
    if len(right) > small_matrices.MAX_SYSTEM_SIZE:
        return reference.solve_positive_definite(matrix, right)
    return call_variant(
        small_matrices.solve_positive_definite, reference.solve_positive_definite, matrix, right
    )


def solve_semidefinite(gram: Array, right: Array, tolerance: float) -> tuple[Array, Array]:
    """Solve `gram @ solution = right`, whatever the rank of `gram`.

    Args:
        gram: Symmetric positive semi-definite matrices, of shape (..., p, p).
        right: The right-hand sides, of shape (..., p, k), with the same batch axes.
        tolerance: A column is collinear with earlier ones if they leave at most this fraction of
            its diagonal entry. Its row of the solution is then 0.

    Returns:
        The solution, of the shape of `right`, and the int32 rank of each matrix.
    """
    return call_variant(
        functools.partial(linalg.solve_semidefinite, tolerance=tolerance),
        functools.partial(reference.solve_semidefinite, tolerance=tolerance),
        gram,
        right,
    )
