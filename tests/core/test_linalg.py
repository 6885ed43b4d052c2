"""Norms and leading eigenvectors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrobust._core import linalg
from jaxrobust._kernels.dispatch import PointSet


@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_principal_axis_is_leading_singular_vector(shape):
    y = np.random.default_rng(0).normal(size=shape)
    assert_allclose(
        abs(jax.jit(linalg.compute_principal_axis)(y) @ np.linalg.svd(y)[2][0]), 1, atol=1e-5
    )


@pytest.mark.parametrize("power_steps", [None, 30])
def test_leading_eigenvector_lies_in_eigenspace_of_repeated_eigenvalue(power_steps):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0]
    matrix = np.float32(basis * [5, 5, 2, 0] @ basis.T)
    vector = jax.jit(linalg.compute_leading_eigenvector, static_argnums=1)(matrix, power_steps)
    assert_allclose(np.linalg.norm(np.asarray(vector) @ basis[:, :2]), 1, atol=1e-5)


def test_leading_eigenvector_is_found_if_orthogonal_to_row_of_largest_diagonal_entry():
    p = 96
    expected = np.append(0, np.full(p - 1, (p - 1) ** -0.5))
    matrix = np.float32(np.outer(expected, expected))
    find_eigenvector = jax.jit(linalg.compute_leading_eigenvector)
    for matrix[0, 0] in [0.3, 0.6, 0.75, 0.9, 0.99, 0.999]:
        assert_allclose(abs(find_eigenvector(matrix)), expected, atol=1e-6)


def test_distances_keep_their_precision_near_a_row():
    z = np.random.default_rng(0).normal(size=(5, 20)).astype(np.float32)
    compute_distances = jax.jit(
        lambda z, center: linalg.build_distance_function(PointSet(z))(center)
    )
    for center in (0.3 * z[0], z[0] + 1e-4, z[0]):
        assert_allclose(compute_distances(z, center), np.linalg.norm(z - center, axis=1), rtol=1e-5)


@pytest.mark.parametrize(("diagonal", "expected"), [([1, 3], [0, 1, 3]), ([0, 0], [0, 0, 0])])
def test_power_iteration_returns_leading_eigenpair(diagonal, expected):
    eigenpair = linalg.run_power_iteration(lambda v: jnp.array(diagonal) * v, jnp.ones(2), 20)
    assert_allclose(np.append(*eigenpair), expected, atol=1e-6)


def test_scaled_norms_neither_overflow_nor_underflow():
    z = np.float32([[3e30, 4e30], [3e-30, 4e-30], [0, 0]])
    assert_allclose(jax.jit(linalg.compute_scaled_norms)(z), [5e30, 5e-30, 0], rtol=1e-6)


def test_norm_has_zero_derivative_at_zero_vector():
    assert_array_equal(jax.jit(jax.grad(linalg.compute_norms))(np.zeros(3)), 0)
