"""Iterative group soft thresholding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrobust as rb
from tests.reference import numpy_means

N, P = 2000, 200


def draw_sample(distance, eps=0.1):
    x = np.random.default_rng(0).normal(size=(N, P))
    x[: int(eps * N)] += distance / P**0.5
    return x


@pytest.mark.parametrize(("c", "num_rounds"), [(1.0, 1), (0.5, 3)])
def test_rounds_agree_with_published_formulas(c, num_rounds):
    x = draw_sample(100)
    theta = x - numpy_means.group_lasso_mean(x, scale=1.0)
    theta *= np.maximum(1 - 3 * P**0.5 / np.linalg.norm(theta, axis=1, keepdims=True), 0)
    for _ in range(num_rounds):
        z = x - (x.mean(axis=0) - theta.mean(axis=0))
        norms = np.linalg.norm(z, axis=1, keepdims=True)
        with np.errstate(divide="ignore"):
            lam = 2 * c * P**0.25 * norms / np.sqrt(np.maximum(norms**2 - P, 0))
        theta = np.maximum(1 - lam / (2 * norms), 0) * z
    fit = rb.igst_mean(x, 1.0, c=c, num_rounds=num_rounds)
    assert_allclose(fit.info["theta"], theta, atol=1e-8)
    assert_allclose(fit.location, x.mean(axis=0) - theta.mean(axis=0), atol=1e-9)
    assert (fit.num_steps, fit.converged) == (num_rounds, False)


@pytest.mark.parametrize("distance", [0, 8, 1e4])
def test_location_agrees_with_numpy_for_estimated_scale(distance):
    x = 3 * draw_sample(distance)
    fit = rb.igst_mean(x)
    assert fit.converged
    assert_allclose(fit.location, numpy_means.igst_mean(x), atol=1e-6)


def test_scale_error_is_below_deviation_of_row_norm():
    """A row's squared norm has the relative deviation sqrt(2 / p), which sigma^2 must resolve."""
    x = draw_sample(1e4, eps=0.3)
    assert abs(rb.igst_mean(x).scale ** 2 - 1) < (2 / P) ** 0.5
    single_estimate = numpy_means.estimate_sigma(
        numpy_means.compute_norms(x - np.median(x, axis=0)), P
    )
    assert abs(single_estimate**2 - 1) > (2 / P) ** 0.5


def test_majority_of_equal_rows_gives_that_row():
    x = draw_sample(0)
    x[900:] = 0.1
    fit = rb.igst_mean(x)
    assert fit.converged
    assert fit.scale < 1e-15
    assert_array_equal(fit.location, x[-1])
