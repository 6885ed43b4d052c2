"""What `study.run` and `study.replay` compute."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrobust as rb
from jaxrobust import contamination, study
from jaxrobust.study import metrics
from tests.study.helpers import compute_mean, draw_pairs, run_study


def test_results_match_plain_loop():
    def draw_sample(key, n, p, eps, distance):
        return contamination.huber(key, n, p, eps, contamination.cluster(distance))

    grid = {"n": [20, 30], "eps": [0.0, 0.1, 0.2], "p": 2, "distance": [3.0, 30.0]}
    results = run_study(
        draw_sample, {"mean": compute_mean, "median": rb.median}, grid, static="n", seed=5
    )
    errors = results["squared_error"]
    assert errors.dims == ("estimator", "n", "eps", "p", "distance", "seed")
    assert results["computed"].all() and results["converged"].all()
    assert (results["seconds"] > 0).all()
    for eps, distance, seed in [(0.1, 3.0, 0), (0.2, 30.0, 5), (0.0, 3.0, 2)]:
        key = jax.random.split(jax.random.fold_in(jax.random.key(5), seed))[0]
        x = np.asarray(draw_sample(key, 30, 2, eps, distance).data)
        expected = [np.sum(x.mean(axis=0) ** 2), np.sum(np.median(x, axis=0) ** 2)]
        assert_allclose(
            errors.sel(n=30, p=2, eps=eps, distance=distance, seed=seed), expected, 1e-5
        )


def test_data_do_not_depend_on_chunks_or_grid():
    first = {"first row": lambda x: x[0]}
    whole = run_study(draw_pairs, first, {"n": 8, "eps": [0.0, 0.1, 0.3]}, num_seeds=7)[
        "squared_error"
    ]
    small = run_study(
        draw_pairs, first, {"n": 8, "eps": [0.3, 0.0, 0.4]}, num_seeds=5, chunk_size=2
    )
    shared = {"eps": [0.0, 0.3], "seed": range(5)}
    assert_array_equal(small["squared_error"].sel(shared), whole.sel(shared))
    assert len(np.unique(whole.sel(eps=0.0))) == 7


def test_estimators_receive_required_parameters_listed_in_told():
    estimators = {
        "told": lambda x, eps, bias: jnp.array([eps + bias, 0]),
        "default": lambda x, eps=2.0: jnp.array([eps, 0]),
        "random": lambda x, *, key: jax.random.normal(key, (2,)),
        "mom": rb.median_of_means,
        "bound": functools.update_wrapper(functools.partial(rb.quantile, q=0.5), rb.quantile),
    }
    grid = {"n": 8, "eps": [0.25], "bias": [1, 2], "num_blocks": 3}
    results = run_study(draw_pairs, estimators, grid).squeeze()
    assert results["told"].values.tolist() == ["eps, bias", "", "key", "num_blocks", ""]
    errors = results["squared_error"]
    assert_array_equal(errors.sel(seed=0)[:2], [[1.25**2, 2.25**2], [4, 4]])
    assert len(np.unique(errors.sel(estimator="random"))) == 6


def test_joint_axes_and_axes_of_named_objects():
    def draw_sample(key, n, p, law):
        return rb.Sample(jnp.full((n, p), law(n)), jnp.zeros(p), jnp.zeros(n, bool))

    grid = {("n", "p"): [(4, 1), (16, 4)], "law": {"root": jnp.sqrt, "one": jnp.sign}}
    results = run_study(draw_sample, {"mean": compute_mean}, grid, static="n", num_seeds=1)
    assert results["squared_error"].dims == ("estimator", "n", "law", "seed")
    assert_array_equal(results["p"], [1, 4])
    assert_array_equal(results["squared_error"].squeeze(), [[4, 1], [64, 4]])
    replayed, _ = study.replay(results, draw_sample, compute_mean, grid=grid, n=16, law="root")
    assert_array_equal(replayed.data, np.full((16, 4), 4))
    replayed, _ = study.replay(results, draw_sample, compute_mean, grid=grid, p=1, law="root")
    assert_array_equal(replayed.data, np.full((4, 1), 2))
    with pytest.raises(ValueError, match="only the name of law='root'"):
        study.replay(results, draw_sample, compute_mean, n=16, law="root")


def test_float32_grid_values_can_be_selected_and_float64_is_scoped():
    def draw_sample(key, eps):
        return rb.Sample(1e9 + eps * jnp.ones((2, 1)), jnp.array([1e9]), jnp.zeros(2, bool))

    results = run_study(
        draw_sample, {"mean": compute_mean}, {"eps": jnp.array([0.1, 0.2])}, dtype="float64"
    )
    assert_allclose(results["squared_error"].sel(eps=0.1), 0.01, rtol=1e-5)
    assert not jax.config.jax_enable_x64


def test_failed_replicates_are_kept_logged_and_replayable(caplog):
    def fit_or_fail(x):
        return jnp.where(x[0, 0] > 0, jnp.nan, x[1])

    results = run_study(draw_pairs, {"fragile": fit_or_fail}, {"n": 8, "eps": [0.0]}, num_seeds=12)
    errors = results["squared_error"].values.ravel()
    assert 0 < np.isnan(errors).sum() < 12
    assert f"failed in {np.isnan(errors).sum()} of 12" in caplog.text
    assert_array_equal(results["converged"].values.ravel(), ~np.isnan(errors))
    for seed in (np.argmax(np.isnan(errors)), np.argmin(np.isnan(errors))):
        drawn, estimate = study.replay(results, draw_pairs, fit_or_fail, seed=seed)
        assert_allclose(np.sum(estimate**2), errors[seed], rtol=1e-6)
        assert (drawn.data[0, 0] > 0) == np.isnan(errors[seed])


def test_fits_and_metrics_of_regressions_are_recorded():
    def draw_sample(key, eps):
        is_outlier = jnp.array([True, True, False, False])
        return rb.Sample((jnp.ones((4, 4)), jnp.ones(4)), jnp.array([1.0, 1, 1, 0]), is_outlier)

    def get_constant_fit(x, y):
        score, coef = jnp.array([9.0, 1, 5, 3]), jnp.array([3.0, 0, 0, 1])
        return rb.RegressionFit(1.0, score, 7, False, {}, coef, 2.0)

    cases = {
        "risk": (metrics.prediction_risk(2 * np.eye(4), np.ones(4)), 2 * 7 + (2 + 1) ** 2),
        "recovery": (metrics.support_recovery(), 0),
        "support_precision": (metrics.support_precision(), 1 / 2),
        "support_recall": (metrics.support_recall(), 1 / 3),
        "precision": (metrics.outlier_precision(threshold=2), 1 / 3),
        "recall": (metrics.outlier_recall(), 1 / 2),
        "own": (lambda fit, sample, eps: eps * fit.intercept, 0.5),
    }
    functions = {name: metric for name, (metric, _) in cases.items()}
    results = run_study(
        draw_sample, {"fixed": get_constant_fit}, {"eps": [0.25]}, metrics=functions
    )
    expected = {name: value for name, (_, value) in cases.items()}
    for name, value in (expected | {"squared_error": 7, "num_steps": 7, "converged": 0}).items():
        assert_allclose(results[name], value, rtol=1e-6, err_msg=name)


def test_replay_restores_named_numbers_and_checks_its_keywords():
    grid = {"n": 4, "eps": [0.5], "distance": {"near": 3.0, "far": 300.0}}
    results = run_study(draw_pairs, {"mean": compute_mean}, grid, num_seeds=1)
    far = results.sel(distance="far")
    _, estimate = study.replay(far, draw_pairs, compute_mean, distance="far")
    assert_allclose(np.sum(estimate**2), far["squared_error"].item(), rtol=1e-6)
    with pytest.raises(ValueError, match="no distance='near'"):
        study.replay(far, draw_pairs, compute_mean, distance="near")
    with pytest.raises(ValueError, match="'epsilon' is not an axis"):
        study.replay(far, draw_pairs, compute_mean, epsilon=0.5)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("jax_default_prng_impl", "rbg"),
        ("jax_threefry_partitionable", False),
        ("jax_random_seed_offset", 3),
        ("jax_random_normal_mode", "high"),
        ("jax_legacy_random_uniform", False),
    ],
)
def test_draws_do_not_depend_on_prng_settings(setting, value):
    def draw_sample(key):
        row = jnp.stack([jax.random.normal(key), jax.random.uniform(key)])
        return rb.Sample(row[None], jnp.zeros(2), jnp.zeros(1, bool))

    if setting not in jax.config.values:
        pytest.skip(f"this JAX has no {setting}")
    keys = [jax.random.split(jax.random.fold_in(jax.random.key(5), i))[0] for i in range(3)]
    expected = np.concatenate([draw_sample(key).data for key in keys])
    default = jax.config.values[setting]
    jax.config.update(setting, value)
    try:
        results = run_study(draw_sample, {"mean": compute_mean}, num_seeds=3, seed=5)
        replayed, _ = study.replay(results, draw_sample, compute_mean, seed=2)
        assert jax.config.values[setting] == value
    finally:
        jax.config.update(setting, default)
    assert_array_equal(replayed.data[0], expected[2])
    assert_allclose(results["squared_error"][0], np.sum(expected**2, axis=1), rtol=1e-6)
