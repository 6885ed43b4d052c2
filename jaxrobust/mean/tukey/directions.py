"""Depth over a finite set of directions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.linalg import normalize_vectors
from jaxrobust._kernels.dispatch import count_matches, sort_columns

# Directions are processed this many at a time. That bounds memory, and is long enough to be
# vectorized.
BATCH_SIZE = 64
# Counting takes two passes over the rows for each point. Sorting them takes about a hundred.
MAX_POINTS_TO_COUNT = 64


def draw_directions(key: Array | None, count: int | None, z: Array) -> Array:
    """The p axes, then `count` uniform unit vectors, as rows."""
    p = z.shape[1]
    if key is None:
        raise ValueError(
            "Depth is exact only for p <= 2 and without num_directions. Otherwise it is taken "
            "over random directions: pass key=jax.random.key(0) or another key."
        )
    # Drawn in float32, so that a key means the same directions at any precision.
    normal = jax.random.normal(key, (resolve_direction_count(count, p), p), jnp.float32)
    return jnp.concatenate([jnp.eye(p, dtype=z.dtype), normalize_vectors(normal.astype(z.dtype))])


def resolve_direction_count(count: int | None, p: int) -> int:
    """`count`, which by default is the larger of 1000 and 10 p."""
    return max(1000, 10 * p) if count is None else count


def split_into_batches(rows: Array, size: int = BATCH_SIZE) -> Array:
    """`rows` in batches of at most `size` along a new first axis, padded with the last row."""
    size = min(size, len(rows))
    return jnp.pad(rows, ((0, -len(rows) % size), (0, 0)), "edge").reshape(-1, size, rows.shape[1])


def sort_projections(z: Array, present: Array, directions: Array) -> Array:
    """The rows' sorted projections, in a column for each direction. Missing rows come last."""
    return sort_columns(jnp.where(present[:, None], z @ directions.T, jnp.inf))


def find_max_depth(predicate: Callable[[Array], Array], max_depth: Array, n: int) -> Array:
    """The largest k <= `max_depth` <= n with `predicate(k)`, which holds up to some k; or 0."""

    def decide_bit(i: Array, k: Array) -> Array:
        candidate = k + (1 << (n.bit_length() - 1 - i)).astype(k.dtype)
        is_valid = (candidate <= max_depth) & predicate(jnp.minimum(candidate, max_depth))
        return jnp.where(is_valid, candidate, k)

    return lax.fori_loop(0, n.bit_length(), decide_bit, jnp.zeros_like(max_depth))


def compute_directional_depth(
    points: Array, rounding_error: Array, z: Array, present: Array, directions: Array
) -> Array:
    """The fewest rows on either side of each point, along any of the directions.

    A row within `rounding_error` of a point's coordinates counts on both sides.
    """
    n = present.sum(dtype=jnp.int32)

    def update_depth(depth: Array, batch: Array) -> tuple[Array, None]:
        projection, tolerance = points @ batch.T, 2 * rounding_error @ jnp.abs(batch).T
        upper_bound, lower_bound = projection + tolerance, projection - tolerance
        if len(points) <= MAX_POINTS_TO_COUNT:
            rows = jnp.where(present, batch @ z.T, jnp.nan)
            count_below = count_matches(lambda part: part <= upper_bound[..., None], rows)
            count_above = count_matches(lambda part: part >= lower_bound[..., None], rows)
            return jnp.minimum(depth, jnp.minimum(count_below, count_above).min(axis=1)), None
        table = sort_projections(z, present, batch)

        def has_depth(k: Array) -> Array:
            return ((table[k - 1] <= upper_bound) & (table[n - k] >= lower_bound)).all(axis=1)

        return find_max_depth(has_depth, depth, len(z)), None

    return lax.scan(update_depth, jnp.full(len(points), n), split_into_batches(directions))[0]
