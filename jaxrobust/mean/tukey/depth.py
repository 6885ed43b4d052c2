"""Tukey's half-space depth."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.decorator import estimator
from jaxrobust._core.missing import find_finite_rows, mask_without_majority
from jaxrobust._core.types import Data
from jaxrobust._core.validation import COUNT, check_matrix
from jaxrobust.mean.tukey.columns import (
    bound_rounding_error,
    estimate_depth_scaling,
    round_ties,
    standardize_along_rays,
)
from jaxrobust.mean.tukey.directions import (
    compute_directional_depth,
    draw_directions,
    split_into_batches,
)
from jaxrobust.mean.tukey.plane import compute_planar_depth

# Exact depth in the plane sweeps over the rows again for each point.
MAX_PAIRS = 10**10
# The angles of this many pairs of a point and a row are stored at once, which bounds memory.
PAIRS_PER_BATCH = 2**18


@estimator(data=("points", "x"), static=("num_directions",), looped=True, num_directions=COUNT)
def tukey_depth(
    points: Data, x: Data, *, key: Array | None = None, num_directions: int | None = None
) -> Array:
    r"""Half-space depth: exact for p <= 2, and an approximation over random directions beyond.

    $$\operatorname{depth}(m) = \min_u \frac1n \#\{i : \langle u, x_i - m \rangle \le 0\}$$

    Half-spaces are closed, so a row counts itself. Rows within rounding of the boundary are on it,
    which keeps the ties of decimal data. The approximation takes the minimum over the axes and M
    random directions, each both ways, with standardized columns. It is never too low.

    For m points, exact depth in the plane costs O(mn) on a CPU, and m sorts elsewhere. More than
    $10^{10}$ pairs of a point and a row are refused. The approximation costs
    $O(M (m + n)(p + \log n))$. Memory is linear.

    Args:
        points: The points, of shape (..., p). One with NaN has depth NaN, and an infinite one 0.
        x: The rows, of shape (n, p). Those that hold NaN or infinity are left out, and if half or
            more do, the result is NaN.
        key: Draws the directions. Exact depth needs none.
        num_directions: M; by default the greater of 1000 and 10 p. Giving it selects the
            approximation at p = 2 as well.

    Returns:
        Fractions in [0, 1], of shape `points.shape[:-1]`.

    References:
        Dalalyan (2018), *Robust estimation of a mean in a multivariate Gaussian model: Part 2*.

    Examples:
        >>> grid = [[i, j] for i in range(3) for j in range(3)]
        >>> print(9 * rb.tukey_depth([[0, 0], [0, 1], [1, 1], [5, 5]], grid))
        [1. 2. 5. 0.]
    """
    check_matrix(x)
    p = x.shape[1]
    if points.shape[-1:] != (p,) or points.size == 0:
        raise ValueError(
            f"points must have shape (..., {p}), like the rows of x, and not be empty. "
            f"It has shape {points.shape}."
        )
    shape, points = points.shape[:-1], points.reshape(-1, p)
    present = find_finite_rows(x)
    if p == 1:
        counts = compute_directional_depth(
            points, jnp.zeros_like(points), x, present, jnp.ones_like(x[:1])
        )
    else:
        counts = _compute_depth_counts(points, x, present, key, num_directions)
    depth = counts / present.sum().astype(x.dtype)
    depth = jnp.where(jnp.isinf(points).any(axis=1), 0, depth)
    depth = jnp.where(jnp.isnan(points).any(axis=1), jnp.nan, depth)
    return mask_without_majority(depth, present).reshape(shape)


def _compute_depth_counts(
    points: Array, x: Array, present: Array, key: Array | None, num_directions: int | None
) -> Array:
    scaling = estimate_depth_scaling(x, present)
    # Sums of coordinates must not overflow.
    limit = float(jnp.finfo(x.dtype).max) / (16 * x.shape[1])
    standardized = standardize_along_rays(jnp.concatenate([points, x]), scaling, limit)
    points, z = standardized[: len(points)], round_ties(standardized[len(points) :], scaling)
    # Rounding one coordinate would move a point off a slanted line, so its tolerance grows instead.
    point_error = bound_rounding_error(points, scaling) + jnp.abs(
        points - round_ties(points, scaling)
    )
    if x.shape[1] > 2 or num_directions is not None:
        directions = draw_directions(key, num_directions, z)
        return compute_directional_depth(points, point_error, z, present, directions)
    if len(points) * len(x) > MAX_PAIRS:
        raise ValueError(
            f"Exact depth takes at most {MAX_PAIRS:,} pairs of a point and a row, not "
            f"{len(points):,} x {len(x):,}. Use tukey_depth with num_directions=1000 and a key."
        )
    batch_count = math.ceil(len(points) * len(x) / PAIRS_PER_BATCH)
    size, row_error = math.ceil(len(points) / batch_count), bound_rounding_error(z, scaling)
    counts = lax.map(
        lambda batch: compute_planar_depth(batch[0], batch[1], z, row_error, present)[0],
        (split_into_batches(points, size), split_into_batches(point_error, size)),
    )
    return counts.ravel()[: len(points)]
