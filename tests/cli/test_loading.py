"""`riata fit` and `riata predict` on several files, read whole or streamed."""

import gzip
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import accuracy_score, log_loss, r2_score, roc_auc_score

import riata
from riata.data.splitting import PositionalSplit
from riata.io import csv, parquet, readers
from tests.support.command_line import run_command, run_fit, run_predict

FILE_BOUNDARIES = [0, 400, 400, 410, 1500]
read_modes = pytest.mark.parametrize("read_mode", ["", "--stream"])


@pytest.fixture
def row_count():
    return 1500


@pytest.fixture(autouse=True)
def frame(frame, monkeypatch):
    """The frame with two missing targets, also in part-8 to part-11, of which part-9 is empty."""
    monkeypatch.setattr(csv, "CHUNK_BYTES", 20_000)
    monkeypatch.setattr(parquet, "MIN_PARTITION_VALUES", 3000)
    monkeypatch.setattr(parquet, "BATCH_VALUES", 0)
    monkeypatch.setattr(parquet, "MIN_BATCH_ROWS", 250)
    frame.loc[[2, 900], ["y", "sick"]] = None
    # CSV cannot declare an order of levels.
    frame["plan"] = frame["plan"].cat.reorder_categories(sorted(frame["plan"].cat.categories))
    frame.to_csv("train.csv", index=False)
    for number, (start, stop) in enumerate(pairwise(FILE_BOUNDARIES), start=8):
        frame[start:stop].to_csv(f"part-{number}.csv", index=False)
        frame[start:stop].to_parquet(f"part-{number}.parquet", index=False, row_group_size=300)
    return frame


def get_coefficient_frame(result):
    outputs = list(result["intercept"]) if isinstance(result["intercept"], dict) else [0]
    return pd.DataFrame(result["coefficients"], index=outputs)


def assert_same_model(actual, expected):
    for key in "family", "classes", "n_rows", "left_out":
        assert actual[key] == expected[key]
    assert actual["alpha"] == pytest.approx(expected["alpha"])
    assert list(actual["coefficients"]) == list(expected["coefficients"])
    assert_allclose(
        get_coefficient_frame(actual), get_coefficient_frame(expected), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(
    "files", ["'part-*.csv'", "'part-*.parquet'", "part-8.csv 'part-1?.parquet'"]
)
@read_modes
@pytest.mark.parametrize(
    "roles", ["--target y --drop sick", "--target SICK --drop y --weights w --categorical visits"]
)
def test_several_files_give_the_model_of_one_file(files, read_mode, roles):
    options = f"{roles} --penalty elasticnet --l1-ratio 0.5 --folds 3 --test-size 0"
    actual = run_fit(f"{options} {read_mode}", files)
    expected = run_fit(options)
    assert_same_model(actual, expected)
    assert actual["training_scores"] == pytest.approx(expected["training_scores"], rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        "--target visits --family poisson --offset w --drop sick,y --l1-ratio 0.5 --test-size 0",
        "--target y,age --drop sick --l1-ratio 0.5 --test-size 0",
        "--target town --drop sick --alpha 0.01 --l1-ratio 0.5 --test-size 0",
        "--target y --drop sick,joined --degree 2 --alpha 0.01 --l1-ratio 0.5 --test-size 0",
        "--target y --drop sick --l1-ratio 0.5 --test 'part-1*.csv'",
        "--target smokes --select bic --l1-ratio 1 --test-size 0",
    ],
)
def test_streamed_fit_equals_in_memory_fit(options):
    actual = run_fit(f"{options} --folds 3 --stream")
    expected = run_fit(f"{options} --folds 3")
    assert_same_model(actual, expected)
    for key in "training_scores", "held_out_scores":
        assert (actual[key] or {}) == pytest.approx(expected[key] or {}, rel=1e-4)


@pytest.mark.filterwarnings("ignore::riata.UnseenLevelWarning")
@pytest.mark.parametrize(("target", "other_target"), [("y", "sick"), ("sick", "y")])
def test_streamed_held_out_rows_are_excluded_from_the_scored_fit(frame, target, other_target):
    result = run_fit(f"--target {target} --drop {other_target} --alpha 0.01 --stream")
    frame = frame.dropna(subset=target)
    X = frame.drop(columns=["y", "sick"])
    y = frame[target]
    is_test = PositionalSplit(0.2, 0).get_test_mask(0, 1498)
    assert abs(is_test.sum() - 300) < 5
    if target == "y":
        model = riata.ElasticNet(0.01).fit(X[~is_test], y[~is_test])
        expected = {"r2": r2_score(y[is_test], model.predict(X[is_test]))}
    else:
        model = riata.LogisticRegression(0.008 * len(y), l1_ratio=0.5).fit(X[~is_test], y[~is_test])
        probabilities = model.predict_proba(X[is_test])[:, 1]
        is_positive = y[is_test] == "yes"
        expected = {
            "log_loss": log_loss(is_positive, probabilities),
            "auc": roc_auc_score(is_positive, probabilities),
            "accuracy": accuracy_score(is_positive, probabilities > 0.5),
        }
    actual = {key: result["held_out_scores"][key] for key in expected}
    assert actual == pytest.approx(expected, rel=1e-4)


def test_files_are_streamed_if_they_exceed_memory(monkeypatch):
    command = "fit 'part-*.parquet' --target y --alpha 0.1 --test 'part-1*.parquet' --json"
    in_memory = run_command(command)
    assert "Read 1,500 rows" in in_memory.stderr
    monkeypatch.setattr(readers, "has_available_memory", lambda byte_count: byte_count < 100_000)
    streamed = run_command(command)
    assert "Streaming 1,500 rows and 10 columns from 4 files" in streamed.stderr
    assert "Read " not in streamed.stderr
    expected_scores = json.loads(in_memory.stdout)["held_out_scores"]
    assert json.loads(streamed.stdout)["held_out_scores"] == pytest.approx(expected_scores, 1e-4)


