"""Finds the tails of a Gaussian table that hold bad cells at a few standard deviations.

A generalized Pareto fit takes such cells for a heavy tail. But a heavy or skewed tail exceeds the
Gaussian one from about two scales on, and pooling the columns shows whether these tails do.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrobust._kernels.dispatch import reduce_together
from jaxrobust.mean.robust.histograms import BIN_COUNT, BIN_EDGES, FIRST_CUTOFF_BIN

# The fraction of a Gaussian's cells in one tail: beyond each bin's lower edge, and in each bin.
GAUSSIAN_SURVIVAL = np.array([math.erfc(edge / math.sqrt(2)) / 2 for edge in BIN_EDGES])
_GAUSSIAN_MASS = -np.diff(GAUSSIAN_SURVIVAL, append=0)
_IS_INNER = np.arange(BIN_COUNT) < FIRST_CUTOFF_BIN
# The bins from 1.9 to 2.44, and those from there to 4.8.
_IS_LAST_INNER = _IS_INNER & (BIN_EDGES > 1.9)
_IS_NEAR = ~_IS_INNER & (BIN_EDGES < 4.5)
# A tail has an excess if it holds this many times the Gaussian count beyond the first cutoff.
MIN_OUTER_RATIO = 1.5
# Pearson's statistic of the inner bins may reach the 0.998 quantile of its distribution, plus this
# much for each of their cells, since bad cells inflate the scale. Discrete columns exceed that.
MAX_CHANCE_MISFIT = 24
MAX_MISFIT_PER_CELL = 0.05
# Pooled over the columns, the near bins are two standard errors above this multiple of the Gaussian
# count, and the marked tails' last inner bins are as far below it.
GAUSSIAN_COUNT_RATIO = 1.1
# The latter are also below this multiple of the count in the same columns' other tails, which is
# low in a skewed column.
MAX_SIDE_RATIO = 1.2


def find_near_error_tails(histograms: Array, cell_counts: Array) -> Array:
    """The mask of the tails with an excess, in columns whose inner bins are Gaussian.

    None is marked unless most columns have exactly one such tail. Errors on both sides cancel.

    Args:
        histograms: From `build_histograms`.
        cell_counts: The number of observed cells in each tail's column.
    """

    def get_gaussian_mass(is_counted: np.ndarray) -> float:
        return _GAUSSIAN_MASS[is_counted].sum().item()

    expected = cell_counts[:, None] * _GAUSSIAN_MASS.astype(histograms.dtype)
    misfit, outer_count, near_count, last_inner_count = reduce_together(
        sums=[
            jnp.where(_IS_INNER, (histograms - expected) ** 2 / expected, 0),
            *(jnp.where(mask, histograms, 0) for mask in (~_IS_INNER, _IS_NEAR, _IS_LAST_INNER)),
        ]
    )
    max_misfit = (
        MAX_CHANCE_MISFIT + MAX_MISFIT_PER_CELL * get_gaussian_mass(_IS_INNER) * cell_counts
    )
    is_gaussian = jnp.maximum(misfit, _swap_sides(misfit)) < max_misfit
    is_marked = is_gaussian & (
        outer_count > MIN_OUTER_RATIO * get_gaussian_mass(~_IS_INNER) * cell_counts
    )

    # The near bins are pooled over unmarked tails too, since marking selects high counts.
    near_terms = cell_counts * get_gaussian_mass(_IS_NEAR), near_count
    inner_terms = (
        cell_counts * get_gaussian_mass(_IS_LAST_INNER),
        last_inner_count,
        _swap_sides(last_inner_count),
    )
    one_sided_count, expected_near, near, expected_inner, inner, opposite_inner = reduce_together(
        sums=[
            is_marked & ~_swap_sides(is_marked),
            *(jnp.where(is_gaussian, term, 0) for term in near_terms),
            *(jnp.where(is_marked, term, 0) for term in inner_terms),
        ]
    )
    return is_marked & (
        (4 * one_sided_count > len(is_marked))
        & (near - 2 * jnp.sqrt(expected_near) > GAUSSIAN_COUNT_RATIO * expected_near)
        & (inner + 2 * jnp.sqrt(expected_inner) < GAUSSIAN_COUNT_RATIO * expected_inner)
        & (inner < MAX_SIDE_RATIO * opposite_inner)
    )


def _swap_sides(values: Array) -> Array:
    """For each tail, the entry of the other tail of its column."""
    return values.reshape(2, -1)[::-1].ravel()
