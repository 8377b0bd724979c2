"""Infer the type of a text column, in a data frame or a file, and the format of its values.

A frame of plain words needs no Arrow function here, so all that imports Arrow is imported lazily.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from copy import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal, NamedTuple, cast

import numpy as np
lazy import pyarrow.compute as pc

from riata.io import DURATION_UNIT, ColumnFormat, ColumnFormats, DateOrder, DecimalMark
from riata.utils.typing import BoolArray, ColumnType, IndexArray
lazy from riata.io import parsing
lazy from riata.io.strings import (
    BOOLEAN_PATTERN,
    MISSING_TOKENS,
    PLACEHOLDER_TOKENS,
    SAMPLE_SIZE,
    ArrowArray,
    convert_to_mask,
    encode_dictionary,
    is_present,
    match_pattern,
    quote_value,
    replace_markers,
    replace_with_null,
    try_cast,
)

# A "text" column is categorical unless its values are nearly all distinct. A "category" always is.
CATEGORICAL_TYPES = frozenset(["text", "category"])

MAX_INVALID_FRACTION = 0.1
MIN_DISTINCT_NUMBERS = 8
MAX_DISTINCT_TOKENS = 5

MAX_FUTURE_YEARS = 10  # of the middle of a column's two-digit years
MAX_RECENT_YEARS = 30  # older two-digit years, and future ones, get a note

INTEGER_CODE = r"[-+]?\d+(?:\.0{0,2})?"
LARGE_INTEGER = r"[-+]?[1-9]\d{2,}"
UNITLESS = r"|%|.*\p{Sc}"
DOTTED_DATE = r"(?:0[1-9]|[1-3]\d)\.(?:0[1-9]|1[0-2])\.\d\d"
# As ratios or scores, these are levels: 70:30, or a few values such as 1:10 and 1:20.
SHORT_TIME = r"-?\d+:\d\d"
SHORT_TIME_OF_DAY = r"(?:[01]?\d|2[0-4]):\d\d"
_INTEGER_CODE = re.compile(rf"\s*{INTEGER_CODE}\s*")
_TYPED_VALUE_START = re.compile(
    r"\n\W*+(?:\d|(?i:true|false|(?:us|r|c|a)[^\w\s-]\W*\d|(?:usd|eur|gbp|chf)\W*\d"
    r"|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*\W+\d))"
)
UNAMBIGUOUS_DECIMAL = re.compile(r"-?(0[.,]\d+|\d+[.,](\d\d?|\d{4,}))")
# A digit that is not part of a word such as B12.
_CONTAINS_NUMBER = r"(?s)(.*[^a-zA-Z_\d]|USD|EUR|GBP|CHF)?[\d\x{ff10}-\x{ff19}].*"
# These suffixes are not units: 5k is not 5.
_MULTIPLIERS = frozenset(["k", "K", "M", "B", "mn", "bn", "thousand", "million", "billion"])
# These units change the numbers, so a model that was fitted without them cannot accept them.
_SCALING_UNITS = frozenset(["%", DURATION_UNIT])

type Convention = Literal["decimal_mark", "date_order"]  # the fields that a table's columns share
_MARK: Convention = "decimal_mark"
_UNIT_NOTES = frozendict(
    {
        "%": "has '%' beside its numbers (5% is read as 0.05)",
        DURATION_UNIT: "has durations or times of day, read as days",
    }
)


class TypeMatch(NamedTuple):
    """A column type, and which of a column's distinct values are valid for it."""

    column_type: ColumnType
    is_valid: BoolArray


class InferredType(NamedTuple):
    """The result of `infer_text_type`.

    `is_valid` marks the distinct values that are valid for `column_type`. In a text column whose
    rows are mostly numbers, `first_word` is the index of the first value that is no number.
    """

    column_type: ColumnType
    is_valid: BoolArray
    first_word: int | None = None


class InferredFormat(NamedTuple):
    """A format, and an assumption in it to report: a predicate for "Column 'x' ..."."""

    column_format: ColumnFormat
    note: str = ""
    is_warning: bool = False  # whether Python reports the note too


