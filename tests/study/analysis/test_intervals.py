"""The coverage of the intervals, on seeded samples from known distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxrobust import study
from tests.study.analysis.synthetic import add_metric, build_results

NUM_TRIALS = 2000
FALSE_ALARM_PROBABILITY = 0.001
FRACTION = {"higher_is_better": True, "value_range": (0, 1)}


def has_coverage(low, high, truth, level=0.95):
    """Whether a one-sided binomial test accepts that the intervals have coverage `level`."""
    num_covered = int(np.sum((low <= truth) & (truth <= high)))
    return stats.binom.cdf(num_covered, np.size(low), level) > FALSE_ALARM_PROBABILITY


def draw_trials(distribution, num_seeds, seed=0):
    return distribution.rvs((NUM_TRIALS, num_seeds), random_state=np.random.default_rng(seed))


def build_trial_results(*errors):
    return build_results(np.stack(errors), {"trial": np.arange(len(errors[0]))})


def summarize_metric(values, **declaration):
    results = add_metric(build_trial_results(np.ones(values.shape)), values[None], **declaration)
    return study.table(results, "score", quantiles=())


def compute_student_interval(values):
    margin = stats.t.ppf(0.975, values.shape[-1] - 1) * stats.sem(values, axis=-1)
    return values.mean(axis=-1) - margin, values.mean(axis=-1) + margin


def test_intervals_cover_gaussian_statistics_only_at_their_level():
    errors = draw_trials(stats.norm(10), 100)
    results = build_trial_results(errors)
    wide, narrow = study.table(results), study.table(results, confidence=0.7)
    for name, truth in [("mean", 10), ("q50", 10), ("q95", stats.norm(10).ppf(0.95))]:
        assert has_coverage(wide[f"{name}_low"], wide[f"{name}_high"], truth)
        assert not has_coverage(narrow[f"{name}_low"], narrow[f"{name}_high"], truth)
    assert_allclose(wide["mean"], errors.mean(axis=-1))
    assert_array_equal(wide["q95"], np.quantile(errors, 0.95, axis=-1, method="inverted_cdf"))


@pytest.mark.parametrize("num_seeds", [40, 100])
@pytest.mark.parametrize(
    ("distribution", "level"),
    [(stats.lognorm(1), 0.95), (stats.pareto(2.5), 0.95), (stats.pareto(1.5), 0.88)],
    ids=["log-normal", "Pareto", "Pareto of infinite variance"],
)
def test_mean_interval_covers_heavy_tails_unlike_students(distribution, level, num_seeds):
    errors = draw_trials(distribution, num_seeds)
    frame = study.table(build_trial_results(errors), quantiles=())
    assert has_coverage(frame.mean_low, frame.mean_high, distribution.mean(), level)
    assert not has_coverage(*compute_student_interval(errors), distribution.mean(), level)
    assert (frame.mean_low >= 0).all()


def test_mean_interval_of_left_skewed_values_is_the_mirror_image():
    values = draw_trials(stats.lognorm(1), 40)[:5]
    right, left = summarize_metric(values), summarize_metric(-values)
    assert_allclose(left[["mean_low", "mean_high"]], -right[["mean_high", "mean_low"]])


@pytest.mark.parametrize("declaration", [{}, FRACTION], ids=["plain", "declared"])
def test_indicator_interval_is_close_to_clopper_pearson(declaration):
    successes = np.arange(41)
    frame = summarize_metric(np.arange(40) < successes[:, None], **declaration)
    expected = np.array([stats.binomtest(k, 40).proportion_ci() for k in successes])
    assert_allclose(frame[["mean_low", "mean_high"]], expected, atol=0.003)
    assert (frame.mean_low.min(), frame.mean_high.max()) == (0, 1)


@pytest.mark.parametrize("distribution", [stats.bernoulli(0.97), stats.beta(2, 0.05)])
def test_bounded_interval_covers_near_the_limit_unlike_students(distribution):
    values = draw_trials(distribution, 40)
    frame = summarize_metric(values, **FRACTION)
    assert has_coverage(frame.mean_low, frame.mean_high, distribution.mean())
    assert not has_coverage(*compute_student_interval(values), distribution.mean())
    assert frame.mean_high.max() <= 1


def test_intervals_of_too_few_seeds_are_the_whole_range():
    row = study.table(build_results([[1.0, 2.0]])).iloc[0]
    assert (row["mean"], row.mean_low, row.mean_high) == (1.5, 0, np.inf)
    assert (row.q50_low, row.q50_high) == (0, np.inf)


def test_mean_interval_approaches_students_at_a_million_seeds():
    errors = np.random.default_rng(0).normal(10, 1, size=(1, 10**6))
    row = study.table(build_results(errors)).iloc[0]
    low, high = compute_student_interval(errors[0])
    assert row.mean_high - row.mean_low == pytest.approx(high - low, rel=0.01)


@pytest.mark.parametrize("scale", [1e-300, 1e307])
def test_statistics_scale_without_overflow_or_underflow(scale):
    errors = np.random.default_rng(0).uniform(1, 2, size=(2, 100))
    unit, scaled = build_results(errors), build_results(errors * scale)
    columns = ["mean", "mean_low", "mean_high"]
    assert_allclose(study.table(scaled)[columns], study.table(unit)[columns] * scale)
    actual, expected = (study.compare(results, "mean", "median") for results in (scaled, unit))
    for end in ("", "_low", "_high"):
        assert_allclose(actual[f"difference{end}"], expected[f"difference{end}"] * scale)
        assert_allclose(actual[f"ratio{end}"], expected[f"ratio{end}"])


def test_paired_intervals_cover_and_are_narrower_than_unpaired():
    shared = draw_trials(stats.norm(10), 100)
    first = 1.1 * shared + draw_trials(stats.norm(0, 0.1), 100, seed=1)
    frame = study.compare(build_trial_results(first, shared), "mean", "median")
    assert has_coverage(frame.difference_low, frame.difference_high, 1)
    assert has_coverage(frame.ratio_low, frame.ratio_high, 1.1)
    assert not has_coverage(frame.ratio_low, frame.ratio_high, 1.102)
    unpaired_width = 2 * 1.96 * np.sqrt((1.1**2 + 0.1**2 + 1) / 100)
    assert (frame.difference_high - frame.difference_low).max() < unpaired_width / 5
    assert (frame.lower == 0).all()


def test_paired_intervals_cover_heavy_tails_unlike_students():
    first, second = draw_trials(stats.lognorm(1), 40), draw_trials(stats.uniform(0.9, 0.2), 40, 1)
    frame, mean = study.compare(build_trial_results(first, second), "mean", "median"), np.exp(0.5)
    assert has_coverage(frame.difference_low, frame.difference_high, mean - 1)
    assert has_coverage(frame.ratio_low, frame.ratio_high, mean)
    assert not has_coverage(*compute_student_interval(first - second), mean - 1)


def test_equal_indicators_have_paired_intervals_of_positive_width():
    results = add_metric(build_results(np.ones((2, 40))), np.ones((2, 40)), **FRACTION)
    row = study.compare(results, "mean", "median", "score").iloc[0]
    # 40 ties bound the probability of a disagreement by 1 - 0.025^(1/40).
    limit = 1 - 0.025 ** (1 / 40)
    assert_allclose([row.difference_low, row.difference_high], [-limit, limit], atol=0.003)
    assert row.ratio_low < 1 == row.ratio < row.ratio_high
