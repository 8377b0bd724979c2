"""Column statistics, and their merge."""

from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import riata
from riata.preprocessing.frame import read_features, read_frame
from riata.preprocessing.statistics import (
    MAX_LABEL_COUNT,
    MAX_SCAN_ROW_COUNT,
    ColumnRanges,
    ColumnStatistics,
    scan_features,
)
from tests.support.assertions import raises_data_error
from tests.support.datasets import simulate_frame


def compute_statistics(table, weight=None):
    weight = np.ones(len(table)) if weight is None else weight
    return ColumnStatistics.from_frame(read_frame(table), weight)


def get_level_weights(levels):
    pairs = zip(levels.labels, levels.weights, strict=True)
    return {label: weight for label, weight in pairs if weight}


def test_statistics_ignore_missing_values_and_rows_of_zero_weight():
    table = pd.DataFrame({"a": [1, np.nan, 4, np.nan, 100], "b": ["u", "v", None, "u", "w"]})
    statistics = compute_statistics(table, np.array([2.0, 1, 1, 0, 0]))
    assert_array_equal(statistics.means, [2])
    assert_array_equal(statistics.observed_weights, [3])
    assert_array_equal(statistics.missing_counts, [1])
    assert get_level_weights(statistics.levels["b"]) == {"u": 2, "v": 1, None: 1}
    assert statistics.levels["b"].distinct_count == 2
    assert statistics.levels["b"].value_count == 2


@pytest.mark.parametrize("boundaries", [[75], [1, 2, 8, 9, 100], range(10, 150, 10)])
def test_merged_statistics_equal_those_of_all_rows(boundaries):
    table, _ = simulate_frame()
    weight = np.arange(len(table)) % 3 * 0.7
    frame = read_frame(table)
    batches = np.split(np.arange(len(table)), boundaries)
    merged = reduce(
        add, [ColumnStatistics.from_frame(frame.take_rows(rows), weight[rows]) for rows in batches]
    )
    expected = ColumnStatistics.from_frame(frame, weight)
    assert_allclose(merged.means, expected.means, rtol=1e-13)
    assert_allclose(merged.observed_weights, expected.observed_weights, rtol=1e-13)
    assert_array_equal(merged.missing_counts, expected.missing_counts)
    for name, levels in expected.levels.items():
        assert get_level_weights(merged.levels[name]) == pytest.approx(get_level_weights(levels))
        assert merged.levels[name].value_count == levels.value_count


def test_mean_of_a_constant_column_is_exact_after_a_merge():
    table = pd.DataFrame({"a": [0.1, np.nan, 0.1, 0.1] * 5, "b": 0.1})
    statistics = compute_statistics(table, np.linspace(0.3, 2, len(table)))
    assert_array_equal((statistics + compute_statistics(table)).means, [0.1, 0.1])


def test_constant_column_with_missing_values_gets_no_coefficient():
    table, y = simulate_frame()
    model = riata.Ridge().fit(pd.DataFrame({"a": table["income"] * 0 + 0.1}), y)
    assert model.coef_[0] == 0
    assert model.coef_[1] != 0


def test_distinct_count_is_estimated_beyond_the_label_limit():
    batches = [
        compute_statistics(pd.DataFrame({"id": [f"k{start + i}" for i in range(MAX_LABEL_COUNT)]}))
        for start in (0, MAX_LABEL_COUNT, 2 * MAX_LABEL_COUNT)
    ]
    merged = reduce(add, batches)
    assert merged.levels["id"].labels == []
    assert merged.levels["id"].distinct_count == pytest.approx(3 * MAX_LABEL_COUNT, rel=0.04)
    assert merged.is_identifier("id")
    repeated = merged + merged
    assert repeated.levels["id"].distinct_count == merged.levels["id"].distinct_count
    assert not repeated.is_identifier("id")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (list("abcdefghij"), True),
        (list("abcdefghi"), False),
        ([*"abcdefghij", None, None, None], True),
        (list("abcdefghijaa"), False),
        (pd.Categorical(list("abcdefghij")), False),
    ],
)
def test_identifier_rule(column, expected):
    assert compute_statistics(pd.DataFrame({"a": column})).is_identifier("a") is expected


def test_expanded_columns_are_complete():
    statistics = compute_statistics(pd.DataFrame({"b": [1, np.nan, 3]}))
    column_types = {"a": "number", "id": "text", "b": "number", "c": "date"}
    expanded = statistics.expand_columns(column_types, np.array([10.0, 20.0, 30.0]))
    assert expanded.numeric_names == ("a", "b", "c")
    assert_array_equal(expanded.means, [10, 2, 30])
    assert expanded.find_incomplete_columns() == {"b"}
    assert expanded.is_identifier("id")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_ranges_omit_rows_of_zero_weight(order, dtype):
    rng = np.random.default_rng(0)
    row_count = 3 * MAX_SCAN_ROW_COUNT + 1
    matrix = np.array(1e6 * rng.normal(size=(row_count, 20)), dtype, order=order)
    weight = rng.integers(0, 2, row_count).astype(float)
    weight[:MAX_SCAN_ROW_COUNT] = 0
    ranges = ColumnRanges.from_features(matrix, weight)
    assert ranges.minimum.tolist() == matrix[weight > 0].min(axis=0).tolist()
    assert ranges.maximum.tolist() == matrix[weight > 0].max(axis=0).tolist()


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_scan_finds_an_invalid_value_in_a_row_of_zero_weight(value):
    frame = read_features(pd.DataFrame({"a": [1.0, value, 2.0]}), 1, validate_values=False)
    weight = np.array([1.0, 0.0, 1.0])
    if np.isnan(value):
        assert scan_features(frame, weight)[0].has_missing_values
    else:
        with raises_data_error(row=1, column="a"):
            scan_features(frame, weight)