def infer_text_type(values: ArrowArray, counts: IndexArray) -> InferredType:
    """Return the first type that all values have apart from a few invalid tokens, or else "text".

    `values` are the distinct values of the column, without missing values, and `counts` are the
    numbers of their rows.
    """
    match = None
    for match in _match_types(values, counts):
        is_valid = match.is_valid
        if is_valid.all() or _are_invalid_tokens(counts[is_valid], counts[~is_valid]):
            return InferredType(*match)
    first_word = None
    if match and counts.sum() / 2 <= counts[match.is_valid].sum() < counts.sum():
        first_word = int(match.is_valid.argmin())
    return InferredType("text", np.ones(len(counts), bool), first_word)


def are_plain_words(labels: Iterable[str | None]) -> bool:
    """Return whether no label starts like a number, a date or a boolean. The type is then text."""
    return not _TYPED_VALUE_START.search("\n".join(["", *filter(None, labels)]))


def are_integer_codes(labels: Iterable[str | None]) -> bool:
    """Return whether all labels are integers. In typed storage, which has numbers, that is text."""
    return all(_INTEGER_CODE.fullmatch(label) for label in labels if label is not None)


def _are_invalid_tokens(valid_counts: IndexArray, other_counts: IndexArray) -> bool:
    """Return whether the other values are errors in a typed column, and not levels.

    They are if they are rare, or if a few tokens such as "unknown" occur among many valid values.
    """
    valid_total = int(valid_counts.sum())
    other_total = int(other_counts.sum())
    if not (valid_total and other_total):
        return False
    if other_total <= MAX_INVALID_FRACTION * (valid_total + other_total):
        return True
    if other_total == 1 and len(valid_counts) > 1:
        return True
    return len(valid_counts) >= MIN_DISTINCT_NUMBERS and len(other_counts) <= MAX_DISTINCT_TOKENS


def _match_types(values: ArrowArray, counts: IndexArray) -> Iterator[TypeMatch]:
    """Yield the candidate types in order of precedence. The last is numbers without a unit name."""
    is_boolean = match_pattern(values, BOOLEAN_PATTERN)
    if is_boolean.all():  # beside any other value, true and false are levels
        yield TypeMatch("boolean", is_boolean)
    if not _contains_number(values):
        return
    if _are_durations(values, counts):
        yield TypeMatch("number", np.ones(len(values), bool))
    yield TypeMatch("date", parsing.is_date_like(values))
    parts = parsing.split_numbers(values)
    is_number = parts.is_valid(".") | parts.is_valid(",")
    # A few values such as "36 months" and "60 months" are levels. Many are measurements.
    unit_count = pc.count_distinct(parts.units).as_py()
    number_count = pc.count_distinct(parts.digits.filter(is_number)).as_py()
    if unit_count <= MAX_DISTINCT_TOKENS and number_count >= MIN_DISTINCT_NUMBERS:
        yield TypeMatch("number", is_number)
    is_unitless = is_number & match_pattern(parts.units, UNITLESS)
    yield TypeMatch("number", is_unitless | match_pattern(values, r"(?i)[-+]?inf(inity)?"))


def _contains_number(values: ArrowArray) -> bool:
    """Return whether any value has a digit outside a word such as B12."""
    parts = (values[:SAMPLE_SIZE], values)
    return any(match_pattern(part, _CONTAINS_NUMBER).any() for part in parts)


def _are_durations(values: ArrowArray, counts: IndexArray) -> bool:
    """Return whether all values are durations or times of day, and not dates, ratios or levels."""
    if not all(match_pattern(part, parsing.DURATION).all() for part in (values[:1], values)):
        return False
    if match_pattern(values, parsing.DOTTED_TIME).any():
        is_time = ~match_pattern(values, DOTTED_DATE) & match_pattern(values, r"\d+\.\d\d\.\d\d")
        has_full_hour = match_pattern(values, r"\d\d\..*").any()  # unlike the version 1.10.12
        return bool(has_full_hour and counts[is_time].sum() > counts.sum() / 2)
    if match_pattern(values, SHORT_TIME).all():
        is_time_of_day = match_pattern(values, SHORT_TIME_OF_DAY).all()
        return bool(is_time_of_day) and len(values) >= MIN_DISTINCT_NUMBERS
    return bool(match_pattern(values, ".*:.*").any())


