"""The figures of a fitted model show its coefficients and predictions, for any names and sizes."""

import matplotlib
import numpy as np
import pytest
import scipy.sparse
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

import riata
from riata import plot
from tests.plot.support import X, get_legend_labels, render_axes, y
from tests.support.assertions import raises_data_error, raises_parameter_error

SPECIAL_NAMES = [
    r"$\frac{$",
    "<b>&amp;",
    "价格😀",
    "_first",
    "a\nb\x00",
    "long " * 40,
    r"\$5 to $6",
]


def test_special_characters_in_names_neither_raise_nor_warn():
    frame = X.iloc[:, :7].set_axis(SPECIAL_NAMES, axis=1)
    labels = np.where(y > 140, SPECIAL_NAMES[0], SPECIAL_NAMES[2])
    model = riata.LogisticRegressionCV(alphas=8, cv=3).fit(frame, labels)
    X_pair = frame.iloc[:, [0, 2]]
    pair_model = riata.LogisticRegression().fit(X_pair, labels)
    for draw in (
        lambda ax: plot.path(model, ax=ax),
        lambda ax: plot.coefficients(model, ax=ax),
        lambda ax: plot.correlation(frame, ax=ax),
        lambda ax: plot.roc(model, frame, labels, ax=ax),
        lambda ax: plot.calibration(model, frame, labels, ax=ax),
        lambda ax: plot.predictions(model, frame, labels, ax=ax),
        lambda ax: plot.decision_boundary(pair_model, X_pair, labels, ax=ax),
        lambda ax: plot.geometry(frame, y, ax=ax),
    ):
        render_axes(draw(Figure((4.4, 3.8), layout="constrained").add_subplot()))


def test_global_matplotlib_state_is_unchanged(lasso, ax):
    pyplot.close(plot.path(lasso).figure)  # resolves the backend, which is an rcParam
    expected = dict(matplotlib.rcParams), pyplot.get_fignums()
    plot.path(lasso, ax=ax)
    plot.correlation(X, ax=Figure().add_subplot())
    assert (dict(matplotlib.rcParams), pyplot.get_fignums()) == expected


def test_coefficient_bars_equal_the_summary(lasso, ax):
    plot.coefficients(lasso, ax=ax)
    terms = lasso.summary().terms
    assert [bar.get_width() for bar in ax.patches] == [term.standardized for term in terms]
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [term.feature for term in terms]


def test_null_model_has_no_coefficient_bars(ax):
    assert not render_axes(plot.coefficients(riata.Lasso(np.inf).fit(X, y), ax=ax)).patches


def test_correlation_shows_duplicates_among_3000_features_adjacently(ax):
    X_wide = np.random.default_rng(0).normal(size=(60, 3000))
    X_wide[:, 2900] = -X_wide[:, 1500]
    render_axes(riata.collinearity(X_wide).plot(ax))
    names = [tick.get_text().split()[0] for tick in ax.get_yticklabels()]
    assert abs(names.index("x2900") - names.index("x1500")) == 1
    columns = X_wide[:, [int(name.removeprefix("x")) for name in names]]
    assert np.allclose(ax.images[0].get_array(), np.corrcoef(columns.T))


def test_correlation_selects_features_by_name_or_index(ax):
    plot.correlation(X, ax=ax, features=["bmi", -1])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["bmi", "s6"]


def test_loss_history_draws_the_objective_of_each_iteration(ax):
    model = riata.Ridge(solver="lbfgs").fit(X, y)
    [line] = plot.loss_history(model, ax=ax, label="L-BFGS").lines
    assert np.array_equal(line.get_ydata(), model.loss_history_)
    assert get_legend_labels(ax) == ["L-BFGS"]


def test_residuals_include_the_offset_and_omit_zero_weight_rows(ax):
    X_sparse = scipy.sparse.csr_array(X.to_numpy())
    offset = X["age"].to_numpy()
    weight = np.arange(len(y)) % 2
    model = riata.Ridge().fit(X_sparse, y, weight, offset)
    plot.residuals(model, X_sparse, y, ax=ax, sample_weight=weight, offset=offset)
    expected = (y - model.predict(X_sparse, offset))[weight > 0]
    assert np.allclose(ax.collections[0].get_offsets()[:, 1], expected)


def test_predictions_of_many_rows_are_drawn_as_a_density(ax):
    values = np.random.default_rng(0).normal(size=(200_000, 2))
    X_tall, target = values[:, :1], values.sum(axis=1)
    model = riata.Ridge().fit(X_tall, target)
    [hexagons] = plot.predictions(model, X_tall, target, ax=ax).collections
    assert hexagons.get_array().sum() == len(target)
    assert len(hexagons.get_array()) < 5000


def test_roc_legend_has_the_weighted_auc(logistic, ax):
    weight = 1.0 + np.arange(len(y)) % 3
    expected = roc_auc_score(y > 140, logistic.decision_function(X), sample_weight=weight)
    plot.roc(logistic, X, y > 140, ax=ax, sample_weight=weight)
    assert get_legend_labels(ax) == [f"True: AUC {expected:.3f}"]


def test_calibration_of_a_well_specified_model_is_diagonal(ax):
    rng = np.random.default_rng(0)
    X_tall = rng.normal(size=(20_000, 1))
    labels = rng.logistic(size=len(X_tall)) < 2 * X_tall[:, 0]
    plot.calibration(riata.LogisticRegression().fit(X_tall, labels), X_tall, labels, ax=ax)
    assert np.allclose(*ax.lines[0].get_data(), atol=0.03)


@pytest.mark.parametrize("draw", [plot.roc, plot.calibration])
def test_classification_figures_reject_a_regressor(draw, lasso):
    with raises_parameter_error("model", match="classifier"):
        draw(lasso, X, y)


def test_residuals_reject_a_classifier(logistic):
    with raises_parameter_error("model", match=r"plot\.calibration"):
        plot.residuals(logistic, X, y > 140)


def test_roc_rejects_a_single_class(logistic):
    with raises_data_error(argument="y", match="at least two classes"):
        plot.roc(logistic, X, y > 0)


def test_calibration_rejects_an_unknown_class(logistic):
    with raises_data_error(argument="y", row=0):
        plot.calibration(logistic, X, y)


def test_loss_history_rejects_the_default_solver(lasso):
    with raises_parameter_error("model", match='solver="gd"'):
        plot.loss_history(lasso)


def test_unfitted_model_is_rejected():
    with pytest.raises(NotFittedError):
        plot.coefficients(riata.Lasso())
