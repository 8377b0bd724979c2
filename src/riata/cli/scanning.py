"""The scan of streamed files for what a whole read would know: formats, labels and classes."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riata.cli.columns import (
    ColumnSelection,
    find_complete_rows,
    parse_row_argument,
    select_role_formats,
)
from riata.data.streaming.partitions import RawBatch, Runner
from riata.families import MULTINOMIAL
from riata.io import ColumnFormat, ColumnFormats, readers
from riata.io.columns import TextSample, infer_formats, merge_samples
from riata.io.strings import (
    can_merge_variants,
    merge_label_variants,
)
from riata.io.table import FilePartition, RawTable
from riata.io.type_inference import CATEGORICAL_TYPES, InferredFormat
from riata.preprocessing.statistics import MAX_LABEL_COUNT
from riata.utils.exceptions import InvalidDataError
from riata.utils.parallel import Executor
from riata.utils.typing import ColumnType

MAX_NOTE_COUNT = 30
MAX_CLASS_COUNT = MULTINOMIAL.max_class_count


class _UnparsedPartition(NamedTuple):
    """A `Partition` for the scan, in whose batches X is a `RawTable`."""

    file_partition: FilePartition
    expected_names: Sequence[str]
    skipped_names: frozenset[str]

    def iter_batches(self) -> Iterator[RawBatch]:
        for table in self.file_partition.iter_tables(self.expected_names, self.skipped_names):
            yield RawBatch(table, None, {}, table.source, table.partition_fraction)


@dataclass
class Scan:
    """The mergeable result of the scan. Each collection stops growing once it passes its limit."""

    row_count: int = 0
    labeled_count: int = 0
    total_weight: float = 0.0
    is_typed: bool = True
    has_errors: bool = False  # with the tentative formats
    samples: dict[str, TextSample] = field(default_factory=dict)  # of the string columns
    stored_formats: dict[str, ColumnFormat] = field(default_factory=dict)  # of the other columns
    # For each column, its stored types and the location where each first occurs.
    type_locations: dict[str, dict[ColumnType, str]] = field(default_factory=dict)
    label_counts: dict[str, Counter[str]] = field(default_factory=dict)
    target_values: dict[object, None] = field(default_factory=dict)  # an ordered set
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set

    def __add__(self, later: Scan) -> Scan:
        type_locations = dict(self.type_locations)
        for name, locations in later.type_locations.items():
            type_locations[name] = locations | type_locations.get(name, {})
        label_counts = dict(self.label_counts)
        for name, counts in later.label_counts.items():
            earlier_counts = label_counts.get(name, Counter())
            if len(earlier_counts) <= MAX_LABEL_COUNT:
                label_counts[name] = earlier_counts + counts
        return Scan(
            self.row_count + later.row_count,
            self.labeled_count + later.labeled_count,
            self.total_weight + later.total_weight,
            self.is_typed and later.is_typed,
            self.has_errors or later.has_errors,
            merge_samples(self.samples, later.samples),
            later.stored_formats | self.stored_formats,
            type_locations,
            label_counts,
            _merge_bounded(self.target_values, later.target_values, MAX_CLASS_COUNT),
            _merge_bounded(self.notes, later.notes, MAX_NOTE_COUNT),
        )

    def infer_formats(self, columns: ColumnSelection, delimiter: str) -> dict[str, InferredFormat]:
        """Return the format of each scanned column, or raise an error if its types disagree."""
        infer = partial(infer_formats, self.samples, delimiter=delimiter, is_typed=self.is_typed)
        formats = infer(columns.requested_types)
        for name in formats.keys() & columns.target:
            inferred_type = formats[name].column_format.column_type
            if (column_type := columns.correct_target_type(name, inferred_type)) != inferred_type:
                formats |= infer({name: column_type})
        for name, locations in self.type_locations.items():
            has_text = name in formats and self.samples[name].has_values
            if has_text:
                locations = {formats[name].column_format.column_type: "its text"} | locations
            self._validate_types(name, locations)
            if not has_text or "category" in locations:
                formats[name] = InferredFormat(self.stored_formats[name])
        return formats

    @staticmethod
    def _validate_types(name: str, locations: dict[ColumnType, str]) -> None:
        if len(locations) > 1 and locations.keys() != CATEGORICAL_TYPES:
            first, second, *_ = (f"{key} in {location}" for key, location in locations.items())
            argument = shlex.quote(name)
            raise InvalidDataError(
                f"Column {name!r} has the type {first}, but {second}. Use --categorical {argument} "
                f"or --drop {argument}.",
                column=name,
            )

    def resolve_variants(self, name: str) -> dict[str, str]:
        """Map each variant of a label to the most frequent one, and add a note if there is any."""
        counts = self.label_counts.get(name, Counter())
        level_count = len(counts)
        if not (
            0 < level_count <= MAX_LABEL_COUNT and can_merge_variants(level_count, self.row_count)
        ):
            return {}
        levels, note = merge_label_variants(pa.array(list(counts)), np.array([*counts.values()]))
        if note:
            self.notes[f"Column {name!r} {note}."] = None
        pairs = zip(counts, levels.to_pylist(), strict=True)
        return {label: level for label, level in pairs if label != level}


def _merge_bounded[T](earlier: dict[T, None], later: dict[T, None], limit: int) -> dict[T, None]:
    return earlier if len(earlier) > limit else earlier | later


class _Scanner(NamedTuple):
    """The job of the scan.

    The targets and the labels are counted in the same pass that samples the text, so with the
    formats of the first batch. The scan is repeated with the final formats if they differ.
    """

    columns: ColumnSelection
    first_source: str
    first_names: list[str]
    skipped_names: frozenset[str]
    formats: ColumnFormats
    is_tentative: bool

    def scan_partition(self, batches: Iterator[RawBatch], argument: None) -> Scan:
        return reduce(add, (self.scan_table(batch.X) for batch in batches), Scan())

    def scan_table(self, table: RawTable) -> Scan:
        readers.validate_same_columns(table, self.first_source, self.first_names)
        scan = Scan(table.row_count, is_typed=table.is_typed)
        samples = table.sample_text()
        for name in self.first_names:
            if sample := samples.get(table.resolve_name(name)):
                scan.samples[name] = sample
        self._scan_stored_columns(table, scan)
        table.expect_formats(self.formats, is_final=True)
        try:
            self._count_labels(table, scan)
        except InvalidDataError:
            if not self.is_tentative:
                raise
            scan.has_errors = True
        return scan

    def _scan_stored_columns(self, table: RawTable, scan: Scan) -> None:
        location = f"{table.source} from {table.format_row(0)}"
        for name, requested_type in self.columns.requested_types.items():
            if name in self.skipped_names or name in scan.samples:
                continue
            values = table.parse_column(name, requested_type)
            column_format = table.formats[table.resolve_name(name)]
            if name in self.columns.target:
                column_type = self.columns.correct_target_type(name, column_format.column_type)
                if column_type != column_format.column_type:
                    column_format = ColumnFormat(column_type)
            if values.null_count < len(values):
                scan.stored_formats[name] = column_format
                scan.type_locations[name] = {column_format.column_type: location}

    def _count_labels(self, table: RawTable, scan: Scan) -> None:
        target_columns = self.columns.parse_targets(table)
        rows = find_complete_rows(target_columns)
        scan.labeled_count = len(rows)
        scan.total_weight = len(rows)
        if name := self.columns.row_columns.get("sample_weight"):
            weight = parse_row_argument(table, "sample_weight", name, rows)
            scan.total_weight = float(weight.sum())
            target_columns = [target_columns[0].take(rows[weight > 0])]
        for name, column_format in self.formats.items():
            if column_format.column_type == "text" and not table.is_typed:
                labels = table.parse_column(name, "text").drop_null()  # with variants unmerged
                counts = pc.value_counts(labels)[: MAX_LABEL_COUNT + 1].flatten()
                pairs = zip(*(array.to_pylist() for array in counts), strict=True)
                scan.label_counts[name] = Counter(dict(pairs))
        distinct = pc.unique(target_columns[0][: 2 * MAX_CLASS_COUNT])
        if len(distinct) <= MAX_CLASS_COUNT + 1:  # otherwise the first rows exceed the limit
            distinct = pc.unique(target_columns[0])
        scan.target_values = dict.fromkeys(distinct.drop_null()[: MAX_CLASS_COUNT + 1].to_pylist())
        scan.notes = dict.fromkeys(table.notes)

    def select_used_formats(self, formats: ColumnFormats) -> dict[str, ColumnFormat]:
        """Return those of `formats` on which the counts depend."""
        text_formats = {name: item for name, item in formats.items() if item.column_type == "text"}
        return text_formats | select_role_formats(self.columns, formats)


def scan_partitions(
    partitions: Sequence[FilePartition],
    first: RawTable,
    columns: ColumnSelection,
    skipped_names: frozenset[str],
    runner: Runner,
) -> tuple[Scan, dict[str, ColumnFormat]]:
    """Return the scan of all rows, and the format of each column that it covers."""
    tasks = [
        (_UnparsedPartition(partition, columns.target, skipped_names), None)
        for partition in partitions
    ]
    scanner = _Scanner(columns, first.source, first.names, skipped_names, {}, is_tentative=True)
    delimiter = first.locale.delimiter
    tentative = scanner.scan_table(first).infer_formats(columns, delimiter)
    formats = {name: item.column_format for name, item in tentative.items()}
    scanner = scanner._replace(formats=formats)
    with Executor() as executor:
        scan = runner.map_reduce(scanner.scan_partition, tasks, add, executor)
        inferred = scan.infer_formats(columns, delimiter)
        formats = {name: item.column_format for name, item in inferred.items()}
        used_formats = scanner.select_used_formats(formats)
        if scan.has_errors or used_formats != scanner.select_used_formats(scanner.formats):
            scanner = scanner._replace(formats=formats, is_tentative=False)
            scan = runner.map_reduce(scanner.scan_partition, tasks, add, executor)
    for name, item in inferred.items():
        if item.note:
            scan.notes[f"Column {name!r} {item.note}."] = None
    return scan, formats
