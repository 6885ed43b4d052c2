"""Each container gives the numbers that it holds, or an error that names the cell."""

import datetime
from decimal import Decimal
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import jaxrobust as rb
from jaxrobust._core.inputs import read_categories, to_float_array, to_scalar_list

NAN = np.nan
TABLE_BUILDERS = {
    "pandas": pd.DataFrame,
    "pandas-nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas-arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars-lazy": pl.LazyFrame,
    "arrow-table": pa.table,
    "arrow-batch": pa.record_batch,
}
for_each_table = pytest.mark.parametrize("build_table", TABLE_BUILDERS.values(), ids=TABLE_BUILDERS)


def mask_entries(values, mask):
    return np.ma.masked_array(values, mask)


@for_each_table
def test_table_columns_of_mixed_dtypes_become_float64(build_table):
    columns = {
        "float": [0.5, None, 2.0],
        "integer": [3_000_000_000, 1, None],
        "boolean": [True, None, False],
        "decimal": [Decimal("0.1"), Decimal("2.5"), None],
        "empty": [None, None, None],
    }
    expected = [[0.5, 3e9, 1, 0.1, NAN], [NAN, 1, NAN, 2.5, NAN], [2, NAN, 0, NAN, NAN]]
    assert_array_equal(to_float_array(build_table(columns), "x"), np.array(expected), strict=True)


@for_each_table
def test_float32_table_stays_float32(build_table):
    columns = {"a": np.float32([0.1, 0.2]), "b": np.float32([1.5, 2.5])}
    expected = np.column_stack(list(columns.values()))
    assert_array_equal(to_float_array(build_table(columns), "x"), expected, strict=True)


@for_each_table
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["650", None, "1,200"], r"text \('1,200' at position 2\)"),
        (["650", "7", "8"], r"text \('650' at position 0\)"),
        ([datetime.date(2020, 1, day) for day in (1, 2, 3)], "(dates|a date)"),
        ([datetime.datetime(2020, 1, day) for day in (1, 2, 3)], "dates"),
        ([datetime.timedelta(day) for day in (1, 2, 3)], "durations.*Divide"),
        ([[1.0], [2.0], [3.0]], "lists"),
    ],
    ids=["text", "numerals", "dates", "datetimes", "durations", "lists"],
)
def test_non_numeric_column_is_named(build_table, column, message):
    with pytest.raises(ValueError, match=f"column 'rent' of x holds {message}"):
        rb.median(build_table({"area": [1.0, 2.0, 3.0], "rent": column}))


@pytest.mark.parametrize(
    "container",
    [
        [1, None, 3],
        (Decimal(1), Decimal("NaN"), Fraction(3)),
        [np.int8(1), pd.NA, np.float32(3)],
        [1, np.ma.masked, 3],
        [jnp.float32(1), None, 3],
        list(pa.array([1, None, 3])),
        np.array([1, np.ma.masked, 3], object),
        np.array([1, NAN, 3], np.longdouble),
        np.array([1, NAN, 3], ">f8"),
        mask_entries([1, 2**63 - 1, 3], [0, 1, 0]),
        mask_entries(np.array([1, "n/a", 3], object), [0, 1, 0]),
        pd.Series([1, None, 3], dtype="UInt8"),
        pd.Series([1, None, 3], dtype="category"),
        pd.Series([1, NAN, 3], dtype="Sparse[float]"),
        pd.Categorical([1, None, 3], categories=[1, 2, 3], ordered=True),
        pd.Index([1, None, 3], dtype="Int64"),
        pd.array([1, None, 3], "Float64"),
        pl.Series([1, None, 3]),
        pl.Series([1, None, 3], dtype=pl.Int128),
        pa.array([1, None, 3]),
        pa.array([1, None, 3]).dictionary_encode(),
        pa.chunked_array([[1.0], [None, 3.0]]),
        xr.DataArray([1, NAN, 3]),
    ],
    ids=lambda container: type(container).__name__,
)
def test_missing_entry_of_a_vector_becomes_nan(container):
    assert_array_equal(to_float_array(container, "x"), np.array([1, NAN, 3]), strict=True)


MASKED_ROWS = [mask_entries([1, -999], [0, 1]), mask_entries([2, -999], [0, 1]), [3, 7]]


@pytest.mark.parametrize(
    "rows",
    [
        MASKED_ROWS,
        tuple(MASKED_ROWS),
        [list(row) for row in MASKED_ROWS],
        np.fromiter(MASKED_ROWS, object),
        pd.Series(MASKED_ROWS),
    ],
    ids=["list", "tuple", "masked-constants", "object-array", "series"],
)
def test_nested_masks_are_omitted(rows):
    assert_array_equal(rb.median(rows), [2, 7])


def test_masks_are_found_at_any_depth():
    assert_array_equal(to_float_array([[MASKED_ROWS]], "x"), [[[[1, NAN], [2, NAN], [3, 7]]]])


