"""`riata fit` on files that are read whole."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

import riata
from tests.support.command_line import run_command, run_fit, run_predict
from tests.support.datasets import get_data_path, simulate_frame


@pytest.mark.parametrize(("target", "family"), [("y", "gaussian"), ("sick", "binomial")])
@pytest.mark.parametrize(("penalty", "l1_ratio"), [("ridge", 0), ("elasticnet", 0.5)])
def test_alpha_has_the_scale_of_path(frame, target, family, penalty, l1_ratio):
    other_target = "sick" if target == "y" else "y"
    result = run_fit(
        f"--target {target} --drop {other_target} --penalty {penalty} --alpha 0.03 --weights W "
        "--keep age --categorical visits"
    )
    X = frame.drop(columns=["y", "sick", "w"]).astype({"visits": "category"})
    options = {"sample_weight": frame["w"], "penalty_factor": {"age": 0}, "l1_ratio": l1_ratio}
    path = riata.path(X, frame[target], family, alphas=[0.03], **options)
    assert (result["family"], result["alpha"], result["l1_ratio"]) == (family, 0.03, l1_ratio)
    assert list(result["coefficients"]) == path.feature_names
    assert_allclose(list(result["coefficients"].values()), path.coef[0], atol=1e-7)
    assert result["intercept"] == pytest.approx(path.intercept[0])


def test_saved_model_is_fitted_on_all_rows(frame):
    result = run_fit("--target Y --drop sick,w --select 1se --folds 4 --seed 3 --out m.json")
    X = frame.iloc[:, :7]
    model = riata.ElasticNetCV(l1_ratio=[0.1, 0.5, 0.9, 1], select="1se", cv=4, random_state=3)
    model.fit(X, frame["y"])
    assert (result["n_rows"], result["l1_ratio"]) == (len(frame), model.l1_ratio_)
    assert_allclose(riata.load("m.json").predict(X), model.predict(X))
    assert_allclose(run_predict("m.json train.csv")["prediction"], model.predict(X), rtol=1e-12)


def test_held_out_rows_are_excluded_from_the_scored_fit():
    noise = np.random.default_rng(0).standard_normal((100, 120))
    pd.DataFrame(noise).add_prefix("c").to_csv("noise.csv", index=False)
    result = run_fit("--target c0 --penalty ridge --alpha 1e-6", "noise.csv")
    assert result["training_scores"]["r2"] > 0.99
    assert result["held_out_scores"]["r2"] < 0
    assert run_fit("--target c0 --alpha 1 --test-size 0", "noise.csv")["held_out_scores"] is None


def test_multinomial_target(frame):
    grade = np.array(["low", "mid", "top"])[np.digitize(frame["y"], [4, 8])]
    X = frame.iloc[:, :7]
    X.assign(grade=grade).to_csv("train.csv", index=False)
    result = run_fit("--target grade --penalty lasso --out m.json")
    path = riata.path(X, grade, "multinomial", alphas=[result["alpha"]])
    assert result["family"] == "multinomial"
    assert_allclose(list(result["coefficients"]["age"].values()), path.coef[0, :, 0], atol=1e-6)
    output = run_predict("m.json train.csv")
    assert list(output)[1:] == ["probability_low", "probability_mid", "probability_top"]
    assert_allclose(output.iloc[:, 1:], path.predict(X)[:, 0], atol=1e-5)
    assert (output["prediction"] == riata.load("m.json").predict(X)).all()
    assert "3 classes" in run_command("show m.json").stdout


def test_held_out_scores_of_a_test_file(frame):
    frame[:100].to_parquet("a.parquet")
    frame[100:].iloc[:, ::-1].to_csv("b.tsv", sep="\t", index=False)
    result = run_fit("--target sick --drop y --alpha 0.01 --test b.tsv --out m.json", "a.parquet")
    probabilities = run_predict("m.json b.tsv")[["probability_no", "probability_yes"]]
    expected = log_loss(frame["sick"][100:], probabilities)
    assert result["held_out_scores"]["log_loss"] == pytest.approx(expected)


def test_exclusions_imputation_and_family_are_reported(frame):
    frame["name"] = [f"person {index}" for index in range(len(frame))]
    frame.loc[:4, "y"] = np.nan
    result = run_command("fit - --target y --penalty lasso", stdin=frame.to_csv(index=False))
    for text in ("150 rows", "5 rows without 'y'", "identifiers: name", "Imputed", "gaussian"):
        assert text in result.stderr
    assert "Warning" not in result.stderr
    assert "145 rows" in result.stdout


def test_invalid_token_error_suggests_categorical(frame):
    visits = frame["visits"].astype(str).mask(frame.index == 6, "many")
    frame.assign(visits=visits).to_csv("train.csv", index=False)
    message = run_command("fit train.csv --target y", exit_code=1).stderr
    for text in ("'visits'", "'many'", "--categorical"):
        assert text in message
    assert "visits=many" in run_fit("--target y --alpha 1 --categorical visits")["coefficients"]


@pytest.mark.parametrize(
    ("name", "target", "row_total", "metric", "minimum"),
    [
        ("ames", "Sale_Price", 2930, "r2", 0.8),
        ("credit_data", "Status", 4454, "auc", 0.8),
        ("hitters", "Salary", 263, "r2", 0.2),
        ("boston", "medv", 506, "r2", 0.6),
        ("saheart", "chd", 462, "auc", 0.7),
    ],
)
def test_real_tables_require_only_a_target(name, target, row_total, metric, minimum):
    result = run_fit(f"--target {target}", shlex.quote(str(get_data_path(f"tables/{name}.csv"))))
    assert result["n_rows"] == row_total
    assert result["held_out_scores"][metric] > minimum
    if name == "ames":
        assert "Mas_Vnr_Type=None" in result["coefficients"]


@pytest.mark.parametrize("variant", ["AYR", "ayr", "Ayr.", "\uff21\uff59\uff52"])
def test_label_variants_and_a_unit_row_do_not_change_the_result(frame, variant):
    frame = frame.iloc[:, :7].assign(y=np.where(frame["y"] > 6, "high", "low"))
    frame.to_csv("train.csv", index=False)
    expected = run_fit("--target y --alpha 0.01 --out m.json --test train.csv")
    predictions = run_predict("m.json train.csv")
    frame.loc[frame["town"].eq("Ayr").idxmax(), "town"] = variant
    frame.loc[frame["y"].eq("low").idxmax(), "y"] = "LOW"
    header, rows = frame.to_csv(index=False).split("\n", 1)
    Path("train.csv").write_text(f"{header}\nyears,,$,,-,,,\n{rows}", "utf-8")
    assert run_fit("--target y --alpha 0.01 --test train.csv") == expected
    Path("new.csv").write_text(header.replace("income", "In come") + "\n" + rows, "utf-8")
    assert run_predict("m.json new.csv").equals(predictions)


@pytest.mark.parametrize("levels", [["AA", "Aa", "aa"], ["AaBb", "AABb", "aabb"]])
def test_levels_with_significant_case_stay_distinct(levels):
    pd.DataFrame({"gene": levels * 9, "y": range(27)}).to_csv("train.csv", index=False)
    assert len(run_fit("--target y --alpha 1")["coefficients"]) == 3


def test_target_outside_the_support_is_located_by_its_row_in_the_file():
    X, y = simulate_frame("poisson")
    y = np.where(X.index == 7, -1.0, y)
    y[2] = np.nan  # this row is excluded before the target is validated
    X.assign(y=y).to_csv("train.csv", index=False)
    result = run_command("fit train.csv --target y --family tweedie:1.2", exit_code=1)
    assert "target must be 0 or more for the tweedie family, but row 9 is -1" in result.stderr


def test_several_targets_with_groups_and_reweighting():
    X, y = simulate_frame()
    X.assign(a=y, b=y**2).to_csv("train.csv", index=False)
    options = "--joint --feature-groups columns --feature-groups age,visits --reweight mcp:5"
    run_fit(f"--target a --target b --alpha 1 {options} --out m.json")
    groups = {name: name for name in X} | {"age": 1, "visits": 1}
    model = riata.ElasticNet(1.0, joint=True, feature_groups=groups, reweight=("mcp", 5))
    output = run_predict("m.json train.csv")
    assert list(output) == ["prediction_a", "prediction_b"]
    assert_allclose(output, model.fit(X, np.column_stack([y, y**2])).predict(X))
    assert "relaxed" in run_fit("--target a --drop b --penalty lasso --relax --folds 3")["chosen"]


def test_existing_name_with_brackets_is_not_a_pattern(frame):
    Path("train.csv").rename("train[1].csv")
    output = run_command("fit 'train[1].csv' --target y --alpha 1 --json").stdout
    assert json.loads(output)["n_rows"] == len(frame)
