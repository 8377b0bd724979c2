"""What a worker does with one partition in a pass of the fits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from riata.data.batch import Batch
from riata.data.splitting import (
    DisjointFolds,
    FoldAssigner,
    Folds,
    PositionalSplit,
)
from riata.data.streaming.partitions import RawBatch
from riata.data.streaming.scheduler import Aggregation
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.target import TargetEncoder
from riata.preprocessing.validation import validate_offset
from riata.utils.exceptions import InvalidDataError, NonFiniteSumError
from riata.utils.typing import FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class BatchReader:
    """Validates raw batches. Its feature encoder has every level and missing-value indicator."""

    feature_encoder: FeatureEncoder
    target_encoder: TargetEncoder

    def read_target(self, raw_batch: RawBatch) -> FloatArray:
        """Return the encoded y."""
        weight = raw_batch.read_sample_weight(self.target_encoder.excluded_classes)
        return self.target_encoder.transform(raw_batch.y, len(weight), weight)

    def read_batch(self, raw_batch: RawBatch) -> Batch:
        """Return the validated rows, without folds."""
        weight = raw_batch.read_sample_weight(self.target_encoder.excluded_classes)
        return Batch(
            feature_encoder=self.feature_encoder,
            target_encoder=self.target_encoder,
            X=raw_batch.X,
            offset=validate_offset(raw_batch.row_arguments.get("offset"), len(weight)),
            features=self.feature_encoder.read_training_batch(raw_batch.X, weight),
            y=self.target_encoder.transform(raw_batch.y, len(weight), weight),
            is_weighted="sample_weight" in raw_batch.row_arguments,
            sample_weight=weight,
            training_weight=weight,
            matrix_cache=[],
        )


class Subset(NamedTuple):
    """The training rows and the encoder of one fit, in a form that is sent to the workers."""

    feature_encoder: FeatureEncoder
    fold: int | None = None
    excludes_test_rows: bool = False
    class_weights: FloatArray | None = None

    def apply[T](self, function: Callable[[Batch], T], batch: Batch) -> T:
        """Return `function` of `batch` as this fit sees it."""
        if self.excludes_test_rows:
            batch = batch.exclude_test_rows()
        if self.fold is not None:
            batch = batch.select_fold(self.fold)
        if self.class_weights is not None:
            batch = batch.apply_class_weights(self.class_weights)
        return function(replace(batch, feature_encoder=self.feature_encoder))


class PartitionOffset(NamedTuple):
    """The position of a partition among all rows."""

    preceding_counts: IndexArray  # the earlier rows with each stratification label
    row_count: int
    folds: Folds | None  # of the partition's rows, unless a `FoldAssigner` computes them


@dataclass(frozen=True, eq=False)
class AggregationPass:
    """Validates each batch, assigns its folds and test rows, and computes all aggregations."""

    reader: BatchReader
    fold_assigner: FoldAssigner | None
    test_split: PositionalSplit | None
    aggregations: list[Aggregation[Any]]

    def read_partition(self, batches: Iterator[RawBatch], offset: PartitionOffset) -> list[object]:
        """Return the result of each aggregation on one partition."""
        results: list[object] = []
        preceding_counts = offset.preceding_counts.copy()
        read_count = 0
        for raw_batch in batches:
            with raw_batch.locate_errors():
                batch = self.reader.read_batch(raw_batch)
                if read_count + batch.row_count > offset.row_count:
                    raise _create_changed_input_error("more", offset.row_count)
                batch = self._assign_rows(batch, offset, read_count, preceding_counts)
                batch_results = self._aggregate(batch)
            results = self.merge(results, batch_results) if results else batch_results
            read_count += batch.row_count
        if read_count < offset.row_count:
            raise _create_changed_input_error("fewer", offset.row_count)
        return results

    def merge(self, left: list[object], right: list[object]) -> list[object]:
        """Merge the results of two consecutive sets of rows."""
        triples = zip(self.aggregations, left, right, strict=True)
        with np.errstate(over="ignore", invalid="ignore"):
            return [aggregation.merge(*pair) for aggregation, *pair in triples]

    def _assign_rows(
        self, batch: Batch, offset: PartitionOffset, start: int, preceding_counts: IndexArray
    ) -> Batch:
        """Attach the folds and test rows, and add the batch's labels to `preceding_counts`."""
        row_count = batch.row_count
        is_test = None
        if self.test_split:
            position = int(offset.preceding_counts.sum()) + start
            is_test = self.test_split.get_test_mask(position, row_count)
        folds = offset.folds.slice_rows(start, row_count) if offset.folds else None
        if self.fold_assigner:
            labels = batch.get_stratification_labels()
            folds = DisjointFolds(
                self.fold_assigner.assign_folds(row_count, labels, preceding_counts)
            )
            if labels is None:
                preceding_counts += row_count
            else:
                preceding_counts += np.bincount(labels, minlength=len(preceding_counts))
        return replace(batch, folds=folds, is_test=is_test)

    def _aggregate(self, batch: Batch) -> list[object]:
        try:
            # The line search rejects a trial point at which the loss overflows.
            with np.errstate(over="ignore", invalid="ignore"):
                return [aggregation.function(batch) for aggregation in self.aggregations]
        except NonFiniteSumError:
            raise batch.explain_non_finite_sum() from None


def _create_changed_input_error(comparison: str, row_count: int) -> InvalidDataError:
    return InvalidDataError(
        f"A partition has {comparison} than the {row_count:,} rows counted in the first pass. The "
        "input must not change during fit.",
        "X",
    )
