"""Fits of the Poisson, gamma, Tweedie, negative binomial, Huber and Cox families."""

import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV, KFold

import riata
from tests.support.assertions import (
    assert_report_is_complete,
    raises_data_error,
    raises_parameter_error,
    warns_separation,
)
from tests.support.datasets import (
    EXTENDED_FAMILIES,
    create_option_values,
    get_estimator_factory,
    replace_value,
    simulate_data,
    simulate_frame,
)
from tests.support.marks import ignore_grid_boundary, ignore_unseen_levels, parametrize_l1_ratio
from tests.support.reference import assert_optimal

FAMILIES = EXTENDED_FAMILIES
TWEEDIE_POWERS = {"poisson": 1, "gamma": 2, "tweedie:1.4": 1.4}
OFFSET, WEIGHTS = np.random.default_rng(0).uniform(0.2, 2, (2, 120))
POSITIVE_Y = WEIGHTS
ZERO_Y = np.zeros(120)


@parametrize_l1_ratio
def test_options_in_pairs_and_all_together(family, design, l1_ratio):
    X, y = simulate_data(design, family)
    values = create_option_values(*X.shape, family)
    if family == "cox":
        values |= {"strata": np.arange(len(y)) % 3, "ties": "breslow"}
    for names in [(), *itertools.combinations(values, 2), values]:
        options = {name: values[name] for name in names}
        path = riata.path(X, y, family, l1_ratio=l1_ratio, alphas=3, **options)
        assert_optimal(path, X, y, **options)


@pytest.mark.parametrize("l1_ratio", [0.01, 1])
@pytest.mark.parametrize(("design", "shape"), [("wide", (150, 1500)), ("sparse wide", (400, 1500))])
def test_large_working_sets(family, design, shape, l1_ratio):
    X, y = simulate_data(design, family, shape=shape)
    assert_optimal(riata.path(X, y, family, l1_ratio=l1_ratio, alphas=10), X, y)


@pytest.mark.parametrize(("family", "power"), TWEEDIE_POWERS.items())
def test_tweedie_ridge_matches_scikit_learn(family, power):
    X, y = simulate_data("tall", family)
    model = riata.GLM(0.3, family=family, l1_ratio=0, standardize=False).fit(X, y, WEIGHTS)
    reference = TweedieRegressor(power=power, alpha=0.3, solver="newton-cholesky", tol=1e-12)
    reference.fit(X, y, WEIGHTS)
    assert_allclose(model.predict(X), reference.predict(X), rtol=1e-7)
    assert model.score(X, y, WEIGHTS) == pytest.approx(reference.score(X, y, WEIGHTS))


def test_negative_binomial_matches_statsmodels():
    X, y = simulate_data("tall", "poisson")
    glm_family = sm.families.NegativeBinomial(alpha=1 / 2.5)
    reference = sm.GLM(y, sm.add_constant(X), glm_family, offset=OFFSET).fit(tol=1e-13)
    path = riata.path(X, y, riata.NegativeBinomial(2.5), alphas=[0], offset=OFFSET)
    assert_allclose([*path.intercept, *path.coef[0]], reference.params, atol=1e-6)
    expected = 1 - reference.deviance / reference.null_deviance
    assert path.deviance_explained[0] == pytest.approx(expected)


