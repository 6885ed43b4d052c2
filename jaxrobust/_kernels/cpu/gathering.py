"""Sums of gathered rows, without writing the rows to memory."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._kernels import reference
from jaxrobust._kernels.cpu.reductions import MAX_SEQUENTIAL_TERMS

# The accumulator is read and written once for this many gathers, which fuse into one kernel.
GATHERS_PER_STEP = 4


def sum_gathered_rows(x: Array, table: Array, factor: float) -> tuple[Array, Array]:
    # A long table is split into lanes with separate accumulators, to keep float32's precision.
    lane_count = math.ceil(len(table) / (GATHERS_PER_STEP * MAX_SEQUENTIAL_TERMS))
    step_count = math.ceil(len(table) / (lane_count * GATHERS_PER_STEP))
    padding = -len(table) % (step_count * lane_count)
    steps = jnp.pad(table, ((0, padding), (0, 0)), constant_values=len(x))
    steps = steps.reshape(step_count, -1, lane_count * table.shape[1])

    def add_rows(totals: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], None]:
        sums, counts = totals
        terms = [reference.gather_scaled_rows(x, indices, factor) for indices in step]
        is_counted = [(indices < len(x)).astype(jnp.int32) for indices in step]
        return (sums + sum(terms[1:], terms[0]), sum(is_counted, counts)), None

    width = steps.shape[2]
    initial = jnp.zeros((width, *x.shape[1:]), x.dtype), jnp.zeros(width, jnp.int32)
    (sums, counts), _ = lax.scan(add_rows, initial, steps)
    return (
        sums.reshape(lane_count, table.shape[1], *x.shape[1:]).sum(axis=0),
        counts.reshape(lane_count, -1).sum(axis=0, dtype=jnp.int32),
    )
