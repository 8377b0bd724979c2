"""Partitioned datasets, pandas metadata, files without a header, encodings and svmlight."""

import json
import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

import riata
from riata.io.parquet import ParquetPartition
from tests.support.command_line import run_command, run_fit, run_predict
from tests.support.processes import requires_linux

FIT_OPTIONS = "--alpha 0.01 --test-size 0"
read_modes = pytest.mark.parametrize("read_mode", ["", "--stream"])


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": generator.normal(size=90),
            "region": np.tile(["north", "a/b é", "west"], 30),
            "year": np.repeat([2020, 2021], 45),
        }
    )
    noise = generator.normal(size=90)
    frame["y"] = frame["x"] + 3 * (frame["region"] == "west") + frame["year"] % 2 + noise
    return frame


def assert_same_as_python(result, X, y):
    """Compare the coefficients of `result` with those of a fit in Python, and return that fit."""
    model = riata.ElasticNet(0.01).fit(X, y)
    expected = dict(zip(model.feature_names_, model.coef_, strict=True))
    actual = dict.fromkeys(expected, 0.0) | result["coefficients"]
    assert actual == pytest.approx(expected, abs=1e-4)
    return model


def write_with_spark_files(frame):
    table = pa.Table.from_pandas(frame).replace_schema_metadata()
    keys = ["region", "year"]
    ds.write_dataset(table, "data", format="parquet", partitioning=keys, partitioning_flavor="hive")
    for name in "_SUCCESS", "._SUCCESS.crc", "region=west/year=2020/.part-0.parquet.crc":
        Path("data", name).write_text("crc")


DATASET_WRITERS = {
    "pandas": lambda frame: frame.to_parquet("data", partition_cols=["region", "year"]),
    "polars": lambda frame: pl.from_pandas(frame).write_parquet("data", partition_by="region"),
    "spark": write_with_spark_files,
}


@read_modes
@pytest.mark.parametrize(
    ("writer", "files"),
    [
        ("pandas", "data"),
        ("polars", "data/"),
        ("spark", "data"),
        ("spark", "'data/*'"),
        ("spark", "'data/**'"),
        ("pandas", "'data/*/*/*.parquet'"),
    ],
)
def test_partition_keys_are_columns(frame, writer, files, read_mode):
    DATASET_WRITERS[writer](frame)
    result = run_fit(f"--target y {FIT_OPTIONS} --out m.json {read_mode}", files)
    model = assert_same_as_python(result, frame.drop(columns="y"), frame["y"])
    output = run_predict(f"m.json {files} --id x,region,year {read_mode}")
    assert len(output) == len(frame)
    assert_allclose(output["prediction"], model.predict(output), atol=1e-4)


def test_key_of_a_single_partition_is_read_if_the_model_needs_it(frame):
    write_with_spark_files(frame)
    run_fit(f"--target y {FIT_OPTIONS} --out m.json", "data")
    output = run_predict("m.json data/region=west/year=2021/part-0.parquet")
    rows = frame.query("region == 'west' and year == 2021")
    assert_allclose(output["prediction"], riata.load("m.json").predict(rows))


def test_omp_num_threads_limits_the_reader_threads(frame, monkeypatch):
    write_with_spark_files(frame)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    iter_tables = ParquetPartition.iter_tables
    lock = threading.Lock()

    def iter_exclusively(*arguments):
        assert lock.acquire(blocking=False)
        try:
            tables = list(iter_tables(*arguments))
        finally:
            lock.release()
        yield from tables

    monkeypatch.setattr(ParquetPartition, "iter_tables", iter_exclusively)
    run_fit(f"--target y {FIT_OPTIONS} --stream", "data")


@read_modes
def test_partition_key_of_csv_files_is_a_column(frame, read_mode):
    for year, rows in frame.groupby("year"):
        os.makedirs(f"data/year={year}")
        rows.drop(columns="year").to_csv(f"data/year={year}/part-0.csv", index=False)
    result = run_fit(f"--target y {FIT_OPTIONS} {read_mode}", "data")
    assert_same_as_python(result, frame.drop(columns="y"), frame["y"])


@read_modes
@pytest.mark.parametrize("index", [pd.RangeIndex(5, 185, 2), pd.Index(np.arange(90) ** 2 / 2)])
def test_pandas_index_is_read_only_if_an_option_names_it(frame, index, read_mode):
    frame = frame.sort_values("y").set_index(index.rename("rank"))
    frame.to_parquet("data.parquet")
    result = run_fit(f"--target y {FIT_OPTIONS} --out m.json {read_mode}", "data.parquet")
    assert_same_as_python(result, frame.drop(columns="y"), frame["y"])
    assert run_predict(f"m.json data.parquet --id rank {read_mode}")["rank"].tolist() == [*index]
    dropped = run_fit(f"--target y {FIT_OPTIONS} --drop rank {read_mode}", "data.parquet")
    assert dropped["coefficients"] == result["coefficients"]


