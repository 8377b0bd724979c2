"""The report's held-out predictions and scores equal those of a plain cross-validation loop."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, log_loss, r2_score
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_predict

import riata
from riata.reporting.analysis import analyze_model
from tests.reporting.support import X, simulate_noise, y
from tests.support.marks import ignore_grid_boundary


@ignore_grid_boundary
def test_held_out_predictions_equal_cross_val_predict():
    model = riata.LassoCV(alphas=[0.1, 1, 5], cv=3)
    folds = list(GroupKFold(3).split(X, y, groups=np.arange(len(y)) // 7))
    analysis = analyze_model(model.fit(X, y), X, y, {}, cv=folds)
    expected = cross_val_predict(model, X, y, cv=folds)
    order = np.concatenate([held_out for _, held_out in folds])
    assert np.allclose(analysis.fold_predictions.held_out.response, expected[order], rtol=1e-4)
    assert analysis.diagnosis.held_out_error == pytest.approx(np.mean((expected - y) ** 2), 1e-4)
    assert analysis.scores["r2"].held_out == pytest.approx(r2_score(y, expected), 1e-4)


@pytest.mark.parametrize("thresholds", [[120], [100, 200]])
def test_classification_scores_equal_scikit_learn(thresholds):
    labels = np.digitize(y, thresholds)
    model = riata.LogisticRegression().fit(X, labels)
    scores = analyze_model(model, X, labels, {}, cv=KFold(3).split(X)).scores
    probabilities = cross_val_predict(model, X, labels, cv=KFold(3), method="predict_proba")
    expected_accuracy = accuracy_score(labels, probabilities.argmax(axis=1))
    assert scores["accuracy"].held_out == pytest.approx(expected_accuracy)
    assert scores["accuracy"].baseline == pytest.approx(np.bincount(labels).max() / len(labels))
    assert scores["log_loss"].held_out == pytest.approx(log_loss(labels, probabilities), 1e-4)


def test_time_series_splitter_of_the_model_defines_the_held_out_rows():
    model = riata.RidgeCV(alphas=10, cv=TimeSeriesSplit(3)).fit(X, y)
    held_out = analyze_model(model, X, y, {}).fold_predictions.held_out
    assert held_out.target.tolist() == y[-330:].tolist()


def test_stability_uses_the_selected_alpha_when_refits_search_less():
    X_large, target = simulate_noise(3000, 40)
    target += X_large[:, 0]
    model = riata.LassoCV().fit(X_large, target)
    analysis = analyze_model(model, X_large, target, {})
    assert any("cv=5 and alphas=30" in note for note in analysis.notes)
    assert analysis.stability.alpha == model.alpha_
    assert len(analysis.fold_predictions.held_out.weight) == 1200  # two of the five folds