def compute_signatures(values: ArrowArray) -> IndexArray:
    """Return a number for each value, which encodes all that the inference tests of it."""
    signatures = match_pattern(values, BOOLEAN_PATTERN).astype(np.int64)
    if not _contains_number(values):
        return signatures
    is_duration = match_pattern(values, parsing.DURATION)
    is_date = parsing.is_date_like(values)
    if (is_time := is_duration | is_date).any():
        times = values.filter(is_time)
        patterns = [parsing.DOTTED_TIME, DOTTED_DATE, SHORT_TIME, SHORT_TIME_OF_DAY, ".*:.*"]
        patterns += parsing.DATE_ORDER_PATTERNS.values()
        masks = [match_pattern(times, pattern) for pattern in patterns]
        masks += [is_duration[is_time], is_date[is_time], parsing.has_time_zone(times)]
        signatures[is_time] = -1 - _combine_fields(parsing.extract_short_years(times) + 1, masks)
    others = values.filter(~is_time)
    parts = parsing.split_numbers(others)
    if (is_number := is_present(parts.digits)).any():
        masks = [match_pattern(others, pattern) for pattern in (INTEGER_CODE, r"0\d+")]
        masks += [match_pattern(parts.digits, item) for item in (LARGE_INTEGER, ".*,.*", r".*\..*")]
        masks += [parts.is_valid("."), parts.is_valid(","), match_pattern(parts.units, UNITLESS)]
        unit_codes = encode_dictionary(parts.units).indices.to_numpy()
        codes = _combine_fields(np.minimum(unit_codes, MAX_DISTINCT_TOKENS), masks)
        signatures[np.flatnonzero(~is_time)[is_number]] = 2 + codes[is_number]
    return signatures


def _combine_fields(codes: IndexArray, masks: list[BoolArray]) -> IndexArray:
    """Return a distinct number for each combination of a code and the flags of `masks`."""
    return np.ravel_multi_index((codes, *masks), (int(codes.max()) + 1, *[2] * len(masks)))


class FileLocale:
    """The decimal mark and date order of a whole table, computed only if a column is ambiguous.

    Parameters
    ----------
    get_columns : callable
        Returns the name and the distinct values of each text column.
    delimiter : str
        The delimiter of a CSV file, "," for typed storage, or "" for a workbook.
    fallback : FileLocale, optional
        In a streamed file, the locale of the first chunk.
    """

    def __init__(
        self,
        get_columns: Callable[[], Iterable[tuple[str, ArrowArray]]],
        delimiter: str,
        fallback: FileLocale | None = None,
    ) -> None:
        self._get_columns = get_columns
        self.delimiter = delimiter
        self._fallback = fallback
        self._evidence: dict[Convention, set[tuple[str, str]]] = {}

    def find_convention(self, field: Convention) -> str | None:
        """Return the value of `field`, if all columns that determine one agree."""
        values = {value for _, value in self._get_evidence(field)}
        if len(values) == 1:
            return values.pop()
        return self._fallback.find_convention(field) if self._fallback else None

    def resolve_convention(
        self, field: Convention, expected: ColumnFormat, training_formats: ColumnFormats
    ) -> str | None:
        """Return `field` for ambiguous new values: as in training, unless the table differs.

        The result is None if neither determines it, or if they contradict each other.
        """
        trained = getattr(expected, field)
        if trained is None:
            return self.find_convention(field) or _find_shared_value(training_formats, field)
        is_confirmed = False
        is_doubtful = False
        for name, value in self._get_evidence(field):
            other = training_formats.get(name)
            if value == trained:
                is_confirmed = True
            elif other and getattr(other, field) == trained:  # this column changed its convention
                return self.find_convention(field)
            elif not (other and (getattr(other, field) or other.column_type in CATEGORICAL_TYPES)):
                is_doubtful = True
        return None if is_doubtful and not is_confirmed else trained

    def _get_evidence(self, field: Convention) -> set[tuple[str, str]]:
        """Return each column's name with each value of `field` that one of its values requires."""
        if field not in self._evidence:
            count_values = (
                _count_numeric_marks if field == "decimal_mark" else parsing.count_date_orders
            )
            self._evidence[field] = {
                (name, value)
                for name, text in self._get_columns()
                for value, count in count_values(
                    replace_with_null(text, PLACEHOLDER_TOKENS)
                ).items()
                if count
            }
        return self._evidence[field]


def _find_shared_value(formats: ColumnFormats, field: Convention) -> str | None:
    values = {getattr(column_format, field) for column_format in formats.values()} - {None}
    return values.pop() if len(values) == 1 else None


