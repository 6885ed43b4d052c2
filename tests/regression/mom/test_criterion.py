"""`mom_test`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxrobust as rb
from tests.regression.mom.samples import COEF, draw_sample


def test_mom_test_equals_formula_and_is_antisymmetric():
    x, y = draw_sample(num_outliers=2)
    x[9, 0] = np.nan
    labels, points = np.arange(60) % 6, np.random.default_rng(1).normal(size=(4, 4))
    tests = rb.mom_test(x, y, points[:, None], points[None, :], blocks=labels, lam=0.3)
    losses = (y - points[:, :3] @ x.T - points[:, 3:]) ** 2
    means = np.stack([np.nanmean(losses[:, labels == k], axis=1) for k in range(6)], axis=1)
    means += 0.3 * np.abs(points[:, :3]).sum(axis=1, keepdims=True)
    assert_allclose(tests, np.median(means - means[:, None], axis=-1), atol=1e-7)
    assert_allclose(tests, -tests.T, atol=1e-12)


def test_mom_test_prefers_true_coef_if_most_blocks_are_clean():
    x, y = draw_sample(num_outliers=2)
    assert rb.mom_test(x, y, COEF, COEF + 1, 7) > 0 > rb.mom_test(x, y, COEF, COEF + 1, 1)
    with pytest.raises(ValueError, match="Give 3 coefficients, or 4"):
        rb.mom_test(x, y, COEF[:2], COEF, 7)
