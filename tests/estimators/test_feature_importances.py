"""`feature_importances_`, and scikit-learn's feature selectors on tables."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import RFE, RFECV, SelectFromModel
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

import riata
from tests.support.assertions import raises_parameter_error
from tests.support.datasets import get_estimator_factory, simulate_target

RELEVANT_COLUMNS = ["city", "income", "age"]
GETTER = {"importance_getter": "feature_importances_"}


def simulate_table(row_count=300):
    """Return a table with text, missing values and unequal units, and its latent score."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "color": rng.choice(list("rgbyk"), row_count),
            "noise": rng.normal(0, 1e-6, row_count),
            "city": rng.choice(list("abc"), row_count),
            "income": rng.normal(5e6, 1e6, row_count),
            "age": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(40, 10, row_count)),
        }
    )
    score = 2 * (table.income / 1e6 - 5) + 3 * (table.city == "b") + table.age.fillna(40) / 10 - 5
    return table, score.to_numpy() + rng.normal(0, 0.3, row_count)


def test_importance_is_the_standard_deviation_of_the_effect_of_a_column():
    table, y = simulate_table()
    model = riata.Ridge().fit(table, y)
    constant = table.iloc[[0] * len(table)].reset_index(drop=True)
    deviations = [model.predict(constant.assign(**{name: table[name]})).std() for name in table]
    assert_allclose(model.feature_importances_, deviations / np.sum(deviations))


def test_importances_ignore_units_and_survive_a_model_file(family, tmp_path):
    table, score = simulate_table()
    y = simulate_target(score / 2, family, np.random.default_rng(1))
    model = get_estimator_factory(family)(alpha=0.01)
    expected = model.fit(table, y).feature_importances_
    assert set(table.columns[np.argsort(expected)[-3:]]) == set(RELEVANT_COLUMNS)
    model.fit(table.assign(income=table.income / 1e9 + 7, noise=table.noise * 1e8), y)
    assert_allclose(model.feature_importances_, expected, atol=1e-4)
    model.save(tmp_path / "model.json")
    loaded = riata.load(tmp_path / "model.json")
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize("shift", [0, 100])
def test_polynomial_importances_equal_the_total_effects_of_uniform_columns(shift):
    X = np.random.default_rng(0).uniform(-1, 1, (20_000, 4))
    y = X[:, 0] ** 2 + X[:, 1] * X[:, 2] + X[:, 2]
    model = riata.Ridge(0, degree=2).fit(X * [1, 10, 0.1, 1] + shift, y)
    expected = np.sqrt([4 / 45, 1 / 9, 1 / 9 + 1 / 3, 0])
    assert_allclose(model.feature_importances_, expected / expected.sum(), atol=0.01)


def test_importances_combine_targets_and_are_zero_for_unused_columns():
    table, y = simulate_table()
    table["name"] = [f"row {index}" for index in range(len(table))]
    targets = np.column_stack([y, table.noise * 1e6])
    with pytest.warns(riata.IdentifierColumnWarning):
        importances = riata.Lasso(0.2).fit(table, targets).feature_importances_
    assert (importances > 0).tolist() == [False, True, True, True, True, False]
    assert riata.Lasso(np.inf).fit(np.eye(3), [1, 2, 3]).feature_importances_.tolist() == [0, 0, 0]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "selector",
    [
        SelectFromModel(riata.Lasso(0.1), **GETTER),
        SelectFromModel(riata.Ridge(degree=2), threshold=0.1, **GETTER),
        RFE(riata.Ridge(), n_features_to_select=3, **GETTER),
        RFECV(riata.Lasso(0.1), cv=3, **GETTER),
    ],
)
def test_selector_keeps_the_relevant_columns(selector, convert):
    table, y = simulate_table()
    table = convert(table)
    assert selector.fit(table, y).get_feature_names_out().tolist() == RELEVANT_COLUMNS
    assert selector.transform(table).shape == (len(y), 3)


def test_selector_passes_text_and_missing_values_through_a_pipeline():
    table, y = simulate_table()
    selector = SelectFromModel(riata.Lasso(0.1), **GETTER).set_output(transform="pandas")
    assert make_pipeline(selector, riata.Ridge()).fit(table, y).score(table, y) > 0.95
    eliminator = RFE(riata.Ridge(), n_features_to_select=3, **GETTER).fit(table, y)
    assert eliminator.score(table, y) > 0.95
    assert not get_tags(riata.Ridge()).input_tags.allow_nan


@pytest.mark.parametrize("selector_class", [SelectFromModel, RFE, RFECV])
@pytest.mark.parametrize("estimator_class", [riata.Ridge, riata.LogisticRegression])
@pytest.mark.parametrize(
    ("columns", "degree"), [(["city", "noise"], 1), (["age", "noise"], 1), (["income", "noise"], 2)]
)
def test_selector_rejects_coefficients_that_are_not_one_per_column(
    selector_class, estimator_class, columns, degree
):
    table, y = simulate_table()
    with raises_parameter_error("importance_getter"):
        selector_class(estimator_class(degree=degree)).fit(table[columns], y > 0).get_support()


def test_selector_accepts_one_coefficient_for_a_column_with_two_levels():
    table, y = simulate_table()
    table = table[["city", "income"]].assign(city=np.where(table.city == "b", "b", "other"))
    assert SelectFromModel(riata.Ridge()).fit(table, y).get_support().tolist() == [True, False]
