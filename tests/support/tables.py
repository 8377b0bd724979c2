"""Hypothesis strategies for tables whose columns have typed values and a spelling as text."""

import datetime
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from tests.support.datasets import simulate_target

ROW_COUNT = 48
PLAIN_LABELS = ("north", "south")
AWKWARD_LABELS = (
    *("NA", "", "null", "None", "?", " Male", "Male", "1.0", "1", "007", "2.5"),
    *("Zoë", 'a, "b"', "two\nlines"),
)


def format_european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def format_accounting(value):
    return f"({-value:,.2f})" if value < 0 else f"{value:,.2f}"


def format_duration(value):
    minutes, seconds = divmod(value.seconds, 60)
    return f"{value.days} days {minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


# The Arrow type of each type of column, and its spellings.
ARROW_TYPES = frozendict(
    number=pa.float64(),
    integer=pa.int64(),
    boolean=pa.bool_(),
    date=pa.date32(),
    timestamp=pa.timestamp("ms"),
    zoned_timestamp=pa.timestamp("us", "UTC"),
    duration=pa.duration("us"),
)
SPELLINGS = frozendict(
    number={
        "plain": repr,
        "scientific": "{:.12e}".format,
        "thousands": "{:,.2f}".format,
        "european": format_european,
        "spaces": lambda value: format_european(value).replace(".", " "),
        "accounting": format_accounting,
        "currency": "{:,.2f} €".format,
        "percent": lambda value: f"{100 * value:.0f}%",
        "unit": "{:.2f} kg".format,
    },
    integer={"plain": str, "float": "{:.1f}".format, "currency": "${:,}".format},
    boolean={"python": str, "upper": lambda value: str(value).upper()},
    date={"iso": str, "day_first": "{:%d/%m/%Y}".format, "month_name": "{:%b %d, %Y}".format},
    timestamp={"iso": str, "compact": "{:%Y%m%dT%H%M%S}".format, "us": "{:%m/%d/%Y %T}".format},
    zoned_timestamp={"iso": datetime.datetime.isoformat},
    duration={"pandas": format_duration},
)


class Column(NamedTuple):
    values: pa.Array
    text: list[str | None]  # the fields of a CSV file
    is_stored_as_text: bool = False  # whether frames and Parquet files contain `text` too


@dataclass(frozen=True)
class ValueColumnSpec:
    """A column of numbers, booleans, dates or durations."""

    column_type: str
    spelling: str
    magnitude: int
    is_stored_as_text: bool
    missing_rows: range

    def create_column(self, rng):
        values = insert_missing_values(self._draw_values(rng), self.missing_rows)
        format_value = SPELLINGS[self.column_type][self.spelling]
        text = [None if value is None else format_value(value) for value in values]
        return Column(pa.array(values, ARROW_TYPES[self.column_type]), text, self.is_stored_as_text)

    def _draw_values(self, rng):
        durations = [
            datetime.timedelta(seconds=int(seconds))
            for seconds in rng.integers(0, 400 * 86_400, ROW_COUNT)
        ]
        timestamps = [datetime.datetime(2023, 1, 1) + duration for duration in durations]
        match self.column_type:
            case "number":
                return rng.normal(self.magnitude, self.magnitude, ROW_COUNT).round(2).tolist()
            case "integer":
                return rng.integers(0, 3 * self.magnitude, ROW_COUNT).tolist()
            case "boolean":
                return (rng.random(ROW_COUNT) < 0.5).tolist()
            case "date":
                return [timestamp.date() for timestamp in timestamps]
            case "timestamp":
                return timestamps
            case "zoned_timestamp":
                zone = datetime.timezone(datetime.timedelta(hours=2))
                return [timestamp.replace(tzinfo=zone) for timestamp in timestamps]
            case "duration":
                return durations


