"""Weighted least squares of the last column of a table on the others, for a table of any rank."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._core.iteration import iterate
from jaxrobust._kernels.dispatch import compute_sum, prevent_fusion, reduce_together

# Each column gets a ridge of this many epsilons of its norm, so that a design of any rank has an
# invertible R factor. That is just above the rounding error of the factorisation.
RIDGE_EPSILONS = 16
# Conjugate gradients end with a step that lowers RSS by less than this fraction.
MIN_RSS_DECREASE = 1e-4
MAX_GRADIENT_STEPS = 32


class LeastSquaresFit(NamedTuple):
    """A weighted least-squares fit, with G = X' W X.

    Attributes:
        beta: The coefficients.
        transform: R^-T, padded for y. `transform @ table` is orthonormal under the weights.
        leverages: x' G^-1 x for each row x. It is huge outside the span of the weighted rows.
    """

    beta: Array
    transform: Array
    leverages: Array


def factorize_by_qr(table: Array, weights: Array) -> Array:
    """The R factor of the weighted rows of `table`, with a ridge on all columns but the last."""
    weighted = prevent_fusion(jnp.sqrt(weights) * table)
    ridges = jnp.sqrt(compute_squared_ridges(compute_sum(weighted**2)))
    ridge_rows = np.eye(len(table), len(table) - 1, dtype=table.dtype) * ridges[:, None]
    return jnp.linalg.qr(jnp.hstack([weighted, ridge_rows]).T, mode="r")


def factorize_table(table: Array, weights: Array, gram_weights: Array) -> tuple[Array, Array]:
    """Cholesky's factor under `gram_weights`, or if that is inaccurate, QR's under `weights`.

    The first takes a quarter of the time, but needs columns that are far from collinear. Its last
    column is 0, so the coefficients are left to `refine_coefficients`.

    Returns:
        The R factor, and whether it is Cholesky's.
    """
    gram = ((table * gram_weights) @ table.T)[:-1, :-1]
    identity = np.eye(len(gram), dtype=gram.dtype)
    ridges = identity * compute_squared_ridges(gram)
    factor = lax.linalg.cholesky(gram + ridges, symmetrize_input=False).T
    is_small_pivot = jnp.logical_and(
        identity > 0, ~(factor**2 > jnp.finfo(gram.dtype).eps ** 0.25 * gram)
    )
    is_accurate = compute_sum(is_small_pivot.ravel()) == 0
    return lax.cond(
        is_accurate, lambda: jnp.pad(factor, (0, 1)), lambda: factorize_by_qr(table, weights)
    ), is_accurate


def compute_squared_ridges(squared_norms: Array) -> Array:
    return (RIDGE_EPSILONS * jnp.finfo(squared_norms.dtype).eps) ** 2 * (squared_norms + 1)


def solve_factor(table: Array, factor: Array) -> LeastSquaresFit:
    """The fit that has the R factor `factor`."""
    identity = np.eye(len(factor) - 1, dtype=table.dtype)
    inverse = lax.linalg.triangular_solve(factor[:-1, :-1], identity, left_side=True)
    transform = jnp.pad(inverse.T, ((0, 0), (0, 1)))
    leverages = compute_sum((transform @ table) ** 2, axis=0)
    return LeastSquaresFit(inverse @ factor[:-1, -1], transform, leverages)


def refine_coefficients(table: Array, weights: Array, transform: Array, beta: Array) -> Array:
    """The least-squares coefficients, by conjugate gradients from `beta`.

    `transform` is the preconditioner. If it is that of `weights`, the first step is exact, and the
    second removes its rounding error.
    """

    def run_step(state: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
        beta, residuals, direction, last_squared_norm = state
        gradient = transform @ (table @ (weights * residuals))
        squared_norm = compute_sum(gradient**2)
        direction = gradient + squared_norm / last_squared_norm * direction
        change = direction @ transform
        image = change @ table
        curvature, slope, rss = reduce_together(
            sums=[weights * image**2, weights * image * residuals, weights * residuals**2]
        )
        length = jnp.where(curvature > 0, slope / curvature, 0)
        state = beta + length * change[:-1], residuals - length * image, direction, squared_norm
        return state, ~(length * slope > MIN_RSS_DECREASE * rss)

    residuals = jnp.append(-beta, 1) @ table
    initial_state = beta, residuals, jnp.zeros_like(beta), jnp.ones((), beta.dtype)
    return iterate(run_step, initial_state, MAX_GRADIENT_STEPS)[0][0]


def select_columns(table: Array, strengths: Array, count: int) -> tuple[Array, Array, Array]:
    """The `count` columns of the largest `strengths`, followed by the last column of `table`.

    Returns:
        Those columns, and their indices and strengths. A column whose strength is 0 is replaced by
        zeros, and its index is out of bounds.
    """
    # In float32, `top_k` does not sort.
    strengths, indices = lax.top_k(strengths.astype(jnp.float32), count)
    indices = jnp.where(strengths > 0, indices, len(table))
    all_indices = jnp.append(indices, np.int32(len(table) - 1))
    return table.at[all_indices].get(mode="fill", fill_value=0), indices, strengths
