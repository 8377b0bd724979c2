"""Build the `Problem` of all rows, of each fold and of each target, sharing the expensive work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse

from riata.families import GAUSSIAN
from riata.solvers.design_matrix import DenseDesignMatrix, DesignMatrix, create_design_matrix
from riata.solvers.moments import (
    ROWS_PER_GROUP,
    Moments,
    compute_group_moments,
    compute_moments,
    create_equivalent_rows,
    estimate_center,
    factor_covariance,
)
from riata.solvers.problem import FeaturePenalty, Problem, ProblemData
from riata.solvers.solution import PathSolution
from riata.spec import ModelSpec, SolverChoice
from riata.utils.arrays import is_sparse, take_rows
from riata.utils.memory import has_available_memory
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray, IndexArray, Matrix

MAX_UNSHIFTED_MEAN = 16.0  # standard deviations; a column with a larger mean is shifted
MAX_UNSHIFTED_MULTI_OUTPUT_MEAN = 2.0  # the multi-output kernels do not center columns
MIN_PRESHIFTED_ROW_COUNT = 1000
MANY_SOLUTIONS = 10  # from this count on, a large Gram matrix or a quantized copy repays its cost
MAX_SMALL_GRAM_SIZE = 500
MAX_GRAM_SIZE = 5000
GRAM_COPY_COUNT = 8  # that two threads may hold, including their factors
MAX_CACHED_FOLD_COUNT = 50
MAX_SHARED_TARGET_COUNT = 1000  # shared moments also hold the products of all pairs of targets

MIN_COMPRESSED_LEVEL_COUNT = 64
MAX_COMPRESSED_COLUMN_COUNT = 300  # excluding the indicator columns
MIN_COMPRESSED_SIZE = 30_000  # elements of X and the targets; fewer are cheaper to read again
MIN_COMPRESSION_RATIO = 4


class ProblemBuilder(ABC):
    """The problems of one data set. A fold is a weight vector that is 0 for its held-out rows."""

    def __init__(
        self, data: ProblemData, spec: ModelSpec, penalty: FeaturePenalty, executor: Executor
    ) -> None:
        self._data = data
        self._spec = spec
        self._penalty = penalty
        self._executor = executor

    @property
    @abstractmethod
    def full_problem(self) -> Problem:
        """The problem of all rows."""

    @abstractmethod
    def build_fold_problem(self, weight: FloatArray, fold: int) -> Problem:
        """Return the problem with the training weights of a fold."""

    def get_held_out_moments(self, fold: int) -> Moments | None:
        """Return the moments of a fold's held-out rows, or None if they are not cached."""
        return None


class DesignMatrixProblemBuilder(ProblemBuilder):
    """For any family. The folds share one design matrix."""

    def __init__(
        self,
        data: ProblemData,
        spec: ModelSpec,
        penalty: FeaturePenalty,
        executor: Executor,
        *,
        has_many_scans: bool = False,
    ) -> None:
        super().__init__(data, spec, penalty, executor)
        self._design, mean, variance = self._center_design(None, data)
        if has_many_scans:
            self._design.prepare_for_screening(mean, executor)
        self._full_problem = Problem.from_design(data, spec, penalty, self._design, mean, variance)

    @property
    def full_problem(self) -> Problem:
        return self._full_problem

    def build_fold_problem(self, weight: FloatArray, fold: int) -> Problem:
        data = replace(self._data, weight=weight)
        design, mean, variance = self._center_design(self._design, data)
        return Problem.from_design(data, self._spec, self._penalty, design, mean, variance)

    def _center_design(
        self, design: DesignMatrix | None, data: ProblemData
    ) -> tuple[DesignMatrix, FloatArray, FloatArray]:
        """Return `design`, or a shifted one if a mean is too large, with its column moments."""
        spec = self._spec
        max_mean = MAX_UNSHIFTED_MEAN
        if spec.family.n_outputs > 1 and (spec.family.is_classification or spec.joint):
            if design is not None:
                max_mean = MAX_UNSHIFTED_MULTI_OUTPUT_MEAN
            else:  # leave a margin for the folds, unless the shift would destroy sparsity
                max_mean = 1.0 if is_sparse(data.X) else 1e-3
        if design is None:
            design = create_design_matrix(data.X, self._estimate_shift(), self._executor)
        mean, variance = design.compute_column_moments(data.normalized_weight, self._executor)
        needs_shift = np.abs(mean) > max_mean * np.sqrt(variance)
        needs_shift &= (variance > 0) | self._penalty.bounds_exclude_zero
        if not (spec.fit_intercept and needs_shift.any()):
            return design, mean, variance
        shift = design.shift + np.where(needs_shift, mean, 0.0)
        del design  # never hold two copies of X
        design = create_design_matrix(data.X, shift, self._executor)
        return design, *design.compute_column_moments(data.normalized_weight, self._executor)

    def _estimate_shift(self) -> FloatArray:
        """Return a rough center for a tall X that is copied anyway, to avoid a second copy."""
        X = self._data.X
        weight = self._data.weight
        is_tall = len(weight) >= MIN_PRESHIFTED_ROW_COUNT
        if self._spec.fit_intercept and is_tall and DenseDesignMatrix.requires_copy(X):
            return estimate_center(X, weight, weight)[:-1]
        return np.zeros(X.shape[1])


