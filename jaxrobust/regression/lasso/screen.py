"""A screen for rows that are outlying in x, whose residuals can be small even if they are bad."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._core import quantiles
from jaxrobust._kernels.dispatch import compute_sum, reduce_together
from jaxrobust.regression.lasso.table import draw_rows

# A bound on the probability that one direction excludes any row of a Gaussian design.
FALSE_POSITIVE_RATE = 0.05
# With probability 0.99, this many random rows include two from a cluster of 5% of the rows.
NUM_DIRECTIONS = 128
# However heavy the tails of the design, enough rows must remain for an initial fit.
MAX_EXCLUDED_FRACTION = 1 / 3


def screen_by_projection(
    table: Array,
    z: Array,
    inverse_scales: Array,
    tied_fractions: Array,
    present: Array,
    sample: Array | slice,
    key: Array,
) -> Array:
    """A mask of the rows of small Stahel-Donoho outlyingness, for any n and p.

    The directions are `NUM_DIRECTIONS` random rows. A row of large norm is outlying along most of
    them, and a member of a cluster along the other members. Every second direction has its entries
    cubed, so that a cluster that is far out in a few of many columns is not hidden by the rest.

    Args:
        table: The data.
        z: The sample's columns of x, minus their medians and divided by their robust scales.
        inverse_scales: The unit of each column of x in `table`, divided by that scale.
        tied_fractions: `compute_tied_fractions` of `z`.
        present: The rows that are not missing.
        sample: The rows that give the directions, and the spread along each.
        key: The random key.

    References:
        Maronna, Martin and Yohai (2006), *Robust statistics: theory and methods*.
    """
    n = len(present)
    indices = draw_rows(key, len(z), NUM_DIRECTIONS)
    directions, direction_rows = z[indices], jnp.arange(n)[sample][indices]
    is_cubed = np.arange(len(directions))[:, None] % 2 == 1
    directions = jnp.where(is_cubed, directions**3, directions)
    projections = jnp.pad(directions * inverse_scales, ((0, 0), (1, 1))) @ table
    # A row's projection on itself is no evidence.
    is_other_row = present[sample] & (direction_rows[:, None] != jnp.arange(n)[sample])
    sampled = jnp.where(is_other_row, projections[:, sample], jnp.nan)
    center, spread = quantiles.compute_median_and_spread(sampled)
    center = jnp.nan_to_num(center)
    projections = projections.at[np.arange(len(center)), direction_rows].set(center)
    # A 0/1 column is all ties, and adds 1 to the variance, so that a rare category is not outlying.
    tie_variance = compute_sum(directions**2 * tied_fractions)
    variance = jnp.fmax(quantiles.MAD_TO_SIGMA * spread, 0) ** 2 + tie_variance
    factors = jnp.where(variance > 0, lax.rsqrt(variance), 0)
    scores = jnp.abs(projections - center[:, None]) * factors[:, None]
    outlyingness = jnp.where(present, scores.max(axis=0), jnp.inf)
    threshold = table.dtype.type(np.sqrt(2 * np.log(n / FALSE_POSITIVE_RATE)))
    count, kept_count = reduce_together(sums=[present, outlyingness <= threshold])
    min_count = ((1 - MAX_EXCLUDED_FRACTION) * count).astype(jnp.int32)
    threshold = lax.cond(
        kept_count > min_count,
        lambda: threshold,
        lambda: lax.sort(outlyingness, is_stable=False)[min_count],
    )
    return present & (outlyingness <= threshold)
