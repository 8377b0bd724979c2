"""Write tables as CSV, TSV or Parquet."""

import gzip
import sys
from collections.abc import Iterator
from io import Writer
from itertools import chain
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from riata.io.strings import ArrowArray, match_pattern
from riata.io.table import FileFormatError
from riata.utils.files import open_atomic

BATCH_ROWS = 65_536
GZIP_LEVEL = 6  # Arrow's output stream has level 9 fixed, which takes twice as long
UNSUPPORTED_EXTENSIONS = frozenset(
    [".xlsx", ".xlsm", ".xls", ".ods", ".json", ".zip", ".bz2", ".xz", ".zst", ".feather"]
)
_FORMULA = r"(?s)\s*[-+=@].*|[\t\r].*"
_NUMBER_OR_SIGN = r"\s*([-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?|[-+])\s*"


def write_tables(tables: Iterator[pa.Table], destination: str | None) -> None:
    """Write the rows of `tables` in the format that the extension of `destination` selects.

    If `destination` is None or "-", write CSV to standard output.
    """
    if destination is None or destination == "-":
        sys.stdout.flush()
        _write_csv(tables, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    name = destination.lower()
    extension = PurePath(name.removesuffix(".gz")).suffix
    if extension in UNSUPPORTED_EXTENSIONS:
        raise FileFormatError(
            f"{destination}: {extension} files cannot be written. Use .csv, .tsv, .csv.gz or "
            ".parquet.",
            source=destination,
        )
    with open_atomic(destination) as stream:
        if name.endswith(".gz"):
            with gzip.GzipFile("", "wb", GZIP_LEVEL, stream, mtime=0) as compressed_stream:
                _write_stream(tables, compressed_stream, extension)
        else:
            _write_stream(tables, stream, extension)


def _write_stream(tables: Iterator[pa.Table], stream: Writer[bytes], extension: str) -> None:
    if extension in (".parquet", ".pq"):
        first = next(tables)
        with pq.ParquetWriter(stream, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table.cast(first.schema))
    else:
        _write_csv(tables, stream, "\t" if extension in (".tsv", ".tab") else ",")


def _write_csv(tables: Iterator[pa.Table], stream: Writer[bytes], delimiter: str) -> None:
    """Write CSV in which only the fields that contain a quote or any delimiter are quoted.

    `pyarrow.csv.write_csv` quotes all strings or none, and the `csv` module leaves the other
    delimiters unquoted.
    """
    first = next(tables)
    for field in first.schema:
        if pa.types.is_nested(field.type):
            raise FileFormatError(
                f"Column {field.name!r} has the type {field.type}, which needs Parquet.",
                column=field.name,
            )
    header = _format_fields(pa.array(first.column_names, pa.string()))
    stream.write((delimiter.join(header.to_pylist()) + "\n").encode())
    for table in chain([first], tables):
        for batch in table.to_batches(BATCH_ROWS):
            lines = pc.binary_join_element_wise(*map(_format_fields, batch.columns), delimiter)
            lines = pc.if_else(pc.equal(lines, ""), '""', lines)  # readers skip an empty line
            stream.write("\n".join([*lines.to_pylist(), ""]).encode())


def _format_fields(values: ArrowArray) -> ArrowArray:
    """Format values as fields that a spreadsheet does not evaluate as formulas."""
    text = values.cast(pa.string()).fill_null("")
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        return text
    is_formula = match_pattern(text, _FORMULA) & ~match_pattern(text, _NUMBER_OR_SIGN)
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # A spreadsheet that is set to another delimiter could start a formula inside a field.
    return pc.if_else(pc.match_substring_regex(text, r'[",;\t\r\n]'), quoted, text)
