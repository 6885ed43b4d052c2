"""The exact Lasso path, by least angle regression.

Between two knots the support and its signs are fixed, and the minimiser of
|r|^2 / 2 + lam |beta|_1 is linear in lam. At a knot one column enters or leaves the support, which
is a rank-one update of an orthonormal basis of it. No Gram matrix is formed, so the path resolves
columns as nearly collinear as a year and its square.

References:
    Efron et al., *Least angle regression*.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._kernels.dispatch import prevent_fusion, reduce_together, select_at_maximum

# The rounding error of an inner product of two unit vectors is at most about this many epsilons.
CORRELATION_EPSILONS = 4
# The basis is read in blocks of this many rows, so that a knot's cost follows the support's size.
BLOCK_SIZE = 16
# A projection that leaves less than this fraction of a column's norm is repeated.
MIN_REMAINING_NORM = 0.3
# A path typically has two knots per column of its largest support.
MAX_KNOTS_PER_SLOT = 8
# The slot of a column outside the support, and of one that is also collinear with it.
INACTIVE, COLLINEAR = -1, -2


class LassoProblem(NamedTuple):
    """The regression of `y` on the weighted, centered and scaled columns of a table.

    Attributes:
        table: The table, whose first column is the intercept's.
        root_weights: The factor of each row.
        mean: The multiple of the intercept's column that is subtracted from each column.
        inverse_units: Factors that give a typical column the norm 1. One of 0 omits its column.
        norms: The norm of each scaled column.
        y: Weighted and centered, with the norm 1 or 0.
        rounding_errors: For each scaled column, a bound on the norm of its rounding error.
    """

    table: Array
    root_weights: Array
    mean: Array
    inverse_units: Array
    norms: Array
    y: Array
    rounding_errors: Array

    @property
    def max_knots(self) -> int:
        """The limit on the knots of a path. Each collinear column costs one."""
        return MAX_KNOTS_PER_SLOT * min(self.table.shape) + len(self.table)

    def compute_column(self, index: Array) -> Array:
        centered = self.table[index] - self.mean[index] * self.table[0]
        return self.inverse_units[index] * self.root_weights * centered

    def compute_correlations(self, vector: Array) -> Array:
        """The inner product of each column with `vector`."""
        products = self.table @ (self.root_weights * vector)
        return self.inverse_units * (products - self.mean * products[0])


class PathSegment(NamedTuple):
    """A linear segment of the path. Two rows a stand for the value a[0] + lam * a[1].

    Each column of the support has a slot. A vector in the support's span is stored as its n
    entries, followed by its coefficient on the column in each slot.

    Attributes:
        tableau: Two rows: the coefficient of each column of the support, and the inner product of
            each other column with the residuals.
        residuals: Two orthogonal rows.
        signs: The sign of each column's coefficient, which is 0 outside the support.
        slots: Each column's slot, or `INACTIVE` or `COLLINEAR`.
        slot_errors: The rounding error of the column in each slot, or 0 for a free slot.
        basis: The first `size` rows are an orthonormal basis of the support, and the rest are 0.
        size: The number of columns in the support.
        num_knots: The number of knots passed.
        knot: The lam at which the segment ends, or 0 for the last segment.
        column: The column that enters or leaves at `knot`.
    """

    tableau: Array
    residuals: Array
    signs: Array
    slots: Array
    slot_errors: Array
    basis: Array
    size: Array
    num_knots: Array
    knot: Array
    column: Array


def build_first_segment(problem: LassoProblem) -> PathSegment:
    """The segment above the first knot, whose support is empty."""
    (p, n), dtype = problem.table.shape, problem.y.dtype
    slot_count = min(n, p)
    correlations = problem.compute_correlations(problem.y)
    knot, column = select_at_maximum(jnp.abs(correlations))
    return PathSegment(
        tableau=jnp.pad(correlations[None], ((0, 1), (0, 0))),
        residuals=jnp.pad(problem.y[None], ((0, 1), (0, 0))),
        signs=jnp.zeros(p, dtype),
        slots=jnp.full(p, INACTIVE, jnp.int32),
        slot_errors=jnp.zeros(slot_count, dtype),
        basis=jnp.zeros((BLOCK_SIZE * (slot_count // BLOCK_SIZE + 1), n + slot_count), dtype),
        size=jnp.int32(0),
        num_knots=jnp.int32(0),
        knot=knot,
        column=column,
    )


def follow_path(problem: LassoProblem, segment: PathSegment, lam: Array) -> PathSegment:
    """The segment that holds `lam`, from an earlier one, unless `problem.max_knots` is reached."""
    return lax.while_loop(
        lambda segment: (segment.knot > lam) & (segment.num_knots < problem.max_knots),
        functools.partial(_pass_knot, problem),
        segment,
    )


def _pass_knot(problem: LassoProblem, segment: PathSegment) -> PathSegment:
    """The next segment, at the cost of one product with the table."""
    (p, n), slot_count, j = problem.table.shape, len(segment.slot_errors), segment.column
    leaves = segment.slots[j] >= 0
    slot = jnp.where(leaves, segment.slots[j], lax.argmin(segment.slot_errors, 0, np.int32))
    is_column, is_slot = jnp.arange(p) == j, jnp.arange(slot_count) == slot
    is_slot_entry = jnp.arange(-n, slot_count) == slot

    # Every update is a multiple of `vector`: the part of column j that is orthogonal to the rest of
    # the support. A second projection removes the rounding error of one that cancelled most of it.
    slot_errors = jnp.where(is_slot, problem.rounding_errors[j], segment.slot_errors)
    min_squared_norm = jnp.where(leaves, 0, (MIN_REMAINING_NORM * problem.norms[j]) ** 2)

    def project_column(state: tuple[Array, ...]) -> tuple[Array, ...]:
        vector = _project_vector(segment, state[1], is_slot_entry, leaves)
        errors = jnp.pad(slot_errors * vector[n:], (0, n - slot_count))
        terms = [vector[:n] ** 2, errors**2, vector[:n] * segment.residuals[0]]
        return state[0] + 1, vector, *reduce_together(sums=terms)

    column = jnp.pad(problem.compute_column(j), (0, slot_count)) + is_slot_entry
    zero = jnp.zeros_like(segment.knot)
    _, vector, squared_norm, squared_error, product = lax.while_loop(
        lambda state: state[0] < jnp.where(state[2] < min_squared_norm, 2, 1),
        project_column,
        (jnp.int32(0), jnp.where(leaves, 0, column), zero, zero, zero),
    )
    entries, coefficients = vector[:n], vector[n:]
    enters = ~leaves & (segment.size < slot_count) & (squared_norm > squared_error)
    inverse_norm = jnp.where(enters | leaves, lax.rsqrt(squared_norm), 0)

    # A column that enters has the inner product sign * lam, and one that leaves the coefficient 0.
    at_zero, slope = segment.tableau[:, j]
    sign = jnp.where(leaves, segment.signs[j], jnp.sign(at_zero))
    entry_steps = jnp.stack([product, slope - sign])
    steps = inverse_norm**2 * jnp.where(leaves, -segment.tableau[:, j], entry_steps)[:, None]
    correlations = problem.compute_correlations(entries)
    changes = jnp.where(
        segment.slots >= 0, coefficients.at[segment.slots].get(mode="clip"), -correlations
    )
    pivots = jnp.where(leaves, sign * np.arange(2, dtype=sign.dtype)[:, None] - steps, steps)
    tableau = jnp.where(is_column & (enters | leaves), pivots, segment.tableau + steps * changes)

    signs = jnp.where(is_column, enters * sign, segment.signs)
    # After a column leaves, one that was collinear with the support may be independent of it.
    slots = jnp.where(is_column, jnp.where(enters, slot, COLLINEAR), segment.slots)
    slots = jnp.where(leaves, jnp.maximum(slots, INACTIVE), slots)
    tableau, signs, slots = prevent_fusion((tableau, signs, slots))
    knot, next_column = select_at_maximum(_compute_knots(tableau, signs, slots))
    basis = _reflect_basis(segment, vector, inverse_norm, n + slot, leaves)
    last_row = jnp.where(enters, inverse_norm * vector, 0)
    return PathSegment(
        tableau=tableau,
        residuals=segment.residuals - steps * entries,
        signs=signs,
        slots=slots,
        slot_errors=jnp.where(enters, slot_errors, segment.slot_errors * ~(is_slot & leaves)),
        basis=lax.dynamic_update_index_in_dim(basis, last_row, segment.size - leaves, 0),
        size=segment.size + enters - leaves,
        num_knots=segment.num_knots + 1,
        knot=jnp.minimum(knot, segment.knot),
        column=next_column,
    )


def _project_vector(
    segment: PathSegment, vector: Array, is_slot_entry: Array, leaves: Array
) -> Array:
    """`vector`, less its projection on the support.

    If a column `leaves`, each row of the basis is added instead, times its entry in that column's
    slot. The sum is orthogonal to the other columns of the support.
    """
    is_row_entry = np.arange(len(vector)) < segment.residuals.shape[1]

    def project_block(state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, vector = state
        block = lax.dynamic_slice_in_dim(
            segment.basis, start, BLOCK_SIZE, allow_negative_indices=False
        )
        probe = jnp.where(leaves, is_slot_entry, jnp.where(is_row_entry, -vector, 0))
        return start + BLOCK_SIZE, vector + (block @ probe) @ block

    return lax.while_loop(
        lambda state: state[0] < segment.size, project_block, (jnp.int32(0), vector)
    )[1]


def _reflect_basis(
    segment: PathSegment, vector: Array, inverse_norm: Array, slot_entry: Array, leaves: Array
) -> Array:
    """If a column `leaves`, the basis after the reflection that moves `vector` to its last row."""
    last_row, is_slot_entry = segment.basis[segment.size - 1], jnp.arange(len(vector)) == slot_entry
    pivot = inverse_norm * last_row[slot_entry]
    normal = (inverse_norm * vector + jnp.where(pivot < 0, -last_row, last_row)) / (1 + abs(pivot))

    def reflect_block(state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, basis = state
        block = lax.dynamic_slice_in_dim(basis, start, BLOCK_SIZE, allow_negative_indices=False)
        coordinates = prevent_fusion(inverse_norm * block[:, slot_entry])
        block = jnp.where(is_slot_entry, 0, block - coordinates[:, None] * normal)
        return start + BLOCK_SIZE, lax.dynamic_update_slice_in_dim(basis, block, start, 0)

    return lax.while_loop(
        lambda state: leaves & (state[0] < segment.size),
        reflect_block,
        (jnp.int32(0), segment.basis),
    )[1]


def _compute_knots(tableau: Array, signs: Array, slots: Array) -> Array:
    """The lam at which each column would enter or leave the support, or 0."""
    (at_zero, slope), eps = tableau, jnp.finfo(tableau.dtype).eps
    # A column enters when its inner product reaches +-lam, and leaves when its coefficient reaches
    # 0. The rate is positive, but can round to 0 for a column nearly equal to one in the support.
    rates = jnp.where(slots >= 0, abs(slope), jnp.maximum(1 - jnp.sign(at_zero) * slope, eps))
    can_enter = (slots == INACTIVE) & (abs(at_zero) > CORRELATION_EPSILONS * eps)
    return jnp.where(can_enter | (signs * at_zero < 0), abs(at_zero) / rates, 0)
