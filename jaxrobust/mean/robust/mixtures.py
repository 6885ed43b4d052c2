"""Mixtures of two Gaussians on projections of the rows."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._kernels.dispatch import compute_sum, prevent_fusion, reduce_together

# The log-odds per standard deviation about the threshold that gives a mixture its first groups.
THRESHOLD_SLOPE = 4
# A group's variance is at least this fraction of the pooled variance.
MIN_VARIANCE_RATIO = 0.01
# The variance of a group of equal rows, as a fraction of that of the projection.
MIN_VARIANCE = 1e-8
# The variance of a constant projection.
MIN_TOTAL_VARIANCE = 1e-12
# Keeps an empty group from dividing by 0.
MIN_FRACTION = 1e-9


class Mixtures(NamedTuple):
    """A mixture of two Gaussians on each of several projections.

    Attributes:
        t: The projections, of shape (starts, n), whose weighted means are near 0.
        noise_variance: The variance of the noise that is assumed in each, of shape (starts,).
        total_variance: The variance of each, of the same shape.
        fraction, mean, variance: Of the two groups, of shape (2, starts).
    """

    t: Array
    noise_variance: Array
    total_variance: Array
    fraction: Array
    mean: Array
    variance: Array

    def select_start(self, index: Array) -> "Mixtures":
        """The mixture on one of the projections."""
        t, *parameters = self
        return Mixtures(select_index(t, index, 0), *(select_index(v, index) for v in parameters))

    def standardize_projections(self) -> Array:
        """`t` with weighted mean 0 and variance 1."""
        total_mean = jnp.add(*(self.fraction * self.mean))
        return (self.t - total_mean[..., None]) * lax.rsqrt(self.total_variance)[..., None]

    def compute_log_densities(self) -> Array:
        """The log of each group's density at each row times its fraction, up to a constant."""
        log_peak = jnp.log(self.fraction * lax.rsqrt(self.variance))
        squares = (self.t - self.mean[..., None]) ** 2
        return log_peak[..., None] - squares / (2 * self.variance[..., None])

    def compute_log_odds(self) -> Array:
        """The log-odds that each row is in the second group."""
        first, second = self.compute_log_densities()
        return second - first

    def compute_gain(self, weights: Array) -> Array:
        """The log-likelihood per row over that of one Gaussian, less what noise would remove."""
        log_likelihood = compute_sum(jnp.logaddexp(*self.compute_log_densities()) * weights)
        noise_loss = self.noise_variance * jnp.add(*(self.fraction / self.variance))
        gaussian_loss = 1 + jnp.log(self.total_variance + self.noise_variance)
        return log_likelihood + (gaussian_loss - noise_loss) / 2

    def compute_separation(self) -> Array:
        """The distance between the groups' means, over the sum of their standard deviations."""
        first, second = self.variance
        return jnp.abs(self.mean[1] - self.mean[0]) / (jnp.sqrt(first) + jnp.sqrt(second))

    def compute_noiseless_separation(self) -> Array:
        """The separation without the assumed noise, which limits it for distant groups."""
        variance = self.variance - self.noise_variance
        variance = jnp.maximum(variance, MIN_VARIANCE * self.total_variance)
        return self._replace(variance=variance).compute_separation()


def select_index(x: Array, index: Array, axis: int = -1) -> Array:
    """The slice of `x` at a traced, non-negative `index` along `axis`."""
    return lax.dynamic_index_in_dim(
        x, index, axis % x.ndim, keepdims=False, allow_negative_indices=False
    )


def fit_groups(
    t: Array, noise_variance: Array, membership: Array, weights: Array, row_count: Array
) -> Mixtures:
    """The M step, given each row's probability of being in the second group."""
    is_first = np.array([True, False]).reshape(2, *(1,) * membership.ndim)
    weights = (jnp.where(is_first, 1 - membership, membership) + MIN_FRACTION) * weights
    fraction, total = reduce_together(sums=[weights, weights * t])
    mean = total / fraction
    squares = compute_sum(weights * (t - mean[..., None]) ** 2)
    pooled_variance = jnp.add(*squares)
    between_variance = jnp.multiply(*fraction) * jnp.subtract(*mean) ** 2
    total_variance = pooled_variance + between_variance + MIN_TOTAL_VARIANCE
    # The prior adds one row at the pooled variance to each group. The likelihood would otherwise be
    # highest for a group of a few rows and no variance.
    prior = pooled_variance * (MIN_VARIANCE_RATIO + 1 / (fraction * row_count + 1))
    variance = squares / fraction + noise_variance + prior + MIN_VARIANCE * total_variance
    return Mixtures(t, noise_variance, total_variance, fraction, mean, prevent_fusion(variance))
