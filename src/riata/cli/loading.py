"""Load training and test data from the files that a command names, in memory or streamed."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
lazy import distributed

from riata.cli.columns import (
    ColumnRoles,
    ColumnSelection,
    KeywordArguments,
    LabeledData,
    Target,
    convert_dates,
    parse_features,
    report_unlabeled_rows,
    select_role_formats,
    split_names,
)
from riata.cli.console import print_message
from riata.cli.scanning import scan_partitions
from riata.data.streaming.partitions import PartitionedData, RawBatch, Runner, ThreadRunner
from riata.io import ColumnFormat, ColumnFormats, readers
from riata.io.strings import (
    ArrowArray,
    map_to_known_labels,
    normalize_name,
    replace_labels,
)
from riata.io.table import FilePartition, NoRowsError, RawTable
from riata.io.table_detection import DEFAULT_READ_OPTIONS, HeaderlessLayout, ReadOptions
from riata.models import FittedModel
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.frame import attach_formats
from riata.preprocessing.statistics import has_identifier_name
from riata.utils.exceptions import InvalidDataError, InvalidParameterError
from riata.utils.formatting import format_count
from riata.utils.typing import FloatArray, IndexArray, SparseMatrix
lazy from riata.data.streaming.dask import DaskRunner

CONNECT_TIMEOUT_SECONDS = 10
_STORED_NUMBERS = ColumnFormat("number")
_ARROW_TYPES = frozendict(number=pa.float64(), boolean=pa.bool_(), date=pa.float64())


@contextmanager
def open_runner(scheduler: str | None) -> Iterator[Runner]:
    """Yield the runner of passes over streamed files: a Dask cluster, or local threads."""
    if scheduler is None:
        yield ThreadRunner()
        return
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS)
    except ImportError:
        raise InvalidParameterError(
            '--scheduler requires Dask. In Riata\'s directory, run: pip install ".[dask]"',
            "--scheduler",
        ) from None
    except (OSError, ValueError) as error:
        raise InvalidParameterError(
            f"No Dask scheduler responds at {scheduler!r} ({error}). An address has the form "
            "tcp://HOST:8786.",
            "--scheduler",
        ) from None
    with client:
        if not client.nthreads():
            print_message(f"The scheduler at {scheduler} has no workers yet; waiting for one.")
        yield DaskRunner()


@dataclass(frozen=True)
class InputFiles:
    """Files that form one table. They are streamed if `partitions` is not empty."""

    paths: list[str]
    partitions: Sequence[FilePartition] = ()
    options: ReadOptions = DEFAULT_READ_OPTIONS

    @classmethod
    def from_patterns(
        cls,
        patterns: Sequence[str],
        options: ReadOptions = DEFAULT_READ_OPTIONS,
        *,
        model: FittedModel | None = None,
        may_stream: bool = True,
        must_stream: bool = False,
    ) -> Self:
        """Expand `patterns`. By default the files are streamed if they do not fit in memory.

        Files that `model` is to predict are read as its training file was.
        """
        if model is not None:
            options = _add_training_options(options, model)
        paths = readers.expand_patterns(patterns)
        if len(paths) > 1 and any(map(readers.is_svmlight, paths)):
            raise InvalidDataError("svmlight files are read one at a time; concatenate them first.")
        if not may_stream:
            return cls(paths, (), options)
        partitions: list[FilePartition] = []
        file_options = readers.add_partition_keys(paths, options)
        for path, path_options in zip(paths, file_options, strict=True):
            is_svmlight = readers.is_svmlight(path)
            file_partitions = [] if is_svmlight else readers.list_partitions(path, path_options)
            if not file_partitions and must_stream:
                raise InvalidDataError(
                    f"{path} cannot be streamed. Streaming requires Parquet, or CSV that is not in "
                    "UTF-16 or UTF-32, in regular files.",
                    source=path,
                )
            if not file_partitions:
                return cls(paths, (), options)
            partitions += file_partitions
        is_streamed = must_stream or not readers.fits_in_memory(partitions)
        return cls(paths, partitions if is_streamed else (), options)

    @property
    def is_svmlight(self) -> bool:
        return readers.is_svmlight(self.paths[0])

    @property
    def title(self) -> str:
        return readers.format_sources(self.paths)

    @contextmanager
    def open_table(self, expected_names: Sequence[str]) -> Iterator[RawTable]:
        """Read all rows. After the block, print the notes on the columns that it parsed."""
        table = readers.read_tables(self.paths, expected_names, self.options)
        print_message(f"Read {_format_shape(table.row_count, table.names)} from {table.source}.")
        yield table
        for note in table.notes:
            print_message(note)

    def read_first_batch(self, expected_names: Sequence[str]) -> RawTable:
        """Return the first batch of streamed files."""
        for partition in self.partitions:
            for table in partition.iter_tables(expected_names):
                return table
        raise NoRowsError(f"{self.title}: there are no data rows.", source=self.title)

    def create_metadata(self, table: RawTable) -> KeywordArguments:
        """Return the fields of `CommandLineMetadata` that record how `table` was read."""
        return {
            "na_values": self.options.na_values,
            "encoding": table.encoding,
            "headerless_column_count": None if self.options.has_header else len(table.names),
        }


def _add_training_options(options: ReadOptions, model: FittedModel) -> ReadOptions:
    encoder = model.training.feature_encoder
    if not encoder.has_names:
        options = replace(options, training_layout=HeaderlessLayout(encoder.column_count, ()))
    if (metadata := model.cli_metadata) is None:
        return options
    if column_count := metadata.headerless_column_count:
        layout = HeaderlessLayout(column_count, tuple(split_names([metadata.target or ""])))
        options = replace(options, has_header=False, training_layout=layout)
    na_values = (*metadata.na_values, *options.na_values)
    return replace(options, na_values=na_values, training_encoding=metadata.encoding)


@dataclass(frozen=True)
class TrainingSet:
    """The training rows, and what the command line knows about their columns."""

    data: LabeledData | PartitionedData
    row_count: int
    total_weight: float
    target: Target
    row_columns: dict[str, str]
    feature_options: KeywordArguments
    groups: IndexArray | None = None  # rows of one group stay on one side of every split
    file_metadata: KeywordArguments = field(default_factory=dict)  # of `CommandLineMetadata`
    column_formats: dict[str, ColumnFormat] = field(default_factory=dict)  # except the features


def load_training_set(files: InputFiles, roles: ColumnRoles, runner: Runner) -> TrainingSet:
    """Read the training rows, or prepare to stream them."""
    family = roles.parse_family()
    if files.partitions:
        return _stream_training_set(files, roles, runner)
    if files.is_svmlight:
        return _read_svmlight_training_set(files.paths[0], roles)
    with files.open_table(roles.expected_names) as table:
        columns = ColumnSelection.from_table(table, roles)
        target_columns = columns.parse_targets(table)
        weighted_columns = columns.select_weighted_rows(table, target_columns)
        deciding_columns = target_columns if roles.event is not None else weighted_columns
        target = Target.from_columns(columns.target, deciding_columns, family, roles.event)
        X = columns.parse_features(table)
        data = LabeledData.from_table(table, X, target_columns, target, columns.row_columns)
        columns.report_exclusions(table.source, table.row_count, data.row_count)
    return TrainingSet(
        data,
        data.row_count,
        data.total_weight,
        target,
        columns.row_columns,
        columns.feature_options,
        column_formats=select_role_formats(columns, table.formats),
        file_metadata=files.create_metadata(table),
    )


def load_test_set(
    files: InputFiles, training: TrainingSet, model: FittedModel, runner: Runner
) -> LabeledData | PartitionedData:
    """Read the rows of `--test` with the column types of `model`, or prepare to stream them."""
    target = training.target
    if files.is_svmlight == bool(target.names):
        raise InvalidParameterError(
            "--test and the training file must both be tables or both be svmlight.", "--test"
        )
    if files.is_svmlight:
        first_index = training.file_metadata["svmlight_first_index"]
        X, y = _read_numbered_features(files.paths[0], model.training.feature_encoder, first_index)
        return LabeledData(X, target.convert_values([pa.array(y)]), {})
    if files.partitions:
        first = files.read_first_batch(target.names)
        row_columns = _select_test_columns(first, training)
        _parse_test_table(target, row_columns, model, training.column_formats, first)
        parse_table = partial(
            _parse_test_table, target, row_columns, model, first.formats, is_final=True
        )
        partitions = [_LabeledPartition(entry, target, parse_table) for entry in files.partitions]
        return PartitionedData(partitions, partitions, runner)
    with files.open_table(target.names) as table:
        row_columns = _select_test_columns(table, training)
        data = _parse_test_table(target, row_columns, model, training.column_formats, table)
    report_unlabeled_rows(table.source, target.title, table.row_count, data.row_count)
    return data


def read_sparse_features(source: str, model: FittedModel) -> SparseMatrix:
    """Read an svmlight file for `model`. If that was fitted in Python, infer the first index."""
    encoder = model.training.feature_encoder
    if encoder.is_frame:
        raise InvalidDataError(
            "The model was fitted on a table, so it cannot read an svmlight file.", source=source
        )
    if metadata := model.cli_metadata:
        return _read_numbered_features(source, encoder, metadata.svmlight_first_index)[0]
    width = encoder.column_count
    X = readers.read_svmlight(source, min_feature_count=width + 1).X
    if not X.nnz or X.indices.min() == 0:
        return X[:, :width]
    if X.indices.max() != width:
        raise InvalidDataError(
            f"{source} has no feature 0, and its last feature is not {width}, so its indices may "
            "start at 0 or at 1. Write the first or the last of the model's features on one line, "
            "even if its value is 0, and no features beyond them.",
            source=source,
        )
    print_message(f"{source} has feature {width} and no feature 0, so its indices start at 1.")
    return X[:, 1:]


def _read_numbered_features(
    source: str, encoder: FeatureEncoder, training_first_index: int | None
) -> tuple[SparseMatrix, FloatArray]:
    """Read an svmlight file in which each feature has the index that it had in training."""
    width = encoder.column_count
    data = readers.read_svmlight(source, min_feature_count=width)
    indices = data.X.indices
    if training_first_index is not None and len(indices):
        first_index = int(indices.min())
        is_shifted_down = first_index < training_first_index
        is_shifted_up = first_index > training_first_index == 0 and indices.max() == width
        if is_shifted_down or is_shifted_up:
            print_message(
                f"Warning: {source} has the features {first_index} to {indices.max()}, but the "
                f"training file had {training_first_index} to {width - 1}. Each index is taken for "
                "the same feature in both files."
            )
    return data.X[:, :width], data.y


def _format_shape(row_count: int, names: Sequence[str]) -> str:
    return f"{format_count(row_count, 'row')} and {format_count(len(names), 'column')}"


def _read_svmlight_training_set(source: str, roles: ColumnRoles) -> TrainingSet:
    if any(roles.row_columns.values()) or roles.exposure or roles.categorical:
        raise InvalidParameterError(
            "--weights, --offset, --exposure and --categorical require a table; svmlight has no "
            "such columns."
        )
    X, y, first_index, query_indices = readers.read_svmlight(source)
    print_message(f"Read {format_count(len(y), 'sparse row')} with {X.nnz:,} values from {source}.")
    if roles.target:
        print_message("An svmlight file has its target first on each line, so --target is ignored.")
    target = Target.from_columns([], [pa.array(y)], roles.parse_family())
    penalty_factor = dict.fromkeys(split_names(roles.unpenalized), 0.0)
    penalty_factor |= dict.fromkeys(split_names(roles.dropped), np.inf)
    feature_options = {
        "penalty_factor": penalty_factor or None,
        "feature_groups": roles.create_group_labels(split_names, []),
    }
    data = LabeledData(X, target.convert_values([pa.array(y)]), {})
    if query_indices is not None and query_indices.any():
        queries = format_count(int(query_indices.max()) + 1, "qid value")
        print_message(f"The rows of each of the {queries} stay on one side of every split.")
    else:
        query_indices = None  # a single query cannot be split
    return TrainingSet(
        data,
        data.row_count,
        data.total_weight,
        target,
        {},
        feature_options,
        groups=query_indices,
        file_metadata={"svmlight_first_index": first_index},
    )


def _select_test_columns(table: RawTable, training: TrainingSet) -> dict[str, str]:
    """Return the column of each per-row argument. In a test file the weights are optional."""
    row_columns = dict(training.row_columns)
    name = row_columns.get("sample_weight")
    if name and normalize_name(name) not in map(normalize_name, table.names):
        print_message(f"{table.source} has no column {name!r}, so its rows have equal weights.")
        del row_columns["sample_weight"]
    return row_columns


def _parse_test_table(
    target: Target,
    row_columns: dict[str, str],
    model: FittedModel,
    formats: ColumnFormats,
    table: RawTable,
    *,
    is_final: bool = False,
) -> LabeledData:
    table.expect_formats(formats, is_final=is_final)
    X = parse_features(table, model.training.feature_encoder)
    classes = model.training.target_encoder.classes
    labels = [] if classes is None else classes.tolist()
    labels = [label for label in labels if isinstance(label, str)]
    target_columns = [
        convert_dates(table.parse_column(name, known_labels=labels)) for name in target.names
    ]
    if labels:
        target_columns = [map_to_known_labels(target_columns[0], labels)]
    return LabeledData.from_table(table, X, target_columns, target, row_columns)


@dataclass(frozen=True)
class _LabeledPartition:
    """A `Partition` that yields the rows of a file that have a target."""

    file_partition: FilePartition
    target: Target
    parse_table: Callable[[RawTable], LabeledData]
    skipped_names: frozenset[str] = frozenset()

    def iter_batches(self) -> Iterator[RawBatch]:
        for table in self.file_partition.iter_tables(self.target.names, self.skipped_names):
            data = self.parse_table(table)
            if data.row_count:
                source = f"{table.source}, counting from 0 at its {table.format_row(0)}"
                y = self.target.attach_names(data.y)
                yield RawBatch(data.X, y, data.row_arguments, source, table.partition_fraction)


class _BatchParser(NamedTuple):
    """Parses every batch with the formats and labels that the scan resolved."""

    columns: ColumnSelection
    target: Target
    formats: ColumnFormats
    replacements: dict[str, dict[str, str]]

    def create_partitions(
        self, files: InputFiles, skipped_names: frozenset[str]
    ) -> list[_LabeledPartition]:
        parse_table = partial(self._parse_table, skipped_names)
        return [
            _LabeledPartition(partition, self.target, parse_table, skipped_names)
            for partition in files.partitions
        ]

    def _parse_table(self, skipped_names: frozenset[str], table: RawTable) -> LabeledData:
        table.expect_formats(self.formats, is_final=True)
        names = [name for name in self.columns.features if name not in skipped_names]
        X = None
        if names:
            X = pa.table({name: self._parse_feature(table, name) for name in names})
            X = attach_formats(X, self.formats)
        targets = [convert_dates(self._parse_column(table, name)) for name in self.target.names]
        return LabeledData.from_table(table, X, targets, self.target, self.columns.row_columns)

    def _parse_feature(self, table: RawTable, name: str) -> ArrowArray:
        values = table.get_raw_column(name)
        if values.type == pa.float64() and self.formats[name] == _STORED_NUMBERS:
            return values  # the fit checks that they are finite
        return self._parse_column(table, name)

    def _parse_column(self, table: RawTable, name: str) -> ArrowArray:
        return replace_labels(table.parse_column(name), self.replacements.get(name, {}))


def _stream_training_set(files: InputFiles, roles: ColumnRoles, runner: Runner) -> TrainingSet:
    first = files.read_first_batch(roles.expected_names)
    columns = ColumnSelection.from_table(first, roles)
    required = {*columns.target, *columns.row_columns.values()}
    unused = frozenset(first.names) - required - set(columns.features)
    # The scan and the fit's first pass need not read numeric features that have no nulls.
    complete = frozenset.intersection(*(entry.complete_columns for entry in files.partitions))
    complete -= set(filter(has_identifier_name, complete))  # their values decide if they are used
    if first.na_values:
        complete = frozenset()
    unscanned = unused | (complete - required - set(columns.categorical))
    scan, formats = scan_partitions(files.partitions, first, columns, unscanned, runner)
    formats = {
        name: copy.replace(formats.get(name, _STORED_NUMBERS), missing_markers=first.na_values)
        for name in columns.requested_types
    }
    replacements = {name: scan.resolve_variants(name) for name in scan.label_counts}
    print_message(f"Streaming {_format_shape(scan.row_count, first.names)} from {files.title}.")

    # The family depends on the type of each target column, and on the values of the first.
    column_types = [formats[name].column_type for name in columns.target]
    samples = [pa.array([], _ARROW_TYPES.get(key, pa.string())) for key in column_types]
    distinct = pa.array(list(scan.target_values), samples[0].type)
    samples[0] = replace_labels(distinct, replacements.get(columns.target[0], {}))
    target = Target.from_columns(columns.target, samples, roles.parse_family())
    columns.report_exclusions(files.title, scan.row_count, scan.labeled_count)
    for note in scan.notes:
        print_message(note)

    parser = _BatchParser(columns, target, formats, replacements)
    data = PartitionedData(
        parser.create_partitions(files, unused), parser.create_partitions(files, unscanned), runner
    )
    return TrainingSet(
        data,
        scan.labeled_count,
        scan.total_weight,
        target,
        columns.row_columns,
        columns.feature_options,
        column_formats=select_role_formats(columns, formats),
        file_metadata=files.create_metadata(first),
    )
