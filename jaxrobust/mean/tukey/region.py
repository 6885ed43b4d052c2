"""The deepest region in the plane, by cutting planes.

A point has depth k or more unless some line has it on one side with fewer than k rows. So a point
that is not that deep yields a line that cuts it off the region, and a polygon around the region
can be clipped until it is the region, or is empty.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.iteration import iterate
from jaxrobust._core.standardization import ColumnScaling
from jaxrobust._kernels.dispatch import prevent_fusion, select_ranks
from jaxrobust.mean.tukey.columns import bound_rounding_error
from jaxrobust.mean.tukey.plane import compute_planar_depth
from jaxrobust.mean.tukey.polygon import (
    Polygon,
    build_box,
    clip_polygon,
    compute_centroid,
    compute_cross_product,
)

# The phases of the search, which share one loop so that the depth is compiled once.
# FIND_DEPTH tests the centroid of a polygon around all points deeper than the best, until it is
# empty. FIND_REGION tests the corners of a polygon around the deepest region. TEST_CENTROID tests
# that region's centroid.
FIND_DEPTH, FIND_REGION, TEST_CENTROID = range(3)
# A polygon around a segment extends up to 2 rounding errors to each side, and `compute_centroid`
# compares twice its area.
SEGMENT_RESOLUTION = 8


class _SearchState(NamedTuple):
    """The polygon being clipped, and the deepest point so far with its depth."""

    polygon: Polygon
    best_point: Array
    depth: Array
    phase: Array


def find_deepest_planar_point(
    z: Array, present: Array, scaling: ColumnScaling, max_steps: int
) -> tuple[Array, Array, Array, Array]:
    """The centroid of the deepest region, its depth as a count, the steps, and `converged`."""
    n = present.sum(dtype=jnp.int32)
    # Some point has depth n / 3 or more (Rado's theorem), which bounds each coordinate.
    rank = (n - 1) // 3
    bounds = select_ranks(jnp.where(present, z.T, jnp.nan), jnp.array([[rank], [n - 1 - rank]]))
    initial_box, row_error = build_box(*bounds), bound_rounding_error(z, scaling)

    def run_step(search: _SearchState) -> tuple[_SearchState, Array]:
        polygon, phase = search.polygon, search.phase
        corner_index = jnp.argmax(polygon.is_untested)
        resolution = SEGMENT_RESOLUTION * bound_rounding_error(polygon.corners[0], scaling)
        centroid = compute_centroid(polygon, resolution)
        point = jnp.where(phase == FIND_REGION, polygon.corners[corner_index], centroid)
        (depth,), (direction,) = compute_planar_depth(
            point[None], bound_rounding_error(point[None], scaling), z, row_error, present
        )
        is_best = (phase != FIND_REGION) & (depth >= search.depth)
        best_point = jnp.where(is_best, point, search.best_point)
        max_depth = jnp.where(phase == FIND_REGION, search.depth, jnp.maximum(depth, search.depth))

        target_depth = max_depth + (phase == FIND_DEPTH)
        polygon = polygon._replace(is_untested=polygon.is_untested.at[corner_index].set(False))
        clipped = lax.cond(
            depth < target_depth,
            lambda: _cut_polygon(polygon, z, present, scaling, direction, target_depth),
            lambda: polygon,
        )
        is_unchanged = (clipped.corners == polygon.corners).all()
        is_exhausted = (clipped.size == 0) | (max_depth == n) | is_unchanged
        restarts = (phase == FIND_DEPTH) & is_exhausted
        is_phase_done = restarts | ((phase == FIND_REGION) & ~clipped.is_untested.any())
        clipped = jax.tree.map(lambda a, b: jnp.where(restarts, a, b), initial_box, clipped)
        state = _SearchState(clipped, best_point, max_depth, phase + is_phase_done)
        return state, phase == TEST_CENTROID

    initial = _SearchState(initial_box, jnp.zeros_like(z[0]), jnp.int32(0), jnp.int32(FIND_DEPTH))
    final, num_steps, converged = iterate(run_step, initial, max_steps)
    return final.best_point, final.depth, num_steps, converged


def _cut_polygon(
    polygon: Polygon,
    z: Array,
    present: Array,
    scaling: ColumnScaling,
    direction: Array,
    depth: Array,
) -> Polygon:
    """Cut off the right of the line along `direction` that has the row of rank `depth` on it.

    The line is also rotated about that row, both ways, until it meets another. The region's edges
    are lines through two rows, and there are finitely many, so the search terminates.

    Each line is moved outward by the rounding error of its rows, so the polygon keeps a region that
    is only a segment or a point. The depth allows for the point's rounding error as well, so a
    point that is not deep enough is still cut off.
    """
    offset = compute_cross_product(direction, z)
    offset -= bound_rounding_error(z, scaling) @ jnp.abs(direction[::-1])
    # Stored once, so that all its uses see the same rounding.
    offset = prevent_fusion(jnp.where(present, offset, jnp.nan))
    pivot_offset = select_ranks(offset, depth - 1)
    index = jnp.argmin(jnp.where(present, jnp.abs(offset - pivot_offset), jnp.inf))
    pivot, offset = z[index], offset - offset[index]
    is_other = present & (z != pivot).any(axis=1)
    cotangent = (z - pivot) @ direction / offset
    cotangents = jnp.where(is_other, jnp.stack([cotangent, -cotangent]), -jnp.inf)
    hit_index = jnp.argmax(cotangents, axis=1)
    # Another row on the line has an infinite cotangent, so it is among those hit.
    can_rotate = (is_other & (offset != 0))[hit_index].all()
    signs = jnp.sign(offset[hit_index]) * jnp.array([1, -1], z.dtype)
    orientations = jnp.where(can_rotate, signs, 0)

    def clip_by_line(polygon: Polygon, line: tuple[Array, ...]) -> tuple[Polygon, None]:
        second, is_row, orientation = line
        a, b = pivot - polygon.corners, second - is_row * polygon.corners
        margin = is_row * jnp.abs(a) @ bound_rounding_error(second, scaling)[::-1]
        margin += jnp.abs(b) @ bound_rounding_error(pivot, scaling)[::-1]
        return clip_polygon(polygon, orientation * compute_cross_product(a, b) + margin), None

    # Each line passes through the pivot, and through a second row or along a direction.
    seconds, is_row = jnp.vstack([z[hit_index], direction]), jnp.array([1, 1, 0], z.dtype)
    return lax.scan(clip_by_line, polygon, (seconds, is_row, jnp.append(orientations, 1)))[0]
