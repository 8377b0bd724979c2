"""The first pass over streamed rows, which finds their columns, labels and levels."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import add

import numpy as np
from numpy.typing import ArrayLike

from riata.data.dataset import DatasetStatistics
from riata.data.splitting import (
    sort_by_first_appearance,
)
from riata.data.streaming.partitions import PartitionedData, RawBatch
from riata.families import MULTINOMIAL, Family
from riata.io import ColumnFormats
from riata.io.columns import TextSample, merge_samples
from riata.preprocessing.frame import (
    get_column_names,
    infer_streamed_formats,
    needs_text_samples,
    read_frame,
    sample_text_columns,
)
from riata.preprocessing.statistics import ColumnStatistics
from riata.preprocessing.target import TargetEncoder, find_distinct_labels
from riata.preprocessing.validation import (
    ShapeError,
    convert_to_array,
    is_data_frame,
    validate_matrix,
    validate_sample_weight,
    validate_vector,
)
from riata.spec import ModelSpec
from riata.utils.exceptions import InvalidDataError
from riata.utils.parallel import Executor
from riata.utils.typing import ColumnType, FloatArray, IndexArray

MAX_COEFFICIENT_COUNT = 2000
HEAD_ROW_COUNT = 2000
MIN_HEAD_ROW_COUNT = 100  # a partition with fewer rows does not end the search for a head
MAX_HEAD_PARTITIONS = 8


def read_head(data: PartitionedData, executor: Executor) -> RawBatch:
    """Return rows from one of the first partitions. They determine the column types."""
    heads: list[RawBatch] = []
    for partition in data.partitions:
        heads += data.runner.map_reduce(_take_head, [(partition, HEAD_ROW_COUNT)], add, executor)
        has_enough_rows = heads and heads[-1].X.shape[0] >= MIN_HEAD_ROW_COUNT
        if has_enough_rows or len(heads) == MAX_HEAD_PARTITIONS:
            break
    if not heads:
        raise ShapeError("X has no rows; at least one row and one column are required.", "X")
    return max(heads, key=lambda head: head.X.shape[0])


def _take_head(batches: Iterator[RawBatch], row_count: int) -> list[RawBatch]:
    first = next(batches, None)
    return [] if first is None else [first.take_head(row_count)]


@dataclass(frozen=True, eq=False)
class FirstPass:
    """Counts the rows, the labels and the levels. `column_types` is None for an array."""

    family: Family
    column_types: dict[str, ColumnType] | None
    column_formats: ColumnFormats
    excluded_classes: tuple[Hashable, ...]

    def run(self, data: PartitionedData, executor: Executor) -> DatasetStatistics:
        """Return the statistics of all rows."""
        tasks = [(partition, None) for partition in data.projected_partitions]
        return data.runner.map_reduce(self._read_partition, tasks, self._merge, executor)

    def _merge(self, left: DatasetStatistics, right: DatasetStatistics) -> DatasetStatistics:
        merged = left + right
        label_count = len(merged.label_weights)
        if label_count > MULTINOMIAL.max_class_count:  # stop before the labels fill the memory
            labels = np.array(list(merged.label_weights))
            TargetEncoder.fit_transform(labels, MULTINOMIAL, np.ones(label_count))  # raises
        return merged

    def _read_partition(self, batches: Iterator[RawBatch], _: None) -> DatasetStatistics:
        statistics = DatasetStatistics()
        for batch in batches:
            with batch.locate_errors():
                statistics = self._merge(statistics, self._read_batch(batch))
        return replace(statistics, partition_counts=(sum(statistics.partition_counts, Counter()),))

    def _read_batch(self, batch: RawBatch) -> DatasetStatistics:
        weight = batch.read_sample_weight(self.excluded_classes)
        label_indices: IndexArray
        if self.family.is_classification:
            y = validate_vector(batch.y, "y", len(weight))
            labels = find_distinct_labels(y, "y")
            label_indices = labels.searchsorted(y)
        else:
            _, target = TargetEncoder.fit_transform(batch.y, self.family, weight)
            labels = np.arange(2)
            label_indices = self.family.get_stratification_labels(target)
        label_values = labels.tolist()
        codes = 2 * label_indices + (weight > 0)
        code_counts = np.bincount(codes).tolist()
        counts: Counter[tuple[Hashable, bool]] = Counter()
        for code in sort_by_first_appearance(codes):
            label_index, has_weight = divmod(code, 2)
            counts[label_values[label_index], bool(has_weight)] = code_counts[code]
        label_weights = np.bincount(label_indices, weight, len(labels)).tolist()
        is_weighted = "sample_weight" in batch.row_arguments
        return DatasetStatistics(
            dict(zip(label_values, label_weights, strict=True)),
            int(np.count_nonzero(weight > 0)),
            self._compute_column_statistics(batch, weight),
            partition_counts=(counts,),
            has_fractional_weights=is_weighted and bool((weight % 1).any()),
        )

    def _compute_column_statistics(
        self, batch: RawBatch, weight: FloatArray
    ) -> ColumnStatistics | None:
        if not self.column_types or batch.X is None:
            return None
        projected_names = set(get_column_names(batch.X))
        types = {
            name: type_ for name, type_ in self.column_types.items() if name in projected_names
        }
        frame = read_frame(batch.X, types, self.column_formats, is_training=True)
        return ColumnStatistics.from_frame(frame, weight, include_integers=True)


def infer_columns(
    data: PartitionedData, head: RawBatch, executor: Executor
) -> tuple[dict[str, ColumnType] | None, ColumnFormats]:
    """Return the types and formats of the columns. Text that may need parsing takes a pass."""
    if not is_data_frame(head.X):
        with head.locate_errors():
            column_count = validate_matrix(head.X).shape[1]
        validate_coefficient_count(column_count)
        return None, {}
    samples = {}
    if needs_text_samples(head.X):
        tasks = [(partition, None) for partition in data.partitions]
        samples = data.runner.map_reduce(_sample_partition, tasks, merge_samples, executor)
    with head.locate_errors():
        column_types, column_formats = infer_streamed_formats(head.X, samples)
    text_count = list(column_types.values()).count("text")  # it may be excluded as identifiers
    validate_coefficient_count(len(column_types) - text_count)
    return column_types, column_formats


def _sample_partition(batches: Iterator[RawBatch], _: None) -> dict[str, TextSample]:
    return reduce(merge_samples, (sample_text_columns(batch.X) for batch in batches), {})


def validate_level_counts(statistics: ColumnStatistics) -> None:
    for name, levels in statistics.levels.items():
        if not statistics.is_identifier(name):
            validate_coefficient_count(levels.distinct_count, column=name)


def fit_target_encoder(
    statistics: DatasetStatistics, head: RawBatch, spec: ModelSpec, strata: ArrayLike | None
) -> tuple[TargetEncoder, dict[tuple[Hashable, bool], int]]:
    """Return the encoder, and the stratification label of each key of `partition_counts`."""
    label_values = sorted(statistics.label_weights)  # type: ignore[type-var]
    label_weights = [statistics.label_weights[label] for label in label_values]
    validate_sample_weight(label_weights, len(label_weights))
    keys = list(product(label_values, [False, True]))
    labels = np.array(label_values)
    if spec.family.is_classification:
        # Keep the dtype of y, unless later partitions require a wider one.
        narrowed = labels.astype(convert_to_array(head.y).dtype)
        labels = narrowed if narrowed.tolist() == labels.tolist() else labels
        # A row of weight 0 may be encoded as another class, so encode each label in both cases.
        weight = np.outer(label_weights, [0.0, 1.0]).ravel()
        encoder, indices = TargetEncoder.fit_transform(
            np.repeat(labels, 2), spec.family, weight, spec.class_weight, strata
        )
    else:
        weight = np.ones(len(head.y))
        encoder, _ = TargetEncoder.fit_transform(head.y, spec.family, weight, None, strata)
        indices = np.repeat(labels, 2)
    return encoder, dict(zip(keys, indices.astype(np.intp).tolist(), strict=True))


def validate_coefficient_count(
    feature_count: int, class_count: int = 1, column: str | None = None
) -> None:
    """Raise an error if X, or one `column` of it, has too many coefficients to stream."""
    if feature_count * class_count > MAX_COEFFICIENT_COUNT:
        source = "X" if column is None else f"Column {column!r} alone"
        per_class = f" for each of {class_count:,} classes" if class_count > 1 else ""
        raise InvalidDataError(
            f"{source} has {feature_count:,} features{per_class}, but streamed data may have at "
            f"most {MAX_COEFFICIENT_COUNT:,} coefficients. Drop columns, merge levels, or fit in "
            "memory.",
            "X",
            column=column,
        )
