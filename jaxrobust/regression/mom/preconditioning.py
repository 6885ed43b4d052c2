"""Column scales, whitening and curvature, with which one step size suits every column."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.linalg import run_power_iteration
from jaxrobust._core.standardization import ColumnScaling, estimate_column_scaling

# Deviations are winsorised at this multiple of their median, which is 4 sigmas of a Gaussian.
WINSOR_LIMIT = 6.0
# Column scales within this ratio of each other are replaced by their mean.
MAX_SHARED_SCALE_RATIO = 2
# A row that is outlying only after decorrelation loses weight in the later rounds.
NUM_WHITENING_ROUNDS = 3
# A singular value below this many epsilons times the largest is treated as 0.
RANK_TOLERANCE_EPSILONS = 100
# So is one below this many epsilons times the magnitude of the data before centering, which is at
# least 7 times the root mean square error of one rounding.
ROUNDING_EPSILONS = 2
NUM_POWER_ITERATIONS = 20


def estimate_rms_scaling(table: Array, present: Array, is_centered: bool) -> ColumnScaling:
    """Each column's median (0 unless `is_centered`), and winsorised root mean square about it."""
    center = None if is_centered else jnp.zeros_like(table[0])
    scaling = estimate_column_scaling(table, present, center=center)
    squares = scaling.standardize(table, present, WINSOR_LIMIT) ** 2
    mean_squares = squares.T.sum(axis=1) / present.sum().astype(table.dtype)
    return scaling._replace(scale=scaling.scale * jnp.sqrt(mean_squares))


def choose_column_scales(rms: Array, standardize: bool, is_per_column: bool) -> Array:
    """The divisor of each column of x, from its root mean square, which is 0 if it is constant.

    Args:
        rms: The scales of `estimate_rms_scaling`.
        standardize: Whether the penalty acts on the standardised coefficients, in which case each
            column must have its own scale.
        is_per_column: Whether the solver allows the scales to differ otherwise.
    """
    p, is_varying = len(rms), rms > 0
    max_scale = jnp.where(is_varying.any(), rms.max(), 1)
    scales = jnp.where(is_varying, rms, max_scale)
    if standardize:
        return scales
    # Similar columns share one scale, since equal steps make SLOPE's prox much cheaper.
    are_similar = MAX_SHARED_SCALE_RATIO * scales.min() > max_scale
    mean_scale = jnp.full(p, jnp.sum(scales / p))
    return jnp.where(are_similar, mean_scale, scales if is_per_column else max_scale)


def get_max_inlier_squared_norm(x: Array) -> float:
    """The mean plus 3 standard deviations of the squared norm of a standard Gaussian row of x."""
    return x.shape[1] + 3 * (2 * x.shape[1]) ** 0.5


def compute_row_weights(x: Array, present: Array) -> Array:
    """Weights for a mean over the rows, which cap their squared norms at that of an inlier."""
    limit = get_max_inlier_squared_norm(x)
    weights = limit / jnp.maximum(jnp.sum(x * x, axis=1), limit)
    return jnp.where(present, weights, 0) / present.sum().astype(x.dtype)


def estimate_rounding_errors(scaling: ColumnScaling) -> Array:
    """A bound on the rounding error that centering leaves in each standardised column."""
    relative_centers = jnp.where(scaling.scale > 0, jnp.abs(scaling.center) / scaling.unit, 0)
    return ROUNDING_EPSILONS * jnp.finfo(relative_centers.dtype).eps * relative_centers


def find_resolved_directions(singular_values: Array, errors: Array) -> Array:
    """Which singular values exceed rounding error. Row i of `errors` has the terms of value i."""
    cutoff = RANK_TOLERANCE_EPSILONS * jnp.finfo(errors.dtype).eps * singular_values[0]
    return singular_values > jnp.maximum(cutoff, jnp.linalg.norm(errors, axis=1))


def compute_whitening(x: Array, present: Array, is_nonzero: Array, rounding_errors: Array) -> Array:
    """A matrix W such that the second moment of x W, under `compute_row_weights`, is near I.

    It is 0 along the directions in which the columns are collinear up to `rounding_errors`.
    `is_nonzero` marks the columns that have a nonzero entry.
    """

    def refine_whitening(_: Array, whitening: Array) -> Array:
        rows = x @ whitening
        weighted_rows = rows * jnp.sqrt(compute_row_weights(rows, present))[:, None]
        triangle = jnp.linalg.qr(weighted_rows, mode="r")
        _, singular_values, basis = jnp.linalg.svd(triangle, full_matrices=False)
        directions = whitening @ basis.T
        is_resolved = find_resolved_directions(singular_values, directions.T * rounding_errors)
        return directions * jnp.where(is_resolved, 1 / singular_values, 0) @ basis

    identity = jnp.eye(x.shape[1], dtype=x.dtype)
    # A zero row of W gives a constant column a coefficient of exactly 0.
    initial_whitening = identity * is_nonzero
    return lax.fori_loop(0, NUM_WHITENING_ROUNDS, refine_whitening, initial_whitening)


def estimate_curvature(x: Array, present: Array) -> Array:
    """The largest eigenvalue of the second moment of x under `compute_row_weights`."""
    weights = compute_row_weights(x, present)
    # The start must not be orthogonal to the eigenvector, so this one is aperiodic.
    start = jnp.cos(jnp.arange(x.shape[1], dtype=x.dtype) ** 2)
    _, eigenvalue = run_power_iteration(
        lambda v: (weights * (x @ v)) @ x, start, NUM_POWER_ITERATIONS
    )
    return eigenvalue
