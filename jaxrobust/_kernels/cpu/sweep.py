"""The minimum of a sweep's count, by a radix sort that skips most of its buckets.

The count rises by 1 at each start and falls by 1 at each end. A histogram of the events' leading
bits gives the exact count between buckets. Within a bucket the count is at least its value on
entry less the bucket's ends, and only a bucket where that bound is below the minimum so far is
split again. A bucket of equal events never is, so the work is O(n) for any ties or clusters.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._kernels.cpu.batching import serialize_vmap
from jaxrobust._kernels.cpu.scalar_loops import (
    INDEX_DTYPE,
    get_entry,
    loop_over_range,
    read_before_update,
    set_entry,
)

# A segment of m events is split into at most 2 m / 2^LOAD_BITS buckets. Fewer buckets are faster
# to scan, and leave more events to be split again.
LOAD_BITS = 3
# Each split must resolve some bits, and its histogram must stay in the L1 cache.
MIN_DIGIT_BITS, MAX_DIGIT_BITS = 2, 12


class _Search(NamedTuple):
    """The work arrays, and the best result so far.

    Attributes:
        events: Two halves. A segment's buckets are moved to the same offsets in the other half.
        histogram: The starts and the ends in each bucket, interleaved. It is 0 between splits.
        cursors: The index in `events` that receives each bucket's next event.
        stack: The segments to split: their first and stop index, the count on entry, and a lower
            bound on the count within them.
        stack_size: The number of those segments.
        min_count: The smallest count found.
        threshold: A position that has this count.
    """

    events: Array
    histogram: Array
    cursors: Array
    stack: Array
    stack_size: Array
    min_count: Array
    threshold: Array


class _Digit(NamedTuple):
    """The map from the events of a segment, which are at least `low`, to its buckets."""

    low: Array
    shift: Array

    def find_bucket(self, event: Array) -> Array:
        return lax.shift_right_logical(event - self.low, self.shift).astype(INDEX_DTYPE)


@serialize_vmap
def minimize_sweep_count(events: Array) -> tuple[Array, Array]:
    n, dtype = events.shape[1] // 2, events.dtype
    root = jnp.array([0, 2 * n, 0, -n], jnp.int32)

    def search_row(search: _Search, row: Array) -> tuple[_Search, tuple[Array, Array]]:
        search = search._replace(
            events=lax.dynamic_update_slice(search.events, row, [0]),
            stack=set_entry(search.stack, INDEX_DTYPE(0), root),
            stack_size=INDEX_DTYPE(1),
            min_count=jnp.int32(0),
            threshold=dtype.type(0),
        )
        search = lax.while_loop(lambda search: search.stack_size > 0, _split_segment, search)
        return search, (search.min_count, search.threshold)

    bucket_count = min(4 * n, 2**MAX_DIGIT_BITS)
    initial = _Search(
        events=lax.empty((4 * n,), dtype),
        histogram=jnp.zeros(2 * bucket_count, jnp.int32),
        cursors=lax.empty((bucket_count,), INDEX_DTYPE),
        # The segments are disjoint, and each has a start and an end.
        stack=lax.empty((n + 1, 4), jnp.int32),
        stack_size=INDEX_DTYPE(0),
        min_count=jnp.int32(0),
        threshold=jnp.zeros((), dtype),
    )
    # For one row, XLA would otherwise merge the updates of `initial` into slow padding kernels.
    return lax.scan(search_row, lax.optimization_barrier(initial), events)[1]


def _split_segment(search: _Search) -> _Search:
    """Pop a segment, and push those of its buckets that may hold a smaller count."""
    stack_size, half = search.stack_size - 1, len(search.events) // 2
    first, stop, count, bound = read_before_update(search.stack, stack_size)
    # If the minimum has reached `bound` since the segment was pushed, each loop below is empty.
    is_active = bound < search.min_count
    stop = jnp.where(is_active, stop, first)
    digit, last_bucket = _choose_digit(search.events, first, stop)

    def count_event(i: Array, histogram: Array) -> Array:
        event = get_entry(search.events, i)
        index = 2 * digit.find_bucket(event) + (event & 1).astype(INDEX_DTYPE)
        return set_entry(histogram, index, get_entry(histogram, index) + 1)

    def scan_bucket(bucket: Array, state: tuple[_Search, Array, Array]) -> tuple:
        search, count, index = state
        starts, ends = lax.optimization_barrier(
            lax.dynamic_slice(search.histogram, [2 * bucket], [2])
        )
        next_count, next_index = count + starts - ends, index + starts + ends
        min_count = lax.min(search.min_count, next_count)
        boundary = digit.low + ((bucket + 1).astype(digit.low.dtype) << digit.shift)
        segment, zeros = (
            jnp.stack([index, next_index, count, count - ends]),
            jnp.zeros(2, jnp.int32),
        )
        search = search._replace(
            histogram=lax.dynamic_update_slice(search.histogram, zeros, [2 * bucket]),
            cursors=set_entry(search.cursors, bucket, index.astype(INDEX_DTYPE)),
            stack=set_entry(search.stack, search.stack_size, segment),
            stack_size=search.stack_size + (count - ends < min_count),
            min_count=min_count,
            threshold=jnp.where(next_count < search.min_count, boundary, search.threshold),
        )
        return search, next_count, next_index

    def move_event(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        events, cursors = state
        event = read_before_update(events, i)
        bucket = digit.find_bucket(event)
        index = read_before_update(cursors, bucket)
        return set_entry(events, index, event), set_entry(cursors, bucket, index + 1)

    histogram = loop_over_range(first, stop, count_event, search.histogram)
    search = search._replace(histogram=histogram, stack_size=stack_size)
    state = search, count, jnp.where(first < half, first + half, first - half)
    search, _, _ = loop_over_range(0, last_bucket + is_active, scan_bucket, state)
    stop = jnp.where(search.stack_size > stack_size, stop, first)
    events, cursors = loop_over_range(first, stop, move_event, (search.events, search.cursors))
    return search._replace(events=events, cursors=cursors)


def _choose_digit(events: Array, first: Array, stop: Array) -> tuple[_Digit, Array]:
    """The digit that spreads `events[first:stop]` over its buckets, and the last of those."""

    def update_range(i: Array, extremes: tuple[Array, Array]) -> tuple[Array, Array]:
        event = get_entry(events, i)
        return lax.min(extremes[0], event), lax.max(extremes[1], event)

    first_event = get_entry(events, first)
    low, high = loop_over_range(first, stop, update_range, (first_event, first_event))
    digit_bits = jnp.clip(_count_bits(stop - first) - LOAD_BITS, MIN_DIGIT_BITS, MAX_DIGIT_BITS)
    digit = _Digit(low, jnp.maximum(_count_bits(high - low) - digit_bits, 0))
    return digit, digit.find_bucket(high)


def _count_bits(value: Array) -> Array:
    return 8 * value.dtype.itemsize - lax.clz(value)
