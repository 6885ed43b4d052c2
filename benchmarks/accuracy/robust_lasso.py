"""The accuracy of `robust_lasso`, as Markdown tables.

Usage: python -m benchmarks.accuracy.robust_lasso [attacks] [weak] [clean] [wide] [discrete]
"""

import functools
import sys
import warnings

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV

import jaxrobust as rb
from jaxrobust import contamination
from tests.generators import designs, sparse_designs

NUM_SEEDS = 20
# The tests use smaller seeds.
FIRST_DESIGN_SEED, NUM_DESIGN_SEEDS = 1000, 40
N, P, SPARSITY = 200, 500, 10
ATTACKS = (
    "bad_response",
    "bad_both",
    "bad_leverage",
    "bad_cluster",
    "response_near_zero",
    "flipped_sign",
)
WIDE_DESIGNS = ("skewed polynomial", "raw quadratic", "firms", "segment", "rare dummies")
KEY = jax.random.key(0)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def fit_lasso_cv(x, y):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # Use the upper half of the default grid. The lower half is slow, and is far below the
        # best penalty.
        return LassoCV(eps=1e-3 ** (49 / 99), alphas=50).fit(x, y).coef_


def fit_least_squares(x, y):
    """The slopes and the fitted values, in float64."""
    centered, y = x - x.mean(axis=0, dtype=float), y.astype(float)
    units = np.maximum(centered.std(axis=0), np.finfo(float).tiny)
    coef = np.linalg.lstsq(centered / units, y - y.mean(), rcond=1e-9)[0] / units
    return coef, y.mean() + centered @ coef


def report_attacks():
    """The median l2 error, and the worst."""
    settings = [(10.0, 0.0), (10.0, 0.1), (10.0, 0.15), (10.0, 0.2), (1.0, 0.1)]
    print_header("Outliers", *(f"±{signal:g}, {eps:.0%}" for signal, eps in settings))
    for name in ATTACKS:
        attack = getattr(contamination, name)()
        draw = functools.partial(contamination.regression, n=N, p=P, outliers=attack)
        draw_sample, cells = jax.jit(functools.partial(draw, sparsity=SPARSITY)), []
        for signal, eps in settings:
            errors = []
            for seed in range(NUM_SEEDS):
                (x, y), coef, _ = draw_sample(jax.random.key(seed), eps=eps, signal=signal)
                fit = rb.robust_lasso(np.array(x, float), np.array(y, float), key=KEY)
                errors.append(np.linalg.norm(fit.coef - np.array(coef)))
            cells.append(f"{np.median(errors):.2f} ({np.max(errors):.2f})")
        print_row(f"`{name}`", *cells)


def report_weak_signals():
    """The mean excess risk on clean data."""
    indices = np.arange(P)
    is_active = indices % (P // SPARSITY) == 0
    identity, toeplitz = np.eye(P), 0.8 ** abs(indices - indices[:, None])
    print_header("Clean data", "`robust_lasso`", "`LassoCV`", "Ratio")
    for name, coef, cov, df in [
        ("ten coefficients of 0.3", 0.3 * is_active, identity, None),
        ("coefficient $j$ equal to $2 / j$", 2 / (indices + 1), identity, None),
        (r"ten of 1, and correlations $0.8^{\lvert j - k \rvert}$", is_active, toeplitz, None),
        ("ten of 1, and $t_3$ noise", is_active, identity, 3),
        ("no signal", 0.0 * is_active, identity, None),
    ]:
        rng, cholesky_factor, risks = np.random.default_rng(0), np.linalg.cholesky(cov), []
        for _ in range(NUM_SEEDS):
            x = rng.normal(size=(N, P)) @ cholesky_factor.T
            y = x @ coef + (rng.standard_t(df, N) if df else rng.normal(size=N))
            errors = np.stack([rb.robust_lasso(x, y, key=KEY).coef, fit_lasso_cv(x, y)]) - coef
            risks.append(np.sum((errors @ cholesky_factor) ** 2, axis=1))
        risk, peer_risk = np.mean(risks, axis=0)
        print_row(name, f"{risk:.3f}", f"{peer_risk:.3f}", f"{risk / peer_risk:.2f}")


def count_failures(design, n, dtype):
    """The fits that err by over one noise deviation where least squares does not, and warnings."""
    failure_count = warning_count = 0
    for noise in designs.NOISES:
        for seed in range(FIRST_DESIGN_SEED, FIRST_DESIGN_SEED + NUM_DESIGN_SEEDS):
            data = designs.draw_dataset(design, seed, noise, n, dtype=dtype)
            fit = rb.robust_lasso(data.x, data.y, key=KEY)
            warning_count += not fit.converged
            if not data.compute_error(data.x.astype(float) @ fit.coef + fit.intercept) <= 1:
                failure_count += data.compute_error(fit_least_squares(data.x, data.y)[1]) <= 1
    return f"{failure_count} ({warning_count})"


def report_clean_designs():
    settings = [(120, np.float64), (120, np.float32)]
    print_header("Design", *(f"n = {n}, {dtype.__name__}" for n, dtype in settings))
    for design in designs.DESIGNS:
        print_row(design, *(count_failures(design, *setting) for setting in settings))


def report_wide_designs():
    """The fits that err by over one noise deviation, with more columns than rows."""

    def draw_design(design, seed):
        noises = list(designs.NOISES)
        return designs.draw_dataset(design, seed, noises[seed % len(noises)], N, P)

    def draw_panel(firm_count, seed):
        return sparse_designs.draw_panel_dataset(seed, firm_count, N, P)

    cases = {design: functools.partial(draw_design, design) for design in WIDE_DESIGNS}
    cases |= {f"panel of {k} firms": functools.partial(draw_panel, k) for k in (10, 20, 60)}
    print_header("Design", "`robust_lasso`", "`LassoCV`")
    for name, draw in cases.items():
        errors = []
        for seed in range(FIRST_DESIGN_SEED, FIRST_DESIGN_SEED + NUM_SEEDS):
            data = draw(seed)
            z = data.x / data.x.std(axis=0)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                peer = LassoCV(alphas=30).fit(z, data.y).predict(z)
            fitted = rb.robust_lasso(data.x, data.y, key=KEY).predict(data.x)
            errors.append([data.compute_error(fitted), data.compute_error(peer)])
        print_row(name, *np.sum(np.array(errors) > 1, axis=0))


def report_discrete_responses():
    """The range of the two slopes, over those of least squares on the inliers."""
    print_header("Response", "No outliers", "10% at 10,000")
    for response in designs.DISCRETE_RESPONSES:
        cells = []
        for outlier_count in (0, 50):
            ratios = []
            for seed in range(FIRST_DESIGN_SEED, FIRST_DESIGN_SEED + NUM_SEEDS):
                x, y = designs.draw_discrete_dataset(response, seed, n=500)
                expected, _ = fit_least_squares(x[outlier_count:], y[outlier_count:])
                y[:outlier_count] = 1e4
                ratios.append(rb.robust_lasso(x, y, key=KEY).coef[:2] / expected[:2])
            cells.append(f"{np.min(ratios):.2f} to {np.max(ratios):.2f}")
        print_row(response, *cells)


REPORTS = {
    "attacks": report_attacks,
    "weak": report_weak_signals,
    "clean": report_clean_designs,
    "wide": report_wide_designs,
    "discrete": report_discrete_responses,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", rb.ConvergenceWarning)
    for report in sys.argv[1:] or REPORTS:
        REPORTS[report]()