def test_huber_matches_statsmodels():
    X, y = simulate_data()
    y[:5] += 1000
    reference = sm.RLM(y, sm.add_constant(X), sm.robust.norms.HuberT(3.0)).fit(
        scale_est=lambda *_: 1.0, conv="coefs", tol=1e-12, maxiter=1000
    )
    model = riata.GLM(0, family=riata.Huber(3.0)).fit(X, y)
    assert_allclose([model.intercept_, *model.coef_], reference.params, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("scale", [1e-8, 1e5, 1e10])
def test_any_scale_of_y_is_solved(family, scale, l1_ratio):
    """With a fixed delta and a large y, the Huber loss is almost the absolute error."""
    X, y = simulate_data("tall", family)
    y = y * ([scale, 1] if family == "cox" else scale)
    assert_optimal(riata.path(X, y, family, l1_ratio=l1_ratio, alphas=10), X, y)


@ignore_grid_boundary
@ignore_unseen_levels
@pytest.mark.parametrize(("family", "power"), TWEEDIE_POWERS.items())
def test_fold_scores_equal_a_plain_loop(family, power):
    X, y = simulate_frame(family)
    splitter = KFold(3)
    options = {"alphas": [0.1, 0.01], "l1_ratio": 0.5}
    expected = []
    for train, test in splitter.split(X):
        predictions = riata.path(X.iloc[train], y[train], family, **options).predict(X.iloc[test])
        expected.append([mean_tweedie_deviance(y[test], mu, power=power) for mu in predictions.T])
    actual = riata.cv_path(X, y, family, cv=splitter, **options).fold_scores
    assert_allclose(actual, expected, rtol=1e-6)


@ignore_grid_boundary
def test_scorers_receive_predictions_on_the_response_scale():
    X, y = simulate_data("tall", "poisson")
    alphas = [0.3, 0.01]
    options = {"cv": KFold(3), "scoring": "neg_mean_absolute_error"}
    model = riata.GLMCV(alphas=alphas, **options).fit(X, y)
    search = GridSearchCV(riata.GLM(), {"alpha": alphas}, **options).fit(X, y)
    assert_allclose(model.cv_path_.mean_score, search.cv_results_["mean_test_score"], rtol=1e-6)


def test_frame_fit_persistence_and_report(family, tmp_path):
    X, y = simulate_frame(family)
    row_data = {"strata": np.arange(len(y)) % 2} if family == "cox" else {}
    model = get_estimator_factory(family, cv=True)(alphas=15, cv=3).fit(X, y, **row_data)
    model.save(tmp_path / "model.json")
    loaded = riata.load(tmp_path / "model.json")
    assert (loaded.predict(X, **row_data) == model.predict(X, **row_data)).all()
    if family == "cox":
        expected = model.predict_survival(X, **row_data)
        assert np.isfinite(expected).all()
        assert_array_equal(loaded.predict_survival(X, **row_data), expected)
    html = riata.report(loaded, X, y, tmp_path / "report.html", **row_data).read_text()
    assert "age" in html
    assert_report_is_complete(html)


@pytest.mark.parametrize("family", ["poisson", "negative-binomial:2", "tweedie:1.4", "cox"])
def test_unpenalized_indicator_of_zero_targets_warns_of_separation(family):
    X, y = simulate_data("tall", family)
    is_zero = (y[:, 1] if family == "cox" else y) == 0
    model = get_estimator_factory(family)(0.1, penalty_factor={8: 0})
    with warns_separation():
        model.fit(np.column_stack([X, is_zero]), y)


@pytest.mark.parametrize(
    ("family", "y", "row", "detail"),
    [
        ("poisson", replace_value(POSITIVE_Y, -1), 7, "poisson.*-1"),
        ("gamma", replace_value(POSITIVE_Y, 0), 7, "gamma.*0"),
        ("poisson", ZERO_Y, None, "0.*the data"),
        ("poisson", replace_value(ZERO_Y, 1), None, "0.*training rows of fold"),
        ("poisson", np.column_stack([POSITIVE_Y, POSITIVE_Y]), None, r"\(120, 2\)"),
    ],
    ids=["negative count", "zero amount", "all zero", "all zero in a fold", "two columns"],
)
def test_invalid_target_is_rejected(family, y, row, detail):
    X, _ = simulate_data()
    with raises_data_error(argument="y", row=row, match=detail):
        riata.cv_path(X, y, family)


@pytest.mark.parametrize(
    ("family", "options", "parameter", "detail"),
    [
        ("poisson", {"strata": np.arange(120) % 3}, "strata", "poisson"),
        ("tweedie:3", {}, "power", "1 to 2"),
        ("huber:0", {}, "delta", "0"),
        ("poison", {}, "family", "Did you mean 'poisson'"),
    ],
)
def test_invalid_family_options_are_rejected(family, options, parameter, detail):
    X, _ = simulate_data()
    with raises_parameter_error(parameter, match=detail):
        riata.cv_path(X, POSITIVE_Y, family, **options)
