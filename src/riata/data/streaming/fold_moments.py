"""The moments of each fold's rows. One pass for them serves every least-squares fit and score."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np
import scipy.sparse

from riata.data.batch import Batch
from riata.data.dataset import DatasetStatistics, add_optional
from riata.data.streaming.passes import Subset
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.frame import Frame
from riata.preprocessing.statistics import EMPTY_COLUMN_STATISTICS, ColumnRanges, ColumnStatistics
from riata.solvers.moments import Moments, compute_group_moments
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class FoldMoments:
    """Statistics for each group of rows: one per fold, and one more per fold for its test rows."""

    basis: FeatureEncoder  # it has every level and missing-value indicator
    fold_count: int
    moments: list[Moments]  # of the features of `basis`
    row_counts: IndexArray
    columns: list[ColumnStatistics]  # empty if no encoder depends on the rows
    ranges: ColumnRanges | None  # of all groups; None for an array that is used as is

    @classmethod
    def from_batch(cls, shift: FloatArray, fold_count: int, batch: Batch) -> Self:
        """Compute the moments of `batch` around `shift`."""
        data = batch.create_problem_data()
        group_count = fold_count
        groups = np.zeros(batch.row_count, np.int32)
        if batch.folds is not None and batch.folds.fold_indices is not None:
            groups += batch.folds.fold_indices
        if batch.is_test is not None:
            group_count *= 2
            groups[batch.is_test] += fold_count
        moments = compute_group_moments(
            data.X, data.target, data.weight, shift, Executor.create_serial(), groups, group_count
        )
        row_counts = np.bincount(groups[data.weight > 0], minlength=group_count)
        basis = batch.feature_encoder
        columns = []
        if basis.needs_statistics:
            assert isinstance(batch.features, Frame)
            frame = basis.select_statistics_columns(batch.features)
            for group in range(group_count):
                rows = np.flatnonzero(groups == group)
                columns.append(
                    ColumnStatistics.from_frame(frame.take_rows(rows), data.weight[rows])
                )
        ranges = None if basis.is_plain else ColumnRanges.from_features(batch.features, data.weight)
        return cls(basis, fold_count, moments, row_counts, columns, ranges)

    def __add__(self, other: FoldMoments) -> FoldMoments:
        return FoldMoments(
            self.basis,
            self.fold_count,
            list(map(add, self.moments, other.moments, strict=True)),
            self.row_counts + other.row_counts,
            list(map(add, self.columns, other.columns, strict=True)),
            add_optional(self.ranges, other.ranges),
        )

    def split_by_fold(self, subset: Subset) -> tuple[IndexArray, IndexArray]:
        """Return the groups that a fit trains on, and those that its fold holds out."""
        groups = np.arange(self.fold_count if subset.excludes_test_rows else len(self.moments))
        is_held_out = groups % self.fold_count == subset.fold
        return groups[~is_held_out], groups[is_held_out]

    def split_by_test_rows(self) -> tuple[IndexArray, IndexArray]:
        """Return the groups without test rows, and those with."""
        return np.arange(self.fold_count), np.arange(self.fold_count, len(self.moments))

    def compute_statistics(self, subset: Subset) -> DatasetStatistics:
        """Return the statistics of a fit's training rows."""
        training_groups, held_out_groups = self.split_by_fold(subset)
        merged = self._merge_groups(training_groups)
        columns = None
        if not self.basis.is_plain and merged.total_weight:
            columns = EMPTY_COLUMN_STATISTICS
            if self.columns:
                columns = reduce(add, [self.columns[group] for group in training_groups])
            columns = self.basis.complete_statistics(columns, merged.mean)
            columns = replace(columns, ranges=self.ranges)
        return DatasetStatistics(
            {0: merged.total_weight},
            int(self.row_counts[training_groups].sum()),
            columns,
            sum(self.moments[group].total_weight for group in held_out_groups),
        )

    def transform(self, groups: IndexArray, encoder: FeatureEncoder) -> tuple[Moments, bool]:
        """Return the groups' moments for the features of `encoder`, and their validity."""
        merged = self._merge_groups(groups)
        if self.basis.is_plain or self.basis.produces_same_matrix(encoder):
            return merged, merged.is_accurate(merged)
        feature_count = self.basis.feature_count
        affine_map = encoder.compute_affine_map(self.basis)
        identity = scipy.sparse.eye_array(len(merged.sums) - feature_count)
        linear_map = scipy.sparse.block_diag(
            [affine_map[:, :feature_count], identity], format="csr"
        )
        feature_shift, target_shift = np.split(merged.shift, [feature_count])
        shift = np.append(affine_map @ np.append(feature_shift, 1.0), target_shift)
        symmetric = merged.sums + np.tril(merged.sums, -1).T
        sums = np.ascontiguousarray(np.tril(linear_map @ (linear_map @ symmetric).T))
        moments = Moments(shift, sums)
        sums_without_cancellation = np.diag((abs(linear_map) @ np.sqrt(symmetric.diagonal())) ** 2)
        return moments, moments.is_accurate(Moments(shift, sums_without_cancellation))

    def _merge_groups(self, groups: IndexArray) -> Moments:
        return reduce(add, [self.moments[group] for group in groups])
