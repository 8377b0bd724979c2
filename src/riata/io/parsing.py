"""Parse numbers, durations, dates and booleans from text whose format is known."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riata.io import (
    DURATION_UNIT,
    POSIX_MAX_YEAR,
    SECONDS_PER_DAY,
    ColumnFormat,
    DateOrder,
    DecimalMark,
)
from riata.io.strings import (
    ArrowArray,
    convert_to_mask,
    encode_dictionary,
    is_present,
    match_pattern,
    try_cast,
)
from riata.utils.typing import BoolArray, FloatArray, IndexArray

TIMESTAMP = pa.timestamp("us")


class ParseError(ValueError):
    """A value cannot be parsed. The message is a relative clause about the value at `index`."""

    def __init__(self, reason: str, index: int) -> None:
        super().__init__(reason)
        self.index = index


def raise_if_any(is_invalid: BoolArray, reason: str) -> None:
    """Raise a `ParseError` for the first invalid value, if there is one."""
    if is_invalid.any():
        raise ParseError(reason, int(is_invalid.argmax()))


_BOOLEANS = frozendict(
    dict.fromkeys(["true", "1", "1.0", "yes", "t"], True)
    | dict.fromkeys(["false", "0", "0.0", "no", "f"], False)
)


def parse_column(text: ArrowArray, column_format: ColumnFormat, suggestion: str) -> ArrowArray:
    """Parse trimmed `text`, with null for missing values. `suggestion` ends an error message."""
    column_type = column_format.column_type
    if column_type == "number":
        decimal_mark = column_format.decimal_mark or _require_decimal_mark(text)
        numbers = parse_numbers(text, decimal_mark, column_format.unit or "")
        values = pa.array(numbers, from_pandas=True)
        if values.null_count == len(values):  # as stored booleans are valid numbers
            values = pc.index_in(pc.utf8_lower(text), pa.array(["false", "true"]))
            values = values.cast(pa.float64())
    elif column_type == "date":
        values = _parse_date_column(text, column_format)
    else:
        indices = pc.index_in(pc.utf8_lower(text), pa.array(list(_BOOLEANS)))
        values = pa.array(list(_BOOLEANS.values())).take(indices)
    if values.null_count > text.null_count:
        if column_type == "boolean":
            expected = "true or false"
        elif column_format.unit:
            expected = f"a number in the column's format, with the unit {column_format.unit!r}"
        elif column_type == "number" and match_pattern(text, f".*%|{DURATION}").any():
            expected = "a number in the column's format, which has no unit"
        elif values.null_count < len(values):
            expected = f"a {column_type} in the column's format"
        else:
            expected = f"a {column_type}"
        is_invalid = is_present(text) & ~is_present(values)
        raise_if_any(is_invalid, f"which is not {expected}. {suggestion}")
    return values


def validate_finite(numbers: ArrowArray) -> ArrowArray:
    """Return `numbers` with NaN replaced by null. Raise a `ParseError` for an infinite value."""
    if math.isfinite(pc.sum(numbers, min_count=0).as_py()):
        return numbers
    is_infinite = convert_to_mask(pc.is_inf(numbers))
    raise_if_any(is_infinite, "which is infinite. Correct the value or leave it empty.")
    return pc.if_else(pc.is_nan(numbers), None, numbers)


# Numbers: decimal commas, thousands separators, accounting signs and units.

AMBIGUOUS_NUMBER = r"[1-9]\d{0,2}[.,]\d{3}"  # either thousands or three decimals
_GROUP_SPACE = "[ '\u2019\xa0\u202f\u2009]"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_CURRENCY = r"(?:R|US|C|A)?\p{Sc}|USD|EUR|GBP|CHF"
_UNIT_TAIL = "[a-zA-Z/²³]{0,7}"  # Unicode letter classes take milliseconds to compile
_NUMBER_PARTS = (
    rf"^(?P<outer_open>[-+(]?)(?P<prefix>{_CURRENCY})?\pZ?(?P<inner_open>[-+(]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,]|{_GROUP_SPACE}\d)*{_EXPONENT})(?P<inner_close>[-)]?)"
    rf"(?P<suffix>\pZ?(?:%|\p{{Sc}}|°[CF]?|[a-zµ]{_UNIT_TAIL})|\pZ[A-Z]{_UNIT_TAIL})?"
    r"(?P<outer_close>\)?)$"
)
_SIGNS = frozendict({"": 1.0, "+": 1.0, "-": -1.0, "()": -1.0})
_ASCII_EQUIVALENTS = frozendict(
    {"\u2212": "-", "\u2013": "-"} | {chr(0xFEE0 + code): chr(code) for code in b"0123456789+-.,"}
)


@dataclass(frozen=True)
class NumberParts:
    """The digits, sign and unit of each value. `digits` is null where a value is no number."""

    digits: ArrowArray
    signs: FloatArray
    units: ArrowArray

    def is_valid(self, decimal_mark: str) -> BoolArray:
        """Return a mask of the values that are numbers if `decimal_mark` is the decimal mark."""
        if decimal_mark == ".":
            mark = r"\."
            grouped = r"[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}"  # thousands, or lakhs
        else:
            mark = ","
            grouped = r"[1-9]\d{0,2}(?:\.\d{3})+"
        integer = rf"\d+|{grouped}|[1-9]\d{{0,2}}(?:{_GROUP_SPACE}\d{{3}})+"
        return match_pattern(self.digits, rf"(?:(?:{integer})(?:{mark}\d*)?|{mark}\d+){_EXPONENT}")


def split_numbers(text: ArrowArray) -> NumberParts:
    """Split each value into digits, sign and unit, independent of the decimal mark."""
    encoded = encode_dictionary(text)
    values = encoded.dictionary
    if match_pattern(values, f".*[{''.join(_ASCII_EQUIVALENTS)}].*").any():
        for character, replacement in _ASCII_EQUIVALENTS.items():
            values = pc.replace_substring(values, character, replacement)
    signs = np.ones(len(values))
    signs[convert_to_mask(pc.starts_with(values, "-"))] = -1
    units = pa.repeat("", len(values))
    is_simple = match_pattern(values, r"-?[\d.,]+")
    digits = pc.if_else(is_simple, pc.utf8_ltrim(values, "-"), None)
    has_affix = ~is_simple
    if has_affix.any():
        has_affix &= match_pattern(values, _NUMBER_PARTS)  # matching is far faster than extracting
    if has_affix.any():
        parts = pc.extract_regex(values.filter(has_affix), _NUMBER_PARTS)
        sign_text = _join_fields(parts, "outer_open", "inner_open", "inner_close", "outer_close")
        sign_indices = pc.index_in(sign_text, pa.array(list(_SIGNS)))
        signs[has_affix] = _convert_to_numpy(pa.array(list(_SIGNS.values())).take(sign_indices))
        signed_digits = pc.if_else(sign_indices.is_valid(), parts.field("digits"), None)
        digits = pc.replace_with_mask(digits, has_affix, signed_digits)
        affixes = pc.utf8_trim_whitespace(_join_fields(parts, "prefix", "suffix"))
        units = pc.replace_with_mask(units, has_affix, affixes)
    codes = encoded.indices
    row_signs = _convert_to_numpy(pa.array(signs).take(codes))
    return NumberParts(digits.take(codes), row_signs, units.take(codes))


def parse_numbers(text: ArrowArray, decimal_mark: str, unit: str = "") -> FloatArray:
    """Parse numbers, with NaN for a value that is missing or is no number in this format."""
    if unit == DURATION_UNIT and match_pattern(text, DURATION).any():
        is_duration = match_pattern(text, DURATION)
        others = parse_numbers(pc.if_else(is_duration, None, text), decimal_mark, unit)
        others[is_duration] = _parse_durations(text.filter(is_duration))
        return others
    if not unit and (plain_numbers := try_parse_plain_numbers(text, decimal_mark)) is not None:
        return _convert_to_numpy(plain_numbers)
    parts = split_numbers(text)
    digits = pc.if_else(parts.is_valid(decimal_mark), parts.digits, None)
    digits = pc.replace_substring(digits, get_thousands_separator(decimal_mark), "")
    digits = pc.replace_substring(digits, ",", ".")
    if match_pattern(digits, f".*{_GROUP_SPACE}.*").any():
        digits = pc.replace_substring_regex(digits, _GROUP_SPACE, "")
    numbers = _convert_to_numpy(digits.cast(pa.float64())) * parts.signs
    is_valid = convert_to_mask(pc.equal(parts.units, unit)) | (numbers == 0)
    if unit == "%":  # scaled as in a spreadsheet; 5 without the sign could be 5% or 500%
        return np.where(is_valid, numbers / 100, np.nan)
    if not unit.isalpha():  # a currency symbol may be on only some of the values
        is_valid |= convert_to_mask(pc.equal(parts.units, ""))
    return np.where(is_valid, numbers, np.nan)


def try_parse_plain_numbers(text: ArrowArray, decimal_mark: str) -> ArrowArray | None:
    """Cast numbers that have no thousands separator or unit, or return None if any value has."""
    if decimal_mark == ",":
        if convert_to_mask(pc.match_substring(text, ".")).any():
            return None
        text = pc.replace_substring(text, ",", ".")
    return try_cast(text, pa.float64())


def count_decimal_marks(parts: NumberParts) -> dict[DecimalMark, int]:
    """Count, for each mark, the values that are numbers only if it is the decimal mark."""
    is_valid_with_point = parts.is_valid(".")
    is_valid_with_comma = parts.is_valid(",")
    return {
        ".": int((is_valid_with_point & ~is_valid_with_comma).sum()),
        ",": int((is_valid_with_comma & ~is_valid_with_point).sum()),
    }


def select_most_frequent[T](counts: dict[T, int]) -> T | None:
    """Return the key with the highest count, or None if all counts are 0."""
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _require_decimal_mark(text: ArrowArray) -> DecimalMark:
    """Return the mark that the values show. Raise a `ParseError` if they are ambiguous."""
    if not any(pc.any(pc.match_substring(text, mark)).as_py() for mark in ".,"):
        return "."
    parts = split_numbers(text)
    if mark := select_most_frequent(count_decimal_marks(parts)):
        return mark
    raise_if_any(
        match_pattern(parts.digits, AMBIGUOUS_NUMBER),
        "which could have thousands or decimals, and no other value in the table decides. "
        "Write thousands without a separator (1234), or decimals with a fourth digit (1.2340).",
    )
    return "."


def get_thousands_separator(decimal_mark: str) -> str:
    """Return the one of "." and "," that is not `decimal_mark`."""
    return "," if decimal_mark == "." else "."


def _join_fields(parts: pa.StructArray, *names: str) -> ArrowArray:
    return pc.binary_join_element_wise(*map(parts.field, names), "")


def _convert_to_numpy(numbers: ArrowArray) -> FloatArray:
    return numbers.to_numpy(zero_copy_only=False)


# Durations and times of day, in days.

DOTTED_TIME = r"(?:[01]?\d|2[0-3])\.[0-5]\d\.[0-5]\d"
_DURATION_PARTS = (
    r"(?:(?P<days>-?\d+) days?,? ?\+?)?(?:(?P<sign>-?)(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?\pZ?(?P<meridiem>(?i:[ap]m))?)?"
)
DURATION = f"{DOTTED_TIME}|{_DURATION_PARTS}"


def _parse_durations(text: ArrowArray) -> FloatArray:
    """Parse values that match `DURATION`, such as 18:00, 6:00 PM, 18.00.00 or 2 days 06:00:00."""
    encoded = encode_dictionary(text)
    values = pc.replace_substring_regex(encoded.dictionary, r"^(\d+)\.(\d+)\.", r"\1:\2:")
    parts = pc.extract_regex(values, f"^{_DURATION_PARTS}$")
    days, hours, minutes, seconds = (
        pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()).to_numpy()
        for name in ("days", "hours", "minutes", "seconds")
    )
    seconds = (_apply_meridiem(hours, parts.field("meridiem")) * 60 + minutes) * 60 + seconds
    seconds = np.where(match_pattern(parts.field("sign"), "-"), -seconds, seconds)
    return ((days * SECONDS_PER_DAY + seconds) / SECONDS_PER_DAY)[encoded.indices.to_numpy()]


def _apply_meridiem[T: np.ndarray](hours: T, meridiem: pa.Array) -> T:
    hours = hours.copy()
    hours[match_pattern(meridiem, "(?i)[ap]m")] %= 12
    hours[match_pattern(meridiem, "(?i)pm")] += 12
    return hours


# Dates, each with an optional time of day and UTC offset.


class DateFormat(NamedTuple):
    """A pattern, and the `strptime` format of its fields once they are separated by spaces."""

    pattern: str
    strptime_format: str
    month_first_format: str | None = None  # only if the pattern allows both orders


_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DAY_AND_MONTH = rf"{_DAY}\.?[-/ ]?{_MONTH}[.,]?[-/ ]?"
_MONTH_AND_DAY = rf"{_MONTH}\.?[-/ ]{_DAY},?[-/ ]"
_DATE_FORMATS = (
    DateFormat(r"\d\d?/\d\d?/\d{4}|\d\d?-\d\d?-\d{4}", "%d %m %Y", "%m %d %Y"),
    DateFormat(r"\d\d?/\d\d?/\d\d", "%d %m %y", "%m %d %y"),
    DateFormat(r"\d{4}[-/.]\d\d?[-/.]\d\d?", "%Y %m %d"),
    DateFormat(r"\d\d?\. ?\d\d?\. ?\d{4}", "%d %m %Y"),
    DateFormat(r"\d\d\.\d\d\.\d\d", "%d %m %y"),  # but not the version number 1.2.10
    DateFormat(rf"{_DAY_AND_MONTH}\d{{4}}", "%d %b %Y"),
    DateFormat(rf"{_DAY_AND_MONTH}\d\d", "%d %b %y"),
    DateFormat(rf"{_MONTH_AND_DAY}\d{{4}}", "%b %d %Y"),
    DateFormat(rf"{_MONTH_AND_DAY}\d\d", "%b %d %y"),
    DateFormat(rf"\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?", "%Y %b %d"),
)
# In a column of unknown type these are numbers or labels, such as the season 2010-11.
_MONTH_FORMAT = DateFormat(r"\d{4}-\d\d", "%Y %m")
_COMPACT_FORMAT = DateFormat(r"\d{8}", "%Y%m%d")
_DATE = "|".join(entry.pattern for entry in _DATE_FORMATS)
_AMBIGUOUS_DATE = "|".join(entry.pattern for entry in _DATE_FORMATS if entry.month_first_format)
_SHORT_DATE = "|".join(entry.pattern for entry in _DATE_FORMATS if "%y" in entry.strptime_format)
_CLOCK = (
    r"(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\pZ?(?P<meridiem>[ap]m)? ?"
)
_OFFSET = r"(?P<offset_sign>[-+])(?P<offset_hours>\d\d):?(?P<offset_minutes>\d\d)?"
_TIME = f"(?:{_CLOCK}(?:z|utc|gmt)?(?:{_OFFSET})?)?"
_ZONE = r"z|utc|gmt|(?:utc|gmt)?[-+]\d\d:?(?:\d\d)?"
_COMPACT_TIMESTAMP = r"^(\d{4})(\d\d)(\d\d)[Tt](\d\d)(\d\d)(\d\d)"
_DOTTED_TIMESTAMP = r"(\d[ Tt]\d\d?)\.(\d\d)\.(\d\d)$"
_DAY_ABOVE_12 = r"(?:1[3-9]|2\d|3[01])[-/].*"
DATE_ORDER_PATTERNS: frozendict[DateOrder, str] = frozendict(
    {"day first": _DAY_ABOVE_12, "month first": rf"\d+[-/]{_DAY_ABOVE_12}"}
)


def is_date_like(text: ArrowArray) -> BoolArray:
    """Return a mask of the values that match a date format, whether or not the date exists."""
    time = f"{_TIME}|[ t]{DOTTED_TIME}"
    return match_pattern(text, rf"(?i)(?:{_DATE})(?:{time})|\d{{8}}t\d{{6}}(?:\.\d+)?(?:{_ZONE})?")


def has_time_zone(text: ArrowArray) -> BoolArray:
    """Return a mask of the values that end with a time of day and its UTC offset."""
    return match_pattern(
        text, rf"(?i).*(?:\d:\d\d|t\d{{6}})(?:[.,]\d+)?\pZ?(?:[ap]m)? ?(?:{_ZONE})"
    )


def extract_short_years(text: ArrowArray) -> IndexArray:
    """Return the year of each date that has only two digits for it, and -1 for other values."""
    years = np.full(len(text), -1)
    if (is_short := match_pattern(text, f"(?i)(?:{_SHORT_DATE})(?:[ ,t].*)?")).any():
        values = _insert_colons(text.filter(is_short))
        parts = pc.extract_regex(values, rf"(?i)^[^:]*?(?P<year>\d\d){_TIME}$")
        years[is_short] = pc.struct_field(parts, "year").cast(pa.int64()).fill_null(-1)
    return years


def count_date_orders(text: ArrowArray) -> dict[DateOrder, int]:
    """Count, for each order of day and month, the distinct dates that exist only in that order."""
    text = pc.unique(pc.utf8_slice_codeunits(text, 0, len("31/12/2024 ")))
    text = text.filter(_has_ambiguous_date_format(text))
    return {
        order: int(match_pattern(text, pattern).sum())
        for order, pattern in DATE_ORDER_PATTERNS.items()
    }


def depends_on_date_order(text: ArrowArray) -> BoolArray:
    """Return a mask of the values that are two different dates in the two orders."""
    if not (is_ambiguous := _has_ambiguous_date_format(text)).any():
        return is_ambiguous
    return convert_to_mask(
        pc.not_equal(parse_dates(text, "day first"), parse_dates(text, "month first"))
    )


def parse_dates(
    text: ArrowArray, date_order: DateOrder, max_year: int = POSIX_MAX_YEAR
) -> ArrowArray:
    """Parse timestamps, in UTC if they have an offset, with null for missing or invalid values."""
    if (iso_timestamps := try_cast(text, TIMESTAMP)) is not None:
        return iso_timestamps
    encoded = encode_dictionary(text)
    return _parse_distinct_dates(encoded.dictionary, date_order, max_year).take(encoded.indices)


def _parse_distinct_dates(text: pa.Array, date_order: DateOrder, max_year: int) -> pa.Array:
    values = pc.utf8_lower(_insert_colons(text))
    if not convert_to_mask(pc.match_substring(values, ":")).any():
        return _parse_calendar_dates(values, date_order, max_year)
    parts = pc.extract_regex(values, rf"^(?P<date>[^:]*?\d){_TIME}$")
    dates = encode_dictionary(parts.field("date"))
    midnights = _parse_calendar_dates(dates.dictionary, date_order, max_year).take(dates.indices)
    return pc.add(midnights, _parse_times(parts))


def _parse_date_column(text: ArrowArray, column_format: ColumnFormat) -> ArrowArray:
    """Parse dates, and raise a `ParseError` for one that is ambiguous or has another time base."""
    encoded = encode_dictionary(text)
    values = encoded.dictionary

    def reject_values(is_invalid: BoolArray, reason: str) -> None:
        if is_invalid.any():
            raise_if_any(convert_to_mask(pa.array(is_invalid).take(encoded.indices)), reason)

    date_order = column_format.date_order or select_most_frequent(count_date_orders(values))
    if date_order is None:
        reject_values(
            depends_on_date_order(values),
            "which could have the day or the month first, and no other value in the table "
            "decides. Write the dates as 2024-01-31.",
        )
    max_year = column_format.max_year or POSIX_MAX_YEAR
    dates = _parse_distinct_dates(values, date_order or "day first", max_year)
    if column_format.has_time_zone is not None:
        is_mismatch = has_time_zone(values) != column_format.has_time_zone
        reason = describe_time_zone_mismatch(column_format)
        reject_values(is_mismatch & is_present(dates), f"which {reason}")
    if column_format.has_time_zone:
        dates = dates.cast(pa.timestamp("us", "UTC"))
    return dates.take(encoded.indices)


def describe_time_zone_mismatch(expected: ColumnFormat) -> str:
    """Return the predicate of a sentence about dates that differ in `has_time_zone`."""
    if expected.has_time_zone:
        return "has no time zone, but the first training date has one. Add the time zone or offset."
    return (
        "has a time zone, but the first training date has none. Convert it to local time, and "
        "remove the time zone."
    )


def _has_ambiguous_date_format(text: ArrowArray) -> BoolArray:
    return match_pattern(text, rf"(?:{_AMBIGUOUS_DATE})(?:\D.*)?")


def _insert_colons(text: ArrowArray) -> ArrowArray:
    """Convert 20141013T183000 and 2014-10-13 18.30.00 to the usual notation."""
    if match_pattern(text, f"{_COMPACT_TIMESTAMP}.*|.*{_DOTTED_TIMESTAMP}").any():
        text = pc.replace_substring_regex(text, _COMPACT_TIMESTAMP, r"\1-\2-\3T\4:\5:\6")
        text = pc.replace_substring_regex(text, _DOTTED_TIMESTAMP, r"\1:\2:\3")
    return text


def _parse_calendar_dates(text: pa.Array, date_order: DateOrder, max_year: int) -> pa.Array:
    """Parse lower-case dates that have no time of day."""
    if match_pattern(text, r"\d{4}q[1-4]").any():  # as pandas writes a quarterly period
        for quarter, month in enumerate(("01", "04", "07", "10"), start=1):
            text = pc.replace_substring(text, f"q{quarter}", f"-{month}")
    dates = pa.nulls(len(text), TIMESTAMP)
    remaining_count = len(text)
    date_formats = (*_DATE_FORMATS, _MONTH_FORMAT, _COMPACT_FORMAT)
    for pattern, date_format, month_first_format in date_formats:
        is_match = match_pattern(text, pattern)
        if not is_match.any():
            continue
        if month_first_format and date_order == "month first":
            date_format = month_first_format
        fields = _separate_date_fields(text.filter(is_match))
        if "%y" in date_format:
            short_years = pc.utf8_slice_codeunits(fields, -2).cast(pa.int64()).to_numpy()
            years = pa.array(expand_short_years(short_years, max_year)).cast(pa.string())
            fields = pc.binary_join_element_wise(pc.utf8_slice_codeunits(fields, 0, -2), years, " ")
        parsed = pc.strptime(fields, date_format.replace("%y", "%Y"), "us", error_is_null=True)
        dates = pc.replace_with_mask(dates, is_match, parsed)
        remaining_count -= len(parsed)
        if not remaining_count:
            break
    return dates


def expand_short_years(short_years: IndexArray, max_year: int) -> IndexArray:
    """Return the latest years up to `max_year` that end in the two digits."""
    return max_year - (max_year - short_years) % 100


def _separate_date_fields(text: pa.Array) -> pa.Array:
    """Convert "1st-sept/24" to "1 sep 24". A space in a format matches any number of spaces."""
    if match_pattern(text, r".*\d(?:st|nd|rd|th).*").any():
        text = pc.replace_substring_regex(text, r"(\d)(?:st|nd|rd|th)", r"\1")
    text = pc.replace_substring(pc.replace_substring(text, "september", "sep"), "sept", "sep")
    for separator in "-/.,":
        text = pc.replace_substring(text, separator, " ")
    return text


def _parse_times(parts: pa.StructArray) -> pa.Array:
    """Return the durations from midnight to the times of day, minus their UTC offsets.

    `strptime` has no directive for fractions of a second, and `%z` depends on the platform.
    """

    def parse_field(name: str) -> IndexArray:
        return pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.int64()).to_numpy()

    hour, minute, second = map(parse_field, ("hour", "minute", "second"))
    is_valid = (hour < 24) & (minute < 60) & (second <= 60)
    hour = _apply_meridiem(hour, parts.field("meridiem"))
    offset = parse_field("offset_hours") * 60 + parse_field("offset_minutes")
    offset = np.where(match_pattern(parts.field("offset_sign"), "-"), -offset, offset)
    fraction = pc.utf8_rpad(pc.utf8_slice_codeunits(parts.field("fraction"), 0, 6), 6, "0")
    seconds = (hour * 60 + minute - offset) * 60 + second
    microseconds = seconds * 10**6 + fraction.cast(pa.int64()).to_numpy()
    return pa.array(microseconds, pa.duration("us"), mask=~is_valid)