class TextColumn:
    """The strings of a column of a file or a data frame, and the inference of their format.

    Parameters
    ----------
    text : Arrow array
        The strings as they are stored.
    locale : FileLocale
        That of the table.
    is_typed : bool
        Whether the storage has nulls and numbers of its own, as a frame or a Parquet file has.
    missing_markers : tuple of str
        Further values that are missing.
    counts : ndarray, optional
        The number of rows that each string stands for. By default it is 1.
    """

    def __init__(
        self,
        text: ArrowArray,
        locale: FileLocale,
        *,
        is_typed: bool,
        missing_markers: tuple[str, ...] = (),
        counts: IndexArray | None = None,
    ) -> None:
        self._text = replace_markers(text, missing_markers)
        self._locale = locale
        self._is_typed = is_typed
        self._missing_markers = missing_markers
        self._counts = counts

    @cached_property
    def values(self) -> ArrowArray:
        """The trimmed strings, with null for all that is missing among numbers or dates."""
        return replace_with_null(self._text, PLACEHOLDER_TOKENS)

    def infer_format(self, column_type: ColumnType | None = None) -> InferredFormat:
        """Infer the format of training rows, and their type if `column_type` is None."""
        note = ""
        if column_type is None:
            column_type, note = self._infer_type()
        column_format = ColumnFormat(column_type, missing_markers=self._missing_markers)
        if column_type in CATEGORICAL_TYPES:
            column_format = replace(column_format, has_missing_tokens=not self._is_typed)
        if column_type == "number":
            column_format = replace(column_format, unit=None)
        inferred = self.adapt_format(column_format, {})
        column_format = inferred.column_format
        if column_type == "date" and (first := self.values.drop_null()[:1]):
            column_format = replace(
                column_format, has_time_zone=parsing.has_time_zone(first).item()
            )
        return InferredFormat(column_format, note or inferred.note, inferred.is_warning)

    def adapt_format(
        self, expected: ColumnFormat, training_formats: ColumnFormats
    ) -> InferredFormat:
        """Return the format of new rows: `expected`, except where the table shows another one.

        The unit and the time zone are kept, so that parsing rejects the values that differ.
        """
        if expected.column_type == "date":
            return self._adapt_date_format(expected, training_formats)
        if expected.column_type == "number":
            return self._adapt_number_format(expected, training_formats)
        return InferredFormat(expected)

    def parse(self, column_format: ColumnFormat, suggestion: str) -> ArrowArray:
        """Return numbers, dates or booleans. `suggestion` ends the message of a `ParseError`."""
        values = None  # Most columns take a plain cast, which the inference may have made already.
        if column_format.column_type == "date" and not column_format.has_time_zone:
            values = self._iso_dates
        elif column_format.column_type == "number" and not column_format.unit:
            plain = self._plain_numbers
            if plain and plain.mark in (None, column_format.decimal_mark):
                values = plain.numbers
        if values is None:
            values = parsing.parse_column(self.values, column_format, suggestion)
        if column_format.column_type != "number":
            return values
        return parsing.validate_finite(replace_markers(values, column_format.missing_markers))

    def _infer_type(self) -> tuple[ColumnType, str]:
        values = self.values
        # In a column that has no other values, placeholders such as "None" and "-" are levels.
        if values.null_count == len(values):
            labels = self._text if self._is_typed else replace_with_null(self._text, MISSING_TOKENS)
            return "text" if self._is_typed or labels.null_count < len(labels) else "number", ""
        has_leading_zeros = any(map(_has_leading_zero, values[:SAMPLE_SIZE].to_pylist()))
        # Integers among markers such as "?" could not have been stored as numbers.
        if (
            self._is_typed
            and match_pattern(values, INTEGER_CODE).sum() == len(values) - values.null_count
            and (values.null_count == self._text.null_count or match_pattern(values, r"0\d+").any())
        ):
            return "text", ""
        if self._plain_numbers:
            note = "has leading zeros but is read as numbers; if they are codes, use --categorical"
            return "number", note if has_leading_zeros else ""
        if self._iso_dates is not None:
            return "date", ""
        encoded = self._encoded
        weights = None if self._counts is None else self._counts[is_present(values)]
        counts = np.bincount(encoded.indices.drop_null(), weights).astype(np.intp)
        inferred = infer_text_type(encoded.dictionary, counts)
        if inferred.first_word is None:
            return inferred.column_type, ""
        word = quote_value(encoded.dictionary[inferred.first_word].as_py())
        return "text", f"mixes numbers with words such as {word}, and is read as text"

    @cached_property
    def _plain_numbers(self) -> PlainNumbers | None:
        return find_plain_numbers(self.values)

    @cached_property
    def _encoded(self) -> ArrowArray:
        return encode_dictionary(self.values)

    @cached_property
    def _iso_dates(self) -> ArrowArray | None:
        return try_cast(self.values, parsing.TIMESTAMP)

    def _adapt_number_format(
        self, expected: ColumnFormat, training_formats: ColumnFormats
    ) -> InferredFormat:
        plain = self._plain_numbers
        notes = []
        unit = ""
        if plain:  # the fast path of most columns
            mark = plain.mark if plain.is_decimal else None
            is_ambiguous = plain.mark is not None and not plain.is_decimal
            digits = self.values
        else:
            head = self.values.drop_null()[:SAMPLE_SIZE]
            parts = parsing.split_numbers(self.values)
            has_clock = match_pattern(head, f"{parsing.DOTTED_TIME}|.*\\d:\\d\\d.*")
            is_duration = (has_clock & match_pattern(head, parsing.DURATION)).any()
            unit = DURATION_UNIT if is_duration else _infer_unit(parts)
            mark = parsing.select_most_frequent(parsing.count_decimal_marks(parts))
            digits = parts.digits
            is_ambiguous = not mark and bool(match_pattern(digits, parsing.AMBIGUOUS_NUMBER).any())
        unit = _resolve_unit(unit, expected.unit)
        if unit and unit != expected.unit:
            notes.append(_UNIT_NOTES.get(unit, f"has {unit!r} beside its numbers"))
        if is_ambiguous:
            mark = self._resolve_decimal_mark(digits, unit, expected, training_formats)
            separator = parsing.get_thousands_separator(mark or ".")
            if match_pattern(digits, rf"[-+]?\d+[{separator}]\d+").any():
                notes.append(f"has numbers such as 1{separator}234, read as 1234")
        else:
            mark = mark or expected.decimal_mark
            if mark is None:
                mark = cast("DecimalMark | None", _find_shared_value(training_formats, _MARK))
        return InferredFormat(replace(expected, decimal_mark=mark, unit=unit), " and ".join(notes))

    def _resolve_decimal_mark(
        self, digits: ArrowArray, unit: str, expected: ColumnFormat, training_formats: ColumnFormats
    ) -> DecimalMark | None:
        """Return the decimal mark of a column whose marks are all ambiguous, if one is likely."""
        locale = self._locale
        resolved = locale.resolve_convention(_MARK, expected, training_formats)
        mark = cast("DecimalMark | None", resolved)
        has_commas = match_pattern(digits, r"[-+]?\d+,\d+").any()
        if mark == "." and has_commas and locale.delimiter == ";":  # the usual export of 1.234
            return mark if locale.find_convention(_MARK) == "." else None
        has_large_integers = match_pattern(digits, LARGE_INTEGER).any()  # as 846 beside 1.658
        if has_commas and has_large_integers and unit in ("$", "£") and not expected.decimal_mark:
            mark = None  # $846 beside $1,658 outweighs the convention of the other columns
        if mark or expected.decimal_mark:
            return mark
        if has_commas:
            is_english = unit in ("$", "£") or (locale.delimiter == "," and has_large_integers)
            is_point = is_english and not match_pattern(digits, r"\d+\.\d+").any()
        elif self._is_typed and expected.is_legacy:
            is_point = True
        else:
            is_point = locale.delimiter != ";" and not has_large_integers
        return "." if is_point else None

    def _adapt_date_format(
        self, expected: ColumnFormat, training_formats: ColumnFormats
    ) -> InferredFormat:
        if self._iso_dates is not None:
            return InferredFormat(expected)
        distinct = self._encoded.dictionary
        date_order = parsing.select_most_frequent(parsing.count_date_orders(distinct))
        if date_order is None and parsing.depends_on_date_order(distinct).any():
            resolved = self._locale.resolve_convention("date_order", expected, training_formats)
            date_order = cast("DateOrder | None", resolved)
        else:
            date_order = date_order or expected.date_order
        column_format = replace(expected, date_order=date_order)
        short_years = np.setdiff1d(parsing.extract_short_years(distinct), [-1])
        if expected.max_year or not len(short_years):
            return InferredFormat(column_format)
        current_year = datetime.now(UTC).year
        max_year = _infer_max_year(short_years, current_year)
        column_format = replace(column_format, max_year=max_year)
        years = parsing.expand_short_years(short_years, max_year)
        if current_year - MAX_RECENT_YEARS <= years.min() and years.max() <= current_year:
            return InferredFormat(column_format)
        span = " to ".join(dict.fromkeys(map(str, [years.min(), years.max()])))
        note = f"has two-digit years, read as {span}; if the century is wrong, write four digits"
        return InferredFormat(column_format, note, is_warning=True)


