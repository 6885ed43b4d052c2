"""One draw of random rows, from which the searches take their subsamples and their starts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrobust.regression.normal_equations import count_rows

# The starts are ranked on a subsample of this many rows, or this many per column if that is more.
MIN_RANKING_SIZE, RANKING_ROWS_PER_COLUMN = 400, 10
# The later searches use a subsample that is this many times larger.
SEARCH_SIZE_RATIO = 4


class Subsample(NamedTuple):
    """All the rows of a small sample, or random rows of a large one.

    Attributes:
        rows: An index that selects the subsample from an array of all the rows.
        random_indices: Independent random indices into the subsample, of rows that are present.
    """

    rows: Array | slice
    random_indices: Array


def draw_subsamples(
    key: Array, present: Array, column_count: int, index_count: int
) -> tuple[Subsample, Subsample]:
    """The subsample for ranking the starts, and the larger one, with `index_count` indices each."""
    n = len(present)
    ranking_size = max(MIN_RANKING_SIZE, RANKING_ROWS_PER_COLUMN * column_count)
    sizes = ranking_size, SEARCH_SIZE_RATIO * ranking_size
    # Raw bits are the same in float32 and float64 mode.
    bits = jax.random.bits(key, (index_count + sizes[1],), jnp.uint32)
    present_rows = jnp.argsort(~present)
    random_rows = present_rows[bits % count_rows(present, jnp.uint32)]

    def build_subsample(size: int) -> Subsample:
        if n <= size:
            return Subsample(slice(None), random_rows[:index_count])
        return Subsample(random_rows[-size:], bits[:index_count] % size)

    return build_subsample(sizes[0]), build_subsample(sizes[1])
