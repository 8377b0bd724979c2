"""Convert one column of a data frame to numbers or to a `CategoricalColumn`.

Arrow is the interchange format of the data-frame libraries. It is imported on first use.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
lazy import narwhals.stable.v2 as nw
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from narwhals.stable.v2.typing import IntoSeries

from riata.io import DURATION_UNIT, SECONDS_PER_DAY, ColumnFormat, ColumnFormats, type_inference
from riata.io.type_inference import CATEGORICAL_TYPES, FileLocale, InferredFormat, TextColumn
from riata.utils.exceptions import InvalidDataError, RiataWarning, emit_warning
from riata.utils.typing import ColumnType, DataFrame, FloatArray, IndexArray
lazy from riata.io import parsing, strings

_TICKS_PER_SECOND = frozendict(s=1, ms=10**3, us=10**6, ns=10**9)
_LABEL_SUBSTITUTIONS = (
    (re.compile(r"^(-?\d+),(\d+)$"), r"\1.\2"),
    (re.compile(r"^(-?\d+)\.00?$"), r"\1"),
    (re.compile(r"^(\d{4}-\d\d-\d\d)[ t]00:00:00(\.0+)?$"), r"\1"),
    (re.compile(r"([^\W\d_])\.$"), r"\1"),
)
_EMPTY_LOCALE = FileLocale(list, ",")


@dataclass(frozen=True)
class CategoricalColumn:
    """A dictionary-encoded column.

    Attributes
    ----------
    codes : ndarray of shape (n_samples,)
        The index in `labels` of each row's value.
    labels : list of str or None
        The distinct values. None stands for a missing value.
    declared_order : tuple of str, optional
        The levels in the order that the column's type declares. Some may have no rows.
    """

    codes: IndexArray
    labels: list[str | None]
    declared_order: tuple[str, ...] | None = None

    def get_label(self, row: int) -> str | None:
        """Return the label of `row`."""
        return self.labels[int(self.codes[row])]


class ParsedColumn(NamedTuple):
    """The values of a column: levels, or floats with NaN for missing values."""

    column_type: ColumnType
    values: FloatArray | CategoricalColumn
    column_format: ColumnFormat | None = None  # None for stored numbers, booleans and labels


def read_column(
    series: nw.Series[IntoSeries], name: str, expected_type: ColumnType | None
) -> tuple[ColumnType, FloatArray | CategoricalColumn]:
    """Return the type and the values of a series that is not part of X. See `parse_series`."""
    expected = None if expected_type is None else ColumnFormat(expected_type, unit=None)
    column_type, values, _ = parse_series(series, name, _EMPTY_LOCALE, expected, {})
    return column_type, values


def parse_series(
    series: nw.Series[IntoSeries],
    name: str,
    locale: FileLocale,
    expected: ColumnFormat | None = None,
    training_formats: ColumnFormats | None = None,
) -> ParsedColumn:
    """Convert `series` to the `expected` format, or to an inferred one.

    For new rows, pass the `training_formats` of all columns. `expected` then yields to another
    decimal mark or date order that the table shows.
    """
    array = convert_to_arrow(series)
    stored_type = get_column_type(array.type, name)
    column_type = expected.column_type if expected else stored_type
    if column_type in CATEGORICAL_TYPES:
        column = _convert_to_categorical(array, series, expected)
        if expected or stored_type == "category" or _are_levels(column.labels):
            return ParsedColumn(column_type, column, expected)
        return _parse_labels(column, name, locale, None, None)
    if expected and array.null_count == len(array):
        return ParsedColumn(column_type, np.full(len(array), np.nan), expected)
    if stored_type in CATEGORICAL_TYPES:
        column = _convert_to_categorical(array, series, expected)
        return _parse_labels(column, name, locale, expected, training_formats)
    if (stored_type == "date") != (column_type == "date"):
        raise InvalidDataError(
            f"Column {name!r} contains {stored_type}s, but contained {column_type}s in training.",
            column=name,
        )
    column_format = find_stored_format(array, name, expected)
    if expected and expected.missing_markers and column_type == "number":
        numbers = pa.array(convert_to_floats(array))
        array = strings.replace_markers(numbers, expected.missing_markers)
    return ParsedColumn(column_type, convert_to_floats(array), column_format)


def find_stored_format(
    array: pa.Array, name: str, expected: ColumnFormat | None
) -> ColumnFormat | None:
    """Return the format of stored values, if they have one. Check it against `expected`."""
    dtype = array.type
    if not pa.types.is_temporal(dtype):
        return expected
    if pa.types.is_duration(dtype) or pa.types.is_time(dtype):
        if expected and expected.unit not in (None, "", DURATION_UNIT):
            raise InvalidDataError(
                f"Column {name!r} contains durations, but had the unit {expected.unit!r} in "
                "training. Convert it to numbers in that unit.",
                column=name,
            )
        return expected or ColumnFormat("number", unit=DURATION_UNIT)
    has_time_zone = pa.types.is_timestamp(dtype) and dtype.tz is not None
    has_values = array.null_count < len(array)
    if expected and expected.has_time_zone not in (None, has_time_zone) and has_values:
        reason = parsing.describe_time_zone_mismatch(expected)
        raise InvalidDataError(f"Column {name!r} {reason}", column=name)
    return expected or ColumnFormat("date", has_time_zone=has_time_zone)


def get_column_type(dtype: pa.DataType, name: str) -> ColumnType:
    """Return the column type of the Arrow type `dtype`. `name` is used in the error message."""
    types = pa.types
    if types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype):
        return "text"
    if types.is_dictionary(dtype):
        return "category"
    if types.is_boolean(dtype):
        return "boolean"
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return "date"
    if types.is_primitive(dtype) or types.is_decimal(dtype) or types.is_null(dtype):
        return "number"
    raise InvalidDataError(
        f"Column {name!r} is of type {dtype}. Drop it, or convert it to numbers, booleans, text, "
        "a category or dates.",
        column=name,
    )


def format_label(value: object) -> str | None:
    """Return the label of a level, independent of the type that stores it: 1 and 1.0 give "1"."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | Decimal):
        if value != value:  # NaN
            return None
        return str(int(value)) if float(value).is_integer() else repr(float(value))
    return str(value).removesuffix(" 00:00:00")


