"""One player's update on the median block: a step of ADMM, or of proximal gradient.

Both descend on |y_k - x_k t|^2 / m + lam g(t) for blocks of m rows, with step size m / (2 rho).

References:
    Zouhir and Durand (2022), *Introduction to robust estimation*, Figure 5.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrobust._kernels import dispatch
from jaxrobust.regression.mom.preconditioning import estimate_curvature, get_max_inlier_squared_norm
from jaxrobust.regression.problem import Problem

# Up to this n / p, ADMM computes x x' once. Indexing it is much cheaper than a product per block.
MAX_GRAM_ROWS_PER_COLUMN = 4


class SolverState(NamedTuple):
    """The iterates of one player.

    Attributes:
        t: The point at which the blocks' losses are compared.
        z: The last output of the prox, which is the player's estimate.
        dual: A subgradient of lam g at z. ADMM's u is m / 2 times it.
    """

    t: Array
    z: Array
    dual: Array


class BlockRows(NamedTuple):
    """The block `indices[mask]`, the design at `indices`, the residuals of all rows at t, and m."""

    indices: Array | slice
    mask: Array
    design: Array
    residuals: Array
    mean_size: Array


# (v, step_size) -> z
type Prox = Callable[[Array, Array], Array]
# (state, block, step_size, prox) -> state
type Update = Callable[[SolverState, BlockRows, Array, Prox], SolverState]


def build_admm_update(problem: Problem) -> Update:
    """ADMM's updates of t, z and the dual variable."""
    (n, p), multiply = problem.design.shape, dispatch.multiply_small_arrays
    row_gram = problem.design @ problem.design.T if n <= MAX_GRAM_ROWS_PER_COLUMN * p else None

    def solve_ridge(block: BlockRows, x: Array, y: Array, rho: Array) -> Array:
        """(x'x + rho I)^-1 x'y on the rows of the block, through the smaller of x'x and x x'."""
        mask, y = block.mask[:, None], jnp.where(block.mask, y, 0)
        if len(x) >= p:
            return _solve_regularized(
                dispatch.compute_gram(jnp.where(mask, x, 0)), rho, multiply(y, x)
            )
        gram = x @ x.T if row_gram is None else _select_submatrix(row_gram, block.indices)
        return multiply(_solve_regularized(jnp.where(mask & mask.T, gram, 0), rho, y), x)

    def update_state(
        state: SolverState, block: BlockRows, step_size: Array, prox: Prox
    ) -> SolverState:
        x, y = block.design, problem.y[block.indices]
        anchor = state.z - step_size * state.dual
        t = anchor + solve_ridge(
            block, x, y - multiply(x, anchor), block.mean_size / (2 * step_size)
        )
        v = t + step_size * state.dual
        z = prox(v, step_size)
        return SolverState(t, z, (v - z) / step_size)

    return update_state


def build_gradient_update(problem: Problem) -> Update:
    """A proximal gradient step, limited by the block's curvature. Momentum supplies the rest."""
    x = problem.design
    curvature = estimate_curvature(x, problem.present)
    max_squared_norm = get_max_inlier_squared_norm(x)
    # `estimate_curvature` caps each squared norm. The excess of a block's rows over the cap bounds
    # what they add to its largest eigenvalue.
    row_excess = jnp.maximum(jnp.sum(x * x, axis=1) - max_squared_norm, 0)

    def update_state(
        state: SolverState, block: BlockRows, step_size: Array, prox: Prox
    ) -> SolverState:
        inlier_curvature = curvature + max_squared_norm / block.mean_size
        block_excess = jnp.sum(row_excess[block.indices], where=block.mask) / block.mean_size
        inlier_step = jnp.minimum(step_size, 0.5 / inlier_curvature)
        block_step = jnp.minimum(step_size, 0.5 / (inlier_curvature + block_excess))
        residuals = jnp.where(block.mask, block.residuals[block.indices], 0)
        correlations = dispatch.multiply_small_arrays(residuals, block.design)
        v = state.t + (2 * block_step / block.mean_size) * correlations
        z = prox(v, block_step)
        momentum = 1 - inlier_step / step_size
        return SolverState(z + momentum * (z - state.z), z, (v - z) / block_step)

    return update_state


def _select_submatrix(matrix: Array, indices: Array | slice) -> Array:
    if isinstance(indices, slice):
        return matrix[indices, indices]
    return matrix.at[indices[:, None], indices].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def _solve_regularized(gram: Array, rho: Array, b: Array) -> Array:
    matrix = gram + rho * jnp.eye(len(b), dtype=b.dtype)
    solution = dispatch.solve_positive_definite(matrix, b)
    # A row of huge norm can make the matrix singular after rounding. Its block then has no effect.
    return jnp.where(jnp.isfinite(solution), solution, 0)


UPDATE_BUILDERS = {"admm": build_admm_update, "gradient": build_gradient_update}
