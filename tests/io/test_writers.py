"""Writing CSV, TSV and Parquet."""

import pyarrow as pa
import pytest

from riata.io.readers import read_table
from riata.io.table import FileFormatError
from riata.io.writers import write_tables
from tests.io.samples import parse_columns
from tests.support.assertions import raises_with_fields


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.csv.gz", "out.parquet"])
def test_round_trip_is_exact(tmp_path, name):
    table = pa.table({"x": [0.1 + 0.2, -1e-300, None], "text": ['a,"b"', "c\td\ne", "é"]})
    path = str(tmp_path / name)
    write_tables(iter([table]), path)
    assert parse_columns(read_table(path)) == table.to_pydict()


def test_formulas_are_escaped(capsys):
    values = ["=1+1", "-1", "-1+A1", "@x", " +A1", "a;=b", None]
    write_tables(iter([pa.table({"=h": pa.array(values).dictionary_encode()})]), None)
    assert capsys.readouterr().out == "'=h\n'=1+1\n-1\n'-1+A1\n'@x\n' +A1\n\"a;=b\"\n\"\"\n"


def test_rejected_write_leaves_no_file(tmp_path):
    workbook_path = str(tmp_path / "out.xlsx")
    with raises_with_fields(FileFormatError, source=workbook_path):
        write_tables(iter([pa.table({"x": [1]})]), workbook_path)
    with raises_with_fields(FileFormatError, column="x"):
        write_tables(iter([pa.table({"x": [[1]]})]), str(tmp_path / "out.csv"))
    assert not list(tmp_path.iterdir())
