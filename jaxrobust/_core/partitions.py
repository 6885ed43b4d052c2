"""Partitions of the rows into K blocks, the blocks' means, and the median block.

Every partition orders the rows, at random if there is a key, and cuts the order into runs of K.
Each run gives one row to each block, after a rotation of its own. So block sizes differ by at most
one, and a new partition needs only new rotations, and no sorting.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer

from jaxrobust._core.permutations import (
    GOLDEN_RATIO_WORD,
    draw_permutation,
    hash_words,
    permute_indices,
)
from jaxrobust._kernels.dispatch import select_ranks, sum_gathered_rows

# Most blocks of 4 rows are clean while the fraction of outliers is under 1 - 2^(-1/4) = 16%.
BLOCK_SIZE = 4
# A scatter accumulates sequentially, so longer sums are split to keep float32's precision.
MAX_SCATTER_ROWS = 1024


def choose_num_blocks(n: int) -> int:
    """An odd number of blocks of about `BLOCK_SIZE` rows, over twice 10% of n rounded up."""
    return min(max(n // BLOCK_SIZE, 2 * -(-n // 10)), n - 1) | 1


def check_num_blocks(num_blocks: int, n: int) -> None:
    if num_blocks > n:
        raise ValueError(f"num_blocks={num_blocks} exceeds the {n} rows. Use at most {n}.")


def _rotate_offsets(offset: Array, rotation: Array, num_blocks: int | Array) -> Array:
    """(offset + rotation) mod K, for a sum below 2K, without a division."""
    rotated = offset + rotation
    return jnp.where(rotated >= num_blocks, rotated - num_blocks, rotated)


def _invert_positions(position: Array, size: int, fill_value: int) -> Array:
    """The row at each of `size` positions, or `fill_value`. Larger positions are dropped."""
    rows = jnp.arange(len(position), dtype=jnp.int32)
    return jnp.full(size, fill_value, jnp.int32).at[position].set(rows, mode="drop")


def partition_rows(
    n: int, num_blocks: int, key: Array | None = None, present: Array | None = None
) -> Array:
    """One partition, as a (ceil(n / K), K) table whose column k lists block k, padded with n.

    With a `key` the order of the rows is random. Run r is rotated by floor(K frac(r^2 phi)), with
    phi the golden ratio: r^2 phi is equidistributed along every arithmetic progression, so no
    period in the rows aligns with the blocks.

    Given the mask `present`, the table is that of the rows present, as if the rest were deleted.
    """
    check_num_blocks(num_blocks, n)
    run = jnp.arange(-(-n // num_blocks), dtype=jnp.uint32)[:, None]
    phase = ((run * run * jnp.uint32(GOLDEN_RATIO_WORD)) >> 8).astype(jnp.float32) / 2**24
    rotation = (phase * num_blocks).astype(jnp.int32)
    offset = _rotate_offsets(jnp.arange(num_blocks, dtype=jnp.int32), rotation, num_blocks)
    table = jnp.minimum(run.astype(jnp.int32) * num_blocks + offset, n)
    if key is not None:
        table = permute_indices(key, table, n, None if present is None else present.sum())
    if present is not None:
        position = jnp.where(present, jnp.cumsum(present) - 1, n + 1)
        table = _invert_positions(position, n + 1, fill_value=n)[table]
    return table


class PartitionSequence(NamedTuple):
    """Random partitions, one for each `draw_index`, for a number of blocks that may be traced.

    They share one order of the rows, and their rotations are hashed from `seed`. Rows of different
    runs share a block with probability 1/K.

    Attributes:
        position: Each row's index in the order. It is below `row_count` for the rows present.
        row_order: The row at each position; or None to select a block by a mask, as a traced K
            requires.
        row_count: The number of rows present.
        num_blocks: K.
        max_blocks: A Python int that K does not exceed.
        seed: The word from which the rotations are hashed.
        reshuffle: False if every draw is the same partition. It may be traced.
    """

    position: Array
    row_order: Array | None
    row_count: Array
    num_blocks: int | Array
    max_blocks: int
    seed: Array
    reshuffle: bool | Array

    @property
    def nonempty_block_count(self) -> Array:
        return jnp.minimum(self.num_blocks, self.row_count)

    def replace_num_blocks(self, num_blocks: Array) -> Self:
        """The same order of rows, in a traced number of blocks."""
        return self._replace(row_order=None, num_blocks=num_blocks)

    def compute_labels(self, draw_index: int | Array) -> Array:
        """Each row's block in one partition; `max_blocks` for the rows not present."""
        run = lax.div(self.position, jnp.int32(self.num_blocks))
        offset = self.position - run * self.num_blocks
        label = _rotate_offsets(offset, self._compute_rotations(run, draw_index), self.num_blocks)
        return jnp.where(self.position < self.row_count, label, self.max_blocks)

    def find_block_rows(self, block: Array, draw_index: Array) -> tuple[Array | slice, Array]:
        """An index of rows that covers `block`, and a mask of those among them that are in it."""
        if self.row_order is None or self.max_blocks == 1:
            return slice(None), self.compute_labels(draw_index) == block
        run = jnp.arange(-(-len(self.row_order) // self.max_blocks), dtype=jnp.int32)
        offset = (block - self._compute_rotations(run, draw_index)) % self.max_blocks
        position = run * self.max_blocks + offset
        return self.row_order.at[position].get(mode="clip"), position < self.row_count

    def compute_means(self, values: Array, labels: Array) -> Array:
        """For `values` of shape (n, m), the (m, max_blocks) block means; NaN for an empty block."""
        sums = jax.ops.segment_sum(
            jnp.column_stack([values, jnp.ones_like(values[:, 0])]), labels, self.max_blocks
        )
        return (sums[:, :-1] / sums[:, -1:]).T

    def _compute_rotations(self, run: Array, draw_index: int | Array) -> Array:
        if self.reshuffle is False:
            return jnp.zeros_like(run)
        word = hash_words(hash_words(self.seed + jnp.uint32(draw_index)) ^ run.astype(jnp.uint32))
        return (word % jnp.uint32(self.num_blocks)).astype(jnp.int32) * self.reshuffle


def draw_partition_sequence(
    key: Array, present: Array, num_blocks: int, reshuffle: bool
) -> PartitionSequence:
    """Random partitions of the rows `present` into `num_blocks` blocks."""
    n, present_index = len(present), jnp.cumsum(present, dtype=jnp.int32) - 1
    row_count = present_index[-1] + 1
    position = jnp.where(present, draw_permutation(key, n, row_count)[present_index], n)
    # Callers gather at the unused positions too, before they apply the mask, so those get row 0.
    row_order = _invert_positions(position, n, fill_value=0)
    # Hashing the key's own words avoids compiling two more calls to the generator.
    words = jax.random.key_data(key)
    seed = hash_words(hash_words(words[0]) + words[-1])
    return PartitionSequence(
        position, row_order, row_count, num_blocks, num_blocks, seed, reshuffle
    )


def find_median_index(values: Array, count: Array) -> Array:
    """The index of the lower median of the `count` values that are not NaN."""
    median = select_ranks(values, (count - 1) // 2)
    return jnp.argmax(values == median).astype(jnp.int32)


def score_selection_counts(counts: Array, misfit: Array, present: Array) -> Array:
    """The outlier score from how often each row was in the median block: about 1 for an inlier.

    It is the mean count over the row's own. `misfit`, from 0 to infinity, adds less than 1 to a
    count, so it only breaks ties.
    """
    adjusted = counts.astype(misfit.dtype) + 1 / (2 + misfit)
    return adjusted.sum(where=present) / present.sum().astype(misfit.dtype) / adjusted


def compute_block_means(x: Array, table: Array) -> Array:
    """The mean of the rows of `x` in each column of `table`. An empty block gives NaN."""
    factor = _compute_sum_scale(len(table))
    sums, sizes = sum_gathered_rows(x, table, factor)
    return _divide_sums(sums, jnp.expand_dims(sizes, range(1, x.ndim)).astype(x.dtype) * factor)


def _compute_labeled_means(x: Array, labels: Array, num_blocks: int, present: Array) -> Array:
    """The mean of the entries of `x` that are `present`, for each of the rows' `labels`."""
    n = len(x)
    chunk_size = max(MAX_SCATTER_ROWS, num_blocks)
    segment = labels + num_blocks * (jnp.arange(n) // chunk_size)
    chunk_count = -(-n // chunk_size)

    def sum_by_label(values: Array) -> Array:
        sums = jax.ops.segment_sum(values, segment, chunk_count * num_blocks)
        return sums.reshape(chunk_count, num_blocks, *values.shape[1:]).sum(axis=0)

    factor = _compute_sum_scale(n)
    sums = sum_by_label(jnp.where(present, x * factor, 0))
    means = _divide_sums(sums, sum_by_label(present.astype(x.dtype)) * factor)
    return jnp.where(jnp.all((labels >= 0) & (labels < num_blocks)), means, jnp.nan)


def _compute_sum_scale(term_count: int) -> float:
    """A factor that keeps a sum of the largest floats finite. As a power of two, it is exact."""
    return 0.5 ** term_count.bit_length()


def _divide_sums(sums: Array, sizes: Array) -> Array:
    # A block that holds both infinities is an outlier like any other, and not a missing value. A
    # block that holds NaN cannot be told from it, so it gets infinity too.
    return jnp.where(sizes > 0, jnp.where(jnp.isnan(sums), jnp.inf, sums) / sizes, jnp.nan)


def prepare_blocks(arguments: dict[str, Any]) -> None:
    """Convert a user's `blocks` (a label for each row, or lists of row indices) to labels."""
    blocks, num_blocks = arguments["blocks"], arguments["num_blocks"]
    if blocks is None:
        if num_blocks is None:
            raise ValueError("Give num_blocks, or your own partition as blocks.")
        return
    if arguments["key"] is not None:
        raise ValueError("key draws a random partition and blocks gives one. Pass only one.")
    if isinstance(blocks, Tracer):
        if num_blocks is None or blocks.ndim != 1:
            raise ValueError("Traced blocks must be labels 0 to num_blocks - 1, with num_blocks.")
        return
    if np.ndim(next(iter(blocks), 0)) == 1:
        rows = np.concatenate(list(blocks))
        if not np.array_equal(np.sort(rows), np.arange(len(rows))):
            raise ValueError("blocks must list each row index exactly once, counting from 0.")
        blocks = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))[np.argsort(rows)]
    distinct_labels, labels = np.unique(np.asarray(blocks), return_inverse=True)
    if num_blocks not in (None, len(distinct_labels)):
        raise ValueError(
            f"blocks holds {len(distinct_labels)} blocks, but num_blocks={num_blocks}."
        )
    arguments.update(blocks=labels.astype(np.int32), num_blocks=len(distinct_labels))


def average_blocks(
    x: Array, num_blocks: int, key: Array | None, blocks: Array | None, present: Array | None
) -> Array:
    """The block means for a user's options. `present` marks the rows to use; None means all."""
    n = len(x)
    if blocks is None:
        return compute_block_means(x, partition_rows(n, num_blocks, key, present))
    if blocks.shape != (n,):
        raise ValueError(f"blocks covers {blocks.size} rows, but the data have {n}.")
    mask = jnp.ones(n, bool) if present is None else present
    return _compute_labeled_means(x, blocks, num_blocks, mask.reshape(n, *(1,) * (x.ndim - 1)))
