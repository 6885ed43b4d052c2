"""Median-of-means, and other quantiles of block means."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxrobust as rb
from tests.reference import numpy_basics

NAN, INF = np.nan, np.inf


def test_median_of_means_equals_mean_at_one_block_and_median_at_n_blocks():
    x = np.arange(1.0, 11) ** 2
    assert_allclose(rb.median_of_means(x, 1), x.mean())
    assert_allclose(rb.median_of_means(x, 3), numpy_basics.median_of_means(x, 3))
    assert rb.median_of_means(x, 10) == np.median(x)


def test_default_blocks_are_unbiased_on_sorted_and_periodic_rows():
    values = np.sort(np.random.default_rng(0).exponential(size=22 * 3 * 100))
    periodic = [values.reshape(period, -1).T.ravel() for period in (2, 3, 11, 22, 33)]
    estimates = rb.median_of_means(np.column_stack([values, *periodic]), 11)
    # Four standard errors of a random partition's estimate. The median, 0.69, is 20 away.
    assert_allclose(estimates, values.mean(), atol=4 * 1.25 / len(values) ** 0.5)


def test_blocks_accepts_labels_index_lists_and_tracers():
    x = np.array([1, 3, 10, 30, 5, 7.0])
    labels = [0, 0, 1, 1, 1, 2]
    assert rb.median_of_means(x, 3, blocks=labels) == 7
    assert rb.median_of_means(x, blocks=pd.Series(list("aabbbc"))) == 7
    assert rb.median_of_means(x, blocks=[[5], [0, 1], [2, 3, 4]]) == 7
    traced = jax.jit(lambda blocks: rb.median_of_means(x, 3, blocks=blocks))
    assert traced(jnp.array(labels)) == 7
    assert np.isnan(traced(jnp.array([0, 0, 1, 1, 2, 3])))


@given(st.integers(0, 24))
def test_quantile_of_means_is_midpoint_of_quantile_set(numerator):
    x, q = np.array([4, 9, 1, 16, 36, 25.0]), numerator / 24
    expected = np.quantile(x, q, method="averaged_inverted_cdf")
    assert rb.quantile_of_means(x, q, 6) == expected


def test_nan_propagates_to_its_column_and_batch_member_only():
    x = np.tile(np.arange(10, dtype=np.float32)[:, None], (2, 1, 3))
    x[1, 4, 0], x[1, :3, 1], x[1, 0, 2] = NAN, [INF, -INF, 2], INF
    estimates = jax.vmap(lambda x: rb.quantile_of_means(x, 0.0, 2))(x)
    assert np.isnan(estimates).tolist() == [[False] * 3, [True, False, False]]


def test_gradient_is_reciprocal_of_size_on_median_block():
    x = jnp.arange(9.0) ** 2
    gradient = jax.jit(jax.grad(lambda x: rb.median_of_means(x, 3)))(x)
    assert_allclose(np.sort(gradient), [0] * 6 + [1 / 3] * 3)
    assert_allclose(gradient @ x, numpy_basics.median_of_means(np.array(x), 3), rtol=1e-6)


def test_block_with_both_infinities_is_one_outlier():
    assert rb.median_of_means([INF, -INF, 1, 1, 1, 1], blocks=[0, 0, 1, 1, 2, 2]) == 1
