"""The figures of the penalty's effect show the values of the fits."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import make_moons

import riata
from riata import plot
from tests.plot.support import X, assert_texts_are_legible, get_legend_labels, render_axes, y
from tests.support.assertions import raises_data_error, raises_parameter_error


def test_path_draws_each_labeled_coefficient(lasso, ax):
    assert plot.path(lasso, ax=ax, standardized=False) is ax
    path = lasso.cv_path_.path
    names = [text.get_text() for text in ax.texts if text.get_text() != "selected"]
    assert len(names) == 8
    for name, line in zip(names, ax.lines[1:], strict=False):
        assert np.array_equal(line.get_ydata(), path.coef[::-1, path.feature_names.index(name)])
    assert ax.lines[-1].get_xdata()[0] == lasso.alpha_


def test_fitted_curve_refits_with_the_sample_weights():
    x = np.linspace(0, 1, 40)[:, None]
    weight = np.arange(40) % 2
    target = np.where(weight, x[:, 0], 50.0)
    model = riata.Ridge().fit(x, target, sample_weight=weight)
    axes = Figure().subplots()
    plot.fitted_curve(model, x, target, ax=axes, penalty="too little", sample_weight=weight)
    [line] = axes.lines
    assert line.get_ydata() == pytest.approx(line.get_xdata())


def test_path_standardizes_the_coefficients_of_each_class(ax):
    path = riata.path(X, np.digitize(y, [100, 200]), "multinomial", alphas=5)
    path.plot(ax, labels=3, alpha=path.alphas[2])
    names = [text.get_text() for text in ax.texts if text.get_text() != "selected"]
    assert len(names) == 3
    for name, line in zip(names, ax.lines[1:], strict=False):
        feature, class_label = name.split(" → ")
        coef = path.coef[::-1, int(class_label), path.feature_names.index(feature)]
        assert np.allclose(line.get_ydata(), coef * X[feature].std(ddof=0))
    assert ax.lines[-1].get_xdata()[0] == path.alphas[2]


def test_path_of_5000_features_is_legible(ax):
    rng = np.random.default_rng(0)
    X_wide = rng.normal(size=(40, 5000))
    model = riata.RidgeCV(alphas=10, cv=3).fit(X_wide, X_wide[:, 0] + rng.normal(size=40))
    assert_texts_are_legible(render_axes(plot.path(model, ax=ax)).texts, ax.figure)
    assert len(ax.collections[0].get_segments()) <= 300
    ax.clear()
    render_axes(plot.coefficients(model, ax=ax))
    assert_texts_are_legible(ax.get_yticklabels(), ax.figure)


def test_cv_curve_marks_alpha_min_and_alpha_1se(lasso, ax):
    cv_path = lasso.cv_path_
    assert cv_path.plot(ax) is ax
    assert [line.get_xdata()[0] for line in ax.lines[-2:]] == [cv_path.alpha_min, cv_path.alpha_1se]
    for (_, lower), (_, upper) in ax.collections[0].get_segments():
        index = np.abs(cv_path.mean_score - (lower + upper) / 2).argmin()
        assert (upper - lower) / 2 == pytest.approx(cv_path.standard_error[index])


def test_cv_curve_draws_other_l1_ratios_and_a_specified_alpha(ax):
    cv_path = riata.cv_path(X, y, l1_ratio=[0.2, 0.5, 1], alphas=10, cv=3)
    plot.cv_curve(cv_path, ax=ax, alpha=3)
    other, _, _, specified = get_legend_labels(ax)
    assert (other, specified) == ("other l1_ratio values", "specified: alpha = 3")


def test_cv_curve_of_a_criterion_marks_only_the_minimum(ax):
    plot.cv_curve(riata.LassoCV(select="bic", alphas=10).fit(X, y), ax=ax)
    assert ax.get_ylabel() == "BIC"
    assert len(get_legend_labels(ax)) == 1


@pytest.mark.parametrize("alphas", [[0, 0.1, 10, np.inf], [np.inf, 0], [0], [np.inf], [2]])
def test_zero_and_infinite_alphas_have_ticks(alphas):
    cv_path = riata.cv_path(X, y, alphas=alphas, cv=3)
    for result in (cv_path, cv_path.path):
        ax = render_axes(result.plot(Figure().add_subplot()))
        tick_labels = [tick.get_text() for tick in ax.get_xticklabels()]
        assert ("0" in tick_labels, "∞" in tick_labels) == (0 in alphas, np.inf in alphas)


def test_fitted_curves_equal_fits_at_three_alphas(ax):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.linspace(-1, 1, 20)})
    target = np.sin(3 * frame["x"]) + rng.normal(0, 0.3, 20)
    model = riata.RidgeCV(degree=9).fit(frame, target)
    unpenalized, tuned, overpenalized = plot.fitted_curve(model, frame, target, ax=ax).lines
    grid = tuned.get_xdata()
    assert np.allclose(tuned.get_ydata(), model.predict(grid[:, None]))
    assert np.allclose(unpenalized.get_ydata(), np.polyval(np.polyfit(frame["x"], target, 9), grid))
    assert np.ptp(overpenalized.get_ydata()) < np.ptp(tuned.get_ydata())


@pytest.mark.parametrize(("thresholds", "shown_classes"), [([140], [1]), ([100, 200], [0, 1, 2])])
def test_fitted_curves_of_a_classifier_equal_its_probabilities(thresholds, shown_classes, ax):
    labels = np.digitize(y, thresholds)
    model = riata.LogisticRegressionCV(alphas=10, cv=3).fit(X[["bmi"]], labels)
    plot.fitted_curve(model, X[["bmi"]], labels, ax=ax, penalty="right")
    expected = model.predict_proba(ax.lines[0].get_xdata()[:, None])[:, shown_classes]
    assert np.allclose([line.get_ydata() for line in ax.lines], expected.T, atol=1e-4)


def test_decision_boundary_lies_at_probability_one_half(ax):
    points, labels = make_moons(100, noise=0.3, random_state=0)
    frame = pd.DataFrame(points, columns=["a", "b"])
    model = riata.LogisticRegressionCV(degree=3).fit(frame, labels)
    plot.decision_boundary(model, frame[["b", "a"]], labels, ax=ax, penalty="right")
    boundary = ax.collections[-1].get_paths()[0].vertices
    assert np.allclose(model.predict_proba(boundary), 0.5, atol=0.01)


def test_geometry_marks_the_lasso_and_ridge_solutions(ax):
    plot.geometry(X, y, ax=ax, columns=["bmi", "s6"])
    lasso_coef, ridge_coef = (line.get_xydata()[0] for line in ax.lines if line.get_marker() == "o")
    assert lasso_coef[1] == 0 < ridge_coef[1]
    X_pair = X[["bmi", "s6"]]
    ridge_path = riata.path(X_pair, y, l1_ratio=0, alphas=np.geomspace(1, 1e3, 2000))
    standardized = ridge_path.coef * X_pair.std(ddof=0).to_numpy()
    assert np.hypot(*(standardized - ridge_coef).T).min() < 0.05


def test_path_rejects_a_fixed_alpha_estimator(logistic):
    with raises_parameter_error("fit", match="LogisticRegressionCV"):
        plot.path(logistic)


def test_path_rejects_a_loaded_model(lasso, tmp_path):
    lasso.save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="model file"):
        plot.path(riata.load(tmp_path / "model.json"))


@pytest.mark.parametrize("parameter", ["labels", "alpha"])
def test_path_rejects_negative_options(lasso, parameter):
    with raises_parameter_error(parameter):
        plot.path(lasso, **{parameter: -1})


def test_fitted_curve_rejects_several_columns(lasso):
    with raises_parameter_error("model", match="1 column, but .* has 10"):
        plot.fitted_curve(lasso, X, y)


def test_decision_boundary_rejects_a_regressor(lasso):
    with raises_parameter_error("model", match="classifier"):
        plot.decision_boundary(lasso, X, y)


def test_geometry_suggests_the_closest_column_name():
    with raises_parameter_error("columns", match="Did you mean 'bmi'"):
        plot.geometry(X, y, columns=["bmi", "bim"])


def test_geometry_rejects_collinear_columns():
    with raises_data_error(argument="X", match="collinear"):
        plot.geometry(X, y, columns=[0, 0])
