"""A table gives the same model and predictions through every library, format and interface.

CSV stores no types, which limits it in exactly these ways:

1. A label that is a missing marker ("", "NA", "null") is a missing value in training.
2. A label has no surrounding whitespace, and a whole number no fraction ("1.0"), in training.
3. Levels have no declared order, and a categorical column needs `--categorical`.
4. The label "" and a missing value are the same field, so a model that has both as levels cannot
   distinguish them at prediction.

Parquet has one limit: it stores the order of text levels, but not that of integer levels.

Run many more examples with `--hypothesis-profile thorough`.
"""

import csv
from contextlib import chdir
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import riata
from tests.support.command_line import run_command
from tests.support.tables import ROW_COUNT, LabelColumnSpec, draw_table

ALPHA = 0.02
L1_RATIO = 0.3  # below 1, so that the optimum is unique
TOLERANCE = 1e-4  # a streamed fit stops at an optimality of 1e-5
STREAMING_FAMILIES = ["gaussian", "binomial", "multinomial", "poisson", "gamma"]
CSV_TRAINING_LABELS = frozendict({"": None, "NA": None, "null": None, " Male": "Male", "1.0": "1"})
COMMAND_LINE_OPTIONS = frozendict(sample_weight="--weights", offset="--offset")

pytestmark = pytest.mark.filterwarnings("ignore::riata.RiataWarning")


@dataclass(frozen=True)
class Rows:
    """The same rows as typed storage and as CSV fields, and where their partitions start."""

    stored: pa.Table
    text: pa.Table
    split_rows: list[int]

    def slice(self, start, length):
        split_rows = [row - start for row in self.split_rows if start < row < start + length]
        return Rows(self.stored.slice(start, length), self.text.slice(start, length), split_rows)

    def split(self, table):
        boundaries = [0, *self.split_rows, len(table)]
        return [table[start:stop] for start, stop in pairwise(boundaries)]


def fit_frame(spec, frame, select_columns):
    """Fit the estimator that `riata fit --alpha` would, on the columns of `frame`."""
    row_arguments = {name: frame[name] for name in spec.row_arguments}
    if spec.family in ("binomial", "multinomial"):
        weight = np.asarray(row_arguments.get("sample_weight", np.ones(ROW_COUNT)))
        model = riata.LogisticRegression(ALPHA * weight.sum(), l1_ratio=L1_RATIO)
    elif spec.family == "cox":
        model = riata.CoxRegression(ALPHA, l1_ratio=L1_RATIO)
    else:
        model = riata.GLM(ALPHA, family=spec.family, l1_ratio=L1_RATIO)
    y = select_columns(frame, spec.target_names) if spec.family == "cox" else frame["y"]
    return model.fit(select_columns(frame, list(spec.features)), y, **row_arguments)


def predict_frame(spec, model, frame):
    predict = getattr(model, "predict_proba", model.predict)
    offset = frame["offset"] if "offset" in spec.row_arguments else None
    return np.asarray(predict(frame, offset=offset))


def select_by_subscript(frame, names):
    return frame[names]


class PythonRoute:
    """Fits and predicts the frames that `convert` creates."""

    is_csv = False

    def __init__(self, convert, select_columns=select_by_subscript, *, is_streamed=False):
        self.convert = convert
        self.select_columns = select_columns
        self.is_streamed = is_streamed

    def save_model(self, spec, rows):
        fit_frame(spec, self.convert(rows), self.select_columns).save("model.json")

    def predict_rows(self, spec, rows):
        return predict_frame(spec, riata.load("model.json"), self.convert(rows))


class CommandLineRoute:
    """Fits and predicts one file, or streams one file for each partition."""

    def __init__(self, *, is_csv, is_streamed):
        self.is_csv = is_csv
        self.is_streamed = is_streamed

    def save_model(self, spec, rows):
        options = [f"--target {','.join(spec.target_names)} --family {spec.family}"]
        options += [f"{COMMAND_LINE_OPTIONS[name]} {name}" for name in spec.row_arguments]
        if self.is_csv:
            options += [
                f"--categorical {name}"
                for name, column in spec.features.items()
                if isinstance(column, LabelColumnSpec) and column.is_categorical
            ]
        options.append(f"--alpha {ALPHA} --l1-ratio {L1_RATIO} --test-size 0 --out model.json")
        run_command(f"fit {self._write_files(rows, 'train')} {' '.join(options)}")

    def predict_rows(self, spec, rows):
        run_command(f"predict model.json {self._write_files(rows, 'new')} --out out.parquet")
        output = pd.read_parquet("out.parquet")
        probabilities = output.filter(like="probability_")
        return (output["prediction"] if probabilities.empty else probabilities).to_numpy()

    def _write_files(self, rows, stem):
        """Write `rows`, and return the arguments that read them."""
        table = rows.text if self.is_csv else rows.stored
        parts = rows.split(table) if self.is_streamed else [table]
        extension = "csv" if self.is_csv else "parquet"
        paths = [f"{stem}{index}.{extension}" for index in range(len(parts))]
        for part, path in zip(parts, paths, strict=True):
            (write_csv if self.is_csv else write_parquet)(part, path)
        return " ".join([*paths, "--stream"] if self.is_streamed else paths)


def write_csv(table, path):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, table.column_names)
        writer.writeheader()
        writer.writerows(table.to_pylist())


