"""Cox regression: coefficients, survival curves, concordance and fold scores."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, KFold

import riata
from tests.support.assertions import raises_data_error, raises_parameter_error
from tests.support.datasets import replace_value, simulate_data, simulate_frame
from tests.support.marks import ignore_grid_boundary, ignore_unseen_levels
from tests.support.reference import compute_cox_loss

X, Y = simulate_data("tall", "cox")
TIME, EVENT = Y.T
STRATA = np.array(["north", "south", "west"])[np.arange(len(X)) % 3]
IS_SAME_STRATUM = np.equal.outer(STRATA, STRATA)
OFFSET, WEIGHTS = np.random.default_rng(0).uniform(0.2, 2, (2, len(X)))


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_coefficients_match_statsmodels(ties):
    model = riata.CoxRegression(0, ties=ties).fit(X, Y, offset=OFFSET, strata=STRATA)
    reference = sm.PHReg(TIME, X, EVENT, strata=STRATA, offset=OFFSET, ties=ties).fit(tol=1e-12)
    assert_allclose(model.coef_, reference.params, atol=1e-7)


def test_survival_curves_use_the_breslow_estimator():
    model = riata.CoxRegression(0.05, ties="breslow").fit(X, Y, WEIGHTS, OFFSET, STRATA)
    risk = np.exp(X @ model.coef_ + OFFSET)
    is_at_risk = IS_SAME_STRATUM & np.less_equal.outer(TIME, TIME)
    hazard_increments = WEIGHTS * EVENT / (is_at_risk @ (WEIGHTS * risk))
    times = [0, 3, 7.5, 1000]
    cumulative_hazards = (IS_SAME_STRATUM * hazard_increments) @ (TIME[:, None] <= times)
    actual = model.predict_survival(X, times, OFFSET, STRATA)
    assert_allclose(actual, np.exp(-cumulative_hazards * risk[:, None]))
    assert model.predict_survival(X, None, OFFSET, STRATA).shape[1] == len(set(TIME[EVENT > 0]))


def test_concordance_counts_every_comparable_pair():
    model = riata.CoxRegression(0.05).fit(X, Y, strata=STRATA)
    rounded_X = X // 4  # produces tied risks
    risk = model.predict(rounded_X, strata=STRATA)
    survives_longer = np.less.outer(TIME, TIME) | (np.equal.outer(TIME, TIME) & (EVENT == 0))
    pair_weights = np.outer(WEIGHTS * EVENT, WEIGHTS) * (survives_longer & IS_SAME_STRATUM)
    expected = np.average(np.sign(risk[:, None] - risk) / 2 + 0.5, weights=pair_weights)
    assert model.score(rounded_X, Y, WEIGHTS, strata=STRATA) == pytest.approx(expected)


@pytest.mark.parametrize(
    "y",
    [pd.DataFrame({"t": TIME, "e": EVENT > 0}), np.rec.fromarrays([EVENT > 0, TIME])],
    ids=["frame", "structured array"],
)
def test_target_containers_give_the_same_coefficients(y):
    expected = riata.CoxRegression(0.1).fit(X, Y).coef_
    assert_array_equal(riata.CoxRegression(0.1).fit(X, y).coef_, expected)


def compute_total_deviances(path, X, y):
    """Return the Efron deviance, summed over the rows, at each alpha of `path`."""
    ones = np.ones(len(y))
    time, event = y.T
    _, tie_counts = np.unique(time[event > 0], return_counts=True)
    saturated_loss = sum(np.log(np.arange(1, count + 1)).sum() for count in tie_counts)
    losses = [compute_cox_loss(y, ones, ones, eta, "efron")[0] for eta in np.log(path.predict(X)).T]
    return 2 * (np.array(losses) - saturated_loss)


@ignore_grid_boundary
@ignore_unseen_levels
def test_fold_scores_are_the_full_minus_the_training_deviance():
    X, y = simulate_frame("cox")
    splitter = KFold(3)
    options = {"alphas": [0.1, 0.01], "l1_ratio": 0.5}
    expected = []
    for train, test in splitter.split(X):
        path = riata.path(X.iloc[train], y[train], "cox", **options)
        full_deviance = compute_total_deviances(path, X, y)
        train_deviance = compute_total_deviances(path, X.iloc[train], y[train])
        expected.append((full_deviance - train_deviance) / len(test))
    actual = riata.cv_path(X, y, "cox", cv=splitter, **options).fold_scores
    assert_allclose(actual, expected, rtol=1e-6)


@ignore_grid_boundary
def test_concordance_scoring_equals_a_grid_search():
    alphas = [0.3, 0.01]
    model = riata.CoxRegressionCV(alphas=alphas, cv=KFold(3), scoring="concordance").fit(X, Y)
    search = GridSearchCV(riata.CoxRegression(), {"alpha": alphas}, cv=KFold(3)).fit(X, Y)
    assert_allclose(model.cv_path_.mean_score, search.cv_results_["mean_test_score"], rtol=1e-6)


@pytest.mark.parametrize(
    ("y", "row", "detail"),
    [
        (TIME, None, "two columns"),
        (replace_value(Y, [3, 2]), 7, "event.*2"),
        (replace_value(Y, [-3, 1]), 7, "time"),
        (replace_value(Y, [np.nan, 1]), 7, "NaN"),
        (Y * [1, 0], None, "no event"),
    ],
    ids=["one column", "invalid event", "negative time", "NaN time", "no events"],
)
def test_invalid_target_is_rejected(y, row, detail):
    with raises_data_error(argument="y", row=row, match=detail):
        riata.cv_path(X, y, "cox")


def test_regression_scorer_is_rejected():
    with raises_parameter_error("scoring", match="concordance"):
        riata.cv_path(X, Y, "cox", scoring="r2")


def test_stratified_model_requires_known_strata_to_predict():
    model = riata.CoxRegression(0.1).fit(X, Y, strata=STRATA)
    with raises_parameter_error("strata"):
        model.predict(X)
    with raises_data_error(argument="strata", row=7, match="'east'"):
        model.predict_survival(X, strata=replace_value(STRATA, "east"))
