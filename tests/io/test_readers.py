"""Sources, compression, format detection, svmlight, and corrupt files of every format."""

import gzip
import io
import os
import sys
import threading
from datetime import datetime

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riata.io.readers import (
    is_svmlight,
    list_partitions,
    read_bytes,
    read_svmlight,
    read_table,
    read_tables,
)
from riata.io.table import FileFormatError, FileSizeError
from riata.utils.exceptions import InvalidDataError
from tests.io.samples import (
    CLEAN_COLUMNS,
    CLEAN_CSV,
    create_parquet,
    create_workbook,
    parse_columns,
)
from tests.support.assertions import raises_data_error, raises_with_fields
from tests.support.datasets import get_data_path


def compress_text(text, codec):
    sink = pa.BufferOutputStream()
    with pa.output_stream(sink, compression=codec) as stream:
        stream.write(text.encode())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("codec", ["gzip", "zstd", "bz2"])
def test_compressed_file_with_several_members(write_file, codec):
    path = write_file(compress_text(CLEAN_CSV[:20], codec) + compress_text(CLEAN_CSV[20:], codec))
    assert parse_columns(read_table(path)) == CLEAN_COLUMNS
    [partition] = list_partitions(path)
    assert list(map(parse_columns, partition.iter_tables())) == [CLEAN_COLUMNS]


@pytest.mark.parametrize("read_file", [read_table, list_partitions])
@pytest.mark.parametrize("codec", ["gzip", "zstd", "bz2"])
def test_truncated_compressed_file_is_rejected(write_file, codec, read_file):
    path = write_file(compress_text(CLEAN_CSV, codec)[:-5])
    with raises_with_fields(FileFormatError, source=path, match=f"{codec} data is corrupt"):
        read_file(path)


def test_gzip_with_trailing_zeros(write_file):
    path = write_file(gzip.compress(CLEAN_CSV.encode()) + bytes(512))
    assert parse_columns(read_table(path)) == CLEAN_COLUMNS
    [partition] = list_partitions(path)
    assert list(map(parse_columns, partition.iter_tables())) == [CLEAN_COLUMNS]


def test_size_limit_applies_after_decompression(write_file):
    with pytest.raises(FileSizeError):
        read_bytes(write_file(gzip.compress(b"1\n" * 1000)), max_bytes=1000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xd0\xcf\x11\xe0", "xls workbook"),
        (b"PK\x03\x04", "not an xlsx"),
        (b"PAR1\x15", "truncated"),
    ],
)
def test_unsupported_or_corrupt_format_is_named(write_file, content, message):
    path = write_file(content)
    with raises_with_fields(FileFormatError, source=path, match=rf"\.csv: .*{message}"):
        read_table(path)


def test_standard_input(monkeypatch):
    content = gzip.compress(CLEAN_CSV.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    table = read_table("-")
    assert table.source == "standard input"
    assert parse_columns(table) == CLEAN_COLUMNS


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[CLEAN_CSV.encode()], daemon=True).start()
    assert parse_columns(read_table(str(pipe))) == CLEAN_COLUMNS


def test_invalid_value_in_concatenated_files_is_located_in_its_file(write_file):
    paths = [write_file("x,y\n1,2\n3,4\n", "a.csv"), write_file("Y,x\n5,6\noops,7\n", "b.csv")]
    with raises_data_error(source=paths[1], row=3, column="y", match="row 3 of .*b.csv"):
        read_tables(paths).parse_column("y")


def test_ames_housing_table():
    table = read_table(str(get_data_path("tables/ames.csv")))
    columns = {name: table.parse_column(name) for name in table.names}
    assert (table.row_count, len(columns), table.notes) == (2930, 74, [])
    assert not any(column.null_count for column in columns.values())
    assert "None" in columns["Mas_Vnr_Type"].to_pylist()
    assert columns["Sale_Price"].type == pa.float64()


def test_svmlight_column_is_the_feature_index(write_file):
    data = read_svmlight(write_file(gzip.compress(b"1 0:2 2:3 # qid:4\r\n-1 1:4\r\n")))
    assert data.X.toarray().tolist() == [[2, 0, 3], [0, 4, 0]]
    assert data.y.tolist() == [1, -1]
    assert (data.first_index, data.query_indices) == (0, None)
    path = write_file(b"0 1:5 7:1\n0\n")
    assert read_svmlight(path, 9).X.toarray()[0].tolist() == [0, 5, 0, 0, 0, 0, 0, 1, 0]
    assert read_svmlight(path).first_index == 1


def test_svmlight_requires_a_qid_on_all_rows_or_none(write_file):
    content = b"1 qid:7 1:1\n# 0 qid:9\n0 qid:3 1:2\n0 qid:7\n"
    assert read_svmlight(write_file(content)).query_indices.tolist() == [1, 0, 1]
    with raises_data_error(source=write_file(""), match="3 of the 4 rows"):
        read_svmlight(write_file(content + b"1 1:1\n"))


@pytest.mark.parametrize("line", ["1 2:x", "1 3:1 2:1", "1 1:inf", "nan", "a,b", "1 99999999999:1"])
def test_invalid_svmlight_line_is_located(write_file, line):
    path = write_file(f"1 1:1\n\n# comment\n{line}\n1 1:1\n", "data")
    with raises_data_error(source=path, row=4, match="data: line 4 is not"):
        read_svmlight(path)


def test_svmlight_is_detected_by_extension_or_content(write_file):
    assert is_svmlight("train.SVM.gz")
    assert is_svmlight(write_file("# comment\n+1 3:0.5 9:1\n", "data"))
    assert not is_svmlight(write_file("a,b\n1,2\n", "data"))
    assert not is_svmlight("-")


FUZZ_SEEDS = [
    b'Title\n\nx,day,city,ok\n1.5,2024-01-31,"a, b",true\n2,31/01/2024 1:02 PM,c,false\n',
    b"x;y;z\n1.234,5;5%;$1\n(2);6%;1 Jan 24\nTotal;11%;\n\nSource: a survey\n",
    b"x\n1\n\n2,5\n",
    create_parquet(x=[1.5, None], y=["a", "b"]),
    create_workbook(data=[["x", "y"], [1.234, "a"], [datetime(2024, 1, 2), "#REF!"]]),
]
SYNTAX_BYTES = st.sampled_from([bytes([code]) for code in b'",;\t\n\r .-/:019e\0\x1f'])
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 3), SYNTAX_BYTES | st.binary(max_size=3)), max_size=4
)


def apply_edits(content, edits):
    for relative_position, deleted_count, insertion in edits:
        position = int(relative_position * len(content))
        content = content[:position] + insertion + content[position + deleted_count :]
    return content


def collect_errors(path, expected_names):
    """Read every column as every type, and return the errors."""
    try:
        table = read_table(path, expected_names)
    except InvalidDataError as error:
        return [error]
    errors = []
    for name in table.names:
        for column_type in [None, "number", "boolean", "date", "text", "category"]:
            try:
                assert len(table.parse_column(name, column_type)) == table.row_count
            except InvalidDataError as error:
                errors.append(error)
    return errors


@given(st.sampled_from(FUZZ_SEEDS), EDITS, st.sampled_from([(), ("x",)]))
def test_corrupt_file_loads_or_raises_a_data_error(
    tmp_path_factory, content, edits, expected_names
):
    path = tmp_path_factory.getbasetemp() / "corrupt"
    path.write_bytes(apply_edits(content, edits))
    for error in collect_errors(str(path), expected_names):
        assert error.source == str(path)
        assert str(error).startswith(str(path))
        assert str(error).endswith(".")  # a library's own message would not be a sentence
