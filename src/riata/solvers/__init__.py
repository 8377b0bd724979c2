"""Solvers of one objective along a path: `solve_path`, the decision table, and delegating rows."""

from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from riata.solvers.first_order import LBFGSSolver, NormalEquationSolver, ProximalGradientSolver
from riata.solvers.linalg import compute_leave_one_out_residuals
from riata.solvers.newton_path import (
    ProximalNewtonSolver,
    RidgeNewtonSolver,
    UnpenalizedSolver,
    solve_unpenalized,
)
from riata.solvers.penalties import ConcavePenaltySolver, apply_adaptive_weights
from riata.solvers.problem import Problem
from riata.solvers.problem_builder import solve_per_target
from riata.solvers.ridge import (
    DualRidgeSolver,
    HeldOutRidgeSolver,
    PrimalRidgeSolver,
    compute_design_svd,
    compute_l2_weights,
)
from riata.solvers.solution import KKTCheckError, PathRequest, PathSolution, Solver
from riata.utils.parallel import Executor


class LeaveOneOutRidgeSolver(Solver):
    """Add the closed-form leave-one-out residuals to the solution on all rows.

    The formula requires that nothing else depends on the removed row: no scale is learned from the
    data, and alpha weighs the penalty against the summed loss.
    """

    name = "leave_one_out_ridge"

    def supports(self, problem: Problem, request: PathRequest) -> bool:
        spec = problem.spec
        return bool(
            request.leave_one_out
            and request.l1_ratio == 0
            and request.alphas[-1] > 0
            and spec.family.is_single_target_least_squares
            and spec.alpha_scale == "sum"
            and not (spec.standardize or problem.penalty.is_bounded)
            and problem.is_included.any()
            and not problem.is_unpenalized.any()
        )

    def solve(self, problem: Problem, request: PathRequest, executor: Executor) -> PathSolution:
        solution = solve_path(problem, replace(request, held_out_rows=None), executor, after=self)
        l2_weights = compute_l2_weights(problem, request.alphas)
        svd = compute_design_svd(problem, executor)
        residuals = compute_leave_one_out_residuals(problem, l2_weights, svd)
        return replace(solution, solver_name=self.name, held_out_residuals=residuals)


class PerTargetSolver(Solver):
    """Solve each of several independent targets as a separate problem."""

    name = "per_target"

    def supports(self, problem: Problem, request: PathRequest) -> bool:
        return problem.has_independent_targets(has_l1=request.l1_ratio > 0)

    def solve(self, problem: Problem, request: PathRequest, executor: Executor) -> PathSolution:
        executor.add_planned_work(len(request.alphas) * (problem.n_outputs - 1))
        target_request = PathRequest(request.alphas, request.l1_ratio)
        solve = partial(solve_path, request=target_request, executor=executor)
        return solve_per_target(problem, solve, executor, self.name)


class SegmentedPathSolver(Solver):
    """Solve the infinite, the finite positive and the zero alphas separately, by later rows.

    Unpenalized features can separate the data at any alpha. The fit at an infinite alpha detects
    that, so it runs even if it is not requested, unless a warm start shows that it has run.
    """

    name = "segmented_path"

    def supports(self, problem: Problem, request: PathRequest) -> bool:
        first_alpha = request.alphas[0]
        last_alpha = request.alphas[-1]
        is_mixed = first_alpha != last_alpha and (first_alpha == np.inf or last_alpha == 0)
        return bool(is_mixed) or self._needs_separation_probe(problem, request)

    def solve(self, problem: Problem, request: PathRequest, executor: Executor) -> PathSolution:
        parts = []
        if self._needs_separation_probe(problem, request):
            probe = solve_unpenalized(problem, np.inf, executor)
            parts.append(probe.take(np.empty(0, np.intp)))
        boundaries = [np.count_nonzero(request.alphas == np.inf), np.count_nonzero(request.alphas)]
        for alphas in np.split(request.alphas, boundaries):
            if len(alphas):
                segment = replace(request, alphas=alphas)
                parts.append(solve_path(problem, segment, executor, after=self))
        return replace(reduce(PathSolution.concatenate, parts), solver_name=self.name)

    def _needs_separation_probe(self, problem: Problem, request: PathRequest) -> bool:
        return bool(
            problem.family.may_diverge
            and request.warm_start is None
            and request.alphas[0] < np.inf
            and problem.is_unpenalized.any()
        )


# The decision table. The first row that supports a request solves it, and if that raises
# `KKTCheckError` the next such row does.
SOLVERS: tuple[Solver, ...] = (
    # The user chose an algorithm with `solver`.
    ProximalGradientSolver(),
    LBFGSSolver(),
    NormalEquationSolver(),
    # Least squares with only an L2 term has closed forms.
    LeaveOneOutRidgeSolver(),  # `leave_one_out`, with a summed loss and unscaled features
    HeldOutRidgeSolver(),  # `held_out_rows`, with a wide and dense X
    PrimalRidgeSolver(),  # tall X, unless alpha is too small to condition X'X
    DualRidgeSolver(),  # wide and dense X
    # The request splits into simpler ones.
    PerTargetSolver(),  # several targets without a joint L1 term
    SegmentedPathSolver(),  # alphas of inf or 0 among others, or a probe for separation
    # The Newton kernel runs, in memory or streaming.
    UnpenalizedSolver(),  # alpha is 0 or inf: QR for least squares, and a test for separation
    ConcavePenaltySolver(),  # MCP or SCAD, from a fixed continuation grid
    RidgeNewtonSolver(),  # only an L2 term, from a direct solution on X'X or X X'
    ProximalNewtonSolver(),  # everything else
)


def select_solver(problem: Problem, request: PathRequest, *, after: Solver | None = None) -> Solver:
    """Return the first row of the decision table, below `after`, that supports `request`."""
    candidates = SOLVERS if after is None else SOLVERS[SOLVERS.index(after) + 1 :]
    return next(solver for solver in candidates if solver.supports(problem, request))


def solve_path(
    problem: Problem, request: PathRequest, executor: Executor, *, after: Solver | None = None
) -> PathSolution:
    """Solve `problem` at the descending alphas of `request`, with the rows below `after`."""
    problem = apply_adaptive_weights(problem, executor)
    solver = select_solver(problem, request, after=after)
    with suppress(KKTCheckError):
        return solver.solve(problem, request, executor)
    return solve_path(problem, request, executor, after=solver)


def supports_leave_one_out(problem: Problem, request: PathRequest) -> bool:
    """Return whether `solve_path` can return leave-one-out residuals for `request.alphas`."""
    solver = select_solver(problem, replace(request, leave_one_out=True))
    return isinstance(solver, LeaveOneOutRidgeSolver)


def get_convergence_advice(solver_name: str) -> str:
    """Return what to try if the named solver does not converge, or "" if it has no advice."""
    return next((solver.convergence_advice for solver in SOLVERS if solver.name == solver_name), "")
