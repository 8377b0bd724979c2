"""Reading data frames: storage types, column matching and sparse frames."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import riata
from riata.preprocessing.frame import DuplicateNameError, MissingColumnError, read_frame
from riata.preprocessing.validation import NonFiniteValueError, ShapeError
from tests.preprocessing.reference import FRAME_CONVERTERS
from tests.support.assertions import raises_data_error, raises_with_fields
from tests.support.datasets import simulate_data, simulate_frame
from tests.support.processes import run_python

NUMBERS = [1.5, 2.0, None, 4.0, 8.0, 3.0]
INTEGERS = [1, 2, None, 4, 8, 3]
DATES = [datetime.date(1970, 1, day) if day else None for day in (2, 3, None, 5, 9, 4)]


@pytest.mark.parametrize(
    ("column", "expected_values"),
    [
        (pd.array(NUMBERS, "Float32"), NUMBERS),
        (pd.array(NUMBERS, "float64[pyarrow]"), NUMBERS),
        (pd.array(NUMBERS, object), NUMBERS),
        (pd.arrays.SparseArray(np.array(NUMBERS, float)), NUMBERS),
        ([number and decimal.Decimal(number) for number in NUMBERS], NUMBERS),
        ([number and str(number) for number in NUMBERS], NUMBERS),
        (pd.to_timedelta(NUMBERS, "D"), NUMBERS),
        (pd.array(INTEGERS, "Int8"), INTEGERS),
        (DATES, INTEGERS),
        (pd.to_datetime(DATES, utc=True).tz_convert("Asia/Tokyo"), INTEGERS),
        (pd.array([True, False, None, True, True, False], "boolean"), [1, 0, None, 1, 1, 0]),
        (pd.array([True, False, np.nan, True, True, False], object), [1, 0, None, 1, 1, 0]),
    ],
)
def test_numeric_storage_types_equal_float64(column, expected_values):
    y = np.arange(6.0) ** 2
    table = pd.DataFrame({"a": column, "b": np.arange(6) % 2})
    model = riata.Ridge().fit(table, y)
    expected = riata.Ridge().fit(table.assign(a=np.array(expected_values, float)), y)
    assert model.feature_names_ == ["a", "a=(missing)", "b"]
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.intercept_, expected.intercept_)


@pytest.mark.parametrize(
    ("column", "expected_names"),
    [
        (pd.cut([1, 2, 3, 4, 5, 6], [0, 3, 6]), ["a=(3, 6]"]),
        (pd.array([1, "b", "c", "b", None, "c"], object), ["a=1", "a=b", "a=c", "a=(missing)"]),
        (["02134", "10001"] * 3, ["a=10001"]),
        (pd.Categorical([1.0, 2.0, 2.5] * 2), ["a=1", "a=2", "a=2.5"]),
    ],
)
def test_level_names_of_categorical_storage_types(column, expected_names):
    model = riata.Ridge().fit(pd.DataFrame({"a": column}), np.arange(6))
    assert model.feature_names_ == expected_names


def test_new_rows_are_converted_to_the_training_types():
    table, y = simulate_frame()
    model = riata.Ridge().fit(table.astype({"visits": "category"}), y)
    converted = table.astype({"visits": float, "joined": str, "smokes": int, "plan": str})
    assert_allclose(model.predict(converted), model.predict(table))
    with raises_data_error(column="age", row=0, match="'old'"):
        model.predict(table.assign(age="old"))
    with raises_data_error(column="joined", match="date"):
        model.predict(table.assign(joined=3))
    with raises_data_error(argument="X", match="needs a data frame"):
        model.predict(np.ones((2, 7)))


@pytest.mark.parametrize("library", FRAME_CONVERTERS)
def test_new_rows_are_matched_by_column_name(library):
    convert = FRAME_CONVERTERS[library]
    table, y = simulate_frame()
    model = riata.Ridge().fit(table, y)
    expected = model.predict(table)
    reordered = table.iloc[:, ::-1].assign(extra="text")
    assert_array_equal(model.predict(convert(reordered)), expected)
    for row in (0, 3, 8, int(table["town"].isna().argmax())):
        single_row = convert(reordered.iloc[[row]].reset_index(drop=True))
        assert_allclose(model.predict(single_row), expected[[row]])
    with raises_with_fields(MissingColumnError, column="town", match="Did you mean 'Town'"):
        model.predict(convert(table.rename(columns={"town": "Town"})))


def test_integer_column_labels_are_matched_by_label():
    X, y = simulate_data()
    model = riata.Lasso(0.1).fit(pd.DataFrame(X), y)
    assert_allclose(model.predict(pd.DataFrame(X).iloc[:, ::-1]), model.predict(X))


def test_sparse_frame_equals_sparse_matrix():
    X, y = simulate_data("sparse wide")
    table = pd.DataFrame(X.toarray()).add_prefix("w").astype(pd.SparseDtype(float, 0.0))
    assert scipy.sparse.issparse(read_frame(table).numeric_values)
    model = riata.LassoCV(alphas=10).fit(table, y)
    expected = riata.LassoCV(alphas=10).fit(X, y)
    assert_allclose(model.predict(table.iloc[:, ::-1]), expected.predict(X))


def test_single_block_frame_is_not_copied():
    table = pd.DataFrame(simulate_data()[0])
    assert np.shares_memory(read_frame(table).numeric_values, table.to_numpy())


def test_take_rows_selects_numeric_and_categorical_values():
    table, _ = simulate_frame()
    rows = np.array([8, 3, 3])
    subset = read_frame(table).take_rows(rows)
    assert subset.shape == (3, 7)
    assert_array_equal(subset.numeric_values[:, subset.numeric_indices["age"]], table["age"][rows])
    assert subset.categories["town"].get_label(1) == "Deal"


def test_invalid_frames_are_rejected():
    table = pd.DataFrame({"a": [1.0, np.nan, 3.0], "b": [1.0, 2.0, np.inf]})
    with raises_with_fields(NonFiniteValueError, argument="X", row=2, column="b"):
        read_frame(table)
    with raises_with_fields(DuplicateNameError, column="a"):
        read_frame(table[["a", "a"]])
    for empty in table[[]], table.iloc[:0]:
        with raises_with_fields(ShapeError, argument="X"):
            read_frame(empty)


def test_arrays_require_no_frame_library():
    script = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "polars", "pyarrow"]))
import numpy as np, riata
X = np.random.default_rng(0).random((30, 2))
assert "x0" in str(riata.Lasso(0.01, degree=2).fit(X, X[:, 0]).summary())
"""
    run_python(script)
