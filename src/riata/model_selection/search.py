"""The search over folds, `l1_ratio` and alpha, which extends a grid until it has the optimum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple, cast

import numpy as np

from riata.data.dataset import Dataset, FoldProblem
from riata.data.in_memory import InMemoryDataset
from riata.metrics import get_deviance_metric
from riata.metrics.accumulators import Deviance, Metric
from riata.model_selection.criteria import compute_criterion
from riata.model_selection.scoring import compute_training_deviance, create_fold_pool, score_fold
from riata.models.path import CVPath, Path, TrainingStatistics, find_best_index
from riata.solvers import solve_path, supports_leave_one_out
from riata.solvers.penalties import (
    RELAXATION_WEIGHTS,
    blend_solutions,
    compute_alpha_grid,
    refit_unpenalized,
)
from riata.solvers.solution import PathRequest, PathSolution
from riata.spec import SearchSpec
from riata.utils.exceptions import InvalidParameterError
from riata.utils.memory import require_memory
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray, IndexArray

MAX_DECADES_UP = 4
MAX_DECADES_DOWN = 8
# A grid stops growing downward when a decade gains less than both of these.
MIN_RELATIVE_SCORE_GAIN = 1e-3
MIN_DEVIANCE_EXPLAINED_GAIN = 1e-4
NULL_MODEL_TOLERANCE = 1e-9  # on the deviance explained


class FoldScores(NamedTuple):
    """What is kept of a fold's solutions, so that not all folds' coefficients are held at once."""

    values: FloatArray  # the scores or, if the folds are pooled, the held-out linear predictors
    deviances: FloatArray | None  # on the held-out rows, to break ties in the scores
    deviance_explained: FloatArray


@dataclass(frozen=True)
class PathSegment:
    """The results at some descending alphas, which are the last axis of each array."""

    solution: PathSolution  # on all rows
    fold_losses: FloatArray  # (folds, alphas); lower is better
    fold_deviance_explained: FloatArray  # on each fold's training rows
    fold_deviances: FloatArray | None = None  # see `CVPath` for these two
    pooled_standard_error: FloatArray | None = None

    def concatenate(self, lower: PathSegment) -> PathSegment:
        """Return these results followed by those at the `lower` alphas."""
        return PathSegment(
            self.solution.concatenate(lower.solution),
            np.hstack([self.fold_losses, lower.fold_losses]),
            np.hstack([self.fold_deviance_explained, lower.fold_deviance_explained]),
            _concatenate_optional(self.fold_deviances, lower.fold_deviances),
            _concatenate_optional(self.pooled_standard_error, lower.pooled_standard_error),
        )

    def take(self, indices: IndexArray) -> PathSegment:
        """Return the results at the alphas with these `indices`."""
        return PathSegment(
            self.solution.take(indices),
            self.fold_losses[:, indices],
            self.fold_deviance_explained[:, indices],
            None if self.fold_deviances is None else self.fold_deviances[:, indices],
            None if self.pooled_standard_error is None else self.pooled_standard_error[indices],
        )


class ValidationCurve:
    """The results for one `l1_ratio` and blend. It is complete when no alphas are pending."""

    segment: PathSegment

    def __init__(
        self, l1_ratio: float, blend: float, alphas: FloatArray, *, is_extensible: bool
    ) -> None:
        self.l1_ratio = l1_ratio
        self.blend = blend
        self.pending_alphas = alphas
        self.is_extending_down = False  # whether the pending alphas follow the smallest so far
        self._is_extensible = is_extensible and len(alphas) > 1
        self._decades_up = 0
        self._decades_down = 0
        if self._is_extensible:
            ratio = alphas[0] / alphas[1]
            self._decade_factors = ratio ** np.arange(1.0, np.ceil(1 / np.log10(ratio) - 1e-9) + 1)

    def add_segment(self, segment: PathSegment) -> None:
        """Add the results at the pending alphas. If the best is at an edge, add a decade there."""
        if self.is_extending_down:
            self.segment = self.segment.concatenate(segment)
        elif self._decades_up:
            self._prepend_segment(segment)
        else:
            self.segment = segment
        self.pending_alphas = np.empty(0)
        self.is_extending_down = False
        if not self._is_extensible:
            return
        alphas = self.segment.solution.alphas
        best = find_best_index(alphas, self.segment.fold_losses, self.segment.fold_deviances)
        if best == 0 and self._decades_up < MAX_DECADES_UP:
            self.pending_alphas = alphas[0] * self._decade_factors[::-1]
            self._decades_up += 1
        elif best == len(alphas) - 1 and self._should_extend_down():
            self.pending_alphas = alphas[-1] / self._decade_factors
            self.is_extending_down = True
            self._decades_down += 1

    def _prepend_segment(self, segment: PathSegment) -> None:
        """Prepend larger alphas, up to the first at which every fold has the null model."""
        combined = segment.concatenate(self.segment)
        explained = combined.fold_deviance_explained[:, : len(segment.solution.alphas) + 1]
        is_null = (np.abs(explained - explained[:, :1]) <= NULL_MODEL_TOLERANCE).all(axis=0)
        start = int(np.cumprod(is_null).sum()) - 1
        self.segment = combined.take(np.arange(start, len(combined.solution.alphas)))
        if start > 0:
            self._decades_up = MAX_DECADES_UP

    def _should_extend_down(self) -> bool:
        mean_losses = self.segment.fold_losses.mean(axis=0)
        explained = self.segment.solution.deviance_explained
        decade_start = max(len(mean_losses) - 1 - len(self._decade_factors), 0)
        score_gain = mean_losses[decade_start] - mean_losses[-1]
        return self._decades_down < MAX_DECADES_DOWN and bool(
            score_gain > MIN_RELATIVE_SCORE_GAIN * abs(mean_losses[-1])
            or explained[-1] - explained[decade_start] > MIN_DEVIANCE_EXPLAINED_GAIN
        )


class PenaltySearch:
    """One run of a search. A dataset without folds is scored by `search.select`'s criterion.

    Searches may share `executor`. Its planned work must include `search.count_solutions`.
    """

    def __init__(
        self, dataset: Dataset, search: SearchSpec, metric: Metric, executor: Executor
    ) -> None:
        self.least_optimal_solutions: list[PathSolution] = []  # one for each solver call
        self._search = search
        self._metric = metric
        self._sign = -1.0 if metric.higher_is_better else 1.0
        self._executor = executor
        self._problems = dataset.build_problems(search, executor)
        self._pool = create_fold_pool(metric, dataset, self._problems.folds)
        if self._pool is not None:
            row_count = sum(map(len, self._pool.fold_rows))
            curve_count = len(RELAXATION_WEIGHTS) if search.relax else 1
            value_count = row_count * search.count_solutions() * dataset.spec.family.n_outputs
            require_memory(
                8 * (curve_count + 2) * value_count,
                f"The pooled predictions of {row_count:,} held-out rows",
                "Use fewer alphas, or folds that each hold out several rows of every class.",
            )
        self._unclaimed_work = search.count_solutions(dataset.fold_count)
        self._warm_starts: dict[tuple[int | None, float], PathSolution] = {}  # by fold, l1_ratio

    def run(self) -> list[CVPath]:
        """Return the curve of each `l1_ratio` and blend."""
        training, curves = self._create_curves(self._problems.get_problem())
        while incomplete := [curve for curve in curves if len(curve.pending_alphas)]:
            self._solve_pending_alphas(incomplete)
        return [self._create_result(training, curve) for curve in curves]

    def _create_curves(self, fit: FoldProblem) -> tuple[TrainingStatistics, list[ValidationCurve]]:
        search = self._search
        if isinstance(search.alphas, int):
            compute_grid = partial(
                compute_alpha_grid, fit.problem, count=search.alphas, executor=self._executor
            )
            grids = self._problems.map_penalties(compute_grid, search.l1_ratios)
        else:
            grids = [-np.sort(-search.alphas)] * len(search.l1_ratios)
        curves = [
            ValidationCurve(l1_ratio, blend, grid, is_extensible=isinstance(search.alphas, int))
            for l1_ratio, grid in zip(search.l1_ratios, grids, strict=True)
            for blend in (RELAXATION_WEIGHTS if search.relax else [1.0])
        ]
        return TrainingStatistics.from_problem(fit.dataset, fit.problem), curves

    def _create_result(self, training: TrainingStatistics, curve: ValidationCurve) -> CVPath:
        segment = curve.segment
        if not isinstance(self._search.alphas, int):  # restore the user's order
            segment = segment.take(np.argsort(np.argsort(-self._search.alphas, kind="stable")))
        return CVPath(
            Path(training, curve.l1_ratio, segment.solution),
            self._sign * segment.fold_losses,
            self._metric.higher_is_better,
            self._search.select or "min",
            curve.blend,
            fold_deviances=segment.fold_deviances,
            pooled_standard_error=segment.pooled_standard_error,
        )

    def _solve_pending_alphas(self, curves: list[ValidationCurve]) -> None:
        has_closed_form = self._has_closed_form_leave_one_out(curves)
        folds = [] if has_closed_form else self._problems.folds
        alpha_count = sum({curve.l1_ratio: len(curve.pending_alphas) for curve in curves}.values())
        self._executor.add_planned_work(alpha_count * (len(folds) + 1) - self._unclaimed_work)
        self._unclaimed_work = 0
        fit_fold = partial(self._fit_fold, curves, leave_one_out=has_closed_form)
        full_segments, *fold_scores = self._problems.map_folds(fit_fold, [None, *folds])
        for curve, segment, *by_fold in zip(curves, full_segments, *fold_scores, strict=True):
            assert isinstance(segment, PathSegment)
            if by_fold:
                segment = self._combine_folds(segment.solution, cast(list[FoldScores], by_fold))
            curve.add_segment(segment)

    def _combine_folds(self, solution: PathSolution, by_fold: list[FoldScores]) -> PathSegment:
        values = [fold.values for fold in by_fold]
        standard_errors = None
        if self._pool is not None:
            scores, standard_errors = self._pool.score_predictors(
                self._metric, values, self._executor
            )
            _validate_scores(scores, "all folds together")
            values = [scores]
        deviances = [fold.deviances for fold in by_fold if fold.deviances is not None]
        return PathSegment(
            solution,
            self._sign * np.array(values),
            np.array([fold.deviance_explained for fold in by_fold]),
            np.array(deviances) if deviances else None,
            standard_errors,
        )

    def _has_closed_form_leave_one_out(self, curves: list[ValidationCurve]) -> bool:
        if not (self._problems.is_leave_one_out and self._accepts_residuals):
            return False
        problem = self._problems.get_problem().problem
        return all(
            supports_leave_one_out(
                problem, PathRequest(curve.pending_alphas, curve.l1_ratio, leave_one_out=True)
            )
            for curve in curves
        )

    @property
    def _accepts_residuals(self) -> bool:
        """Whether held-out residuals can replace a fold's coefficients."""
        return isinstance(self._metric, Deviance) and not self._search.relax

    def _fit_fold(
        self, curves: list[ValidationCurve], fold: int | None, *, leave_one_out: bool
    ) -> list[PathSegment | FoldScores]:
        """Return the scores of each curve or, for the fit on all rows, its segment."""
        fit = self._problems.get_problem(fold)

        def fit_blends(blends: Sequence[ValidationCurve]) -> list[PathSegment | FoldScores]:
            penalized = refitted = self._solve(fit, fold, blends[0], leave_one_out=leave_one_out)
            if blends[-1].blend < 1:
                refitted = refit_unpenalized(fit.problem, penalized, self._executor)
                self.least_optimal_solutions.append(refitted.get_least_optimal())

            def score_blend(curve: ValidationCurve) -> PathSegment | FoldScores:
                solution = blend_solutions(penalized, refitted, curve.blend)
                if fold is None:
                    return self._score_full_fit(fit, solution, curve)
                return self._score_fold_fit(fit, solution, fold)

            return self._problems.map_penalties(score_blend, blends)

        # The blends of one l1_ratio share their solver calls.
        groups = groupby(curves, lambda curve: (curve.l1_ratio, curve.pending_alphas.tobytes()))
        segments = self._problems.map_penalties(fit_blends, [list(group) for _, group in groups])
        return list(chain.from_iterable(segments))

    def _solve(
        self, fit: FoldProblem, fold: int | None, curve: ValidationCurve, *, leave_one_out: bool
    ) -> PathSolution:
        key = fold, curve.l1_ratio
        held_out_rows = None
        if fit.batch is not None and fit.held_out_moments is None and self._accepts_residuals:
            held_out_rows = fit.batch.get_held_out_rows() if curve.l1_ratio == 0 else None
        request = PathRequest(
            curve.pending_alphas,
            curve.l1_ratio,
            warm_start=self._warm_starts.get(key) if curve.is_extending_down else None,
            held_out_rows=held_out_rows,
            leave_one_out=leave_one_out,
        )
        solution = solve_path(fit.problem, request, self._executor)
        has_coefficients = held_out_rows is None or solution.held_out_residuals is None
        if has_coefficients and (curve.is_extending_down or key not in self._warm_starts):
            self._warm_starts[key] = solution.take(np.array([-1]))
        self.least_optimal_solutions.append(solution.get_least_optimal())
        return solution

    def _score_fold_fit(self, fit: FoldProblem, solution: PathSolution, fold: int) -> FoldScores:
        if self._pool is None:
            values = score_fold(self._metric, fit, solution, self._executor)
            _validate_scores(values, f"fold {fold}")
        else:
            assert isinstance(fit.dataset, InMemoryDataset)
            batch = fit.dataset.batch
            values = batch.compute_linear_predictors(batch.get_held_out_rows(), solution)
        deviances = None
        if self._metric.may_tie or self._pool is not None:
            metric = get_deviance_metric(fit.problem.family)
            deviances = score_fold(metric, fit, solution, self._executor)
        return FoldScores(values, deviances, solution.deviance_explained)

    def _score_full_fit(
        self, fit: FoldProblem, solution: PathSolution, curve: ValidationCurve
    ) -> PathSegment:
        """Return the fit on all rows, with its losses if they need no fits of folds."""
        if 0 < curve.blend < 1:
            solution = self._recompute_deviance_explained(fit, solution)
        losses = np.empty((0, len(solution.alphas)))
        if solution.held_out_residuals is not None:
            losses = Deviance().evaluate_residuals(solution.held_out_residuals.T, weight=None)
            solution = replace(solution, held_out_residuals=None)
        elif not self._search.uses_folds and (criterion := self._search.select):
            values = compute_criterion(criterion, fit, solution, curve.l1_ratio, self._executor)
            losses = values[None]
        return PathSegment(solution, losses, solution.deviance_explained[None])

    def _recompute_deviance_explained(
        self, fit: FoldProblem, solution: PathSolution
    ) -> PathSolution:
        """Correct a blend's deviance, which is interpolated exactly only for least squares."""
        problem = fit.problem
        null_loss = problem.null_model.loss
        is_exact = problem.family.is_single_target_least_squares and not problem.penalty.is_bounded
        if is_exact or not null_loss:
            return solution
        deviance = compute_training_deviance(fit.dataset, solution, self._executor)
        return replace(solution, deviance_explained=1 - deviance / (2 * null_loss))


def _validate_scores(scores: FloatArray, subset_name: str) -> None:
    if np.isnan(scores).any():
        raise InvalidParameterError(
            f"The score of {subset_name} is NaN: scoring is undefined on the held-out rows. Use "
            "fewer folds or another scoring.",
            "scoring",
        )


def _concatenate_optional(left: FloatArray | None, right: FloatArray | None) -> FloatArray | None:
    return None if left is None or right is None else np.hstack([left, right])
