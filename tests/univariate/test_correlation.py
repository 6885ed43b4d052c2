"""Rank correlation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxrobust as rb
from tests.univariate.samples import draw_columns

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("n", [30, 1500])
def test_spearman_agrees_with_scipy(n):
    x = draw_columns(n)
    y = x[:, 0].round() + x[:, 2]
    x[3, 0], x[4, 1], x[5, 3], x[6, 5] = NAN, INF, -NAN, -0.0
    expected = [stats.spearmanr(column, y, nan_policy="omit").statistic for column in x.T]
    assert_allclose(rb.spearman(x, y, nan_policy="omit"), expected, atol=1e-13)
    assert_array_equal(np.isnan(rb.spearman(x, y)), np.isnan(x).any(axis=0))
    assert np.isnan(rb.spearman(x, np.ones(n), nan_policy="omit")).all()
