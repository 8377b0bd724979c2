"""The solvers that run the Newton kernel, with their warm starts and continuation points."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.linalg

from riata.solvers import linalg
from riata.solvers.design_matrix import GramDesign
from riata.solvers.problem import FeaturePenalty, Problem, ProblemData
from riata.solvers.problem_builder import DesignMatrixProblemBuilder, solve_per_target
from riata.solvers.proximal_newton import LONG_PATH_SIZE, NewtonDriver, create_in_memory_driver
from riata.solvers.ridge import DualRidge, compute_l2_weights
from riata.solvers.solution import (
    PathRequest,
    PathSolution,
    Solver,
    compute_max_predictor_change,
    require_coefficient_memory,
)
from riata.solvers.streaming_newton import StreamingNewtonDriver
from riata.solvers.streaming_problem import StreamingProblem
from riata.solvers.workspace import create_path_points
from riata.utils.arrays import get_dense_rows
from riata.utils.parallel import Executor
from riata.utils.typing import BoolArray, FloatArray, IndexArray, RecordArray

CONTINUATION_RATIO = 0.5  # a larger decrease of alpha is divided into steps
CONTINUATION_TOL = 1e-2
MAX_CONTINUATION_POINTS = 40  # between two alphas
MIN_CONTINUATION_FEATURE_COUNT = 65
UNPENALIZED_TOL = 1e-8
SEPARATION_PROBE_TOL = 1e-5
MAX_REFINED_SIZE = 100_000  # elements of X, up to which least squares is iteratively refined


def create_newton_driver(
    problem: Problem, points: RecordArray, warm_starts: FloatArray | None = None
) -> NewtonDriver | StreamingNewtonDriver:
    """Return the in-memory or the streaming driver. They have the same interface."""
    if isinstance(problem, StreamingProblem):
        return StreamingNewtonDriver(problem, points, warm_starts)
    return create_in_memory_driver(problem, points, warm_starts)


class ProximalNewtonSolver(Solver):
    """Follow the path from one alpha to the next, with warm starts and screening."""

    name = "proximal_newton"

    def supports(self, problem: Problem, request: PathRequest) -> bool:
        return True

    def solve(self, problem: Problem, request: PathRequest, executor: Executor) -> PathSolution:
        alphas = request.alphas
        l1, l2 = problem.compute_penalty_weights(request.l1_ratio)
        if l1 == 0:
            coefficient_count = int(problem.is_included.sum()) * problem.n_outputs
            require_coefficient_memory(len(alphas), coefficient_count)
        path_alphas = alphas
        requested_indices: IndexArray = np.arange(len(alphas))
        is_wide = problem.feature_count >= MIN_CONTINUATION_FEATURE_COUNT
        if l1 > 0 and is_wide and not problem.is_streaming:
            if request.warm_start is not None:
                first_alpha = request.warm_start.alphas[-1]
            elif len(alphas) < LONG_PATH_SIZE:
                first_alpha = compute_max_l1_weight(problem, executor) / l1
            else:  # a long path is likely to start near the null model
                first_alpha = alphas[0]
            path_alphas, requested_indices = _insert_continuation_points(first_alpha, alphas)

        points = create_path_points(path_alphas * l1, path_alphas * l2, CONTINUATION_TOL)
        points["tol"][requested_indices] = problem.tol
        warm_starts = self._compute_warm_starts(problem, request, executor)
        solution = create_newton_driver(problem, points, warm_starts).solve(executor, len(alphas))
        if len(path_alphas) > len(alphas):
            solution = solution.take(requested_indices)
        return PathSolution.from_standardized(problem, alphas, solution, self.name)

    def _compute_warm_starts(
        self, problem: Problem, request: PathRequest, executor: Executor
    ) -> FloatArray | None:
        return None if request.warm_start is None else request.warm_start.to_warm_starts(problem)


class RidgeNewtonSolver(ProximalNewtonSolver):
    """Start each alpha of an L2 penalty from a direct solution, which the kernel then verifies."""

    name = "ridge_newton"

    def supports(self, problem: Problem, request: PathRequest) -> bool:
        if request.l1_ratio != 0:
            return False
        return has_ridge_warm_starts(problem, compute_l2_weights(problem, request.alphas))

    def _compute_warm_starts(
        self, problem: Problem, request: PathRequest, executor: Executor
    ) -> FloatArray:
        l2_weights = compute_l2_weights(problem, request.alphas)
        return compute_ridge_warm_starts(problem, l2_weights, problem.tol, executor)


class UnpenalizedSolver(Solver):
    """Fit all features at an alpha of 0, or only the unpenalized ones at an infinite alpha."""

    name = "unpenalized"

    def supports(self, problem: Problem, request: PathRequest) -> bool:
        return bool(request.alphas[0] == 0 or request.alphas[-1] == np.inf)

    def solve(self, problem: Problem, request: PathRequest, executor: Executor) -> PathSolution:
        solution = solve_unpenalized(problem, request.alphas[0], executor)
        executor.advance_progress(len(request.alphas))
        return solution.take(np.zeros(len(request.alphas), np.intp))


def solve_unpenalized(problem: Problem, alpha: float, executor: Executor) -> PathSolution:
    """Return the solution at an `alpha` of 0 or inf, and detect separation.

    If the optimum is at infinity, the predictor keeps changing as the tolerance tightens. A first
    path point with a looser tolerance reveals that.
    """
    family = problem.family
    name = UnpenalizedSolver.name
    if family.has_multiple_targets:
        solve = partial(solve_unpenalized, alpha=alpha, executor=executor)
        return solve_per_target(problem, solve, executor, name)
    is_unconstrained = alpha == 0 and not problem.penalty.is_bounded and problem.is_included.any()
    warm_start = None
    if is_unconstrained and family.is_least_squares:
        warm_start = _solve_refined_least_squares(problem, executor)
    tol = min(problem.spec.tol * problem.min_standardized_std, UNPENALIZED_TOL)
    alphas = np.full(2, alpha)
    points = create_path_points(alphas, 0.0, np.array([SEPARATION_PROBE_TOL, tol]))
    driver = create_newton_driver(problem, points, warm_start)
    standardized = driver.solve(executor)
    iterations = standardized.iterations.sum()
    standardized = standardized._replace(iterations=np.full(2, iterations))
    both = PathSolution.from_standardized(problem, alphas, standardized, name)
    solution = both.take(np.array([1]))
    if family.is_least_squares:
        return solution

    is_separated = False
    if family.may_diverge:
        [change] = compute_max_predictor_change(problem, both.take(np.array([0])), solution)
        is_separated = bool(change > 1)
    has_redundant_columns = len(standardized.support) < problem.is_included.sum()
    is_not_unique = has_redundant_columns or problem.n_outputs > 1
    if is_unconstrained and is_not_unique and isinstance(driver, NewtonDriver):
        # Restart from the minimum-norm coefficients that have the same predictor.
        predictors = driver.predictor - problem.data.offset
        warm_start = np.concatenate([_fit_predictor(problem, row, executor) for row in predictors])
        if problem.n_outputs > 1:
            warm_start = warm_start[None]
        points = create_path_points(alphas[:1], 0.0, tol)
        points["iterations"] = iterations
        standardized = create_newton_driver(problem, points, warm_start).solve(executor)
        solution = PathSolution.from_standardized(problem, alphas[:1], standardized, name)
    return replace(solution, is_separated=is_separated)


def compute_max_l1_weight(problem: Problem, executor: Executor) -> float:
    """Return the smallest L1 weight at which every penalized coefficient is 0."""
    points = create_path_points(np.array([np.inf]), 0.0, UNPENALIZED_TOL)
    driver = create_newton_driver(problem, points)
    driver.solve(executor)
    negative_gradient = driver.compute_negative_gradient()
    gradient_error = driver.gradient_error
    del driver  # frees its buffers

    columns = problem.columns
    can_enter = np.where(negative_gradient > 0, columns.upper > 0, columns.lower < 0)
    magnitudes = np.abs(negative_gradient, out=negative_gradient)
    can_enter &= ~problem.is_unpenalized & (magnitudes > 4 * gradient_error)
    critical_weights = np.zeros(magnitudes.shape)
    np.divide(magnitudes, columns.l1_scale, out=critical_weights, where=can_enter)
    max_weight = float(critical_weights.max())
    groups = problem.coefficient_groups
    if groups is None or not max_weight:
        return max_weight
    squared_norms = np.bincount(groups.ravel(), (critical_weights.ravel() / max_weight) ** 2)
    return max_weight * float(squared_norms.max() ** 0.5)


def _insert_continuation_points(
    first_alpha: float, alphas: FloatArray
) -> tuple[FloatArray, IndexArray]:
    """Subdivide each large decrease from `first_alpha` on, so that few features enter at once.

    Return all alphas to solve at, and the indices of `alphas` among them.
    """
    previous_alphas = np.minimum(np.concatenate([[first_alpha], alphas[:-1]]), first_alpha)
    if (alphas >= CONTINUATION_RATIO * previous_alphas).all():
        return alphas, np.arange(len(alphas))
    path_alphas: list[float] = []
    indices = []
    for previous, alpha in zip(previous_alphas.tolist(), alphas.tolist(), strict=True):
        if alpha < CONTINUATION_RATIO * previous:
            count = int((np.log(alpha) - np.log(previous)) / np.log(CONTINUATION_RATIO))
            count = min(count, MAX_CONTINUATION_POINTS)
            for step in range(1, count + 1):
                fraction = step / (count + 1)
                path_alphas.append(previous ** (1 - fraction) * alpha**fraction)
        indices.append(len(path_alphas))
        path_alphas.append(alpha)
    return np.array(path_alphas), np.array(indices)


def has_ridge_warm_starts(problem: Problem, l2_weights: FloatArray) -> bool:
    """Return whether direct solutions at these positive L2 weights beat the kernel alone."""
    if problem.penalty.is_bounded or not problem.is_penalized.any():
        return False
    if not isinstance(problem.design, GramDesign):
        return DualRidge.supports(problem, len(l2_weights))
    is_long_path = len(l2_weights) > linalg.MAX_CHOLESKY_SHIFT_COUNT
    return is_long_path or bool(_may_be_ill_conditioned(problem, l2_weights).any())


def compute_ridge_warm_starts(
    problem: Problem, l2_weights: FloatArray, tol: float, executor: Executor
) -> FloatArray:
    """Return a warm start for each L2 weight, if `has_ridge_warm_starts` is true."""
    if isinstance(problem.design, GramDesign):
        return _solve_on_gram(problem, problem.design.products, l2_weights, executor)
    dual = DualRidge(problem, executor)
    warm_starts = np.zeros((len(l2_weights) * problem.n_outputs, problem.feature_count + 1))
    if problem.family.is_single_target_least_squares:
        duals, unpenalized_coefs = dual.solve_partially_penalized(l2_weights)
    else:
        duals, unpenalized_coefs, intercepts = _solve_on_kernel_factor(
            dual, l2_weights, tol, executor
        )
        warm_starts[:, -1] = intercepts
    warm_starts[:, dual.unpenalized] = unpenalized_coefs
    warm_starts[:, dual.penalized] = dual.compute_primal_coefs(duals)
    if problem.n_outputs > 1:
        return warm_starts.reshape(len(l2_weights), problem.n_outputs, -1)
    return warm_starts


def _may_be_ill_conditioned(problem: Problem, l2_weights: FloatArray) -> BoolArray:
    """Return for each L2 weight whether it is too small to bound the condition number."""
    l2_scale = problem.compute_l2_scale(np.flatnonzero(problem.is_included))
    return l2_weights * l2_scale.min() ** 2 < linalg.MIN_GRAM_EIGENVALUE


def _solve_on_gram(
    problem: Problem, products: FloatArray, l2_weights: FloatArray, executor: Executor
) -> FloatArray:
    """Solve the normal equations, and use QR where they are ill-conditioned."""
    features = np.flatnonzero(problem.is_included)
    inverse_scale = problem.columns.inverse_scale[features]
    l2_scale = problem.compute_l2_scale(features)
    gram = products[np.ix_(features, features)] * inverse_scale * inverse_scale[:, None]
    rhs = products[-1, features] * inverse_scale
    warm_starts = np.zeros((len(l2_weights), problem.feature_count + 1))
    warm_starts[:, features] = linalg.solve_ridge_from_gram(gram, rhs, l2_scale, l2_weights)
    needs_qr = _may_be_ill_conditioned(problem, l2_weights)
    if needs_qr.any():
        min_eigenvalue = np.linalg.eigvalsh(gram + np.diag(l2_weights[-1] * l2_scale**2))[0]
        if min_eigenvalue < linalg.MIN_GRAM_EIGENVALUE:
            warm_starts[needs_qr, :-1] = linalg.solve_least_squares(
                problem, problem.target, l2_weights[needs_qr], executor
            )
    return warm_starts


def _solve_on_kernel_factor(
    dual: DualRidge, l2_weights: FloatArray, tol: float, executor: Executor
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the dual and unpenalized coefficients and the intercept of each alpha and output.

    If the kernel is L L', an L2 penalty on the columns of L is an equivalent problem for any
    family, and it has at most as many columns as rows.
    """
    problem = dual.problem
    rows = dual.rows
    packed, pivots, rank, _ = scipy.linalg.lapack.dpstrf(dual.kernel, lower=True)
    lower = np.tril(packed[:, :rank])
    pivots = pivots - 1
    X = np.column_stack([lower[np.argsort(pivots)], dual.unpenalized_columns])
    column_count = X.shape[1]
    penalty = FeaturePenalty.create_default(column_count)
    penalty.penalty_factor[rank:] = 0.0
    data = ProblemData(X, problem.target[rows], problem.weight[rows], problem.data.offset[rows])
    spec = replace(problem.spec, standardize=False)
    reduced = DesignMatrixProblemBuilder(data, spec, penalty, executor).full_problem
    points = create_path_points(np.zeros(len(l2_weights)), l2_weights, 0.01 * tol)
    solution = create_in_memory_driver(reduced, points).solve(executor)

    coefs = np.zeros((len(l2_weights), problem.n_outputs * column_count))
    coefs[:, solution.support] = solution.coefs
    coefs = coefs.reshape(-1, column_count) * reduced.columns.inverse_scale
    duals = np.zeros((len(coefs), len(rows)))
    duals[:, pivots[:rank]] = scipy.linalg.solve_triangular(lower[:rank].T, coefs[:, :rank].T).T
    intercepts = (solution.intercepts + reduced.target_shift).ravel()
    return duals, coefs[:, rank:], intercepts - coefs @ reduced.column_offset


def _fit_predictor(problem: Problem, predictor: FloatArray, executor: Executor) -> FloatArray:
    """Return the warm start of minimum norm that fits `predictor` by least squares."""
    intercept = float(problem.weight @ predictor) if problem.spec.fit_intercept else 0.0
    coefs = linalg.solve_least_squares(problem, predictor - intercept, np.zeros(1), executor)
    return np.column_stack([coefs, [intercept]])


def _solve_refined_least_squares(problem: Problem, executor: Executor) -> FloatArray:
    """Solve by QR. For a small X, refine the result once with extended-precision residuals."""
    data = problem.data
    warm_start = _fit_predictor(problem, problem.target, executor)
    row_count, feature_count = data.X.shape
    if row_count * feature_count > MAX_REFINED_SIZE:
        return warm_start
    centered = get_dense_rows(data.X, slice(None)).astype(np.longdouble) - problem.column_offset
    predictor = (centered * problem.columns.inverse_scale) @ warm_start[0, :-1] + warm_start[0, -1]
    residual = (data.target - (predictor + problem.target_shift)).astype(np.float64)
    residual[problem.weight == 0] = 0.0
    return warm_start + _fit_predictor(problem, residual, executor)
