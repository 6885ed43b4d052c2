"""Medians and ranks that treat NaN as a mask."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxrobust._core import quantiles


def test_fractional_rank_is_exact_for_decimal_fractions():
    ranks, remainders = jax.jit(quantiles.compute_fractional_rank)(np.arange(101) / 100, 100)
    assert_array_equal(ranks, np.arange(101))
    assert_array_equal(remainders, 0)


@pytest.mark.parametrize("row_count", [2, 32])
def test_median_and_spread_agree_with_numpy_in_both_layouts(row_count):
    x = np.random.default_rng(0).integers(0, 5, (row_count, 9)).astype(np.float32)
    x[0, :3] = np.nan
    median = np.nanmedian(x, axis=1)
    deviations = np.abs(x - median[:, None])
    spread = np.nanmedian(np.where(deviations > 0, deviations, np.nan), axis=1)
    assert_array_equal(jax.jit(quantiles.compute_median_and_spread)(x), [median, spread])
