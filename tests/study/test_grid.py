"""A grid's values reach the sampler with all their digits, from any container."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from jaxrobust import study
from jaxrobust.study.grid import build_points, parse_grid
from tests.study.helpers import run_stored


@pytest.mark.parametrize(
    "container", [list, iter, np.float32, jnp.array, pd.Series, pd.Index, pl.Series, pa.array]
)
def test_containers_give_same_traced_axis(container):
    (axis,) = parse_grid({"eps": container([0.1, 0.25])}, ())
    assert (axis.labels, axis.values, axis.static) == ([(0.1,), (0.25,)], [(0.1,), (0.25,)], False)


@pytest.mark.parametrize("value", [np.float32(0.1), np.array(0.1), jnp.array(0.1), 0.1])
def test_scalar_gives_static_axis(value):
    (axis,) = parse_grid({"eps": value}, ())
    assert (axis.values, axis.static) == ([(0.1,)], True)


def test_named_numpy_numbers_are_traced_like_python_numbers():
    (axis,) = parse_grid({"d": {"near": np.float32(0.1), "far": np.int64(30)}}, ())
    assert (axis.labels, axis.values, axis.static) == (
        [("near",), ("far",)],
        [(0.1,), (30,)],
        False,
    )


@pytest.mark.parametrize("large", [2**31, 2**32, -(2**40), 2**63, 10**19])
def test_integers_beyond_int32_do_not_wrap(tmp_path, large):
    run_stored(tmp_path, shift=[10, large])
    errors = study.load(tmp_path)["squared_error"].squeeze()
    assert_allclose(errors.sel(shift=float(large)), float(large) ** 2, rtol=1e-6)


def test_integers_that_fit_stay_integers():
    axes = parse_grid({"a": [1, 2], "b": [1, 2**32]}, ())
    assert [v.dtype for v in build_points(axes, "float32").values.values()] == ["int32", "float32"]
    assert [v.dtype for v in build_points(axes, "float64").values.values()] == ["int64", "int64"]


@pytest.mark.parametrize("values", [[1e9, 1e9 + 1], [2**32, 2**32 + 1], [1, 1e50], [0, 1e-50]])
def test_values_that_float32_loses_are_refused(values):
    axes = parse_grid({"d": values}, ())
    with pytest.raises(ValueError, match="Axis 'd' holds .* dtype='float64'"):
        build_points(axes, "float32")
    assert build_points(axes, "float64").values["d"].tolist() == values


def test_two_roundings_of_one_value_are_accepted():
    axes = parse_grid({"eps": [0.1, np.linspace(0, 0.3, 4)[1], np.inf]}, ())
    assert len(build_points(axes, "float32")) == 3


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ma.masked_array([1, 2], [False, True]), "masked or null"),
        (pl.Series([1, None]), "masked or null"),
        ([1, "1"], "distinct"),
        ([np.nan], "distinct"),
        ([], "one or more"),
    ],
)
def test_missing_or_ambiguous_values_are_refused(values, message):
    with pytest.raises(ValueError, match=f"Axis 'd'.*{message}"):
        parse_grid({"d": values}, ())
