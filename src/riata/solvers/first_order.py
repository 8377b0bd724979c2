"""The textbook solvers: proximal gradient descent, L-BFGS and the normal equation.

They work on the columns as the penalty sees them, which are scaled only with `standardize`.
Centering changes only the intercept, which is corrected afterward.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import Bounds, minimize

from riata.solvers.design_matrix import DesignMatrix
from riata.solvers.linalg import iter_weighted_blocks, solve_ridge_from_gram
from riata.solvers.newton_path import solve_unpenalized
from riata.solvers.problem import Problem
from riata.solvers.proximal_newton import create_in_memory_driver
from riata.solvers.solution import PathRequest, PathSolution, Solver
from riata.solvers.workspace import create_path_points
from riata.spec import ModelSpec
from riata.utils.arrays import EPSILON
from riata.utils.exceptions import InvalidParameterError
from riata.utils.memory import require_memory
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray

FIRST_KKT_CHECK_FRACTION = 1e-2  # of the null model's residual; a smaller gradient is checked
DIVERGENCE_RATIO = 1e3  # of the objective to its initial value
POWER_ITERATION_COUNT = 30


class DivergenceError(InvalidParameterError):
    """Gradient descent diverges with `learning_rate`. It converges with `safe_learning_rate`."""

    def __init__(
        self, message: str, parameter: str = "learning_rate", safe_learning_rate: float = 0.0
    ) -> None:
        super().__init__(message, parameter)
        self.safe_learning_rate = safe_learning_rate


class Iterate(NamedTuple):
    """A point of the optimization. Arrays have a row per output: coefficients, then intercept."""

    parameters: FloatArray
    smooth_objective: float  # the loss and the L2 term
    gradient: FloatArray  # of `smooth_objective`


class Objective:
    """One problem at one alpha. `history` has the objective of each recorded iterate."""

    def __init__(self, problem: Problem, request: PathRequest, executor: Executor) -> None:
        assert isinstance(problem.design, DesignMatrix)
        self.problem = problem
        self.executor = executor
        self._request = request
        self._transposed = problem.design.transposed
        columns = problem.columns
        [self.alpha] = request.alphas.tolist()
        if self.alpha < np.inf:
            self.is_optimized = problem.is_included
            l1, l2 = problem.compute_penalty_weights(request.l1_ratio)
            self.l1_weight = self.alpha * l1
            self.l2_weight = self.alpha * l2
        else:  # the penalized features are left out instead
            self.is_optimized = problem.is_unpenalized | problem.penalty.bounds_exclude_zero
            self.l1_weight = 0.0
            self.l2_weight = 0.0
        self._scale = np.where(self.is_optimized, columns.inverse_scale / columns.penalty_scale, 0)
        penalty_factor = np.append(np.where(self.is_optimized, columns.penalty_factor, 0.0), 0.0)
        self.l1_weights = penalty_factor * self.l1_weight
        self.l2_weights = penalty_factor * self.l2_weight
        self.lower = np.append(columns.lower * columns.penalty_scale, -np.inf)
        self.upper = np.append(columns.upper * columns.penalty_scale, np.inf)
        zeros = np.zeros((problem.n_outputs, problem.feature_count + 1))
        self.initial_parameters = zeros.clip(self.lower, self.upper)
        self.history: list[float] = []

    def evaluate(self, parameters: FloatArray) -> Iterate:
        """Return the smooth objective and its gradient."""
        self.executor.check_cancelled()
        problem = self.problem
        predictors = self._compute_matvec(parameters) + problem.data.offset
        if problem.n_outputs > 1:
            predictors = predictors[None]
        [loss], residuals = problem.family.evaluate_loss(problem.target, problem.weight, predictors)
        l2_gradient = self.l2_weights * parameters
        gradient = l2_gradient - self._compute_rmatvec(np.atleast_2d(residuals))
        return Iterate(parameters, float(loss + 0.5 * np.vdot(l2_gradient, parameters)), gradient)

    def record_iterate(self, iterate: Iterate) -> None:
        """Append the objective, with its L1 term, to `history`."""
        l1_term = float((self.l1_weights * np.abs(iterate.parameters)).sum())
        self.history.append(iterate.smooth_objective + l1_term)

    def estimate_safe_learning_rate(self) -> float:
        """Return the reciprocal of the gradient's Lipschitz constant, by power iteration."""
        problem = self.problem
        vector = np.random.default_rng(0).standard_normal((1, problem.feature_count + 1))
        if not problem.spec.fit_intercept:
            vector[:, -1] = 0.0
        for _ in range(POWER_ITERATION_COUNT):
            vector = self._compute_rmatvec(problem.weight * self._compute_matvec(vector))
            eigenvalue = float(np.linalg.norm(vector))
            vector /= eigenvalue or 1.0
        lipschitz_constant = 1.05 * eigenvalue * problem.family.max_hessian + self.l2_weights.max()
        return 1 / (lipschitz_constant or 1.0)

    def check_kkt(self, parameters: FloatArray) -> PathSolution:
        """Return `parameters` as a solution. The Newton kernel measures it, but takes no step."""
        problem = self.problem
        warm_starts = parameters / np.append(problem.columns.penalty_scale, 1.0)
        if problem.n_outputs > 1:
            warm_starts = warm_starts[None]
        if self.alpha < np.inf:
            points = create_path_points(np.array([self.l1_weight]), self.l2_weight, tol=np.inf)
        else:
            points = create_path_points(np.array([np.inf]), np.inf, tol=np.inf)
        solution = create_in_memory_driver(problem, points, warm_starts).solve(self.executor)
        solution = solution._replace(iterations=np.array([len(self.history) - 1]))
        request = self._request
        return PathSolution.from_standardized(problem, request.alphas, solution, request.solver)

    def _compute_matvec(self, parameters: FloatArray) -> FloatArray:
        coefs = parameters[:, :-1] * self._scale
        intercepts = parameters[:, -1] - coefs @ self.problem.columns.center
        return np.asarray(coefs @ self._transposed + intercepts[:, None])

    def _compute_rmatvec(self, residuals: FloatArray) -> FloatArray:
        sums = residuals.sum(axis=1, keepdims=True)
        products = (self._transposed @ residuals.T).T - sums * self.problem.columns.center
        intercept_products = sums if self.problem.spec.fit_intercept else np.zeros(sums.shape)
        return np.hstack([products * self._scale, intercept_products])