@dataclass(frozen=True)
class LabelColumnSpec:
    """A text column, or a categorical column whose levels are declared in the order of `labels`."""

    labels: tuple[str | int, ...]
    is_categorical: bool
    missing_rows: range

    def create_column(self, rng):
        codes = rng.permutation(np.arange(ROW_COUNT) % len(self.labels)).tolist()
        codes = pa.array(insert_missing_values(codes, self.missing_rows), pa.int32())
        values = pa.DictionaryArray.from_arrays(codes, self.labels, ordered=True)
        text = values.dictionary_decode().cast(pa.string())
        return Column(values if self.is_categorical else text, text.to_pylist())


@dataclass(frozen=True)
class TableSpec:
    """The parameters from which `create_columns` generates a table."""

    family: str
    features: dict[str, ValueColumnSpec | LabelColumnSpec]
    row_arguments: list[str] = field(default_factory=list)  # "sample_weight" and "offset"
    seed: int = 0

    @property
    def target_names(self):
        return ["time", "event"] if self.family == "cox" else ["y"]

    def create_columns(self):
        """Return the features, the targets and the row arguments, by name."""
        rng = np.random.default_rng(self.seed)
        columns = {name: spec.create_column(rng) for name, spec in self.features.items()}
        target = simulate_target(2 * rng.standard_normal(ROW_COUNT), self.family, rng)
        if self.family in ("binomial", "multinomial"):
            target = np.array(["no", "yes", "maybe"])[target.astype(int)]
        vectors = dict(zip(self.target_names, np.atleast_2d(target.T), strict=True))
        if "sample_weight" in self.row_arguments:
            vectors["sample_weight"] = rng.choice([0, 0.5, 1, 2, 3], ROW_COUNT)
        if "offset" in self.row_arguments:
            vectors["offset"] = rng.normal(0, 0.3, ROW_COUNT)
        for name, vector in vectors.items():
            columns[name] = Column(pa.array(vector), list(map(str, vector.tolist())))
        return columns


def insert_missing_values(values, rows):
    return [None if row in rows else value for row, value in enumerate(values)]


# No rows, scattered rows, and runs that can cover the first or the last partition.
missing_row_ranges = st.sampled_from(
    [range(0), range(2, ROW_COUNT, 5), range(16), range(ROW_COUNT - 16, ROW_COUNT)]
)


@st.composite
def draw_value_column(draw):
    column_type = draw(st.sampled_from(["number", "number", *SPELLINGS]))
    spelling = draw(st.sampled_from(list(SPELLINGS[column_type])))
    if column_type == "integer" and spelling != "currency":
        is_stored_as_text = False  # in typed storage, strings such as "3" and "3.0" are labels
    elif spelling == "percent":
        is_stored_as_text = True  # a model trained on plain numbers rejects "5%" as ambiguous
    else:
        is_stored_as_text = draw(st.booleans())
    magnitude = draw(st.sampled_from([1, 500, 10**6]))
    missing_rows = draw(missing_row_ranges)
    return ValueColumnSpec(column_type, spelling, magnitude, is_stored_as_text, missing_rows)


@st.composite
def draw_label_column(draw):
    is_categorical = draw(st.booleans())
    labels = draw(st.lists(st.sampled_from(AWKWARD_LABELS), max_size=4, unique=True))
    if is_categorical and draw(st.booleans()):
        labels = draw(st.lists(st.integers(-1, 12), min_size=2, max_size=4, unique=True))
    elif not is_categorical or len(labels) < 2:  # without words, text would hold numbers
        labels += PLAIN_LABELS
    labels = tuple(draw(st.permutations(labels)))
    return LabelColumnSpec(labels, is_categorical, draw(missing_row_ranges))


@st.composite
def draw_table(draw, families):
    family = draw(st.sampled_from(families))
    specs = draw(st.lists(draw_value_column() | draw_label_column(), min_size=1, max_size=5))
    names = ["sample_weight"] if family == "multinomial" else ["sample_weight", "offset"]
    row_arguments = [name for name in names if draw(st.booleans())]
    features = dict(zip("abcde", specs, strict=False))
    return TableSpec(family, features, row_arguments, seed=draw(st.integers(0, 999)))
