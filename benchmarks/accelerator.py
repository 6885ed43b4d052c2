"""An accelerator beside batched PyTorch on the same card, and beside its host's CPU."""

import functools

import jax
import numpy as np
import studies
from peers import basic_study
from timing import format_speedup, measure_min_seconds

# The entries of a batch for the order statistics and the geometric median.
BATCH_ENTRIES = 50_000_000
BATCH_SHAPES = [(151, 8), (1501, 80)]
# The peer runs for this long, and the accelerator gets this many times its seeds.
PEER_SECONDS, SEED_FACTOR = 5, 300
REGRESSION_NAMES = ["robust_regression", "robust_lasso", "mom_lasso"]
REGRESSION_BATCH_SIZE = 1024


def measure_batches(_):
    """Warm times of one float32 batch that is already on the device."""
    import torch
    from peers import pytorch

    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    peers = (
        pytorch.compute_medians,
        pytorch.compute_trimmed_means,
        pytorch.compute_geometric_medians,
    )
    for n, p in BATCH_SHAPES:
        x = np.random.default_rng(0).standard_normal((BATCH_ENTRIES // (n * p), n, p), np.float32)
        array, tensor = jax.device_put(x), torch.as_tensor(x, device=device)
        for (name, estimator), peer in zip(
            basic_study.build_study()[1].items(), peers, strict=True
        ):
            function = jax.jit(jax.vmap(functools.partial(_compute_estimate, estimator)))
            difference = np.abs(np.asarray(function(array)) - peer(tensor).cpu().numpy()).max()
            seconds = measure_min_seconds(function, array)
            # Reading one entry waits for the device.
            peer_seconds = measure_min_seconds(lambda f=peer, t=tensor: f(t)[0, 0].item())
            yield {
                "function": f"`{name}`",
                "batch": " × ".join(map(str, x.shape)),
                "speed-up": format_speedup(peer_seconds, seconds),
                "PyTorch, ms": 1e3 * peer_seconds,
                "jaxrobust, ms": 1e3 * seconds,
                "largest difference": f"{difference:.0e}",
            }


def measure_studies(_):
    """The study of three estimators, compilation included, beside batched NumPy on two of the
    host's cores. NumPy's time is scaled up from fewer seeds.
    """
    for n, p in basic_study.SHAPES:
        yield studies.compare_study("basic_study", n, p, PEER_SECONDS, SEED_FACTOR)


def measure_regressions(workloads):
    """The warm time of a float32 fit in a batch on the accelerator, and of one on the host."""
    for workload in (w for w in workloads if w.name in REGRESSION_NAMES):
        n, p = workload.shapes[0]
        members = [workload.draw_arguments(n, p, seed)[0] for seed in range(REGRESSION_BATCH_SIZE)]
        batch = [np.stack(parts, dtype=np.float32) for parts in zip(*members, strict=True)]
        function = functools.partial(_compute_estimate, workload.function)
        single, batched = jax.jit(function), jax.jit(jax.vmap(function))
        on_host = jax.device_put([parts[0] for parts in batch], jax.devices("cpu")[0])
        host_seconds, seconds = (
            min(measure_min_seconds(f, *arguments) for _ in range(2))
            for f, arguments in ((single, on_host), (batched, jax.device_put(batch)))
        )
        yield {
            "function": f"`{workload.name}`",
            "n × p": f"{n} × {p}",
            "speed-up": format_speedup(host_seconds, seconds / REGRESSION_BATCH_SIZE),
            "CPU, ms": 1e3 * host_seconds,
            "accelerator, ms": 1e3 * seconds / REGRESSION_BATCH_SIZE,
        }


def _compute_estimate(estimator, *data):
    result = estimator(*data)
    return getattr(result, "estimate", result)
