"""Order statistics in each variant and layout, against sorting."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from jaxrobust._kernels import pairwise, reference
from jaxrobust._kernels.cpu import bit_planes
from jaxrobust._kernels.dispatch import select_order_statistics
from jaxrobust._kernels.float_encoding import decode_floats
from tests.kernels.reference_forms import use_reference_kernels
from tests.univariate.samples import draw_columns


@pytest.mark.parametrize("n", [16, 77])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_selection_equals_sorting_on_any_floats(n, dtype):
    @jax.jit
    def select_all_by_planes(x):
        return decode_floats(bit_planes.select_keys(x[:, None], jnp.arange(n)[:, None]))[:, 0]

    select_all = jax.jit(lambda x: select_order_statistics(x, jnp.arange(n)))

    @given(arrays(dtype, n, elements=st.floats(width=np.finfo(dtype).bits)))
    def check_selection(x):
        with jax.enable_x64():
            assert_array_equal(select_all_by_planes(x), np.sort(x))
            results = [(x, select_all(x))]
            # XLA's comparisons treat subnormal numbers as 0, so a sort leaves them in any order.
            flushed = np.where(np.abs(x) < np.finfo(dtype).tiny, 0, x)
            with use_reference_kernels():
                results.append((flushed, select_all(flushed)))
        for values, (lower, upper) in results:
            assert_array_equal(lower, np.sort(values))
            assert_array_equal(upper, [*np.sort(values)[1:], np.nan])

    check_selection()


def test_pairwise_selection_equals_reference():
    x = draw_columns(11).T.astype(np.float32)
    x[0, ::3], x[1, ::2] = -np.nan, np.inf
    ranks = np.tile(np.arange(10, dtype=np.int32)[:, None], len(x))
    expected = jax.jit(reference.select_ranks)(x, ranks)
    assert_array_equal(jax.jit(pairwise.select_ranks)(x, ranks), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n", "copy_count"),
    [(20, 11), (301, 8), (40_001, 1)],
    ids=["pairwise", "one block", "overlapping blocks"],
)
def test_selection_equals_sorting_in_each_layout(n, copy_count, dtype):
    x = np.hstack([draw_columns(n, seed) for seed in range(copy_count)]).T.astype(dtype)
    x[0, ::3], x[1, ::2], x[2, ::5] = np.nan, np.inf, -np.inf
    ranks = np.random.default_rng(0).integers(0, n, (3, len(x)))
    ranks[0], ranks[1] = 0, n - 1
    ordered = np.column_stack([np.sort(x), np.full(len(x), np.nan)])
    with jax.enable_x64():
        pair = jax.jit(select_order_statistics)(x, ranks)
    for offset, actual in enumerate(pair):
        assert_array_equal(actual, ordered[np.arange(len(x)), ranks + offset])


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)])
def test_selection_under_vmap_equals_sorting(in_axes):
    n = 70
    x = np.stack([draw_columns(n, seed).T for seed in range(7)]).astype(np.float32)
    ranks = np.random.default_rng(0).integers(0, n - 1, (7, 2, 6))
    x, ranks = (a if axis == 0 else a[0] for a, axis in zip((x, ranks), in_axes, strict=True))
    lower, upper = jax.jit(jax.vmap(select_order_statistics, in_axes))(x, ranks)
    ordered = np.broadcast_to(np.sort(x), (7, 6, n))
    index = np.arange(7)[:, None, None], np.arange(6)
    assert_array_equal(lower, ordered[*index, ranks])
    assert_array_equal(upper, ordered[*index, ranks + 1])


def test_selection_works_inside_batched_switch():
    """A switch batches its branches' constants too, which `custom_vmap` does not support."""

    def select_by_index(index, x):
        branches = [lambda x, k=k: select_order_statistics(x, k)[0] for k in (3, 70)]
        return jax.lax.switch(index, branches, x)

    x = jnp.arange(100.0)[::-1]
    assert_array_equal(jax.jit(jax.vmap(select_by_index, (0, None)))(jnp.arange(2), x), [3, 70])
