"""One type inference for frames and files, and the formats that a model stores."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import riata
from tests.support.assertions import raises_data_error
from tests.support.command_line import run_command, run_fit, run_predict

pytestmark = pytest.mark.filterwarnings("ignore::riata.RiataWarning")
read_modes = pytest.mark.parametrize("read_mode", ["", "--stream"])

OPTIONS = "--target y --alpha 0 --test-size 0 --out m.json"
NUMBERS = np.arange(1, 13)
DAYS = pd.date_range("2024-02-02", periods=12)
CONVERTERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_csv(path, sep=",", **columns):
    pd.DataFrame(columns).to_csv(path, index=False, sep=sep)


def fit_identity(text, values):
    """Save a model that predicts the parsed value of x, which is `values` for `text`."""
    write_csv("train.csv", x=text, y=np.asarray(values, float))
    run_fit(OPTIONS)
    return riata.load("m.json")


def count_days(dates):
    return (pd.DatetimeIndex(dates) - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1)


COLUMNS = {
    "thousands": (
        [f"{number}.234" for number in NUMBERS[:11]] + ["1,5"],
        [*NUMBERS[:11] * 1000 + 234, 1.5],
    ),
    "currency": ([f"${number},200" for number in NUMBERS], NUMBERS * 1000 + 200),
    "percent": ([f"{number}%" for number in NUMBERS], NUMBERS / 100),
    "unit": ([f"{number} kg" for number in NUMBERS], NUMBERS),
    "marker": ([*map(str, NUMBERS[:11]), ".."], [*NUMBERS[:11], np.nan]),
    "boolean": (["TRUE", "false", "false"] * 4, [1, 0, 0] * 4),
    "date": (list(DAYS.strftime("%d/%m/%Y")), count_days(DAYS)),
    "compact date": (list(DAYS.strftime("%Y%m%dT%H%M%S")), count_days(DAYS)),
    "time": ([f"{number + 10}.00.00" for number in NUMBERS], (NUMBERS + 10) / 24),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_text_gives_the_same_model_through_every_interface(name):
    text, values = COLUMNS[name]
    y = np.sqrt(NUMBERS)
    numbers = pd.DataFrame({"x": np.asarray(values, float)})
    expected = riata.Lasso(0.0).fit(numbers, y).predict(numbers)
    X = pd.DataFrame({"x": text})
    for convert in CONVERTERS.values():
        model = riata.Lasso(0.0).fit(convert(X), y)
        assert_allclose(np.asarray(model.predict(convert(X))), expected, rtol=1e-6)
    X.assign(y=y).to_parquet("all.parquet")
    for index in range(2):
        X.assign(y=y)[6 * index : 6 * index + 6].to_csv(f"part-{index}.csv", index=False)
    for files in "all.parquet", "'part-*.csv'", "all.parquet --stream", "'part-*.csv' --stream":
        run_fit(OPTIONS, files)
        assert_allclose(run_predict(f"m.json {files}")["prediction"], expected, rtol=1e-6)
        assert_allclose(riata.load("m.json").predict(X[:1]), expected[:1], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "new_text", "expected"),
    [
        ("thousands", ["2.500"], [2500]),
        ("thousands", ["2.500", "3.25"], [2.5, 3.25]),
        ("currency", ["2,500", "$3"], [2500, 3]),
        ("unit", ["2"], [2]),
        ("date", ["01/03/2024"], count_days(["2024-03-01"])),
        ("date", ["01/03/2024", "01/13/2024"], count_days(["2024-01-03", "2024-01-13"])),
        ("unit", ["2000 g"], None),
        ("currency", ["€5"], None),
        ("percent", ["5"], None),
        ("thousands", ["5%"], None),
        ("thousands", ["18:00:00"], None),
        ("date", ["2024-02-03T10:00:00+09:00"], None),
    ],
)
def test_new_rows_are_parsed_in_the_stored_format(name, new_text, expected):
    model = fit_identity(*COLUMNS[name])
    write_csv("new.csv", x=new_text, other="a")
    new = pd.DataFrame({"x": new_text})
    if expected is None:
        with raises_data_error(column="x", row=0):
            model.predict(new)
        assert "row 2: column 'x'" in run_command("predict m.json new.csv", exit_code=1).stderr
    else:
        assert_allclose(model.predict(new), expected)
        assert_allclose(run_predict("m.json new.csv")["prediction"], expected)


def test_convention_of_another_column_overrides_or_contradicts_the_stored_one():
    text, values = COLUMNS["thousands"]
    write_csv("train.csv", x=text, z=["0,5", "1,5", "0,5"] * 4, y=values)
    run_fit(OPTIONS)
    write_csv("new.csv", x=["2.500"], z=["0.5"])
    assert_allclose(run_predict("m.json new.csv")["prediction"], 2.5, rtol=1e-5)
    write_csv("new.csv", x=["2.500"], z=["1"], unused=["0.5"])
    assert "thousands or decimals" in run_command("predict m.json new.csv", exit_code=1).stderr


def test_streamed_prediction_rejects_a_later_file_with_another_convention():
    fit_identity(*COLUMNS["thousands"])
    write_csv("new-1.csv", x=["2.500"], other="a")
    write_csv("new-2.csv", x=["3.25"], other="a")
    result = run_command("predict m.json 'new-*.csv' --stream --out p.csv", exit_code=1)
    assert "new-2.csv, row 2" in result.stderr


def test_dask_prediction_rejects_a_partition_with_another_convention():
    model = fit_identity(*COLUMNS["date"])
    X = pd.DataFrame({"x": ["01/02/2024", "01/03/2024", "01/13/2024"]})
    with raises_data_error(column="x", source="partition 2"):
        model.predict(CONVERTERS["dask"](X)).compute()


@read_modes
def test_target_weights_and_offset_keep_their_formats(read_mode):
    text, _ = COLUMNS["thousands"]
    write_csv("part-1.csv", x=NUMBERS[:6], y=text[:6], w=text[:6], o=text[:6])
    write_csv("part-2.csv", x=NUMBERS[6:], y=text[6:], w=text[6:], o=text[6:])
    write_csv("test.csv", x=[1, 2], y=["2.500", "3.500"], w=["1.000", "1"], o=["2.400", "3.500"])
    options = "--target y --weights w --offset o --alpha 1 --test test.csv --out m.json"
    result = run_fit(f"{options} {read_mode}", "'part-*.csv'")
    assert result["held_out_scores"]["rmse"] == pytest.approx(100 * np.sqrt(1000 / 1001))
    assert_allclose(run_predict("m.json test.csv")["prediction"], [2400, 3500])


def test_streamed_files_with_different_units_are_rejected():
    write_csv("part-1.csv", x=[f"{number} kg" for number in NUMBERS], y=NUMBERS)
    write_csv("part-2.csv", x=[f"{number} g" for number in NUMBERS[:9]], y=NUMBERS[:9])
    result = run_command(f"fit 'part-*.csv' {OPTIONS} --stream", exit_code=1)
    assert "part-2.csv, row 2: column 'x' has '1 g'" in result.stderr


@pytest.mark.parametrize("source", ["python", "train.csv", "train.parquet"])
def test_levels_give_the_same_predictions_in_python_and_on_the_command_line(source):
    frame = pd.DataFrame({"x": ["NA", "1.0", "", " Male", "TRUE", "b"] * 2, "y": NUMBERS % 6})
    frame.to_csv("train.csv", index=False)
    frame.to_parquet("train.parquet")
    if source == "python":
        riata.Ridge(1e-9).fit(frame[["x"]], frame["y"]).save("m.json")
    else:
        run_fit("--target y --alpha 1e-9 --penalty ridge --test-size 0 --out m.json", source)
    expected = [2, 2, 2, 4, 5, 0] * 2 if source == "train.csv" else frame["y"]
    assert_allclose(riata.load("m.json").predict(frame), expected, atol=1e-5)
    for file in "train.csv", "train.parquet":
        assert_allclose(run_predict(f"m.json {file}")["prediction"], expected, atol=1e-5)


@pytest.mark.parametrize("is_zoned", [False, True])
def test_time_zone_awareness_must_equal_that_of_training(is_zoned):
    naive = pd.DataFrame({"x": DAYS})
    zoned = pd.DataFrame({"x": DAYS.tz_localize("Asia/Tokyo")})
    training, new = (zoned, naive) if is_zoned else (naive, zoned)
    model = riata.Ridge().fit(training, NUMBERS)
    assert_allclose(model.predict(training.astype(str)), model.predict(training))
    for X in new, new.astype(str):
        with raises_data_error(column="x"):
            model.predict(X)
    model.save("m.json")
    new.to_parquet("new.parquet")
    assert "time zone" in run_command("predict m.json new.parquet", exit_code=1).stderr


def test_century_of_two_digit_years_is_reported_and_stored():
    X = pd.DataFrame({"born": ["1/31/55", "1/31/72", "1/31/90"]})
    with pytest.warns(riata.RiataWarning, match="1955 to 1990"):
        model = riata.Lasso(0.0).fit(X, [1955, 1972, 1990])
    assert_allclose(model.predict(pd.DataFrame({"born": ["1/31/30"]})), 1930, atol=0.1)


def test_objects_with_named_columns_are_matched_by_name():
    frame = pd.DataFrame({"a": NUMBERS * 1.0, "b": NUMBERS % 3})
    converters = [
        pa.RecordBatch.from_pandas,
        lambda frame: pa.Table.from_pandas(frame).to_reader(),
        lambda frame: frame.to_records(index=False),
    ]
    for convert in converters:
        model = riata.Lasso(0.0).fit(convert(frame), frame["a"])
        assert_allclose(model.predict(convert(frame[["b", "a"]])), frame["a"])
        assert model.score(convert(frame[["b", "a"]]), frame["a"]) == pytest.approx(1)


@pytest.mark.parametrize("frequency", ["M", "Q"])
def test_periods_are_dates(frequency):
    X = pd.DataFrame({"x": pd.period_range("2024-01", periods=12, freq=frequency)})
    y = count_days(X["x"].dt.start_time)
    riata.Lasso(0.0).fit(X, y).save("m.json")
    assert_allclose(riata.load("m.json").predict(X), y)
    X.to_csv("new.csv", index=False)
    X.to_parquet("new.parquet")
    for file in "new.csv", "new.parquet":
        assert_allclose(run_predict(f"m.json {file}")["prediction"], y)


def test_declared_order_is_kept_and_order_of_appearance_is_not():
    arms = ["placebo", "drug"] * 6
    declared = pd.DataFrame({"arm": pd.Categorical(arms, arms[:2])})
    ordered = pa.DictionaryArray.from_arrays([0, 1] * 6, arms[:2], ordered=True)
    enum = pl.DataFrame({"arm": pl.Series(arms, dtype=pl.Enum(arms[:2]))})
    tables = [declared, CONVERTERS["dask"](declared), CONVERTERS["arrow"](declared), enum]
    for X in *tables, pa.table({"arm": ordered}):
        assert riata.Ridge().fit(X, NUMBERS).feature_names_ == ["arm=drug"]
    for X in (
        pd.DataFrame({"arm": arms}, dtype="category"),
        pl.DataFrame({"arm": pl.Series(arms, dtype=pl.Categorical)}),
        pa.table({"arm": pa.array(arms).dictionary_encode()}),
    ):
        assert riata.Ridge().fit(X, NUMBERS).feature_names_ == ["arm=placebo"]
    declared.assign(y=NUMBERS).to_parquet("pandas.parquet")
    enum.with_columns(y=NUMBERS).write_parquet("polars.parquet")
    for files in "pandas.parquet", "polars.parquet", "pandas.parquet --stream":
        assert list(run_fit(OPTIONS, files)["coefficients"]) == ["arm=drug"]


def test_categorical_type_is_not_reinterpreted():
    X = pd.DataFrame({"x": ["5%", "2.5%", "NA"] * 4}, dtype="category")
    assert riata.Ridge().fit(X, NUMBERS).feature_names_ == ["x=2.5%", "x=5%", "x=NA"]


@pytest.mark.parametrize("files", ["train.csv", "train.csv --stream", "train.parquet --stream"])
def test_na_values_are_stored(files):
    frame = pd.DataFrame({"x": [*NUMBERS[:11], -999.0], "c": ["a", "b", "n.d."] * 4, "y": NUMBERS})
    frame.to_csv("train.csv", index=False)
    frame.to_parquet("train.parquet")
    run_fit("--target y --alpha 0.01 --test-size 0 --out m.json --na-values=-999,n.d.", files)
    clean = frame.replace({-999: np.nan, "n.d.": None})
    expected = riata.ElasticNet(0.01).fit(clean[["x", "c"]], NUMBERS).predict(clean)
    assert_allclose(riata.load("m.json").predict(frame), expected, rtol=1e-4)
    assert_allclose(run_predict(f"m.json {files}")["prediction"], expected, rtol=1e-4)


@pytest.mark.parametrize(("censored", "event"), [(1, 2), ("LIVING", "DECEASED")])
def test_event_names_the_status_value(censored, event):
    is_event = NUMBERS % 3 > 0
    x = NUMBERS % 5
    write_csv("train.csv", x=x, time=NUMBERS, status=np.where(is_event, event, censored))
    options = "--family cox --target time,status --alpha 0 --test-size 0"
    assert "--event" in run_command(f"fit train.csv {options}", exit_code=1).stderr
    assert "not occur" in run_command(f"fit train.csv {options} --event 7", exit_code=1).stderr
    result = run_fit(f"{options} --event {event}")
    expected = riata.CoxRegression(0.0).fit(x[:, None], np.c_[NUMBERS, is_event])
    assert result["coefficients"]["x"] == pytest.approx(expected.coef_[0])
    write_csv("test.csv", x=x, time=NUMBERS, status=0)
    command = f"fit train.csv {options.removesuffix('--test-size 0')} --event {event}"
    assert "row 2" in run_command(f"{command} --test test.csv", exit_code=1).stderr


@read_modes
def test_exposure_is_the_offset_of_its_logarithm(read_mode):
    x = NUMBERS % 5
    write_csv("train.csv", x=x, years=NUMBERS, y=NUMBERS // 2 + x)
    run_fit(f"{OPTIONS} --family poisson --exposure years {read_mode}")
    offset = np.log(NUMBERS)
    model = riata.GLM(0.0, family="poisson").fit(x[:, None], NUMBERS // 2 + x, offset=offset)
    expected = model.predict(x[:, None], offset=offset)
    assert_allclose(run_predict(f"m.json train.csv {read_mode}")["prediction"], expected, 1e-5)
    Path("new.csv").write_text("x,years\n1,2\n1,0\n")
    assert "not positive (0) in row 3" in run_command("predict m.json new.csv", exit_code=1).stderr
    assert (
        "log link" in run_command(f"fit train.csv {OPTIONS} --exposure years", exit_code=1).stderr
    )


@read_modes
@pytest.mark.parametrize("target", [DAYS, pd.to_timedelta(NUMBERS * 36, "h")])
def test_date_and_duration_targets_are_in_days(read_mode, target):
    frame = pd.DataFrame({"x": NUMBERS, "y": target})
    frame.to_csv("train.csv", index=False)
    frame.to_parquet("train.parquet")
    expected = riata.Lasso(0.0).fit(frame[["x"]], frame["y"]).coef_[0]
    for file in "train.csv", "train.parquet", "train.csv train.parquet":
        result = run_fit(f"--target y --alpha 0 --test train.csv {read_mode}", file)
        assert result["coefficients"]["x"] == pytest.approx(expected)
        assert result["held_out_scores"]["r2"] == pytest.approx(1)


@read_modes
def test_class_of_zero_weight_does_not_decide_the_family(read_mode):
    write_csv("train.csv", x=NUMBERS, y=list("abc") * 4, w=[1, 1, 0] * 4)
    result = run_fit(f"--target y --weights w --alpha 0.1 --test-size 0 {read_mode}")
    assert result["classes"] == ["a", "b"]