class MomentsProblemBuilder(ProblemBuilder):
    """For tall least squares. A fold's moments are a sum or a difference of known moments."""

    def __init__(
        self,
        data: ProblemData,
        spec: ModelSpec,
        penalty: FeaturePenalty,
        executor: Executor,
        fold_indices: IndexArray | None = None,
    ) -> None:
        super().__init__(data, spec, penalty, executor)
        self._fold_moments: list[Moments] = []
        row_count, feature_count = data.X.shape
        fold_count = 0 if fold_indices is None else int(fold_indices.max()) + 1
        is_small = fold_count * feature_count**2 <= max(row_count * feature_count / 20, 30_000)
        if 0 < fold_count <= MAX_CACHED_FOLD_COUNT and is_small:
            shift = estimate_center(data.X, data.target, data.weight)
            self._fold_moments = compute_group_moments(
                data.X, data.target, data.weight, shift, executor, fold_indices, fold_count
            )
            self._moments = self._add_moments(self._fold_moments, data.weight)
        else:
            self._moments = self._compute_moments(data.weight)

    @property
    def full_problem(self) -> Problem:
        return Problem.from_moments(self._data, self._spec, self._penalty, self._moments)

    def build_fold_problem(self, weight: FloatArray, fold: int) -> Problem:
        if self._fold_moments:
            other_folds = self._fold_moments[:fold] + self._fold_moments[fold + 1 :]
            moments = self._add_moments(other_folds, weight)
        else:
            moments = self._subtract_held_out_rows(weight)
        data = replace(self._data, weight=weight)
        return Problem.from_moments(data, self._spec, self._penalty, moments)

    def get_held_out_moments(self, fold: int) -> Moments | None:
        return self._fold_moments[fold] if self._fold_moments else None

    def _compute_moments(self, weight: FloatArray) -> Moments:
        return compute_moments(self._data.X, self._data.target, weight, self._executor)

    def _add_moments(self, parts: list[Moments], weight: FloatArray) -> Moments:
        moments = sum(parts[1:], parts[0])
        return moments if moments.is_accurate(moments) else self._compute_moments(weight)

    def _subtract_held_out_rows(self, weight: FloatArray) -> Moments:
        data = self._data
        removed_weight = data.weight - weight
        rows = np.flatnonzero(removed_weight)
        if removed_weight.min() < 0 or 2 * len(rows) > len(weight):
            return self._compute_moments(weight)
        moments = self._moments
        block_row_count = max(ROWS_PER_GROUP, len(weight) // 16)
        for start in range(0, len(rows), block_row_count):
            block = rows[start : start + block_row_count]
            X = take_rows(data.X, block)
            [removed] = compute_group_moments(
                X, data.target[block], removed_weight[block], moments.shift, self._executor
            )
            sums = np.subtract(moments.sums, removed.sums, out=removed.sums)
            moments = Moments(moments.shift, sums)
        return moments if moments.is_accurate(self._moments) else self._compute_moments(weight)


def create_problem_builder(
    data: ProblemData,
    spec: ModelSpec,
    penalty: FeaturePenalty,
    executor: Executor,
    *,
    solution_count: int,
    has_l1: bool,
    fold_indices: IndexArray | None = None,
    solver: SolverChoice = "auto",
) -> ProblemBuilder:
    """Return the cheaper builder for `solution_count` solutions.

    `fold_indices` has the fold that holds out each row, if the folds partition the rows. A
    `solver` other than "auto" iterates on the rows, so it always gets a design matrix.
    """
    has_gram_solver = solver == "auto" and spec.family.is_single_target_least_squares
    if has_gram_solver and _is_gram_cheaper(data.X, solution_count, has_l1=has_l1):
        return MomentsProblemBuilder(data, spec, penalty, executor, fold_indices)
    has_many_scans = has_l1 and solution_count >= MANY_SOLUTIONS
    return DesignMatrixProblemBuilder(data, spec, penalty, executor, has_many_scans=has_many_scans)


def _is_gram_cheaper(X: Matrix, solution_count: int, *, has_l1: bool) -> bool:
    row_count, feature_count = X.shape
    is_amortized = solution_count >= MANY_SOLUTIONS or not has_l1
    max_size = MAX_GRAM_SIZE if is_amortized else MAX_SMALL_GRAM_SIZE
    if is_sparse(X):  # moments cost feature_count**2 for each row, however sparse it is
        max_size = min(max_size, int(np.sqrt(100 * max(solution_count, 20) * X.nnz / row_count)))
    if feature_count >= row_count or feature_count > max_size:
        return False
    return has_available_memory(GRAM_COPY_COUNT * 8 * feature_count**2)


def can_share_target_moments(problem: Problem) -> bool:
    """Return whether one set of moments should serve all targets of `problem`."""
    return problem.n_outputs <= MAX_SHARED_TARGET_COUNT and _is_gram_cheaper(
        problem.data.X, MANY_SOLUTIONS, has_l1=True
    )


def iter_target_problems(problem: Problem, executor: Executor) -> Iterator[Problem]:
    """Yield the single-target problem of each target."""
    spec = replace(problem.spec, family=GAUSSIAN, joint=False)
    penalty = problem.penalty
    X = problem.data.X
    shared_moments = None
    if can_share_target_moments(problem):
        shared_moments = compute_moments(X, problem.data.target, problem.data.weight, executor)
    for index, target in enumerate(problem.data.target.T):
        if original := problem.data.original:
            original = original._replace(target_shift=np.take(original.target_shift, index))
        data = replace(problem.data, target=target.copy(), original=original)
        if shared_moments is not None:
            columns = np.append(np.arange(problem.feature_count), problem.feature_count + index)
            part = Problem.from_moments(data, spec, penalty, shared_moments.select_columns(columns))
        elif _is_gram_cheaper(X, MANY_SOLUTIONS, has_l1=True):
            part = MomentsProblemBuilder(data, spec, penalty, executor).full_problem
        else:
            part = Problem.from_design(
                data, spec, penalty, problem.design, problem.design_mean, problem.feature_variance
            )
        if problem.spec.joint:  # all targets have the same penalty
            part = part.replace_penalty(problem.columns.penalty_factor)
            part = replace(part, target_scale=problem.target_scale, has_adaptive_weights=True)
        yield part


def solve_per_target(
    problem: Problem, solve: Callable[[Problem], PathSolution], executor: Executor, solver_name: str
) -> PathSolution:
    """Call `solve` on the problem of each target, and stack the solutions."""
    solutions = []
    supports = []
    null_losses = []
    for index, part in enumerate(iter_target_problems(problem, executor)):
        solutions.append(solve(part))
        supports.append(index * problem.feature_count + solutions[-1].support)
        null_losses.append(part.null_model.loss)
    explained_loss = np.array(null_losses) @ [solution.deviance_explained for solution in solutions]
    return PathSolution(
        alphas=solutions[0].alphas,
        support=np.concatenate(supports),
        coefs=np.hstack([solution.coefs for solution in solutions]),
        intercepts=np.column_stack([solution.intercepts for solution in solutions]),
        deviance_explained=explained_loss / (sum(null_losses) or 1.0),
        optimality=np.stack([solution.optimality for solution in solutions]).max(axis=0),
        iterations=np.stack([solution.iterations for solution in solutions]).max(axis=0),
        solver_name=solver_name,
    )


def should_compress_levels(row_count: int, level_count: int, other_column_count: int) -> bool:
    """Return whether `compress_levels` repays its cost."""
    return (
        level_count >= MIN_COMPRESSED_LEVEL_COUNT
        and other_column_count <= MAX_COMPRESSED_COLUMN_COUNT
        and row_count >= MIN_COMPRESSION_RATIO * (level_count + 2 * other_column_count)
    )


def compress_levels(
    data: ProblemData, level_indices: IndexArray, first_column: int, executor: Executor
) -> ProblemData:
    """Add a categorical feature to least-squares `data`, on about one equivalent row per level.

    The indicator columns of `level_indices` are inserted before `first_column`. All weighted sums
    of products are preserved, and so is the objective.
    """
    moments = compute_moments(data.X, data.target, data.weight, executor)
    level_weights = np.bincount(level_indices, data.weight).astype(np.float64)
    shifted_means = _compute_level_means(
        data, level_indices, level_weights, moments.shift, executor
    )
    shifted_means[:, moments.variance == 0] = 0.0  # a constant column stays exactly constant

    fractions = level_weights / level_weights.sum()
    centered_means = shifted_means - fractions @ shifted_means
    between_covariance = centered_means.T @ (fractions[:, None] * centered_means)
    covariance = moments.compute_products(centered=True)[:, : len(moments.shift)]
    factor = factor_covariance(covariance - between_covariance, moments)
    values, levels, weight = create_equivalent_rows(
        shifted_means + moments.shift, level_weights, factor.rows
    )

    row_count = len(values)
    indicators = scipy.sparse.csr_array((np.ones(row_count), levels, np.arange(row_count + 1)))
    blocks = [values[:, :first_column], indicators, values[:, first_column:-1]]
    X = scipy.sparse.hstack(blocks, format="csc")
    return ProblemData(X, values[:, -1].copy(), weight, np.zeros(row_count))


def compress_targets(data: ProblemData, executor: Executor) -> ProblemData:
    """Return equivalent rows for tall data with several targets, or `data` if they gain nothing."""
    row_count, feature_count = data.X.shape
    width = feature_count + data.target.shape[1]
    is_too_sparse = is_sparse(data.X) and width**2 * row_count >= 1000 * data.X.nnz
    is_tall = row_count >= 2 * MIN_COMPRESSION_RATIO * width
    is_large = row_count * width >= MIN_COMPRESSED_SIZE
    if is_too_sparse or not (is_tall and is_large and has_available_memory(64 * width**2)):
        return data
    moments = compute_moments(data.X, data.target, data.weight, executor)
    factor = factor_covariance(moments.compute_products(centered=True)[:, :width], moments)
    values, _, weight = create_equivalent_rows(
        moments.mean[None], np.array([moments.total_weight]), factor.rows
    )
    X = np.asfortranarray(values[:, :feature_count])
    return ProblemData(X, values[:, feature_count:].copy(), weight, np.zeros(len(weight)))


def _compute_level_means(
    data: ProblemData,
    level_indices: IndexArray,
    level_weights: FloatArray,
    shift: FloatArray,
    executor: Executor,
) -> FloatArray:
    """Return each level's mean of [X, y] minus `shift`."""
    X = data.X
    row_count, feature_count = X.shape
    row_fractions = data.weight / level_weights[level_indices]
    averaging_matrix = scipy.sparse.csc_array(
        (row_fractions, level_indices, np.arange(row_count + 1, dtype=np.int32))
    )

    def average_column(column: int) -> FloatArray:
        return averaging_matrix @ (X[:, column] - shift[column])

    if is_sparse(X):
        feature_means = (averaging_matrix @ X).toarray() - shift[:-1]
    else:
        columns = executor.map(average_column, range(feature_count))
        feature_means = np.reshape(columns, (feature_count, len(level_weights))).T
    return np.column_stack([feature_means, averaging_matrix @ (data.target - shift[-1])])
