"""Nested resampling: outer folds, subsamples and bootstrap samples, and refits on their rows.

A refit learns its scaling, encoding and penalty from its training rows alone, so it equals a new
estimator that is fitted on those rows.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from riata.data.dataset import format_subset_name
from riata.data.in_memory import InMemoryDataset
from riata.data.splitting import ExplicitFolds, Folds, is_splitter
from riata.metrics.accumulators import Metric
from riata.model_selection.scoring import ScorerMetric, create_metric
from riata.model_selection.search import PenaltySearch
from riata.models.path import CVPath, select_best_curve
from riata.preprocessing.frame import get_numeric_values
from riata.solvers import solve_path
from riata.solvers.penalties import blend_solutions, refit_unpenalized
from riata.solvers.solution import PathRequest, PathSolution
from riata.spec import DEFAULT_FOLD_COUNT, SearchSpec
from riata.utils.exceptions import InvalidDataError, InvalidParameterError
from riata.utils.parallel import Executor
from riata.utils.typing import BoolArray, FloatArray, IndexArray
from riata.utils.validation import resolve_seed, validate_bool, validate_n_jobs

MIN_ROW_COUNT = 5


class OuterFold(NamedTuple):
    """One split into rows that a refit trains on and rows that score it."""

    training_counts: FloatArray | BoolArray  # for each row of the dataset
    held_out_rows: IndexArray  # of positive weight
    description: str  # names the training rows in error messages


@dataclass(frozen=True, eq=False)
class Resampler:
    """A dataset and its groups. The sampling unit is a group or, without groups, a row."""

    dataset: InMemoryDataset
    groups: IndexArray | None = None

    @classmethod
    def from_dataset(
        cls, dataset: InMemoryDataset, groups: ArrayLike | None, function_name: str
    ) -> Self:
        """Validate `groups` and the row count. `function_name` is for error messages."""
        group_indices = None
        if groups is not None:
            labels = dataset.batch.validate_groups(groups)
            _, group_indices = np.unique(labels, return_inverse=True)
        resampler = cls(dataset, group_indices)
        if len(resampler.rows) < MIN_ROW_COUNT:
            raise InvalidDataError(
                f"{function_name} refits on subsets of X, so it requires at least {MIN_ROW_COUNT} "
                f"rows of positive weight, but X has {len(resampler.rows)}.",
                argument="X",
            )
        if sum(map(len, resampler._units_by_label)) < 2:
            raise InvalidDataError(
                f"groups has only one distinct value, but {function_name} requires two.",
                argument="groups",
            )
        return resampler

    @cached_property
    def rows(self) -> IndexArray:
        """The rows of positive weight."""
        return np.flatnonzero(self.dataset.batch.sample_weight)

    @cached_property
    def unit_indices(self) -> IndexArray:
        """The sampling unit of each row."""
        return np.arange(self.dataset.batch.row_count) if self.groups is None else self.groups

    def draw_subsample(self, fraction: float, rng: np.random.Generator) -> FloatArray:
        """Return 1 for the rows of a stratified `fraction` of the units, and 0 for the others."""
        return self._count_rows(
            rng.permutation(units)[: max(1, round(fraction * len(units)))]
            for units in self._units_by_label
        )

    def draw_bootstrap(self, rng: np.random.Generator) -> FloatArray:
        """Return the count of each row in a stratified bootstrap sample of the units."""
        return self._count_rows(rng.choice(units, len(units)) for units in self._units_by_label)

    def create_subset(self, counts: FloatArray | BoolArray, description: str) -> TrainingSubset:
        """Return the subset that has each row `counts` times. `description` is for errors."""
        return TrainingSubset(self, self.dataset.select_rows(counts, description), counts)

    def create_full_subset(self) -> TrainingSubset:
        """Return the subset that has each row once."""
        return TrainingSubset(self, self.dataset, np.ones(self.dataset.batch.row_count))

    def create_outer_folds(self, cv: object, seed: int) -> list[OuterFold]:
        """Return the folds of `cv` that hold out a row of positive weight."""
        batch = self.dataset.batch
        folds = batch.create_folds(DEFAULT_FOLD_COUNT if cv is None else cv, self.groups, seed)
        weighted_folds = folds.find_weighted_folds(batch.sample_weight)
        if len(weighted_folds) < 2:
            raise InvalidParameterError(
                "cv must give at least two folds that hold out a row of positive weight.", "cv"
            )
        outer_folds = []
        for fold in weighted_folds:
            counts = folds.get_training_counts(fold)
            held_out_rows = folds.get_held_out_rows(fold)
            if counts[held_out_rows].any():
                raise InvalidParameterError(
                    f"Fold {fold} of cv trains on rows that it also holds out.", "cv"
                )
            held_out_rows = held_out_rows[batch.sample_weight[held_out_rows] > 0]
            outer_folds.append(OuterFold(counts, held_out_rows, format_subset_name(fold)))
        return outer_folds

    def map_outer_folds[T](
        self,
        evaluate: Callable[[TrainingSubset, IndexArray, Executor], T],
        folds: Sequence[OuterFold],
        *,
        solutions_per_fold: int,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> list[T]:
        """Return `evaluate(subset, held_out_rows, executor)` for each fold, run in parallel."""

        def evaluate_folds(executor: Executor) -> list[T]:
            def evaluate_fold(fold: OuterFold) -> T:
                subset = self.create_subset(fold.training_counts, fold.description)
                return evaluate(subset, fold.held_out_rows, executor)

            return executor.map(evaluate_fold, folds)

        return run_job(
            self.dataset, evaluate_folds, len(folds) * solutions_per_fold, n_jobs, progress
        )

    @cached_property
    def _units_by_label(self) -> list[IndexArray]:
        """The units, partitioned by the rarest stratification label in each."""
        units = self.unit_indices[self.rows]
        labels = self.dataset.batch.get_stratification_labels()
        if labels is None:
            return [np.unique(units)]
        labels = labels[self.rows].astype(np.intp)
        rarest_first = np.argsort(np.bincount(labels)[labels], kind="stable")
        distinct_units, first_positions = np.unique(units[rarest_first], return_index=True)
        unit_labels = labels[rarest_first[first_positions]]
        return [
            distinct_units[unit_labels == label] for label in dict.fromkeys(unit_labels.tolist())
        ]

    def _count_rows(self, drawn_units: Iterable[IndexArray]) -> FloatArray:
        unit_count = self.unit_indices.max() + 1
        counts = np.bincount(np.concatenate(list(drawn_units)), minlength=unit_count)
        return counts[self.unit_indices].astype(np.float64)


@dataclass(frozen=True, eq=False)
class TrainingSubset:
    """The training rows of one refit.

    `dataset` has all rows of `parent`, with encoders that were fitted on the subset alone, so it
    can score a refit on any row.
    """

    parent: Resampler
    dataset: InMemoryDataset
    counts: FloatArray | BoolArray

    @cached_property
    def rows(self) -> IndexArray:
        """The training rows of positive weight."""
        return np.flatnonzero(self.counts * self.dataset.batch.sample_weight)

    @cached_property
    def training_dataset(self) -> InMemoryDataset:
        """A copy of the training rows, from which no fit can read any other row."""
        batch = self.dataset.batch.take_rows(self.rows)
        batch = replace(batch, sample_weight=batch.sample_weight * self.counts[self.rows])
        return replace(self.dataset, batch=batch)

    @cached_property
    def training_dataset_with_input(self) -> InMemoryDataset:
        """`training_dataset` with X in the user's format, as their splitter or scorer expects."""
        dataset = self.training_dataset
        if dataset.feature_encoder.is_frame:
            return dataset.replace_batch(X=self.dataset.batch.take_input_rows(self.rows))
        return dataset.replace_batch(X=get_numeric_values(dataset.batch.features))

    def create_inner_folds(self, cv: object, random_state: object) -> Folds:
        """Return folds of `training_dataset`, without those that would train without a class."""
        batch = self.training_dataset.batch
        groups = None if self.parent.groups is None else self.parent.groups[self.rows]
        if np.isscalar(cv):
            folds = batch.create_folds(cv, groups, random_state)
        elif is_splitter(cv) and not hasattr(cv, "test_fold"):
            splitter = deepcopy(cv)  # splitting may advance its random state
            input_batch = self.training_dataset_with_input.batch
            folds = input_batch.create_folds(splitter, groups, random_state)
        else:  # index pairs and `PredefinedSplit` refer to the rows of the parent
            parent_batch = self.parent.dataset.batch
            folds = self._restrict_folds(
                parent_batch.create_folds(cv, self.parent.groups, random_state)
            )
        labels = batch.get_stratification_labels()
        if labels is None:
            return folds
        label_count = len(np.unique(labels))
        pairs = [
            (train, test)
            for train, test in _list_index_pairs(folds)
            if len(np.unique(labels[train])) == label_count
        ]
        return ExplicitFolds(pairs, batch.row_count) if 0 < len(pairs) < folds.count else folds

    def predict_mean(self, solution: PathSolution, rows: IndexArray) -> FloatArray:
        """Return the expected response, offset included, with the shape (alphas, rows, outputs)."""
        batch = self.dataset.batch
        predictors = batch.compute_linear_predictors(rows, solution)
        has_one_output = predictors.ndim == 2
        return batch.family.apply_inverse_link(
            predictors[..., None] if has_one_output else predictors.transpose(0, 2, 1)
        )

    def compute_score(
        self, metric: Metric, solution: PathSolution, rows: IndexArray, executor: Executor
    ) -> float:
        """Return the score on `rows` of a solution that has one alpha."""
        [score] = metric.finalize(metric.accumulate(self.dataset.batch, rows, solution, executor))
        return float(score)

    def _restrict_folds(self, folds: Folds) -> Folds:
        """Return folds of the parent's rows as folds of the training rows."""
        pairs = []
        for parent_train, parent_test in _list_index_pairs(folds):
            train = np.flatnonzero(np.isin(self.rows, parent_train))
            test = np.flatnonzero(np.isin(self.rows, parent_test))
            if len(train) and len(test):
                pairs.append((train, test))
        return ExplicitFolds(pairs, len(self.rows))


