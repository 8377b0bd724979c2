"""The line search on penalized logistic regression, against NumPy."""

import numpy as np
import pytest
from scipy.special import expit

from riata.kernels.losses.rowwise import BINOMIAL, RowVectors
from riata.kernels.newton.line_search import BACKTRACKING_FACTORS, run_line_search
from riata.kernels.state import SOLVER_RECORDS_DTYPE
from riata.solvers.design_matrix import DenseDesignMatrix, MatrixUsage
from riata.utils.parallel import Executor
from tests.kernels.support import compile_wrapper, create_full_working_set

ROW_COUNT = 3001  # more than one row block, and enough work for several chunks
COLUMN_COUNT = 20
L1 = 0.01
L2 = 0.02


@compile_wrapper
def call_line_search(matrix, rows, working_set, records):
    run_line_search(matrix, rows, working_set, records[0].config, records[0].state)


class LogisticProblem:
    """Weighted rows with offsets. `parameters` are the standardized coefficients and intercept."""

    def __init__(self, chunk_count=1):
        rng = np.random.default_rng(0)
        X = rng.normal(3, 2, (ROW_COUNT, COLUMN_COUNT))
        self.design = np.column_stack([(X - X.mean(axis=0)) / X.std(axis=0), np.ones(ROW_COUNT)])
        probability = expit(1 + self.design[:, :5].sum(axis=1))
        target = (rng.random(ROW_COUNT) < probability).astype(float)
        weight = rng.random(ROW_COUNT)
        offset = rng.normal(0, 0.1, ROW_COUNT)
        outputs = np.empty((3, ROW_COUNT))
        self.rows = RowVectors(target, weight / weight.sum(), offset, *outputs, np.empty(0))

        self.working_set = create_full_working_set(COLUMN_COUNT, ROW_COUNT)
        self.entries = self.working_set.entries
        self.entries["center"] = X.mean(axis=0)
        self.entries["inverse_scale"] = 1 / X.std(axis=0)
        self.entries["l1"] = L1
        self.entries["l2"] = L2
        usage = MatrixUsage(
            uses_all_columns=False,
            refreshes_hessian=False,
            n_outputs=1,
            parallel_state=self.working_set.parallel_state,
        )
        design_matrix = DenseDesignMatrix(X, np.zeros(COLUMN_COUNT), Executor.create_serial())
        self.matrix = design_matrix.create_kernel_matrix(usage)

        self.records = np.zeros(1, SOLVER_RECORDS_DTYPE)
        config = self.records["config"][0]
        config["family"] = BINOMIAL
        config["has_intercept"] = True
        config["row_chunk_count"] = chunk_count
        self.state = self.records["state"][0]
        self.state["entry_count"] = COLUMN_COUNT

    def compute_loss(self, parameters):
        predictor = self.rows.offset + self.design @ parameters
        return self.rows.weight @ (np.logaddexp(0, predictor) - self.rows.target * predictor)

    def compute_objective(self, parameters):
        coef = parameters[:-1]
        return self.compute_loss(parameters) + L1 * np.abs(coef).sum() + L2 / 2 * coef @ coef

    def compute_negative_gradient(self, parameters):
        probability = expit(self.rows.offset + self.design @ parameters)
        return self.design.T @ (self.rows.weight * (self.rows.target - probability))

    def search_step(self, start, step, previous_objective=None):
        """Run the line search from `start`, and return the parameters that it accepts."""
        if previous_objective is None:
            previous_objective = self.compute_objective(start)
        self.state["previous_objective"] = previous_objective
        self.state["needs_evaluation"] = True
        self.entries["previous_coef"] = start[:-1]
        self.state["previous_intercept"] = start[-1]
        self.entries["coef"] = (start + step)[:-1]
        self.state["intercept"] = (start + step)[-1]
        call_line_search(self.matrix, self.rows, self.working_set, self.records)
        assert not self.state["needs_evaluation"]
        assert self.state["backtrack_count"] == 0
        return np.append(self.entries["coef"], self.state["intercept"])

    def assert_evaluated_at(self, parameters):
        assert self.state["loss"] == pytest.approx(self.compute_loss(parameters), rel=1e-12)
        negative_gradient = np.append(
            self.entries["negative_gradient"], self.state["intercept_negative_gradient"]
        )
        expected = self.compute_negative_gradient(parameters)
        np.testing.assert_allclose(negative_gradient, expected, atol=1e-13)


@pytest.fixture
def start():
    parameters = np.random.default_rng(1).normal(0, 0.1, COLUMN_COUNT + 1)
    parameters[::3] = 0.0
    return parameters


@pytest.mark.parametrize("chunk_count", [1, 2, 4])
def test_descent_step_is_accepted_with_exact_loss_and_gradient(start, chunk_count):
    problem = LogisticProblem(chunk_count)
    for _ in range(2):  # consecutive evaluations read the row blocks in opposite orders
        step = problem.compute_negative_gradient(start)
        accepted = problem.search_step(start, step)
        np.testing.assert_array_equal(accepted, start + step)
        problem.assert_evaluated_at(accepted)
        start = accepted
    assert not problem.state["is_hessian_stale"]


@pytest.mark.parametrize("length", [30.0, 100.0, 1e3, 1e9])
def test_long_step_backtracks_to_the_first_length_that_lowers_the_objective(start, length):
    problem = LogisticProblem()
    step = length * problem.compute_negative_gradient(start)
    fractions = np.cumprod([1.0, *BACKTRACKING_FACTORS])
    objectives = np.array([problem.compute_objective(start + f * step) for f in fractions])
    rejection_count = np.argmax(objectives <= problem.compute_objective(start))
    assert rejection_count > 0

    accepted = problem.search_step(start, step)

    np.testing.assert_allclose(accepted, start + fractions[rejection_count] * step, atol=1e-12)
    problem.assert_evaluated_at(accepted)
    assert problem.state["is_hessian_stale"]
    was_shortened_tenfold = BACKTRACKING_FACTORS[rejection_count - 1] == 0.1
    assert (problem.state["damping"] > 0) == was_shortened_tenfold


def test_step_that_lowers_only_the_loss_is_rejected():
    problem = LogisticProblem()
    start = np.zeros(COLUMN_COUNT + 1)
    step = np.zeros(COLUMN_COUNT + 1)
    step[:5] = 2.0
    step[-1] = 2.0
    assert problem.compute_loss(step) < problem.compute_loss(start)
    assert problem.compute_objective(step) > problem.compute_objective(start)
    np.testing.assert_array_equal(problem.search_step(start, step), step / 2)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_step_returns_to_the_start(start, value):
    problem = LogisticProblem()
    accepted = problem.search_step(start, np.full_like(start, value))
    np.testing.assert_array_equal(accepted, start)
    problem.assert_evaluated_at(start)


def test_infinite_previous_objective_accepts_an_ascent_step(start):
    problem = LogisticProblem()
    step = -10 * problem.compute_negative_gradient(start)
    accepted = problem.search_step(start, step, previous_objective=np.inf)
    np.testing.assert_array_equal(accepted, start + step)
    problem.assert_evaluated_at(accepted)
