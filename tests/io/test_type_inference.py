"""The inferred types and formats of text columns, in files and in data frames."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest

from riata.io.type_inference import infer_text_type
from tests.io.samples import parse_columns
from tests.support.assertions import raises_data_error

GEARBOXES = [f"{count}{suffix}" for count in (6, 7, 8) for suffix in ("a", "am", "m")]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1,658", "846"], [1658, 846]),
        (["1.658", "2.125"], [1.658, 2.125]),
        ([f"{index} kg" for index in range(9)], list(range(9))),
        (["36 months", "60 months"], ["36 months", "60 months"]),
        (["None", "-", "?", "NA", "Na", ""], ["None", "-", "?", None, "Na", None]),
        (["None", ""], ["None", None]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["1.20.10", "1.30.11"], ["1.20.10", "1.30.11"]),
        (["1:10", "1:20", "70:30"], ["1:10", "1:20", "70:30"]),
        (GEARBOXES, GEARBOXES),
        (["2010-11", "2011-12"], ["2010-11", "2011-12"]),
        (["10.03.04", "11.03.04"], [datetime(2004, 3, 10), datetime(2004, 3, 11)]),
    ],
)
def test_type_and_format_are_inferred_from_the_whole_column(parse_values, values, expected):
    assert parse_values(values) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;b\n1,234;0,5\n", 1.234),
        ("a;b\n1,234;0.5\n", 1234),
        ("a;b\n1.234;0,5\n", 1234),
        ("a,b\n01/02/2024,01/13/2024\n", datetime(2024, 1, 2)),
        ("a,b\n01/02/2024,13/01/2024\n", datetime(2024, 2, 1)),
    ],
)
def test_other_columns_resolve_an_ambiguous_value(read_content, content, expected):
    assert parse_columns(read_content(content))["a"] == [expected]


@pytest.mark.parametrize(
    ("values", "column_type", "row", "message"),
    [
        (["1", "2", "oops"], None, 4, r"row 4: column 'x' has 'oops'.*--categorical x or --drop x"),
        (["1", "-inf"], None, 3, "'-inf', which is infinite"),
        (["1e999"], None, 2, "infinite"),
        (["1,234", "2,345"], None, 2, "thousands or decimals"),
        (["846", "1.658"], None, 3, "thousands or decimals"),
        (["1.5", "2.5", "3,5"], None, 4, "'3,5'"),
        (["5%", "6%", "7"], None, 4, "'7'"),
        (["$5", "$6", "€7"], None, 4, "'€7'"),
        ([f"{index} kg" for index in range(9)] + ["3 lb"], None, 11, "'3 lb'"),
        (["5k"], "number", 2, "'5k', which is not a number"),
        (["01/02/2024"], None, 2, "day or the month first"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], None, 4, "not a date"),
        (["2024-01-01", "2024-01-02", "soon"], None, 4, "'soon'"),
        (["2023-02-29"], None, 2, "not a date"),
        (["2024-01-01 10:00", "2024-01-01 10:00+02:00"], None, 3, "has a time zone"),
        (["45000"], "date", 2, "not a date"),
        (["maybe"], "boolean", 2, "not true or false"),
    ],
)
def test_invalid_value_is_located(parse_values, write_file, values, column_type, row, message):
    with raises_data_error(source=write_file(""), row=row, column="x", match=message):
        parse_values(values, column_type)


def test_text_column_of_mostly_numbers_is_noted(read_content):
    table = read_content("a\n1\n2\n<5\nabout 3\n")
    assert table.parse_column("a").type == pa.string()
    assert "mixes numbers with words such as '<5'" in table.notes[0]


@pytest.mark.parametrize(
    ("values", "counts", "column_type", "invalid_count"),
    [
        (["1.5", "2"], [5, 5], "number", 0),
        (["1.5", "n.d."], [18, 2], "number", 1),
        (["1.5", "n.d."], [17, 3], "text", 0),
        (["1.5", "2", "n.d."], [1, 1, 1], "number", 1),
        ([*"12345678", "unknown"], [1] * 8 + [50], "number", 1),
        (["a", "b"], [5, 5], "text", 0),
    ],
)
def test_thresholds_for_invalid_tokens(values, counts, column_type, invalid_count):
    inferred = infer_text_type(pa.array(values), np.array(counts))
    assert inferred.column_type == column_type
    assert np.count_nonzero(~inferred.is_valid) == invalid_count


@pytest.mark.parametrize(
    ("short_years", "expected"),
    [
        ([55], [1955]),
        ([31, 68, 69, 99, 4], [1931, 1968, 1969, 1999, 2004]),
        ([20, 24], [2020, 2024]),
    ],
)
def test_two_digit_years_are_in_one_interval(parse_values, short_years, expected):
    dates = parse_values([f"1/31/{year:02}" for year in short_years])
    assert [date.year for date in dates] == expected
