"""The functions that are timed, their data and their peers."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from geom_median.numpy import compute_geometric_median
from scipy import stats
from sklearn.covariance import MinCovDet
from sklearn.linear_model import LassoCV
from statsmodels.robust import norms

import jaxrobust as rb
from jaxrobust import learning, sklearn

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.reference import (
    numpy_basics,  # noqa: E402
    numpy_logistic,  # noqa: E402, F401
    numpy_means,  # noqa: E402
    numpy_mom,  # noqa: E402, F401
)

KEY = jax.random.key(0)


@dataclass
class Peer:
    """Another implementation to time.

    Attributes:
        name: Its name in the tables.
        function: Returns its estimate for the workload's arguments.
        is_same_method: Whether it computes the same estimator, so that the estimates must agree.
        measure_in_r: For a peer that runs in R, returns its seconds as R measures them.
    """

    name: str
    function: Callable
    is_same_method: bool = True
    measure_in_r: Callable | None = None


@dataclass
class Workload:
    """A jaxrobust function to time, with its data and its peers.

    Attributes:
        name: Its name in the tables.
        function: The function of the data.
        peers: The implementations to compare it with.
        draw: `draw(rng, n, p)` returns the arguments of `function`, and the true value.
        shapes: The pairs (n, p), from small to large.
        dtype: The dtype of the data.
        estimator_class: Constructs the corresponding scikit-learn estimator, if there is one.
    """

    name: str
    function: Callable
    peers: list[Peer]
    draw: Callable
    shapes: list[tuple[int, int]]
    dtype: type = np.float64
    estimator_class: Callable | None = None

    def draw_arguments(self, n, p, seed=0):
        """Return the arguments of `function`, in `dtype`, and the true value."""
        data, truth = self.draw(np.random.default_rng(seed), n, p)
        return [part.astype(self.dtype) for part in data], truth


def draw_gaussian(rng, n, p):
    return (rng.normal(size=(n, p)),), np.zeros(p)


def draw_gaussian_pair(rng, n, p):
    return tuple(rng.normal(size=(2, n, p))), np.zeros(p)


def draw_clustered(rng, n, p):
    """Draw Gaussian rows, with a tenth of them in a tight cluster at distance sqrt(p)."""
    x = rng.normal(size=(n, p))
    x[: n // 10] = 1 + 0.1 * x[: n // 10]
    return (x,), np.zeros(p)


def draw_regression(rng, n, p):
    """Draw a linear model without outliers, in which up to ten coefficients equal 10."""
    x, coef = rng.normal(size=(n, p)), np.where(np.arange(p) < 10, 10.0, 0)
    return (x, x @ coef + rng.normal(size=n)), coef


def draw_classification(rng, n, p):
    x = rng.normal(size=(n, p))
    return (x, (x[:, 0] + rng.logistic(size=n) > 0) * 1.0), np.eye(p)[0]


def compute_quantile_by_sorting(x, q):
    position = q * (len(x) - 1)
    low, high = np.sort(x, axis=0)[int(position) : int(position) + 2]
    return low + (high - low) * (position % 1)


def fit_huber_with_statsmodels(x):
    center = np.median(x, axis=0)
    scale = np.median(np.abs(x - center), axis=0) / stats.norm.ppf(0.75).item()
    tolerance = 1e-12 if x.dtype == np.float64 else 1e-6
    return norms.estimate_location(x, scale, initial=center, maxiter=200, tol=tolerance)


def compute_cauchy_loss(residuals):
    return jax.numpy.log1p(residuals**2)


def fit_cauchy_with_numpy(x):
    location = np.median(x, axis=0)
    scale = np.median(np.abs(x - location), axis=0) / stats.norm.ppf(0.75).item()
    while True:
        residuals = (x - location) / scale
        weights = 1 / (1 + residuals * residuals)
        step = (weights * residuals).sum(axis=0) / weights.sum(axis=0)
        location = location + scale * step
        if np.abs(step).max() < 1e-6:
            return location


def compute_spearman_with_scipy(x, y):
    return stats.pearsonr(stats.rankdata(x, axis=0), stats.rankdata(y, axis=0)).statistic


@functools.cache
def _run_r_script(n, p, content):
    script = """
    d <- matrix(readBin(commandArgs(TRUE)[1], "double", 1e9), ncol=as.integer(commandArgs(TRUE)[2]))
    fit <- function() robustbase::lmrob(d[, 1] ~ d[, -1])
    cat(coef(fit())[-1], min(replicate(3, system.time(fit())[3])))
    """
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        command = ["Rscript", "-e", script.strip().replace("\n", ";"), file.name, str(p + 1)]
        return np.array(subprocess.check_output(command).split(), float)


def run_lmrob(x, y):
    """Return the coefficients of R's `lmrob`, followed by its time in seconds."""
    return _run_r_script(*x.shape, np.column_stack([y, x]).tobytes("F"))


