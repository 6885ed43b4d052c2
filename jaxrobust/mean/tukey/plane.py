"""Exact depth in the plane, by rotating a line about the point."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._kernels.dispatch import minimize_sweep_count, prevent_fusion


def compute_planar_depth(
    points: Array, point_error: Array, z: Array, row_error: Array, present: Array
) -> tuple[Array, Array]:
    """For each point, the fewest rows on or to the right of a line through it, and its direction.

    As the line rotates, a row is on its right over an arc of half a turn. So the depth is the
    smallest number of arcs that cover one direction, which a sweep over their ends finds.
    `point_error` and `row_error` bound the rounding error of each entry of `points` and of `z`.
    """
    arcs = _compute_arcs(points, point_error, z, row_error, present)
    starts, ends, events = arcs[:, 0], arcs[:, 1], lax.collapse(arcs, 1)
    min_change, threshold = minimize_sweep_count(events)
    # Every row present is counted at angle 0, unless its arc starts there or later and then ends.
    count_at_zero = present.sum(dtype=jnp.int32) - jnp.sum(ends > starts + 1, 1, dtype=jnp.int32)
    return count_at_zero + min_change, _bisect_gap(events, threshold, z.dtype)


def _get_quarter_turn(array: Array) -> int:
    """Angles are fixed-point integers, in which a full turn overflows into the sign bit."""
    return 1 << (8 * array.dtype.itemsize - 3)


def _compute_arcs(
    points: Array, point_error: Array, z: Array, row_error: Array, present: Array
) -> Array:
    """The even start and the odd end of each arc, in shape (len(points), 2, len(z)).

    A row stands for the box of its rounding error and the point's, so rows that are collinear in
    decimal remain so. A row that is missing, or whose box holds the point, gets the arc (0, 1).
    """
    dx, dy = (z[:, j] - points[:, j, None, None] for j in range(2))
    x_error, y_error = (row_error[:, j] + point_error[:, j, None, None] for j in range(2))
    # In this form a point that is NaN, such as an empty polygon's centroid, coincides with no row.
    has_arc = present & ~((jnp.abs(dx) <= x_error) & (jnp.abs(dy) <= y_error))

    # An arc starts at the box's most clockwise corner, and ends opposite its most counterclockwise.
    quarter_turn, dtype = _get_quarter_turn(z), jnp.dtype(f"int{8 * z.dtype.itemsize}")
    is_end = jnp.arange(2, dtype=dtype)[:, None]
    sense = (2 * is_end - 1).astype(z.dtype)

    def shift_y(x: Array) -> Array:
        return dy + jnp.where(x < 0, -sense, sense) * y_error

    x = dx - jnp.where(shift_y(dx) < 0, -sense, sense) * x_error
    y = shift_y(x)
    # Position on the unit diamond orders directions as the angle does, with no trigonometry.
    height = 2 * (y / (jnp.abs(x) + jnp.abs(y)) * (quarter_turn // 2)).astype(dtype)
    angle = jnp.where(x < 0, 2 * quarter_turn - height, height) + 2 * quarter_turn * is_end
    return prevent_fusion(jnp.where(has_arc, angle & (4 * quarter_turn - 1), 0) + is_end)


def _bisect_gap(events: Array, threshold: Array, dtype: jnp.dtype) -> Array:
    """The direction halfway between the events before and after each `threshold`."""
    quarter_turn = _get_quarter_turn(events)
    mask = 4 * quarter_turn - 1
    offsets = (events - threshold[:, None]) & mask
    # One reduction of a pair compiles to one kernel, and two reductions to seven.
    after, before = lax.reduce(
        (offsets, mask - offsets),
        (events.dtype.type(mask),) * 2,
        lambda a, b: tuple(map(lax.min, a, b)),
        [1],
    )
    # Each coordinate on the unit diamond is a triangle wave of the angle, exact in integers.
    phases = (threshold + (after - before) // 2)[:, None] - quarter_turn * jnp.arange(
        2, dtype=events.dtype
    )
    return (jnp.abs((phases & mask) - 2 * quarter_turn) - quarter_turn).astype(dtype) / quarter_turn
