"""A library-independent data frame: one numeric matrix and dictionary-encoded categories."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Self

import msgspec
import narwhals.stable.v2 as nw
import numpy as np
lazy import pyarrow as pa

from riata.io import ColumnFormat, ColumnFormats, get_training_format
from riata.io.columns import (
    CategoricalColumn,
    TextSample,
    convert_to_arrow,
    infer_formats,
    parse_series,
    warn_about_format,
)
from riata.io.type_inference import CATEGORICAL_TYPES, FileLocale, are_plain_words
from riata.preprocessing.validation import (
    ShapeError,
    has_finite_sum,
    is_data_frame,
    validate_finite_values,
    validate_matrix,
)
from riata.utils.arrays import get_dense_rows, take_rows
from riata.utils.exceptions import InvalidDataError
from riata.utils.formatting import suggest_closest_name
from riata.utils.typing import ColumnType, DataFrame, FeatureInput, FloatArray, IndexArray, Matrix

_FORMATS_KEY = b"riata.column_formats"
# A partition cannot show the other partitions that the table has another decimal mark or date
# order than in training. While this is set, that is an error.
reading_partition = ContextVar("reading_partition", default=False)


class MissingColumnError(InvalidDataError):
    """X lacks a column that the model was fitted on."""


class DuplicateNameError(InvalidDataError):
    """Two columns or two features have the same name."""


@dataclass(frozen=True, eq=False)
class Frame:
    """The validated columns of a data frame.

    Attributes
    ----------
    column_types
        The type of every column, in input order.
    numeric_names
        The names of the columns of `numeric_values`: numbers, booleans and dates.
    numeric_values
        A matrix of shape (row count, numeric column count). NaN is a missing value.
    categories
        The text and categorical columns.
    has_missing_values
        Whether `numeric_values` may contain NaN.
    column_formats
        How the columns were parsed. Stored numbers, booleans and labels have no entry.
    """

    column_types: dict[str, ColumnType]
    numeric_names: tuple[str, ...]
    numeric_values: Matrix
    categories: dict[str, CategoricalColumn]
    has_missing_values: bool
    column_formats: ColumnFormats = frozendict()

    @classmethod
    def from_matrix(cls, matrix: Matrix, column_types: Mapping[str, ColumnType]) -> Self:
        """Wrap a validated matrix that has no missing values, without copying it."""
        return cls(dict(column_types), tuple(column_types), matrix, {}, has_missing_values=False)

    def __len__(self) -> int:
        return int(self.numeric_values.shape[0])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.column_types)

    @cached_property
    def numeric_indices(self) -> dict[str, int]:
        """The index in `numeric_values` of each numeric column."""
        return {name: index for index, name in enumerate(self.numeric_names)}

    def validate_values(self, *, has_finite_sum: bool) -> Self:
        """Reject infinite values, and return the frame with an exact `has_missing_values`."""
        if not has_finite_sum:
            validate_finite_values(self.numeric_values, self.numeric_names, allow_nan=True)
        return replace(self, has_missing_values=not has_finite_sum)

    def take_rows(self, rows: IndexArray) -> Self:
        categories = {
            name: replace(column, codes=column.codes[rows])
            for name, column in self.categories.items()
        }
        numeric_values = take_rows(self.numeric_values, rows)
        return replace(self, numeric_values=numeric_values, categories=categories)

    def select_numeric_columns(self, names: Iterable[str]) -> Self:
        """Keep all categories, and only the named numeric columns, which must be in order."""
        numeric_names = tuple(names)
        selected = {*self.categories, *numeric_names}
        indices = np.array([self.numeric_indices[name] for name in numeric_names], np.intp)
        return replace(
            self,
            column_types={
                name: column_type
                for name, column_type in self.column_types.items()
                if name in selected
            },
            numeric_names=numeric_names,
            numeric_values=self.numeric_values[:, indices],
        )


class NumericBlock:
    """A range of rows of a frame's numeric columns, converted to dense float64 once."""

    def __init__(self, frame: Frame, rows: slice = slice(None)) -> None:
        self._frame = frame
        self._values = get_dense_rows(frame.numeric_values, rows).T
        self.row_count = int(self._values.shape[1])
        self.has_missing_values = frame.has_missing_values

    def get_columns(self, names: tuple[str, ...]) -> FloatArray:
        """Return an array of shape (len(names), row count), which may be a view of the input."""
        if names == self._frame.numeric_names:
            return self._values
        indices = self._frame.numeric_indices
        return self._values[[indices[name] for name in names]]


