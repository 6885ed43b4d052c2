"""Robust aggregators, against NumPy and SciPy and inside optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optax.experimental import aggregating
from scipy import stats

import jaxrobust as rb
from jaxrobust import learning

# The shape of the contract suite's data, so that the estimators compile once.
N, P = 60, 3
AGGREGATORS = {
    "median": (learning.median(), lambda x: np.median(x, axis=0)),
    "trimmed": (learning.trimmed_mean(0.1), lambda x: rb.trimmed_mean(x, 0.1)),
    "mom": (learning.median_of_means(7), lambda x: rb.median_of_means(x, 7)),
    "geometric": (learning.geometric_median(), lambda x: rb.geometric_median(x).location),
    "filter": (learning.filter_mean(0.1), lambda x: rb.filter_mean(x, 0.1).location),
}
for_each_aggregator = pytest.mark.parametrize("name", AGGREGATORS)


def draw_gradients():
    return 1 + np.random.default_rng(0).normal(size=(N, P))


def split_into_leaves(x):
    return {"b": x[..., 0], "w": x[..., None, 1:]}


def aggregate_rows(aggregator, x, state=None):
    params = split_into_leaves(np.zeros(P))
    tree, state = aggregator.update(split_into_leaves(x), state or aggregator.init(params), params)
    assert jax.tree.map(np.shape, tree) == jax.tree.map(np.shape, params)
    return np.append(tree["b"], tree["w"]), state


@for_each_aggregator
def test_result_is_the_estimate_of_the_concatenated_leaves(name):
    aggregator, reference = AGGREGATORS[name]
    assert isinstance(aggregator, aggregating.Aggregator)
    assert_allclose(
        aggregate_rows(aggregator, draw_gradients())[0], reference(draw_gradients()), rtol=1e-12
    )


@for_each_aggregator
def test_huge_gradients_have_bounded_influence(name):
    x = draw_gradients()
    x[[3, 40]] = 1e30
    # Four standard errors of a median; the mean is 3e28 away.
    assert_allclose(aggregate_rows(AGGREGATORS[name][0], x)[0], 1, atol=4 * 1.25 / N**0.5)


@for_each_aggregator
def test_non_finite_gradient_is_omitted_entirely(name):
    x, other = draw_gradients(), draw_gradients()
    x[3, 0], x[40, 2], other[[3, 40]] = np.nan, np.inf, np.nan
    result, state = aggregate_rows(AGGREGATORS[name][0], x)
    assert np.isfinite(result).all() and state.num_zeroed == 0
    assert_array_equal(result, aggregate_rows(AGGREGATORS[name][0], other)[0])


@for_each_aggregator
@pytest.mark.parametrize("num_missing", [N // 2, N])
def test_too_few_finite_gradients_give_zero_and_are_counted(name, num_missing):
    x = draw_gradients()
    x[:num_missing, 1] = np.nan
    result, state = aggregate_rows(AGGREGATORS[name][0], x)
    assert_array_equal(result, 0)
    assert state.num_zeroed == 1


def test_trimmed_mean_of_the_finite_gradients_matches_scipy():
    x = draw_gradients()
    x[50:, 0] = np.nan
    assert_allclose(aggregate_rows(learning.trimmed_mean(0.1), x)[0], stats.trim_mean(x[:50], 0.1))


def test_a_key_draws_new_blocks_at_each_update():
    for key, repeats in [(None, True), (jax.random.key(0), False)]:
        aggregator = learning.median_of_means(7, key)
        first, state = aggregate_rows(aggregator, draw_gradients())
        assert (
            np.array_equal(first, aggregate_rows(aggregator, draw_gradients(), state)[0]) == repeats
        )
        assert_array_equal(first, aggregate_rows(aggregator, draw_gradients())[0])


def update_once(gradients, params=None, aggregator=None):
    aggregator = aggregator or learning.median()
    return aggregator.update(gradients, aggregator.init(params), params)[0]


@for_each_aggregator
def test_leading_batch_axes_are_merged(name):
    aggregator, reference = AGGREGATORS[name]
    result, _ = aggregate_rows(aggregator, draw_gradients().reshape(3, 4, 5, P))
    assert_allclose(result, reference(draw_gradients()), rtol=1e-12)


def test_batch_axes_follow_the_params_of_init_when_update_gets_none():
    aggregator = learning.median()
    state = aggregator.init(split_into_leaves(np.zeros(P)))
    result, next_state = jax.eval_shape(
        aggregator.update, split_into_leaves(np.ones((6, 10, P))), state
    )
    assert (result["b"].shape, result["w"].shape) == ((), (1, 2))
    assert jax.tree.structure(next_state) == jax.tree.structure(state)


@pytest.mark.parametrize("per_elt_axis", [0, -1, (0, 1), [0, 2]])
def test_per_elt_axis_has_its_meaning_in_optax(per_elt_axis):
    gradients = {"w": jnp.asarray(draw_gradients()[:8]).reshape(2, 3, 4)}
    mean = learning.aggregator(lambda rows: rows.mean(axis=0), per_elt_axis=per_elt_axis)
    expected = update_once(gradients, None, aggregating.average_per_element_updates(per_elt_axis))
    assert_allclose(update_once(gradients, None, mean)["w"], expected["w"], atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("counter", "params"),
    [
        (10**6 * np.arange(N), {"count": 5, "w": np.zeros(P)}),
        (np.int32(7), {"count": np.int32(5), "w": np.zeros(P)}),
        (np.zeros(N, jax.dtypes.float0), None),
    ],
    ids=["stacked", "scalar", "float0"],
)
def test_integer_parameter_is_excluded_and_gets_no_update(counter, params):
    result = update_once(
        {"count": counter, "w": draw_gradients()}, params, learning.geometric_median()
    )
    assert_array_equal(result["w"], rb.geometric_median(draw_gradients()).location)
    assert result["count"].shape == () and result["count"] == 0


def test_numpy_float64_leaf_keeps_its_precision_beside_a_jax_leaf():
    result = update_once([1.7e9 + draw_gradients()[:, :2], jnp.ones(N)])
    assert_array_equal(result[0], np.median(1.7e9 + draw_gradients()[:, :2], axis=0))


def run_gradient_descent(optimizer, x):
    """Minimize the mean of |m - row|^2 / 2, whose gradients are m - row."""

    def run_step(carry, _):
        m, state = carry
        updates, state = optimizer.update(m - x, state, m, value=0.0)
        return (optax.apply_updates(m, updates), state), None

    start = jnp.zeros(P)
    return jax.lax.scan(run_step, (start, optimizer.init(start)), length=40)[0][0]


def test_trains_in_a_chain_under_vmap_where_the_mean_gives_nan():
    x = jnp.asarray(draw_gradients()).at[3].set(jnp.nan).at[40].set(1e30)

    def fit_mean(alpha):
        return run_gradient_descent(optax.chain(learning.trimmed_mean(alpha), optax.sgd(0.5)), x)

    valid, invalid = jax.jit(jax.vmap(fit_mean))(jnp.array([0.1, -1.0]))
    assert_allclose(valid, rb.trimmed_mean(np.asarray(x, float), 0.1, nan_policy="omit"), atol=1e-5)
    assert np.isnan(invalid).all()
    mean = optax.stateless(lambda gradients, _: gradients.mean(axis=0))
    assert np.isnan(run_gradient_descent(optax.chain(mean, optax.sgd(0.5)), x)).all()


def test_aggregator_works_in_optax_process():
    identity = optax.with_extra_args_support(optax.identity())
    optimizer = aggregating.process(identity, learning.median(), optax.sgd(0.5))
    assert_allclose(
        run_gradient_descent(optimizer, jnp.asarray(draw_gradients())),
        np.median(draw_gradients(), axis=0),
        atol=1e-5,
    )


def test_each_leaf_keeps_its_dtype():
    gradients = (jnp.ones((5, 2), jnp.bfloat16), jnp.ones(5))
    aggregator = learning.median()
    result, _ = jax.eval_shape(aggregator.update, gradients, aggregator.init(None))
    assert [leaf.dtype for leaf in result] == [jnp.bfloat16, jnp.float32]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: learning.trimmed_mean(0.5), "alpha=0.5"),
        (lambda: learning.filter_mean(10), "eps=10"),
        (lambda: learning.median_of_means(0), "num_blocks=0"),
        (lambda: learning.geometric_median(key=jax.random.key(0)), "needs num_blocks"),
        (
            lambda: aggregate_rows(learning.median_of_means(61), draw_gradients()),
            "exceeds the 60 rows",
        ),
        (
            lambda: aggregate_rows(learning.median(), draw_gradients()[0]),
            "Stack one for each example",
        ),
        (lambda: update_once([np.ones(2), np.ones(3)]), "same length"),
        (lambda: update_once([np.ones((2, 3)), np.ones((3, 2))], [0.0, 0.0]), "same length"),
        (lambda: update_once([np.ones((2, 3)), np.ones(2)], [0.0, 0.0]), "Stack one"),
        (lambda: update_once(np.ones((5, 2)), np.ones(3)), r"shape \(3,\) has gradients"),
        (lambda: update_once([np.ones(2), np.arange(2)]), r"gradients\[1\] has the dtype int64"),
        (lambda: update_once([np.ones(2), np.arange(2)], [0.0, 0.0]), "convert it to float"),
        (lambda: update_once([pd.Series([1.0, 2]), pd.Series([1.0, 2])[::-1]]), "row labels"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
