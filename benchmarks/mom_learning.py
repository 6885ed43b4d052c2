"""Median-of-means learning beside its NumPy versions."""

import functools

import numpy as np
from timing import format_speedup, measure_min_seconds, measure_peer_seconds, time_call
from workloads import (
    KEY,
    draw_classification,
    draw_regression,
    numpy_logistic,
    numpy_mom,
)

import jaxrobust as rb
from jaxrobust import learning

NUM_ROWS, NUM_COLUMNS, NUM_BLOCKS, LAM, RHO = 200, 500, 21, 0.24, 1500.0
LONG_RUN_STEPS, SHORT_RUN_STEPS, DENSE_RUN_STEPS = 2000, 200, 20
NUM_FOLDS = 5


def measure_mom_learning(_):
    """Unless stated, the regressions have n = 200 and p = 500, and a step has K = 21. `mom_slope`
    is a whole call with the defaults, and `lepski` selects among three values of K. Their peer is
    the same number of NumPy steps, with no standardisation, average or refit. The cross-validation
    has 14 values of K, 10 of lam, 5 folds and 200 steps. It uses the gradient solver, against
    ADMM's dense solve, and 200 steps are too few for either to be accurate. The logistic
    regressions take 2000 steps in the same two stages. This table compares times only; the tests
    compare the ADMM iterates, SLOPE's prox and the logistic coefficients with NumPy's.
    """
    (x, y), _ = draw_regression(np.random.default_rng(0), NUM_ROWS, NUM_COLUMNS)
    yield from _measure_admm_steps(x, y)
    for n, p, num_blocks in (100, 10, 7), (NUM_ROWS, NUM_COLUMNS, NUM_BLOCKS):
        yield _measure_slope(n, p, num_blocks)
    yield _measure_lepski(x, y)
    for n, p in (1000, 10), (20_000, 50):
        yield _measure_logistic_regression(n, p)
    yield _measure_cross_validation(x, y)


def _measure_numpy_step(x, y, solve, num_steps, num_blocks=NUM_BLOCKS, lam=LAM, rho=RHO, **options):
    """Return the seconds per step of the NumPy MOM-ADMM, with the ridge solver `solve`."""

    def run_admm():
        partitions = numpy_mom.generate_block_labels(len(x), num_blocks, np.random.default_rng(0))
        return numpy_mom.run_mom_admm(
            x, y, lam, num_blocks, rho, num_steps, partitions, solve, **options
        )

    return measure_peer_seconds(run_admm) / num_steps


def _measure_step(estimator, x, y):
    """Return the seconds per step of `estimator`, and the seconds of its first call."""
    options = {"rho": RHO, "rtol": 0.0, "max_steps": LONG_RUN_STEPS, "fit_intercept": False}
    fit = functools.partial(estimator, x, y, LAM, NUM_BLOCKS, key=KEY, **options)
    first_seconds, _ = time_call(fit)
    return measure_min_seconds(fit) / LONG_RUN_STEPS, first_seconds


def _measure_admm_steps(x, y):
    timings = _measure_step(rb.mom_lasso, x, y)
    for peer, solve, num_steps in (
        ("NumPy, dense solve", numpy_mom.solve_ridge_dense, DENSE_RUN_STEPS),
        ("NumPy, small solve", numpy_mom.solve_ridge_woodbury, LONG_RUN_STEPS),
    ):
        peer_seconds = _measure_numpy_step(x, y, solve, num_steps)
        yield _build_row("a MOM-ADMM step", peer, peer_seconds, *timings)


def _measure_slope(n, p, num_blocks):
    (x, y), _ = draw_regression(np.random.default_rng(0), n, p)
    lam, block_size = (2 / n) ** 0.5, n / num_blocks
    fit = functools.partial(rb.mom_slope, x, y, lam, num_blocks, key=KEY)
    first_seconds, result = time_call(fit)
    step_seconds = _measure_numpy_step(
        x,
        y,
        numpy_mom.solve_ridge_woodbury if block_size < p else numpy_mom.solve_ridge_dense,
        result.num_steps,
        num_blocks,
        lam=lam,
        rho=3 * p * (1 - 1 / num_blocks) + block_size / 5,
        compute_shrinkage=numpy_mom.compute_slope_shrinkage,
    )
    timings = (step_seconds * result.num_steps, measure_min_seconds(fit), first_seconds)
    return _build_row(f"`mom_slope`, {n} × {p}", "NumPy, small solve", *timings)


def _measure_lepski(x, y):
    fit = functools.partial(
        rb.lepski, x, y, [5, 11, 21], key=KEY, penalty=rb.penalties.l1(), lam=LAM
    )
    first_seconds, result = time_call(fit)
    step_seconds = _measure_numpy_step(x, y, numpy_mom.solve_ridge_woodbury, SHORT_RUN_STEPS, 11)
    timings = (step_seconds * result.num_steps, measure_min_seconds(fit), first_seconds)
    return _build_row("`lepski`", "small solve, extrapolated", *timings)


def _measure_logistic_regression(n, p):
    (x, labels), _ = draw_classification(np.random.default_rng(0), n, p)
    fit = functools.partial(learning.logistic_regression, x, labels, key=KEY)
    first_seconds, _ = time_call(fit)
    peer_seconds = measure_peer_seconds(numpy_logistic.fit_logistic, x, labels)
    timings = (peer_seconds, measure_min_seconds(fit), first_seconds)
    return _build_row(f"`logistic_regression`, {n} × {p}", "NumPy", *timings)


def _measure_cross_validation(x, y):
    block_counts, lams = list(range(1, 54, 4)), np.linspace(0.05, 2, 10)
    options = {"key": KEY, "max_steps": SHORT_RUN_STEPS, "fit_intercept": False}
    fit = functools.partial(rb.mom_cv, x, y, lams, block_counts, **options)
    first_seconds, _ = time_call(fit)
    training_rows = slice(len(x) * (NUM_FOLDS - 1) // NUM_FOLDS)
    step_seconds = [
        _measure_numpy_step(
            x[training_rows], y[training_rows], numpy_mom.solve_ridge_dense, DENSE_RUN_STEPS, count
        )
        for count in block_counts[::4]
    ]
    num_steps = SHORT_RUN_STEPS * len(block_counts) * len(lams) * NUM_FOLDS
    timings = (np.mean(step_seconds) * num_steps, measure_min_seconds(fit), first_seconds)
    return _build_row("`mom_cv`", "dense, extrapolated", *timings)


def _build_row(workload, peer, peer_seconds, seconds, first_seconds):
    return {
        "workload": workload,
        "peer": peer,
        "speed-up": format_speedup(peer_seconds, seconds),
        "peer, ms": 1e3 * peer_seconds,
        "jaxrobust, ms": 1e3 * seconds,
        "first call, s": first_seconds,
    }
