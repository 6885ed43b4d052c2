"""Data and reference values that the tests of the univariate statistics share."""

import numpy as np
from scipy import stats
from statsmodels.robust import norms


def draw_columns(n, seed=0):
    """Six columns: Gaussian, heavy-tailed, tied, of a wide range, sorted, and 40% zeros."""
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=n)
    return np.column_stack(
        [
            normal,
            1e3 + rng.standard_cauchy(n),
            rng.integers(0, 4, n),
            np.exp(9 * normal),
            np.sort(normal).round(1),
            np.where(rng.random(n) < 0.4, 0, normal),
        ]
    )


def estimate_with_statsmodels(x, norm):
    """The M-estimate of location for `norm`, with the scale fixed at the consistent MAD."""
    center, scale = np.median(x, axis=0), stats.median_abs_deviation(x, scale="normal")
    return center + norms.estimate_location(x - center, scale, norm, maxiter=9999, tol=1e-14)
