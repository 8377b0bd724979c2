"""Selection by AIC, BIC and extended BIC."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import comb
from sklearn.metrics import log_loss

import riata
from tests.support.assertions import raises_parameter_error
from tests.support.datasets import simulate_data
from tests.support.marks import ignore_grid_boundary


@ignore_grid_boundary
@pytest.mark.parametrize("select", ["aic", "bic", "ebic"])
def test_lasso_criteria_match_their_definitions(select):
    X, y = simulate_data()
    row_count, column_count = X.shape
    cv = riata.cv_path(X, y, select=select)
    mean_squared_error = ((cv.path.predict(X).T - y) ** 2).mean(axis=1)
    parameter_cost = 2 if select == "aic" else np.log(row_count)
    expected = row_count * np.log(mean_squared_error) + (cv.path.n_nonzero + 1) * parameter_cost
    if select == "ebic":
        expected += 2 * np.log(comb(column_count, cv.path.n_nonzero))
    assert_allclose(cv.mean_score, expected)
    assert riata.LassoCV(select=select).fit(X, y).alpha_ == cv.alphas[expected.argmin()]


@ignore_grid_boundary
@pytest.mark.parametrize(("l1_ratio", "has_groups"), [(0, False), (0.3, False), (1, True)])
@pytest.mark.parametrize("shape", [(40, 9), (16, 30)])
def test_degrees_of_freedom_match_steins_definition(shape, l1_ratio, has_groups):
    """The sum of d(fitted value) / d(y) over the rows, by finite differences."""
    X, y = simulate_data("tall", "poisson", shape=shape)
    options = {"l1_ratio": l1_ratio, "alphas": [0.2], "tol": 1e-11}
    if has_groups:
        options["feature_groups"] = np.arange(X.shape[1]) // 3

    def compute_fitted_values(target):
        return riata.path(X, target, "poisson", **options).predict(X)[:, 0]

    step = 1e-6
    fitted_values = compute_fitted_values(y)
    perturbed_values = [compute_fitted_values(y + step * unit) @ unit for unit in np.eye(len(y))]
    degrees_of_freedom = (np.sum(perturbed_values) - fitted_values.sum()) / step
    deviance = sm.families.Poisson().deviance(y, fitted_values)
    cv = riata.cv_path(X, y, "poisson", select="aic", **options)
    assert cv.mean_score[0] == pytest.approx(deviance + 2 * degrees_of_freedom, abs=1e-3)


@ignore_grid_boundary
def test_unpenalized_multinomial_aic_counts_the_identifiable_parameters():
    X, y = simulate_data("tall", "multinomial")
    aic = riata.cv_path(X, y, "multinomial", select="aic", alphas=[0.0, np.inf]).mean_score
    probabilities = riata.LogisticRegression(0).fit(X, y).predict_proba(X)
    assert aic[0] == pytest.approx(2 * len(y) * log_loss(y, probabilities) + 2 * 18)


@ignore_grid_boundary
def test_unpenalized_cox_aic_counts_the_coefficients():
    X, y = simulate_data("tall", "cox")
    aic = riata.cv_path(X, y, "cox", select="aic", alphas=[0.0, np.inf]).mean_score
    reference = sm.PHReg(y[:, 0], X, y[:, 1], ties="efron")
    log_likelihood_gain = reference.fit().llf - reference.loglike(np.zeros(8))
    assert aic[1] - aic[0] == pytest.approx(2 * log_likelihood_gain - 2 * 8)


def test_ridge_degrees_of_freedom_are_the_trace_of_the_hat_matrix():
    X, y = simulate_data()
    model = riata.RidgeCV(select="aic").fit(X, y)
    standardized_X = (X - X.mean(axis=0)) / X.std(axis=0)
    eigenvalues = np.linalg.eigvalsh(standardized_X.T @ standardized_X)
    degrees_of_freedom = 1 + (eigenvalues / (eigenvalues + model.alpha_)).sum()
    expected = len(y) * np.log(np.mean((model.predict(X) - y) ** 2)) + 2 * degrees_of_freedom
    assert model.cv_path_.mean_score.min() == pytest.approx(expected)


def test_bic_does_not_interpolate_wide_data_and_appears_in_the_report(tmp_path):
    X, y = simulate_data("wide")
    model = riata.LassoCV(select="bic").fit(X, y)
    assert np.count_nonzero(model.coef_) < 20
    model.save(tmp_path / "model.json")
    loaded = riata.load(tmp_path / "model.json")
    assert "by BIC" in riata.report(loaded, X, y, tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("parameter", "value"), [("relax", True), ("scoring", "r2")])
@pytest.mark.parametrize("select", ["aic", "bic"])
def test_criteria_reject_options_that_need_folds(select, parameter, value):
    X, y = simulate_data()
    with raises_parameter_error(parameter, match=select):
        riata.cv_path(X, y, select=select, **{parameter: value})
