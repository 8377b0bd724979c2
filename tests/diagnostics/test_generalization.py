"""`diagnose` on data with a known verdict, and against a plain cross-validation loop."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.datasets import make_circles
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

import riata
from riata import Lasso, LassoCV, LogisticRegression, LogisticRegressionCV, Ridge, RidgeCV
from tests.support.assertions import raises_data_error, raises_parameter_error
from tests.support.datasets import simulate_data, simulate_frame


def simulate_sine(rng, row_count):
    X = rng.uniform(-1, 1, (row_count, 1))
    return X, np.sin(np.pi * X[:, 0]) + 0.3 * rng.standard_normal(row_count)


def simulate_linear(rng, row_count, column_count, support_size=5, noise_std=1.0):
    X = rng.standard_normal((row_count, column_count))
    return X, X[:, :support_size].sum(axis=1) + noise_std * rng.standard_normal(row_count)


def simulate_classes(rng, row_count, column_count):
    X, signal = simulate_linear(rng, row_count, column_count, support_size=3, noise_std=0)
    return X, rng.random(row_count) < expit(signal)


def simulate_interaction(rng, row_count, column_count):
    X, y = simulate_linear(rng, row_count, column_count, support_size=1, noise_std=0.5)
    return X, y + X[:, 1] * X[:, 2]


def simulate_circles(rng, row_count):
    return make_circles(row_count, noise=0.1, factor=0.5, random_state=int(rng.integers(1000)))


# The expected verdict, the model, the simulation and its arguments.
VERDICT_CASES = {
    "degree 12 on 20 rows": ("overfitting", Ridge(1e-8, degree=12), simulate_sine, 20),
    "p close to n": ("overfitting", Lasso(1e-4), simulate_linear, 60, 50),
    "p above n": ("overfitting", Ridge(1e-6), simulate_linear, 50, 300),
    "separable classes": ("overfitting", LogisticRegression(1e-4), simulate_classes, 60, 40),
    "large alpha": ("underfitting", Lasso(100.0), simulate_linear, 100, 10),
    "large alpha, weak signal": ("underfitting", Lasso(100.0), simulate_linear, 3000, 5, 5, 10.0),
    "large alpha, classes": ("underfitting", LogisticRegression(1e6), simulate_classes, 200, 5),
    "sine": ("underfitting", Ridge(0.01), simulate_sine, 60),
    "interaction": ("underfitting", RidgeCV(cv=3, alphas=20), simulate_interaction, 300, 30),
    "circles": ("underfitting", LogisticRegression(), simulate_circles, 150),
    "high noise": ("balanced", Ridge(), simulate_linear, 300, 5, 5, 5.0),
    "no noise": ("balanced", Ridge(0.0), simulate_linear, 50, 5, 5, 0.0),
    "no signal": ("balanced", LassoCV(cv=5, alphas=30), simulate_linear, 100, 20, 0),
    "tuned and sparse": ("balanced", LassoCV(cv=5, alphas=30), simulate_linear, 100, 200),
    "noisy classes": ("balanced", LogisticRegression(), simulate_classes, 300, 5),
}


@pytest.mark.parametrize("case", VERDICT_CASES)
def test_verdict_matches_simulation(case):
    expected_verdict, model, simulate, *arguments = VERDICT_CASES[case]
    for seed in range(4):
        result = riata.diagnose(model, *simulate(np.random.default_rng(seed), *arguments))
        assert result.verdict == expected_verdict, (seed, result)
        assert len(result.evidence) > 1
        assert result.advice


def test_multinomial_verdict_detects_nonlinear_boundaries():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 6))
    probabilities = softmax(2 * X[:, :3], axis=1)
    codes = (rng.random((300, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    y = np.array(["a", "b", "c"])[codes]
    assert riata.diagnose(LogisticRegression(), X, y).verdict == "balanced"
    rings = np.digitize(np.hypot(X[:, 0], X[:, 1]), [0.9, 1.5])
    assert riata.diagnose(LogisticRegression(), X, rings).verdict == "underfitting"


def test_advice_names_interaction_and_direction_of_alpha():
    rng = np.random.default_rng(0)
    assert "x1 * x2" in str(riata.diagnose(Lasso(0.1), *simulate_interaction(rng, 300, 400)))
    assert "Lower alpha" in str(riata.diagnose(Lasso(100.0), *simulate_linear(rng, 100, 10)))
    assert "Raise alpha" in str(riata.diagnose(Lasso(1e-4), *simulate_linear(rng, 60, 50)))


@pytest.mark.filterwarnings("ignore::riata.UnseenLevelWarning")
@pytest.mark.parametrize(
    "model",
    [
        Lasso(0.1, degree=2),
        RidgeCV(cv=3, alphas=20, select="1se"),
        LassoCV(cv=KFold(3), alphas=8, scoring="neg_mean_absolute_error"),
        LogisticRegressionCV(cv=3, alphas=10, l1_ratio=[0, 1], class_weight="balanced"),
    ],
)
def test_errors_match_plain_loop(model):
    is_classifier = hasattr(model, "predict_proba")
    X, y = simulate_frame("binomial" if is_classifier else "gaussian")
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    folds = KFold(3)

    def compute_deviance(fitted, rows):
        if is_classifier:
            probabilities = fitted.predict_proba(X.iloc[rows])
            return 2 * log_loss(y[rows], probabilities, sample_weight=weight[rows])
        return np.average((fitted.predict(X.iloc[rows]) - y[rows]) ** 2, weights=weight[rows])

    train_errors = []
    held_out_errors = []
    fold_weights = []
    for train, test in folds.split(X):
        fitted = clone(model).fit(X.iloc[train], y[train], weight[train])
        train_errors.append(compute_deviance(fitted, train))
        held_out_errors.append(compute_deviance(fitted, test))
        fold_weights.append(weight[test].sum())
    expected_held_out_error = np.average(held_out_errors, weights=fold_weights)

    result = riata.diagnose(model, X, y, cv=folds, sample_weight=weight)
    assert result.train_error == pytest.approx(np.mean(train_errors), rel=1e-4)
    assert result.held_out_error == pytest.approx(expected_held_out_error, rel=1e-4)
    assert result.held_out_curve[-1] == pytest.approx(result.held_out_error)
    assert result.sizes[-1] == 100


def test_groups_keep_duplicate_rows_in_one_fold():
    X, y = simulate_linear(np.random.default_rng(0), 30, 60, support_size=0)
    X = np.tile(X, (4, 1))
    y = np.tile(y, 4)
    grouped = riata.diagnose(RidgeCV(alphas=20), X, y, groups=np.tile(np.arange(30), 4))
    assert grouped.held_out_error > 0.8 * grouped.null_error
    assert riata.diagnose(RidgeCV(alphas=20), X, y).held_out_error < 0.2 * grouped.null_error


def test_cv_estimator_with_explicit_folds_is_supported():
    X, y = simulate_linear(np.random.default_rng(0), 60, 5)
    pairs = list(KFold(4, shuffle=True, random_state=0).split(X))
    assert riata.diagnose(LassoCV(cv=pairs), X, y).verdict == "balanced"


def test_folds_that_train_on_held_out_rows_raise():
    X, y = simulate_linear(np.random.default_rng(0), 20, 5)
    with raises_parameter_error("cv", match="also holds out"):
        riata.diagnose(Ridge(), X, y, cv=[(np.arange(20), np.arange(5))] * 2)


def test_error_names_class_with_single_row():
    X, _ = simulate_data(shape=(40, 4))
    with raises_data_error(match="class 'rare'"):
        riata.diagnose(LogisticRegression(), X, ["rare"] + ["common"] * 39)
