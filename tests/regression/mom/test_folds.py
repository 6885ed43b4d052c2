"""The folds of MOM cross-validation."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import jaxrobust as rb
from jaxrobust._core.partitions import draw_partition_sequence
from jaxrobust.regression.mom.folds import compute_mom_loss, split_fold
from jaxrobust.regression.mom.objective import build_objective
from tests.regression.mom.samples import draw_sample


def test_folds_partition_present_rows_and_loss_is_median_of_means():
    x, y = draw_sample()
    x[[3, 40]] = np.nan

    @jax.jit
    @jax.vmap
    def evaluate_fold(fold):
        problem = build_objective(
            jnp.asarray(x),
            jnp.asarray(y),
            rb.penalties.l1(),
            fit_intercept=False,
            standardize=False,
        ).problem
        blocks = draw_partition_sequence(jax.random.key(0), problem.present, 7, reshuffle=True)
        train, test = split_fold(blocks, fold, num_folds=5, num_test_blocks=3)
        loss = compute_mom_loss(problem, test, jnp.zeros(4)) * problem.y_scale**2
        return train.compute_labels(0), test.compute_labels(0), loss

    train, test, losses = map(np.array, evaluate_fold(jnp.arange(5)))
    present = np.isfinite(x[:, 0])
    assert_array_equal((test < 3).sum(axis=0), present)
    assert_array_equal(train < 7, present & (test == 3))
    assert sorted((test < 3).sum(axis=1)) == [11, 11, 12, 12, 12]
    expected = [np.median([np.mean(y[row == k] ** 2) for k in range(3)]) for row in test]
    assert_allclose(losses, expected, rtol=1e-5)
