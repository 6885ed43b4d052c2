"""Measurement of time and memory, by the same method for jaxrobust and for its peers."""

import os
import time
import tracemalloc

import jax
from threadpoolctl import threadpool_limits

PEER_BUDGET_SECONDS = 0.25
BLAS_SPIN_SECONDS = 0.15


def time_call(function, *arguments):
    """Return the seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, result


def measure_min_seconds(function, *arguments, budget_seconds=0.4):
    """Return the minimum time of the calls that fit in `budget_seconds`."""
    durations = [time_call(function, *arguments)[0]]
    while sum(durations) < budget_seconds:
        durations.append(time_call(function, *arguments)[0])
    return min(durations)


def measure_peer_seconds(function, *arguments):
    """Return the minimum time over repeated calls, with one BLAS thread or with one per core."""
    durations = []
    for num_threads in {1, os.cpu_count()}:
        with threadpool_limits(num_threads):
            seconds = measure_min_seconds(function, *arguments, budget_seconds=PEER_BUDGET_SECONDS)
            durations.append(seconds)
    # OpenBLAS's threads spin after their last job, which would slow the next measurement.
    time.sleep(BLAS_SPIN_SECONDS)
    return min(durations)


def measure_compiled_megabytes(function, *arguments):
    """Return the temporary and output memory of the compiled function, as XLA reports it."""
    analysis = jax.jit(function).lower(*arguments).compile().memory_analysis()
    return (analysis.temp_size_in_bytes + analysis.output_size_in_bytes) / 1e6


def measure_peer_megabytes(function, *arguments):
    """Return the peak memory that NumPy allocates in one call, and the call's result."""
    tracemalloc.start()
    result = function(*arguments)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6, result


def format_speedup(peer_seconds, seconds):
    return f"{peer_seconds / seconds:.3g}×"