def write_parquet(table, path):
    """Write `table` with the metadata of pandas, which marks integer columns as categorical."""
    metadata = pa.Schema.from_pandas(table.to_pandas(), preserve_index=False).metadata
    has_integer_levels = any(
        pa.types.is_dictionary(data_type) and pa.types.is_integer(data_type.value_type)
        for data_type in table.schema.types
    )
    pq.write_table(table.replace_schema_metadata(metadata if has_integer_levels else None), path)


def convert_to_polars(rows):
    """Return a Polars frame. Its only categorical type with an order, Enum, has text levels."""
    columns = {}
    for name, column in zip(rows.stored.column_names, rows.stored.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            labels = list(map(str, column.chunk(0).dictionary.to_pylist()))
            columns[name] = pl.Series(rows.text[name].to_pylist(), dtype=pl.Enum(labels))
        else:
            columns[name] = pl.from_arrow(column)
    return pl.DataFrame(columns)


def convert_to_dask(rows):
    frame = rows.stored.to_pandas()
    return dd.from_delayed(list(map(dask.delayed, rows.split(frame))), meta=frame.iloc[:0])


ROUTES = frozendict(
    pandas=PythonRoute(lambda rows: rows.stored.to_pandas()),
    pandas_nullable=PythonRoute(lambda rows: rows.stored.to_pandas().convert_dtypes()),
    pandas_arrow=PythonRoute(lambda rows: rows.stored.to_pandas(types_mapper=pd.ArrowDtype)),
    polars=PythonRoute(convert_to_polars),
    arrow=PythonRoute(lambda rows: pa.concat_tables(rows.split(rows.stored)), pa.Table.select),
    dask=PythonRoute(convert_to_dask, is_streamed=True),
    csv=CommandLineRoute(is_csv=True, is_streamed=False),
    csv_streamed=CommandLineRoute(is_csv=True, is_streamed=True),
    parquet=CommandLineRoute(is_csv=False, is_streamed=False),
    parquet_streamed=CommandLineRoute(is_csv=False, is_streamed=True),
)


def create_rows(columns, split_rows):
    text = {name: pa.array(column.text, pa.string()) for name, column in columns.items()}
    stored = {
        name: text[name] if column.is_stored_as_text else column.values
        for name, column in columns.items()
    }
    return Rows(pa.table(stored), pa.table(text), sorted(split_rows))


def create_expected_frame(spec, columns, fit_route):
    """Return the typed values in pandas, less what the file of `fit_route` cannot represent."""
    frame = pa.table({name: column.values for name, column in columns.items()}).to_pandas()
    for name, column_spec in spec.features.items():
        if isinstance(fit_route, PythonRoute) or not isinstance(column_spec, LabelColumnSpec):
            continue
        if fit_route.is_csv or isinstance(column_spec.labels[0], int):
            labels = columns[name].values.to_pylist()
            frame[name] = pd.Categorical([CSV_TRAINING_LABELS.get(item, item) for item in labels])
    return frame


def find_ambiguous_csv_rows(columns):
    """Return a mask of the rows that limit 4 concerns."""
    is_ambiguous = np.zeros(ROW_COUNT, bool)
    for column in columns.values():
        if "" in column.text and None in column.text:
            is_ambiguous |= [not field for field in column.text]
    return is_ambiguous


def assert_same_model(actual, expected):
    assert_array_equal(actual.feature_names_, expected.feature_names_)
    feature_std = expected.fitted_model_.training.feature_std
    assert_allclose(actual.coef_ * feature_std, expected.coef_ * feature_std, atol=TOLERANCE)


@pytest.mark.parametrize("fit_route_name", ROUTES)
@settings(max_examples=settings.default.max_examples // 15)
@given(data=st.data())
def test_model_and_predictions_do_not_depend_on_the_route(fit_route_name, data):
    fit_route = ROUTES[fit_route_name]
    families = STREAMING_FAMILIES if fit_route.is_streamed else [*STREAMING_FAMILIES, "cox"]
    spec = data.draw(draw_table(families), label="table")
    split_rows = data.draw(st.sets(st.integers(1, ROW_COUNT - 1), max_size=2), label="split_rows")
    # `riata predict` reads an offset from the column that `riata fit` recorded.
    lacks_offset_name = "offset" in spec.row_arguments and isinstance(fit_route, PythonRoute)
    route_names = [
        name
        for name, route in ROUTES.items()
        if isinstance(route, PythonRoute) or not lacks_offset_name
    ]
    predict_route = ROUTES[data.draw(st.sampled_from(route_names), label="predict_route")]
    start = data.draw(st.integers(0, ROW_COUNT - 1), label="start")
    length = min(data.draw(st.sampled_from([ROW_COUNT, 3, 1]), label="length"), ROW_COUNT - start)

    columns = spec.create_columns()
    rows = create_rows(columns, split_rows)
    expected_frame = create_expected_frame(spec, columns, fit_route)
    expected_model = fit_frame(spec, expected_frame, select_by_subscript)
    expected = predict_frame(spec, expected_model, expected_frame)

    with TemporaryDirectory() as directory, chdir(directory):
        fit_route.save_model(spec, rows)
        assert_same_model(riata.load("model.json"), expected_model)
        actual = predict_route.predict_rows(spec, rows.slice(start, length))

    selected = slice(start, start + length)
    is_compared = np.ones(length, bool)
    if predict_route.is_csv and not fit_route.is_csv:
        is_compared = ~find_ambiguous_csv_rows(columns)[selected]
    assert_allclose(actual[is_compared], expected[selected][is_compared], TOLERANCE, TOLERANCE)
