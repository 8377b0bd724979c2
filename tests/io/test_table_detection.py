"""Headers, titles, footnotes, totals and index columns."""

import pytest

from riata.io.table import NoRowsError
from tests.io.samples import CLEAN_COLUMNS, CLEAN_CSV, parse_columns
from tests.support.assertions import raises_data_error, raises_with_fields

LAYOUTS = {
    "empty rows": "\n\n" + CLEAN_CSV.replace("\nK", "\n\n  \n,,\nK") + ",,\n\n",
    "title": "Prices, by city\n\n" + CLEAN_CSV,
    "title wider than the table": "a, b, c, d, e, f, g\n" + CLEAN_CSV,
    "title that is a column name": "Price\n" + CLEAN_CSV,
    "export metadata": "Exported,2024-01-01\nTarget,price\n" + CLEAN_CSV,
    "group names": "where,how much,\n" + CLEAN_CSV,
    "units": CLEAN_CSV.replace(",n\n", ",n\n,EUR,pieces\n"),
    "dashes for units": CLEAN_CSV.replace(",n\n", ",n\n,-,---\n"),
    "footnote": CLEAN_CSV + "\nSource: a survey\n",
    "totals": CLEAN_CSV + "Total,1232.375,4\n",
    "code fence": f"```csv\n{CLEAN_CSV}```\n",
    "pandas index": ",city,price,n\n0,Zürich,1234.5,1\n1,Köln,-2.25,\n2,None,0.125,3\n",
    "R row numbers": "city,price,n\n1,Zürich,1234.5,1\n2,Köln,-2.25,NA\n3,None,0.125,3\n",
}


@pytest.mark.parametrize("content", LAYOUTS.values(), ids=list(LAYOUTS))
def test_every_layout_gives_the_same_table(read_content, content):
    assert parse_columns(read_content(content, ["price"])) == CLEAN_COLUMNS


def test_data_rows_that_resemble_totals_footnotes_or_headers_are_kept(read_content):
    assert read_content("a,b\nShell,1\nBP,2\nTotal,7\n").row_count == 3
    assert read_content("a,b\nx y,1\nAnn Lee,\n").row_count == 2
    assert read_content("a,b\nx,y\ngood,z\n", ["good"]).names == ["a", "b"]
    assert read_content("a,b\nx,1\n\ny,oops\nz,2\n", ["b"]).row_count == 3


def test_skipped_rows_are_noted_and_counted_in_row_numbers(read_content):
    table = read_content("Title\n\na,b,c\n1,2,3\n\n4,5,6\n")
    assert [table.format_row(0), table.format_row(1)] == ["row 4", "row 6"]
    assert table.notes == ["Skipped 1 title row: the header is row 3.", "Skipped 1 empty row."]


@pytest.mark.parametrize(
    ("content", "row", "message"),
    [
        ("", None, "is empty"),
        (",,\n", None, "is empty"),
        ("1.5,2\n3,4\n", 1, "row 1 contains numbers"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", 3, "row 3 has 2 fields, but the header has 3"),
        ("a,b\n1,2\n3,4,5\n", 3, "row 3 has 3 fields"),
        ("a,b,\n1,2,\n3,4,5,\n", 3, "row 3 has 4 fields"),
    ],
)
def test_malformed_table_is_located(read_content, write_file, content, row, message):
    with raises_data_error(source=write_file(""), row=row, match=rf"\.csv: .*{message}"):
        read_content(content)


def test_first_row_of_mostly_numbers_suggests_no_header(read_content):
    with raises_data_error(row=1, match="--no-header"):
        read_content("1.5,yes,7\n2.5,no,3\n", ["y"])


def test_header_without_rows_is_rejected(read_content, write_file):
    with raises_with_fields(NoRowsError, source=write_file("")):
        read_content("a,b\n")
