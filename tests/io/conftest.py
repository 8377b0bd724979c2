import pytest

from riata.io.readers import read_table
from riata.io.table_detection import ReadOptions


@pytest.fixture
def write_file(tmp_path):
    """A function that writes bytes or text to a file and returns its path."""

    def write_file(content, name="it's [a] *.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write_file


@pytest.fixture
def read_content(write_file):
    """A function that returns the table of a file with the given content."""

    def read_content(content, expected_names=(), **options):
        return read_table(write_file(content), expected_names, ReadOptions(**options))

    return read_content


@pytest.fixture
def parse_values(read_content):
    """A function that parses strings as the column "x" of a CSV file, starting at row 2."""

    def parse_values(values, column_type=None, delimiter=","):
        rows = "".join(f'a{delimiter}"{value}"\n' for value in values)
        table = read_content(f"id{delimiter}x\n{rows}", ["x"])
        return table.parse_column("x", column_type).to_pylist()

    return parse_values
