"""The warnings about new rows: missing values, and values outside the training range."""

import pickle
import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import riata
from riata.preprocessing import MAX_ARRAY_SIZE_FOR_RANGES
from riata.preprocessing.data_checks import MAX_WARNING_COUNT, MISSING_SAMPLE_SIZE
from tests.preprocessing.reference import FRAME_CONVERTERS
from tests.support.command_line import run_command
from tests.support.datasets import ALL_FAMILIES, get_estimator_factory, simulate_target

ROW_COUNT = 200
DATA_WARNINGS = (riata.MissingValuesWarning, riata.ExtrapolationWarning)


def simulate_table(row_count=ROW_COUNT, seed=0):
    """Return a table and its signal. `income` is missing in a tenth of the rows."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "area": rng.uniform(50, 150, row_count),
            "income": np.where(np.arange(row_count) % 10, rng.normal(size=row_count), np.nan),
            "town": rng.choice(["Ayr", "Bath", None], row_count, p=[0.5, 0.45, 0.05]),
            "noise": rng.normal(size=row_count),
        }
    )
    signal = (table["area"] - 100) / 30 + table["income"].fillna(0) + (table["town"] == "Ayr")
    return table, signal.to_numpy(float)


@pytest.fixture(scope="module")
def table():
    return simulate_table()[0]


@pytest.fixture(scope="module")
def model():
    return riata.Lasso(0.01, penalty_factor={"noise": np.inf}).fit(*simulate_table())


def collect_warnings(function, *arguments, **keywords):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*arguments, **keywords)
    return [item.message for item in caught if isinstance(item.message, DATA_WARNINGS)]


def replace_values(table, column, rows, value):
    table = table.copy()
    table.loc[rows, column] = value
    return table


def test_rows_like_the_training_rows_give_no_warning(model):
    table, _ = simulate_table(3 * MISSING_SAMPLE_SIZE, seed=1)
    for rows in table, table.head(1), table.head(3), table.iloc[[0, 10]]:
        assert collect_warnings(model.predict, rows) == []


@pytest.mark.parametrize("library", FRAME_CONVERTERS)
@pytest.mark.parametrize(("column", "fraction"), [("area", 0), ("income", 0.1), ("town", 0.05)])
@pytest.mark.parametrize("row_count", [20, 3 * MISSING_SAMPLE_SIZE])
def test_far_more_missing_values_give_a_warning(library, column, fraction, row_count, model):
    table, _ = simulate_table(row_count, seed=1)
    table = replace_values(table, column, table.index % 4 > 0, None)
    [warning] = collect_warnings(model.predict, FRAME_CONVERTERS[library](table))
    assert type(warning) is riata.MissingValuesWarning
    assert (warning.column, warning.count) == (column, table[column].isna().sum())
    assert warning.row_count == row_count
    assert warning.training_fraction == pytest.approx(fraction, abs=0.03)


def test_single_row_warns_only_of_a_column_that_was_never_missing(model, table):
    [warning] = collect_warnings(model.predict, table.head(1).assign(area=np.nan, town=None))
    assert warning.column == "area"


@pytest.mark.parametrize("value", [np.nan, 1e9])
def test_column_without_effect_gives_no_warning(value, model, table):
    assert collect_warnings(model.predict, table.assign(noise=value)) == []


@pytest.mark.parametrize("family", ALL_FAMILIES)
@pytest.mark.parametrize("value", [-2000.0, 2000.0])
def test_far_value_gives_a_warning(family, value):
    table, signal = simulate_table()
    y = simulate_target(signal, family, np.random.default_rng(0))
    model = get_estimator_factory(family)(alpha=0.01).fit(table, y)
    assert collect_warnings(model.predict, table) == []
    [warning] = collect_warnings(model.predict, replace_values(table, "area", [7, 9], value))
    assert (warning.column, warning.row, warning.value, warning.count) == ("area", 7, value, 2)
    assert warning.training_range == (table["area"].min(), table["area"].max())
    assert vars(pickle.loads(pickle.dumps(warning))) == vars(warning)


@pytest.mark.parametrize(
    "options", [{"degree": 2}, {"fit_intercept": False}, {"standardize": False}]
)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_range_and_means_describe_the_rows_of_positive_weight(options, family, is_streamed):
    table, signal = simulate_table()
    table = replace_values(table, "area", [3], 200.0)
    weight = np.where(table.index == 3, 0.0, 1.0 + table.index % 2)
    X = dd.from_pandas(table, npartitions=3) if is_streamed else table
    model = riata.GLM(0.01, family=family, **options).fit(X, np.exp(signal / 3), weight)
    [warning] = collect_warnings(model.predict, replace_values(table, "area", [5], 1e5))
    area = table["area"][weight > 0]
    assert (warning.row, warning.training_range) == (5, (area.min(), area.max()))
    area_mean = model.fitted_model_.training.feature_mean[0]
    assert_allclose(area_mean, np.average(table["area"], weights=weight))


def test_date_is_shown_as_a_date():
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=31)})
    model = riata.Ridge().fit(table, np.arange(31))
    with pytest.warns(riata.ExtrapolationWarning, match="1970-01-01.*2020-01-01 to 2020-01-31"):
        model.predict(pd.DataFrame({"day": pd.to_datetime([0])}))


@pytest.mark.parametrize("row_count", [100, MAX_ARRAY_SIZE_FOR_RANGES])
@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
@pytest.mark.parametrize("target_count", [1, 2])
def test_array_columns_are_checked(row_count, convert, target_count):
    X = np.random.default_rng(0).normal(1e6, size=(row_count, 3))
    model = riata.Ridge().fit(convert(X), X[:, 1 : 1 + target_count].squeeze())
    assert collect_warnings(model.predict, X) == []
    low, high = X[:, 1].min(), X[:, 1].max()
    X[4, 1] += 1000
    [warning] = collect_warnings(model.predict, X)
    assert (warning.column, warning.row) == (1, 4)
    assert warning.training_range[0] <= low < high <= warning.training_range[1]
    assert collect_warnings(model.predict, scipy.sparse.csr_array(X)) == []


def test_number_of_warnings_is_limited():
    X = np.random.default_rng(0).normal(size=(50, 2 * MAX_WARNING_COUNT))
    model = riata.Ridge().fit(X, X.sum(axis=1))
    assert len(collect_warnings(model.predict, X + 1000)) == MAX_WARNING_COUNT


def test_path_and_loaded_model_are_checked(model, table, tmp_path):
    model.save(tmp_path / "model.json")
    rows = replace_values(table, "area", [7], 1e5).assign(income=np.nan)
    expected = list(map(vars, collect_warnings(model.predict, rows)))
    assert [fields["column"] for fields in expected] == ["income", "area"]
    for other in riata.path(*simulate_table(), alphas=5), riata.load(tmp_path / "model.json"):
        assert list(map(vars, collect_warnings(other.predict, rows))) == expected


def test_dask_prediction_names_the_partition(model, table):
    rows = dd.from_pandas(replace_values(table, "area", [107], 1e5), npartitions=2)
    [warning] = collect_warnings(model.predict(rows).compute)
    assert (warning.source, warning.row) == ("partition 1", 7)


def test_refits_and_scores_give_no_warning():
    table, signal = simulate_table()
    table = replace_values(table, "area", [7], 1e5)

    def score_predictions(estimator, X, y):
        return -np.median(abs(estimator.predict(X.copy()) - y))

    model = riata.RidgeCV(alphas=3, cv=3, scoring=score_predictions)
    assert collect_warnings(model.fit, table, signal) == []
    assert collect_warnings(model.score, table.assign(area=np.nan), signal) == []
    assert collect_warnings(riata.diagnose, riata.Ridge(), table, signal) == []


@pytest.mark.parametrize("option", ["", "--stream"])
def test_command_warns_once_with_the_row_of_the_file(option, model, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.json")
    table.to_csv("first.csv", index=False)
    rows = replace_values(table, "area", [7], 1e5).assign(income=np.nan)
    rows.to_csv("second.csv", index=False)
    rows.to_csv("third.csv", index=False)
    result = run_command(f"predict model.json first.csv second.csv third.csv {option}")
    missing, outliers = (line for line in result.stderr.splitlines() if line.startswith("Warning"))
    assert "'income' is missing in 420 of 600 rows" in missing
    assert "'area' is 100000 in row 9 of second.csv" in outliers
    assert "1 later row" in outliers
