"""Read Parquet files, whole or by row groups, and discover partitioned datasets."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd
lazy import pyarrow.dataset as ds
lazy import pyarrow.parquet as pq

from riata.io.strings import ArrowArray, try_cast
from riata.io.table import (
    FileFormatError,
    NoRowsError,
    RawTable,
    attribute_errors,
)
from riata.io.table_detection import PartitionKey, ReadOptions, deduplicate_names

INDEX_COLUMN_NAMES = ("__index_level_0__", "__null_dask_index__")
BATCH_VALUES = 4_000_000
MIN_BATCH_ROWS = 4096
MIN_PARTITION_VALUES = 20_000_000  # smaller row groups are read together
BYTES_PER_VALUE = 8

_KEY_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.date32(), pa.timestamp("us"))


def is_parquet(data: bytes) -> bool:
    """Return whether `data` is a Parquet file, or the start of one."""
    return data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"PAR1"))


def list_dataset_files(directory: str) -> list[str]:
    """Return the files in `directory` at any depth, except under names that start with . or _."""
    paths = ds.dataset(os.path.abspath(directory), pa.schema([]), "parquet").files
    return [os.path.join(directory, os.path.relpath(path, directory)) for path in paths]


def find_partition_keys(paths: Sequence[str]) -> list[tuple[PartitionKey, ...]]:
    """Return the keys of each file, from the directories in its path that are named key=value."""
    directories = [f"/{PurePath(path).parent.as_posix()}/" for path in paths]
    names = dict.fromkeys(re.findall(r"/([^/=]+)=(?=[^/]*/)", "".join(directories)))
    if not names:
        return [()] * len(paths)
    schema = pa.schema([(unquote(name), pa.string()) for name in names])
    partitioning = ds.HivePartitioning(schema)
    rows = [ds.get_partition_keys(partitioning.parse(directory)) for directory in directories]
    columns = []
    for name in schema.names:
        values = [row.get(name) for row in rows]
        text = pa.array(values, pa.string())
        dtypes = (dtype for dtype in _KEY_TYPES if try_cast(text, dtype) is not None)
        dtype = next(dtypes, pa.string())
        is_constant = len(set(values)) == 1
        columns.append([PartitionKey(name, value, dtype, is_constant) for value in values])
    return list(zip(*columns, strict=True))


def read_parquet(
    data: bytes, source: str, expected_names: Sequence[str], options: ReadOptions
) -> RawTable:
    """Read a whole file. A pandas or Dask index is excluded unless it is requested."""
    with _open_parquet(pa.BufferReader(data)) as file:
        table = file.read()
        table.validate(full=True)
        layout = _Layout(file, expected_names, options)
        columns = {name: table[index] for name, index in layout.index_by_name.items()}
        if not (columns and table.num_rows):
            raise NoRowsError("the file has no data rows.")
        return layout.create_table(source, columns, range(1, table.num_rows + 1))


class _Layout:
    """The columns of a file's table: those that it stores, and those that it only describes.

    Attributes
    ----------
    index_by_name : dict of str to int
        The unique name of each stored data column, and its index in the file's schema.
    converters : dict of str to callable
        For each column whose pandas type Parquet does not keep, the function that restores it.
    """

    def __init__(
        self, file: pq.ParquetFile, expected_names: Sequence[str], options: ReadOptions
    ) -> None:
        schema = file.schema_arrow
        metadata = schema.pandas_metadata or {}
        index_columns = metadata.get("index_columns", [])
        self._na_values = options.na_values
        self._notes: list[str] = []
        self._pandas_types = {
            column.get("field_name"): column["pandas_type"]
            for column in metadata.get("columns", [])
        }
        numpy_types = {
            column.get("field_name"): str(column.get("numpy_type"))
            for column in metadata.get("columns", [])
        }
        self.converters: dict[str, Callable[[ArrowArray], ArrowArray]] = {}
        self.index_by_name = {}
        fields = [name.strip() or f"column_{index + 1}" for index, name in enumerate(schema.names)]
        for index, name in enumerate(deduplicate_names(fields, self._notes)):
            field = schema.field(index)
            is_unnamed_index = name in INDEX_COLUMN_NAMES and pa.types.is_integer(field.type)
            is_index = is_unnamed_index or field.name in index_columns
            if is_index and not options.is_requested(name, expected_names):
                self._notes.append(f"Excluded {name!r}, which is the index of the data frame.")
                continue
            self.index_by_name[name] = index
            if self._pandas_types.get(field.name) == "categorical":
                self.converters[name] = _restore_categorical
            # Arrow knows pandas periods only in a process in which pandas has registered them.
            period = re.fullmatch(r"period\[(.+)\]", numpy_types.get(field.name, ""))
            if period and pa.types.is_integer(field.type) and find_spec("pandas"):
                self.converters[name] = partial(_restore_periods, period[1])
        self._keys = options.select_partition_keys(list(self.index_by_name), expected_names)
        # pandas stores an index of evenly spaced integers in the metadata alone.
        self._ranges = {
            entry["name"]: values
            for entry in index_columns
            if isinstance(entry, dict)
            and isinstance(entry["name"], str)
            and entry["name"] not in self.index_by_name
            and options.is_requested(entry["name"], expected_names)
            and len(values := range(entry["start"], entry["stop"], entry["step"]))
            == file.metadata.num_rows
        }

    def create_table(
        self, source: str, stored_columns: Mapping[str, ArrowArray], row_numbers: range
    ) -> RawTable:
        """Return the table of the rows `row_numbers`. Columns that were not read may be absent."""
        columns: dict[str, ArrowArray | None] = dict.fromkeys(self.index_by_name)
        for name, values in stored_columns.items():
            columns[name] = self.converters[name](values) if name in self.converters else values
        for name, index_values in self._ranges.items():
            part = index_values[row_numbers.start - 1 : row_numbers.stop - 1]
            columns[name] = pa.array(np.arange(part.start, part.stop, part.step))
        for key in self._keys:
            pandas_type = self._pandas_types.get(key.name)
            dtype = pa.string() if pandas_type in ("unicode", "categorical") else key.dtype
            values = pa.repeat(pa.scalar(key.value, pa.string()).cast(dtype), len(row_numbers))
            is_categorical = pandas_type == "categorical"
            columns[key.name] = values.dictionary_encode() if is_categorical else values
        table = RawTable(source, columns, row_numbers, self._notes)
        table.is_typed = True
        table.na_values = self._na_values
        return table


def _restore_periods(frequency: str, ordinals: ArrowArray) -> ArrowArray:
    """Return the start time of each pandas period."""
    ordinals = ordinals.fill_null(pd.NaT.value).to_numpy()
    return pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).to_timestamp())


def _restore_categorical(values: ArrowArray) -> ArrowArray:
    """Return a pandas categorical as a dictionary array, which is ordered if it declares an order.

    Parquet keeps the categories and their order only if they are strings.
    """
    if not pa.types.is_dictionary(values.type):
        return values.dictionary_encode()
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    categories = values.dictionary
    is_sorted = pc.all(pc.less(categories[:-1], categories[1:]), min_count=0).as_py()
    is_ordered = values.type.ordered or not is_sorted
    return pa.DictionaryArray.from_arrays(values.indices, categories, ordered=is_ordered)


@dataclass(frozen=True)
class ParquetPartition:
    """Consecutive row groups of a file, as a `FilePartition`."""

    source: str
    path: str
    row_groups: range
    first_row_number: int
    byte_count: int
    complete_columns: frozenset[str]
    options: ReadOptions

    def iter_tables(
        self, expected_names: Sequence[str] = (), skipped_names: Collection[str] = ()
    ) -> Iterator[RawTable]:
        """Yield a table for each record batch. The columns in `skipped_names` are not read."""
        with attribute_errors(self.source), _open_parquet(self.path) as file:
            stored_names = file.schema_arrow.names
            layout = _Layout(file, expected_names, self.options)
            selected = {
                name: index
                for name, index in layout.index_by_name.items()
                if name not in skipped_names
            }
            projection = None  # Arrow selects columns by name, so the names must be unique
            if selected and len(set(stored_names)) == len(stored_names):
                projection = [stored_names[index] for index in selected.values()]
                selected = {name: index for index, name in enumerate(selected)}
            batch_size = max(MIN_BATCH_ROWS, BATCH_VALUES // (len(selected) + 10))
            row_number = self.first_row_number
            for batch in file.iter_batches(
                batch_size, self.row_groups, projection, use_threads=False
            ):
                batch.validate(full=True)
                arrays = batch.columns
                columns = {name: arrays[index] for name, index in selected.items()}
                row_numbers = range(row_number, row_number + len(batch))
                row_number += len(batch)
                table = layout.create_table(self.source, columns, row_numbers)
                byte_count = BYTES_PER_VALUE * len(batch) * len(stored_names)
                table.partition_fraction = byte_count / self.byte_count
                yield table


def list_parquet_partitions(source: str, path: str, options: ReadOptions) -> list[ParquetPartition]:
    """Group the row groups of a file into at least one partition, from its metadata alone."""
    with _open_parquet(path) as file:
        column_count = len(file.schema_arrow)
        row_groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        complete_columns = _find_complete_columns(file, row_groups)
    if options.na_values:  # the statistics do not count them
        complete_columns = frozenset()
    partitions = []
    start = 0
    first_row_number = 1
    row_count = 0
    for stop, row_group in enumerate(row_groups, start=1):
        row_count += row_group.num_rows
        if row_count * column_count >= MIN_PARTITION_VALUES or stop == len(row_groups):
            byte_count = BYTES_PER_VALUE * row_count * column_count
            partitions.append(
                ParquetPartition(
                    source,
                    path,
                    range(start, stop),
                    first_row_number,
                    byte_count,
                    complete_columns,
                    options,
                )
            )
            start = stop
            first_row_number += row_count
            row_count = 0
    return partitions or [ParquetPartition(source, path, range(0), 1, 0, complete_columns, options)]


@contextmanager
def _open_parquet(source: str | pa.NativeFile) -> Iterator[pq.ParquetFile]:
    """Open a file, and raise a `FileFormatError` if decoding fails within the block."""
    try:
        # With a buffer, a row group of any size is read a few pages at a time.
        with pq.ParquetFile(
            source, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except FileNotFoundError, PermissionError, MemoryError, NoRowsError:
        raise
    except pa.ArrowException, OSError, ValueError, KeyError:
        raise FileFormatError("the Parquet file is corrupt or truncated.") from None


def _find_complete_columns(
    file: pq.ParquetFile, row_groups: Sequence[pq.RowGroupMetaData]
) -> frozenset[str]:
    """Return the numeric columns whose statistics count no nulls in any row group."""
    schema = file.schema_arrow
    leaf_by_path = {file.schema.column(leaf).path: leaf for leaf in range(len(file.schema))}
    name_counts = Counter(schema.names)

    def is_complete(field: pa.Field) -> bool:
        if name_counts[field.name] > 1:  # its path does not identify one column
            return False
        if not (pa.types.is_integer(field.type) or pa.types.is_floating(field.type)):
            return False
        chunks = (row_group.column(leaf_by_path[field.name]) for row_group in row_groups)
        return all(chunk.is_stats_set and chunk.statistics.null_count == 0 for chunk in chunks)

    layout = _Layout(file, (), ReadOptions())
    return frozenset(
        name
        for name, index in layout.index_by_name.items()
        if name not in layout.converters and is_complete(schema[index])
    )
