"""Each prox must minimise the objective that its own value defines."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrobust import penalties
from tests.reference import numpy_mom

P = 12
SLOPE_WEIGHTS = np.sqrt(np.log(np.e * P / np.arange(1, P + 1)))


def apply_prox_to_rows(penalty, v, step):
    with jax.enable_x64():
        return np.array(jax.jit(lambda g, v, step: jax.vmap(g.prox)(v, step))(penalty, v, step))


def draw_points_and_steps():
    rng = np.random.default_rng(0)
    v = 3 * rng.normal(size=(200, P))
    v[100:] = np.round(v[100:])  # ties and zeros
    return v, np.exp(2 * rng.normal(size=(200, P)))


def test_slope_prox_with_equal_steps_equals_isotonic_fit():
    v, step = draw_points_and_steps()
    step = np.repeat(step[:, :1], P, axis=1)
    step[0] = 0
    for row, row_steps, t in zip(
        v, step, apply_prox_to_rows(penalties.slope(), v, step), strict=True
    ):
        assert_allclose(t, row - numpy_mom.compute_slope_shrinkage(row, row_steps[0]), atol=1e-12)


def test_slope_prox_with_unequal_steps_satisfies_optimality_condition():
    v, step = draw_points_and_steps()
    t = apply_prox_to_rows(penalties.slope(), v, step)
    dual = (v - t) / step
    assert (np.cumsum(-np.sort(-np.abs(dual)) - SLOPE_WEIGHTS, axis=1) < 1e-9).all()
    assert_allclose((dual * t).sum(axis=1), -np.sort(-np.abs(t)) @ SLOPE_WEIGHTS, atol=1e-8)


@pytest.mark.parametrize(
    "penalty",
    [penalties.l1(np.arange(P) / 4), penalties.elastic_net(0.3), penalties.slope()],
    ids=["l1", "elastic_net", "slope"],
)
def test_prox_is_local_minimum_of_its_objective(penalty):
    v, step = draw_points_and_steps()

    def compute_objective(t):
        with jax.enable_x64():
            return np.array(value(t)) + ((t - v) ** 2 / (2 * step)).sum(axis=1)

    value, t = jax.jit(jax.vmap(penalty.value)), apply_prox_to_rows(penalty, v, step)
    for shift in 1e-3 * np.vstack([np.eye(P), -np.eye(P)]):
        assert (compute_objective(t + shift) > compute_objective(t)).all()


@pytest.mark.parametrize(
    ("build_penalty", "argument", "message"),
    [
        (penalties.slope, [1.0, 2.0], "non-increasing"),
        (penalties.l1, [1.0, -2.0], "0 or more"),
        (penalties.elastic_net, 2.0, "l1_ratio=2.0"),
    ],
)
def test_invalid_weights_raise_value_error(build_penalty, argument, message):
    with pytest.raises(ValueError, match=message):
        build_penalty(argument)
