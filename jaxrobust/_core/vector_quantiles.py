"""Quantiles of one vector, for a fit that needs only a few. NaN entries are left out.

A sort compiles ten times faster than a selection, and on a short vector its time is a small part
of such a fit.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.quantiles import interpolate_linearly
from jaxrobust._kernels.dispatch import select_order_statistics

# A sort of this many entries takes under a millisecond.
MAX_SORTED_LENGTH = 4096


def compute_vector_quantile(vector: Array, q: float, lower: bool = False) -> Array:
    """The quantile by linear interpolation or, with `lower`, the entry at or before it.

    `q` must be a multiple of 1/4, so that its rank is computed in integers.
    """
    last_rank = jnp.maximum(jnp.sum(~jnp.isnan(vector), dtype=jnp.int32) - 1, 0)
    numerator, denominator = q.as_integer_ratio()
    rank, remainder = jnp.divmod(numerator * last_rank, denominator)
    if len(vector) > MAX_SORTED_LENGTH:
        low, high = select_order_statistics(vector, rank)
    else:
        ordered = lax.sort(vector, is_stable=False)
        low, high = ordered[rank], ordered[jnp.minimum(rank + 1, last_rank)]
    weight = remainder.astype(vector.dtype) / denominator
    return low if lower else interpolate_linearly(low, high, weight)
