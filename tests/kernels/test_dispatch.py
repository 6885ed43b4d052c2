"""Each entry point's variant against its reference form, and both against NumPy or SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from jaxrobust._kernels import dispatch
from tests.kernels.reference_forms import run_both_forms, use_reference_kernels


def draw_normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def assert_both_forms_equal(function, arguments, expected, atol=0.0):
    """Both forms must give `expected`, and agree with each other in shape and dtype."""
    variant, reference = run_both_forms(function, *arguments)
    assert (variant.shape, variant.dtype) == (reference.shape, reference.dtype)
    assert variant.shape == np.shape(expected)
    assert_allclose(variant, expected, rtol=0, atol=atol)
    assert_allclose(reference, expected, rtol=0, atol=atol)


@pytest.mark.parametrize("shape", [(1, 8), (37, 2)])
def test_sort_columns_equals_numpy(shape):
    x = (9 * draw_normal(*shape)).round()
    assert_both_forms_equal(dispatch.sort_columns, [x], np.sort(x, axis=0))
    assert_array_equal(jax.jvp(dispatch.sort_columns, [x], [x])[1], np.sort(x, axis=0))


def test_sum_each_sums_broadcast_terms_and_counts_masks():
    x = draw_normal(3, 100)
    sums, counts = dispatch.sum_each(x, x[0] > 0, dtype=x.dtype)
    assert_allclose(sums, x.sum(axis=1), atol=1e-5)
    assert_array_equal(counts, np.full(3, np.sum(x[0] > 0), x.dtype), strict=True)
    assert_array_equal(dispatch.sum_each(x > 0, dtype=x.dtype), [np.sum(x > 0, axis=1)])
    gradient = jax.grad(lambda v: jnp.divide(*dispatch.sum_each(v, v > 0, dtype=v.dtype)))(x[0])
    assert_allclose(gradient, 1 / counts[0])


@pytest.mark.parametrize("n", [1, 3000])
def test_sweep_minimum_equals_sorting_for_ties_clusters_and_flat_counts(n):
    rng = np.random.default_rng(0)
    positions = [
        *(rng.integers(stop, size=(20, 2, n)) for stop in (1, 3, n, 2**30)),
        2 ** rng.uniform(0, 30, (20, 2, n)),
        # In these rows each end is next to a start, so no bucket can be skipped.
        rng.integers(2**30 - 2, size=(20, 1, n)) + rng.integers(2, size=(20, 2, n)),
        np.full((1, 2, n), 2**30 - 1),
    ]
    events = (2 * np.concatenate(positions).astype(np.int32) + [[0], [1]]).reshape(-1, 2 * n)
    expected = np.cumsum(1 - 2 * (np.sort(events) & 1), axis=1).min(axis=1)
    for count, threshold in run_both_forms(dispatch.minimize_sweep_count, events):
        assert_array_equal(count, expected)
        is_passed = events < np.asarray(threshold)[:, None]
        assert_array_equal(np.sum(1 - 2 * (events & 1), axis=1, where=is_passed), expected)


@pytest.mark.parametrize("n", [1, 9, 200])
def test_magnitude_order_is_stable_for_ties_clusters_and_any_range(n):
    x = np.abs(draw_normal(n))
    rows = np.stack([x, x.round(), 0 * x, 1 + x / 1e5, np.where(x > 1, np.inf, np.exp(-80 * x))])
    expected = np.argsort(-rows, stable=True)
    assert_both_forms_equal(jax.vmap(dispatch.compute_magnitude_order), [rows], expected)


@pytest.mark.parametrize("shape", [(1,), (2, 3, 30), (40, 30), (2100,), (3, 1100)])
def test_centered_ranks_equal_scipy_with_ties_and_nan(shape):
    x = draw_normal(*shape).round(1)
    x[..., 1::7], x[..., 2::11] = -np.nan, np.inf
    count = np.sum(~np.isnan(x), axis=-1, keepdims=True)
    expected = 2 * stats.rankdata(x, axis=-1, nan_policy="omit") - count - 1

    def compute_masked_ranks(x):
        return jnp.where(jnp.isnan(x), 0, dispatch.compute_centered_ranks(x))

    assert_both_forms_equal(compute_masked_ranks, [x], np.nan_to_num(expected))


def test_first_index_is_last_index_if_mask_is_empty():
    mask = np.array([[0, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]], bool)
    assert_both_forms_equal(dispatch.find_first_index, [mask], [1, 0, 3, 3])


@pytest.mark.parametrize("shape", [(1,), (3, 50), (3, 5000), (40, 37), (32, 4200)])
def test_reductions_count_each_entry_once(shape):
    # Integer values make every sum exact, whatever its order.
    x, limit = (9 * draw_normal(*shape)).round(), draw_normal(*shape[:-1])

    def reduce_rows(x, limit):
        layout = dispatch.ReductionLayout.from_array(x)
        squares = layout.map_entries(jnp.square)
        sums = [layout.count_matches(jnp.less, limit), squares.sum_terms(jnp.negative)]
        return jnp.stack([*sums, squares.to_array()[..., -1]])

    expected = [np.sum(x < limit[..., None], axis=-1), -np.sum(x**2, axis=-1), x[..., -1] ** 2]
    assert_both_forms_equal(reduce_rows, [x, limit], expected)


def test_sum_is_differentiable_in_data_and_in_closure():
    x = draw_normal(37)

    def compute_gradient(x, center):
        def compute_loss(x, center):
            return dispatch.sum_terms(lambda part: (part - center) ** 2 / 2, x)

        return jnp.append(*jax.grad(compute_loss, (0, 1))(x, center))

    assert_both_forms_equal(compute_gradient, [x, 0.5], np.append(x - 0.5, np.sum(0.5 - x)), 1e-5)


@pytest.mark.parametrize("p", [1, 3, 20])
def test_point_set_equals_numpy(p):
    points, center, weights = draw_normal(30, p), draw_normal(p) / 2, draw_normal(30)

    def apply_operations(points, center, weights):
        point_set = dispatch.PointSet(points)
        distances = point_set.compute_squared_distances(center)
        products = point_set.compute_weighted_sum(weights), point_set.compute_products(center)
        return jnp.concatenate([distances, *products])

    expected = np.r_[np.sum((points - center) ** 2, axis=1), weights @ points, points @ center]
    with jax.default_matmul_precision("highest"):
        assert_both_forms_equal(apply_operations, [points, center, weights], expected, 2e-5)


@pytest.mark.parametrize(("count", "width"), [(1, 3), (9, 17), (33, 17)])
def test_gather_rows_equals_indexing(count, width):
    matrix, indices = draw_normal(12, width), np.random.default_rng(0).integers(12, size=count)
    assert_both_forms_equal(
        lambda x, rows: dispatch.LoopMatrix(x).gather_rows(rows), [matrix, indices], matrix[indices]
    )


@pytest.mark.parametrize("run_count", [1, 7, 2500])
def test_gathered_sum_leaves_out_padding(run_count):
    x = (9 * draw_normal(12, 2)).round()
    table = np.random.default_rng(0).integers(13, size=(run_count, 3), dtype=np.int32)
    for sums, counts in run_both_forms(lambda x: dispatch.sum_gathered_rows(x, table, 0.5), x):
        assert_array_equal(sums, np.r_[x, [[0, 0]]][table].sum(axis=0) / 2)
        assert_array_equal(counts, np.sum(table < 12, axis=0))


def test_recomputation_stays_conditional_under_vmap():
    def negate_negatives(x):
        return dispatch.recompute_where(x < 0, lambda: -x, x)

    x, batched = draw_normal(2, 3, 4), jax.vmap(jax.vmap(negate_negatives))
    assert_both_forms_equal(batched, [x], np.abs(x))
    assert " conditional(" in jax.jit(batched).lower(x).compile().as_text()


@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (40, 33)])
def test_small_products_and_solve_equal_numpy(shape):
    def solve_ridge(x, y):
        matrix = dispatch.compute_gram(x) + jnp.eye(x.shape[1])
        coef = dispatch.solve_positive_definite(matrix, dispatch.multiply_small_arrays(y, x))
        return jnp.stack(
            [dispatch.multiply_small_arrays(x, coef), dispatch.LoopMatrix(x).multiply_vector(coef)]
        )

    x, y = draw_normal(*shape), draw_normal(shape[0])
    expected = x @ np.linalg.solve(x.T @ x + np.eye(shape[1]), y @ x)
    assert_both_forms_equal(solve_ridge, [x, y], [expected, expected], 1e-5)


@pytest.mark.parametrize(("row_count", "row_bytes"), [(48, 8), (48, 8192), (47, 8192)])
def test_tiles_cover_each_row_once_in_order(row_count, row_bytes):
    def copy_in_tiles(x):
        def slice_tile(start, size):
            return jax.lax.dynamic_slice_in_dim(x, start, size)

        return dispatch.evaluate_in_tiles(slice_tile, jnp.ravel, row_count, row_bytes)

    x = draw_normal(row_count)
    assert_both_forms_equal(copy_in_tiles, [x], x)


@pytest.mark.parametrize("batch_shape", [(), (3,), (2, 3)])
def test_semidefinite_solve_gives_zero_to_collinear_column(batch_shape):
    design, y = np.split(draw_normal(*batch_shape, 20, 6), [4], axis=-1)
    design[..., 2] = design[..., 0] - design[..., 1]
    expected = np.insert(np.linalg.pinv(design[..., [0, 1, 3]]) @ y, 2, 0, axis=-2)
    for solution, rank in run_both_forms(
        lambda gram, right: dispatch.solve_semidefinite(gram, right, 1e-5),
        design.mT @ design,
        design.mT @ y,
    ):
        assert_allclose(solution, expected, atol=1e-5)
        assert_array_equal(rank, np.full(batch_shape, 3, np.int32), strict=True)


@pytest.mark.parametrize("p", [1, 25])
def test_pooling_equals_nonnegative_isotonic_regression(p):
    values, weights = draw_normal(4, p), np.exp(draw_normal(4, p)[::-1])
    values[1], values[2], values[3] = np.sort(values[1]), -np.sort(values[2]), 0.1
    expected = [
        optimize.isotonic_regression(row, weights=row_weights, increasing=False).x.clip(min=0)
        for row, row_weights in zip(values, weights, strict=True)
    ]
    pool_rows = jax.vmap(dispatch.pool_adjacent_violators)
    assert_both_forms_equal(pool_rows, [values * weights, weights], expected, 1e-6)


def test_barriers_preserve_values():
    matrix = draw_normal(3, 5)
    assert_both_forms_equal(dispatch.materialize_transpose, [matrix], matrix.T)
    assert_both_forms_equal(dispatch.prevent_fusion, [matrix], matrix)


def test_reference_context_does_not_reuse_cached_program():
    sort = jax.jit(dispatch.sort_columns)
    assert "platform_index" in str(sort.trace(draw_normal(9, 8)).jaxpr)
    with use_reference_kernels():
        assert "platform_index" not in str(sort.trace(draw_normal(9, 8)).jaxpr)
    assert "platform_index" in str(sort.trace(draw_normal(9, 8)).jaxpr)


def test_scatter_matrix_sums_only_masked_rows():
    points, center = draw_normal(300, 3), np.float32([1, 0, -1])
    points[0] = np.nan
    compute = dispatch.compute_scatter_matrix
    # The blocks have 64 rows.
    for rows in ([], [299], range(2, 130, 2), range(2, 131, 2), range(1, 300)):
        mask = np.isin(np.arange(300), rows)
        expected = (points[mask] - center).T @ (points[mask] - center)
        assert_both_forms_equal(compute, [points, center, mask], expected, atol=1e-3)
