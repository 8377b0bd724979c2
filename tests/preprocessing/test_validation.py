"""Validation of arrays and per-row arguments."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from riata.preprocessing.validation import (
    NonFiniteValueError,
    NonNumericValueError,
    ShapeError,
    validate_finite_values,
    validate_float_vector,
    validate_matrix,
    validate_sample_weight,
)
from tests.support.assertions import raises_data_error, raises_with_fields


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, bool])
def test_numeric_array_is_not_copied(dtype):
    X = np.ones((4, 6), dtype)[:, ::2]
    assert validate_matrix(X) is X


@pytest.mark.parametrize("dtype", ["M8[s]", "M8[ns]", "m8[h]", "m8[us]"])
def test_temporal_array_is_converted_to_days(dtype):
    X = np.array([[0], [2], [19_000], ["NaT"]], object).astype(f"{dtype[:2]}[D]").astype(dtype)
    assert_array_equal(validate_matrix(X), [[0], [2], [19_000], [np.nan]])


def test_sparse_duplicates_are_summed_without_modifying_the_input():
    X = scipy.sparse.csr_array(([1, 2, 4], [1, 0, 1], [0, 3]), shape=(1, 2))
    matrix = validate_matrix(X)
    assert matrix.has_canonical_format
    assert_array_equal(matrix.toarray(), np.array([[2.0, 5.0]]), strict=True)
    assert_array_equal(X.indices, [1, 0, 1])


def test_text_in_an_array_is_located():
    with raises_with_fields(NonNumericValueError, argument="X", row=1, column=0):
        validate_matrix([[1, "2"], ["red", 4]])


@pytest.mark.parametrize("container", [np.asfortranarray, scipy.sparse.csc_array])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e200])
def test_first_non_finite_value_is_located_in_row_major_order(container, value):
    X = np.ones((4, 3))
    X[1, 2] = X[3, 0] = value
    with raises_with_fields(NonFiniteValueError, argument="X", row=1, column=2):
        validate_finite_values(container(X))
    with raises_with_fields(NonFiniteValueError, row=1, column="c"):
        validate_finite_values(container(X), ["a", "b", "c"])


@pytest.mark.parametrize(
    ("values", "error_class", "row"),
    [
        ([1, np.nan, 3], NonFiniteValueError, 1),
        (np.ma.masked_equal([1, 2, 3], 3), NonFiniteValueError, 2),
        ([1, "many", 3], NonNumericValueError, 1),
        ([1j, 2, 3], NonNumericValueError, None),
        ([1, 2], ShapeError, None),
        ([[1], [2], [3]], ShapeError, None),
    ],
)
def test_invalid_vectors_are_rejected(values, error_class, row):
    with raises_with_fields(error_class, argument="offset", row=row):
        validate_float_vector(values, "offset", 3)


def test_column_vector_y_is_flattened_with_a_warning():
    with pytest.warns(DataConversionWarning):
        assert_array_equal(validate_float_vector([[1], [2]], "y", 2), [1, 2])


def test_sample_weight_is_broadcast_and_validated():
    assert_array_equal(validate_sample_weight(None, 2), [1, 1])
    assert_array_equal(validate_sample_weight(3, 2), [3, 3])
    assert_array_equal(validate_sample_weight(0, 2, allow_all_zero=True), [0, 0])
    with raises_data_error(argument="sample_weight", row=None):
        validate_sample_weight(0, 2)
    with raises_data_error(argument="sample_weight", row=1):
        validate_sample_weight([1, -1], 2)
