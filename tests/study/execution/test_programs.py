"""Concurrent chunks of estimators that call LAPACK."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrobust import study
from tests.study.helpers import draw_pairs, run_study


@pytest.mark.timeout(120, method="thread")
def test_concurrent_chunks_of_batched_lapack_calls_finish():
    def compute_top_eigenvalues(x):
        return jnp.linalg.eigvalsh(x @ x.T)[-2:]

    estimators, grid = {"top": compute_top_eigenvalues}, {"n": 32, "eps": [0.0, 0.2]}
    results = run_study(draw_pairs, estimators, grid, num_seeds=512, chunk_size=64)
    _, values = study.replay(results, draw_pairs, compute_top_eigenvalues, eps=0.2, seed=4)
    assert_allclose(results["squared_error"].sel(eps=0.2, seed=4), np.sum(values**2), rtol=1e-5)
