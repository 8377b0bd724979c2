"""Encodings, line endings, delimiters, quotes and chunked reading of CSV files."""

import gzip

import pytest

from riata.io import csv
from riata.io.readers import list_partitions
from riata.io.table import FileFormatError, FileSizeError
from tests.io.samples import CLEAN_COLUMNS, CLEAN_CSV, parse_columns
from tests.support.assertions import raises_data_error, raises_with_fields

DIALECTS = {
    "clean": CLEAN_CSV,
    "utf-8 with BOM": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN_CSV).encode("utf-16-be"),
    "windows-1252": CLEAN_CSV.encode("cp1252"),
    "decomposed accents": CLEAN_CSV.replace("ü", "u\u0308"),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "no final newline": CLEAN_CSV.rstrip(),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "delimiter hint": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "padding": CLEAN_CSV.replace(",", " , ").replace("Köln", ' "Köln"'),
    "spaces": CLEAN_CSV.replace(",\n", ",NA\n").replace(",", " "),
    "aligned": "  city   price  n\nZürich  1234.5  1\n  Köln   -2.25 NA\n  None   0.125  3  \n",
    "aligned with row names": "    city  price  n\na Zürich 1234.5  1\nb   Köln  -2.25 NA\n"
    "c   None  0.125  3\n",
    "spaces and decimal commas": "city price n\nZürich 1234,5 1\nKöln -2,25 NA\nNone 0,125 3\n",
    "trailing delimiter": CLEAN_CSV.replace("\n", ",\n"),
    "trailing delimiter on one row": CLEAN_CSV.replace(",1\n", ",1,\n"),
}


@pytest.mark.parametrize("content", DIALECTS.values(), ids=list(DIALECTS))
def test_every_dialect_gives_the_same_table(read_content, content):
    assert parse_columns(read_content(content, ["price"])) == CLEAN_COLUMNS


@pytest.mark.parametrize("text", ["黑笨咙沥", "\u2212x", "é", "Ünï €", "✅"])
@pytest.mark.parametrize("ascii_row_count", [0, 3000])
def test_utf8_is_not_decoded_as_windows_1252(read_content, text, ascii_row_count):
    table = read_content("a,b\n" + "some plain words,1\n" * ascii_row_count + f"{text},2\n")
    assert table.parse_column("a")[-1].as_py() == text
    assert read_content(f"€{text},b\n1,2\n").names[0] == f"€{text}"


LEGACY_TEXTS = [
    ("cp1250", "Łódź Kraków Gdańsk Wrocław"),
    ("cp1250", "Plzeň Třebíč Děčín Brno"),
    ("cp1250", "Čakovec Šibenik Varaždin Đakovo"),
    ("cp1251", "Москва Казань Новосибирск Уфа"),
    ("cp1252", "Besançon Orléans Nîmes Sète"),
    ("cp1252", "Logroño Málaga Tromsø São"),
    ("cp1252", "£5 m³ 25°C 5µg"),
    ("gbk", "北京 上海 广州 深圳"),
    ("gbk", "广州 成都"),
    ("shift_jis", "東京 大阪 名古屋 札幌"),
    ("euc_kr", "서울 부산 대구 인천"),
]


@pytest.mark.parametrize(("encoding", "text"), LEGACY_TEXTS)
def test_legacy_encoding_is_detected_and_named(read_content, read_chunks, encoding, text):
    labels = ["plain"] * 300 + text.split() * 4
    content = ("x,y\n" + "".join(f"{label},1.5\n" for label in labels)).encode(encoding)
    table = read_content(content)
    assert table.get_raw_column("x").to_pylist() == labels
    assert table.encoding in table.notes[0]
    tables = read_chunks(content)
    assert [label for table in tables for label in table.get_raw_column("x").to_pylist()] == labels
    assert table.notes[0] in tables[-1].notes


@pytest.mark.parametrize("encoding", ["mac-roman", "utf-16-le", "cp850"])
def test_encoding_option_overrides_detection(read_content, encoding):
    table = read_content(CLEAN_CSV.encode(encoding), encoding=encoding)
    assert parse_columns(table) == CLEAN_COLUMNS


def test_undecodable_line_is_located(read_content, read_chunks):
    with raises_with_fields(FileFormatError, row=2):
        read_content(CLEAN_CSV.encode("cp1252"), encoding="utf-8")
    with raises_with_fields(FileFormatError, row=203):
        read_chunks("x,y\né,1\n".encode() + b"a,1\n" * 200 + b"\xe9,1\n")


