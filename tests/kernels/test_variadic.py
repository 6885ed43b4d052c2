"""The reductions of several operands, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrobust._kernels.dispatch import compute_sum, reduce_together, select_at_maximum


@pytest.mark.parametrize(("shape", "axis"), [((5, 7), 0), ((3, 2000), -1)])
def test_reductions_equal_numpy(shape, axis):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)

    @jax.jit
    def reduce_all(x):
        together = reduce_together(sums=[x, x > 0], minima=[x + 9], maxima=[x - 9], axis=axis)
        return *together, compute_sum(x, axis), *reduce_together(maxima=[x - 9], axis=axis)

    expected = x.sum(axis), (x > 0).sum(axis), x.min(axis) + 9, x.max(axis) - 9
    for actual, value in zip(reduce_all(x), (*expected, expected[0], expected[3]), strict=True):
        assert_allclose(actual, value, atol=1e-4)


def test_select_at_maximum_takes_the_first_of_tied_scores():
    scores = np.array([[1, 3, 3], [-np.inf] * 3, [-2, -5, -1]], np.float32)
    results = jax.jit(select_at_maximum)(scores, np.array([10, 20, 30], np.float32))
    assert_array_equal(results, [[3, -np.inf, -1], [1, 0, 2], [20, 10, 30]])


def test_derivatives_equal_those_of_ordinary_reductions():
    def reduce_variadic(x):
        totals = reduce_together(sums=[x, jnp.ones_like(x)], minima=[x], maxima=[-(x**2)])
        maximum, _, value = select_at_maximum(x, x**3)
        return jnp.stack([*totals, maximum, value])

    def reduce_separately(x):
        return jnp.stack([x.sum(), x.size, x.min(), (-(x**2)).max(), x.max(), x.max() ** 3])

    x = jnp.array([1.0, -3.0, 2.0, 0.5])
    assert_allclose(jax.jacrev(reduce_variadic)(x), jax.jacrev(reduce_separately)(x))
