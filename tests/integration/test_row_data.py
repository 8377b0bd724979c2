"""y, weights, offsets, groups and strata take one conversion and one alignment rule."""

from datetime import timedelta

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score, train_test_split

import riata
from riata.families import EVENT_COLUMN, InvalidTargetError
from riata.preprocessing.target import infer_family
from riata.preprocessing.validation import (
    AlignmentError,
    NonFiniteValueError,
    validate_float_vector,
    validate_vector,
)
from tests.support.assertions import raises_with_fields

ROW_COUNT = 60
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
DAYS = pd.Series(RNG.integers(1, 30, ROW_COUNT))
EVENTS = RNG.random(ROW_COUNT) < 0.7
CODES = np.arange(ROW_COUNT) % 3
DATES = pd.Series(pd.to_datetime(["1970-01-02", "1970-01-04", "1970-01-02"]))
DURATIONS = pd.Series(pd.to_timedelta([1, 3, 1], "D"))
CONTAINERS = frozendict(
    pandas=lambda series: series,
    index=pd.Index,
    objects=lambda series: series.astype(object),
    list=lambda series: series.tolist(),
    numpy=lambda series: series.to_numpy(),
    categorical=lambda series: series.astype("category"),
    arrow_backed=lambda series: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(series))),
    polars=pl.from_pandas,
    arrow=pa.array,
    dictionary=lambda series: pa.chunked_array([pa.array(series).dictionary_encode()]),
    dask=lambda series: dd.from_pandas(series, npartitions=2),
)
LABELS = frozendict(
    interval=pd.Series(pd.cut(CODES, [-1, 0, 1, 10])),
    date=pd.Series(pd.to_datetime(CODES, unit="D")).dt.as_unit("ns"),
    zoned=pd.Series(pd.to_datetime(CODES, unit="D", utc=True)).dt.tz_convert("Asia/Tokyo"),
    period=pd.Series(pd.to_datetime(CODES, unit="D")).dt.to_period("D"),
    duration=pd.Series(pd.to_timedelta(CODES, "D")),
)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "values",
    [DURATIONS, DATES, DATES.dt.date, DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")],
    ids=["duration", "timestamp", "date", "zoned"],
)
def test_dates_and_durations_are_days(container, values):
    if container == "dask" and values.dtype == object:
        pytest.skip("Dask converts objects to text.")
    assert_allclose(validate_float_vector(CONTAINERS[container](values), "y", 3), [1, 3, 1])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (DATES.dt.to_period("D"), [1, 3, 1]),
        (DATES.dt.to_period("D").tolist(), [1, 3, 1]),
        (np.array([0, 1, 2], "datetime64[M]"), [0, 31, 59]),
        (np.array([12, 24, 6], "timedelta64[h]"), [0.5, 1, 0.25]),
        (np.array(list(DURATIONS.to_numpy("m8[ns]")), object), [1, 3, 1]),
    ],
)
def test_periods_and_numpy_units_are_days(values, expected):
    assert_allclose(validate_float_vector(values, "y", 3), expected)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("validate", [validate_vector, validate_float_vector])
@pytest.mark.parametrize(
    "dtype", ["float64", "Int64", "boolean", "str", "string", "m8[s]", "M8[s]"]
)
def test_missing_value_is_located(container, validate, dtype):
    values = pd.Series([1, 0, 1]).astype(dtype).mask(np.array([False, True, False]))
    with raises_with_fields(NonFiniteValueError, argument="y", row=1):
        validate(CONTAINERS[container](values), "y", 3)


def test_missing_group_is_located():
    groups = pd.Series(CODES, dtype="string").mask(X.index == 4)
    with raises_with_fields(NonFiniteValueError, argument="groups", row=4):
        riata.LassoCV().fit(X, DAYS, groups=groups)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_duration_target_and_scalar_offset(is_streamed):
    rows = dd.from_pandas(X, npartitions=2) if is_streamed else X
    expected = riata.Ridge().fit(X, DAYS - 2)
    model = riata.Ridge().fit(rows, pd.to_timedelta(DAYS, "D"), offset=timedelta(days=2))
    assert_allclose(np.asarray(model.predict(rows, offset=0)), expected.predict(X))
    assert model.score(rows, DAYS, offset=2) == pytest.approx(expected.score(X, DAYS - 2))


@pytest.mark.parametrize("argument", ["y", "sample_weight", "offset", "groups"])
def test_permuted_index_is_rejected(argument):
    arguments = {"y": DAYS, argument: DAYS[::-1]}
    with raises_with_fields(AlignmentError, argument=argument):
        riata.LassoCV().fit(X, **arguments)
    if argument != "y":
        with raises_with_fields(AlignmentError, argument=argument):
            riata.LassoCV().fit(X.to_numpy(), **arguments)


def test_permuted_index_is_rejected_after_the_fit():
    y = np.column_stack([DAYS, EVENTS])
    strata = pd.Series(CODES)
    model = riata.CoxRegression(0.01).fit(X, y, strata=strata)
    for method in model.predict, model.predict_survival:
        with raises_with_fields(AlignmentError, argument="strata"):
            method(X, strata=strata[::-1])
    with raises_with_fields(AlignmentError, argument="y"):
        model.score(X, pd.DataFrame(y)[::-1], strata=strata)


@pytest.mark.parametrize(
    ("X_index", "y_index"),
    [
        (CODES, CODES),
        (X.index, X.index + 30),
        (X.index, X.index.astype(str)),
        (pd.MultiIndex.from_arrays([CODES, CODES]), X.index),
    ],
)
def test_duplicate_and_different_labels_are_matched_by_position(X_index, y_index):
    model = riata.Ridge().fit(X.set_axis(X_index), DAYS.set_axis(y_index))
    assert_allclose(model.coef_, riata.Ridge().fit(X, DAYS).coef_)


