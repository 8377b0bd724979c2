"""What a penalty needs beyond one Newton path: adaptive weights, a grid, MCP, SCAD, relaxation."""

from dataclasses import replace
from functools import partial

import numpy as np

from riata.solvers.newton_path import (
    SEPARATION_PROBE_TOL,
    ProximalNewtonSolver,
    compute_max_l1_weight,
    compute_ridge_warm_starts,
    create_newton_driver,
    has_ridge_warm_starts,
)
from riata.solvers.problem import Problem, ProblemData
from riata.solvers.problem_builder import iter_target_problems, solve_per_target
from riata.solvers.solution import PathRequest, PathSolution, Solver, compute_max_predictor_change
from riata.solvers.workspace import create_path_points
from riata.utils.arrays import is_sparse
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray

PILOT_L2_FRACTION = 0.01  # of the null model's Hessian, on standardized columns
PILOT_TOL = 1e-8
MAX_ADAPTIVE_WEIGHT = 1e8  # for a coefficient of 0 in the pilot fit

TALL_MIN_ALPHA_RATIO = 1e-4  # the last alpha of an automatic grid, divided by the first
WIDE_MIN_ALPHA_RATIO = 1e-2
RIDGE_MIN_ALPHA_RATIO = 1e-4  # multiplies the ratios above, because an L2 term vanishes slowly
RIDGE_MAX_SHRINKAGE = 100.0  # the first alpha of ridge shrinks every direction by this factor
NEAR_RIDGE_L1_RATIO = 0.1  # a smaller l1_ratio extends the grid downward
CONTINUATION_GRID_SIZE = 100
SATURATED_DEVIANCE_EXPLAINED = 0.9999  # above it, a fit separates the rows

RELAXATION_WEIGHTS = (1.0, 0.75, 0.5, 0.25, 0.0)  # of the penalized solution in a blend
DIVERGENCE_THRESHOLD = 100.0  # a change in a predictor beyond which rounding hides further change


def apply_adaptive_weights(problem: Problem, executor: Executor) -> Problem:
    """Divide each penalty factor by the size of a pilot ridge coefficient, for the adaptive lasso.

    Return `problem` itself if it needs no weights or has them. Independent targets get theirs when
    they are solved.
    """
    is_pending = problem.spec.reweight == "adaptive" and not problem.has_adaptive_weights
    if not is_pending or problem.has_independent_targets():
        return problem
    if problem.family.has_multiple_targets:
        pilot = solve_per_target(problem, partial(_fit_pilot, executor=executor), executor, "pilot")
    else:
        pilot = _fit_pilot(problem, executor)
    columns = problem.columns
    coefs = pilot.to_dense(problem.feature_count).reshape(-1, problem.feature_count)
    inverse_scale = np.where(problem.is_penalized, columns.inverse_scale, np.inf)
    magnitudes = np.abs(coefs * columns.penalty_scale / inverse_scale)
    squares = ((magnitudes / (magnitudes.max() or 1.0)) ** 2).sum(axis=0)
    if (groups := problem.penalty.groups) is not None:
        squares = np.bincount(groups, squares)[groups] / problem.penalty.group_sizes
    if squares.any():
        weights = 1 / np.sqrt(np.maximum(squares / squares.max(), MAX_ADAPTIVE_WEIGHT**-2))
        problem = problem.replace_penalty(columns.penalty_factor * weights)
    return replace(problem, has_adaptive_weights=True)


def _fit_pilot(problem: Problem, executor: Executor) -> PathSolution:
    """Fit ridge with the same weight on every penalized, standardized coefficient."""
    ones = np.ones(problem.feature_count)
    problem = problem.replace_penalty(np.where(problem.is_unpenalized, 0.0, ones), ones)
    l2_weights = np.array([PILOT_L2_FRACTION * problem.null_model.hessian_sum])
    warm_starts = None
    if has_ridge_warm_starts(problem, l2_weights):
        warm_starts = compute_ridge_warm_starts(problem, l2_weights, PILOT_TOL, executor)
    points = create_path_points(np.zeros(1), l2_weights, PILOT_TOL)
    solution = create_newton_driver(problem, points, warm_starts).solve(executor)
    return PathSolution.from_standardized(problem, l2_weights, solution, "pilot")


