"""The median, quantiles, and the scales built from them."""

import jax.numpy as jnp
from jax import Array

from jaxrobust._core import quantiles
from jaxrobust._core.types import Axis, Data, NanPolicy
from jaxrobust._core.validation import FRACTION
from jaxrobust.univariate.axis import (
    apply_nan_policy,
    count_used_entries,
    declare_statistic,
    move_axes_last,
)


@declare_statistic()
def median(x: Data, axis: Axis = 0, nan_policy: NanPolicy = "propagate") -> Array:
    """The middle value along an axis, or the midpoint of the middle two.

    It is exact, costs O(n) on the CPU, and is differentiable in `x`.

    Args:
        x: The data. Infinite values are ordinary outliers.
        axis: The axis or axes to reduce; None for all.
        nan_policy: "propagate" gives NaN where the data hold one, and "omit" leaves it out.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Section 2.2.1.

    Examples:
        >>> print(rb.median([[1, 10], [2, 30], [np.inf, 20]]))
        [ 2. 20.]
    """
    x = move_axes_last(x, axis)
    count = count_used_entries(x, nan_policy)
    return apply_nan_policy(quantiles.compute_median(x, count), x, nan_policy)


@declare_statistic(q=FRACTION)
def quantile(x: Data, q: Data, axis: Axis = 0, nan_policy: NanPolicy = "propagate") -> Array:
    """The value at position q (n - 1) of the sorted data, interpolated as NumPy does.

    It costs O(n) for each q. The axes of `q` come first in the result.

    Args:
        x: The data.
        q: A fraction in [0, 1], or an array of them.
        axis: The axis or axes to reduce; None for all.
        nan_policy: "propagate" or "omit".

    Examples:
        >>> print(rb.quantile([4, 1, 3, 2, 100], [0.25, 0.625]))
        [2.  3.5]
    """
    x = move_axes_last(x, axis)
    return apply_nan_policy(quantiles.compute_quantile(x, q), x, nan_policy)


@declare_statistic()
def iqr(x: Data, axis: Axis = 0, nan_policy: NanPolicy = "propagate") -> Array:
    """The interquartile range, quantile(x, 3/4) - quantile(x, 1/4). It costs O(n).

    Examples:
        >>> print(rb.iqr([4, 1, 3, 2, 100]))
        2.0
    """
    x = move_axes_last(x, axis)
    lower, upper = quantiles.compute_quantile(x, jnp.array([0.25, 0.75]))
    return apply_nan_policy(upper - lower, x, nan_policy)


@declare_statistic(static=("consistent",))
def mad(
    x: Data, consistent: bool = True, *, axis: Axis = 0, nan_policy: NanPolicy = "propagate"
) -> Array:
    r"""The median absolute deviation, $c \operatorname{med}_i |x_i - \operatorname{med} x|$.

    It costs two medians.

    Args:
        x: The data.
        consistent: Whether $c = 1 / \Phi^{-1}(3/4)$, which estimates a Gaussian's standard
            deviation, or $c = 1$.
        axis: The axis or axes to reduce; None for all.
        nan_policy: "propagate" or "omit".

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Section 2.2.

    Examples:
        >>> print(rb.mad([1, 2, 4, 7, 11], consistent=False))
        3.0
    """
    x = move_axes_last(x, axis)
    _, raw_mad = quantiles.compute_median_and_mad(x)
    scale = raw_mad * quantiles.MAD_TO_SIGMA if consistent else raw_mad
    return apply_nan_policy(scale, x, nan_policy)
