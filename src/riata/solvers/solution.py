"""The solver interface: a `Solver` answers a `PathRequest` with a `PathSolution`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from riata.solvers.problem import Problem, ProblemData
from riata.spec import SolverChoice
from riata.utils.arrays import iter_product_blocks, sum_rows_by_group
from riata.utils.memory import require_memory
from riata.utils.parallel import Executor, split_range
from riata.utils.typing import FloatArray, IndexArray, Matrix

MULTI_OUTPUT_BLOCK_SIZE = 2_000_000  # elements of one block of products


@dataclass(frozen=True, eq=False)
class PathRequest:
    """The penalties to solve at, and the results that the caller needs."""

    alphas: FloatArray  # descending; may contain inf and 0
    l1_ratio: float
    warm_start: PathSolution | None = None  # the solution at one larger alpha
    held_out_rows: IndexArray | None = None  # rows of weight 0 whose residuals would suffice
    leave_one_out: bool = False  # also return leave-one-out residuals, if they have a closed form
    solver: SolverChoice = "auto"
    learning_rate: float | None = None


class KKTCheckError(ArithmeticError):
    """A direct solution failed the KKT check. `solve_path` falls back to the next solver."""


class Solver(ABC):
    """One row of the decision table `SOLVERS`. A solver holds no state."""

    name: ClassVar[str]
    convergence_advice: ClassVar[str] = ""  # for the warning if a solution exceeds `tol`

    @abstractmethod
    def supports(self, problem: Problem, request: PathRequest) -> bool:
        """Return whether to use this solver, given that no earlier row of the table does."""

    @abstractmethod
    def solve(self, problem: Problem, request: PathRequest, executor: Executor) -> PathSolution:
        """Solve at each alpha and advance the progress bar, or raise `KKTCheckError`."""


class StandardizedSolution(NamedTuple):
    """A solver's result for standardized columns. All fields but `support` have a row per alpha."""

    support: IndexArray
    coefs: FloatArray
    intercepts: FloatArray
    losses: FloatArray
    optimality: FloatArray
    iterations: IndexArray

    def take(self, indices: IndexArray) -> StandardizedSolution:
        """Return the solutions at `indices`."""
        return StandardizedSolution(
            self.support,
            self.coefs[indices],
            self.intercepts[indices],
            self.losses[indices],
            self.optimality[indices],
            self.iterations[indices],
        )