def test_scikit_learn_splits_stay_aligned():
    X_train, _, y_train, _ = train_test_split(X, X["a"], random_state=0)
    assert_allclose(cross_val_score(riata.Lasso(0), X_train, y_train, cv=2), 1)


def test_target_columns_are_matched_by_name():
    model = riata.Lasso(0).fit(X, X)
    assert model.score(X, X[["b", "a"]]) == pytest.approx(1)


def test_categorical_dtype_means_classes():
    assert infer_family(pd.Series(CODES, dtype="category")).is_classification
    assert infer_family(pd.to_timedelta(DAYS, "D")).is_least_squares


@pytest.mark.parametrize("name", LABELS)
def test_intervals_and_dates_are_classes_and_strata(name, tmp_path):
    labels = LABELS[name]
    expected = riata.LogisticRegression().fit(X, CODES)
    for rows in dd.from_pandas(X, npartitions=2), X:
        riata.LogisticRegression().fit(rows, labels).save(tmp_path / "model.json")
        loaded = riata.load(tmp_path / "model.json")
        assert_array_equal(loaded.predict(X), np.asarray(labels)[expected.predict(X)])
        assert loaded.score(X, labels) == expected.score(X, CODES)

    y = np.column_stack([DAYS, EVENTS])
    riata.CoxRegression(0.01).fit(X, y, strata=labels).save(tmp_path / "model.json")
    assert_allclose(
        riata.load(tmp_path / "model.json").predict_survival(X, strata=labels.tolist()),
        riata.CoxRegression(0.01).fit(X, y, strata=CODES).predict_survival(X, strata=CODES),
    )


@pytest.mark.parametrize("class_count", [3, 4])
@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("class_weight", [None, {1: 2.0, 0: 1.0}, {0: 0}])
def test_class_without_weight_is_absent(class_count, is_streamed, class_weight):
    y = np.arange(ROW_COUNT) % class_count
    weight = np.where(y == 0, 0.0, 1.0)
    rows = dd.from_pandas(X, npartitions=2) if is_streamed else X
    model = riata.LogisticRegression(class_weight=class_weight, tol=1e-9)
    model.fit(rows, y, None if class_weight == {0: 0} else weight)
    remaining_weights = class_weight and {1: class_weight.get(1, 1)}
    expected = riata.LogisticRegression(class_weight=remaining_weights, tol=1e-9)
    expected.fit(X[y > 0], y[y > 0])
    assert_array_equal(model.classes_, expected.classes_)
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert model.score(rows, y, weight) == pytest.approx(expected.score(X[y > 0], y[y > 0]))


def test_class_weight_of_zero_excludes_rows_from_the_fold_scores():
    def search(rows, **options):
        folds = np.arange(ROW_COUNT)[rows] % 2
        cv = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in (0, 1)]
        return riata.LogisticRegressionCV(cv=cv, **options).fit(X[rows], CODES[rows]).cv_path_

    actual = search(slice(None), class_weight={0: 0})
    assert_allclose(actual.fold_scores, search(CODES > 0).fold_scores, rtol=1e-5)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_cox_durations_are_days(library):
    durations = pd.to_timedelta(DAYS, "D").to_numpy("m8[us]")
    expected = riata.CoxRegression(0.01).fit(X, np.column_stack([DAYS, EVENTS]))
    for y in library({"time": durations, "event": EVENTS}), np.column_stack([durations, EVENTS]):
        model = riata.CoxRegression(0.01).fit(X, y)
        assert_allclose(model.event_times_, expected.event_times_)
    for times in timedelta(7), [pd.Timedelta(days=7)], np.timedelta64(1, "W"):
        assert_allclose(model.predict_survival(X, times), expected.predict_survival(X, [7]))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e9])
def test_cox_times_that_differ_by_rounding_are_tied(unit):
    x = [[1], [0], [0], [1], [0], [1]]
    times = np.array([50.1 - 50, 70.2 - 70.1, 41.3 - 41.2, 0.5, 1, 2]) * unit
    exact_times = np.array([0.1, 0.1, 0.1, 0.5, 1, 2]) * unit
    y, exact_y = (np.column_stack([values, np.ones(6)]) for values in (times, exact_times))
    model = riata.CoxRegression(0).fit(x, y)
    expected = riata.CoxRegression(0).fit(x, exact_y)
    assert model.coef_ == pytest.approx([-0.6438], abs=5e-5)  # R's coxph
    assert model.score(x, y) == expected.score(x, exact_y)
    assert len(model.event_times_) == 4
    for fitted in model, expected:
        assert_allclose(
            fitted.predict_survival(x, times), expected.predict_survival(x, exact_times)
        )


@pytest.mark.parametrize("times", [1.7e9 + np.arange(ROW_COUNT), [*range(ROW_COUNT - 1), 1e12]])
def test_cox_times_stay_distinct_beside_a_large_origin_or_outlier(times):
    model = riata.CoxRegression(0.01).fit(X, np.column_stack([times, np.ones(ROW_COUNT)]))
    assert_array_equal(model.event_times_, times)


@pytest.mark.parametrize("status", [EVENTS + 1, np.where(EVENTS, "DECEASED", "LIVING")])
def test_cox_status_error_shows_the_comparison(status):
    with raises_with_fields(InvalidTargetError, column=EVENT_COLUMN, match="status == "):
        riata.CoxRegression().fit(X, pd.DataFrame({"time": DAYS, "status": status}))
