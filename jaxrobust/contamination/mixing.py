"""Combines clean rows with outliers."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import Tracer

from jaxrobust._core.permutations import draw_permutation
from jaxrobust._core.quantiles import compute_fractional_rank
from jaxrobust._core.types import Sample, Scalar
from jaxrobust._core.validation import FRACTION, MINORITY_FRACTION, validate_or_mask
from jaxrobust._kernels.dispatch import prevent_fusion, select_ranks

# x, or a tuple of arrays with the same rows, such as (x, y).
type Rows = Array | tuple[Array, ...]

# Keeps the number of appended rows from dropping by 1 when it rounds to just below an integer.
FLOOR_ATOL = 1e-9


def replace_rows(
    clean: Rows, outliers: Rows, truth: Array, is_outlier: Array, is_valid: Array
) -> Sample:
    """Take the `is_outlier` rows from `outliers`, the rest from `clean`; NaN unless `is_valid`."""

    def select_rows(clean_part: Array, outlier_part: Array) -> Array:
        row_mask = is_outlier.reshape(-1, *(1,) * (clean_part.ndim - 1))
        return jnp.where(is_valid, jnp.where(row_mask, outlier_part, clean_part), jnp.nan)

    # If fused with the selection, the random draws would be repeated for each value of eps.
    clean, outliers = prevent_fusion((clean, outliers))
    return Sample(jax.tree.map(select_rows, clean, outliers), truth, is_outlier)


def mix_outliers(
    key: Array,
    clean: Rows,
    outliers: Rows,
    truth: Array,
    eps: Scalar,
    *,
    append: bool = False,
    max_eps: float | None = None,
    priority: Array | None = None,
) -> Sample:
    """Return a sample with floor(n eps) outliers. A larger eps replaces a superset of the rows.

    The replaced rows are those of the highest `priority`, or random ones if it is None.
    """
    n = len(jax.tree.leaves(clean)[0])
    if append:
        return _append_rows(clean, outliers, truth, n, eps, max_eps)
    eps = validate_or_mask("eps", eps, FRACTION)
    count = compute_fractional_rank(eps, n)[0]
    if priority is None:
        is_outlier = draw_permutation(key, n) < count
    else:
        is_outlier = _select_highest(priority, count)
    return replace_rows(clean, outliers, truth, is_outlier, ~jnp.isnan(eps))


def _select_highest(priority: Array, count: Array) -> Array:
    """Return a mask of the `count` highest priorities. Ties go to the lowest indices."""
    priority = priority.astype(float)
    threshold = select_ranks(priority, len(priority) - count)
    is_above, is_tied = priority > threshold, priority == threshold
    return is_above | (is_tied & (jnp.cumsum(is_tied) <= count - is_above.sum()))


def _append_rows(
    clean: Rows, outliers: Rows, truth: Array, n: int, eps: Scalar, max_eps: float | None
) -> Sample:
    eps_limit = eps if max_eps is None else max_eps
    if isinstance(eps_limit, Tracer):
        raise ValueError(
            "With append=True, eps sets the row count. Name eps in `static` of study.run, or "
            "give max_eps, which pads the data with NaN rows."
        )
    eps_limit = MINORITY_FRACTION.check("eps" if max_eps is None else "max_eps", eps_limit)
    if not isinstance(eps, Tracer) and MINORITY_FRACTION.check("eps", eps) > eps_limit:
        raise ValueError(f"eps={eps} exceeds max_eps={max_eps}.")
    num_appended = int(n * eps_limit / (1 - eps_limit) + FLOOR_ATOL)
    index = jnp.arange(n + num_appended)
    # Row i is used if the resulting fraction of outliers, (i + 1 - n) / (i + 1), is at most eps.
    is_outlier = (index >= n) & (index + 1 - n <= compute_fractional_rank(eps, index + 1)[0])
    padded = jax.tree.map(
        lambda part: jnp.concatenate([part, jnp.full_like(part[:num_appended], jnp.nan)]), clean
    )
    aligned_outliers = jax.tree.map(
        lambda part: jnp.concatenate([part, part[:num_appended]]), outliers
    )
    return replace_rows(
        padded, aligned_outliers, truth, is_outlier, jnp.logical_and(eps >= 0, eps <= eps_limit)
    )