@dataclass(frozen=True, eq=False)
class PathSolution:
    """Solutions in the units of the input, with one row for each alpha.

    `coefs` has only the columns in `support`. With several outputs, feature j of output k has the
    index `k * feature_count + j`, and `intercepts` has a column for each output.

    `held_out_residuals` is the target minus the prediction, of shape (alphas, rows), or None if the
    solver has no shortcut for them. Its rows are the request's `held_out_rows`, in which case
    `coefs` is empty, or for `leave_one_out` the rows of positive weight.
    """

    alphas: FloatArray
    support: IndexArray
    coefs: FloatArray
    intercepts: FloatArray
    deviance_explained: FloatArray
    optimality: FloatArray  # the relative KKT violation
    iterations: IndexArray
    is_separated: bool = False  # unpenalized coefficients can decrease the loss without bound
    solver_name: str = ""
    held_out_residuals: FloatArray | None = None
    loss_history: FloatArray | None = None  # the objective at the start and after each iteration
    lasso_max_alpha: float = 0.0  # at and below it, the lasso replaces MCP or SCAD without optimum

    @classmethod
    def from_standardized(
        cls, problem: Problem, alphas: FloatArray, solution: StandardizedSolution, solver_name: str
    ) -> PathSolution:
        """Undo the standardization of `problem`."""
        is_softmax = problem.n_outputs > 1 and problem.family.is_classification
        if is_softmax:
            solution = _center_over_classes(problem, solution, has_penalty=bool(alphas.any()))
        columns = problem.columns
        features = solution.support % problem.feature_count
        coefs = solution.coefs * columns.inverse_scale[features]
        if problem.penalty.is_bounded:  # a coefficient at its bound equals that bound exactly
            lower = problem.penalty.lower[features]
            upper = problem.penalty.upper[features]
            coefs = np.where(solution.coefs <= columns.lower[features], lower, coefs)
            coefs = np.where(solution.coefs >= columns.upper[features], upper, coefs)
            coefs = coefs.clip(lower, upper)
        intercepts = solution.intercepts + _get_intercept_shifts(problem, solution.support, coefs)
        if is_softmax:
            intercepts -= intercepts.mean(axis=1, keepdims=True)
        if null_loss := problem.null_model.loss:
            deviance_explained = 1 - np.maximum(solution.losses, 0) / null_loss
            deviance_explained[np.abs(deviance_explained) < 1e-14] = 0.0
        else:
            deviance_explained = np.zeros(len(alphas))
        return cls(
            alphas,
            solution.support,
            coefs,
            intercepts,
            deviance_explained,
            solution.optimality.copy(),
            solution.iterations.copy(),
            solver_name=solver_name,
        )

    def to_warm_starts(self, problem: Problem) -> FloatArray:
        """Return the standardized coefficients of each alpha and output, then the intercept."""
        require_coefficient_memory(len(self.alphas), problem.feature_count * problem.n_outputs)
        inverse_scale = problem.columns.inverse_scale
        coefs = self.to_dense(problem.feature_count) / np.where(inverse_scale > 0, inverse_scale, 1)
        intercepts = self.intercepts - _get_intercept_shifts(problem, self.support, self.coefs)
        return np.concatenate([coefs, intercepts[..., None]], axis=-1)

    def to_dense(self, feature_count: int) -> FloatArray:
        """Return all coefficients, of shape (alphas, features) or (alphas, outputs, features)."""
        coefs = np.zeros((*self.intercepts.shape, feature_count))
        flattened = coefs.reshape(len(coefs), self.intercepts[:1].size * feature_count)
        flattened[:, self.support] = self.coefs
        return coefs

    def take(self, indices: IndexArray) -> PathSolution:
        """Return the solutions at `indices`."""
        residuals = self.held_out_residuals
        return PathSolution(
            self.alphas[indices],
            self.support,
            self.coefs[indices],
            self.intercepts[indices],
            self.deviance_explained[indices],
            self.optimality[indices],
            self.iterations[indices],
            self.is_separated,
            self.solver_name,
            None if residuals is None else residuals[indices],
            self.loss_history,
            self.lasso_max_alpha,
        )

    def concatenate(self, other: PathSolution) -> PathSolution:
        """Return these solutions followed by `other`, without residuals or a loss history."""
        count = len(self.alphas)
        support = np.union1d(self.support, other.support)
        coefs = np.zeros((count + len(other.alphas), len(support)))
        coefs[:count, support.searchsorted(self.support)] = self.coefs
        coefs[count:, support.searchsorted(other.support)] = other.coefs
        return PathSolution(
            np.concatenate([self.alphas, other.alphas]),
            support,
            coefs,
            np.concatenate([self.intercepts, other.intercepts]),
            np.concatenate([self.deviance_explained, other.deviance_explained]),
            np.concatenate([self.optimality, other.optimality]),
            np.concatenate([self.iterations, other.iterations]),
            self.is_separated or other.is_separated,
            self.solver_name,
            lasso_max_alpha=max(self.lasso_max_alpha, other.lasso_max_alpha),
        )

    def get_least_optimal(self) -> PathSolution:
        """Return the solution with the largest KKT violation, without its coefficients."""
        index = int(self.optimality.argmax())
        row = slice(index, index + 1)
        return PathSolution(
            self.alphas[row],
            np.empty(0, np.intp),
            np.empty((1, 0)),
            self.intercepts[row].copy(),
            self.deviance_explained[row],
            self.optimality[row],
            self.iterations[row],
            self.is_separated,
            self.solver_name,
        )

    def get_target(self, target_index: int, feature_count: int) -> PathSolution:
        """Return the coefficients and intercepts of one target."""
        is_selected = self.support // feature_count == target_index
        return replace(
            self,
            support=self.support[is_selected] % feature_count,
            coefs=self.coefs[:, is_selected],
            intercepts=self.intercepts[:, target_index],
        )

    def count_nonzero_features(self, feature_count: int) -> IndexArray:
        """Return for each alpha the number of features with a nonzero coefficient in any output."""
        is_nonzero = self.coefs != 0
        if self.intercepts.ndim > 1 and len(self.support):
            features = self.support % feature_count
            return np.array([np.count_nonzero(np.bincount(features, row)) for row in is_nonzero])
        return np.asarray(np.count_nonzero(is_nonzero, axis=1))

    def iter_products(self, X: Matrix, rows: IndexArray) -> Iterator[tuple[IndexArray, FloatArray]]:
        """Yield each block of `rows`, and the coefficients times those rows, on the last axis."""
        if self.intercepts.ndim == 1:
            yield from iter_product_blocks(X, rows, self.support, self.coefs)
            return
        outputs, features = np.divmod(self.support, X.shape[1])
        block_count = 1 + len(rows) * self.intercepts.size // MULTI_OUTPUT_BLOCK_SIZE
        for block in split_range(len(rows), block_count):
            block_rows = rows[block]
            products = np.empty((*self.intercepts.shape, len(block_rows)))
            for output in range(products.shape[1]):
                is_selected = outputs == output
                coefs = self.coefs[:, is_selected]
                parts = iter_product_blocks(X, block_rows, features[is_selected], coefs)
                np.concatenate([values for _, values in parts], axis=1, out=products[:, output])
            yield block_rows, products