def validate_textbook_request(
    spec: ModelSpec, request: PathRequest, *, is_streaming: bool = False
) -> None:
    """Raise `InvalidParameterError` unless `request.solver` can fit this model."""
    solver = request.solver
    if solver == "auto":
        return
    has_groups = spec.joint or spec.feature_groups is not None
    if is_streaming:
        message = 'requires rows in memory. Use solver="auto".'
    elif spec.family.has_multiple_targets or spec.reweight or has_groups:
        message = (
            "fits one target with the plain elastic net. For several targets, feature_groups, "
            'joint or reweight, use solver="auto".'
        )
    elif solver != "gd" and request.l1_ratio > 0 and request.alphas[0] > 0:
        message = 'cannot fit an L1 term. Use "auto" or "gd", or l1_ratio=0.'
    elif solver == "normal" and not spec.family.is_least_squares:
        message = 'is for linear models without bounds. Use "lbfgs".'
    else:
        return
    raise InvalidParameterError(f'solver="{solver}" {message}', "solver")


class TextbookSolver(Solver):
    """A solver that the user selects by name. It solves at one alpha, and records its progress."""

    def supports(self, problem: Problem, request: PathRequest) -> bool:
        return request.solver == self.name

    def solve(self, problem: Problem, request: PathRequest, executor: Executor) -> PathSolution:
        is_streaming = problem.data.original is not None
        validate_textbook_request(problem.spec, request, is_streaming=is_streaming)
        objective = Objective(problem, request, executor)
        with np.errstate(over="ignore", invalid="ignore"):  # divergence raises its own error
            solution = self._minimize(objective, request)
        probe_alphas = []
        if problem.family.is_classification:
            if problem.is_unpenalized.any():
                probe_alphas.append(np.inf)
            if objective.alpha == 0:
                probe_alphas.append(0.0)
        probes = (solve_unpenalized(problem, alpha, executor) for alpha in probe_alphas)
        is_separated = any(probe.is_separated for probe in probes)
        executor.advance_progress(1)
        loss_history = np.array(objective.history)
        return replace(solution, is_separated=is_separated, loss_history=loss_history)

    @abstractmethod
    def _minimize(self, objective: Objective, request: PathRequest) -> PathSolution: ...