type Features = Matrix | Frame
"""Validated X before encoding."""


def convert_named_columns(X: FeatureInput) -> FeatureInput:
    """Return a structured array or a stream of Arrow batches as a table, and any other X as is."""
    if isinstance(X, np.ndarray):
        if X.dtype.names and X.ndim == 1:
            return pa.table({name: X[name] for name in X.dtype.names})
        return X
    if not hasattr(X, "__arrow_c_stream__") or is_data_frame(X):
        return X
    return pa.table(X) if hasattr(X, "schema") or hasattr(X, "columns") else X


def read_features(X: FeatureInput, degree: int, *, validate_values: bool = True) -> Features:
    """Validate training rows. An array stays a matrix unless it needs polynomial terms.

    Without `validate_values`, the caller must pass the result to `scan_features`.
    """
    if is_data_frame(X):
        return read_frame(X, validate_values=validate_values)
    matrix = validate_matrix(X)
    if degree == 1:
        return matrix
    validate_finite_values(matrix)
    return Frame.from_matrix(matrix, create_default_types(matrix.shape[1]))


def get_numeric_values(features: Features) -> Matrix:
    return features.numeric_values if isinstance(features, Frame) else features


def take_feature_rows(features: Features, rows: IndexArray) -> Features:
    return features.take_rows(rows) if isinstance(features, Frame) else take_rows(features, rows)


def validate_feature_values(features: Features) -> None:
    """Raise `NonFiniteValueError` for the first invalid value. Only a frame may contain NaN."""
    if isinstance(features, Frame):
        validate_finite_values(features.numeric_values, features.numeric_names, allow_nan=True)
    else:
        validate_finite_values(features)


def create_default_names(column_count: int) -> list[str]:
    return [f"x{index}" for index in range(column_count)]


def create_default_types(column_count: int) -> dict[str, ColumnType]:
    """Return the column types of an array."""
    return dict.fromkeys(create_default_names(column_count), "number")


def get_column_labels(X: DataFrame) -> list[Hashable]:
    """Return a data frame's column labels, which in pandas need not be strings."""
    labels = X.column_names if nw.dependencies.is_pyarrow_table(X) else X.columns
    return list(labels.tolist() if hasattr(labels, "tolist") else labels)


def format_column_name(label: object) -> str:
    """Return the name for a column label. The integer 3 becomes "x3", as in an array."""
    if isinstance(label, str):
        return label
    return f"x{label}" if isinstance(label, Integral) else str(label)


def get_column_names(X: DataFrame) -> list[str]:
    return list(map(format_column_name, get_column_labels(X)))


def find_column_indices(X: DataFrame, required: Mapping[str, ColumnType]) -> dict[str, int]:
    """Return the index of every column by name, and check that the `required` ones exist."""
    names = get_column_names(X)
    indices = {name: index for index, name in enumerate(names)}
    if len(indices) < len(names):
        [(name, _)] = Counter(names).most_common(1)
        raise DuplicateNameError(
            f"X has more than one column named {name!r}.", argument="X", column=name
        )
    for name in required:
        if name not in indices:
            suggestion = suggest_closest_name(name, sorted(indices.keys() - required.keys()))
            raise MissingColumnError(
                f"X lacks the column {name!r}, which the model was fitted on.{suggestion}",
                argument="X",
                column=name,
            )
    return indices


