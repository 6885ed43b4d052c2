"""Tukey's median."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxrobust._core.decorator import estimator
from jaxrobust._core.missing import find_finite_rows, mask_without_majority
from jaxrobust._core.results import LocationFit
from jaxrobust._core.standardization import StandardizedData, get_distance_limit, standardize_rows
from jaxrobust._core.types import Data
from jaxrobust._core.validation import COUNT, check_matrix
from jaxrobust.mean.tukey.columns import (
    bound_rounding_error,
    estimate_depth_scaling,
    round_ties,
    standardize_along_rays,
)
from jaxrobust.mean.tukey.directions import draw_directions, resolve_direction_count
from jaxrobust.mean.tukey.region import find_deepest_planar_point
from jaxrobust.mean.tukey.simplex import compute_origin_depth, find_deepest_directional_point

# Each step in the plane sweeps over twice this many angles.
MAX_ROWS = 10**7
# The approximation keeps every row's projection on every direction: 4 GB in float64.
MAX_PROJECTIONS = 5 * 10**8


@estimator(
    static=("num_directions",),
    requested=("key",),
    looped=True,
    num_directions=COUNT,
    max_steps=COUNT,
)
def tukey_median(
    x: Data,
    *,
    key: Array | None = None,
    num_directions: int | None = None,
    max_steps: int = 100_000,
) -> LocationFit:
    r"""The deepest point: exact for p <= 2, and an approximation over random directions beyond.

    It maximizes `tukey_depth`, over all points and not only the rows. For p = 1 it is the median.
    For p = 2 it is the centroid of the deepest region, which a few dozen cutting planes find, at
    O(n) each on a CPU. The exact median has the minimax squared error $p/n + \varepsilon^2$ for
    $\varepsilon < 1/3$.

    The approximation maximizes the depth over M directions exactly, by linear programming, at a
    cost of $O(Mn (p + \log n))$ and then O(Mp) a pivot. It has no such guarantee: as p grows,
    random directions miss the outliers' own, and the error approaches the geometric median's.

    More than $10^7$ rows in the plane are refused, and so is $nM > 5 \cdot 10^8$.

    Args:
        x: The rows, of shape (n, p).
        key: Draws the directions, the same as in `tukey_depth`. The exact median needs none.
        num_directions: M; by default the greater of 1000 and 10 p. Giving it selects the
            approximation at p = 2 as well.
        max_steps: The maximum number of cuts or pivots. About 10 p pivots are usual.

    Returns:
        A fit that has converged if no point is deeper. `info["depth"]` is its depth, as a
        fraction, or NaN if it has not. `outlier_score` is each row's distance to the location,
        in units of `scale`.

    References:
        Dalalyan (2018), *Robust estimation of a mean in a multivariate Gaussian model: Part 2*.

    Examples:
        >>> fit = rb.tukey_median([[0, 0], [4, 0], [0, 2], [400, 400]])
        >>> print(fit.location.round(3), fit.info["depth"])
        [1.333 1.333] 0.5
    """
    check_matrix(x)
    n, p = x.shape
    is_exact = p == 2 and num_directions is None
    if is_exact and n > MAX_ROWS:
        raise ValueError(
            f"The exact Tukey median takes at most {MAX_ROWS:,} rows, not {n:,}. Use robust_mean."
        )
    if p > 1 and not is_exact and n * resolve_direction_count(num_directions, p) > MAX_PROJECTIONS:
        raise ValueError(
            f"tukey_median keeps at most {MAX_PROJECTIONS:,} projections, not {n:,} rows on "
            f"{resolve_direction_count(num_directions, p):,} directions. "
            "Lower num_directions, or use robust_mean."
        )
    if p == 1:
        rows = standardize_rows(x)
        return _build_fit(rows, rows.center, compute_origin_depth(rows.z, rows.present), 0, True)

    scaling = estimate_depth_scaling(x, find_finite_rows(x))
    rows = standardize_rows(x, scaling.center)
    z = round_ties(standardize_along_rays(x, scaling, get_distance_limit(x.dtype)), scaling)
    if is_exact:
        point, *search_result = find_deepest_planar_point(z, rows.present, scaling, max_steps)
    else:
        directions = draw_directions(key, num_directions, z)
        point, *search_result = find_deepest_directional_point(
            z, rows.present, directions, max_steps
        )

    # A row can be deeper than every point near it, so it must be returned without rounding.
    tolerance = 4 * bound_rounding_error(z, scaling)
    is_row = rows.present & (jnp.abs(z - point) <= tolerance).all(axis=1)
    location = jnp.where(is_row.any(), x[jnp.argmax(is_row)], rows.center + scaling.scale * point)
    return _build_fit(rows, location, *search_result)


def _build_fit(
    rows: StandardizedData,
    location: Array,
    depth: Array,
    num_steps: Array | int,
    converged: Array | bool,
) -> LocationFit:
    """The fit for a `location` in the data's units, and its `depth` as a count."""
    fraction = jnp.where(converged, depth / rows.present_count, jnp.nan)
    standardized = (location - rows.center) / rows.unit
    location, fraction = mask_without_majority((location, fraction), rows.present)
    fit = rows.build_fit(standardized, rows.sigma, num_steps, converged, depth=fraction)
    return dataclasses.replace(fit, location=location)
