"""Streamed datasets, whose batches are read from files or Dask partitions in each pass."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from operator import add
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from riata.data.batch import Batch
from riata.data.dataset import (
    Dataset,
    DatasetStatistics,
    FoldProblem,
    FoldProblems,
    format_subset_name,
    resolve_spec,
    validate_weighted_folds,
)
from riata.data.splitting import FoldAssigner, Folds, validate_row_count
from riata.data.streaming.first_pass import (
    FirstPass,
    fit_target_encoder,
    infer_columns,
    read_head,
    validate_coefficient_count,
    validate_level_counts,
)
from riata.data.streaming.fold_moments import FoldMoments
from riata.data.streaming.partitions import PartitionedData, Pass, RawBatch
from riata.data.streaming.passes import (
    AggregationPass,
    BatchReader,
    PartitionOffset,
    Subset,
)
from riata.data.streaming.scheduler import Aggregation, PassScheduler
from riata.families import Family
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.feature_options import FeatureOptions, get_named_columns
from riata.preprocessing.target import get_excluded_classes
from riata.solvers.moments import Moments, compute_recentered_moments, estimate_center
from riata.solvers.penalties import apply_adaptive_weights
from riata.solvers.problem import Problem, ProblemData
from riata.solvers.streaming_problem import build_streaming_problem, compute_batch_moments
from riata.spec import CRITERION_TITLES, ModelSpec, SearchSpec
from riata.utils.exceptions import InvalidParameterError
from riata.utils.memory import require_memory
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray, IndexArray, Merge
from riata.utils.validation import resolve_seed, validate_integer

MAX_FOLD_COUNT = 100
MATRICES_PER_FIT = 10  # of size coefficients^2: those kept, and those of results in transit


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamingDataset(Dataset):
    """A dataset that holds statistics and a few rows, and makes a pass for all else."""

    is_streaming = True

    data: PartitionedData
    head: RawBatch
    reader: BatchReader
    subset: Subset
    statistics: DatasetStatistics  # of the training rows, before class weights
    label_counts: IndexArray  # (partitions, stratification labels)
    label_order: list[int]  # by first appearance
    n_jobs: int | None
    folds: Folds | FoldAssigner | None = None
    scheduler: PassScheduler | None = None  # during a search
    fold_moments: FoldMoments | None = None  # during a search for least squares

    @classmethod
    def from_partitions(
        cls, data: PartitionedData, spec: ModelSpec, strata: ArrayLike | None, n_jobs: int | None
    ) -> Self:
        """Make the first pass, and fit the encoders on all rows."""
        with Executor(n_jobs) as executor:
            head = data.compute_once(Pass.HEAD, partial(read_head, data, executor))
            column_types, column_formats = data.compute_once(
                Pass.FORMATS, partial(infer_columns, data, head, executor)
            )
            excluded_classes = get_excluded_classes(spec.class_weight)
            first_pass = FirstPass(spec.family, column_types, column_formats, excluded_classes)
            statistics = data.compute_once(Pass.FIRST, partial(first_pass.run, data, executor))
        target_encoder, label_indices = fit_target_encoder(statistics, head, spec, strata)
        if statistics.columns:
            validate_level_counts(statistics.columns)
        encoder = FeatureEncoder.from_statistics(
            head.X,
            column_types,
            statistics.columns,
            spec.degree,
            column_formats,
            named_columns=get_named_columns(spec),
        )
        family = target_encoder.family
        validate_coefficient_count(encoder.feature_count, _count_coupled_outputs(family))
        has_offset = "offset" in head.row_arguments
        spec = resolve_spec(spec, target_encoder, has_offset=has_offset)
        feature_options = FeatureOptions.from_spec(spec, encoder)
        penalty = feature_options.resolve(encoder)
        feature_options.warn_about_identifiers(encoder)
        label_counts = np.zeros(
            (len(statistics.partition_counts), max(label_indices.values()) + 1), np.int64
        )
        for partition, counts in enumerate(statistics.partition_counts):
            for key, count in counts.items():
                label_counts[partition, label_indices[key]] += count
        all_counts = sum(statistics.partition_counts, Counter())
        label_weights: dict[Hashable, float] = {
            label_indices[label, True]: weight
            for label, weight in statistics.label_weights.items()
            if weight
        }
        return cls(
            spec=spec,
            feature_encoder=encoder,
            target_encoder=target_encoder,
            feature_options=feature_options,
            penalty=penalty,
            has_offset=has_offset,
            data=data,
            head=head,
            reader=BatchReader(encoder, target_encoder),
            subset=Subset(encoder, excludes_test_rows=data.excludes_test_rows),
            statistics=replace(statistics, label_weights=label_weights, columns=None),
            label_counts=label_counts,
            label_order=list(dict.fromkeys(label_indices[key] for key in all_counts)),
            n_jobs=n_jobs,
        )

    @property
    def fold_count(self) -> int:
        """The number of folds: 0 before `create_folds`."""
        return self.folds.count if self.folds else 0

    @property
    def has_fractional_weights(self) -> bool:
        """Whether any sample weight is not an integer."""
        return self.statistics.has_fractional_weights

    def create_folds(self, search: SearchSpec, groups: ArrayLike | None = None) -> Self:
        """Return the dataset with the folds that the same rows would have in memory."""
        row_count = int(self.label_counts.sum())
        validate_row_count(row_count)
        if groups is None and isinstance(search.cv, Integral):
            fold_count = _validate_fold_count(min(validate_integer(search.cv, "cv", 2), row_count))
            seed = resolve_seed(search.random_state)
            totals = self.label_counts.sum(axis=0)
            return replace(self, folds=FoldAssigner(totals, self.label_order, fold_count, seed))
        if groups is None and isinstance(search.cv, str):
            _validate_fold_count(row_count)
        if groups is not None and self.data.align_groups:
            groups = self.data.align_groups(groups)
        folds = self._read_targets().create_folds(search.cv, groups, search.random_state)
        _validate_fold_count(folds.count)
        return replace(self, folds=folds)

    def select_fold(self, fold: int | None) -> Self | None:
        """Return the dataset of a new fit on `fold`, or None if it holds out no weight."""
        dataset = replace(self, subset=self.subset._replace(fold=fold))
        statistics = dataset._compute_statistics()  # noqa: SLF001
        if fold is not None and not statistics.held_out_weight:
            return None
        has_fractional_weights = self.has_fractional_weights
        statistics = replace(statistics, has_fractional_weights=has_fractional_weights)
        dataset = replace(dataset, statistics=statistics)
        return dataset._refit_encoders(statistics, format_subset_name(fold))  # noqa: SLF001

    def build_problems(self, search: SearchSpec, executor: Executor) -> FoldProblems:
        return StreamingProblems(self, search, executor)

    def map_reduce[T](self, function: Callable[[Batch], T], merge: Merge[T]) -> T:
        aggregation = Aggregation(partial(self.subset.apply, function), merge)
        if self.scheduler is not None:
            return self.scheduler.aggregate(aggregation)
        with Executor(self.n_jobs) as executor:
            [result] = self.run_pass(executor, [aggregation])
        return result

    def run_pass(self, executor: Executor, aggregations: list[Aggregation[Any]]) -> list[Any]:
        """Compute all `aggregations` in one pass over the partitions."""
        assigner = self.folds if isinstance(self.folds, FoldAssigner) else None
        preceding_counts = self.label_counts.cumsum(axis=0) - self.label_counts
        row_counts = self.label_counts.sum(axis=1).tolist()
        tasks = []
        for partition, preceding, row_count in zip(
            self.data.partitions, preceding_counts, row_counts, strict=True
        ):
            if row_count:
                folds = None
                if isinstance(self.folds, Folds):
                    folds = self.folds.slice_rows(int(preceding.sum()), row_count)
                tasks.append((partition, PartitionOffset(preceding, row_count, folds)))
        job = AggregationPass(self.reader, assigner, self.data.test_split, aggregations)
        return self.data.runner.map_reduce(job.read_partition, tasks, job.merge, executor)

    def read_head(self) -> Batch:
        with self.head.locate_errors():
            return self.reader.read_batch(self.head)

    def count_training_rows(self) -> int:
        return self.statistics.row_count

    def sum_sample_weights(self) -> FloatArray:
        return self._get_label_weights(self.statistics)

    def run[T](
        self,
        job: Callable[[Executor], T],
        solution_count: int,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> T:
        if self.data.runner.shows_progress:
            progress = False
        return Executor(n_jobs, planned_work=solution_count, progress=progress).run(job)

    def _compute_statistics(self) -> DatasetStatistics:
        if self.fold_moments:
            return self.fold_moments.compute_statistics(self.subset)
        is_all_rows = not (self.folds or self.subset.excludes_test_rows)
        if is_all_rows and self.feature_encoder.is_plain:
            return self.statistics  # those of the first pass
        return self.map_reduce(_compute_batch_statistics, add)

    def _apply_class_weights(self, class_weights: FloatArray) -> Self:
        return replace(self, subset=self.subset._replace(class_weights=class_weights))

    def _replace_encoder(self, encoder: FeatureEncoder) -> Self:
        subset = self.subset._replace(feature_encoder=encoder)
        return replace(super()._replace_encoder(encoder), subset=subset)

    def _read_targets(self) -> Batch:
        """Return all rows without X, for folds that depend on all of y."""
        tasks = [(partition, self.reader) for partition in self.data.projected_partitions]
        with Executor(self.n_jobs) as executor:
            y = np.concatenate(self.data.runner.map_reduce(_collect_targets, tasks, add, executor))
        X = scipy.sparse.csc_array((len(y), 1))
        weight = np.ones(len(y))
        return Batch(
            feature_encoder=self.feature_encoder,
            target_encoder=self.target_encoder,
            X=X,
            features=X,
            y=y,
            offset=None,
            is_weighted=False,
            sample_weight=weight,
            training_weight=weight,
        )


class StreamingProblems(FoldProblems):
    """All folds and penalties run concurrently, so that they share each pass."""

    def __init__(self, dataset: StreamingDataset, search: SearchSpec, executor: Executor) -> None:
        _validate_search(dataset, search)
        self._search = search
        self._executor = executor
        self._scheduler = PassScheduler(partial(dataset.run_pass, executor), executor)
        dataset = replace(dataset, scheduler=self._scheduler)
        dataset = replace(dataset, fold_moments=_read_fold_moments(dataset))
        folds = [None, *range(dataset.fold_count)]
        fits = self._scheduler.map(partial(self._build_problem, dataset), folds)
        self._fits = {fold: fit for fold, fit in zip(folds, fits, strict=True) if fit}
        self.folds = [fold for fold in self._fits if fold is not None]
        if dataset.fold_count:
            validate_weighted_folds(self.folds)

    def get_problem(self, fold: int | None = None) -> FoldProblem:
        dataset, problem = self._fits[fold]
        if fold is None or not dataset.fold_moments:
            return FoldProblem(dataset, problem)
        _, held_out_groups = dataset.fold_moments.split_by_fold(dataset.subset)
        moments, _ = dataset.fold_moments.transform(held_out_groups, dataset.feature_encoder)
        return FoldProblem(dataset, problem, moments)

    def map_folds[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return self._scheduler.map(function, items)

    def map_penalties[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return self._scheduler.map(function, items)

    def _build_problem(
        self, all_rows: StreamingDataset, fold: int | None
    ) -> tuple[StreamingDataset, Problem] | None:
        dataset = all_rows.select_fold(fold)
        if dataset is None:
            return None
        label_weights = dataset.sum_sample_weights()
        if dataset.subset.class_weights is not None:
            label_weights *= dataset.subset.class_weights
        problem = build_streaming_problem(
            partial(_map_reduce_data, dataset),
            _compute_training_moments(dataset),
            dataset.spec,
            dataset.penalty,
            self._executor,
            label_weights=label_weights,
            row_count=dataset.count_training_rows(),
            has_offset=dataset.has_offset,
            min_alpha=self._search.min_alpha,
            solution_count=self._search.count_solutions(),
            has_l1=self._search.has_l1,
        )
        return dataset, apply_adaptive_weights(problem, self._executor)


def validate_streaming_family(family: Family) -> None:
    """Raise an error unless the loss of `family` is a sum over rows."""
    if not family.is_row_separable:
        raise InvalidParameterError(
            f"The {family.name} family cannot be fitted on streamed data, because its loss is not "
            "a sum over rows. Fit rows that are in memory, such as a sample.",
            "family",
        )


def _count_coupled_outputs(family: Family) -> int:
    """Return the outputs that one Hessian spans. Least-squares targets share their moments."""
    return 1 if family.is_least_squares else family.n_outputs


def _validate_fold_count(fold_count: int) -> int:
    if fold_count > MAX_FOLD_COUNT:
        raise InvalidParameterError(
            f"cv has {fold_count:,} folds, but streamed data may have at most {MAX_FOLD_COUNT}.",
            "cv",
        )
    return fold_count


def _validate_search(dataset: StreamingDataset, search: SearchSpec) -> None:
    family = dataset.spec.family
    is_plain_lasso = (
        search.l1_ratios == (1,)
        and search.min_alpha > 0
        and dataset.penalty.groups is None
        and not dataset.spec.joint
    )
    if search.select in CRITERION_TITLES and not (family.is_least_squares or is_plain_lasso):
        raise InvalidParameterError(
            f"For the {family.name} family on streamed data, select={search.select!r} requires a "
            'plain lasso. Use l1_ratio=1 without groups, or select="min".',
            "select",
        )
    coefficient_count = dataset.feature_encoder.feature_count * _count_coupled_outputs(family)
    fit_count = (dataset.fold_count + 1) * (1 if family.is_least_squares else len(search.l1_ratios))
    require_memory(
        8 * MATRICES_PER_FIT * fit_count * coefficient_count**2,
        f"{fit_count:,} concurrent fits of {coefficient_count:,} coefficients",
        "Use fewer folds, columns or values of l1_ratio.",
    )


def _read_fold_moments(dataset: StreamingDataset) -> FoldMoments | None:
    """Return the moments of each fold, if they determine all fits."""
    are_disjoint = not isinstance(dataset.folds, Folds) or dataset.folds.fold_indices is not None
    encoder = dataset.feature_encoder
    if not (dataset.spec.family.is_least_squares and are_disjoint and encoder.supports_affine_map):
        return None

    def read_moments() -> FoldMoments:
        fold_count = max(dataset.fold_count, 1)
        function = partial(FoldMoments.from_batch, _estimate_center(dataset), fold_count)
        return replace(dataset, subset=Subset(encoder)).map_reduce(function, add)

    return dataset.data.compute_once(Pass.FOLD_MOMENTS, read_moments)


def _compute_training_moments(dataset: StreamingDataset) -> Moments:
    if dataset.fold_moments:
        training_groups, _ = dataset.fold_moments.split_by_fold(dataset.subset)
        encoder = dataset.feature_encoder
        moments, is_accurate = dataset.fold_moments.transform(training_groups, encoder)
        if is_accurate:
            return moments
        center = moments.mean
    else:
        center = _estimate_center(dataset)
    return compute_recentered_moments(
        lambda shift: _map_reduce_data(dataset, partial(compute_batch_moments, shift), add), center
    )


def _estimate_center(dataset: StreamingDataset) -> FloatArray:
    batch = dataset.read_head()
    data = Subset(dataset.feature_encoder).apply(Batch.create_problem_data, batch)
    weight = data.weight if data.weight.any() else np.ones(batch.row_count)
    return estimate_center(data.X, data.target, weight)


def _map_reduce_data[T](
    dataset: StreamingDataset, function: Callable[[ProblemData], T], merge: Merge[T]
) -> T:
    return dataset.map_reduce(partial(_apply_to_data, function), merge)


def _apply_to_data[T](function: Callable[[ProblemData], T], batch: Batch) -> T:
    return function(batch.create_problem_data())


def _compute_batch_statistics(batch: Batch) -> DatasetStatistics:
    statistics = DatasetStatistics.from_batch(
        batch, include_columns=True, include_ranges=batch.fold is None
    )
    if batch.fold is None:
        return statistics
    held_out_weight = float(batch.sample_weight[batch.get_held_out_rows()].sum())
    return replace(statistics, held_out_weight=held_out_weight)


def _collect_targets(batches: Iterator[RawBatch], reader: BatchReader) -> list[FloatArray]:
    return [reader.read_target(batch) for batch in batches]
