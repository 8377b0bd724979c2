"""The statements that the report makes about a model."""

import html
import re

import numpy as np
import pytest
import scipy.sparse
from sklearn.model_selection import TimeSeriesSplit

import riata
from tests.reporting.support import X, simulate_noise, y
from tests.support.assertions import assert_report_is_complete


@pytest.fixture
def render_text(tmp_path, skip_rasterization):
    """A function that writes a report and returns its visible text."""

    def render(model, X, y, **options):
        page = riata.report(model, X, y, tmp_path / "report.html", **options).read_text("utf-8")
        _, body = page.split("<body>")
        return " ".join(html.unescape(re.sub("<.*?>", " ", body)).split())

    return render


def test_findings_come_first_and_the_model_is_unchanged(render_text, tmp_path):
    model = riata.LassoCV(select="1se", alphas=30).fit(X, y)
    model.save(tmp_path / "before.json")
    text = render_text(model, X, y)
    model.save(tmp_path / "after.json")
    assert (tmp_path / "after.json").read_bytes() == (tmp_path / "before.json").read_bytes()
    findings, _ = text.split("Predictive performance")
    assert "Is it overfitting? No" in findings
    assert f"Lasso, at alpha = {model.alpha_:.3g}" in findings
    assert "Which features matter? bmi, s5" in findings


def test_fit_to_noise_is_reported_as_overfitting(render_text):
    X_noise, target = simulate_noise(60, 45)
    text = render_text(riata.Ridge(1e-6).fit(X_noise, target), X_noise, target)
    assert "The model is overfitting" in text
    training, held_out = map(float, re.search(r"R squared (\S+) (\S+)", text).groups())
    assert training > 0.8 > 0 > held_out


def test_null_model_is_reported_as_underfitting_with_a_better_alpha(render_text):
    text = render_text(riata.Lasso(np.inf).fit(X, y), X, y)
    assert "The model is underfitting" in text
    assert "Cross-validation would select alpha" in text
    assert "Every coefficient is zero" in text


def test_cox_headline_and_score_table_have_the_same_concordance(render_text):
    time = np.random.default_rng(0).exponential(np.exp(-X["bmi"] / 5))
    target = np.column_stack([time, np.ones(len(time))])
    text = render_text(riata.CoxRegression(0.01).fit(X, target), X, target)
    concordance = re.search(r"C-index (0\.\d{3}): the model orders", text)[1]
    assert re.search(rf"concordance \S+ {concordance} 0\.500", text)
    assert "Intercept" not in text


def test_model_with_two_explicit_folds_is_scored_on_them(render_text):
    halves = np.arange(221), np.arange(221, 442)
    model = riata.RidgeCV(alphas=10, cv=[halves, halves[::-1]]).fit(X, y)
    assert "on 442 held-out rows" in render_text(model, X, y)


def test_small_effects_are_not_listed_as_important(render_text):
    X_noise, target = simulate_noise(3000, 4)
    target += 5 * X_noise[:, 2]
    text = render_text(riata.Ridge().fit(X_noise, target), X_noise, target)
    assert "Which features matter? x2. " in text


def test_selection_among_duplicates_is_not_reported_as_reliable(render_text):
    X_duplicates, target = simulate_noise(200, 4)
    X_duplicates[:, 1] = X_duplicates[:, 0]
    target += 3 * X_duplicates[:, 0]
    text = render_text(riata.Lasso(0.4).fit(X_duplicates, target), X_duplicates, target)
    assert "near-duplicates, so do not interpret their coefficients separately" in text
    assert re.search(r"Is the selection reliable\? (?!Yes)", text)


def test_loaded_model_on_sparse_weighted_rows_with_an_offset(render_text, tmp_path):
    X_sparse = scipy.sparse.csr_array(X.to_numpy())
    row_arguments = {"sample_weight": np.arange(len(y)) % 3, "offset": 9 * X["bmi"]}
    model = riata.ElasticNetCV(alphas=10, cv=TimeSeriesSplit(3)).fit(X_sparse, y, **row_arguments)
    model.save(tmp_path / "model.json")
    text = render_text(riata.load(tmp_path / "model.json"), X_sparse, y, **row_arguments)
    assert "Coefficient paths" in text
    assert "The model file lacks cv" in text
    assert "on 294 held-out rows" in text
    assert_report_is_complete(text)


def test_identifier_column_is_noted_once(render_text):
    frame = X.assign(patient=[f"p{index}" for index in range(len(y))])
    with pytest.warns(riata.IdentifierColumnWarning):
        model = riata.Ridge().fit(frame, y)
    assert render_text(model, frame, y).count("patient") == 1


def test_four_rows_have_no_held_out_score(render_text):
    text = render_text(riata.Ridge().fit(X[:4], y[:4]), X[:4], y[:4])
    assert "could not be evaluated on held-out rows" in text
    assert "These may be training rows" in text
    assert "R squared" not in text


def test_row_count_that_differs_from_training_is_noted(render_text):
    assert "the report received 100" in render_text(riata.Ridge().fit(X, y), X[:100], y[:100])