@read_modes
@pytest.mark.parametrize("is_ordered", [False, True])
def test_pandas_categoricals_give_the_terms_of_python(frame, is_ordered, read_mode):
    frame["code"] = pd.Categorical(np.tile([10, 2, 7], 30))
    arms = np.where(frame["year"] == 2020, "drug", "placebo")
    frame["arm"] = pd.Categorical(arms, ["placebo", "drug"], ordered=is_ordered)
    frame = frame.drop(columns=["region", "year"])
    frame.to_parquet("data.parquet", row_group_size=40)
    result = run_fit(f"--target y {FIT_OPTIONS} {read_mode}", "data.parquet")
    assert_same_as_python(result, frame.drop(columns="y"), frame["y"])
    assert "arm=drug" in result["coefficients"]


@read_modes
@pytest.mark.parametrize("delimiter", [",", " "])
def test_model_of_a_file_without_a_header_predicts_such_files(frame, delimiter, read_mode):
    frame = frame[["y", "x", "region", "year"]].set_axis(["x0", "x1", "x2", "x3"], axis=1)
    frame.to_csv("data.txt", sep=delimiter, header=False, index=False)
    result = run_fit(f"--target x0 --no-header {FIT_OPTIONS} --out m.json {read_mode}", "data.txt")
    X = frame.drop(columns="x0")
    expected = assert_same_as_python(result, X, frame["x0"]).predict(X)
    X.to_csv("new.txt", sep=delimiter, header=False, index=False)
    X.iloc[:, ::-1].to_csv("named.txt", sep=delimiter, index=False)
    for arguments in "data.txt --no-header", "data.txt", "new.txt", "named.txt":
        output = run_predict(f"m.json {arguments} {read_mode}")
        assert_allclose(output["prediction"], expected, atol=1e-4)
    X.iloc[:, 1:].to_csv("new.txt", sep=delimiter, header=False, index=False)
    assert "fitted on 4" in run_command("predict m.json new.txt", exit_code=1).stderr


@read_modes
def test_model_stores_the_encoding_and_the_missing_markers(frame, read_mode):
    frame.loc[3, "x"] = np.nan
    frame.to_csv("data.csv", index=False, encoding="mac-roman", na_rep="-999")
    frame.to_csv("utf8.csv", index=False)
    options = f"--target y {FIT_OPTIONS} --encoding macroman --na-values -999,?? --out m.json"
    result = run_fit(f"{options} {read_mode}", "data.csv")
    expected = assert_same_as_python(result, frame.drop(columns="y"), frame["y"]).predict(frame)
    for file in "data.csv", "utf8.csv":
        output = run_predict(f"m.json {file} --id region {read_mode}")
        assert output["region"].tolist() == frame["region"].tolist()
        assert_allclose(output["prediction"], expected, atol=1e-4)


@read_modes
def test_missing_markers_apply_to_stored_numbers(frame, read_mode):
    frame.loc[3, "x"] = np.nan
    frame.fillna(-999).to_parquet("data.parquet")
    result = run_fit(f"--target y {FIT_OPTIONS} --na-values -999 {read_mode}", "data.parquet")
    assert_same_as_python(result, frame.drop(columns="y"), frame["y"])


@pytest.mark.parametrize("encoding", ["latin-99", "hex"])
def test_unknown_encoding_is_rejected(encoding):
    assert "--encoding" in run_command(f"fit a.csv --encoding {encoding}", exit_code=2).stderr


def test_svmlight_indices_are_those_of_the_training_file():
    X = np.random.default_rng(0).normal(size=(40, 3))
    y = X @ [1, 2, 3]
    dump_svmlight_file(X, y, "train.svm", zero_based=True)
    run_command(f"fit train.svm {FIT_OPTIONS} --out m.json")
    Path("new.svm").write_text("0 1:1 3:1\n")
    result = run_command("predict m.json new.svm")
    expected = riata.load("m.json").predict([[0, 1, 0]])[0]
    assert float(result.stdout.split()[1]) == pytest.approx(expected)
    assert "Warning" in result.stderr
    riata.Ridge().fit(X, y).save("python.json")
    Path("new.svm").write_text("0 1:1 3:1 4:1\n")
    assert "start at 0 or at 1" in run_command("predict python.json new.svm", exit_code=1).stderr


def test_svmlight_query_stays_on_one_side_of_the_split():
    queries = np.repeat(np.arange(30), 6)
    y = np.random.default_rng(0).normal(size=30)[queries]
    dump_svmlight_file(np.eye(30)[queries], y, "train.svm", query_id=queries)
    result = json.loads(run_command("fit train.svm --penalty ridge --folds 3 --json").stdout)
    assert result["held_out_scores"]["r2"] < 0.1


@requires_linux
@pytest.mark.parametrize(
    "command",
    ["predict m.json data.csv --out /dev/fd/{}", "fit data.csv --target y --alpha 1 --out link"],
)
def test_output_to_a_file_descriptor_appends(frame, command):
    frame.to_csv("data.csv", index=False)
    run_fit(f"--target y {FIT_OPTIONS} --out m.json", "data.csv")
    Path("all.txt").write_text("earlier\n")
    with open("all.txt", "ab") as file:
        os.symlink(f"/proc/self/fd/{file.fileno()}", "link")
        run_command(command.format(file.fileno()))
    lines = Path("all.txt").read_text().splitlines()
    assert lines[:2] in (["earlier", "prediction"], ["earlier", "{"])
