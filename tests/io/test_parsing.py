"""Number and date formats."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from riata.io.parsing import parse_dates


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "NA", "n/a", "#N/A", "None", "-", "?", " ", "..", ":"], [1] + [None] * 9),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\xa0234,5", "2'000"], [1234.5, 2000]),
        (["12,34,567"], [1234567]),
        (["(1.5)", "2.5-", "\u22123", "+4", "\uff15"], [-1.5, -2.5, -3, 4, 5]),
        (["$1,200", "-$3", "($4)", "5"], [1200, -3, -4, 5]),
        (["5%", "12.5 %", "0"], [0.05, 0.125, 0]),
        (["1,5E-3", "2"], [0.0015, 2]),
    ],
)
def test_number_formats(parse_values, values, expected):
    assert parse_values(values) == expected


@pytest.mark.parametrize(
    "value",
    [
        *("2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31-Jan-24"),
        *("31 January 2024", "Jan 31st, 2024", "31JAN2024", "2024 Jan 31", "1/31/2024 12:00 AM"),
        *("20240131T000000", "31/01/2024 00.00.00"),
    ],
)
def test_date_formats(parse_values, value):
    assert parse_values([value, ""]) == [datetime(2024, 1, 31), None]


@pytest.mark.parametrize(
    "value", ["2024-01-31T01:30:00+01:30", "2024-01-31 00:00:00.000000000Z", "20240131T000000Z"]
)
def test_dates_with_an_offset_are_in_utc(parse_values, value):
    assert parse_values([value, ""]) == [datetime(2024, 1, 31, tzinfo=UTC), None]


@pytest.mark.parametrize(
    ("values", "hours"),
    [
        (["18.00.00", "09.30.00", "10.06.00"], [18, 9.5, 10.1]),
        (["18:00:00", "36:00:00", "-1:30:00", "12:00:00 AM"], [18, 36, -1.5, 0]),
        (["1 days 06:00:00", "2 days", "1 day, 0:30:00", "-1 days +18:00:00"], [30, 48, 24.5, -6]),
        ([f"{hour}:30" for hour in range(8)], [hour + 0.5 for hour in range(8)]),
    ],
)
def test_times_and_durations_are_days(parse_values, values, hours):
    assert parse_values(values) == pytest.approx([hour / 24 for hour in hours])


def test_two_digit_years_range_from_1969_to_2068_by_default():
    dates = parse_dates(pa.array(["1/2/68", "1/2/69"]), "day first")
    assert dates.to_pylist() == [datetime(2068, 2, 1), datetime(1969, 2, 1)]


def test_nonexistent_dates_and_times_are_null():
    text = pa.array(["29/2/2023", "31 Apr 2024", "1/13/24", "1/1/24 24:00", "29/2/2024 1:02 pm"])
    expected = [None, None, None, None, datetime(2024, 2, 29, 13, 2)]
    assert parse_dates(text, "day first").to_pylist() == expected
