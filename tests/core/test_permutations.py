"""Random permutations."""

import jax
import numpy as np
from numpy.testing import assert_array_equal
from scipy import stats

from jaxrobust._core.permutations import draw_permutation


def test_permutations_are_uniform():
    keys = jax.random.split(jax.random.key(0), 12000)
    orders = np.asarray(jax.vmap(lambda key: draw_permutation(key, 5))(keys))
    assert (np.sort(orders) == np.arange(5)).all()
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 120
    assert stats.chisquare(counts).pvalue > 1e-3


def test_permutation_moves_only_first_count_indices():
    order = np.asarray(draw_permutation(jax.random.key(0), 20, 12))
    assert_array_equal(order[12:], np.arange(12, 20))
    assert sorted(order[:12]) == list(range(12)) != list(order[:12])
