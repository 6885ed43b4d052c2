"""The estimate of a fit, or of any other result."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxrobust._core.results import LocationFit, build_regression_fit, get_estimate
from jaxrobust.learning import ModelFit

VECTOR = np.float32([1, 2])


def build_model_fit(weights):
    return ModelFit(1.0, VECTOR, 1, True, {}, params={"b": weights[0, 0] - 1, "w": weights})


def test_estimate_is_the_location_or_the_coefficients():
    present = np.ones(2, bool)
    for fit in (
        LocationFit(1.0, VECTOR, 1, True, {}, location=VECTOR),
        build_regression_fit(present, VECTOR, 9.0, 1.0, VECTOR, 1, True),
    ):
        assert_array_equal(fit.estimate, VECTOR)
        assert get_estimate(fit) is fit.estimate
        with pytest.raises(TypeError, match="fit.estimate"):
            np.asarray(fit)


def test_model_estimate_is_the_flattened_parameters_after_the_batch_axes():
    weights = jnp.arange(1.0, 9.0).reshape(2, 2, 2)
    assert_array_equal(jax.jit(build_model_fit)(weights[0]).estimate, [0, 1, 2, 3, 4])
    assert_array_equal(jax.vmap(build_model_fit)(weights).estimate, [range(5), range(4, 9)])


@pytest.mark.parametrize(
    "result", [VECTOR, SimpleNamespace(location=VECTOR), SimpleNamespace(coef=VECTOR)]
)
def test_other_results_keep_their_array(result):
    assert get_estimate(result) is VECTOR


def test_number_is_an_estimate_and_a_tuple_is_not():
    assert get_estimate(2.5) == 2.5
    with pytest.raises(ValueError, match="an array or a fit, not tuple"):
        get_estimate((VECTOR, VECTOR))


@pytest.mark.parametrize("num_present", [2, 3])
def test_fit_is_defined_only_if_most_rows_are_present(num_present):
    present = np.arange(4) < num_present
    fit = build_regression_fit(present, VECTOR, 9.0, 1.0, jnp.full(4, jnp.inf), 1, True)
    assert fit.converged == (num_present == 3)
    assert_array_equal(np.isfinite([*fit.coef, fit.intercept, fit.scale]), fit.converged)
    assert_array_equal(np.isfinite(fit.outlier_score), present)
