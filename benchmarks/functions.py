"""Each function's time beside its peers, through each interface, and as the data grow."""

import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats
from timing import (
    format_speedup,
    measure_compiled_megabytes,
    measure_min_seconds,
    measure_peer_megabytes,
    measure_peer_seconds,
    time_call,
)

import jaxrobust as rb
from jaxrobust import study

BATCH_SIZE = 16
AGREEMENT_TOLERANCE = 1e-4
# A study gets as many seeds as `vmap` would fit in this time.
STUDY_MILLISECONDS = 400
ROW_FACTOR, COLUMN_FACTOR = 10, 4


def format_accuracy(peer, result, peer_estimate, truth):
    """Compare the two estimates with each other, or with `truth` if their methods differ."""
    estimate = getattr(result, "estimate", result)
    if peer.is_same_method:
        difference = np.abs(estimate - peer_estimate).max()
        return "agree" if difference < AGREEMENT_TOLERANCE else f"differ by {difference:.0e}"
    errors = [np.linalg.norm(value - truth) for value in (estimate, peer_estimate)]
    return "errors {:.2g} and {:.2g}".format(*errors)


def measure_single_calls(workloads):
    """Statistics along an axis are in float32, and the fits in float64. The speed-up is for NumPy
    input. The first call includes compilation. Memory is XLA's analysis of the jaxrobust program,
    and the peak that NumPy allocates for the peer. "Agree" means within 1e-4. Where the methods
    differ, the errors are those of jaxrobust and of the peer, in that order.
    """
    for workload in workloads:
        for n, p in workload.shapes if workload.peers else []:
            data, truth = workload.draw_arguments(n, p)
            first_seconds, result = time_call(workload.function, *data)
            numpy_seconds = measure_min_seconds(workload.function, *data)
            is_largest = (n, p) == workload.shapes[-1]
            with jax.enable_x64():
                arrays = [jnp.asarray(part) for part in data]
                # A JAX array is not always padded as NumPy's is, and may compile again.
                workload.function(*arrays)
                jax_seconds = measure_min_seconds(workload.function, *arrays)
                memory = measure_compiled_megabytes(workload.function, *data) if is_largest else 0
            for peer in workload.peers:
                if peer.measure_in_r and not shutil.which("Rscript"):
                    continue
                peer_megabytes, peer_estimate = measure_peer_megabytes(peer.function, *data)
                if peer.measure_in_r:
                    peer_seconds, peer_memory = peer.measure_in_r(*data), "?"
                else:
                    peer_seconds = measure_peer_seconds(peer.function, *data)
                    peer_memory = f"{peer_megabytes:.0f}"
                yield {
                    "function": f"`{workload.name}`",
                    "n × p": f"{n} × {p}",
                    "peer": peer.name,
                    "speed-up": format_speedup(peer_seconds, numpy_seconds),
                    "peer, ms": 1e3 * peer_seconds,
                    "NumPy in, ms": 1e3 * numpy_seconds,
                    "JAX in, ms": 1e3 * jax_seconds,
                    "first call, s": first_seconds,
                    "MB, jaxrobust / peer": f"{memory:.0f} / {peer_memory}" if is_largest else "",
                    "accuracy": format_accuracy(peer, result, peer_estimate, truth),
                }


def measure_interfaces(workloads):
    """Milliseconds per fit, over 16 data sets. `study.run` uses all the cores at once."""
    for workload in workloads:
        for n, p in workload.shapes[:2]:
            datasets = [workload.draw_arguments(n, p, seed)[0] for seed in range(BATCH_SIZE)]
            stacked = [np.stack(parts) for parts in zip(*datasets, strict=True)]
            estimate_shape = study.metrics.estimate(workload.function(*datasets[0])).shape
            row = {"function": f"`{workload.name}`", "n × p": f"{n} × {p}"}
            row["one call"] = 1e3 * np.mean(
                [measure_min_seconds(workload.function, *d, budget_seconds=0.02) for d in datasets]
            )
            with jax.enable_x64():
                batched_function = jax.jit(jax.vmap(workload.function))
                device_arrays = [jnp.asarray(part) for part in stacked]
                time_call(batched_function, *device_arrays)
                batch_seconds = measure_min_seconds(batched_function, *device_arrays)
            row["vmap"] = 1e3 * batch_seconds / BATCH_SIZE
            num_seeds = max(round(STUDY_MILLISECONDS / row["vmap"]), BATCH_SIZE)
            row["study.run"] = 1e3 * _measure_study(workload, stacked, estimate_shape, num_seeds)
            if workload.estimator_class:
                fit = workload.estimator_class().fit
                fit(*datasets[0])
                row["scikit-learn class"] = 1e3 * np.mean([time_call(fit, *d)[0] for d in datasets])
            yield row