AXIS_SHAPES = [(1000, 10), (10_000, 100), (4 * 10**6, 1)]
MEAN_SHAPES = [(200, 10), (1000, 100), (20_000, 200)]


def build_axis_workload(name, function, *peers):
    return Workload(name, function, list(peers), draw_gaussian, AXIS_SHAPES, np.float32)


def build_mean_workload(name, function, peer_function, shapes=MEAN_SHAPES):
    return Workload(name, function, [Peer("NumPy", peer_function)], draw_clustered, shapes)


def bind_first_rows(compute_depth):
    return lambda x: compute_depth(x[:100], x)


def draw_directions(x):
    return np.random.default_rng(0).normal(size=(1000, x.shape[1]))


WORKLOADS = [
    build_axis_workload(
        "median",
        rb.median,
        Peer("NumPy", lambda x: np.median(x, axis=0)),
        Peer("np.sort", lambda x: compute_quantile_by_sorting(x, 0.5)),
    ),
    build_axis_workload(
        "quantile",
        lambda x: rb.quantile(x, 0.9),
        Peer("NumPy", lambda x: np.quantile(x, 0.9, axis=0)),
        Peer("np.sort", lambda x: compute_quantile_by_sorting(x, 0.9)),
    ),
    build_axis_workload("iqr", rb.iqr, Peer("SciPy", lambda x: stats.iqr(x, axis=0))),
    build_axis_workload(
        "mad",
        lambda x: rb.mad(x, consistent=False),
        Peer("SciPy", stats.median_abs_deviation),
        Peer(
            "np.sort",
            lambda x: compute_quantile_by_sorting(
                np.abs(x - compute_quantile_by_sorting(x, 0.5)), 0.5
            ),
        ),
    ),
    build_axis_workload(
        "trimmed_mean",
        lambda x: rb.trimmed_mean(x, 0.1, fractional=False),
        Peer("SciPy", lambda x: stats.trim_mean(x, 0.1)),
    ),
    build_axis_workload(
        "median_of_means",
        lambda x: rb.median_of_means(x, 21),
        Peer("NumPy", lambda x: numpy_basics.median_of_means(x, 21)),
    ),
    build_axis_workload(
        "huber_location", rb.huber_location, Peer("statsmodels", fit_huber_with_statsmodels)
    ),
    build_axis_workload(
        "m_location",
        lambda x: rb.m_location(x, compute_cauchy_loss),
        Peer("NumPy", fit_cauchy_with_numpy),
    ),
    Workload(
        "spearman",
        rb.spearman,
        [Peer("SciPy", compute_spearman_with_scipy)],
        draw_gaussian_pair,
        [(100, 10), (1000, 100), (10**6, 1)],
        np.float32,
    ),
    Workload(
        "geometric_median",
        rb.geometric_median,
        [
            Peer("geom-median", lambda x: compute_geometric_median(x).median, is_same_method=False),
            Peer("NumPy", numpy_basics.geometric_median),
        ],
        draw_clustered,
        MEAN_SHAPES,
    ),
    build_mean_workload(
        "geometric_median_of_means",
        lambda x: rb.geometric_median_of_means(x, 21),
        lambda x: numpy_basics.geometric_median_of_means(x, 21),
    ),
    build_mean_workload(
        "filter_mean", lambda x: rb.filter_mean(x, 0.1), lambda x: numpy_basics.filter_mean(x, 0.1)
    ),
    build_mean_workload(
        "spectral_mean",
        lambda x: rb.spectral_mean(x, split=False),
        lambda x: numpy_means.spectral_mean(x, split=False),
    ),
    build_mean_workload("group_lasso_mean", rb.group_lasso_mean, numpy_means.group_lasso_mean),
    build_mean_workload("igst_mean", rb.igst_mean, numpy_means.igst_mean),
    build_mean_workload(
        "ellipsoid_mean",
        lambda x: rb.ellipsoid_mean(x, 0.1),
        lambda x: numpy_means.ellipsoid_mean(x, 0.1),
        [(100, 10), (400, 20), (1500, 30)],
    ),
    build_mean_workload(
        "tukey_depth",
        bind_first_rows(rb.tukey_depth),
        bind_first_rows(numpy_means.tukey_depth),
        [(100, 2), (1000, 2), (10_000, 2)],
    ),
    build_mean_workload(
        "tukey_median",
        rb.tukey_median,
        numpy_means.tukey_median,
        [(100, 2), (1000, 2), (10_000, 2)],
    ),
    Workload(
        "tukey_median, p > 2",
        lambda x: rb.tukey_median(x, key=KEY),
        [
            Peer(
                "NumPy",
                lambda x: numpy_means.tukey_median(x, draw_directions(x)),
                is_same_method=False,
            )
        ],
        draw_clustered,
        [(200, 5), (2000, 10)],
    ),
    Workload(
        "robust_mean",
        rb.robust_mean,
        [
            Peer(
                "MinCovDet",
                lambda x: MinCovDet(random_state=0).fit(x).location_,
                is_same_method=False,
            )
        ],
        draw_clustered,
        [(200, 10), (1000, 100)],
        estimator_class=sklearn.RobustMean,
    ),
    Workload(
        "robust_lasso",
        lambda x, y: rb.robust_lasso(x, y, key=KEY),
        [
            Peer("LassoCV", lambda x, y: LassoCV().fit(x, y).coef_, is_same_method=False),
            Peer(
                "LassoCV, a fold per core",
                lambda x, y: LassoCV(n_jobs=-1).fit(x, y).coef_,
                is_same_method=False,
            ),
        ],
        draw_regression,
        [(100, 50), (5000, 20), (200, 500), (1000, 2000)],
        estimator_class=functools.partial(sklearn.RobustLasso, random_state=0),
    ),
    Workload(
        "robust_regression",
        lambda x, y: rb.robust_regression(x, y, key=KEY),
        [
            Peer(
                "R lmrob",
                lambda x, y: run_lmrob(x, y)[:-1],
                is_same_method=False,
                measure_in_r=lambda x, y: run_lmrob(x, y)[-1],
            )
        ],
        draw_regression,
        [(100, 3), (1000, 10), (10_000, 20)],
        estimator_class=functools.partial(sklearn.RobustRegressor, random_state=0),
    ),
    # `mom_learning.py` compares the following with their peers.
    Workload(
        "mom_lasso",
        lambda x, y: rb.mom_lasso(x, y, 0.2, 7, key=KEY),
        [],
        draw_regression,
        [(100, 10), (1000, 50)],
        estimator_class=functools.partial(sklearn.MOMLasso, 0.2, 7, random_state=0),
    ),
    Workload(
        "mom_cv",
        lambda x, y: rb.mom_cv(x, y, key=KEY),
        [],
        draw_regression,
        [(100, 10)],
        estimator_class=functools.partial(sklearn.MOMLassoCV, random_state=0),
    ),
    Workload(
        "logistic_regression",
        lambda x, y: learning.logistic_regression(x, y, key=KEY).params["coef"],
        [],
        draw_classification,
        [(200, 5)],
        estimator_class=functools.partial(sklearn.MOMClassifier, random_state=0),
    ),
]