def compute_alpha_grid(
    problem: Problem, l1_ratio: float, count: int, executor: Executor
) -> FloatArray:
    """Return `count` alphas in geometric progression, descending from the null model."""
    problem = apply_adaptive_weights(problem, executor)
    l1, l2 = problem.compute_penalty_weights(l1_ratio)
    min_ratio = TALL_MIN_ALPHA_RATIO if _is_tall(problem.data) else WIDE_MIN_ALPHA_RATIO
    max_alpha = float(compute_max_alphas(problem, l1_ratio, executor).max()) if l1 > 0 else 0.0
    min_alpha = max_alpha * min_ratio

    penalized = np.flatnonzero(problem.is_penalized)
    if l1_ratio < NEAR_RIDGE_L1_RATIO and len(penalized):
        # The L2 term dominates once it exceeds the trace of the Hessian.
        l2_diagonal = l2 * problem.compute_l2_scale(penalized) ** 2
        trace_terms = RIDGE_MAX_SHRINKAGE * problem.null_model.hessian_sum / l2_diagonal
        ridge_min_alpha = len(penalized) * trace_terms.min() * min_ratio * RIDGE_MIN_ALPHA_RATIO
        if l1 == 0:
            max_alpha = trace_terms.sum()
            min_alpha = ridge_min_alpha
        else:
            extended_min_alpha = max(min_alpha * l1_ratio / NEAR_RIDGE_L1_RATIO, ridge_min_alpha)
            min_alpha = min(min_alpha, extended_min_alpha)
    if not max_alpha > 0:  # every alpha gives the null model
        return np.geomspace(1.0, min_ratio, count)
    return np.geomspace(max_alpha, min_alpha, count)


def compute_max_alphas(problem: Problem, l1_ratio: float, executor: Executor) -> FloatArray:
    """Return the smallest alpha that selects no feature: one, or one per independent target."""
    l1, _ = problem.compute_penalty_weights(l1_ratio)
    is_split = problem.has_independent_targets()
    parts = iter_target_problems(problem, executor) if is_split else [problem]
    weighted_parts = (apply_adaptive_weights(part, executor) for part in parts)
    return np.array([compute_max_l1_weight(part, executor) for part in weighted_parts]) / l1


def _is_tall(data: ProblemData) -> bool:
    """Return whether there are at least as many distinct rows as features.

    Duplicates count once, so that a weight of 2 and a repeated row give the same grid.
    """
    X = data.X
    feature_count = X.shape[1]
    if data.original is not None:
        return data.row_count >= feature_count
    rows = np.flatnonzero(data.weight)
    if len(rows) < feature_count:
        return False
    target = data.target if data.target.ndim == 1 else data.target.sum(axis=1)
    if len(np.unique(target[rows[: 4 * feature_count]])) >= feature_count:
        return True
    if is_sparse(X):
        row_hashes = X @ np.random.default_rng(0).random(feature_count) + 1j * target
        return len(np.unique(row_hashes[rows])) >= feature_count
    distinct_hashes = set()
    for row in rows:
        distinct_hashes.add(hash((X[row].tobytes(), target[row])))
        if len(distinct_hashes) >= feature_count:
            return True
    return False


class ConcavePenaltySolver(Solver):
    """Solve MCP or SCAD at each alpha from the next larger alpha of a fixed continuation grid.

    A local optimum depends on its warm start. This makes it independent of the other alphas.

    Neither penalty bounds a coefficient. So once the selected features separate the rows, there is
    no optimum: the coefficients diverge, the gradient vanishes and no other feature can enter. From
    that alpha down, the result is the lasso, which is the limit for an infinite gamma.
    """

    name = "concave_penalty"

    def supports(self, problem: Problem, request: PathRequest) -> bool:
        return request.l1_ratio > 0 and problem.spec.has_concave_penalty

    def solve(self, problem: Problem, request: PathRequest, executor: Executor) -> PathSolution:
        solution = self._solve_by_continuation(problem, request, executor)
        family = problem.family
        if request.l1_ratio < 1 or not (family.is_classification or family.is_survival):
            return solution
        is_saturated = solution.deviance_explained > SATURATED_DEVIANCE_EXPLAINED
        if not is_saturated.any():
            return solution
        start = int(is_saturated.argmax())
        alphas = request.alphas[start:]
        executor.add_planned_work(len(alphas))
        convex = replace(problem, spec=replace(problem.spec, reweight=None, gamma=np.inf))
        lasso = ProximalNewtonSolver().solve(convex, PathRequest(alphas, 1.0), executor)
        solution = solution.take(np.arange(start)).concatenate(lasso)
        return replace(solution, lasso_max_alpha=float(alphas[0]))

    def _solve_by_continuation(
        self, problem: Problem, request: PathRequest, executor: Executor
    ) -> PathSolution:
        l1, l2 = problem.compute_penalty_weights(request.l1_ratio)

        def solve_at(
            alphas: FloatArray, warm_starts: FloatArray | None, progress_work: int
        ) -> PathSolution:
            points = create_path_points(alphas * l1, alphas * l2, problem.tol)
            driver = create_newton_driver(problem, points, warm_starts)
            solution = driver.solve(executor, progress_work)
            return PathSolution.from_standardized(problem, alphas, solution, self.name)

        grid = compute_alpha_grid(problem, request.l1_ratio, CONTINUATION_GRID_SIZE, executor)
        extension = grid[-1] * (grid[1] / grid[0]) ** np.arange(1, 2 * CONTINUATION_GRID_SIZE)
        grid = np.append(grid, extension)
        larger_counts = (-grid).searchsorted(-request.alphas * (1 - 1e-10), "right")
        start_indices = np.maximum(larger_counts - 1, 0)
        on_grid = solve_at(grid[: start_indices[-1] + 1], None, len(request.alphas))
        starts = on_grid.take(start_indices)
        del on_grid
        if np.array_equal(starts.alphas, request.alphas):
            return starts
        return solve_at(request.alphas, starts.to_warm_starts(problem), 0)


