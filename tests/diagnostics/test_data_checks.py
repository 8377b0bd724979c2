"""Target leakage, codes that are stored as numbers, and offsets that lack their logarithm."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, load_wine

import riata
from riata.data.in_memory import InMemoryDataset
from riata.diagnostics.data_checks import find_leakage
from riata.estimators.base import create_specs
from riata.reporting.analysis import analyze_model
from tests.support.command_line import run_command, run_fit

ROW_COUNT = 300
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 4)), columns=["a", "b", "c", "d"])
noise = rng.normal(size=ROW_COUNT)
price = np.exp(0.3 * X["a"] + 0.3 * X["b"] + 0.4 * rng.normal(size=ROW_COUNT))
is_sold = price > price.median()
grade = pd.qcut(price, 3, labels=["low", "medium", "high"]).astype(str)
survival = np.column_stack([price, rng.random(ROW_COUNT) < 0.7])
exposure = rng.uniform(0.1, 3, ROW_COUNT)
claims = rng.poisson(exposure * np.exp(0.3 * X["a"]))
zip_codes = rng.choice([10115, 20095, 50667, 80331], ROW_COUNT)


@pytest.fixture(autouse=True)
def prepare_outputs(tmp_path, monkeypatch):
    """Write files to a temporary directory, and skip the slow rasterization of figures."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Figure, "savefig", lambda *args, **kwargs: None)


def find_leaking_columns(model, X, y, **row_arguments):
    warning = find_leakage(
        InMemoryDataset.from_inputs(X, y, create_specs(model)[0], **row_arguments)
    )
    return warning.columns if warning else []


LEAKS = {
    "copy": (riata.Ridge(), price, 0.03 * price),
    "noisy copy": (riata.Ridge(), price, price * (1 + 0.1 * noise)),
    "logarithm": (riata.Ridge(), price, np.log(price)),
    "decreasing function": (riata.GLM(family="gamma"), price, price**-4),
    "incomplete copy": (riata.Ridge(), price, price.where(noise < 0.5)),
    "ranges": (riata.Ridge(), price, pd.qcut(price, 5, labels=list("cadbe"))),
    "one of two targets": (riata.Ridge(), np.column_stack([noise, price]), price),
    "noisy copy of counts": (riata.GLM(family="poisson"), claims, claims + 0.1 * noise),
    "category": (riata.LogisticRegression(), is_sold, np.where(is_sold, "paid", "open")),
    "missing values": (riata.LogisticRegression(), is_sold, np.where(is_sold, noise, np.nan)),
    "threshold": (riata.LogisticRegression(), is_sold, price),
    "rare class": (riata.LogisticRegression(), noise > 1.8, noise),
    "code of the class": (riata.LogisticRegression(), grade, pd.factorize(grade)[0]),
    "category of three classes": (riata.LogisticRegression(), grade, grade.str.upper()),
    "survival time": (riata.CoxRegression(), survival, np.ceil(12 * price)),
    "event": (riata.CoxRegression(), survival, np.where(survival[:, 1], noise, np.nan)),
}


@pytest.mark.parametrize(("model", "y", "column"), LEAKS.values(), ids=LEAKS)
def test_column_derived_from_y_is_found(model, y, column):
    assert find_leaking_columns(model, X.assign(leak=column), y) == ["leak"]
    assert find_leaking_columns(model, X, y) == []


def test_two_leaks_are_both_found():
    table = X.assign(tax=price + 0.05 * noise, fee=price)
    assert find_leaking_columns(riata.Ridge(), table, price) == ["fee", "tax"]


def test_rate_is_found_but_exposure_is_not():
    model = riata.GLM(family="poisson")
    population = np.exp(3 * noise + 10)
    cases = np.round(population * price / 100)
    table = X.assign(population=population, rate=cases / population)
    assert find_leaking_columns(model, table, cases, offset=np.log(population)) == ["rate"]


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array, scipy.sparse.csc_matrix])
def test_leak_is_found_in_wide_matrix(convert):
    matrix = np.random.default_rng(1).normal(size=(ROW_COUNT, 400)).clip(0)
    matrix[:, 321] = price**3
    assert find_leaking_columns(riata.Ridge(), convert(matrix), price) == ["x321"]


