"""Fold scores equal those of a plain loop that fits a new model on each fold's training rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.metrics import get_scorer, mean_squared_error
from sklearn.model_selection import KFold

import riata
from riata.model_selection import search
from riata.solvers import solve_path
from tests.support.datasets import simulate_data
from tests.support.marks import ignore_grid_boundary, ignore_unseen_levels

pytestmark = ignore_grid_boundary


@pytest.fixture
def solutions(monkeypatch):
    """The solution of each problem that a search solves. No public result exposes them."""
    recorded_solutions = []

    def solve_and_record(*arguments):
        solution = solve_path(*arguments)
        recorded_solutions.append(solution)
        return solution

    monkeypatch.setattr(search, "solve_path", solve_and_record)
    return recorded_solutions


def count_solutions_with_coefficients(solutions):
    return sum(solution.coefs.size > 0 for solution in solutions)


def compute_deviance(model, X, y, sample_weight=None, offset=None):
    if hasattr(model, "classes_"):
        margins = (2 * y - 1) * model.decision_function(X, offset)
        return 2 * np.average(np.logaddexp(0, -margins), weights=sample_weight)
    return mean_squared_error(y, model.predict(X, offset), sample_weight=sample_weight)


def compute_reference_scores(estimator, alphas, X, y, folds, scorer=compute_deviance, **row_data):
    """Return the score of each fold and alpha, from one fit each."""
    X_rows = X.iloc if isinstance(X, pd.DataFrame) else X
    scores = np.empty((len(folds), len(alphas)))
    for fold, (train, test) in enumerate(folds):
        train_data = {name: values[train] for name, values in row_data.items()}
        test_data = {name: values[test] for name, values in row_data.items()}
        for index, alpha in enumerate(alphas):
            model = estimator.set_params(alpha=alpha).fit(X_rows[train], y[train], **train_data)
            scores[fold, index] = scorer(model, X_rows[test], y[test], **test_data)
    return scores


@pytest.mark.parametrize("has_row_data", [False, True])
@pytest.mark.parametrize(
    ("class_name", "options"),
    [
        ("Ridge", {}),
        ("Lasso", {"fit_intercept": False}),
        ("ElasticNet", {"penalty_factor": {0: 0, 1: 3}, "bounds": (-1, 1)}),
        ("ElasticNet", {"standardize": False}),
        ("LogisticRegression", {"class_weight": "balanced"}),
        ("LogisticRegression", {"l1_ratio": 0.8}),
    ],
)
def test_scores_and_refit_equal_a_plain_loop(design, class_name, options, has_row_data):
    X, y = simulate_data(design, "binomial" if class_name == "LogisticRegression" else "gaussian")
    row_data = {}
    if has_row_data:
        rng = np.random.default_rng(0)
        row_data["sample_weight"] = rng.integers(0, 4, len(y))
        row_data["offset"] = rng.standard_normal(len(y))
    folds = list(KFold(4).split(X))
    alphas = [5.0, 1.0, 0.3]
    cv_model = getattr(riata, class_name + "CV")(alphas=alphas, cv=folds, tol=1e-9, **options)
    cv_model.fit(X, y, **row_data)

    estimator = getattr(riata, class_name)(tol=1e-9, **options)
    expected = compute_reference_scores(estimator, alphas, X, y, folds, **row_data)
    assert_allclose(cv_model.cv_path_.fold_scores, expected, rtol=1e-6)
    estimator.set_params(alpha=cv_model.alpha_).fit(X, y, **row_data)
    assert_allclose(cv_model.coef_, estimator.coef_, atol=1e-6)


@ignore_unseen_levels
@pytest.mark.parametrize("input_type", ["array", "missing values", "unseen levels"])
@pytest.mark.parametrize(
    "options",
    [{}, {"fit_intercept": False}, {"standardize": False}, {"penalty_factor": {0: 9, 1: np.inf}}],
)
def test_wide_ridge_scores_folds_without_coefficients(options, input_type, solutions):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 200)) * rng.uniform(0.1, 9, 200) + 5
    y = X[:, 0] + 100
    row_data = {"sample_weight": rng.integers(0, 4, 40), "offset": rng.random(40)}
    if input_type != "array":
        X = pd.DataFrame(X).mask(rng.random(X.shape) < 0.01).rename(columns=str)
        if "penalty_factor" in options:
            options = {"penalty_factor": {"0": 9}}
    if input_type == "unseen levels":
        X = X.assign(level=["a", "b", "c"] * 12 + ["d", "d", "e", "e"])
    alphas = np.geomspace(1e4, 0.1, 12)
    folds = list(KFold(4).split(X))

    model = riata.RidgeCV(alphas=alphas, cv=folds, **options).fit(X, y, **row_data)

    expected_count = 5 if input_type == "unseen levels" else 1
    assert count_solutions_with_coefficients(solutions) == expected_count
    expected = compute_reference_scores(riata.Ridge(**options), alphas, X, y, folds, **row_data)
    assert_allclose(model.cv_path_.fold_scores, expected, rtol=1e-7)


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.TimeSeriesSplit(3),
        model_selection.ShuffleSplit(3, test_size=0.2, random_state=0),
        model_selection.ShuffleSplit(3, train_size=0.6, test_size=0.1, random_state=0),
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.LeaveOneOut(),
        [(np.arange(60) // 2, np.arange(30, 40))],  # a resample with repeated rows
    ],
)
def test_any_splitter(design, splitter):
    X, y = simulate_data(design)
    folds = splitter if isinstance(splitter, list) else list(splitter.split(X))
    # Few rows make duplicate columns, on which the lasso solution is not unique.
    options = {"l1_ratio": 0.9, "tol": 1e-9}
    alphas = [1.0, 0.5]
    actual = riata.cv_path(X, y, alphas=alphas, cv=splitter, **options).fold_scores
    expected = compute_reference_scores(riata.ElasticNet(**options), alphas, X, y, folds)
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.filterwarnings("ignore::riata.ExtrapolationWarning")
@pytest.mark.parametrize("shape", [(3000, 20), (500, 200)])
@pytest.mark.parametrize("case", ["outlier", "constant in a fold", "no noise", "shifted fold"])
def test_fold_moments_have_no_catastrophic_cancellation(shape, case):
    X, y = simulate_data(shape=shape)
    folds = list(KFold(5).split(X))
    train, test = folds[2]
    match case:
        case "outlier":
            X[test[0], 0] = 1e12
        case "constant in a fold":
            X[train, 0] = 0.1
        case "no noise":
            y = X[:, :3].sum(axis=1)
        case "shifted fold":
            X[test, 0] += 1e9
    alphas = [0.1, 1e-6]
    actual = riata.cv_path(X, y, alphas=alphas, cv=folds).fold_scores
    assert_allclose(actual, compute_reference_scores(riata.Lasso(), alphas, X, y, folds), rtol=1e-5)


@pytest.mark.parametrize(
    ("class_name", "scoring"),
    [
        ("Lasso", "neg_mean_absolute_error"),
        ("Lasso", lambda model, X, y, sample_weight: model.score(X, y, sample_weight)),
        ("LogisticRegression", "roc_auc"),
        ("LogisticRegression", "accuracy"),
        ("LogisticRegression", get_scorer("neg_log_loss")),
    ],
)
def test_any_scorer(class_name, scoring):
    if class_name == "Lasso":
        X, y = simulate_data()
    else:
        X, y = simulate_data("tall", "binomial")
        y = np.where(y, "yes", "no")
    weights = np.linspace(1, 2, len(y))
    folds = list(KFold(3).split(X))
    alphas = [100.0, 1.0, 0.1]
    model = getattr(riata, class_name + "CV")(alphas=alphas, cv=folds, scoring=scoring)
    model.fit(X, y, weights)
    expected = compute_reference_scores(
        getattr(riata, class_name)(),
        alphas,
        X,
        y,
        folds,
        get_scorer(scoring),
        sample_weight=weights,
    )
    assert_allclose(model.cv_path_.fold_scores, expected, rtol=1e-7)
    assert model.alpha_ == alphas[expected.mean(axis=0).argmax()]


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_leave_one_out_ridge(design, standardize, fit_intercept, solutions):
    X, y = simulate_data(design)
    X, y = X[:30], y[:30]
    weights = np.random.default_rng(0).integers(0, 4, 30)
    options = {
        "standardize": standardize,
        "fit_intercept": fit_intercept,
        "tol": 1e-10,
        "penalty_factor": {0: 0.1, 1: np.inf},
    }
    alphas = [30.0, 1.0, 0.01]
    folds = model_selection.LeaveOneOut().split(X)
    folds = [(train, test) for train, test in folds if weights[test].any()]

    model = riata.RidgeCV(alphas=alphas, cv="loo", **options).fit(X, y, weights)

    # The closed form applies only if the column scales do not depend on the held-out row.
    assert len(solutions) == (1 + len(folds) if standardize else 1)
    expected = compute_reference_scores(
        riata.Ridge(**options), alphas, X, y, folds, sample_weight=weights
    )
    assert_allclose(model.cv_path_.fold_scores, expected, rtol=1e-6)


def test_results_are_bitwise_equal_for_all_n_jobs(family, design):
    X, y = simulate_data(design, family)
    expected = riata.cv_path(X, y, family, alphas=30, n_jobs=1)
    for n_jobs in (2, 5, -1):
        actual = riata.cv_path(X, y, family, alphas=30, n_jobs=n_jobs)
        assert_array_equal(actual.fold_scores, expected.fold_scores)
        assert_array_equal(actual.path.coef, expected.path.coef)
