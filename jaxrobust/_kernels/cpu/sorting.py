"""Sorting and ranking by integer keys, since XLA's CPU sort of floats is five times slower."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._kernels import pairwise
from jaxrobust._kernels.cpu.batching import serialize_vmap
from jaxrobust._kernels.cpu.scalar_loops import (
    INDEX_DTYPE,
    get_entry,
    loop_over_range,
    read_before_update,
    set_entry,
)
from jaxrobust._kernels.float_encoding import decode_floats, encode_floats

# Wide digits save a quarter of a radix sort's passes, once the keys outnumber their buckets.
NARROW_DIGIT_BITS, WIDE_DIGIT_BITS = 8, 11


def sort_columns(x: Array) -> Array:
    # XLA's stable sort is a radix sort for long rows, which is the faster one on 32-bit keys.
    return decode_floats(lax.sort(encode_floats(x.T), is_stable=x.dtype.itemsize == 4)).T


def compute_centered_ranks(x: Array) -> Array:
    # A vector register compares half as many pairs in float64.
    if x.shape[1] * x.dtype.itemsize <= 4 * pairwise.MAX_RANKING_LENGTH:
        return pairwise.compute_centered_ranks(x)
    return _rank_rows(x)


@serialize_vmap
def _rank_rows(x: Array) -> Array:
    def rank_row(row: Array) -> Array:
        # The first pass counts the entries above, and the second subtracts that from those below.
        def run_pass(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            ranks, order = state[0], state[1][::-1]
            return _count_preceding(row, order) - ranks, order

        # The keys of -0 and 0 are adjacent, so equal values are always consecutive.
        initial = jnp.zeros(len(row), jnp.int32), _argsort_radix(encode_floats(row))
        return loop_over_range(0, 2, run_pass, initial)[0]

    return lax.map(rank_row, x)


def _count_preceding(row: Array, order: Array) -> Array:
    """For each entry, how many that are not NaN precede it and its ties in the sorted `order`."""

    def visit_entry(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        counts, previous, count_before_tie, count = state
        index = get_entry(order, i)
        value = get_entry(row, index)
        count_before_tie = jnp.where(value == previous, count_before_tie, count)
        counts = set_entry(counts, index, count_before_tie)
        return counts, value, count_before_tie, count + ~jnp.isnan(value)

    initial = jnp.zeros(len(row), jnp.int32), jnp.zeros((), row.dtype), jnp.int32(0), jnp.int32(0)
    return loop_over_range(0, len(row), visit_entry, initial)[0]


def _argsort_radix(keys: Array) -> Array:
    """The stable sort order of non-negative integers, by each digit from the least significant."""
    n = len(keys)
    digit_bits = WIDE_DIGIT_BITS if n > 2**WIDE_DIGIT_BITS else NARROW_DIGIT_BITS

    def sort_by_digit(order: Array, shift: Array) -> tuple[Array, None]:
        digits = ((keys >> shift) & (2**digit_bits - 1)).astype(jnp.uint16)
        return _sort_by_counting(order, digits, 2**digit_bits), None

    shifts = jnp.arange(0, 8 * keys.dtype.itemsize, digit_bits, keys.dtype)
    return lax.scan(sort_by_digit, jnp.arange(n, dtype=INDEX_DTYPE), shifts)[0]


def _sort_by_counting(order: Array, digits: Array, radix: int) -> Array:
    """`order`, a permutation of the indices of `digits`, stably sorted by `digits[order]`."""

    def count_digit(i: Array, counts: Array) -> Array:
        digit = get_entry(digits, i)
        return set_entry(counts, digit, get_entry(counts, digit) + 1)

    def start_bucket(digit: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        cursors, total = state
        return set_entry(cursors, digit, total), total + get_entry(counts, digit)

    def move_index(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (result, cursors), index = state, get_entry(order, i)
        digit = get_entry(digits, index)
        position = read_before_update(cursors, digit)
        return set_entry(result, position, index), set_entry(cursors, digit, position + 1)

    counts = loop_over_range(0, len(order), count_digit, jnp.zeros(radix, INDEX_DTYPE))
    cursors, _ = loop_over_range(0, radix, start_bucket, (counts, INDEX_DTYPE(0)))
    return loop_over_range(0, len(order), move_index, (order, cursors))[0]