def test_streamed_csv_with_a_title_locale_and_label_variants(frame):
    expected = run_fit("--target y --alpha 0.01 --test-size 0 --stream")
    frame = frame.assign(note='a "long"\nnote', joined=frame["joined"].dt.strftime("%d/%m/%Y"))
    frame.loc[1000:, "sick"] = frame["sick"].str.upper()
    text = "Visits, by town\n\n" + frame.to_csv(sep=";", decimal=",") + "\n\nSource: the clinic\n"
    Path("export.csv.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("cp1252")))
    actual = run_fit("--target y --alpha 0.01 --test-size 0 --stream --drop note", "export.csv.gz")
    assert_same_model(actual, expected)


def test_nan_that_parquet_statistics_do_not_count_is_imputed(frame):
    columns = {name: frame[name].fillna(0).to_numpy(float, copy=True) for name in ("age", "y")}
    columns["age"][1200] = np.nan
    pq.write_table(pa.table(columns), "nan.parquet")
    options = "--target y --alpha 0.001"
    expected = run_fit(options, "nan.parquet")
    assert_same_model(run_fit(f"{options} --stream", "nan.parquet"), expected)


@read_modes
@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_predictions_have_the_order_of_the_files(read_mode, extension):
    run_command("fit train.csv --target sick --alpha 0.01 --drop y --out m.json")
    expected = run_predict("m.json train.csv --id visits")
    actual = run_predict(f"m.json 'part-*.{extension}' --id visits {read_mode}")
    pd.testing.assert_frame_equal(actual, expected)
    result = run_command(f"predict m.json 'part-*.{extension}' --out p.parquet {read_mode}")
    assert "Wrote 1,500 predictions" in result.stderr
    assert_allclose(pd.read_parquet("p.parquet")["probability_yes"], expected["probability_yes"])


def overwrite_bytes(name, start, stop):
    data = bytearray(Path(name).read_bytes())
    data[start:stop] = b"\xff" * len(data[start:stop])
    Path(name).write_bytes(data)


FAULTS = {
    "corrupt footer": (
        lambda frame: overwrite_bytes("part-11.parquet", -50, None),
        "part-11.parquet: the Parquet file is corrupt",
    ),
    "corrupt pages": (
        lambda frame: overwrite_bytes("part-11.parquet", 8, 4000),
        "part-11.parquet: the Parquet file is corrupt",
    ),
    "missing column": (
        lambda frame: frame.drop(columns="age").to_parquet("part-10.parquet"),
        "part-10.parquet lacks the column 'age'",
    ),
    "extra column": (
        lambda frame: frame.assign(z=1).to_parquet("part-10.parquet"),
        "part-10.parquet has a column 'z'",
    ),
    "infinite value": (
        lambda frame: frame.assign(age=np.inf).to_parquet("part-10.parquet"),
        "part-10.parquet",
    ),
}


@read_modes
@pytest.mark.parametrize("fault", FAULTS)
def test_invalid_file_is_named_and_no_output_is_written(frame, read_mode, fault):
    inject_fault, message = FAULTS[fault]
    run_command("fit train.csv --target y --alpha 0.1 --out m.json")
    inject_fault(frame)
    model_bytes = Path("m.json").read_bytes()
    result = run_command(f"fit 'part-*.parquet' --target y --out m.json {read_mode}", exit_code=1)
    assert message in result.stderr
    assert Path("m.json").read_bytes() == model_bytes
    if fault != "extra column":
        command = f"predict m.json 'part-*.parquet' --out p.csv {read_mode}"
        assert "part-1" in run_command(command, exit_code=1).stderr
        assert not Path("p.csv").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("old,Ayr,1,True,plus,2020-01-01,1,1,no,1", "row 1301: column 'age' has 'old'"),
        ("1,Ayr,1", "row 1301 has 3 fields"),
    ],
)
def test_invalid_streamed_row_has_the_row_number_of_the_file(line, message):
    lines = Path("train.csv").read_text().splitlines()
    lines[1300] = line
    Path("train.csv").write_text("\n".join(lines))
    assert message in run_command("fit train.csv --target y --stream", exit_code=1).stderr


def test_column_whose_type_differs_between_files_is_rejected(frame):
    frame[400:410].assign(age="old").to_csv("part-10.csv", index=False)
    message = run_command("fit 'part-*.csv' --target y --stream", exit_code=1).stderr
    assert "part-10.csv, row 2: column 'age' has 'old'" in message
    assert "--categorical age" in message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'none-*.csv'", "No file matches none-*.csv"),
        ("train.csv '*.csv'", "train.csv is named twice"),
        ("train.csv --stream --report r.html", "--report requires rows in memory"),
        ("train.csv --stream --family cox", "cox family cannot be fitted on streamed data"),
        ("train.csv --scheduler tcp://127.0.0.1:port", "No Dask scheduler responds at"),
        ("- --stream", "- cannot be streamed"),
        ("'part-*.csv' --out part-9.csv", "would overwrite an input"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    assert message in run_command(f"fit {arguments} --target y", exit_code=1).stderr


def test_total_row_in_a_streamed_file_is_rejected():
    with open("train.csv", "a") as file:
        file.write(",Total,,,,,6000,9000,,\n")
    result = run_command("fit train.csv --target y --stream", exit_code=1)
    assert "seems to contain totals" in result.stderr
