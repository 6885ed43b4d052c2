"""Finds the bad cells that are scattered over a table, and leaves bad rows to the row search."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrobust._core.iteration import iterate
from jaxrobust._kernels.dispatch import compute_sum, reduce_together
from jaxrobust.mean.robust.histograms import compute_bin_indices
from jaxrobust.mean.robust.tails import MAX_BAD_FRACTION, find_excess_cells

# The second pass is without the rows that the first found to be bad as a whole.
MAX_PASSES = 2
# Bad cells in up to this fraction of the rows may be those of one or two groups.
MAX_CLUSTER_FRACTION = 2 * MAX_BAD_FRACTION


class _PassState(NamedTuple):
    """The bad cells, the rows that are not bad as a whole, and how many of those hold one."""

    is_bad: Array
    is_included: Array
    hit_count: Array


def find_bad_cells(
    z: Array, is_spike: Array, is_present: Array, counts: Array, row_count: Array
) -> Array:
    """The mask of the bad cells that are scattered over the rows.

    A row with more bad cells than chance allows may be in a cluster, or in the tail of correlated
    columns, and only the search over rows can tell. Its cells are not marked, and the tails are
    tested again without it.

    Args:
        z: The standardized table, of shape (n, p), with 0 in the cells that are not observed.
        is_spike: The cells that are already known to be bad.
        is_present: The rows with an observed cell.
        counts: The number of observed cells in each column.
        row_count: The number of rows before padding.
    """
    bin_indices = compute_bin_indices(z)

    def run_pass(last: _PassState) -> tuple[_PassState, Array]:
        is_bad = is_spike | find_excess_cells(bin_indices, last.is_included, counts)
        bad_counts = jnp.where(last.is_included, compute_sum(is_bad), 0).astype(z.dtype)
        is_excessive = _find_excessive_counts(bad_counts, last.is_included)
        is_hit = (bad_counts > 0) & ~is_excessive
        excessive_count, hit_count = reduce_together(sums=[is_excessive, is_hit])
        return _PassState(is_bad, last.is_included & ~is_excessive, hit_count), excessive_count == 0

    final, _, _ = iterate(run_pass, _PassState(is_spike, is_present, jnp.int32(0)), MAX_PASSES)
    is_bad = final.is_bad & final.is_included[:, None]
    # A few rows that are outlying in a few columns are a cluster, which that search also finds.
    has_most_columns = 2 * compute_sum(compute_sum(is_bad.astype(z.dtype), 0) > 0) > z.shape[1]
    is_widespread = has_most_columns | (final.hit_count > MAX_CLUSTER_FRACTION * row_count)
    return is_spike | (is_bad & is_widespread)


def _find_excessive_counts(bad_counts: Array, is_included: Array) -> Array:
    """The rows whose count of bad cells is too large for the Poisson law of scattered errors."""
    terms = [is_included, is_included & (bad_counts == 0), bad_counts == 1, bad_counts]
    count, zero_count, one_count, total = (
        field.astype(bad_counts.dtype) for field in reduce_together(sums=terms)
    )
    # Wholly bad rows inflate the mean count, but not the ratio of the rows with one bad cell to
    # those with none. That ratio is raised by two standard errors.
    rate = jnp.minimum(total / count, (jnp.sqrt(one_count) + 1) ** 2 / zero_count)
    # Chernoff's bound on the Poisson tail.
    surprise = bad_counts * (jnp.log(bad_counts / rate) - 1) + rate
    return (bad_counts > jnp.maximum(rate, 1)) & (surprise > jnp.log(count))