def test_mask_does_not_hide_nan_in_another_argument():
    with pytest.raises(ValueError, match="y also holds unmasked NaN"):
        rb.spearman(mask_entries([1, 2, 3, 4], [0, 0, 0, 1]), [NAN, 1, 2, 3])


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame([[1, 2.5], [3, 4.5]], columns=["a", "a"]),
        pa.table([[1, 3], [2.5, 4.5]], names=["a", "a"]),
        pd.DataFrame([[1, 2.5], [3, 4.5]], columns=pd.MultiIndex.from_product([["a"], [0, 1]])),
        xr.Dataset({"a": ("row", [1, 3]), "b": ("row", [2.5, 4.5])}, {"z": ("row", [9, 9])}),
        pl.Series([[1, 2.5], [3, 4.5]], dtype=pl.Array(pl.Float64, 2), strict=False),
        [pd.Series({"a": 1, "b": 2.5}), pd.Series({"b": 4.5, "a": 3})],
    ],
    ids=["duplicates", "arrow-duplicates", "multiindex", "dataset", "vectors", "list-of-series"],
)
def test_unusual_tables_are_read(table):
    assert_array_equal(to_float_array(table, "x"), [[1, 2.5], [3, 4.5]])


def test_list_that_holds_a_tracer_is_stacked():
    result = jax.jit(lambda value: to_float_array([[1, 2], [3, value]], "x"))(4.0)
    assert_array_equal(result, [[1, 2], [3, 4]])


DESCENDING = pd.Categorical([5, 4, 3, 2, 1], categories=[5, 4, 3, 2, 1], ordered=True)


@pytest.mark.parametrize(
    "categories",
    [
        DESCENDING,
        pd.Series(DESCENDING),
        pd.DataFrame({"grade": DESCENDING}),
        pd.CategoricalIndex(DESCENDING),
        pa.array(DESCENDING),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(DESCENDING))),
    ],
    ids=lambda container: type(container).__name__,
)
def test_category_order_that_contradicts_the_values_is_refused(categories):
    with pytest.raises(ValueError, match=r"y has the ordered categories \[5, 4, 3, 2, 1\]"):
        rb.spearman([1, 2, 3, 4, 5], categories)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([650, "1,200"], "text .'1,200' at position 1"),
        (np.array([["1", "2"], ["3", "-"]]), "text .'-' at position 1, 1"),
        (pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])), "text .'low'"),
        (np.array([1, 2], "m8[ns]"), "durations"),
        ([np.timedelta64(1, "s"), 2], "durations"),
        ([np.timedelta64(1, "s"), None], "a timedelta64"),
        (xr.DataArray(np.array([1, 2], "M8[ns]")), "dates"),
        ([1j, None], "a complex"),
        (jnp.array([1j]), "complex numbers"),
        ({"a": [1]}, "a dict"),
        ([mask_entries([1, 2], [0, 1]), [1]], "ragged"),
        ([[1, 2], 3], "ragged"),
        ([1, 10**400], "a number beyond the range"),
        ([1, Decimal("1e400")], "a number beyond the range"),
    ],
)
def test_non_numeric_data_are_named(data, message):
    with pytest.raises(ValueError, match=f"x (holds|is) {message}"):
        rb.median(data)


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        (["b", None, "a"], ["b", "a"]),
        (["b", NAN, "a"], ["b", "a"]),
        (mask_entries(["b", "?", "a"], [0, 1, 0]), ["b", "a"]),
        (pd.Series(["b", None, "a"], dtype="category"), ["b", "a"]),
        (pl.Series(["b", None, "a"]), ["b", "a"]),
        (pl.Series([2.0, NAN, 1.0]), [2.0, 1.0]),
        (pd.Series([2**62 + 1, None, 2**62], dtype="Int64"), [2**62 + 1, 2**62]),
        (pa.array([2**62 + 1, None, 2**62]), [2**62 + 1, 2**62]),
    ],
)
def test_missing_category_is_marked_and_the_rest_keep_their_type(container, expected):
    labels, present = read_categories(container, "y")
    assert (labels.tolist(), present.tolist()) == (expected, [True, False, True])


FLOAT32_VALUES = np.float32([0.1, 0.2])


@pytest.mark.parametrize(
    "build_container",
    [list, iter, np.ma.array, jnp.asarray, pd.Series, pd.Index, pl.Series, pa.array, xr.DataArray],
)
def test_scalar_list_has_python_numbers(build_container):
    for values, expected in [(FLOAT32_VALUES, [0.1, 0.2]), (np.int32([1, 2**30]), [1, 2**30])]:
        result = to_scalar_list(build_container(values), "eps")
        assert result == expected and type(result[0]) is type(expected[0])


def test_scalar_list_keeps_large_integers_and_other_objects():
    items = [None, "a", len, 2**70, jnp.float32]
    assert to_scalar_list(items, "n") == items
    assert to_scalar_list(pd.Series([2**62 + 1], dtype="Int64"), "n") == [2**62 + 1]


@pytest.mark.parametrize(
    "values",
    [mask_entries([1, 2], [0, 1]), pd.Series([1, None]), pl.Series([1, None]), pa.array([1, None])],
)
def test_scalar_list_refuses_a_missing_entry(values):
    with pytest.raises(ValueError, match="eps has a masked or null entry at index 1"):
        to_scalar_list(values, "eps")
