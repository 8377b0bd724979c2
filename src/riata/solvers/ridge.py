"""Closed-form ridge: one decomposition of the smaller Gram matrix serves all alphas and targets.

The optimality conditions are linear, so the KKT check is one matrix product. If rounding makes it
fail, the solver raises `KKTCheckError`, and the Newton kernel takes over.
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from riata.kernels.linalg import add_row_products
from riata.solvers import linalg
from riata.solvers.design_matrix import DenseDesignMatrix, GramDesign
from riata.solvers.moments import MULTIPLICATIONS_PER_CALL, compute_moments
from riata.solvers.problem import Problem
from riata.solvers.problem_builder import can_share_target_moments
from riata.solvers.solution import (
    KKTCheckError,
    PathRequest,
    PathSolution,
    Solver,
    StandardizedSolution,
    require_coefficient_memory,
)
from riata.utils.arrays import BLOCK_SIZE, EPSILON, allocate_aligned
from riata.utils.memory import has_available_memory
from riata.utils.parallel import Executor, split_for_threads
from riata.utils.typing import FloatArray, IndexArray

MAX_DUAL_ROW_COUNT = 5000
MAX_SHORT_PATH_DUAL_ROW_COUNT = 1500  # for a likelihood at a few alphas, descent is faster above it
PACKED_COLUMN_COUNT = 376
MIN_EIGENVALUE_RATIO = 1e-6  # of the dual kernel, for leverages as accurate as those from QR


class RidgeFit(NamedTuple):
    """A closed-form solution. The first two axes are the alphas and the targets."""

    coefs: FloatArray  # standardized, of the included features; or the dual coefficients
    losses: FloatArray
    violations: FloatArray  # upper bounds on the KKT violations


class DualRidge:
    """The dual form of an L2 penalty on a wide, dense problem.

    Let Z be the penalized columns on the penalty's scale. For any family the solution is Z'a, with
    one dual coefficient in a for each row. Its predictor is Z Z'a, so the n x n `kernel` suffices.
    """

    @staticmethod
    def supports(problem: Problem, alpha_count: int) -> bool:
        """Return whether the kernel is cheaper than working on the columns."""
        if not isinstance(problem.design, DenseDesignMatrix):
            return False
        max_row_count = MAX_SHORT_PATH_DUAL_ROW_COUNT
        if problem.family.is_least_squares or alpha_count > linalg.MAX_CHOLESKY_SHIFT_COUNT:
            max_row_count = MAX_DUAL_ROW_COUNT
        row_count = int(np.count_nonzero(problem.weight))
        is_wide = row_count <= min(problem.feature_count, max_row_count)
        return is_wide and has_available_memory(64 * row_count**2)

    def __init__(
        self, problem: Problem, executor: Executor, held_out_rows: IndexArray | None = None
    ) -> None:
        """Compute `kernel`, and in `held_out_kernel` its products with `held_out_rows`."""
        assert isinstance(problem.design, DenseDesignMatrix)
        self.problem = problem
        self._columns = problem.design.columns
        self._executor = executor
        self.rows = np.flatnonzero(problem.weight)
        self.sqrt_weight = np.sqrt(problem.weight[self.rows])
        self.penalized = np.flatnonzero(problem.is_penalized)
        self.unpenalized = unpenalized = np.flatnonzero(problem.is_unpenalized)
        center = problem.columns.center
        inverse_scale = problem.columns.inverse_scale
        values = self._get_columns(unpenalized)[:, self.rows].T
        self.unpenalized_columns = (values - center[unpenalized]) * inverse_scale[unpenalized]
        self._l2_scale = problem.compute_l2_scale(self.penalized)
        self._scale = inverse_scale[self.penalized] / self._l2_scale

        row_count = len(self.rows)
        work = len(self.penalized) * row_count * (2 + row_count // 40)
        self._chunks = split_for_threads(len(self.penalized), work)
        rows = self.rows if held_out_rows is None else np.concatenate([self.rows, held_out_rows])
        sum_products = partial(self._sum_row_products, rows.astype(np.uint32))
        products, *other_chunks = executor.map(sum_products, self._chunks)
        for chunk_products in other_chunks:
            products += chunk_products
        self.kernel, self.held_out_kernel = np.split(products[:, :row_count], [row_count])

    def compute_weighted_kernel(self) -> FloatArray:
        """Return the kernel with `sqrt_weight` applied to its rows and columns."""
        return self.kernel * self.sqrt_weight * self.sqrt_weight[:, None]

    def solve_least_squares(self, l2_weights: FloatArray) -> RidgeFit:
        """Return the dual coefficients of a least-squares problem without unpenalized features."""
        sqrt_weight = self.sqrt_weight
        kernel = self.compute_weighted_kernel()
        targets = sqrt_weight * self.problem.target[self.rows].T.reshape(-1, len(kernel))
        duals = linalg.solve_shifted_systems(kernel, targets, l2_weights)
        residuals = targets - (duals.reshape(-1, len(kernel)) @ kernel).reshape(duals.shape)
        # A standardized column has norm 1, so the norm of the dual residual bounds its violation.
        violations = np.linalg.norm(residuals - l2_weights[:, None, None] * duals, axis=-1)
        violations += EPSILON * kernel.trace() * np.linalg.norm(duals, axis=-1)
        if self.problem.spec.fit_intercept:
            violations += np.abs(residuals @ sqrt_weight)
        return RidgeFit(sqrt_weight * duals, 0.5 * np.vecdot(residuals, residuals), violations)

    def solve_partially_penalized(self, l2_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the dual and the unpenalized coefficients of one least-squares target."""
        kernel = self.compute_weighted_kernel()
        target = self.sqrt_weight * self.problem.target[self.rows]
        if not len(self.unpenalized):
            duals = linalg.solve_shifted_systems(kernel, target, l2_weights)
            return self.sqrt_weight * duals, np.empty((len(l2_weights), 0))
        columns = self.sqrt_weight[:, None] * self.unpenalized_columns
        pseudoinverse = np.linalg.pinv(columns, rtol=1e-12)

        def project_out(values: FloatArray) -> FloatArray:
            return values - columns @ (pseudoinverse @ values)

        projected_kernel = project_out(project_out(kernel).T)
        duals = linalg.solve_shifted_systems(projected_kernel, project_out(target), l2_weights)
        duals = project_out(duals.T).T
        return self.sqrt_weight * duals, (target - duals @ kernel) @ pseudoinverse.T

    def compute_primal_coefs(self, duals: FloatArray) -> FloatArray:
        """Return the standardized coefficients of the penalized features, for each dual."""
        weight = self.problem.weight
        row_coefs = np.zeros((len(duals), len(weight)))
        row_coefs[:, self.rows] = duals
        if self.problem.spec.fit_intercept:  # equivalent to centering the columns
            row_coefs -= duals.sum(axis=1, keepdims=True) * weight
        scale = self._scale / self._l2_scale
        coefs = np.empty((len(duals), len(self.penalized)))

        def fill_chunk(chunk: slice) -> None:
            for block in _iter_column_blocks(chunk, BLOCK_SIZE // 4 // max(row_coefs.shape)):
                columns = self._get_columns(self.penalized[block])
                np.matmul(row_coefs, columns.T, out=coefs[:, block])
                coefs[:, block] *= scale[block]

        self._executor.map(fill_chunk, self._chunks)
        return coefs

    def _sum_row_products(self, rows: IndexArray, chunk: slice) -> FloatArray:
        row_count = len(rows)
        products = np.zeros((row_count, row_count))
        packed = allocate_aligned((row_count, PACKED_COLUMN_COUNT))
        identity_indices = np.arange(row_count, dtype=np.uint32)
        panel_count = 1 + int(MULTIPLICATIONS_PER_CALL / PACKED_COLUMN_COUNT / row_count**2)
        for block in _iter_column_blocks(chunk, PACKED_COLUMN_COUNT * panel_count):
            self._executor.check_cancelled()
            features = self.penalized[block]
            center = self.problem.columns.center[features]
            scale = self._scale[block]
            add_row_products(
                self._columns, features, rows, center, scale, packed, identity_indices, products
            )
        return products

    def _get_columns(self, features: IndexArray) -> FloatArray:
        """Return the unscaled columns as rows: a view if `features` are consecutive."""
        if len(features) and features[-1] - features[0] == len(features) - 1:
            return self._columns[features[0] : features[-1] + 1]
        return self._columns[features]


def _iter_column_blocks(chunk: slice, block_size: int) -> Iterator[slice]:
    block_size = max(block_size, PACKED_COLUMN_COUNT)
    for start in range(chunk.start, chunk.stop, block_size):
        yield slice(start, min(start + block_size, chunk.stop))


def compute_l2_weights(problem: Problem, alphas: FloatArray) -> FloatArray:
    """Return the L2 weight of each alpha at an `l1_ratio` of 0."""
    _, l2 = problem.compute_penalty_weights(0.0)
    return alphas * l2


def _is_plain_ridge(problem: Problem, request: PathRequest) -> bool:
    """Return whether the KKT conditions are one linear system for each alpha."""
    spec = problem.spec
    if request.l1_ratio != 0 or not spec.family.is_least_squares:
        return False
    scales_l2_per_target = spec.standardize and spec.alpha_scale == "mean" and not spec.joint
    if problem.n_outputs > 1 and scales_l2_per_target:
        return False
    if spec.reweight or problem.penalty.is_bounded or problem.is_unpenalized.any():
        return False
    l2_weights = compute_l2_weights(problem, request.alphas)
    return bool(problem.is_included.any() and 0 < l2_weights[-1] <= l2_weights[0] < np.inf)


def _check_kkt(
    problem: Problem, l2_weights: FloatArray, fit: RidgeFit, max_coefs: FloatArray
) -> FloatArray:
    """Return the optimality at each alpha, or raise `KKTCheckError` if it exceeds the tolerance."""
    penalty_gradients = l2_weights[:, None] * max_coefs * problem.min_penalty_weight
    kkt_scales = np.minimum(penalty_gradients, np.sqrt(2 * fit.losses[0]))
    if not (fit.violations <= problem.tol * kkt_scales).all():
        raise KKTCheckError(f"The closed-form ridge solution exceeds tol={problem.tol:g}.")
    return (fit.violations / (kkt_scales + 1e-300)).max(axis=1)


class ClosedFormRidgeSolver(Solver):
    """Compute the coefficients of all included features, and verify them."""

    @abstractmethod
    def _fit(self, problem: Problem, l2_weights: FloatArray, executor: Executor) -> RidgeFit: ...

    def solve(self, problem: Problem, request: PathRequest, executor: Executor) -> PathSolution:
        features = np.flatnonzero(problem.is_included)
        alpha_count = len(request.alphas)
        n_outputs = problem.n_outputs
        require_coefficient_memory(alpha_count, len(features) * n_outputs)
        l2_weights = compute_l2_weights(problem, request.alphas)
        fit = self._fit(problem, l2_weights, executor)

        scaled_coefs = fit.coefs
        if not (problem.spec.standardize and problem.spec.fit_intercept):  # else the scale is 1
            scaled_coefs = fit.coefs * problem.columns.penalty_scale[features]
        max_coefs = np.maximum(scaled_coefs.max(axis=-1), -scaled_coefs.min(axis=-1))
        solution = StandardizedSolution(
            support=(features + problem.feature_count * np.arange(n_outputs)[:, None]).ravel(),
            coefs=fit.coefs.reshape(alpha_count, -1),
            intercepts=np.zeros((alpha_count, n_outputs) if n_outputs > 1 else alpha_count),
            losses=fit.losses.sum(axis=1),
            optimality=_check_kkt(problem, l2_weights, fit, max_coefs),
            iterations=np.zeros(alpha_count, np.int64),
        )
        executor.advance_progress(alpha_count)
        return PathSolution.from_standardized(problem, request.alphas, solution, self.name)


class PrimalRidgeSolver(ClosedFormRidgeSolver):
    """Decompose X'X."""

    name = "primal_ridge"

    def supports(self, problem: Problem, request: PathRequest) -> bool:
        if not _is_plain_ridge(problem, request):
            return False
        has_gram = isinstance(problem.design, GramDesign)
        if not (has_gram or (problem.n_outputs > 1 and can_share_target_moments(problem))):
            return False
        min_l2_scale = problem.compute_l2_scale(np.flatnonzero(problem.is_included)).min()
        min_l2 = compute_l2_weights(problem, request.alphas)[-1]
        return bool(min_l2 * min_l2_scale**2 >= linalg.MIN_GRAM_EIGENVALUE)

    def _fit(self, problem: Problem, l2_weights: FloatArray, executor: Executor) -> RidgeFit:
        if isinstance(problem.design, GramDesign):
            products = problem.design.products
        else:
            data = problem.data
            moments = compute_moments(data.X, data.target, data.weight, executor)
            products = moments.compute_products(centered=problem.spec.fit_intercept)
        feature_count = problem.feature_count
        features = np.flatnonzero(problem.is_included)
        l2_scale = problem.compute_l2_scale(features)
        scale = problem.columns.inverse_scale[features] / l2_scale
        if len(features) == feature_count:
            gram = products[:feature_count, :feature_count] * scale
        else:
            gram = products[np.ix_(features, features)] * scale
        gram *= scale[:, None]
        rhs = products[feature_count:, features] * scale

        coefs = linalg.solve_shifted_systems(gram, rhs, l2_weights)
        negative_gradient = rhs - (coefs.reshape(-1, len(features)) @ gram).reshape(coefs.shape)
        target_squares = products.diagonal()[feature_count:]
        losses = 0.5 * (target_squares - np.vecdot(coefs, rhs + negative_gradient))
        violations = np.abs((negative_gradient - l2_weights[:, None, None] * coefs) * l2_scale)
        return RidgeFit(coefs / l2_scale, np.maximum(losses, 0.0), violations.max(axis=-1))


class DualRidgeSolver(ClosedFormRidgeSolver):
    """Decompose X X'."""

    name = "dual_ridge"

    def supports(self, problem: Problem, request: PathRequest) -> bool:
        return _is_plain_ridge(problem, request) and DualRidge.supports(
            problem, len(request.alphas)
        )

    def _fit(self, problem: Problem, l2_weights: FloatArray, executor: Executor) -> RidgeFit:
        dual = DualRidge(problem, executor)
        fit = dual.solve_least_squares(l2_weights)
        coefs = dual.compute_primal_coefs(fit.coefs.reshape(-1, len(dual.rows)))
        return fit._replace(coefs=coefs.reshape(len(l2_weights), -1, len(dual.penalized)))


class HeldOutRidgeSolver(Solver):
    """Predict held-out rows from the dual coefficients. The primal ones would cost most time."""

    name = "held_out_ridge"

    def supports(self, problem: Problem, request: PathRequest) -> bool:
        return (
            request.held_out_rows is not None
            and len(request.held_out_rows) <= len(problem.data.weight) / 2
            and problem.n_outputs == 1
            and problem.null_model.loss != 0
            and _is_plain_ridge(problem, request)
            and DualRidge.supports(problem, len(request.alphas))
        )

    def solve(self, problem: Problem, request: PathRequest, executor: Executor) -> PathSolution:
        alpha_count = len(request.alphas)
        l2_weights = compute_l2_weights(problem, request.alphas)
        dual = DualRidge(problem, executor, request.held_out_rows)
        fit = dual.solve_least_squares(l2_weights)
        duals = fit.coefs[:, 0]
        # The root mean square coefficient is at most the largest, so this check is the stricter.
        factor_sum = problem.columns.penalty_factor[dual.penalized].sum()
        mean_squares = np.abs(np.vecdot(duals @ dual.kernel, duals)) / factor_sum
        optimality = _check_kkt(problem, l2_weights, fit, np.sqrt(mean_squares)[:, None])
        predictions = problem.target_shift + duals @ dual.held_out_kernel.T
        executor.advance_progress(alpha_count)
        return PathSolution(
            alphas=request.alphas,
            support=np.empty(0, np.int64),
            coefs=np.empty((alpha_count, 0)),
            intercepts=np.full(alpha_count, problem.target_shift),
            deviance_explained=1 - fit.losses[:, 0] / problem.null_model.loss,
            optimality=optimality,
            iterations=np.zeros(alpha_count, np.int64),
            solver_name=self.name,
            held_out_residuals=problem.data.target[request.held_out_rows] - predictions,
        )


def compute_design_svd(problem: Problem, executor: Executor) -> linalg.DesignSVD:
    """Return the SVD for leave-one-out residuals, from the smaller side of X."""
    if problem.is_included.sum() < np.count_nonzero(problem.weight):
        return linalg.compute_tall_svd(problem, executor)
    if DualRidge.supports(problem, 1):  # much faster than QR, but it squares the condition number
        dual = DualRidge(problem, executor)
        eigenvalues, eigenvectors = np.linalg.eigh(dual.compute_weighted_kernel())
        if problem.spec.fit_intercept:  # centering makes the smallest eigenvalue 0
            eigenvalues = eigenvalues[1:]
            eigenvectors = eigenvectors[:, 1:]
        if len(eigenvalues) and eigenvalues[0] > MIN_EIGENVALUE_RATIO * eigenvalues[-1]:
            target = dual.sqrt_weight * problem.target[dual.rows]
            blocks = [(eigenvectors, target)]
            return linalg.DesignSVD(np.sqrt(eigenvalues), target @ eigenvectors, blocks)
    return linalg.compute_wide_svd(problem, executor)
