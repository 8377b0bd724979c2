"""The entry points for reading: expand patterns, decompress, detect the format, and dispatch."""

import glob
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import BinaryIO, NamedTuple, cast

import numpy as np
import pyarrow as pa
lazy import scipy.sparse
lazy from sklearn.datasets import load_svmlight_file

from riata.io.csv import WIDE_ENCODING_SIGNATURES, CsvPartition, read_csv
from riata.io.parquet import (
    find_partition_keys,
    is_parquet,
    list_dataset_files,
    list_parquet_partitions,
    read_parquet,
)
from riata.io.strings import normalize_name
from riata.io.table import (
    MAX_FILE_BYTES,
    ConcatenatedTable,
    FileFormatError,
    FilePartition,
    FileSizeError,
    NoRowsError,
    RawTable,
    attribute_errors,
    validate_file_size,
)
from riata.io.table_detection import DEFAULT_READ_OPTIONS, ReadOptions, detect_header, extract_table
from riata.utils.exceptions import InvalidDataError
from riata.utils.memory import has_available_memory
from riata.utils.typing import FloatArray, IndexArray
lazy from riata.io.excel import read_workbook

STANDARD_INPUT = "-"
BLOCK_BYTES = 1 << 20
SIGNATURE_BYTES = 16
SIZE_SAMPLE_BYTES = 1 << 23  # decompressed to estimate a file's compression ratio
IN_MEMORY_COPIES = 4  # of a table, while it is read whole and fitted
MAX_SVMLIGHT_FEATURES = 100_000_000

_CODEC_SIGNATURES = frozendict(gzip=rb"\x1f\x8b", zstd=rb"\x28\xb5\x2f\xfd", bz2=rb"BZh[1-9]1AY&SY")
_ZIP_SIGNATURE = b"PK\x03\x04"
_UNSUPPORTED_FORMATS = frozendict(
    {
        b"\xd0\xcf\x11\xe0": "an xls workbook, or a password-protected one",
        b"%PDF-": "a PDF document",
        b"ARROW1": "an Arrow file",
        b"\x93NUMPY": "a NumPy file",
        b"SQLite format": "a database",
        b"\xfd7zXZ": "compressed with xz",
        b'[{"': "JSON",
        b'{"': "JSON",
        b"{\n": "JSON",
    }
)
# What Spark, Hadoop and Dask write beside the data.
_MARKER_FILE = re.compile(r"_SUCCESS|_(common_)?metadata|_(committed|started)_.*|\..*\.crc")
_DATASET_DIRECTORY = re.compile(r".+=.*|.*\.(parquet|pq)")
_SVMLIGHT_NAME = re.compile(r"\.(svm|svmlight|libsvm)(\.gz|\.zst|\.bz2)?\Z")
_SVMLIGHT_QUERY = re.compile(rb"^[ \t]*[^\s#]+[ \t]+qid:([^\s#]+)", re.MULTILINE)
_SVMLIGHT_START = re.compile(rb"(\s*#.*\n)*\s*[-+]?[\d.]+([ \t]+(qid|\d+):[-+.\deE]+)+(?!\S)")


def expand_patterns(patterns: Sequence[str]) -> list[str]:
    """Return the files that paths, directories or glob patterns name, sorted with 9 before 10."""
    paths_by_real_path: dict[str, str] = {}
    for pattern in patterns:
        if len(patterns) > 1 and _MARKER_FILE.fullmatch(os.path.basename(pattern)):
            continue  # from a pattern that the shell expanded
        paths = _expand_pattern(pattern)
        if not paths:
            raise InvalidDataError(f"No file matches {pattern}.", source=pattern)
        for path in sorted(paths, key=_split_digit_runs):
            if (real_path := os.path.realpath(path)) in paths_by_real_path:
                raise InvalidDataError(
                    f"{path} is named twice, so its rows would count twice.", source=path
                )
            paths_by_real_path[real_path] = path
    if not paths_by_real_path:
        raise InvalidDataError(f"{format_sources(patterns)} contain no table.")
    return list(paths_by_real_path.values())


def add_partition_keys(sources: Sequence[str], options: ReadOptions) -> list[ReadOptions]:
    """Return the options of each file, with the keys that its directories name."""
    return [replace(options, partition_keys=keys) for keys in find_partition_keys(sources)]


def format_sources(sources: Sequence[str]) -> str:
    """Name one or several files for a message."""
    return sources[0] if len(sources) == 1 else f"{len(sources):,} files ({sources[0]}, ...)"


