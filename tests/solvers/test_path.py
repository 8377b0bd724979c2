"""The decision table selects the expected solver, and falls back if a KKT check fails."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError, dataclass, field, replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from riata.solvers import (
    SOLVERS,
    get_convergence_advice,
    select_solver,
    solve_path,
    supports_leave_one_out,
)
from riata.solvers.penalties import apply_adaptive_weights
from riata.solvers.problem import FeaturePenalty
from riata.solvers.solution import KKTCheckError, PathRequest
from tests.support.solver_inputs import (
    EXECUTOR,
    TALL_SHAPE,
    WIDE_SHAPE,
    create_builder,
    simulate_problem_data,
)

ALPHAS = np.geomspace(1, 0.05, 10)
SUMMED_LOSS = {"alpha_scale": "sum", "standardize": False}
HELD_OUT_ROWS = np.arange(0, 50, 5)


@dataclass
class Case:
    expected_solver: str
    l1_ratio: float
    alphas: list[float] = field(default_factory=ALPHAS.tolist)
    shape: tuple[int, int] = TALL_SHAPE
    family: str = "gaussian"
    target_count: int = 1
    sparse: bool = False
    first_penalty_factor: float = 1.0
    lower: float = -np.inf
    spec: dict = field(default_factory=dict)
    request: dict = field(default_factory=dict)

    def build_problem(self):
        data = simulate_problem_data(
            self.shape, self.family, target_count=self.target_count, sparse=self.sparse
        )
        data.weight[self.request.get("held_out_rows", [])] = 0.0
        penalty = FeaturePenalty.create_default(self.shape[1])
        penalty.penalty_factor[0] = self.first_penalty_factor
        penalty.lower[:] = self.lower
        solver = self.request.get("solver", "auto")
        builder = create_builder(data, self.family, penalty=penalty, solver=solver, **self.spec)
        return builder.full_problem

    def create_request(self):
        return PathRequest(np.array(self.alphas, float), self.l1_ratio, **self.request)


LEAVE_ONE_OUT = {"leave_one_out": True}
HELD_OUT = {"held_out_rows": HELD_OUT_ROWS}
CASES = [
    Case("gd", 0.5, [0.1], request={"solver": "gd"}),
    Case("lbfgs", 0, [0.1], family="binomial", request={"solver": "lbfgs"}),
    Case("normal", 0, [0.1], request={"solver": "normal"}),
    Case("leave_one_out_ridge", 0, spec=SUMMED_LOSS, request=LEAVE_ONE_OUT),
    Case("primal_ridge", 0, request=LEAVE_ONE_OUT),  # the scales depend on the removed row
    Case("held_out_ridge", 0, shape=WIDE_SHAPE, request=HELD_OUT),
    Case("primal_ridge", 0, request=HELD_OUT),
    Case("primal_ridge", 0),
    Case("primal_ridge", 0, target_count=3, spec=SUMMED_LOSS),
    Case("dual_ridge", 0, shape=WIDE_SHAPE),
    Case("dual_ridge", 0, shape=WIDE_SHAPE, target_count=3, spec={"joint": True}),
    Case("per_target", 0, target_count=3),  # each target's variance scales its L2 weight
    Case("per_target", 1, target_count=3),
    Case("segmented_path", 1, [np.inf, 0.1]),
    Case("segmented_path", 0, [0.1, 0]),
    Case("segmented_path", 1, family="binomial", first_penalty_factor=0),
    Case("unpenalized", 1, [0]),
    Case("unpenalized", 0, [np.inf, np.inf], family="binomial", first_penalty_factor=0),
    Case("concave_penalty", 1, spec={"reweight": "mcp", "gamma": 3.0}),
    Case("ridge_newton", 0, first_penalty_factor=0),
    Case("ridge_newton", 0, [1e-12]),  # too small to condition X'X
    Case("ridge_newton", 0, shape=WIDE_SHAPE, family="binomial"),
    Case("proximal_newton", 1),
    Case("proximal_newton", 1, spec={"reweight": "adaptive"}),
    Case("proximal_newton", 1, target_count=3, spec={"joint": True}),
    Case("proximal_newton", 0, lower=0),
    Case("proximal_newton", 0, family="binomial"),
    Case("proximal_newton", 0, shape=WIDE_SHAPE, sparse=True),
]


def test_cases_cover_every_row_of_the_table():
    assert sorted({case.expected_solver for case in CASES}) == sorted(row.name for row in SOLVERS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.expected_solver)
def test_expected_solver_is_selected_and_passes_the_kkt_check(case):
    problem = case.build_problem()
    request = case.create_request()
    assert select_solver(problem, request).name == case.expected_solver
    solution = solve_path(problem, request, EXECUTOR)
    assert solution.solver_name == case.expected_solver
    assert_array_equal(solution.alphas, request.alphas)
    assert solution.optimality.max() <= problem.spec.tol

    has_residuals = case.expected_solver in ("leave_one_out_ridge", "held_out_ridge")
    assert (solution.held_out_residuals is not None) == has_residuals
    is_textbook = request.solver != "auto"
    assert (solution.loss_history is not None) == is_textbook
    assert bool(get_convergence_advice(solution.solver_name)) == is_textbook


@pytest.mark.parametrize("shape", [TALL_SHAPE, WIDE_SHAPE])
def test_all_rows_that_support_ridge_agree(shape):
    problem = create_builder(simulate_problem_data(shape), tol=1e-9).full_problem
    request = PathRequest(ALPHAS, 0.0)
    solvers = [solver for solver in SOLVERS if solver.supports(problem, request)]
    assert len(solvers) == 3
    expected, *others = (solver.solve(problem, request, EXECUTOR) for solver in solvers)
    for solution in others:
        assert_allclose(solution.to_dense(shape[1]), expected.to_dense(shape[1]), atol=1e-7)
        assert_allclose(solution.intercepts, expected.intercepts, atol=1e-6)


@pytest.mark.parametrize("held_out_rows", [None, HELD_OUT_ROWS])
def test_failed_kkt_check_falls_back_to_the_newton_kernel(held_out_rows):
    data = simulate_problem_data(WIDE_SHAPE)
    data.weight[HELD_OUT_ROWS] = 0.0
    problem = create_builder(data).full_problem
    request = PathRequest(np.array([1.0, 1e-13]), 0.0, held_out_rows=held_out_rows)
    with pytest.raises(KKTCheckError):
        select_solver(problem, request).solve(problem, request, EXECUTOR)
    solution = solve_path(problem, request, EXECUTOR)
    assert solution.solver_name == "ridge_newton"
    assert solution.held_out_residuals is None
    assert solution.optimality.max() <= problem.spec.tol


def compute_residuals(data, solution, rows):
    coefs = solution.to_dense(data.X.shape[1])
    return data.target[rows] - (coefs @ data.X[rows].T + solution.intercepts[:, None])


def test_held_out_residuals_equal_those_of_the_coefficients():
    data = simulate_problem_data(WIDE_SHAPE)
    data.weight[HELD_OUT_ROWS] = 0.0
    problem = create_builder(data).full_problem
    full = solve_path(problem, PathRequest(ALPHAS, 0.0), EXECUTOR)
    held_out = solve_path(problem, PathRequest(ALPHAS, 0.0, **HELD_OUT), EXECUTOR)
    assert_allclose(held_out.held_out_residuals, compute_residuals(data, full, HELD_OUT_ROWS))
    assert_allclose(held_out.deviance_explained, full.deviance_explained)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("shape", [(30, 5), (12, 40)])
def test_leave_one_out_residuals_equal_those_of_refits(shape, sparse, fit_intercept):
    data = simulate_problem_data(shape, sparse=sparse)
    data.weight[3] = 0.0
    builder = create_builder(data, fit_intercept=fit_intercept, **SUMMED_LOSS)
    request = PathRequest(10 * ALPHAS, 0.0)
    assert supports_leave_one_out(builder.full_problem, request)
    assert not supports_leave_one_out(builder.full_problem, replace(request, l1_ratio=0.5))
    solution = solve_path(builder.full_problem, replace(request, leave_one_out=True), EXECUTOR)

    expected = []
    for row in np.flatnonzero(data.weight):
        weight = data.weight.copy()
        weight[row] = 0.0
        refit = solve_path(builder.build_fold_problem(weight, row), request, EXECUTOR)
        expected.append(compute_residuals(data, refit, [row]))
    assert_allclose(solution.held_out_residuals, np.hstack(expected), atol=1e-6)


def test_adaptive_weights_give_a_new_problem_and_are_applied_once():
    problem = create_builder(simulate_problem_data(), reweight="adaptive").full_problem
    weighted = apply_adaptive_weights(problem, EXECUTOR)
    assert (problem.columns.penalty_factor == 1).all()
    assert (weighted.columns.penalty_factor > 1).any()
    assert apply_adaptive_weights(weighted, EXECUTOR) is weighted
    request = PathRequest(ALPHAS, 1.0)
    assert_array_equal(
        solve_path(problem, request, EXECUTOR).coefs, solve_path(weighted, request, EXECUTOR).coefs
    )
    with pytest.raises(FrozenInstanceError):
        problem.target_scale = 2.0


@pytest.mark.parametrize("shape", [TALL_SHAPE, WIDE_SHAPE])
def test_concurrent_solves_of_one_problem_are_bitwise_equal(shape):
    problem = create_builder(simulate_problem_data(shape)).full_problem
    solve = partial(solve_path, problem, executor=EXECUTOR)
    requests = [PathRequest(ALPHAS, l1_ratio) for l1_ratio in np.linspace(0, 1, 16)]
    with ThreadPoolExecutor(4) as pool:
        concurrent = list(pool.map(solve, requests))
    for request, solution in zip(requests, concurrent, strict=True):
        assert_array_equal(solution.coefs, solve(request).coefs)
