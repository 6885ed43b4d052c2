"""Standardizes the columns. Depth does not depend on their units, but its rounding error does."""

import jax.numpy as jnp
from jax import Array

from jaxrobust._core.missing import fill_missing_rows, find_finite_rows
from jaxrobust._core.quantiles import TIE_EPSILONS, compute_tie_tolerance
from jaxrobust._core.standardization import ColumnScaling, estimate_column_scaling

# The scale of a column of zeros.
MIN_SCALE = 1e-30


def estimate_depth_scaling(x: Array, present: Array) -> ColumnScaling:
    """`estimate_column_scaling`, with a positive scale for every column."""
    center, scale = estimate_column_scaling(x, present)
    # A constant column gets a scale so small that any other value is far from it.
    fallback = jnp.maximum(jnp.abs(center) * jnp.finfo(x.dtype).eps ** 0.5, MIN_SCALE)
    return ColumnScaling(center, jnp.where(scale > 0, scale, fallback))


def standardize_along_rays(x: Array, scaling: ColumnScaling, limit: float) -> Array:
    """The standardized rows, and 0 for those that hold NaN or infinity.

    A row with a coordinate beyond `limit` is scaled down as a whole. Clipping each coordinate would
    change its direction, on which depth depends.
    """
    half_deviation = fill_missing_rows(x / 2 - scaling.center / 2, find_finite_rows(x), 0)
    # A standardized coordinate may overflow, but its square root cannot.
    roots = jnp.sqrt(jnp.abs(half_deviation)) / jnp.sqrt(scaling.scale)
    # A reduction over two columns takes ten times as long as their elementwise maximum.
    max_root = jnp.maximum(*roots.T) if x.shape[1] == 2 else roots.max(axis=1)
    shrinkage = 1 / jnp.maximum(max_root[:, None] / (limit / 2) ** 0.5, 1)
    return 2 * (half_deviation * shrinkage / scaling.scale * shrinkage)


def round_ties(z: Array, scaling: ColumnScaling) -> Array:
    """`z`, with 0 for each entry that differs from its column's center only by rounding error."""
    # Rounding error is not spread, unless the column's real spread is of that order too.
    negligible = TIE_EPSILONS * jnp.finfo(z.dtype).eps ** 0.5
    tolerance = jnp.minimum(compute_tie_tolerance(scaling.center) / scaling.scale, negligible)
    return jnp.where(jnp.abs(z) <= tolerance, 0, z)


def bound_rounding_error(z: Array, scaling: ColumnScaling) -> Array:
    """A bound on the rounding error in each standardized coordinate of `z`.

    A decimal is stored to half a unit in its last place, which may be that of the center, and
    standardizing rounds twice more. The constant covers a point computed from the rows.
    """
    magnitude = 2 * jnp.abs(z) + jnp.abs(scaling.center) / scaling.scale + 2
    return jnp.finfo(z.dtype).eps * magnitude