class ProximalGradientSolver(TextbookSolver):
    """Gradient descent with a constant learning rate, and soft thresholding for the L1 term."""

    name = "gd"
    convergence_advice = (
        "Gradient descent is slow on correlated or unscaled columns. Raise max_iter, use "
        'solver="auto"'
    )

    def _minimize(self, objective: Objective, request: PathRequest) -> PathSolution:
        spec = objective.problem.spec
        history = objective.history
        learning_rate = request.learning_rate or objective.estimate_safe_learning_rate()
        check_threshold = FIRST_KKT_CHECK_FRACTION * objective.problem.null_model.residual_rms
        iterate = objective.evaluate(objective.initial_parameters)
        objective.record_iterate(iterate)
        for _ in range(spec.max_iter):
            trial = iterate.parameters - learning_rate * iterate.gradient
            magnitudes = np.maximum(np.abs(trial) - learning_rate * objective.l1_weights, 0.0)
            parameters = (np.sign(trial) * magnitudes).clip(objective.lower, objective.upper)
            gradient_norm = np.abs(parameters - iterate.parameters).max() / learning_rate
            iterate = objective.evaluate(parameters)
            objective.record_iterate(iterate)
            if not history[-1] <= DIVERGENCE_RATIO * history[0]:
                raise self._create_divergence_error(objective, learning_rate)
            if gradient_norm <= check_threshold:  # only decides when to run the KKT check
                solution = objective.check_kkt(parameters)
                [optimality] = solution.optimality
                if optimality <= spec.tol or gradient_norm == 0:
                    return solution
                check_threshold = gradient_norm * min(0.7, 2 * spec.tol / optimality)
        # A loss with a bounded gradient oscillates instead of overflowing.
        if request.learning_rate and np.diff(history[-10:]).max() > 1e-9 * history[0]:
            raise self._create_divergence_error(objective, learning_rate)
        return objective.check_kkt(iterate.parameters)

    def _create_divergence_error(self, objective: Objective, rate: float) -> DivergenceError:
        safe_rate = objective.estimate_safe_learning_rate()
        return DivergenceError(
            f"Gradient descent diverges with learning_rate={rate:g}: the objective increases. Use "
            f"learning_rate={safe_rate:.2g}, or None for a safe value.",
            safe_learning_rate=safe_rate,
        )


class LBFGSSolver(TextbookSolver):
    """SciPy's L-BFGS-B, for a smooth objective."""

    name = "lbfgs"
    convergence_advice = 'L-BFGS stopped improving. Raise max_iter or alpha, use solver="auto"'

    def _minimize(self, objective: Objective, request: PathRequest) -> PathSolution:
        problem = objective.problem
        shape = objective.initial_parameters.shape
        # L-BFGS is not scale-invariant, so it gets standardized parameters and objective.
        residual_scale = problem.null_model.residual_rms or 1.0
        scale = np.append(problem.columns.penalty_scale, 1.0) * residual_scale
        iterate = objective.evaluate(objective.initial_parameters)
        objective.record_iterate(iterate)

        def evaluate_scaled(scaled_parameters: FloatArray) -> tuple[float, FloatArray]:
            nonlocal iterate
            iterate = objective.evaluate(scaled_parameters.reshape(shape) * scale)
            gradient = (iterate.gradient * scale).ravel()
            return iterate.smooth_objective / residual_scale**2, gradient / residual_scale**2

        def record_step(_: FloatArray) -> None:
            objective.record_iterate(iterate)

        lower = np.broadcast_to(objective.lower / scale, shape).ravel()
        upper = np.broadcast_to(objective.upper / scale, shape).ravel()
        result = minimize(
            evaluate_scaled,
            (objective.initial_parameters / scale).ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(lower, upper),
            callback=record_step,
            options={
                "maxiter": problem.spec.max_iter,
                "maxfun": 2**30,
                "ftol": 0,
                "gtol": 8 * EPSILON,
                "maxcor": 30,
            },
        )
        return objective.check_kkt(result.x.reshape(shape) * scale)


class NormalEquationSolver(TextbookSolver):
    """Solve (X'X + L2) b = X'y. If that is singular, b is orthogonal to the null space."""

    name = "normal"
    convergence_advice = 'The normal equation is ill-conditioned. Raise alpha, use solver="auto"'

    def _minimize(self, objective: Objective, request: PathRequest) -> PathSolution:
        problem = objective.problem
        if problem.penalty.is_bounded:
            raise InvalidParameterError(
                'solver="normal" is for linear models without bounds. Use "lbfgs".', "solver"
            )
        features = np.flatnonzero(objective.is_optimized)
        require_memory(
            48 * len(features) ** 2, f"X'X of {len(features):,} columns", 'Use solver="auto".'
        )
        parameters = objective.initial_parameters.copy()
        objective.record_iterate(objective.evaluate(parameters))
        if len(features) and objective.l2_weight:
            blocks = iter_weighted_blocks(problem, problem.target, features, objective.executor)
            products = np.asarray(sum(block.T @ block for block in blocks))
            l2_scale = problem.compute_l2_scale(features)
            parameters[:, features] = solve_ridge_from_gram(
                products[:-1, :-1], products[-1, :-1], l2_scale, np.array([objective.l2_weight])
            )
        elif len(features):  # the pseudoinverse, by QR for accuracy
            alpha = np.inf if objective.alpha == np.inf else 0.0
            solution = solve_unpenalized(problem, alpha, objective.executor)
            parameters = solution.to_warm_starts(problem)
        parameters[:, :-1] *= problem.columns.penalty_scale
        objective.record_iterate(objective.evaluate(parameters))
        return objective.check_kkt(parameters)