def read_frame(
    X: DataFrame,
    expected_types: Mapping[str, ColumnType] | None = None,
    formats: ColumnFormats | None = None,
    *,
    is_training: bool = False,
    validate_values: bool = True,
) -> Frame:
    """Read all columns with inferred types, or only those of `expected_types` as these types.

    `formats` are those of the training columns, or None if they are unknown. Rows that are not
    `is_training` may show another decimal mark or date order.
    """
    indices = find_column_indices(X, expected_types or {})
    column_types: dict[str, ColumnType]
    if expected_types is None:
        column_types = dict.fromkeys(indices, "number")
    else:
        column_types = dict(expected_types)
    if _is_sparse_frame(X) and CATEGORICAL_TYPES.isdisjoint(column_types.values()):
        matrix = validate_matrix(X.sparse.to_coo().tocsc())
        matrix = matrix[:, [indices[name] for name in column_types]]
        validate_finite_values(matrix, list(column_types))
        return Frame.from_matrix(matrix, column_types)
    if expected_types is None:  # a table that the command line has parsed has its formats
        formats = _get_attached_formats(X)
        formats = {name: formats[name] for name in formats if name in column_types}
        column_types |= {name: formats[name].column_type for name in formats}
    frame = _read_dense_frame(
        X,
        indices,
        column_types,
        formats,
        infer_types=expected_types is None,
        is_training=is_training or expected_types is None,
    )
    if len(frame) == 0 or (expected_types is None and not column_types):
        raise ShapeError(
            f"X has shape {frame.shape}; at least one row and one column are required.",
            argument="X",
        )
    if not validate_values:
        return frame
    return frame.validate_values(has_finite_sum=has_finite_sum(frame.numeric_values))


def attach_formats(table: pa.Table, formats: ColumnFormats) -> pa.Table:
    """Return a table of parsed columns with their formats, which a model fitted on it stores."""
    defaults = (ColumnFormat("number"), ColumnFormat("boolean"))
    selected = {
        name: formats[name]
        for name in table.column_names
        if name in formats and formats[name] not in defaults
    }
    return table.replace_schema_metadata({_FORMATS_KEY: msgspec.json.encode(selected)})


def _get_attached_formats(X: DataFrame) -> ColumnFormats:
    metadata = X.schema.metadata if nw.dependencies.is_pyarrow_table(X) else None
    if not metadata or _FORMATS_KEY not in metadata:
        return {}
    return msgspec.json.decode(metadata[_FORMATS_KEY], type=dict[str, ColumnFormat])


def _is_sparse_frame(X: DataFrame) -> bool:
    """Return whether X is a pandas frame whose columns are all sparse with fill value 0."""
    # The attribute "sparse" is also that of a column with this name.
    if not (nw.dependencies.is_pandas_dataframe(X) and X.shape[1] and hasattr(X, "sparse")):
        return False
    return {getattr(dtype, "fill_value", None) for dtype in X.dtypes} == {0}


def _read_dense_frame(
    X: DataFrame,
    indices: Mapping[str, int],
    column_types: dict[str, ColumnType],
    formats: ColumnFormats | None,
    *,
    infer_types: bool,
    is_training: bool,
) -> Frame:
    labels = get_column_labels(X)
    table = nw.from_native(X, eager_only=True)
    is_native_numeric = _find_native_numeric_columns(table)
    column_formats = dict(formats or {})
    for name, column_format in column_formats.items():
        if column_format.missing_markers and name in indices:
            is_native_numeric[indices[name]] = False
    training_formats = None if is_training else formats or {}
    locale = FileLocale(partial(_iter_text_columns, X), ",")
    # Native numeric columns are listed by their index in X, and converted together below.
    numeric_columns: dict[str, FloatArray | int] = {}
    categories = {}
    for name, column_type in column_types.items():
        index = indices[name]
        if column_type == "number" and is_native_numeric[index]:
            numeric_columns[name] = index
            continue
        expected = column_formats.get(name)
        if not infer_types:
            expected = get_training_format(formats, name, column_type)
        series = table.get_column(labels[index])
        has_convention = expected and (expected.decimal_mark or expected.date_order)
        is_final = has_convention and reading_partition.get()
        column = parse_series(
            series, name, locale, expected, None if is_final else training_formats
        )
        column_types[name] = column.column_type
        if column.column_format:
            column_formats[name] = column.column_format
        if isinstance(column.values, CategoricalColumn):
            categories[name] = column.values
        else:
            numeric_columns[name] = column.values
    if is_training and "category" in column_types.values() and table.implementation.is_pyarrow():
        categories |= _restore_pandas_orders(X, categories)
    numeric_names = tuple(numeric_columns)
    matrix = _stack_columns(table, list(numeric_columns.values()))
    return Frame(
        column_types,
        numeric_names,
        matrix,
        categories,
        has_missing_values=True,  # until `validate_values` has read them
        column_formats=column_formats,
    )


