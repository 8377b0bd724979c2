"""Numeric identifiers and the order of levels: in memory, streamed and on the command line."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import riata
from riata.preprocessing.frame import read_frame
from riata.preprocessing.statistics import SKETCH_SIZE, ColumnStatistics, has_identifier_name
from tests.support.assertions import raises_data_error
from tests.support.command_line import run_command, run_fit, run_predict

ROW_COUNT = 60
CONVERTERS = {
    "pandas": pd.DataFrame,
    "polars": pl.from_pandas,
    "pyarrow": pa.table,
    "dask": lambda table: dd.from_pandas(table, npartitions=3),
}
IDENTIFIER_NAMES = [
    *("id", "ID", "Id", "customer_id", "customerID", "customerid", "id_client", "PassengerId"),
    *("RowNumber", "row", "rownames", "row.names", "Unnamed: 0", "Unnamed: 0.1", "", "...1", "#"),
    *("index", "level_0", "__index_level_0__", "key", "order_key", "no.", "No", "Serial No."),
    *("InvoiceNo", "account number", "PID", "SEQN", "Subject", "ID#", "id2", "Kunden-Nr."),
]
QUANTITY_NAMES = [
    *("paid", "acid", "valid", "grid", "idle", "video", "monkey", "casino", "width", "level"),
    *("price_index", "number", "number_of_rooms", "no_of_children", "atomic_number", "orders"),
    *("year", "yearID", "time_index", "date_key", "week_no", "2019", "x1", "%", "name"),
]


@pytest.fixture
def table():
    """`id` numbers rows that are sorted by class, and the other columns are noise."""
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(size=ROW_COUNT), "id": np.arange(ROW_COUNT) + 1}
    return pd.DataFrame(columns | {"b": rng.normal(size=ROW_COUNT)})


@pytest.fixture
def y():
    return np.repeat([0, 1], ROW_COUNT // 2)


def test_identifier_names():
    assert [name for name in IDENTIFIER_NAMES if not has_identifier_name(name)] == []
    assert list(filter(has_identifier_name, QUANTITY_NAMES)) == []


@pytest.mark.parametrize("library", CONVERTERS)
@pytest.mark.parametrize(
    "model",
    [riata.RidgeCV(alphas=5, cv=3), riata.LogisticRegressionCV(alphas=5, cv=3, degree=2)],
    ids=["linear", "logistic"],
)
def test_row_number_gives_the_model_without_it(library, model, table, y):
    features = table.drop(columns="id")
    expected = model.fit(features, y).fitted_model_
    with pytest.warns(riata.IdentifierColumnWarning) as caught:
        model.fit(CONVERTERS[library](table), y)
    assert [item.message.columns for item in caught] == [["id"]]
    assert_allclose(model.cv_path_.fold_scores, expected.cv_path.fold_scores, rtol=1e-4)
    assert_allclose(model.coef_.ravel(), expected.coef, atol=1e-6)
    assert_allclose(model.predict(table), model.predict(features))
    assert_allclose(model.predict(table.to_numpy()), model.predict(features))


@pytest.mark.parametrize("library", ["pandas", "dask"])
@pytest.mark.parametrize(
    "options",
    [
        {"penalty_factor": {"id": 1}},
        {"penalty_factor": {1: 1}},
        {"penalty_factor": pd.Series({"id": 1})},
        {"bounds": {"id": (0, None)}},
        {"feature_groups": {"id": 0, "a": 0}},
    ],
)
def test_option_that_names_the_column_keeps_it(library, options, table, y):
    model = riata.Lasso(0.01, **options).fit(CONVERTERS[library](table), y)
    assert model.feature_names_ == ["a", "id", "b"]


@pytest.mark.parametrize("library", ["pandas", "dask"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", np.arange(ROW_COUNT) + 1950),
        ("rownames", np.arange(ROW_COUNT) + 1950),
        ("id", np.arange(ROW_COUNT) % 20),  # distinct within each partition
        ("id", np.append(np.arange(ROW_COUNT - 1), 0.5)),
    ],
)
def test_other_integers_stay(library, name, values, table, y):
    X = CONVERTERS[library](table[["a"]].assign(**{name: values}))
    assert riata.Ridge().fit(X, y).feature_names_ == ["a", name]


def test_decision_on_all_rows_holds_in_each_fold(table, y):
    """Ten rows are enough for an identifier, but the training rows of a fold are not."""
    rows = np.arange(0, ROW_COUNT, 6)
    options = {"alphas": 5, "l1_ratio": 0, "cv": 5}
    with pytest.warns(riata.IdentifierColumnWarning):
        result = riata.cv_path(table.iloc[rows], y[rows], **options)
    expected = riata.cv_path(table.iloc[rows][["a", "b"]], y[rows], **options)
    assert_allclose(result.fold_scores, expected.fold_scores)


@pytest.mark.parametrize(("distinct_fraction", "expected"), [(1.0, ["id"]), (0.8, [])])
def test_merged_sketches_decide_as_all_rows_do(distinct_fraction, expected):
    row_count = 4 * SKETCH_SIZE
    frame = read_frame(pa.table({"id": np.arange(row_count) % int(distinct_fraction * row_count)}))
    is_early = np.arange(row_count) < row_count // 3
    early, late, whole = (
        ColumnStatistics.from_frame(frame, weight.astype(float), include_integers=True)
        for weight in (is_early, ~is_early, np.ones(row_count))
    )
    assert (early + late).find_numeric_identifiers() == whole.find_numeric_identifiers() == expected


def test_only_an_identifier_is_an_error(table, y):
    with raises_data_error(argument="X"):
        riata.Ridge().fit(table[["id"]], y)


@pytest.mark.parametrize("source", ["train.csv", "train.parquet --stream"])
def test_command_line_excludes_the_identifier(source, table, y, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.assign(y=y).to_csv("train.csv", index=False)
    table.assign(y=y).to_parquet("train.parquet")
    table[["a", "b"]].to_csv("new.csv", index=False)
    options = "--target y --family gaussian --alpha 0.01"
    for extra in "", "--feature-groups columns":
        assert run_fit(f"{options} {extra} --out model.json", source)["left_out"] == ["id"]
    assert len(run_predict("model.json new.csv")) == ROW_COUNT
    assert "--keep" in run_command(f"fit {source} {options}").stderr
    for extra in "--keep id", "--categorical id":
        assert run_fit(f"{options} {extra}", source)["left_out"] == []


@pytest.mark.parametrize("library", CONVERTERS)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_declared_level_order_is_kept(library, family, y):
    arm = pd.Categorical(np.where(y, "drug", "placebo"), ["placebo", "unused", "drug"])
    dose = pd.Categorical(np.tile(["low", "mid", "high"], 20), ["low", "mid", "high"], ordered=True)
    if library == "pyarrow":  # Only an ordered dictionary declares its order.
        arm = arm.as_ordered()
    X = CONVERTERS[library](pd.DataFrame({"arm": arm, "dose": dose}))
    if library == "polars":
        X = X.cast({"arm": pl.Enum(arm.categories), "dose": pl.Enum(dose.categories)})
    target = 1 + y + np.arange(ROW_COUNT) % 2
    # A fold with the term arm=placebo would not find the name in bounds.
    model = riata.GLMCV(family=family, alphas=5, cv=3, bounds={"arm=drug": (0, 0.1)})
    assert model.fit(X, target).feature_names_ == ["arm=drug", "dose=low", "dose=mid", "dose=high"]
    assert model.coef_[0] == pytest.approx(0.1)
    indicators = pd.get_dummies(pd.DataFrame({"arm": arm, "dose": dose}), prefix_sep="=")
    fold_scores = model.cv_path_.fold_scores
    expected = model.fit(indicators[model.feature_names_], target).cv_path_.fold_scores
    assert_allclose(fold_scores, expected, rtol=1e-4)


def test_numeric_levels_are_sorted_by_value():
    X = pa.table({"size": pa.array(["10", "2", None, "-1"]).dictionary_encode()})
    names = riata.Ridge().fit(X, [1, 2, 3, 4]).feature_names_
    assert names == ["size=-1", "size=2", "size=10", "size=(missing)"]
