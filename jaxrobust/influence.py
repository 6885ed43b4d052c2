"""The response of an estimate to a new row, or to a small perturbation of an existing row."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.decorator import estimator
from jaxrobust._core.results import RegressionFit, get_estimate
from jaxrobust._core.types import Data
from jaxrobust._core.validation import Rule

type Statistic = Callable[[Array], Any]

# Keeps rounding error from raising a whole number of rows to the next one.
ROUND_UP_TOLERANCE = 1e-12


@estimator(data=("x", "points"), static=("statistic",))
def sensitivity_curve(statistic: Statistic, x: Data, points: Data) -> Array:
    r"""The effect of one more row: $(n + 1) \, (T(x_1, \dots, x_n, z) - T(x_1, \dots, x_n))$.

    It is bounded in z for a robust estimator. It costs one fit for each point.

    Args:
        statistic: T, any JAX function of the rows that returns an array or a fit. A regression
            gives its coefficients and then its intercept. Each new function object compiles again.
        x: The rows, of shape (n,) or (n, p).
        points: The values of z, of shape (...) or (..., p).

    Returns:
        An array with the points' leading axes, and then the estimate's.

    Examples:
        >>> print(rb.sensitivity_curve(rb.median, [1, 2, 3, 4, 5], [-1000, 3, 1000]))
        [-3.  0.  3.]
    """
    return _compute_response(statistic, x, points, 1)


@estimator(
    data=("x", "points"),
    static=("statistic", "eps"),
    eps=Rule(lambda v: (v > 0) & (v < 0.5), "a fraction in (0, 0.5), such as 0.01 for 1%"),
)
def influence_curve(statistic: Statistic, x: Data, points: Data, eps: float = 0.01) -> Array:
    r"""An approximation of the influence function, by a small point mass at each z.

    $$\frac{T((1 - \varepsilon) F_n + \varepsilon \delta_z) - T(F_n)}{\varepsilon}$$

    It tends to Hampel's influence function as $\varepsilon \to 0$ and $n \varepsilon \to \infty$,
    even for the median, whose sensitivity curve stays random. It costs one fit for each point.

    Args:
        statistic: T, as for `sensitivity_curve`.
        x: The rows, of shape (n,) or (n, p).
        points: The values of z, of shape (...) or (..., p).
        eps: The mass, rounded up to whole rows. It fixes a shape, so each value compiles again.

    Examples:
        >>> x = jax.scipy.stats.norm.ppf((np.arange(9900) + 0.5) / 9900)
        >>> print(rb.influence_curve(rb.median, np.array(x, float), [-9, 9]).round(1))
        [-1.3  1.3]
    """
    num_copies = math.ceil(_count_rows(x) * eps / (1 - eps) * (1 - ROUND_UP_TOLERANCE))
    return _compute_response(statistic, x, points, num_copies)


@estimator(static=("statistic",))
def local_influence(statistic: Statistic, x: Data) -> Array:
    r"""The effect of moving each row a little: $n \, \partial T / \partial x_i$.

    This is the slope of the sensitivity curve at each row, by automatic differentiation: 1 for
    the mean, and 0 for a row that the estimator has clipped. It costs one fit, and one backward
    pass for each entry of the estimate.

    Args:
        statistic: T, as for `sensitivity_curve`, but differentiable: `median`, `trimmed_mean`,
            `huber_location`, `geometric_median`, `group_lasso_mean`, or one's own.
        x: The rows, of shape (n,) or (n, p).

    Returns:
        An array with an axis for the rows, then the estimate's axes, then those of a row.

    Examples:
        >>> print(rb.local_influence(lambda x: rb.trimmed_mean(x, 0.25), [1, 2, 3, 100]))
        [0. 2. 2. 0.]
    """
    n = _count_rows(x)
    jacobian = jax.jacrev(lambda x: _evaluate_statistic(statistic, x))(x)
    return n * jnp.moveaxis(jacobian, -x.ndim, 0)


def _compute_response(statistic: Statistic, x: Array, points: Array, num_copies: int) -> Array:
    """The change in the estimate from `num_copies` rows at each point, over their fraction."""
    n, row_shape = _count_rows(x), x.shape[1:]
    batch_shape = points.shape[: points.ndim - len(row_shape)]
    if batch_shape + row_shape != points.shape:
        raise ValueError(
            f"points has shape {points.shape}. It must end in a row's shape, {row_shape}."
        )

    def estimate_with_point(point: Array) -> Array:
        copies = jnp.broadcast_to(point, (num_copies, *row_shape))
        return _evaluate_statistic(statistic, jnp.concatenate([x, copies]))

    estimates = lax.map(estimate_with_point, points.reshape(-1, *row_shape))
    change = estimates - _evaluate_statistic(statistic, x)
    return (n + num_copies) / num_copies * change.reshape(batch_shape + change.shape[1:])


def _count_rows(x: Array) -> int:
    if x.ndim == 0 or x.size == 0:
        raise ValueError(f"x, of shape {x.shape}, is empty or a single number. It needs rows.")
    return len(x)


def _evaluate_statistic(statistic: Statistic, x: Array) -> Array:
    """The estimate of `statistic` at `x`, followed by the intercept of a regression."""
    result = statistic(x)
    estimate = get_estimate(result)
    return jnp.append(estimate, result.intercept) if isinstance(result, RegressionFit) else estimate