def test_excluded_column_and_unweighted_rows_are_ignored():
    model = riata.Ridge(penalty_factor={"leak": np.inf})
    assert find_leaking_columns(model, X.assign(leak=price), price) == []
    table = X.assign(leak=np.where(noise > 0, price, X["c"]))
    assert find_leaking_columns(riata.Ridge(), table, price, sample_weight=noise > 0) == ["leak"]


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer, load_diabetes])
def test_ordinary_table_has_no_leak(load):
    model = riata.Ridge() if load is load_diabetes else riata.LogisticRegression()
    assert find_leaking_columns(model, *load(return_X_y=True)) == []


def test_easy_tables_have_no_leak():
    iris, species = load_iris(return_X_y=True, as_frame=True)
    iris["noise"] = noise[: len(iris)]
    assert find_leaking_columns(riata.LogisticRegression(), iris, species) == []
    assert find_leaking_columns(riata.Ridge(), X[["a", "b"]], X["a"]) == []
    trends = X / 100 + np.linspace(0, 1, ROW_COUNT)[:, None]
    assert find_leaking_columns(riata.Ridge(), trends, np.arange(ROW_COUNT)) == []


@pytest.mark.parametrize("name", ["logarithm", "missing values", "survival time"])
def test_diagnosis_has_the_error_of_a_table_without_the_leak(name):
    model, y, column = LEAKS[name]
    with pytest.warns(riata.TargetLeakageWarning) as caught:
        diagnosis = riata.diagnose(model, X.assign(leak=column), y, cv=2)
    assert [entry.message.columns for entry in caught] == [diagnosis.leaking_columns] == [["leak"]]
    clean = riata.diagnose(model, X, y, cv=2)
    assert diagnosis.error_without_leaks == pytest.approx(clean.held_out_error, rel=1e-4)
    assert "'leak'" in diagnosis.advice[0]
    assert (clean.leaking_columns, clean.error_without_leaks) == ([], None)


def test_report_banner_names_the_leak_and_is_not_green():
    table = X.assign(**{"<leak>": is_sold})
    model = riata.LogisticRegression().fit(table, is_sold)
    page = riata.report(model, table, is_sold, cv=2).read_text()
    banner = page.partition('<div class="headline">')[2].partition("</div>")[0]
    assert "&lt;leak&gt;" in banner
    assert "instead of 100.0%" in banner


@pytest.mark.parametrize("options", ["", "--stream", "--test train.csv"])
@pytest.mark.parametrize("name", ["noisy copy", "category"])
def test_fit_command_scores_the_model_without_the_leak(name, options):
    _, y, column = LEAKS[name]
    X.assign(y=y, leak=column).sort_values("y").to_csv("train.csv", index=False)
    options += " --target y --alpha 0.01"
    result = run_command(f"fit train.csv --json --out model.json {options}")
    output = json.loads(result.stdout)
    clean = run_fit(f"{options} --drop leak")
    assert (output["leaking_columns"], clean["leaking_columns"]) == (["leak"], [])
    assert output["scores_without_leaks"] == pytest.approx(clean["held_out_scores"], rel=1e-3)
    assert result.stderr.count("--drop leak") == 1
    assert "without 'leak'" in run_command("show model.json").stdout


def test_report_notes_that_the_weights_differ_from_those_of_the_fit():
    model = riata.Ridge().fit(X, price, sample_weight=exposure)
    assert "Pass the sample_weight" in riata.report(model, X, price, cv=2).read_text()


def test_report_omits_a_class_of_weight_zero():
    weight = grade != "low"
    model = riata.LogisticRegression().fit(X, grade, sample_weight=weight)
    page = riata.report(model, X, grade, sample_weight=weight, cv=2).read_text()
    assert "200 held-out rows" in page


