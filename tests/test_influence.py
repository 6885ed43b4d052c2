"""Sensitivity and influence curves, against their formulas."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxrobust as rb

X = np.random.default_rng(0).normal(size=(12, 2))
X[0] += 30


def test_curves_of_the_mean_equal_the_residual():
    x, points = X, np.arange(12.0).reshape(2, 3, 2)
    mean = functools.partial(jnp.mean, axis=0)
    assert_allclose(rb.sensitivity_curve(mean, x, points), points - x.mean(axis=0))
    assert_allclose(rb.influence_curve(mean, x, points, eps=0.2), points - x.mean(axis=0))


def test_huber_influence_curve_matches_its_formula():
    n, k, eps = 9990, 1.345, 0.001
    x, points = stats.norm.ppf((np.arange(n) + 0.5) / n), np.linspace(-4, 4, 9)
    curve = rb.influence_curve(functools.partial(rb.huber_location, scale=1.0), x, points, eps)
    # A finite mass has a relative error of order eps.
    expected = np.clip(points, -k, k) / (2 * stats.norm.cdf(k) - 1)
    assert_allclose(curve, expected, rtol=5 * eps, atol=1e-6)


def test_location_fit_gives_its_location():
    x, point = X, np.array([1e9, 0])
    change = rb.geometric_median(np.r_[x, [point]]).location - rb.geometric_median(x).location
    assert_allclose(rb.sensitivity_curve(rb.geometric_median, x, point), (len(x) + 1) * change)


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"row's shape, \(2,\)"):
        rb.sensitivity_curve(rb.median, X, [1, 2, 3])
    with pytest.raises(ValueError, match="empty"):
        rb.local_influence(rb.median, [])


def test_regression_gives_its_coefficients_and_then_its_intercept():
    point = np.array([2.0, 9.0])
    change = np.polyfit(*np.r_[X, [point]].T, 1) - np.polyfit(*X.T, 1)
    curve = rb.sensitivity_curve(lambda rows: rb.least_squares(rows[:, :1], rows[:, 1]), X, point)
    assert_allclose(curve, (len(X) + 1) * change)
