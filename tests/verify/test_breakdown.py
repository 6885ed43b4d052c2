"""Measured breakdown points and breakdown numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxrobust as rb
import theory
from jaxrobust import verify
from tests.verify.samples import compute_mean, draw_clean_sample


@pytest.mark.parametrize("mode", ["add", "replace"])
def test_breakdown_point_of_numpy_estimators_matches_theory(mode):
    x = 1e6 + 1e-3 * np.random.default_rng(0).normal(size=21)
    for name, options, function in [
        ("mean", {}, np.mean),
        ("median", {}, np.median),
        ("mad", {}, stats.median_abs_deviation),
        ("trimmed_mean", {"alpha": 0.2}, lambda x: stats.trim_mean(x, 0.2)),
    ]:
        result = verify.breakdown_point(function, x, mode)
        assert result.point == theory.breakdown_point(name, 21, mode=mode, **options)
    assert verify.breakdown_point(lambda x: np.clip(x, 0, 1).mean(), x, mode).count is None


def test_one_leverage_outlier_breaks_least_absolute_deviations():
    def fit_least_absolute_deviations(x, y):
        return np.quantile(y / x[:, 0], 0.5, weights=abs(x[:, 0]), method="inverted_cdf")

    x = np.linspace(1, 2, 20)[:, None]
    assert (
        verify.breakdown_point(fit_least_absolute_deviations, (x, 3 * x[:, 0]), "replace").count
        == 1
    )


def test_check_breakdown_returns_expected_verdicts():
    check = verify.check_breakdown(rb.median, draw_clean_sample, 1.0, "replace")
    assert check and check.point.count == 8
    # Replacing k rows by far ones leaves the order statistic 8 of the 15 - k others, on each side.
    exact = theory.breakdown_number(theory.gaussian_mom_bound(15, 15, range(8), delta=0.1), 1.0)
    assert exact - 1 <= check.number.number <= exact
    assert check.number.plot().get_xlabel() == "number of outliers"

    tight = verify.check_breakdown(compute_mean, draw_clean_sample, 1.0, max_outliers=1)
    assert tight.number.number == 1 and tight.bound == tight.point.point == 1 / 16
    assert (
        verify.check_breakdown(compute_mean, draw_clean_sample, 0.01, max_outliers=1).verdict
        == "vacuous"
    )
    near_only = verify.check_breakdown(
        compute_mean, draw_clean_sample, 1.0, "replace", distances=[1]
    )
    assert near_only.verdict == "violated"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: verify.breakdown_point(compute_mean, [1, np.nan]), "finite"),
        (lambda: verify.breakdown_point(compute_mean, [1, 2], "swap"), "mode='swap'"),
        (lambda: verify.breakdown_number(compute_mean, draw_clean_sample, -1), "rate=-1"),
    ],
)
def test_invalid_breakdown_argument_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("mode", ["add", "replace"])
def test_consecutive_blocks_break_when_half_are_contaminated(mode):
    def compute_consecutive_mom(x):
        return np.median([block.mean() for block in np.array_split(x, 21)])

    x = np.random.default_rng(0).normal(size=210)
    assert verify.breakdown_point(compute_consecutive_mom, x, mode).count == 11


def test_breakdown_point_refuses_masked_rows_and_disagreeing_labels():
    x = pd.DataFrame({"a": [1.0, 2, 3]})
    with pytest.raises(ValueError, match="finite"):
        verify.breakdown_point(np.median, [np.ma.masked_equal([1, -999], -999)] * 3)
    with pytest.raises(ValueError, match="different row labels"):
        verify.breakdown_point(lambda x, y: y.mean(), (x, x["a"][::-1]))


def test_breakdown_point_passes_integers_without_rounding():
    x, received = 1_700_000_000 + np.arange(5, dtype=np.int32), []

    def record_data(x):
        received.append(x)
        return x.mean()

    verify.breakdown_point(record_data, jnp.asarray(x))
    assert received[0].tolist() == x.tolist()


def test_estimator_draws_do_not_depend_on_prng_settings():
    draws = []

    def record_draw(x, key):
        draws.append(float(jax.random.uniform(key, (3,))[2]))
        return x.mean()

    verify.breakdown_point(record_draw, np.arange(3.0), max_outliers=1)
    with jax.default_prng_impl("rbg"), jax.threefry_partitionable(False):
        verify.breakdown_point(record_draw, np.arange(3.0), max_outliers=1)
    assert len(draws) == 4 and len(set(draws)) == 1