class Refit(NamedTuple):
    """A model that was fitted on a `TrainingSubset`."""

    solution: PathSolution  # at one alpha
    penalty: FixedPenalty

    @classmethod
    def from_curves(cls, curves: Iterable[CVPath]) -> Self:
        """Return the model that the selection rule takes from the best of `curves`."""
        best = select_best_curve(curves)
        index = best.index
        penalty = FixedPenalty(float(best.alphas[index]), best.l1_ratio, best.blend)
        return cls(best.path.solution.take(np.array([index])), penalty)


@dataclass(frozen=True)
class FixedPenalty:
    """Refits with the same penalty on every subset."""

    solution_count: ClassVar[int] = 1

    alpha: float
    l1_ratio: float
    blend: float = 1.0  # below 1 for a relaxed fit

    def fit(self, subset: TrainingSubset, executor: Executor) -> Refit:
        """Fit the training rows of `subset`."""
        return Refit(self.solve(subset.training_dataset, executor), self)

    def solve(
        self, dataset: InMemoryDataset, executor: Executor, alphas: FloatArray | None = None
    ) -> PathSolution:
        """Fit `dataset` at `alpha`, or else at the descending `alphas`."""
        if alphas is None:
            alphas = np.array([self.alpha])
        problems = dataset.build_problems(SearchSpec((self.l1_ratio,), alphas), executor)
        problem = problems.get_problem().problem
        solution = solve_path(problem, PathRequest(alphas, self.l1_ratio), executor)
        if self.blend == 1:
            return solution
        return blend_solutions(solution, refit_unpenalized(problem, solution, executor), self.blend)