def _infer_max_year(short_years: IndexArray, current_year: int) -> int:
    """Return the last year of the century that is centered on the sorted, distinct `short_years`.

    The century begins in the largest interval without a value, so that 99 precedes 00. The interval
    after `current_year` counts double, since most dates are in the past.
    """
    intervals = np.diff(short_years, append=short_years[0] + 100)
    follows_present = (current_year - short_years) % 100 < intervals
    index = np.where(follows_present, 2 * intervals, intervals).argmax()
    half_span = (100 - intervals[index]) // 2
    middle = short_years[[index]] - half_span
    [middle_year] = parsing.expand_short_years(middle, current_year + MAX_FUTURE_YEARS)
    return int(middle_year + half_span + (intervals[index] - 1) // 2)


def _has_leading_zero(value: str | None) -> bool:
    return value is not None and len(value) > 2 and value[0] == "0" and value.isdecimal()


class PlainNumbers:
    """A column of numbers that have no thousands separator and no unit, unless the mark is one."""

    def __init__(self, numbers: ArrowArray, mark: DecimalMark | None, *, is_decimal: bool) -> None:
        self.numbers = numbers
        self.mark = mark  # None in a column of integers
        self.is_decimal = is_decimal  # whether some value shows that the mark is no separator


def find_plain_numbers(text: ArrowArray) -> PlainNumbers | None:
    """Return the numbers of a column that Arrow can cast, or None for any other column."""
    sample = [value for value in text[:SAMPLE_SIZE].to_pylist() if value]
    mark: DecimalMark = "," if any("," in value for value in sample) else "."
    if (numbers := parsing.try_parse_plain_numbers(text, mark)) is None:
        return None
    if any(map(UNAMBIGUOUS_DECIMAL.fullmatch, sample)):
        return PlainNumbers(numbers, mark, is_decimal=True)
    has_mark = convert_to_mask(pc.match_substring(text, mark))
    if not has_mark.any():
        return PlainNumbers(numbers, None, is_decimal=False)
    is_ambiguous = match_pattern(text, f"[-+]?{parsing.AMBIGUOUS_NUMBER}")
    return PlainNumbers(numbers, mark, is_decimal=bool((has_mark & ~is_ambiguous).any()))


def _count_numeric_marks(text: ArrowArray) -> dict[DecimalMark, int]:
    """Count the values that require each decimal mark, if most values are numbers."""
    if plain := find_plain_numbers(text):
        return {plain.mark: 1} if plain.mark and plain.is_decimal else {}
    parts = parsing.split_numbers(text)
    if is_present(parts.digits).sum() <= is_present(text).sum() / 2:
        return {}
    return parsing.count_decimal_marks(parts)


def _infer_unit(parts: parsing.NumberParts) -> str:
    """Return the only currency symbol in the column, or else the most frequent unit."""
    unit_counts = pc.value_counts(parts.units.filter(parts.digits.is_valid()))
    units = unit_counts.field("values")
    if not len(units):
        return ""
    is_currency = match_pattern(units, r"\p{Sc}")
    if is_currency.sum() == 1:
        index = is_currency.argmax()
    else:
        index = unit_counts.field("counts").to_numpy().argmax()
    unit = units[int(index)].as_py()
    return "" if unit in _MULTIPLIERS else unit


def _resolve_unit(actual: str, expected: str | None) -> str:
    """Return the unit to parse with. Where it is not `actual`, the values are rejected."""
    if expected is None or (not expected and actual not in _SCALING_UNITS):
        return actual
    # Bare numbers are in the unit of training, as stored numbers are. 5 could be 5% or 500%.
    return "" if not actual and expected.isalpha() else expected
