"""The sample mean: the non-robust baseline for the location estimators."""

import jax.numpy as jnp
from jax import Array

from jaxrobust._core.types import Axis, Data, NanPolicy
from jaxrobust.univariate.axis import declare_statistic


@declare_statistic()
def sample_mean(x: Data, axis: Axis = 0, nan_policy: NanPolicy = "propagate") -> Array:
    """The arithmetic mean along an axis, which is not robust. The arguments are those of `median`.

    Examples:
        >>> print(rb.sample_mean([[1, 10], [2, np.nan], [300, 20]], nan_policy="omit"))
        [101.  15.]
    """
    if x.size == 0:
        raise ValueError(f"The data, of shape {x.shape}, are empty.")
    return jnp.nanmean(x, axis) if nan_policy == "omit" else jnp.mean(x, axis)