NULL_MODEL_PENALTY = FixedPenalty(np.inf, l1_ratio=1.0)


@dataclass(frozen=True)
class TunedPenalty:
    """Refits with a penalty that `search` selects within the training rows of each subset."""

    search: SearchSpec

    @property
    def solution_count(self) -> int:
        """An estimate of the solutions in one refit, for the progress bar."""
        if not self.search.uses_folds:
            return self.search.count_solutions()
        cv = self.search.cv
        return self.search.count_solutions(
            int(cv) if isinstance(cv, Integral) else DEFAULT_FOLD_COUNT
        )

    def fit(self, subset: TrainingSubset, executor: Executor) -> Refit:
        """Select the penalty on the training rows of `subset`, and fit them with it."""
        return Refit.from_curves(self.compute_curves(subset, executor))

    def compute_curves(self, subset: TrainingSubset, executor: Executor) -> list[CVPath]:
        """Return the validation curve of each `l1_ratio` and blend."""
        search = self.search
        dataset = subset.training_dataset
        metric = create_metric(search.scoring, dataset)
        if isinstance(metric, ScorerMetric):
            dataset = subset.training_dataset_with_input
        if search.uses_folds:
            folds = subset.create_inner_folds(search.cv, search.random_state)
            dataset = dataset.replace_batch(folds=folds)
        return PenaltySearch(dataset, search, metric, executor).run()


type Refitter = FixedPenalty | TunedPenalty


def create_refitter(search: SearchSpec, default_seed: int) -> Refitter:
    """Return what an estimator with this `search` does on a subset, always with solver="auto".

    All refits share one seed, and a generator in `search.random_state` is not advanced.
    """
    if search.select is None:
        assert not isinstance(search.alphas, int)
        return FixedPenalty(float(search.alphas[0]), search.l1_ratios[0])
    if search.random_state is None:
        return TunedPenalty(replace(search, random_state=default_seed))
    return TunedPenalty(replace(search, random_state=resolve_seed(deepcopy(search.random_state))))


def run_job[T](
    dataset: InMemoryDataset,
    job: Callable[[Executor], T],
    solution_count: int,
    n_jobs: object,
    progress: object,
) -> T:
    """Validate `n_jobs` and `progress`, and run `job` on an executor for `dataset`."""
    show_progress = None if progress is None else validate_bool(progress, "progress")
    return dataset.run(job, solution_count, validate_n_jobs(n_jobs), show_progress)


def _list_index_pairs(folds: Folds) -> list[tuple[IndexArray, IndexArray]]:
    return [
        (np.flatnonzero(folds.get_training_counts(fold)), folds.get_held_out_rows(fold))
        for fold in range(folds.count)
    ]