def _restore_pandas_orders(
    table: pa.Table, categories: Mapping[str, CategoricalColumn]
) -> dict[str, CategoricalColumn]:
    """Return the columns whose order a pandas categorical declared before `Table.from_pandas`."""
    restored = {}
    for entry in (table.schema.pandas_metadata or {}).get("columns", []):
        name = entry.get("field_name")
        is_categorical = entry.get("pandas_type") == "categorical" and name in categories
        if is_categorical and pa.types.is_dictionary(table[name].type):
            levels = table[name].combine_chunks().dictionary
            if not isinstance(levels, pa.ExtensionArray) and not levels.equals(levels.sort()):
                order = tuple(label for label in categories[name].labels if label is not None)
                restored[name] = replace(categories[name], declared_order=order)
    return restored


def _iter_text_columns(X: DataFrame) -> Iterator[tuple[str, pa.Array]]:
    """Yield the name and the values of each column of strings."""
    table = nw.from_native(X, eager_only=True)
    for label, dtype in table.schema.items():
        if dtype in (nw.String, nw.Object):
            array = convert_to_arrow(table.get_column(label))
            if array.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
                yield format_column_name(label), array.cast(pa.string())


# Streaming. The first rows determine the types and formats, unless they have text to parse.


def needs_text_samples(head: DataFrame) -> bool:
    """Return whether later rows could change the type or the format of a text column."""
    if _get_attached_formats(head):
        return False
    columns = (text.drop_null().to_pylist() for _, text in _iter_text_columns(head))
    return any(not any(labels) or not are_plain_words(labels) for labels in columns)


def sample_text_columns(X: DataFrame) -> dict[str, TextSample]:
    """Return a sample of each text column. `merge_samples` merges those of two batches."""
    columns = _iter_text_columns(X)
    return {
        name: TextSample.from_text(text) for name, text in columns if text.null_count < len(text)
    }


def infer_streamed_formats(
    head: DataFrame, samples: Mapping[str, TextSample]
) -> tuple[dict[str, ColumnType], ColumnFormats]:
    """Return the types and formats that all rows would have in memory. `samples` may be empty."""
    if not samples:
        frame = read_frame(head)
        return frame.column_types, frame.column_formats
    column_types: dict[str, ColumnType] = {}
    formats = {}
    inferred = infer_formats(samples, dict.fromkeys(samples))
    table = nw.from_native(head, eager_only=True)
    labels = get_column_labels(head)
    for name, index in find_column_indices(head, {}).items():
        column_format: ColumnFormat | None
        if name in inferred:
            warn_about_format(name, inferred[name])
            column_format = inferred[name].column_format
            column_types[name] = column_format.column_type
        else:
            series = table.get_column(labels[index])
            column_types[name], _, column_format = parse_series(series, name, FileLocale(list, ","))
        if column_format and column_types[name] != "text":
            formats[name] = column_format
    return column_types, formats


def _find_native_numeric_columns(table: nw.DataFrame[DataFrame]) -> list[bool]:
    """Return for each column whether `to_numpy` converts it to numbers correctly."""
    if table.implementation.is_pandas():  # On wide frames this is much faster than the schema.
        dtypes = table.to_native().dtypes.tolist()
        return [isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes]
    numeric_dtypes = (nw.Float64, nw.Float32, nw.Int64, nw.Int32)
    return [type(dtype) in numeric_dtypes for dtype in table.schema.dtypes()]


def _stack_columns(table: nw.DataFrame[DataFrame], columns: Sequence[FloatArray | int]) -> Matrix:
    """Stack arrays and columns of `table`, given by index. A single-block frame is not copied."""
    is_arrow = table.implementation.is_pyarrow()
    indices = [column for column in columns if isinstance(column, int)]
    if indices and len(indices) == len(columns) and not is_arrow:
        if indices == list(range(table.shape[1])):
            return table.to_numpy()
        return table[:, indices].to_numpy()
    matrix = np.empty((len(table), len(columns)), order="F")
    if is_arrow:  # `to_numpy` on a whole Arrow table converts row by row.
        arrow_table = table.to_native()
        columns = [
            arrow_table[column].to_numpy() if isinstance(column, int) else column
            for column in columns
        ]
    elif indices:
        positions = [position for position, column in enumerate(columns) if isinstance(column, int)]
        matrix[:, positions] = table[:, indices].to_numpy()
    for position, column in enumerate(columns):
        if not isinstance(column, int):
            matrix[:, position] = column
    return matrix
