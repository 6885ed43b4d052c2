"""No conversion loses the digits in which the data differ."""

import functools
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrobust as rb
from jaxrobust._core.inputs import to_float_array

OFFSETS = np.array([0, 10, 30, 20, 40])
TIMESTAMPS = 1_700_000_000 + OFFSETS
compute_raw_mad = functools.partial(rb.mad, consistent=False)

INTEGER_CONTAINERS = {
    "numpy": np.array,
    "unsigned": lambda values: np.array(values, np.uint64),
    "list": list,
    "list-with-float": lambda values: [*values, np.nan],
    "decimal": lambda values: [Decimal(value) for value in values],
    "masked": lambda values: np.ma.masked_array([*values, 0], [0] * len(values) + [1]),
    "nullable": lambda values: pd.Series([*values, None], dtype="Int64"),
    "pandas-table": lambda values: pd.DataFrame({"t": values, "u": 0.5}),
    "polars": lambda values: pl.Series([*values, None]),
    "arrow-table": lambda values: pa.table({"t": values, "u": [0.5] * len(values)}),
}
for_each_integer_container = pytest.mark.parametrize(
    "build_container", INTEGER_CONTAINERS.values(), ids=INTEGER_CONTAINERS
)


@for_each_integer_container
@pytest.mark.parametrize("step", [1, 101], ids=["merged", "distorted"])
def test_integers_that_float64_cannot_resolve_are_refused(build_container, step):
    with pytest.raises(ValueError, match="digits which float64 cannot represent"):
        rb.mad(build_container((2**60 + step * OFFSETS).tolist()))


@for_each_integer_container
@pytest.mark.parametrize(
    "values",
    [[1, 2, 3, 4, 2**63 - 1], (1_700_000_000_000_000_001 + 10**12 * OFFSETS).tolist()],
    ids=["outlier", "nanoseconds"],
)
def test_large_integers_that_are_far_apart_are_accepted(build_container, values):
    result = to_float_array(build_container(values), "x")
    assert_array_equal(result.reshape(len(result), -1)[:5, 0], np.array(values, float))


def test_merged_minority_of_integers_is_refused():
    with pytest.raises(ValueError, match="y holds values that differ"):
        rb.spearman(range(10), [*range(8), 2**60, 2**60 + 1])


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="longdouble is float64")
def test_longdouble_is_refused_only_if_its_digits_matter():
    assert_allclose(compute_raw_mad(OFFSETS / np.longdouble(3)), 10 / 3)
    with pytest.raises(ValueError, match="digits which float64 cannot represent"):
        rb.mad(1 + OFFSETS * np.longdouble(1e-18))


def test_numpy_float64_keeps_its_precision_beside_a_jax_argument():
    steps = np.arange(120.0)
    x, y = 1.7e9 + steps[:, None], jnp.asarray(steps / 2)
    fit = rb.least_squares(x, y)
    assert_allclose(fit.coef, np.array([0.5]), strict=True)
    assert_allclose(fit.predict(x), steps / 2, atol=1e-5)
    assert isinstance(fit.predict(y[:, None]), jax.Array)


def test_jax_integers_that_float32_would_merge_are_computed_in_float64():
    timestamps = jnp.asarray(TIMESTAMPS)
    result = compute_raw_mad(timestamps)
    assert isinstance(result, jax.Array) and result.dtype == jnp.float32 and result == 10
    assert_allclose(rb.spearman(timestamps, jnp.asarray(OFFSETS)), 1)
    with pytest.raises(ValueError, match="digits which float32 cannot represent"):
        to_float_array(timestamps, "rows")


def test_traced_integers_give_nan_only_where_float32_loses_the_spread():
    with_outlier, far_apart = [0, 10, 30, 20, 2**31 - 1], 1 + 10**7 * OFFSETS
    rows = jnp.array([TIMESTAMPS, OFFSETS, with_outlier, far_apart, -TIMESTAMPS])
    expected = [np.nan, 10, 10, 1e8, np.nan]
    assert_allclose(jax.vmap(compute_raw_mad)(rows), expected)
    assert_allclose(jax.jit(functools.partial(compute_raw_mad, axis=1))(rows), expected)


def test_numpy_data_under_jit_are_refused_if_float32_loses_their_spread():
    with pytest.raises(ValueError, match=r"float32 cannot represent.*jax\.enable_x64"):
        jax.eval_shape(lambda: rb.mad(TIMESTAMPS))
    with jax.enable_x64():
        assert jax.jit(lambda: compute_raw_mad(TIMESTAMPS))() == 10
    rounding_noise = np.array([0.3, 0.1 + 0.2] * 3)
    assert jax.eval_shape(lambda: rb.mad(rounding_noise)).dtype == jnp.float32


@pytest.mark.parametrize("unit", [np.float64(1e-315), np.float32(1e-42)])
def test_wholly_subnormal_data_are_refused(unit):
    with pytest.raises(ValueError, match="only subnormal numbers.*XLA flushes"):
        rb.median(OFFSETS.astype(unit.dtype) * unit)


def test_zeros_and_a_few_subnormal_numbers_are_accepted():
    assert rb.median(np.zeros(5)) == 0
    assert rb.median([1e-315, 1, 2, 3, 4]) == 2
