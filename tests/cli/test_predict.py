"""`riata predict` on files that are read whole."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

import riata
from tests.support.command_line import run_command, run_fit, run_predict
from tests.support.datasets import simulate_data, simulate_frame


def test_ids_are_copied_and_formulas_escaped(frame):
    frame.assign(sick=np.where(frame["sick"] == "yes", 1, -1)).to_csv("train.csv", index=False)
    run_command("fit train.csv --target sick --drop y --alpha 0.01 --out m.json")
    new = frame[:3].assign(id=["007", "=1+1", "x"], town=["AYR", "Ayr", "Zug"]).iloc[:, ::-1]
    new.rename(columns=str.upper).rename(columns={"ID": "id"}).to_csv("new.csv", index=False)
    result = run_command("predict m.json new.csv --id id --out p.csv")
    assert "'Zug' in 'town'" in result.stderr
    assert "AYR" not in result.stderr
    output = pd.read_csv("p.csv", dtype=str)
    assert list(output) == ["id", "prediction", "probability_-1", "probability_1"]
    assert output["id"].tolist() == ["007", "'=1+1", "x"]
    assert set(output["prediction"]) <= {"-1", "1"}


@pytest.mark.parametrize("zero_based", [True, False])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_svmlight(zero_based, family):
    X, y = simulate_data("sparse wide", family)
    X = X.toarray()
    dump_svmlight_file(X, y, "a.svm", zero_based=zero_based)
    X_new = X[:5].copy()
    X_new[:, [0, -1]] = 0  # the file then does not show its first index
    dump_svmlight_file(X_new, y[:5], "b.svm", zero_based=zero_based)
    run_command("fit a.svm --alpha 0.05 --out m.json --test b.svm")
    expected = riata.path(X, y, family, l1_ratio=0.5, alphas=[0.05]).predict(X_new)[:, 0]
    assert_allclose(run_predict("m.json b.svm").iloc[:, -1], expected, rtol=1e-4)


def test_model_fitted_on_an_array_matches_columns_by_position():
    X, y = simulate_data()
    model = riata.Ridge().fit(X, y)
    model.save("m.json")
    pd.DataFrame(X, columns=list("abcdefgh")).to_csv("new.csv", index=False)
    assert_allclose(run_predict("m.json new.csv")["prediction"], model.predict(X))


def test_offset_is_read_from_the_column_of_training():
    X, y = simulate_frame("poisson")
    offset = np.linspace(0, 1, len(y))
    X.assign(y=y, lived=offset).to_csv("train.csv", index=False)
    result = run_fit("--target y --family Poisson --offset lived --alpha 0.1 --out m.json")
    path = riata.path(X, y, "poisson", l1_ratio=0.5, alphas=[0.1], offset=offset)
    assert_allclose(run_predict("m.json train.csv")["prediction"], path.predict(X, offset)[:, 0])
    assert set(result["held_out_scores"]) == {"rmse", "deviance", "d2"}


def test_strata_are_read_from_the_column_of_training():
    X, y = simulate_frame("cox")
    site = np.arange(len(y)) % 2
    X.assign(days=y[:, 0], died=y[:, 1] > 0, site=site).to_csv("train.csv", index=False)
    result = run_fit("--target days,died --family cox --strata site --select bic --out m.json")
    model = riata.CoxRegression(result["alpha"], l1_ratio=result["l1_ratio"])
    model.fit(X, y, strata=site)
    output = run_predict("m.json train.csv --times 5,10")
    assert list(output) == ["prediction", "survival_5", "survival_10"]
    assert_allclose(output.iloc[:, 1:], model.predict_survival(X, [5, 10], strata=site), 1e-6)