@pytest.mark.parametrize("delimiter", " \t;,")
@pytest.mark.parametrize("row_name", ["{}", "Mazda RX{}"])
def test_row_names_of_r_are_excluded(read_content, read_chunks, delimiter, row_name):
    rows = [[f'"{row_name.format(3 * index)}"', '"a b"', str(index)] for index in range(60)]
    content = "".join(delimiter.join(row) + "\n" for row in [['"a"', '"x"'], *rows])
    assert parse_columns(read_content(content, ["x"])) == {"a": ["a b"] * 60, "x": [*range(60)]}
    assert [x for table in read_chunks(content) for x in parse_columns(table)["x"]] == [*range(60)]
    assert read_content(content, requested_names=("row.names",)).names == ["row.names", "a", "x"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"x"\n"1" 1.5\n"2" 2.5\n', {"x": ["1.5", "2.5"]}),
        ("x y\nr1 1 2\nr2 3 4\n", {"x": ["1", "3"], "y": ["2", "4"]}),
        ('"x" "y"\n"" 1\n"a" 2\n', {"x": ["", "a"], "y": ["1", "2"]}),
        ("x        y\nAnn Lee  1\nBob Ray  2\n", {"x": ["Ann Lee", "Bob Ray"], "y": ["1", "2"]}),
        ('"x" "y"\n2024-01-02 10:00:00 1\n', {"x": ["2024-01-02 10:00:00"], "y": ["1"]}),
        ("x\nAnn Lee\nBob Ray\n", {"x": ["Ann Lee", "Bob Ray"]}),
    ],
)
def test_spaces_separate_only_fields(read_content, content, expected):
    table = read_content(content, ["x"])
    assert {name: table.get_raw_column(name).to_pylist() for name in table.names} == expected


@pytest.mark.parametrize(
    "content", ["x,y\nLee, Ann,1\nRay, Bob,2\n", "x y z\n1   3\n4 5 6\n7 8 9\n"]
)
def test_shifted_fields_are_not_taken_for_row_names(read_content, content):
    with raises_data_error(row=2):
        read_content(content, ["x"])


def test_utf16_without_a_bom_is_rejected(read_content):
    with raises_with_fields(FileFormatError, match="UTF-16 without"):
        read_content("a,b\n1,2\n".encode("utf-16-le"))


def test_quoted_fields_and_literal_quotes(read_content):
    table = read_content('a,b\n"x, ""y""\nz",1\n5" pipe,2\n')
    assert parse_columns(table) == {"a": ['x, "y"\nz', '5" pipe'], "b": [1, 2]}


def test_unclosed_quote_is_located(read_content, write_file):
    with raises_data_error(source=write_file(""), row=2, match="quote opens a field on line 2"):
        read_content('a,b\n1,"x\n2,y\n3,"z"\n')


@pytest.mark.parametrize(
    ("content", "message"),
    [("," * 300_000, "200,000"), ("a," * 10_000 + "\n1" * 10_000, "far fewer")],
    ids=["too many columns", "too much padding"],
)
def test_width_is_limited(read_content, write_file, content, message):
    with raises_with_fields(FileSizeError, source=write_file(""), match=message):
        read_content(content)


def test_single_column_keeps_empty_lines(read_content):
    assert parse_columns(read_content("x\n1\n\n3\n\n")) == {"x": [1, None, 3]}
    assert parse_columns(read_content('x\n1\n""\n')) == {"x": [1, None]}
    assert parse_columns(read_content("x\n1,5\n2,5\n")) == {"x": [1.5, 2.5]}
    assert parse_columns(read_content("x\nA, B\nC, D\n", ["x"])) == {"x": ["A, B", "C, D"]}


@pytest.fixture
def read_chunks(write_file, monkeypatch):
    monkeypatch.setattr(csv, "CHUNK_BYTES", 200)

    def read_chunks(content):
        [partition] = list_partitions(write_file(content))
        return list(partition.iter_tables(["x"]))

    return read_chunks


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_chunks_give_the_rows_of_a_whole_read(read_content, read_chunks, compress):
    rows = "".join(f'{index},5; "a;\nb" ;{index}\n' for index in range(100))
    # Only the last chunk shows that the encoding is Windows-1252.
    text = f"sep=;\nTitle\n\nx;label;n\nkg;;m\n{rows}1;Köln;2\n\nSource: a survey\n"
    content = compress(text.encode("cp1252"))
    expected = read_content(content, ["x"])
    tables = read_chunks(content)
    assert len(tables) > 5
    assert [row for table in tables for row in table.row_numbers] == list(expected.row_numbers)
    for name, values in parse_columns(expected).items():
        assert [value for table in tables for value in parse_columns(table)[name]] == values


def test_later_chunks_use_the_locale_of_the_first(read_chunks):
    tables = read_chunks("x;y\n1;0,5\n" + "1.234;1\n" * 100)
    assert set(tables[-1].parse_column("x").to_pylist()) == {1234}


@pytest.mark.parametrize("line", ["1", "1,2,3,4", '1,"a', "1,2,3"])
def test_error_in_a_later_chunk_has_the_row_number_of_the_file(read_chunks, line):
    with raises_data_error(row=202):
        read_chunks("x,y\n" + "1,2\n" * 200 + f"{line}\n" + "1,2\n" * 10)


def test_unnamed_column_that_starts_in_a_later_chunk_is_rejected(read_chunks):
    with raises_data_error(match="columns change"):
        read_chunks("x,y,\n" + "1,2,\n" * 200 + "1,2,3\n")