def read_table(
    source: str, expected_names: Sequence[str] = (), options: ReadOptions = DEFAULT_READ_OPTIONS
) -> RawTable:
    """Read CSV, TSV, Parquet or xlsx from a path, or from standard input for "-".

    `expected_names` are columns that the caller will request. They help to identify the header.
    """
    label = _format_source(source)
    notes: list[str] = []
    with attribute_errors(label):
        data = read_bytes(source)
        _validate_format(data)
        if is_parquet(data):
            return read_parquet(data, label, expected_names, options)
        if data.startswith(_ZIP_SIGNATURE):
            return read_workbook(data, label, expected_names, options)
        grid = read_csv(data, expected_names, options, notes)
        header = detect_header(grid, expected_names, options, notes)
        return extract_table(grid, header, label, expected_names, options, notes)


def read_tables(
    sources: Sequence[str],
    expected_names: Sequence[str] = (),
    options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> RawTable:
    """Read and concatenate files that have the same columns. Some may have no rows."""
    file_options = add_partition_keys(sources, options)
    if len(sources) == 1:
        return read_table(sources[0], expected_names, file_options[0])
    tables: list[RawTable] = []
    for source, source_options in zip(sources, file_options, strict=True):
        try:
            tables.append(read_table(source, expected_names, source_options))
        except NoRowsError:
            continue
        validate_same_columns(tables[-1], tables[0].source, tables[0].names)
    label = format_sources(sources)
    if not tables:
        raise NoRowsError(f"{label}: there are no data rows.", source=label)
    return ConcatenatedTable(label, tables)


def validate_same_columns(table: RawTable, first_source: str, first_names: Sequence[str]) -> None:
    """Check that `table` has the columns of the first file, in any order and letter case."""
    actual = {normalize_name(name): name for name in table.names}
    expected = {normalize_name(name): name for name in first_names}
    for key, name in (expected | actual).items():
        if key not in actual:
            message = f"{table.source} lacks the column {name!r}, which {first_source} has."
        elif key not in expected:
            message = f"{table.source} has a column {name!r}, which {first_source} lacks."
        else:
            continue
        raise InvalidDataError(message, column=name, source=table.source)


def fits_in_memory(partitions: Sequence[FilePartition]) -> bool:
    """Return whether the files of `partitions` can be read whole, and then fitted."""
    file_sizes = [os.path.getsize(path) for path in {partition.path for partition in partitions}]
    text_sizes = [entry.byte_count for entry in partitions if isinstance(entry, CsvPartition)]
    if max(file_sizes + text_sizes) > MAX_FILE_BYTES:
        return False
    total_bytes = sum(partition.byte_count for partition in partitions)
    return has_available_memory(IN_MEMORY_COPIES * total_bytes)


def list_partitions(
    source: str, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> list[FilePartition]:
    """Return the partitions of a file. A pipe, a workbook or UTF-16 cannot stream, and has none."""
    if source == STANDARD_INPUT or (os.path.exists(source) and not os.path.isfile(source)):
        return []
    path = os.path.abspath(source)
    with open(source, "rb") as file, attribute_errors(source):
        head = file.read(SIGNATURE_BYTES)
        if is_parquet(head):
            return list(list_parquet_partitions(source, path, options))
        byte_count = os.path.getsize(source)
        if codec := _detect_codec(head):
            file.seek(0)
            with _decompress(file, codec) as stream:
                head = stream.read(SIZE_SAMPLE_BYTES)
                byte_count = byte_count * len(head) // file.tell()
        _validate_format(head)
    if is_parquet(head) or head.startswith((_ZIP_SIGNATURE, *WIDE_ENCODING_SIGNATURES)):
        return []
    if options.encoding and b"\n".decode(options.encoding, "replace") != "\n":
        return []
    return [CsvPartition(source, path, byte_count, _open_decompressed, options)]


def read_bytes(source: str, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Return the decompressed contents of `source`. It is opened only once, as a pipe requires."""
    with nullcontext(sys.stdin.buffer) if source == STANDARD_INPUT else open(source, "rb") as file:
        data = _read_stream(file, max_bytes)
    if codec := _detect_codec(data):
        with _decompress(io.BytesIO(data), codec) as stream:
            return _read_stream(stream, max_bytes)
    return data


def _expand_pattern(pattern: str) -> set[str]:
    if os.path.isdir(pattern) and pattern != STANDARD_INPUT:
        return set(list_dataset_files(pattern))
    if os.path.lexists(pattern) or not re.search(r"[*?[]", pattern):
        return {pattern}
    paths = set()
    for path in glob.glob(pattern, recursive=True):
        name = os.path.basename(os.path.normpath(path))
        if os.path.isfile(path) and not _MARKER_FILE.fullmatch(name):
            paths.add(path)
        elif os.path.isdir(path) and _DATASET_DIRECTORY.fullmatch(name):
            paths.update(list_dataset_files(path))
    return paths


def _format_source(source: str) -> str:
    return "standard input" if source == STANDARD_INPUT else source


def _split_digit_runs(path: str) -> list[int | str]:
    runs = re.split(r"([0-9]+)", path)
    return [int(run) if index % 2 else run for index, run in enumerate(runs)]


def _validate_format(head: bytes) -> None:
    for signature, description in _UNSUPPORTED_FORMATS.items():
        if head.startswith(signature):
            raise FileFormatError(f"the file is {description}. Save it as CSV, Parquet or xlsx.")


def _detect_codec(head: bytes) -> str | None:
    codecs = (codec for codec, signature in _CODEC_SIGNATURES.items() if re.match(signature, head))
    return next(codecs, None)


@contextmanager
def _decompress(file: BinaryIO, codec: str) -> Iterator[BinaryIO]:
    try:
        # Unlike Arrow, the gzip module accepts the zeros with which tape and block devices pad.
        with gzip.open(file) if codec == "gzip" else pa.input_stream(file, codec) as stream:
            yield cast(BinaryIO, stream)
    except (OSError, EOFError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno is not None:  # not from the codec
            raise
        raise FileFormatError(f"the {codec} data is corrupt or truncated.") from None


@contextmanager
def _open_decompressed(path: str) -> Iterator[BinaryIO]:
    with open(path, "rb") as file:
        codec = _detect_codec(file.peek(SIGNATURE_BYTES))
        with _decompress(file, codec) if codec else nullcontext(file) as stream:
            yield stream


def _read_stream(stream: BinaryIO, max_bytes: int) -> bytes:
    buffer = io.BytesIO()
    while block := stream.read(BLOCK_BYTES):
        validate_file_size(buffer.tell() + len(block), max_bytes)
        buffer.write(block)
    return buffer.getvalue()


# svmlight: on each line, a target followed by index:value pairs.


class SvmlightData(NamedTuple):
    """The contents of an svmlight file. Column j of X is the feature with the index j."""

    X: scipy.sparse.csr_array
    y: FloatArray
    first_index: int  # 0 if the file uses that index, and otherwise 1
    query_indices: IndexArray | None  # for each row, the index of its qid


def is_svmlight(source: str) -> bool:
    """Return whether the extension or the first line of `source` indicates svmlight."""
    name = source.lower()
    if _SVMLIGHT_NAME.search(name):
        return True
    if source == STANDARD_INPUT or name.endswith((".csv", ".tsv")) or not os.path.isfile(source):
        return False  # a pipe can be read only once
    with open(source, "rb") as file:
        return _SVMLIGHT_START.match(file.read(4096)) is not None


def read_svmlight(source: str, min_feature_count: int | None = None) -> SvmlightData:
    """Read an svmlight file. For prediction, pass the model's width as `min_feature_count`."""
    with attribute_errors(_format_source(source)):
        X, y, query_indices = _parse_svmlight(read_bytes(source).removeprefix(b"\xef\xbb\xbf"))
        if min_feature_count is not None:
            X.resize(X.shape[0], max(X.shape[1], min_feature_count))
        elif not X.nnz:
            raise InvalidDataError("the file has no index:value pairs.")
        elif X.shape[1] > MAX_SVMLIGHT_FEATURES:
            raise FileSizeError(
                f"the file has {X.shape[1]:,} features, and the limit is {MAX_SVMLIGHT_FEATURES:,}."
            )
    first_index = 0 if X.nnz and X.indices.min() == 0 else 1
    return SvmlightData(X, y, first_index, query_indices)


def _parse_svmlight(data: bytes) -> tuple[scipy.sparse.csr_array, FloatArray, IndexArray | None]:
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    stream = io.BytesIO(data)
    try:
        X, y = load_svmlight_file(stream, zero_based=True)
    except ValueError, OverflowError:
        # The parser reads line by line, so the stream is at the end of the invalid line.
        raise _create_line_error(data.count(b"\n", 0, stream.tell() - 1) + 1) from None
    if not len(y):
        raise InvalidDataError("the file is empty.")
    if not (np.isfinite(X.data).all() and np.isfinite(y).all()):
        is_invalid = ~np.isfinite(y)
        is_invalid[X.tocoo().row[~np.isfinite(X.data)]] = True
        lines = enumerate(io.BytesIO(data), start=1)
        data_lines = (number for number, line in lines if line.partition(b"#")[0].strip())
        raise _create_line_error(next(islice(data_lines, int(is_invalid.argmax()), None)))
    # With query_id=True, the time of `load_svmlight_file` is quadratic in the number of rows.
    query_ids = _SVMLIGHT_QUERY.findall(data) if b"qid:" in data else []
    if 0 < len(query_ids) < len(y):
        raise InvalidDataError(
            f"only {len(query_ids):,} of the {len(y):,} rows have a qid. Give every row one."
        )
    query_indices = np.unique(query_ids, return_inverse=True)[1] if query_ids else None
    return scipy.sparse.csr_array(X), y, query_indices


def _create_line_error(line: int) -> InvalidDataError:
    return InvalidDataError(
        f"line {line} is not a target followed by index:value pairs, with increasing indices and "
        "finite numbers.",
        row=line,
    )
