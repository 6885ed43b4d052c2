"""The deepest point over a finite set of directions, by linear programming.

A point m has depth k or more if a . m >= b(k) for each signed direction a, where b(k) is the k-th
lowest a . z. The dual simplex method finds the m that meets these bounds by the widest margin.
Each of its bases bounds that margin from above, for every k at once. So k starts at its maximum,
and decreases only when a basis proves it infeasible.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.iteration import iterate
from jaxrobust.mean.tukey.directions import find_max_depth, sort_projections, split_into_batches

# Pivots update the inverse of the basis, and its rounding errors are removed after this many.
PIVOTS_PER_ROUND = 64


class _Basis(NamedTuple):
    """p + 1 constraints, their inverse and dual solution, and the (m, margin) where they meet."""

    active: Array
    inverse: Array
    multipliers: Array
    solution: Array
    pivot_count: Array
    is_optimal: Array
    is_infeasible: Array


def find_deepest_directional_point(
    z: Array, present: Array, directions: Array, max_steps: int
) -> tuple[Array, Array, Array, Array]:
    """The center of the deepest region, its depth as a count, the pivots, and `converged`."""
    (direction_count, p), n = directions.shape, present.sum(dtype=jnp.int32)
    batches = split_into_batches(directions)
    table = lax.map(lambda batch: sort_projections(z, present, batch).T, batches)
    table = table.reshape(-1, len(z))
    # The axes require no margin, because a column with ties may leave none.
    has_margin = (jnp.arange(direction_count) >= p).astype(z.dtype)[:, None]
    constraints = jnp.block([[directions, -has_margin], [-directions, -has_margin]])
    eps = jnp.finfo(z.dtype).eps

    def get_bounds(k: Array) -> Array:
        return jnp.concatenate([table[:direction_count, k - 1], -table[:direction_count, n - k]])

    def run_round(state: tuple[_Basis, Array]) -> tuple[tuple[_Basis, Array], Array]:
        basis, depth = state
        inverse = 2 * basis.inverse - basis.inverse @ constraints[basis.active] @ basis.inverse

        def may_be_feasible(k: Array) -> Array:
            # This only skips infeasible depths, so it can be lenient. The pivots decide the rest.
            return inverse[-1] @ get_bounds(k)[basis.active] >= -(eps**0.5)

        depth = jnp.maximum(find_max_depth(may_be_feasible, depth, len(z)), 1)
        b = get_bounds(depth)

        def run_pivot(basis: _Basis) -> tuple[_Basis, Array]:
            # One step of refinement corrects the rounding error in the inverse.
            solution = basis.inverse @ b[basis.active]
            solution += basis.inverse @ (b - constraints @ solution)[basis.active]
            violation = b - constraints @ solution
            tolerance = 4 * eps * (1 + jnp.abs(solution).sum())
            is_infeasible = solution[-1] < -tolerance
            is_optimal = ~(violation.max() > tolerance)
            is_done = is_optimal | is_infeasible | (basis.pivot_count >= max_steps)
            basis = basis._replace(
                solution=solution, is_optimal=is_optimal, is_infeasible=is_infeasible
            )
            entering = jnp.argmax(violation)
            basis = lax.cond(
                is_done, lambda: basis, lambda: _apply_pivot(basis, constraints, entering)
            )
            return basis, is_done

        basis, _, _ = iterate(run_pivot, basis._replace(inverse=inverse), PIVOTS_PER_ROUND)
        is_done = (basis.is_optimal & ~basis.is_infeasible) | (basis.pivot_count >= max_steps)
        return (basis, depth - basis.is_infeasible), is_done

    initial = _build_initial_basis(directions), compute_origin_depth(z, present)
    (basis, depth), _, _ = iterate(run_round, initial, max_steps)
    b = get_bounds(depth)
    point = jnp.clip(basis.solution[:p], b[:p], -b[direction_count:][:p])
    return point, depth, basis.pivot_count, basis.is_optimal & ~basis.is_infeasible


def compute_origin_depth(z: Array, present: Array) -> Array:
    """The depth of 0 along the axes. If 0 is the coordinatewise median, no point is deeper."""
    return jnp.sum(jnp.stack([z <= 0, z >= 0]) & present[:, None], axis=1, dtype=jnp.int32).min()


def _build_initial_basis(directions: Array) -> _Basis:
    """The first random direction, and the side of each axis that opposes it."""
    direction_count, p = directions.shape
    a = directions[p]
    signs = jnp.where(a > 0, -1, 1).astype(a.dtype)
    active = jnp.append(jnp.arange(p) + direction_count * (a > 0), p).astype(jnp.int32)
    inverse = jnp.vstack(
        [jnp.eye(p, p + 1, dtype=a.dtype) * signs[:, None], jnp.append(a * signs, -1)]
    )
    solution, false = jnp.zeros(p + 1, a.dtype), jnp.array(False)
    return _Basis(active, inverse, -inverse[-1], solution, jnp.int32(0), false, false)


def _apply_pivot(basis: _Basis, constraints: Array, entering: Array) -> _Basis:
    """Exchange a violated constraint for the one whose multiplier reaches zero first."""
    inverse, multipliers, eps = basis.inverse, basis.multipliers, jnp.finfo(constraints.dtype).eps
    coefficients = constraints[entering] @ inverse
    # A coefficient as small as the rounding error would make the basis singular.
    is_stable = coefficients > eps**0.5 * coefficients.max()
    leaving = jnp.argmin(jnp.where(is_stable, multipliers / coefficients, jnp.inf))
    column = inverse[:, leaving] / coefficients[leaving]
    is_leaving = jnp.arange(len(coefficients)) == leaving
    step_length = multipliers[leaving] / coefficients[leaving]
    # Where one thin slab sets the margin, all other multipliers are 0 and the pivots would stall.
    # Updating them, and keeping them above 0, perturbs the objective and removes that degeneracy.
    multipliers = jnp.maximum(jnp.abs(multipliers - step_length * coefficients), eps**2)
    return basis._replace(
        multipliers=jnp.where(is_leaving, step_length, multipliers),
        active=jnp.where(is_leaving, entering.astype(jnp.int32), basis.active),
        inverse=inverse - jnp.outer(column, coefficients - is_leaving),
        pivot_count=basis.pivot_count + 1,
    )
