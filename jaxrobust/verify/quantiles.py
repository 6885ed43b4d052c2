"""Empirical quantiles of measurements, in which NaN ranks as infinity."""

import numpy as np

from jaxrobust._core.quantile_intervals import (
    compute_quantile_interval_ranks,
    compute_quantile_rank,
    take_rank,
)

# The confidence level of every interval that `verify` reports.
CONFIDENCE = 0.95


def compute_quantile(values: np.ndarray, level: float | np.ndarray) -> np.ndarray:
    """Return an order statistic along the last axis. `level` may have one entry per row."""
    return take_rank(_sort_values(values), compute_quantile_rank(values.shape[-1], level))


def compute_quantile_interval(values: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the order statistics that enclose the true quantile with probability `CONFIDENCE`.

    If there are too few values for that, an end is the minimum or the maximum.
    """
    _, low, high = compute_quantile_interval_ranks(values.shape[-1], level, CONFIDENCE)
    sorted_values = _sort_values(values)
    return take_rank(sorted_values, low), take_rank(sorted_values, high)


def _sort_values(values: np.ndarray) -> np.ndarray:
    return np.sort(np.where(np.isnan(values), np.inf, values))
