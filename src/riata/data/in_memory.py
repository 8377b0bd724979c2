"""The dataset of one batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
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
from riata.data.row_order import validate_alignment
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.feature_options import FeatureOptions, get_named_columns
from riata.preprocessing.frame import (
    Frame,
    convert_named_columns,
    read_features,
    validate_feature_values,
)
from riata.preprocessing.statistics import scan_features
from riata.preprocessing.target import TargetEncoder
from riata.preprocessing.validation import validate_offset, validate_sample_weight
from riata.solvers.penalties import apply_adaptive_weights
from riata.solvers.problem import Problem, ProblemData
from riata.solvers.problem_builder import ProblemBuilder, create_problem_builder
from riata.spec import ModelSpec, SearchSpec
from riata.utils.exceptions import NonFiniteSumError
from riata.utils.parallel import Executor
from riata.utils.typing import BoolArray, FeatureInput, FloatArray, IndexArray, Merge

# A fit within both limits is too short to need a progress bar or prompt handling of Ctrl-C.
MAX_SHORT_FIT_ELEMENTS = 1_000_000
MAX_SHORT_FIT_SOLUTIONS = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class InMemoryDataset(Dataset):
    """A dataset whose rows are one batch."""

    is_streaming = False

    batch: Batch

    @classmethod
    def from_inputs(
        cls,
        X: FeatureInput,
        y: ArrayLike | None,
        spec: ModelSpec,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        strata: ArrayLike | None = None,
    ) -> Self:
        """Validate the arguments of `fit`, and fit the encoders on all rows."""
        X = convert_named_columns(X)
        features = read_features(X, spec.degree, validate_values=False)
        row_count = features.shape[0]
        row_inputs = {"y": y, "sample_weight": sample_weight, "offset": offset, "strata": strata}
        validate_alignment(X, **row_inputs)
        weight = validate_sample_weight(sample_weight, row_count)
        target_encoder, target = TargetEncoder.fit_transform(
            y, spec.family, weight, spec.class_weight, strata
        )
        weight = target_encoder.exclude_classes(y, weight)
        is_weighted = sample_weight is not None or bool(target_encoder.excluded_classes)
        if is_weighted and not isinstance(features, Frame) and not weight.all():
            validate_feature_values(features)  # the solver does not read rows of weight 0
        subset_name = format_subset_name(None)
        target_encoder.family.validate_training_rows(target, weight, subset_name)
        training_weight = target_encoder.apply_class_weight(target, weight, subset_name)
        has_offset = offset is not None
        offset_values = validate_offset(offset, row_count)
        features, scan = scan_features(features, training_weight)
        feature_encoder = FeatureEncoder.from_features(
            X, features, training_weight, spec.degree, get_named_columns(spec), scan
        )
        spec = resolve_spec(spec, target_encoder, has_offset=has_offset)
        feature_options = FeatureOptions.from_spec(spec, feature_encoder)
        penalty = feature_options.resolve(feature_encoder)
        feature_options.warn_about_identifiers(feature_encoder)
        batch = Batch(
            feature_encoder=feature_encoder,
            target_encoder=target_encoder,
            X=X,
            row_inputs=row_inputs,
            features=features,
            y=target,
            offset=offset_values,
            is_weighted=is_weighted,
            sample_weight=weight,
            training_weight=training_weight,
        )
        return cls(
            spec=spec,
            feature_encoder=feature_encoder,
            target_encoder=target_encoder,
            feature_options=feature_options,
            penalty=penalty,
            has_offset=has_offset,
            batch=batch,
        )

    @property
    def fold_count(self) -> int:
        """The number of folds: 0 before `create_folds`."""
        return self.batch.folds.count if self.batch.folds else 0

    @property
    def has_fractional_weights(self) -> bool:
        """Whether any sample weight is not an integer."""
        return bool((self.batch.sample_weight % 1).any())

    def replace_batch(self, **changes: object) -> Self:
        """Return the dataset with these fields of its batch replaced."""
        return replace(self, batch=replace(self.batch, **changes))  # type: ignore[arg-type]

    def select_fold(self, fold: int) -> Self:
        """Return the dataset of a new fit on the training rows of `fold`."""
        return self._refit_on(self.batch.select_fold(fold), format_subset_name(fold))

    def select_rows(self, counts: FloatArray | BoolArray, subset_name: str) -> Self:
        """Return the dataset of a new fit that trains on each row `counts` times."""
        training_weight = self.batch.sample_weight * counts
        return self._refit_on(replace(self.batch, training_weight=training_weight), subset_name)

    def create_folds(self, search: SearchSpec, groups: ArrayLike | None = None) -> Self:
        folds = self.batch.create_folds(search.cv, groups, search.random_state)
        return self.replace_batch(folds=folds)

    def build_problems(self, search: SearchSpec, executor: Executor) -> FoldProblems:
        return InMemoryProblems(self, search, executor)

    def map_reduce[T](self, function: Callable[[Batch], T], merge: Merge[T]) -> T:
        return function(self.batch)

    def read_head(self) -> Batch:
        return self.batch

    def count_training_rows(self) -> int:
        return int(np.count_nonzero(self.batch.training_weight > 0))

    def sum_sample_weights(self) -> FloatArray:
        batch = replace(self.batch, training_weight=self.batch.sample_weight)
        return self._get_label_weights(DatasetStatistics.from_batch(batch, include_columns=False))

    def run[T](
        self,
        job: Callable[[Executor], T],
        solution_count: int,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> T:
        element_count = self.batch.row_count * self.feature_encoder.feature_count
        is_short = (
            element_count * self.spec.family.n_outputs**2 <= MAX_SHORT_FIT_ELEMENTS
            and solution_count <= MAX_SHORT_FIT_SOLUTIONS
            and not progress
        )
        executor = Executor(
            n_jobs, planned_work=solution_count, progress=False if is_short else progress
        )
        try:
            return executor.run(job, interruptible=not is_short)
        except NonFiniteSumError:
            raise self.batch.explain_non_finite_sum() from None

    def _refit_on(self, batch: Batch, subset_name: str) -> Self:
        dataset = replace(self, batch=batch)
        return dataset._refit_encoders(dataset._compute_statistics(), subset_name)  # noqa: SLF001

    def _compute_statistics(self) -> DatasetStatistics:
        depends_on_rows = self.feature_encoder.depends_on_rows(self.batch.features)
        return DatasetStatistics.from_batch(self.batch, include_columns=depends_on_rows)

    def _apply_class_weights(self, class_weights: FloatArray) -> Self:
        return replace(self, batch=self.batch.apply_class_weights(class_weights))

    def _replace_encoder(self, encoder: FeatureEncoder) -> Self:
        return super()._replace_encoder(encoder).replace_batch(feature_encoder=encoder)


class InMemoryProblems(FoldProblems):
    """Folds that encode X alike share one `ProblemBuilder`. Each problem is built on demand."""

    def __init__(self, dataset: InMemoryDataset, search: SearchSpec, executor: Executor) -> None:
        self._dataset = dataset
        self._search = search
        self._executor = executor
        batch = dataset.batch
        self.folds = []
        if batch.folds:
            self.folds = validate_weighted_folds(
                batch.folds.find_weighted_folds(batch.sample_weight)
            )
            self.is_leave_one_out = (
                len(self.folds) > 1
                and batch.folds.is_leave_one_out
                and not dataset.feature_encoder.depends_on_rows(batch.features)
            )
        data = self._create_data(batch)
        self._is_compressed = len(data.weight) != batch.row_count
        fold_indices = batch.folds.fold_indices if batch.folds and not self._is_compressed else None
        self._builder = self._create_builder(dataset, data, len(self.folds), fold_indices)

    def get_problem(self, fold: int | None = None) -> FoldProblem:
        if fold is None:
            return FoldProblem(self._dataset, self._full_problem)
        dataset = self._dataset.select_fold(fold)
        batch = dataset.batch
        encoder = dataset.feature_encoder
        if not self._is_compressed and encoder.produces_same_matrix(self._dataset.feature_encoder):
            problem = self._builder.build_fold_problem(batch.training_weight, fold)
            moments = self._builder.get_held_out_moments(fold)
        else:
            problem = self._create_builder(dataset, self._create_data(batch)).full_problem
            moments = None
        # The matrix has zeros for an unseen level, where prediction takes the column's average.
        has_held_out_rows = len(problem.data.weight) == batch.row_count and not (
            encoder.categorical_terms
        )
        problem = apply_adaptive_weights(problem, self._executor)
        return FoldProblem(dataset, problem, moments, batch if has_held_out_rows else None)

    def map_folds[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return self._executor.map(function, items)

    def map_penalties[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return [function(item) for item in items]

    @cached_property
    def _full_problem(self) -> Problem:
        return apply_adaptive_weights(self._builder.full_problem, self._executor)

    def _create_data(self, batch: Batch) -> ProblemData:
        if self._search.min_alpha > 0 and self._search.solver == "auto":
            return batch.create_compressed_data(self._executor)
        return batch.create_problem_data()

    def _create_builder(
        self,
        dataset: InMemoryDataset,
        data: ProblemData,
        fold_count: int = 0,
        fold_indices: IndexArray | None = None,
    ) -> ProblemBuilder:
        return create_problem_builder(
            data,
            dataset.spec,
            dataset.penalty,
            self._executor,
            solution_count=self._search.count_solutions(fold_count),
            has_l1=self._search.has_l1,
            fold_indices=fold_indices,
            solver=self._search.solver,
        )
