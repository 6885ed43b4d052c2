"""The fixed costs of importing jaxrobust and of calling a function."""

import subprocess
import sys

import numpy as np
from scipy import stats
from timing import measure_min_seconds, time_call

import jaxrobust as rb


def measure_overheads(_):
    """The time of the import, of a warm call on very few values, and of the calls of a `groupby`,
    with their compilations.
    """
    script = "import jax, optax, time; t = time.time(); import jaxrobust; print(time.time() - t)"
    command = [sys.executable, "-c", script]
    import_seconds = min(float(subprocess.check_output(command)) for _ in range(3))
    yield {
        "workload": "`import jaxrobust`, after JAX and optax",
        "jaxrobust, ms": 1e3 * import_seconds,
    }
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    for name, function, peer_function in (
        ("median", lambda: rb.median(x), lambda: stats.quantile(x, 0.5)),
        ("iqr", lambda: rb.iqr(x), lambda: stats.iqr(x)),
        ("mad", lambda: rb.mad(x), lambda: stats.median_abs_deviation(x)),
        ("trimmed_mean", lambda: rb.trimmed_mean(x, 0.1, False), lambda: stats.trim_mean(x, 0.1)),
        ("spearman", lambda: rb.spearman(x, y), lambda: stats.spearmanr(x, y)),
    ):
        function()
        yield {
            "workload": f"`{name}` of 100 values",
            "jaxrobust, ms": 1e3 * measure_min_seconds(function),
            "SciPy, ms": 1e3 * measure_min_seconds(peer_function),
        }
    yield from _measure_groups()


def _measure_groups(group_count=150, column_count=5):
    rng = np.random.default_rng(0)
    sizes = rng.choice(np.arange(20, 2000), group_count, replace=False)
    durations = [time_call(rb.robust_mean, rng.normal(size=(n, column_count)))[0] for n in sizes]
    for description, seconds in (
        (f"{group_count} groups of 20 to 2000 rows", sum(durations)),
        ("the first of those groups", durations[0]),
    ):
        yield {"workload": f"`robust_mean` of {description}", "jaxrobust, ms": 1e3 * seconds}
