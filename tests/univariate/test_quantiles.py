"""The median, quantiles, and the scales built from them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxrobust as rb
from tests.univariate.samples import draw_columns


@pytest.mark.parametrize("n", [1, 10, 1001])
def test_order_statistics_agree_with_numpy_and_scipy(n):
    x, q = draw_columns(n), [0, 0.013, 0.5, 0.77, 1]
    assert_array_equal(rb.median(x), np.median(x, axis=0))
    assert_allclose(rb.quantile(x, q), np.quantile(x, q, axis=0), rtol=1e-13)
    assert_allclose(rb.iqr(x), stats.iqr(x, axis=0), rtol=1e-12)
    assert_allclose(rb.mad(x), stats.median_abs_deviation(x, scale="normal"), rtol=1e-14)
    for alpha in (0, 0.1, 0.29, 0.499):
        expected = stats.trim_mean(x, alpha)
        assert_allclose(rb.trimmed_mean(x, alpha, False), expected, rtol=1e-12, atol=1e-15)


def test_mad_keeps_float64_precision_at_large_offset():
    noise = np.random.default_rng(0).normal(size=1001)
    assert_allclose(rb.mad(1e9 + noise, False), stats.median_abs_deviation(noise), atol=1e-6)
