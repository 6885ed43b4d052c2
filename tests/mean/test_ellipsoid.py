"""The ellipsoid method."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import jaxrobust as rb
from jaxrobust.mean import ellipsoid
from tests.reference import numpy_means

N, P, OUTLIER_COUNT = 200, 5, 20
EPS = OUTLIER_COUNT / N


def draw_sample(distance, seed=0):
    x = np.random.default_rng(seed).normal(size=(N, P))
    x[:OUTLIER_COUNT] = distance / P**0.5
    return x


def compute_spectrum(x, weights):
    return np.linalg.eigvalsh(np.cov(x.T, aweights=weights, bias=True))


@pytest.mark.parametrize("distance", [4, 7, 1e3])
def test_cuts_agree_with_numpy(distance):
    x = draw_sample(distance)
    fit = rb.ellipsoid_mean(x, EPS, 1.0)
    location, weights, cut_count = numpy_means.search_ellipsoid(x, EPS, 1.0)
    assert fit.num_steps == cut_count > 0
    assert_allclose(fit.info["weights"], weights, atol=1e-6)
    assert_allclose(fit.location, location, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_weights_satisfy_constraints_and_error_bound(seed):
    x = draw_sample(6, seed)
    fit = rb.ellipsoid_mean(x, EPS, 1.0)
    weights = fit.info["weights"]
    assert fit.converged
    assert np.linalg.norm(x - np.median(x, axis=0), axis=1).max() < fit.info["radius"]
    assert 0 <= weights.min() < weights.max() <= 1 / (N - 2 * OUTLIER_COUNT) + 1e-12
    assert_allclose(weights @ x, fit.location)
    assert_allclose(fit.info["eigenvalue"], compute_spectrum(x, weights)[-1], rtol=1e-6)
    assert fit.info["eigenvalue"] <= fit.info["threshold"] < compute_spectrum(x, np.ones(N))[-1]
    eta = 2 * OUTLIER_COUNT / (N - OUTLIER_COUNT)
    deviation_sum = (
        fit.info["eigenvalue"] ** 0.5
        + compute_spectrum(x[OUTLIER_COUNT:], np.ones(N - OUTLIER_COUNT))[-1] ** 0.5
    )
    assert (
        np.linalg.norm(fit.location - x[OUTLIER_COUNT:].mean(axis=0))
        <= (eta / (1 - eta)) ** 0.5 * deviation_sum
    )


def test_two_sided_test_rejects_low_variance():
    x = draw_sample(0)
    # The lower bound is 0.41, and dropping the rows at the center adds a ninth to the variance.
    x[:, 0] *= 0.39**0.5 / x[:, 0].std()
    one_sided, two_sided = (rb.ellipsoid_mean(x, EPS, 1.0, two_sided=t) for t in (False, True))
    lower_bound = 2 - two_sided.info["threshold"]
    assert two_sided.converged
    assert compute_spectrum(x, one_sided.info["weights"])[0] < lower_bound
    assert compute_spectrum(x, two_sided.info["weights"])[0] >= lower_bound
    location, _, cut_count = numpy_means.search_ellipsoid(x, EPS, 1.0, two_sided=True)
    assert two_sided.num_steps == cut_count
    assert_allclose(two_sided.location, location, atol=1e-5)


def test_infeasible_test_returns_best_weights_in_box():
    x = draw_sample(6)
    fit = rb.ellipsoid_mean(x, EPS, 0.3)
    assert not fit.converged
    assert (
        0
        <= fit.info["weights"].min()
        < fit.info["weights"].max()
        <= 1 / (N - 2 * OUTLIER_COUNT) + 1e-12
    )
    assert fit.info["weights"][:OUTLIER_COUNT].sum() < EPS / 10


def test_missing_rows_equal_deleted_rows():
    x = draw_sample(6)
    x[-20:, 0] = np.nan
    fit = rb.ellipsoid_mean(x, EPS, 1.0)
    location, _, cut_count = numpy_means.search_ellipsoid(x[:-20], EPS, 1.0)
    assert fit.num_steps == cut_count
    assert_array_equal(fit.info["weights"][-20:], 0)
    assert_allclose(fit.location, location, atol=1e-5)


def test_zero_eps_gives_sample_mean():
    fit = rb.ellipsoid_mean(draw_sample(6), 0.0, 1.0)
    assert (fit.num_steps, fit.converged) == (0, True)
    assert_allclose(fit.location, draw_sample(6).mean(axis=0))


def test_max_steps_and_threshold_are_respected():
    fit = rb.ellipsoid_mean(draw_sample(6), EPS, 1.0, threshold=1.5, max_steps=40)
    assert (fit.num_steps, fit.converged, fit.info["threshold"]) == (40, False, 1.5)
    fit = rb.ellipsoid_mean(draw_sample(6), EPS, 1.0, threshold=9.0, max_steps=40)
    assert (fit.num_steps, fit.converged) == (0, True)


def test_too_many_rows_raise_error():
    with pytest.raises(ValueError, match="filter_mean"):
        rb.ellipsoid_mean(np.zeros((10_001, 1)), EPS)


def test_deep_cut_moves_to_center_of_smallest_enclosing_ellipsoid():
    n, max_weight, depth = 6, 0.25, 0.4
    half_width = np.sqrt((max_weight - 1 / n) * (1 - 1 / n))

    def compute_log_volume(center):
        """Of the ellipsoid through the pole and the rim of the unit ball's part beyond `depth`."""
        normal_axis = 1 - center
        other_axes = np.sqrt((1 - depth**2) / (1 - ((center - depth) / normal_axis) ** 2))
        return np.log(normal_axis) + (n - 2) * np.log(other_axes)

    def find_cut(w, matrix):
        violation = w[0] - (1 / n - depth * half_width)
        eigenvalue = jnp.where(violation > 0, jnp.inf, 0.0)
        return ellipsoid._Cut(jnp.eye(n)[0], matrix[0], violation, eigenvalue)

    expected = optimize.minimize_scalar(compute_log_volume, bounds=(0, (1 + depth) / 2)).x
    present = jnp.ones(n, bool)
    final = ellipsoid._search_weights(find_cut, present, jnp.float32(max_weight), 1.0, jnp.int32(9))
    assert final.cut_count == 1
    assert_allclose((1 / n - final.best_weights[0]) / half_width, expected, rtol=1e-4)
