"""`compare` and the command `riata compare`."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from typer.testing import CliRunner

import riata
from riata.cli import app
from tests.support.datasets import simulate_data, simulate_frame

INNER_OPTIONS = {"inner_cv": 3, "alphas": 20}


def compute_reference_errors(model, X, y, folds):
    return -cross_val_score(model, X, y, cv=folds, scoring="neg_mean_squared_error")


@pytest.mark.filterwarnings("ignore::riata.UnseenLevelWarning")
def test_fold_scores_match_plain_nested_loop():
    X, y = simulate_frame()
    result = riata.compare(X, y, cv=KFold(3), **INNER_OPTIONS)
    for name, l1_ratio in [("ridge", 0), ("lasso", 1), ("elastic net", 0.5)]:
        model = riata.ElasticNetCV(l1_ratio=l1_ratio, cv=3, alphas=20)
        expected = compute_reference_errors(model, X, y, KFold(3))
        assert np.allclose(result.fold_scores[:, result.names.index(name)], expected, rtol=1e-5)


def test_unpenalized_scores_and_paired_standard_error_match_least_squares():
    X, y = simulate_data()
    result = riata.compare(X, y, cv=KFold(4), **INNER_OPTIONS)
    expected = compute_reference_errors(LinearRegression(), X, y, KFold(4))
    assert np.allclose(result.fold_scores[:, 0], expected)
    differences = expected - result.fold_scores[:, result.names.index(result.best)]
    assert result.paired_standard_error[0] == pytest.approx(differences.std(ddof=1) / 2, abs=1e-9)


def test_held_out_targets_do_not_affect_selected_alphas():
    X, y = simulate_data()
    corrupted = np.where(np.arange(len(y)) < 30, 100 * y, y)  # the rows that fold 0 holds out
    expected = riata.compare(X, y, cv=KFold(4), **INNER_OPTIONS).alphas[0]
    actual = riata.compare(X, corrupted, cv=KFold(4), **INNER_OPTIONS).alphas[0]
    assert np.array_equal(actual, expected)


def compare_on_linear_data(row_count, column_count, support_size):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((row_count, column_count))
    y = 2 * X[:, :support_size].sum(axis=1) + rng.standard_normal(row_count)
    result = riata.compare(X, y, cv=5, **INNER_OPTIONS)
    result.plot(Figure().add_subplot()).figure.draw_without_rendering()
    return result


def test_lasso_is_recommended_for_sparse_signal():
    result = compare_on_linear_data(80, 200, support_size=3)
    assert result.choice == "lasso"
    assert {"ridge", "unpenalized"}.isdisjoint(result.tied)


def test_lasso_is_recommended_if_all_models_tie():
    result = compare_on_linear_data(2000, 4, support_size=4)
    assert result.choice == "lasso"
    assert len(result.tied) == 4
    assert result.recommendation.startswith("A tie")


def test_ridge_beats_lasso_for_dense_signal():
    rng = np.random.default_rng(0)
    factor = rng.standard_normal(60)
    X = factor[:, None] + 3 * rng.standard_normal((60, 400))
    result = riata.compare(X, factor, cv=5, **INNER_OPTIONS)
    assert "ridge" in result.tied
    assert "lasso" not in result.tied


def test_inferred_family_matches_explicit_family_for_any_n_jobs(design, family):
    X, y = simulate_data(design, family)
    if family == "multinomial":
        y = y.astype(str).astype(object) + "th"
    options = {"cv": 3, "inner_cv": 3, "alphas": 8}
    inferred = riata.compare(X, y, n_jobs=1, **options)
    explicit = riata.compare(X, y, family, n_jobs=3, **options)
    assert np.isfinite(inferred.fold_scores).all()
    assert np.array_equal(inferred.fold_scores, explicit.fold_scores)
    assert inferred.metric == ("mean squared error" if family == "gaussian" else "deviance")
    if "wide" in design:
        assert ("minimum-norm" if family == "gaussian" else "separate") in inferred.notes[0]


def test_unknown_option_raises():
    with pytest.raises(TypeError, match="degre"):
        riata.compare(*simulate_data(), degre=2)


def test_command_prints_text_and_json(tmp_path):
    X, y = simulate_frame()
    X.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    arguments = ["compare", str(tmp_path / "rows.csv"), "--target", "y", "--folds", "3"]
    text = CliRunner().invoke(app, arguments).stdout
    document = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert list(document["models"]) == ["unpenalized", "ridge", "lasso", "elastic net"]
    assert len(document["models"]["lasso"]["fold_scores"]) == 3
    assert document["recommendation"] in " ".join(text.split())
    failure = CliRunner().invoke(app, [*arguments, "--l1-ratio", "2"])
    assert failure.exit_code == 1
    assert failure.stderr.startswith("Error:")