def normalize_label(label: str) -> str:
    """Return the key that " Yes", "YES" and "yes." have in common, as do "1", "1.0" and "1,0"."""
    key = " ".join(unicodedata.normalize("NFKC", label).replace("\ufeff", "").lower().split())
    for pattern, replacement in _LABEL_SUBSTITUTIONS:
        key = pattern.sub(replacement, key)
    return key


def convert_to_arrow(series: nw.Series[IntoSeries]) -> pa.Array:
    """Return the values as one array."""
    try:
        array = series.to_arrow()
    except pa.ArrowException, TypeError, OverflowError:  # pandas: mixed objects, or a sparse dtype
        pairs = zip(series.to_list(), series.is_null().to_list(), strict=True)
        values = [None if is_null else value for value, is_null in pairs]
        if all(isinstance(value, int | float | np.number | None) for value in values):
            return pa.array(np.array(values, np.float64))
        return pa.array([format_label(value) for value in values], pa.string())
    return convert_extension(_combine_chunks(array))


def _combine_chunks(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def convert_extension(array: pa.Array) -> pa.Array:
    """Convert pandas periods to their start times, and intervals to levels."""
    extension_name = getattr(array.type, "extension_name", None)
    if extension_name == "pandas.period":
        return pa.array(array.type.to_pandas_dtype().__from_arrow__(array).to_timestamp())
    if extension_name == "pandas.interval":
        return _encode_labels(array).dictionary_encode()
    return array


def _encode_labels(array: pa.ExtensionArray) -> pa.Array:
    values = array.type.to_pandas_dtype().__from_arrow__(array)
    return pa.array(list(map(str, values)), pa.string(), mask=np.asarray(values.isna()))


def convert_to_floats(array: pa.Array | pa.ChunkedArray) -> FloatArray:
    """Convert dates to days since 1970-01-01, and durations and times of day to days."""
    divisor = 1
    if pa.types.is_temporal(array.type):
        if pa.types.is_date(array.type):
            array = array.cast(pa.timestamp("ms"))
        divisor = SECONDS_PER_DAY * _TICKS_PER_SECOND[array.type.unit]
        array = _combine_chunks(array).view(
            pa.int64() if array.type.bit_width == 64 else pa.int32()
        )
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / divisor


def _convert_to_categorical(
    array: pa.Array, series: nw.Series[IntoSeries], expected: ColumnFormat | None
) -> CategoricalColumn:
    if pa.types.is_null(array.type):
        array = array.cast(pa.string())
    encoded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
    dictionary = encoded.dictionary
    if isinstance(dictionary, pa.ExtensionArray):  # pandas intervals and periods
        dictionary = _encode_labels(dictionary)
    labels = list(map(format_label, dictionary.to_pylist()))
    if expected and (expected.has_missing_tokens or expected.missing_markers):
        missing_labels = set(expected.missing_markers)
        if expected.has_missing_tokens:
            missing_labels.update(strings.MISSING_TOKENS.to_pylist())
        labels = [
            None if label is None or label.strip() in missing_labels else label for label in labels
        ]
    declared_order = None
    if encoded is array and _has_declared_order(array, series):
        declared_order = tuple(label for label in dict.fromkeys(labels) if label is not None)
    indices = encoded.indices
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(len(labels))
        labels.append(None)
    codes = indices.to_numpy()
    if len(set(labels)) < len(labels):
        code_by_label = {label: code for code, label in enumerate(dict.fromkeys(labels))}
        codes = np.array([code_by_label[label] for label in labels])[codes]
        labels = list(code_by_label)
    return CategoricalColumn(codes.astype(np.intp), labels, declared_order)


def _has_declared_order(array: pa.DictionaryArray, series: nw.Series[IntoSeries]) -> bool:
    """Return whether the user chose the order of the dictionary, and not the library."""
    if array.type.ordered:
        return True
    if series.implementation.is_pandas_like():  # pandas sorts the categories that it infers
        native: DataFrame = series.to_native()
        categories = getattr(native.dtype, "categories", None)
        return categories is not None and not categories.is_monotonic_increasing
    return isinstance(series.dtype, nw.Enum)


def _are_levels(labels: list[str | None]) -> bool:
    """Return whether the labels are text for certain. This usual case needs no counts."""
    return type_inference.are_plain_words(labels) or type_inference.are_integer_codes(labels)


def _parse_labels(
    column: CategoricalColumn,
    name: str,
    locale: FileLocale,
    expected: ColumnFormat | None,
    training_formats: ColumnFormats | None,
) -> ParsedColumn:
    """Parse each distinct label once, and return the value of each row."""
    counts = np.bincount(column.codes, minlength=len(column.labels))
    labels = pa.array(column.labels, pa.string(), mask=counts == 0)
    text = TextColumn(labels, locale, is_typed=True, counts=counts)
    if expected is None:
        inferred = text.infer_format()
    elif training_formats is None:
        inferred = InferredFormat(expected)
    else:
        inferred = text.adapt_format(expected, training_formats)
    column_format = inferred.column_format
    if column_format.column_type == "text":
        return ParsedColumn("text", column)
    suggestion = "Correct that value or set it to missing."
    if training_formats is None:
        suggestion += " If the values are levels, convert the column to a categorical type."
    try:
        values = text.parse(column_format, suggestion)
    except parsing.ParseError as error:
        row = int((column.codes == error.index).argmax())
        message = f"Row {row} of column {name!r} has {column.get_label(row)!r}, {error}"
        raise InvalidDataError(message, row=row, column=name) from None
    warn_about_format(name, inferred)
    numbers = convert_to_floats(values)[column.codes]
    return ParsedColumn(column_format.column_type, numbers, column_format)


def warn_about_format(name: str, inferred: InferredFormat) -> None:
    """Emit the note of `inferred` if the assumption could be wrong."""
    if inferred.is_warning:
        emit_warning(RiataWarning(f"Column {name!r} {inferred.note}."))


@dataclass(frozen=True)
class TextSample:
    """A bounded, mergeable summary of a text column that has the same inferred format.

    Values have one signature if the inference cannot distinguish them. The sample has the first few
    values of each signature, and counts the rows of the others as rows of the first.
    """

    counts_by_signature: dict[Hashable, dict[str, int]]

    @classmethod
    def from_text(cls, text: strings.ArrowArray) -> Self:
        """Summarize strings as they are stored."""
        values = strings.replace_with_null(text, strings.PLACEHOLDER_TOKENS)
        groups: dict[Hashable, dict[str, int]] = {}
        if values.null_count > text.null_count:
            placeholders = pc.unique(text.filter(values.is_null())).drop_null()
            groups["missing"] = dict.fromkeys(placeholders[: strings.SAMPLE_SIZE].to_pylist(), 1)
        values = values.drop_null()
        if not len(values):
            return cls(groups)
        head = values[: strings.SAMPLE_SIZE].to_pylist()
        plain = type_inference.find_plain_numbers(values)
        if plain and plain.mark is None:  # only the size of integers matters
            longest = values[int(np.argmax(pc.binary_length(values)))].as_py()
            groups["integer", len(longest)] = _truncate_counts(
                Counter([longest, *head]), len(values)
            )
        elif plain and any(
            type_inference.UNAMBIGUOUS_DECIMAL.fullmatch(value)
            and not type_inference.are_integer_codes([value])
            for value in head
        ):
            groups["decimal", plain.mark] = _truncate_counts(Counter(head), len(values))
        elif not plain and strings.try_cast(values, parsing.TIMESTAMP) is not None:
            groups["ISO date"] = _truncate_counts(Counter(head), len(values))
        else:
            distinct, count_array = pc.value_counts(values).flatten()
            counts = count_array.to_numpy()
            signatures = type_inference.compute_signatures(distinct)
            for signature in np.unique(signatures).tolist():
                indices = np.flatnonzero(signatures == signature)
                first = indices[: strings.SAMPLE_SIZE]
                pairs = zip(distinct.take(first).to_pylist(), counts[first].tolist(), strict=True)
                groups[signature] = _truncate_counts(dict(pairs), int(counts[indices].sum()))
        return cls(groups)

    def __add__(self, later: TextSample) -> TextSample:
        groups = dict(self.counts_by_signature)
        for signature, counts in later.counts_by_signature.items():
            merged = Counter(groups.get(signature)) + Counter(counts)
            groups[signature] = _truncate_counts(merged, merged.total())
        return TextSample(groups)

    @property
    def has_values(self) -> bool:
        """Whether any value is not missing."""
        return bool(self.counts_by_signature.keys() - {"missing"})

    @property
    def counts(self) -> Counter[str]:
        return sum(map(Counter, self.counts_by_signature.values()), Counter())


def _truncate_counts(counts: Mapping[str, int], total: int) -> dict[str, int]:
    """Return the first few counts, of which the first is adjusted so that they sum to `total`."""
    kept = dict(islice(counts.items(), strings.SAMPLE_SIZE))
    first = next(iter(kept))
    kept[first] = max(kept[first] + total - sum(kept.values()), 1)
    return kept


def merge_samples(
    earlier: Mapping[str, TextSample], later: Mapping[str, TextSample]
) -> dict[str, TextSample]:
    """Merge the samples of two sets of rows, column by column."""
    merged = dict(earlier)
    for name, sample in later.items():
        merged[name] = merged[name] + sample if name in merged else sample
    return merged


def infer_formats(
    samples: Mapping[str, TextSample],
    column_types: Mapping[str, ColumnType | None],
    delimiter: str = ",",
    *,
    is_typed: bool = True,
) -> dict[str, InferredFormat]:
    """Infer the formats of the sampled columns in `column_types`, as a read of all rows would."""
    counts = {name: sample.counts for name, sample in samples.items()}
    text = {name: pa.array(list(counts[name]), pa.string()) for name in samples}
    locale = FileLocale(text.items, delimiter)
    return {
        name: TextColumn(
            text[name], locale, is_typed=is_typed, counts=np.array([*counts[name].values()], int)
        ).infer_format(column_type)
        for name, column_type in column_types.items()
        if name in samples
    }
