"""`sample_mean`."""

import numpy as np
from numpy.testing import assert_allclose

import jaxrobust as rb


def test_sample_mean_follows_nan_policy():
    x = np.array([[1, 10], [2, np.nan], [300, 20]])
    assert_allclose(rb.sample_mean(x), [101, np.nan])
    assert_allclose(rb.sample_mean(x, axis=1, nan_policy="omit"), [5.5, 2, 160])
