"""Selection, sorting and ranking."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._kernels import pairwise, reference
from jaxrobust._kernels.cpu import (
    isotonic,
    magnitude_order,
    selection,
    sorting,
    sweep,
)
from jaxrobust._kernels.dispatch.variants import call_variant


@jax.custom_jvp
@jax.named_scope("selection")
def select_ranks(x: Array, rank: Array) -> Array:
    """The entry at position `rank` of `sort(x)`, counted from 0, NaN last.

    `rank` broadcasts against `x.shape[:-1]`, may be traced, and is clipped to the valid positions.
    Several ranks in one call share most of the work. Tied entries share the derivative equally.
    """
    n = x.shape[-1]
    rank = jnp.clip(jnp.asarray(rank, jnp.int32), 0, n - 1)
    shape = jnp.broadcast_shapes(rank.shape, x.shape[:-1])
    if 0 in shape:
        return jnp.zeros(shape, x.dtype)
    x = jnp.broadcast_to(x, (*shape[len(shape) - x.ndim + 1 :], n)).reshape(-1, n)
    is_short = n <= pairwise.MAX_SELECTION_LENGTH
    return lax.platform_dependent(
        x,
        jnp.broadcast_to(rank, shape).reshape(-1, len(x)),
        cpu=selection.select_ranks,
        default=reference.select_ranks,
        **({"cuda": pairwise.select_ranks} if is_short else {}),
    ).reshape(shape)


@select_ranks.defjvp
def _differentiate_selection(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    x, rank = primals
    value = select_ranks(x, rank)
    is_tied = x == value[..., None]
    count = jnp.maximum(is_tied.sum(axis=-1), 1).astype(x.dtype)
    return value, jnp.where(is_tied, tangents[0], 0).sum(axis=-1) / count


def select_order_statistics(x: Array, rank: Array) -> tuple[Array, Array]:
    """`select_ranks` at `rank` and at `rank + 1`, which is NaN beyond the last position.

    Call `select_ranks` if only the first is needed: the second adds a third to the cost.
    """
    n = x.shape[-1]
    rank = jnp.clip(jnp.asarray(rank, jnp.int32), 0, n - 1)
    rank = jnp.broadcast_to(rank, jnp.broadcast_shapes(rank.shape, x.shape[:-1]))
    low, high = select_ranks(x, jnp.stack([rank, rank + 1]))
    return low, jnp.where(rank + 1 < n, high, jnp.nan)


@jax.custom_jvp
@jax.named_scope("sorting")
def sort_columns(x: Array) -> Array:
    """`jnp.sort(x, axis=0)` for a matrix of floats without NaN."""
    return call_variant(sorting.sort_columns, reference.sort_columns, x)


# The CPU's integer keys have no derivative.
sort_columns.defjvp(functools.partial(jax.jvp, reference.sort_columns))


@jax.named_scope("sorting")
def compute_magnitude_order(magnitudes: Array) -> Array:
    """A stable `jnp.argsort(-magnitudes)` in int32, for a vector of non-negative floats."""
    return call_variant(
        magnitude_order.compute_magnitude_order, reference.compute_magnitude_order, magnitudes
    )


@jax.named_scope("sorting")
def compute_centered_ranks(x: Array) -> Array:
    """For each entry, the number below it less the number above it, along the last axis.

    That is twice its centered rank, in int32. NaN entries are not counted, and their own result is
    unspecified.
    """
    rows = lax.stop_gradient(x).reshape(-1, x.shape[-1])
    ranks = call_variant(sorting.compute_centered_ranks, reference.compute_centered_ranks, rows)
    return ranks.reshape(x.shape)


@jax.named_scope("sorting")
def minimize_sweep_count(events: Array) -> tuple[Array, Array]:
    """For each row, the minimum over t of #{starts < t} - #{ends < t}, and a t that attains it.

    `events` is a matrix of non-negative integers. Half of each row are starts, which are even, and
    half are ends, which are odd. The minimum is in int32.
    """
    return call_variant(sweep.minimize_sweep_count, reference.minimize_sweep_count, events)


def pool_adjacent_violators(sums: Array, weights: Array) -> Array:
    """The non-increasing, non-negative least-squares fit to `sums / weights`, with `weights`."""
    return call_variant(
        isotonic.pool_adjacent_violators, reference.pool_adjacent_violators, sums, weights
    )
