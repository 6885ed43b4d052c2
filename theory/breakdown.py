"""Breakdown points, the breakdown number, and the inequality between them."""

import numpy as np

from theory._arguments import (
    FloatArray,
    Values,
    check_arguments,
    check_at_most,
    check_choice,
    convert_to_float64,
)
from theory.bound import Bound

# These stay within a bounded distance of the median, or minimise a loss of bounded slope.
_HALF_BREAKDOWN_ESTIMATORS = (
    "median",
    "mad",
    "huber_location",
    "geometric_median",
    "group_lasso_mean",
    "igst_mean",
    "filter_mean",
    "ellipsoid_mean",
)
_BLOCK_ESTIMATORS = ("median_of_means", "geometric_median_of_means", "minmax_mom")
ESTIMATORS = (
    "mean",
    "iqr",
    "trimmed_mean",
    "tukey_median",
    "spectral_mean",
    *_HALF_BREAKDOWN_ESTIMATORS,
    *_BLOCK_ESTIMATORS,
)
# Keeps floor(alpha n) from dropping by 1 when the product rounds to just below an integer.
_FLOOR_RTOL = 1e-15


def breakdown_count(
    estimator: str,
    n: Values,
    *,
    mode: str = "replace",
    alpha: Values | None = None,
    num_blocks: Values | None = None,
    p: Values | None = None,
) -> FloatArray:
    """The fewest outliers that move an estimate without bound.

    | estimator | replacing, out of n |
    |---|---|
    | mean | 1 |
    | median, mad, huber_location, geometric_median | ceil(n/2) |
    | group_lasso_mean, igst_mean, filter_mean, ellipsoid_mean | ceil(n/2) |
    | iqr | floor((n - 1)/4) + 1 |
    | trimmed_mean | floor(alpha n) + 1 |
    | median_of_means, geometric_median_of_means, minmax_mom | ceil(K/2), in distinct blocks |
    | tukey_median | at least ceil(n/(p + 1)) |
    | spectral_mean, split in ceil(log2 p) parts | at least half of the smallest part |

    For minmax_mom, the rows of each block must determine the coefficients.

    Args:
        estimator: A name from the table.
        n: The number of clean rows.
        mode: "replace" overwrites rows. "add" appends them, as in equation (3);
            the count is then the least m that suffices among n + m rows.
        alpha: The fraction trimmed from each side, for the trimmed mean.
        num_blocks: K, for the median-of-means estimators.
        p: The number of columns, for Tukey's median and the spectral method.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, equation (3).

    Examples:
        >>> print(theory.breakdown_count("trimmed_mean", 20, alpha=0.2, mode="add"))
        6
    """
    check_choice("estimator", estimator, ESTIMATORS)
    check_choice("mode", mode, ("replace", "add"))
    (n,) = check_arguments(n=n)
    count = _count_replaced_rows(estimator, n, alpha, num_blocks, p)
    while mode == "add":
        # `count` increases with the row count, so the iteration converges to the least fixed point.
        count, previous_count = (
            _count_replaced_rows(estimator, n + count, alpha, num_blocks, p),
            count,
        )
        if np.all(count == previous_count):
            break
    return count.astype(int)


def breakdown_point(
    estimator: str, n: Values, *, mode: str = "add", **options: Values | None
) -> FloatArray:
    """`breakdown_count` as a fraction of all rows. By default the outliers are appended.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, equation (3).

    Examples:
        >>> print(theory.breakdown_point("mean", 9), theory.breakdown_point("median", 9))
        0.1 0.5
    """
    count = breakdown_count(estimator, n, mode=mode, **options)
    (n,) = check_arguments(n=n)
    return count / (n + count if mode == "add" else n)


def breakdown_number(risks: Values | Bound, rate: Values) -> FloatArray:
    """The least number of outliers at which the risk exceeds `rate`; one fewer is tolerated.

    As printed, Definition 2.1 takes the least number at which the risk does not exceed `rate`,
    which is 0 for any estimator that attains the rate on clean data.

    Args:
        risks: The worst-case error at the chosen confidence, for 0, 1, 2, ... outliers along the
            last axis. A `Bound` gives a lower bound on the breakdown number.
        rate: The error threshold. If no risk exceeds it, the number of risks is returned.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Definition 2.1.

    Examples:
        >>> print(theory.breakdown_number(theory.mom_bound(1050, 21, np.arange(21)), rate=0.5))
        7
    """
    (rate,) = check_arguments(rate=rate)
    if isinstance(risks, Bound):
        risks = np.where(risks.valid, risks.value, np.nan)
    if np.ndim(risks) == 0:
        raise ValueError("risks must hold an entry for each number of outliers, counting from 0.")
    is_within_rate = convert_to_float64("risks", risks) <= np.asarray(rate)[..., None]
    return np.cumprod(is_within_rate, axis=-1).sum(axis=-1)


def breakdown_point_bound(num_tolerated: Values, n: Values) -> FloatArray:
    """Inequality (4): the breakdown point is at least (1 + k)/(1 + k + n), if k are tolerated.

    k is the breakdown number less 1. With the number itself the inequality fails for the mean.
    It holds for samples in an event of probability 1 - delta.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, inequality (4).

    Examples:
        >>> print(theory.breakdown_point_bound(0, 9))
        0.1
    """
    k, n = check_arguments(num_tolerated=num_tolerated, n=n)
    return (1 + k) / (1 + k + n)


def _count_replaced_rows(
    estimator: str, n: FloatArray, alpha: Values | None, num_blocks: Values | None, p: Values | None
) -> FloatArray:
    if estimator in _HALF_BREAKDOWN_ESTIMATORS:
        return np.ceil(n / 2)
    if estimator == "mean":
        return 0 * n + 1
    if estimator == "iqr":
        return (n - 1) // 4 + 1
    if estimator == "trimmed_mean":
        (alpha,) = check_arguments(alpha=alpha)
        return np.floor(alpha * n * (1 + _FLOOR_RTOL)) + 1
    if estimator in _BLOCK_ESTIMATORS:
        (blocks,) = check_arguments(num_blocks=num_blocks)
        check_at_most("num_blocks", blocks, "n", n)
        return 0 * n + np.ceil(blocks / 2)
    (p,) = check_arguments(p=p)
    if estimator == "tukey_median":
        return np.ceil(n / (p + 1))
    return np.maximum(np.ceil(n // np.maximum(np.ceil(np.log2(p)), 1) / 2), 1)
