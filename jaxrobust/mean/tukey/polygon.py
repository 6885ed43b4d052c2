"""Convex polygons in arrays of a fixed size. They may collapse to a segment or a point."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrobust._kernels.dispatch import prevent_fusion

MAX_CORNERS = 32


class Polygon(NamedTuple):
    """`size` corners in order, padded with copies of the first, and the mask of untested ones."""

    corners: Array
    is_untested: Array
    size: Array


def build_box(low: Array, high: Array) -> Polygon:
    """The axis-aligned rectangle between the corners `low` and `high`."""
    is_high = jnp.zeros((MAX_CORNERS, 2), bool).at[1:3, 0].set(True).at[2:4, 1].set(True)
    return Polygon(jnp.where(is_high, high, low), jnp.arange(MAX_CORNERS) < 4, jnp.int32(4))


def compute_cross_product(a: Array, b: Array) -> Array:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def clip_polygon(polygon: Polygon, values: Array) -> Polygon:
    """The part where an affine function, with `values` at the corners, is not negative.

    If the part has more than `MAX_CORNERS` corners, the polygon is returned unchanged.
    """
    corners, index = polygon.corners, jnp.arange(MAX_CORNERS)
    # Stored once, so that `sign` and `fraction` see the same rounding.
    values = prevent_fusion(values)
    sign = jnp.sign(values)
    fraction = values / (values - jnp.roll(values, -1))
    crossings = corners + fraction[:, None] * (jnp.roll(corners, -1, axis=0) - corners)

    def interleave_entries(corner_entries: Array, crossing_entries: Array) -> Array:
        pairs = jnp.stack([corner_entries, crossing_entries], axis=1)
        return pairs.reshape(-1, *corner_entries.shape[1:])

    kept = interleave_entries((index < polygon.size) & (sign >= 0), sign * jnp.roll(sign, -1) < 0)
    rank = jnp.cumsum(kept, dtype=jnp.int32)
    size = rank[-1]
    source_index = jnp.sum(rank <= jnp.where(index < size, index, 0)[:, None], axis=1)
    candidates = interleave_entries(corners, crossings)
    is_untested = interleave_entries(polygon.is_untested, jnp.ones_like(polygon.is_untested))
    clipped = Polygon(candidates[source_index], is_untested[source_index] & (index < size), size)
    return jax.tree.map(lambda new, old: jnp.where(size <= MAX_CORNERS, new, old), clipped, polygon)


def compute_centroid(polygon: Polygon, resolution: Array) -> Array:
    """The center of area; or halfway along it, if the polygon is no wider than `resolution`."""
    first = polygon.corners[0]
    offsets = polygon.corners - first
    next_offsets = jnp.roll(offsets, -1, axis=0)
    areas = jnp.abs(compute_cross_product(offsets, next_offsets))
    low, high = offsets.min(axis=0), offsets.max(axis=0)
    area, midpoint = areas.sum(), (low + high) / 2
    centroid = areas @ (offsets + next_offsets) / (3 * area)
    # The midpoint of a thin polygon may be on its edge, so only its lengthwise position is used.
    chord = offsets[jnp.argmax(jnp.abs(offsets).sum(axis=1))]
    is_wide = area > resolution @ (high - low)[::-1]
    shift = jnp.where(is_wide, 0, (midpoint - centroid) @ chord / (chord @ chord))
    return first + jnp.where(area > 0, centroid + shift * chord, midpoint)
