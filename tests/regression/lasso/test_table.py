"""The standardisation of `robust_lasso`, whose scales come from a sample of the rows."""

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from jaxrobust.regression.lasso.table import MAX_SAMPLE_SIZE, build_table, draw_sample

N = 4 * MAX_SAMPLE_SIZE


def test_sample_has_one_row_from_each_range_and_depends_on_the_key():
    first, second = (
        jax.jit(draw_sample, static_argnums=(1, 2))(jax.random.key(i), N, 2) for i in range(2)
    )
    assert_array_equal(first // 4, np.arange(MAX_SAMPLE_SIZE))
    assert np.mean(first != second) > 0.5


def test_category_outside_the_sample_gets_its_own_unit():
    x, y = np.zeros((N, 2), np.float32), np.arange(N, dtype=np.float32)
    x[1, 0] = 1e-20
    build = jax.jit(build_table, static_argnums=4)
    table, *_ = build(x, y, np.ones(N, bool), np.arange(0, N, 4), True, 1e4)
    assert_allclose(table[1:3], [np.arange(N) == 1, np.zeros(N)], rtol=1e-6)