def refit_unpenalized(problem: Problem, solution: PathSolution, executor: Executor) -> PathSolution:
    """Refit the nonzero coefficients of each solution without a penalty, for the relaxed lasso.

    Where that fit is not unique or does not exist, the penalized solution is kept.
    """
    alpha_count = len(solution.alphas)
    is_nonzero = solution.coefs != 0
    has_new_support = np.append(True, (is_nonzero[1:] != is_nonzero[:-1]).any(axis=1))
    is_determined = solution.count_nonzero_features(problem.feature_count) < problem.data.row_count
    distinct_indices = np.flatnonzero(has_new_support & is_determined)
    if not len(distinct_indices):
        return solution

    problem = apply_adaptive_weights(problem, executor)
    tol = problem.spec.tol
    may_diverge = problem.family.may_diverge
    starts = solution.take(distinct_indices)
    refits = probes = _solve_on_support(problem, starts, max(tol, SEPARATION_PROBE_TOL), executor)
    if may_diverge or tol < SEPARATION_PROBE_TOL:
        refits = _solve_on_support(problem, probes, 1e-3 * tol, executor)
    has_optimum = np.ones(len(distinct_indices), bool)
    if may_diverge:
        has_optimum = compute_max_predictor_change(problem, probes, refits) <= 1
        has_optimum &= compute_max_predictor_change(problem, starts, refits) <= DIVERGENCE_THRESHOLD

    indices = np.arange(alpha_count)
    refit_indices = np.maximum(distinct_indices.searchsorted(indices, "right") - 1, 0)
    uses_refit = is_determined & has_optimum[refit_indices]
    indices = np.where(uses_refit, alpha_count + refit_indices, indices)
    return replace(solution.concatenate(refits).take(indices), alphas=solution.alphas)


def _solve_on_support(
    problem: Problem, starts: PathSolution, tol: float, executor: Executor
) -> PathSolution:
    points = create_path_points(np.zeros(len(starts.alphas)), 0.0, tol)
    driver = create_newton_driver(problem, points, starts.to_warm_starts(problem))
    driver.fix_warm_start_zeros()
    solution = driver.solve(executor)
    return PathSolution.from_standardized(problem, starts.alphas, solution, starts.solver_name)


def blend_solutions(penalized: PathSolution, refitted: PathSolution, weight: float) -> PathSolution:
    """Return `weight * penalized + (1 - weight) * refitted`.

    `deviance_explained` is exact for least squares without bounds, and otherwise approximate.
    """
    if weight == 1:
        return penalized
    if weight == 0:
        return refitted
    both = penalized.concatenate(refitted)
    penalized_coefs, refitted_coefs = np.split(both.coefs, 2)
    deviance_difference = penalized.deviance_explained - refitted.deviance_explained
    return replace(
        penalized,
        support=both.support,
        coefs=refitted_coefs + weight * (penalized_coefs - refitted_coefs),
        intercepts=refitted.intercepts + weight * (penalized.intercepts - refitted.intercepts),
        deviance_explained=refitted.deviance_explained + weight**2 * deviance_difference,
        optimality=np.maximum(penalized.optimality, refitted.optimality),
    )
