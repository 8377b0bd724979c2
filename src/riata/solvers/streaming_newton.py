"""The out-of-core Newton driver: one pass over the row batches advances all path points.

A pass gives the exact loss and gradient at each point, and the Hessian at a few. The in-memory
kernel then runs the KKT check on that gradient, and minimizes the quadratic model.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from riata.solvers import workspace
from riata.solvers.design_matrix import create_gram_matrix
from riata.solvers.proximal_newton import NewtonDriver, create_in_memory_driver
from riata.solvers.solution import StandardizedSolution
from riata.solvers.streaming_problem import (
    LossDerivatives,
    StreamingProblem,
    compute_batch_derivatives,
)
from riata.utils.arrays import EPSILON, allocate_aligned, compute_padded_length
from riata.utils.exceptions import InvalidDataError
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray, IndexArray, RecordArray

MAX_HESSIANS_PER_PASS = 8
MAX_HESSIAN_ELEMENTS_PER_PASS = 600_000
SAMPLE_TOL = 1e-3
SAMPLE_L2_FRACTION = 1e-7  # of the null model's Hessian, because a sample is easily separated
# Fractions of the null model's Hessian. Without an L1 term, damping selects the minimum-norm step.
# With one, it must be small enough for the kernel to detect duplicate columns.
MIN_DAMPING = 1e-9
MIN_L1_DAMPING = 1e-14
MODEL_TOL_FRACTION = 0.05  # of the path point's tolerance
MAX_STALE_STEP_NORM = 3e-3  # a longer step requires a new Hessian
MAX_STALE_CONVERGENCE_RATE = 0.03  # and so does a slower decrease of the KKT violation
MAX_SECANT_COUNT = 4
MAX_STALLED_STEPS = 8
MAX_PASSES = 100


class SecantPair(NamedTuple):
    """One step, and the change in the gradient along it."""

    step: FloatArray
    gradient_change: FloatArray


@dataclass
class PointState:
    """The iteration at one path point."""

    trial: FloatArray  # the parameters to evaluate next
    parameters: FloatArray = field(init=False)  # the best so far
    negative_gradient: FloatArray = field(init=False)  # at `parameters`
    objective: float = np.inf
    weighted_hessians: list[tuple[float, FloatArray]] = field(default_factory=list)
    secant_pairs: list[SecantPair] = field(default_factory=list)
    is_hessian_stale: bool = True
    damping: float = 0.0
    stalled_step_count: int = 0

    def update_secant_pairs(self, negative_gradient: FloatArray) -> None:
        """Record the step to `trial`, unless a new Hessian supersedes all steps."""
        if self.is_hessian_stale:
            self.secant_pairs = []
            return
        pair = SecantPair(self.trial - self.parameters, self.negative_gradient - negative_gradient)
        self.secant_pairs = [*self.secant_pairs, pair][-MAX_SECANT_COUNT:]

    def fill_hessian(self, damping: float, out: FloatArray) -> None:
        """Interpolate the Hessians, add `damping` to the diagonal, and apply the BFGS updates."""
        out[:] = sum(weight * hessian for weight, hessian in self.weighted_hessians)
        out.flat[:: len(out) + 1] += damping
        for step, gradient_change in self.secant_pairs:
            predicted_change = out @ step
            curvature = step @ gradient_change
            predicted_curvature = step @ predicted_change
            if 0.1 < curvature / (predicted_curvature + 1e-300) < 10 and abs(step).max() > 1e-9:
                out += np.outer(gradient_change, gradient_change / curvature)
                out -= np.outer(predicted_change, predicted_change / predicted_curvature)


class ModelStep(NamedTuple):
    """The KKT check of a trial point, and the minimizer of the quadratic model around it."""

    penalty: float
    optimality: float
    minimizer: FloatArray


class StreamingNewtonDriver:
    """The counterpart of `NewtonDriver` for a `StreamingProblem`."""

    def __init__(
        self, problem: StreamingProblem, points: RecordArray, warm_starts: FloatArray | None = None
    ) -> None:
        self._problem = problem
        self._points = points
        self._warm_starts = warm_starts
        self._block_width = problem.feature_count + 1
        self._size = size = self._block_width * problem.n_outputs
        padded_hessian = allocate_aligned((size, compute_padded_length(size)))
        self._model_hessian = padded_hessian[:, :size]
        self._model_inputs = workspace.create_stacked_inputs(
            problem,
            create_gram_matrix(padded_hessian, size),
            workspace.create_gram_vectors(np.empty(size)),
            inverse_scale=problem.is_included.astype(np.float64),
            intercept_scale=1.0,
        )
        # A change of this size in the linear predictor changes the Hessian substantially.
        has_target_units = problem.family.has_identity_link
        self._predictor_scale = problem.null_model.residual_rms if has_target_units else 1.0
        self._fixes_warm_start_zeros = False
        self._states: list[PointState] = []
        self.gradient_error = 0.0

    def fix_warm_start_zeros(self) -> None:
        """Fit at each point only unpenalized columns and those that its warm start uses."""
        self._fixes_warm_start_zeros = True

    def solve(self, executor: Executor, progress_work: int = 0) -> StandardizedSolution:
        """Solve at all points, and advance the progress bar by `progress_work` in total."""
        problem = self._problem
        point_count = len(self._points)
        self._states = [PointState(start) for start in self._compute_starts(executor)]
        pending = list(range(point_count))
        reported_work = 0
        while pending:
            losses, negative_gradients, _ = self._run_pass([self._states[i] for i in pending])
            results = zip(pending, losses + problem.loss_constant, negative_gradients, strict=True)
            pending = [
                index
                for index, loss, negative_gradient in results
                if self._advance_point(index, loss, negative_gradient, executor)
            ]
            completed_work = progress_work * (point_count - len(pending)) // point_count
            executor.advance_progress(completed_work - reported_work)
            reported_work = completed_work

        parameters = np.array([state.parameters for state in self._states])
        support = np.flatnonzero(parameters.any(axis=0))
        means = np.append(np.zeros(problem.feature_count), 1.0)
        return workspace.unstack_solution(
            problem, support, parameters[:, support], means, self._points
        )

    def compute_negative_gradient(self) -> FloatArray:
        """Return minus the loss's gradient in the standardized coefficients, at the last point."""
        return self._states[-1].negative_gradient.reshape(-1, self._block_width)[:, :-1].copy()

    def _compute_starts(self, executor: Executor) -> FloatArray:
        """Return the warm starts if there are any, and otherwise the solutions on the sample."""
        problem = self._problem
        point_count = len(self._points)
        starts = np.zeros((point_count, problem.n_outputs, self._block_width))
        if self._warm_starts is not None:
            nearest = np.arange(point_count).clip(max=len(self._warm_starts) - 1)
            starts[:] = self._warm_starts[nearest].reshape(starts.shape)
        elif self._points["l1"][-1] == np.inf and not problem.is_unpenalized.any():
            starts[..., -1] = problem.null_model.intercept
        else:
            points = self._points.copy()
            max_scale = problem.columns.penalty_scale.max()
            extra_l2 = SAMPLE_L2_FRACTION * problem.null_model.hessian_sum / max_scale**2
            points["l2"][points["l1"] == 0] += extra_l2
            points["tol"] = SAMPLE_TOL
            solution = create_in_memory_driver(problem, points).solve(executor)
            outputs, features = np.divmod(solution.support, problem.feature_count)
            starts[:, outputs, features] = solution.coefs
            starts[..., -1] = solution.intercepts.reshape(point_count, -1)
        return self._clip_to_bounds(starts.reshape(point_count, -1))

    def _clip_to_bounds(self, parameters: FloatArray) -> FloatArray:
        columns = self._model_inputs.columns
        return np.clip(parameters, columns.lower, columns.upper)

    def _run_pass(self, states: list[PointState]) -> LossDerivatives:
        """Evaluate all trial points in one pass, and replace the stale Hessians."""
        trials = np.array([state.trial for state in states])
        stale_indices = np.flatnonzero([state.is_hessian_stale for state in states])
        knots, positions = _select_hessian_knots(trials[stale_indices])
        aggregate = partial(
            compute_batch_derivatives, self._problem.standardization, trials, stale_indices[knots]
        )
        derivatives = self._problem.map_reduce(aggregate, LossDerivatives.merge)
        for index, position in zip(stale_indices, positions, strict=True):
            fraction = position % 1
            states[index].weighted_hessians = [
                (1 - fraction, derivatives.hessians[math.floor(position)]),
                (fraction, derivatives.hessians[math.ceil(position)]),
            ]
        return derivatives

    def _advance_point(
        self, index: int, loss: float, negative_gradient: FloatArray, executor: Executor
    ) -> bool:
        """Accept or reject the trial point, and choose the next. Return whether to evaluate it."""
        state = self._states[index]
        point = self._points[index]
        is_first_trial = state.objective == np.inf
        objective = np.inf
        if np.isfinite(loss + negative_gradient.sum()):
            state.update_secant_pairs(negative_gradient)
            step = self._minimize_model(index, negative_gradient, executor)
            objective = loss + step.penalty
        if not is_first_trial:
            point["iterations"] += 1
        has_iterations_left = point["iterations"] < min(self._problem.spec.max_iter, MAX_PASSES)
        rounding_error = 1e3 * EPSILON * (abs(state.objective) + abs(self._problem.loss_constant))
        if not objective < state.objective + rounding_error:
            self._backtrack_step(state)
            return bool(has_iterations_left and state.stalled_step_count <= MAX_STALLED_STEPS)

        convergence_rate = 0.0 if is_first_trial else step.optimality / point["optimality"]
        is_stalled = objective > state.objective - rounding_error and convergence_rate > 0.9
        state.stalled_step_count = state.stalled_step_count + 1 if is_stalled else 0
        step_norm = np.linalg.norm(step.minimizer - state.trial) / self._predictor_scale
        state.is_hessian_stale = bool(
            step_norm > MAX_STALE_STEP_NORM or convergence_rate > MAX_STALE_CONVERGENCE_RATE
        )
        state.parameters = state.trial
        state.negative_gradient = negative_gradient
        state.objective = objective
        state.trial = step.minimizer
        state.damping /= 30
        point["loss"] = loss
        point["optimality"] = step.optimality
        if step.optimality <= point["tol"]:
            return False
        return bool(has_iterations_left and state.stalled_step_count <= MAX_STALLED_STEPS)

    def _backtrack_step(self, state: PointState) -> None:
        """Shorten a step that increased the objective: the line search, at one pass per trial."""
        if state.objective == np.inf:  # the loss overflows at the start
            shrunk = self._clip_to_bounds(state.trial / 4)
            if not abs(shrunk - state.trial).max() > EPSILON:
                raise InvalidDataError("The loss overflows. Rescale y, the offset or the bounds.")
            state.trial = shrunk
            return
        step = state.trial - state.parameters
        step_size = min(0.3, self._predictor_scale / np.linalg.norm(step))
        state.trial = state.parameters + step * step_size
        state.damping = max(100 * state.damping, 1e-3)
        state.is_hessian_stale = True
        state.stalled_step_count += 1

    def _minimize_model(
        self, index: int, negative_gradient: FloatArray, executor: Executor
    ) -> ModelStep:
        state = self._states[index]
        point = self._points[index]
        hessian_sum = self._problem.null_model.hessian_sum
        min_damping = MIN_L1_DAMPING if 0 < point["l1"] < np.inf else MIN_DAMPING
        state.fill_hessian(max(state.damping, min_damping) * hessian_sum, self._model_hessian)
        self._model_inputs.rows.target[:] = negative_gradient + self._model_hessian @ state.trial

        # With an infinite tolerance, the first point only runs the KKT check.
        model_points = self._points[[index, index]]
        model_points["tol"] = [np.inf, MODEL_TOL_FRACTION * point["tol"]]
        model_points["iterations"] = 0
        warm_starts = np.tile(np.append(state.trial, 0), (2, 1))
        driver = NewtonDriver(self._problem, model_points, warm_starts, self._model_inputs)
        driver.set_hessian_weight_sum(hessian_sum)
        if self._fixes_warm_start_zeros:
            driver.fix_warm_start_zeros()
        solution = driver.solve(executor)
        self.gradient_error = driver.gradient_error
        check, _ = model_points
        minimizer = np.zeros(self._size)
        minimizer[solution.support] = solution.coefs[-1]
        return ModelStep(check["penalty"], check["optimality"], minimizer)


def _select_hessian_knots(trials: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Return the indices of a few evenly spaced `trials`, and each one's position among those."""
    if not len(trials):
        return np.empty(0, np.intp), np.empty(0)
    trial_count, size = trials.shape
    knot_count = min(MAX_HESSIANS_PER_PASS, max(2, MAX_HESSIAN_ELEMENTS_PER_PASS // size**2))
    distances = np.linalg.norm(np.diff(trials, axis=0), axis=1) + 1e-9
    arc_lengths = np.append(0, np.cumsum(distances))
    knots = np.arange(trial_count)
    if trial_count > knot_count:
        knots = np.unique(arc_lengths.searchsorted(np.linspace(0, arc_lengths[-1], knot_count)))
    return knots, np.interp(arc_lengths, arc_lengths[knots], np.arange(len(knots)))
