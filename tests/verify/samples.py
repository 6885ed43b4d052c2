"""Data and estimators that several test modules of `verify` use."""

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from scipy import stats

import jaxrobust as rb


def compute_mean(x):
    return x.mean(axis=0)


def draw_clean_sample(key):
    return rb.Sample(jax.random.normal(key, (15, 1)), jnp.zeros(1), jnp.zeros(15, bool))


def simulate_errors(risk, seed, **axes):
    """Return squared errors on the grid `axes`, whose 0.9 quantile is `risk(**axes)`."""
    noise = np.random.default_rng(seed).chisquare(20, (*map(len, axes.values()), 200))
    grid = xr.DataArray(noise / stats.chi2.isf(0.1, 20), axes | {"seed": range(200)})
    return grid * risk(**{name: grid[name] for name in axes})
