"""The accuracy of `robust_regression`, on seeds that its tests do not use.

Usage: python -m benchmarks.accuracy.regression [efficiency] [clean] [discrete] [clusters]
"""

import itertools
import sys
import warnings

import jax
import numpy as np

import jaxrobust as rb
from jaxrobust import contamination
from tests.generators.designs import (
    DESIGNS,
    DISCRETE_RESPONSES,
    NOISES,
    draw_dataset,
    draw_discrete_dataset,
)
from tests.generators.regression_attacks import GAPLESS_SHAPES, SHAPES, draw_attacked_dataset

FIRST_SEED = 1000
KEY = jax.random.key(0)


def get_seeds(count):
    return range(FIRST_SEED, FIRST_SEED + count)


def fit_coefficients(x, y):
    return rb.robust_regression(x, y, key=KEY).coef


def solve_slopes(x, y):
    return np.linalg.lstsq(x - x.mean(axis=0), y - y.mean())[0]


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report_efficiency():
    for n, p, num_draws in [(500, 5, 500), (50, 5, 500), (100, 20, 150)]:
        rng, risks = np.random.default_rng(0), []
        for _ in range(num_draws):
            x, y = rng.normal(size=(n, p)), rng.normal(size=n)
            risks.append(np.sum(np.square([solve_slopes(x, y), fit_coefficients(x, y)]), axis=1))
        print_row(f"{n}, {p}", f"{np.divide(*np.mean(risks, axis=0)):.1%}", num_draws)


def report_clean():
    print_row("Design", *NOISES, "not converged")
    for design in DESIGNS:
        failure_counts, unconverged_count = dict.fromkeys(NOISES, 0), 0
        for noise, seed in itertools.product(NOISES, get_seeds(200)):
            data = draw_dataset(design, seed, noise, dtype=(np.float64, np.float32)[seed % 2])
            fit = rb.robust_regression(data.x, data.y, key=KEY)
            error = data.compute_error(data.x.astype(float) @ fit.coef + fit.intercept)
            failure_counts[noise] += not error <= 1
            unconverged_count += not fit.converged
        print_row(design, *failure_counts.values(), unconverged_count)


def report_discrete():
    for response in DISCRETE_RESPONSES:
        ratios = []
        for seed in get_seeds(20):
            x, y = draw_discrete_dataset(response, seed, p=5)
            clean_ratio = fit_coefficients(x, y) / solve_slopes(x, y)
            y[:50] = 1e4
            ratios.append([clean_ratio, fit_coefficients(x, y) / solve_slopes(x[50:], y[50:])])
        slopes = np.moveaxis(ratios, 1, 0)[..., :2]
        print_row(
            response, *(f"{np.median(s):.2f} ({s.min():.2f} to {s.max():.2f})" for s in slopes)
        )


def report_clusters():
    @jax.jit
    def draw_sample(key, offset):
        return contamination.regression(key, 500, 5, 0.3, contamination.bad_cluster(10.0, offset))

    for offset in [2.0, 3.0, 5.0, 10.0, 30.0, 1000.0]:
        errors = []
        for seed in range(20):
            (x, y), coef, is_outlier = jax.device_get(draw_sample(jax.random.key(seed), offset))
            x, y = x.astype(float), y.astype(float)
            estimates = fit_coefficients(x, y), solve_slopes(x[~is_outlier], y[~is_outlier])
            errors.append(np.linalg.norm(estimates - coef, axis=1))
        print_row(offset, f"{np.divide(*np.median(errors, axis=0)):.2f}")

    def compute_median_error(shape, spread, offset, eps, distance):
        correlations = itertools.cycle([0, 0.9])
        errors = []
        for seed, correlation in zip(get_seeds(10), correlations, strict=False):
            x, y, coef = draw_attacked_dataset(
                seed, eps, distance, offset, spread, shape, correlation=correlation
            )
            error = fit_coefficients(x, y) - coef
            errors.append((1 - correlation) * error @ error + correlation * error.sum() ** 2)
        return np.median(errors)

    for shape, spread in itertools.product(SHAPES | GAPLESS_SHAPES, [0.1, 1.0]):
        settings = list(itertools.product([0.1, 0.3], [0, 2, 4, 10, 100]))
        errors = [
            max(compute_median_error(shape, spread, offset, *setting) for setting in settings)
            for offset in (5, 10, 100)
        ]
        print_row(shape, spread, *(f"{error:.3f}" for error in errors))


REPORTS = {
    "efficiency": report_efficiency,
    "clean": report_clean,
    "discrete": report_discrete,
    "clusters": report_clusters,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", rb.ConvergenceWarning)
    for name in sys.argv[1:] or REPORTS:
        REPORTS[name]()
