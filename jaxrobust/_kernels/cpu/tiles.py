"""A computation on some rows of a large array, in tiles whose copies stay in the cache."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

# A quarter of a small L2 cache. Rows of up to twice this size are not divided.
MAX_TILE_BYTES = 2**17
# The cost of an iteration would dominate a smaller tile.
MIN_TILE_ROWS = 8


def choose_tile_size(row_count: int, row_bytes: int) -> int:
    """The largest divisor of `row_count` that fits the cache, or `row_count` if there is none."""
    if row_count * row_bytes <= 2 * MAX_TILE_BYTES:
        return row_count
    sizes = range(MIN_TILE_ROWS, MAX_TILE_BYTES // row_bytes + 1)
    return max((size for size in sizes if row_count % size == 0), default=row_count)


def map_tiles(compute: Callable[[Array, int], Array], row_count: int, size: int) -> Array:
    """The stack of `compute(start, size)` over the tiles."""
    return lax.map(lambda start: compute(start, size), jnp.arange(0, row_count, size, jnp.int32))
