"""The coverage of the 95% interval for a mean, beside that of Student's interval.

Usage: python benchmarks/accuracy/intervals.py
"""

import numpy as np
import xarray as xr
from scipy import stats

from jaxrobust import study

NUM_TRIALS = 10_000
SEED_COUNTS = (10, 40, 100, 500)
DISTRIBUTIONS = {
    "Gaussian": stats.norm(),
    "exponential": stats.expon(),
    "log-normal, σ = 1": stats.lognorm(1),
    "log-normal, σ = 2": stats.lognorm(2),
    "Pareto, index 2.5": stats.pareto(2.5),
    "Pareto, index 1.5": stats.pareto(1.5),
    "0/1, mean 0.97": stats.bernoulli(0.97),
}


def build_results(values):
    """Return a study that has one grid point for each row of `values`, and no failures."""
    ones = np.ones(values.shape)
    variables = {"value": values, "squared_error": ones, "converged": ones, "computed": ones}
    return xr.Dataset({name: (("trial", "seed"), data) for name, data in variables.items()})


def measure_coverage(distribution, num_seeds):
    """Return the two coverages, and the ratio of the intervals' median widths."""
    values = distribution.rvs((NUM_TRIALS, num_seeds), random_state=np.random.default_rng(0))
    summary, truth = study.table(build_results(values), "value", quantiles=()), distribution.mean()
    coverage = np.mean((summary.mean_low <= truth) & (truth <= summary.mean_high))
    student_margin = stats.t.ppf(0.975, num_seeds - 1) * stats.sem(values, axis=1)
    student_coverage = np.mean(np.abs(values.mean(axis=1) - truth) <= student_margin)
    widths = np.median(summary.mean_high - summary.mean_low), 2 * np.median(student_margin)
    return coverage, student_coverage, widths[0] / widths[1] if widths[1] else np.inf


if __name__ == "__main__":
    print("| distribution | seeds | coverage | Student's coverage | width over Student's |")
    print("|---|---|---|---|---|")
    for name, distribution in DISTRIBUTIONS.items():
        for num_seeds in SEED_COUNTS:
            coverage, student_coverage, width_ratio = measure_coverage(distribution, num_seeds)
            cells = f"{coverage:.1%} | {student_coverage:.1%} | {width_ratio:.2f}"
            print(f"| {name} | {num_seeds} | {cells} |")
