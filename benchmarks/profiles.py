"""A function's time by category of kernel, from JAX's profiler."""

import collections
import gzip
import json
import re
import tempfile
from pathlib import Path

import jax

NUM_PROFILED_CALLS = 2
# A kernel's category is the first whose pattern matches its operation or its named scope.
CATEGORY_PATTERNS = {
    "selection": r"/selection/",
    "sorting": r"^sort|/sorting/",
    "LAPACK": r"eigh|cholesky|triangular_solve|geqrf",
    "matrix products": r"^dot|dot_general",
    "gathers": r"gather|scatter",
    "reductions": r"reduce|argm",
    "elementwise": r"",
}


def record_trace(workload, n, p):
    """Return the compiled program's HLO text, and the profiler's events for its warm calls."""
    with jax.enable_x64(), tempfile.TemporaryDirectory() as trace_directory:
        data = [jax.numpy.asarray(part) for part in workload.draw_arguments(n, p)[0]]
        program = jax.jit(workload.function).lower(*data).compile()
        jax.block_until_ready(program(*data))
        with jax.profiler.trace(trace_directory):
            for _ in range(NUM_PROFILED_CALLS):
                jax.block_until_ready(program(*data))
        with gzip.open(next(Path(trace_directory).rglob("*.json.gz"))) as file:
            return program.as_text(), json.load(file)["traceEvents"]


def classify_kernel(label):
    return next(name for name, pattern in CATEGORY_PATTERNS.items() if re.search(pattern, label))


def measure_profiles(workloads):
    """The three categories of kernel that take the most time. The profiler does not see a matrix
    product that XLA passes to its thread pool, so large products are undercounted.
    """
    for workload in workloads:
        for n, p in workload.shapes[1:] or workload.shapes:
            hlo_text, events = record_trace(workload, n, p)
            scopes = dict(re.findall(r'%(\S+) = .*op_name="([^"]*)"', hlo_text))
            durations, num_launches = collections.Counter(), 0
            for event in events:
                name = event.get("name", "")
                if "hlo_op" in event.get("args", {}) and not re.match("while|cond", name):
                    durations[classify_kernel(f"{name} {scopes.get(name, '')}")] += event["dur"]
                    num_launches += 1
            yield {
                "function": f"`{workload.name}`",
                "n × p": f"{n} × {p}",
                "kernels compiled": hlo_text.count(" fusion("),
                "launches": num_launches // NUM_PROFILED_CALLS,
                "time by category": ", ".join(
                    f"{category} {duration / durations.total():.0%}"
                    for category, duration in durations.most_common(3)
                ),
            }
