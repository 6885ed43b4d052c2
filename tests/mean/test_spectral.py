"""The spectral method of Lai, Rao and Vempala."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxrobust as rb
from jaxrobust._core.partitions import partition_rows
from tests.reference import numpy_means

N, P = 1001, 97
KEY = jax.random.key(0)


def draw_sample(distance):
    x = np.random.default_rng(0).normal(size=(N, P))
    x[:100] = distance / P**0.5
    return x


# At distances 11 and 18 the outliers survive the first pruning, and not a later one.
@pytest.mark.parametrize("distance", [0, 3, 11, 18, 1e6])
def test_location_agrees_with_numpy_with_and_without_split(distance):
    x = draw_sample(distance)
    n = N - 100 if distance == 1e6 else N
    table = np.array(jax.jit(partition_rows, static_argnums=(0, 1))(n, 7, KEY))
    parts = [part[part < n] for part in table.T]
    for split, rows in [(True, parts), (False, None)]:
        fit = rb.spectral_mean(x, key=KEY, split=split)
        assert (fit.num_steps, fit.converged) == (7, True)
        expected = numpy_means.spectral_mean(x, split=split, parts=rows)
        assert_allclose(fit.location, expected, atol=1e-9)


def test_far_rows_cannot_dominate_part():
    x = draw_sample(0)
    x[: int(0.49 * N)] = 1e6  # these are the majority of nearly half of the random parts
    for seed in range(10):
        assert np.linalg.norm(rb.spectral_mean(x, key=jax.random.key(seed)).location) < 10


def test_each_stage_prunes_at_its_own_radius():
    fit = rb.spectral_mean(draw_sample(11), key=KEY, split=False)
    assert fit.info["share_kept"][0] == pytest.approx(1)
    assert fit.info["share_kept"].min() == pytest.approx(1 - 100 / N)


def test_error_is_below_that_of_coordinatewise_median():
    x = draw_sample(2 * P**0.5)
    error = np.sum(rb.spectral_mean(x, key=KEY, split=False).location ** 2)
    assert error < 2 * (P / N + 0.1**2 * np.log(P)) < np.sum(np.median(x, axis=0) ** 2)


def test_majority_of_equal_rows_gives_that_row():
    x = draw_sample(0)
    x[300:] = 0.1
    fit = rb.spectral_mean(x, key=KEY)
    assert fit.converged
    assert_allclose(fit.location, 0.1, atol=1e-15)


def test_two_columns_give_median_without_key():
    x = draw_sample(3)[90:110, :2]
    assert_allclose(rb.spectral_mean(x).location, np.median(x, axis=0))


def test_missing_key_and_too_few_rows_raise_descriptive_errors():
    with pytest.raises(ValueError, match="Pass key="):
        rb.spectral_mean(draw_sample(0))
    with pytest.raises(ValueError, match="split=False"):
        rb.spectral_mean(draw_sample(0)[:3], key=KEY)