def _measure_study(workload, stacked, estimate_shape, num_seeds):
    """Return the wall-clock seconds per fit, in a study that resamples the `stacked` data sets."""

    def draw_sample(key):
        index = jax.random.randint(key, (), 0, BATCH_SIZE)
        data = tuple(jnp.asarray(part)[index] for part in stacked)
        return rb.Sample(data, jnp.zeros(estimate_shape), False)

    estimators = {workload.name: lambda *data: workload.function(*data)}
    results = study.run(
        draw_sample, estimators, num_seeds=num_seeds, dtype=workload.dtype, progress=False
    )
    # On a single CPU device, a study runs one chunk on each core, and `seconds` is per chunk.
    is_threaded = jax.default_backend() == "cpu" and jax.device_count() == 1
    return float(results["seconds"].median()) / (len(os.sched_getaffinity(0)) if is_threaded else 1)


def measure_growth(workloads):
    """The exponents of the time, from the given shape to 10 times its rows, and to 4 times its
    columns. The statistics along an axis do linear work, but the larger data exceed the cache.
    """
    for workload in workloads:
        n, p = workload.shapes[len(workload.shapes) // 2 if len(workload.shapes) > 2 else 0]
        seconds = _measure_warm_seconds(workload, n, p)
        row = {"function": f"`{workload.name}`", "from n × p": f"{n} × {p}"}
        row_ratio = _measure_warm_seconds(workload, ROW_FACTOR * n, p) / seconds
        row["exponent of n"] = round(np.log(row_ratio) / np.log(ROW_FACTOR), 1)
        # The workloads with p = 2 use exact algorithms for the plane.
        if p > 2:
            column_ratio = _measure_warm_seconds(workload, n, COLUMN_FACTOR * p) / seconds
            row["exponent of p"] = round(np.log(column_ratio) / np.log(COLUMN_FACTOR), 1)
        yield row


def _measure_warm_seconds(workload, n, p):
    data, _ = workload.draw_arguments(n, p)
    workload.function(*data)
    return measure_min_seconds(workload.function, *data)


def measure_distributions(_):
    """Speed-ups on a million float32 values."""
    rng = np.random.default_rng(0)
    distributions = {
        "Gaussian": rng.standard_normal,
        "ten tied values": lambda shape: rng.integers(0, 10, shape),
        "Cauchy": rng.standard_cauchy,
        "5% infinite": lambda shape: np.where(rng.random(shape) < 0.05, np.inf, rng.random(shape)),
    }
    comparisons = {
        "`median` over NumPy": (rb.median, lambda x: np.median(x, axis=0)),
        "`trimmed_mean` over SciPy": (
            lambda x: rb.trimmed_mean(x, 0.1, False),
            lambda x: stats.trim_mean(x, 0.1),
        ),
    }
    for name, (function, peer_function) in comparisons.items():
        for n in (10**6, 10**5, 10**3, 10**2, 10):
            row = {"function": name, "n × p": f"{n} × {10**6 // n}"}
            for distribution, draw in distributions.items():
                x = draw((n, 10**6 // n)).astype(np.float32)
                np.testing.assert_allclose(
                    function(x), peer_function(x), AGREEMENT_TOLERANCE, AGREEMENT_TOLERANCE
                )
                row[distribution] = format_speedup(
                    measure_min_seconds(peer_function, x, budget_seconds=0.1),
                    measure_min_seconds(function, x, budget_seconds=0.1),
                )
            yield row