def require_coefficient_memory(alpha_count: int, coefficient_count: int) -> None:
    """Raise `MemoryLimitError` if the coefficients of a path cannot be stored."""
    require_memory(
        24 * alpha_count * coefficient_count,
        f"{coefficient_count:,} coefficients at each of {alpha_count:,} penalties",
        "Use fewer alphas, or a higher l1_ratio.",
    )


def compute_max_predictor_change(
    problem: Problem, before: PathSolution, after: PathSolution
) -> FloatArray:
    """Return for each alpha the largest change in the linear predictor of a training row."""
    both = before.concatenate(after)
    count = len(before.alphas)
    difference = replace(
        before,
        support=both.support,
        coefs=both.coefs[count:] - both.coefs[:count],
        intercepts=after.intercepts - before.intercepts,
    )
    return problem.map_reduce(partial(_compute_max_predictor, difference), np.maximum)


def _compute_max_predictor(solution: PathSolution, data: ProblemData) -> FloatArray:
    """Return the largest absolute predictor, or for several classes the largest range."""
    maxima = np.zeros(len(solution.alphas))
    for _, products in solution.iter_products(data.X, np.flatnonzero(data.weight)):
        predictors = products + solution.intercepts[..., None]
        magnitudes = np.ptp(predictors, axis=1) if predictors.ndim > 2 else np.abs(predictors)
        maxima = np.maximum(maxima, magnitudes.max(axis=1))
    return maxima


def _get_intercept_shifts(problem: Problem, support: IndexArray, coefs: FloatArray) -> FloatArray:
    """Return the intercepts in input units minus those for the centered columns and target."""
    column_offset = problem.column_offset
    target_shift = problem.target_shift
    if original := problem.data.original:
        column_offset = column_offset + original.feature_shift
        target_shift = target_shift + original.target_shift
    if problem.n_outputs == 1:
        return np.asarray(target_shift - coefs @ column_offset[support])
    outputs, features = np.divmod(support, len(column_offset))
    sums = sum_rows_by_group(outputs, coefs * column_offset[features], problem.n_outputs)
    return np.asarray(target_shift - sums)


def _center_over_classes(
    problem: Problem, solution: StandardizedSolution, *, has_penalty: bool
) -> StandardizedSolution:
    """Make each unpenalized feature's coefficients sum to 0. Softmax ignores their mean."""
    penalty = problem.penalty
    is_unpenalized = problem.is_unpenalized if has_penalty else problem.is_included
    is_unbounded = (penalty.lower == -np.inf) & (penalty.upper == np.inf)
    features = np.flatnonzero(is_unpenalized & is_unbounded)
    if not len(features):
        return solution
    indices = np.arange(problem.n_outputs)[:, None] * problem.feature_count + features
    support = np.union1d(solution.support, indices)
    coefs = np.zeros((len(solution.coefs), len(support)))
    coefs[:, support.searchsorted(solution.support)] = solution.coefs
    positions = support.searchsorted(indices)
    coefs[:, positions] -= coefs[:, positions].mean(axis=1, keepdims=True)
    return solution._replace(support=support, coefs=coefs)
