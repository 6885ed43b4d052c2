"""The likelihood of a sample under Johnson's distributions, which have any skewness."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrobust._kernels.dispatch import compute_sum, reduce_together

# The grids of shapes, in standard deviations of the sample. The support of a bounded distribution
# extends this far beyond the short and the long tail, which spans shapes from near-uniform to
# log-normal and Gaussian.
_SHORT_END, _LONG_END = np.reshape(
    np.meshgrid(np.geomspace(0.02, 20, 12), [0.1, 1, 5, 100]), (2, -1)
)
# An unbounded distribution has a peak at this position and of this width, and two heavy tails. Both
# are in the standard units of the short side of the mean, which a long tail does not inflate.
_PEAK, _WIDTH = np.reshape(np.meshgrid([1, 0, -1, -2], [0.5, 1, 2, 4]), (2, -1))
# A row with less than this weight does not extend the support.
MIN_WEIGHT = 0.01
# Keeps the logarithm finite where the transform's argument rounds to 0.
MIN_LOG_ARGUMENT = 1e-6


def compute_johnson_gain(t: Array, weights: Array, count: Array) -> Array:
    """The log-likelihood per row that the best Johnson distribution gains over the Gaussian.

    Under such a distribution a logit or an inverse hyperbolic sine of t is Gaussian. The two
    families cover every skewness and kurtosis. The best is taken over a grid.

    Args:
        t: The sample, of shape (n,), with weighted mean 0, variance 1 and a positive skewness.
        weights: Its weights, which sum to 1.
        count: Their sum before normalization, when each was from 0 to 1.
    """
    t = jnp.where(weights * count > MIN_WEIGHT, t, 0)
    short_end, long_end, peak, width = (
        grid[:, None].astype(t.dtype) for grid in (_SHORT_END, _LONG_END, _PEAK, _WIDTH)
    )
    short_weights = jnp.where(t < 0, weights, 0)
    fraction, total, squares, minimum, maximum = reduce_together(
        sums=[short_weights, short_weights * t, short_weights * t**2], minima=[t], maxima=[t]
    )
    center = total / fraction
    deviation = jnp.sqrt(jnp.fmax(squares / fraction - center**2, MIN_LOG_ARGUMENT))
    peak, width = center + deviation * peak, deviation * width
    lower_gap, upper_gap = t - minimum + short_end, maximum - t + long_end
    hypotenuse = jnp.sqrt((t - peak) ** 2 + width**2)
    # asinh(u / b) = log(u + hypot(u, b)) + constant, so both transforms are logarithms.
    arguments = jnp.concatenate([lower_gap / upper_gap, t - peak + hypotenuse])
    transformed = jnp.log(arguments.clip(MIN_LOG_ARGUMENT))
    jacobian = jnp.concatenate([1 / lower_gap + 1 / upper_gap, 1 / hypotenuse])
    variance = compute_sum(
        (transformed - compute_sum(transformed * weights)[:, None]) ** 2 * weights
    )
    gains = compute_sum(jnp.log(jacobian) * weights) - jnp.log(variance) / 2
    return jnp.fmax(reduce_together(maxima=[gains])[0], 0)