def test_baseline_of_the_report_keeps_the_offset():
    offset = 10 * exposure
    model = riata.Ridge().fit(X, noise + offset, offset=offset)
    analysis = analyze_model(model, X, noise + offset, {"offset": offset}, cv=2)
    assert analysis.scores["r2"] == pytest.approx((0, 0, 0), abs=0.1)


@pytest.mark.parametrize("name", ["zip", "ZipCode", "home_zip5", "PLZ", "county fips", "job_code"])
def test_fit_warns_of_numeric_codes(name):
    with pytest.warns(riata.NumericCodeWarning) as caught:
        riata.RidgeCV().fit(X.assign(**{name: np.where(noise > 2, np.nan, zip_codes)}), price)
    assert [entry.message.columns for entry in caught] == [[name]]


def test_fit_accepts_quantities_categories_and_excluded_codes():
    table = X.assign(
        lines_of_code=zip_codes,
        zip_income=zip_codes,
        music=zip_codes,
        error_code=noise,
        sex_code=is_sold + 1,
        zip=pd.Categorical(zip_codes),
        fips=zip_codes,
    )
    riata.Ridge(penalty_factor={"fips": np.inf}).fit(table, price)


def test_diagnosis_advises_categories_instead_of_a_curve_over_codes():
    y = X["a"] ** 2 + 5 * (zip_codes == 50667) + noise
    advice = riata.diagnose(riata.Ridge(), X.assign(zip=zip_codes), y, cv=2).advice
    assert ["zip" in sentence for sentence in advice] == [True, False]
    assert "categorical" in advice[0]


@pytest.mark.parametrize("family", ["poisson", "negative-binomial", "tweedie"])
@pytest.mark.parametrize("unit", [1, 12, 365])
def test_fit_warns_only_of_an_unlogged_offset(family, unit):
    model = riata.GLM(0, family=family, max_iter=1000)
    model.fit(X, claims, offset=np.log(unit * exposure))
    spec, _ = create_specs(model)
    dataset = InMemoryDataset.from_inputs(X, claims, spec, offset=unit * exposure)
    [warning] = dataset.find_data_warnings()
    assert warning.maximum == unit * exposure.max()


def test_offset_that_does_not_predict_y_draws_no_warning():
    riata.GLM(0, family="poisson").fit(X, claims, offset=exposure[::-1])


def test_fractions_of_a_year_are_an_exposure_even_if_y_is_not_proportional():
    with pytest.warns(riata.UnloggedOffsetWarning):
        riata.GLM(0, family="poisson").fit(X, claims, offset=exposure[::-1].clip(max=1))


def test_streamed_fit_warns_of_offset_and_codes():
    table = X.assign(zip=zip_codes, y=claims, exposure=exposure).sort_values("y")
    frame = dd.from_pandas(table.reset_index(drop=True), npartitions=2)
    with pytest.warns(riata.RiataWarning) as caught:
        riata.GLM(0, family="poisson").fit(frame[["a", "zip"]], frame.y, offset=frame.exposure)
    expected = [riata.NumericCodeWarning, riata.UnloggedOffsetWarning]
    assert [entry.category for entry in caught] == expected


@pytest.mark.parametrize("options", ["--report report.html", "--stream"])
def test_fit_command_offers_exposure_and_categorical_once(options):
    X.assign(zip=zip_codes, y=claims, years=exposure).to_csv("train.csv", index=False)
    command = "fit train.csv --target y --family poisson --alpha 0.01"
    messages = run_command(f"{command} --offset years {options}").stderr
    assert messages.count("--exposure years") == messages.count("--categorical zip") == 1
    assert "Warning" not in messages
    if "report" in options:
        page = Path("report.html").read_text()
        assert "--exposure" in page
        assert "--categorical" in page
        assert "headline acceptable" not in page
    messages = run_command(f"{command} --exposure years --categorical zip").stderr
    assert "--" not in messages
