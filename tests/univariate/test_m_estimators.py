"""M-estimators of location."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.robust import norms

import jaxrobust as rb
from tests.univariate.samples import draw_columns, estimate_with_statsmodels

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("k", [0.5, 1.345, 4.0])
def test_huber_agrees_with_statsmodels(k):
    x = draw_columns(1001)
    expected = estimate_with_statsmodels(x, norms.HuberT(k))
    assert_allclose(rb.huber_location(x, k), expected, rtol=1e-10, atol=1e-12)


def test_huber_tends_to_median_and_mean_at_extreme_k():
    x = draw_columns(1001)
    assert_allclose(rb.huber_location(x, 1e-12), np.median(x, axis=0), atol=1e-9)
    assert_allclose(rb.huber_location(x, 1e30), x.mean(axis=0), rtol=1e-9)


def compute_biweight_loss(r):
    return 1 - jnp.maximum(1 - (r / 4.685) ** 2, 0) ** 3


def test_redescending_loss_agrees_with_statsmodels():
    x = draw_columns(1001)
    expected = estimate_with_statsmodels(x, norms.TukeyBiweight())
    assert_allclose(rb.m_location(x, compute_biweight_loss), expected, rtol=1e-9, atol=1e-11)


def test_overflowing_loss_accepts_infinite_outliers():
    x = np.array([1, 2, 3, 4, 7, 1e30, INF], np.float32)
    expected = optimize.brentq(lambda m: np.tanh(x.astype(float) - m).sum(), 0, 9)
    assert_allclose(rb.m_location(x, lambda r: jnp.log(jnp.cosh(r)), 1.0), expected, rtol=1e-5)


def test_absolute_and_asymmetric_losses_give_median_and_expectile():
    x = draw_columns(101)[:, 0]
    assert_allclose(rb.m_location(x, jnp.abs), np.median(x), atol=1e-10)
    expectile = rb.m_location(x, lambda r: jnp.where(r > 0, 0.9, 0.1) * r**2)
    assert_allclose(expectile, stats.expectile(x, 0.9), rtol=1e-8)
