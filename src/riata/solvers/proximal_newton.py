"""The in-memory driver of the proximal Newton kernel: it configures, calls and resizes it."""

from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from riata.families import GAUSSIAN, Family
from riata.kernels.matrices.dense import DenseColumns
from riata.kernels.matrices.gram import GramMatrix
from riata.kernels.matrices.multi_output import MultiOutputMatrix
from riata.kernels.matrices.sparse import SPARSE_FACTOR_SIZE, SparseColumns
from riata.kernels.newton import run_newton_iterations
from riata.kernels.newton.descent import minimize_by_descent
from riata.kernels.newton.group_newton import (
    GROUP_TERM_DTYPE,
    GroupPenaltyHessian,
    minimize_by_groups,
)
from riata.kernels.state import (
    SOLVER_RECORDS_DTYPE,
    DescentVectors,
    HessianFactor,
    PathBuffer,
    create_working_set,
)
from riata.solvers import workspace
from riata.solvers.design_matrix import DesignMatrix, create_gram_matrix, get_row_chunk_count
from riata.solvers.problem import Problem
from riata.solvers.solution import StandardizedSolution, require_coefficient_memory
from riata.solvers.workspace import KernelInputs, SpinWorkerPool
from riata.utils.arrays import allocate_aligned, compute_padded_length
from riata.utils.memory import has_available_memory, require_memory
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray, RecordArray

WORK_BUDGET = 5e7  # of one kernel call: about 50 ms
INITIAL_CAPACITY = 192  # working-set entries
GROWTH_FACTOR = 1.6
MAX_FACTOR_SIZE = 8192  # with its Hessian, 1 GB
LONG_PATH_SIZE = 25  # path points, which amortize even a large Cholesky factor
SHORT_PATH_FACTOR_SIZE = 1000
GROUP_FACTOR_SIZE = 100
MAX_REFACTORED_SIZE = 400  # up to which each step of a group penalty computes a new factor
MAX_DESCENT_ITERATIONS = 40  # at one path point, before a factor of any size is allowed
MAX_DESCENT_STALLS = 4
CONCAVE_STARTS = frozendict(mcp=0.0, scad=1.0)  # in multiples of the L1 weight

# The KKT violation of a centered column is the uncentered one's plus its mean times the
# intercept's. The column of ones is scaled up until that adds at most this fraction.
CENTERING_TOL_FRACTION = 0.05
ROW_VECTORS_PER_OUTPUT = 10
COLUMN_VECTORS_PER_OUTPUT = 16


class ScreeningParameters(NamedTuple):
    """The more a scan of all columns costs, the more entries the working set retains."""

    lookahead: float  # in steps to the next path point
    removal_fraction: float  # of the L1 weight; a zero entry with a smaller gradient is removed


QUANTIZED_SCREENING = ScreeningParameters(0.4, 0.94)
DEFAULT_SCREENING = ScreeningParameters(1.25, 0.8)
GRAM_SCREENING = ScreeningParameters(3.0, 0.0)


class NewtonDriver:
    """Solve one problem at a sequence of path points, whose records it fills in.

    `warm_starts` has a row for each of the first points: the standardized coefficients, then the
    intercept. `inputs` replaces the loss of `problem` by another one with the same penalty.
    """

    def __init__(
        self,
        problem: Problem,
        points: RecordArray,
        warm_starts: FloatArray | None = None,
        inputs: KernelInputs | None = None,
    ) -> None:
        self._problem = problem
        self._points = points
        self._workers = SpinWorkerPool()
        if inputs is None:
            inputs = self._create_inputs(uses_all_columns=not points["l1"].any())
        self._matrix = inputs.matrix
        self._columns = inputs.columns
        self._rows = inputs.rows
        self._is_gram = isinstance(inputs.matrix, GramMatrix)
        self._column_count = column_count = len(inputs.is_included)
        if warm_starts is None:
            warm_starts = np.empty((0, column_count + 1))

        self._records = np.zeros(1, SOLVER_RECORDS_DTYPE)
        self._config = self._records["config"][0]
        self._state = self._records["state"][0]
        self._request = self._records["request"][0]
        has_l1 = 0 < points["l1"][-1] < np.inf
        groups = inputs.groups if has_l1 else None
        self._screening, initial_entry_count = workspace.create_screening_state(
            inputs, groups, warm_starts[:, :-1].any(axis=0)
        )
        self._state["initial_entry_count"] = initial_entry_count
        self._configure_loss(has_intercept=inputs.has_intercept)
        self._configure_strategy(len(points))
        if groups is not None or (has_l1 and problem.spec.has_concave_penalty):
            self._configure_penalty(has_groups=groups is not None)

        capacity = column_count
        if not self._is_gram:
            capacity = min(column_count, max(INITIAL_CAPACITY, initial_entry_count))
        self._working_set = create_working_set(
            capacity, np.empty(len(self._rows.target)), self._workers.parallel_state
        )
        is_small_gram = self._is_gram and column_count <= SHORT_PATH_FACTOR_SIZE
        self._factor = self._create_factor(column_count if is_small_gram else INITIAL_CAPACITY)
        self._path = PathBuffer(
            points=points,
            warm_starts=warm_starts,
            coefs=np.zeros((len(points), capacity)),
            support=np.empty(capacity, np.int64),
            support_positions=np.full(column_count, -1, np.int32),
        )

    @property
    def predictor(self) -> FloatArray:
        """The (outputs, rows) linear predictor at the last path point, with the offset."""
        return self._rows.predictor.reshape(self._problem.n_outputs, -1)

    @property
    def gradient_error(self) -> float:
        """The rounding error to expect in the gradient at the last path point."""
        return float(self._state["gradient_error"])

    def set_hessian_weight_sum(self, hessian_weight_sum: float) -> None:
        """Set the scale of the Hessian, for `inputs` that hold a quadratic model."""
        self._state["hessian_weight_sum"] = hessian_weight_sum

    def fix_warm_start_zeros(self) -> None:
        """Fit at each point only unpenalized columns and those that its warm start uses."""
        self._config["fixes_warm_start_zeros"] = True
        self._screening.screening_threshold[:] = np.inf

    def solve(self, executor: Executor, progress_work: int = 0) -> StandardizedSolution:
        """Solve at all points, and advance the progress bar by `progress_work` in total."""
        try:
            self._run_kernels(executor, progress_work)
        finally:
            self._workers.stop_workers()
        support_count = self._state["support_count"]
        points = self._points
        return StandardizedSolution(
            support=self._path.support[:support_count],
            coefs=self._path.coefs[:, :support_count],
            intercepts=points["intercept"],
            losses=points["loss"],
            optimality=points["optimality"],
            iterations=points["iterations"],
        )

    def compute_negative_gradient(self) -> FloatArray:
        """Return minus the loss's gradient in the standardized coefficients, at the last point."""
        problem = self._problem
        products = self._rows.residual  # for a Gram matrix, X' times the residual
        if isinstance(problem.design, DesignMatrix):
            transposed = problem.design.transposed
            center = problem.columns.center
            residuals = products.reshape(problem.n_outputs, -1)
            products = np.array([transposed @ row - center * row.sum() for row in residuals])
        return products * problem.columns.inverse_scale

    def _create_inputs(self, *, uses_all_columns: bool) -> KernelInputs:
        matrix = workspace.create_kernel_matrix(
            self._problem, self._workers.parallel_state, uses_all_columns=uses_all_columns
        )
        return workspace.create_single_output_inputs(self._problem, matrix)

    def _configure_loss(self, *, has_intercept: bool) -> None:
        problem = self._problem
        config = self._config
        state = self._state
        family: Family = GAUSSIAN
        loss_constant = 0.0
        if not self._is_gram:
            family = problem.family
            loss_constant = family.compute_loss_constant(problem.target, problem.weight)
        config["family"] = family.loss_code
        config["family_parameter"] = family.parameter
        config["loss_constant"] = loss_constant
        config["has_intercept"] = has_intercept
        config["is_gram"] = self._is_gram
        config["max_iter"] = problem.spec.max_iter
        config["null_residual_rms"] = problem.null_model.residual_rms
        config["min_penalty_weight"] = problem.min_penalty_weight
        state["intercept"] = problem.null_model.intercept if has_intercept else 0.0
        state["is_hessian_stale"] = True
        state["huber_curvature_floor"] = 1.0
        state["hessian_scale"] = 1.0
        state["hessian_weight_sum"] = problem.null_model.hessian_sum if loss_constant else 1.0

    def _configure_strategy(self, point_count: int) -> None:
        """Set the limits of the Cholesky factor, the row chunks and the screening parameters."""
        problem = self._problem
        config = self._config
        column_count = self._column_count
        row_count = len(problem.data.weight)
        is_wide = column_count > max(row_count * problem.n_outputs, 1024)
        max_factor_size = column_count // 2 if is_wide else column_count
        config["max_factor_size"] = min(MAX_FACTOR_SIZE, max_factor_size)
        is_amortized = self._is_gram or point_count >= LONG_PATH_SIZE
        config["preferred_factor_size"] = column_count if is_amortized else SHORT_PATH_FACTOR_SIZE
        is_dense = isinstance(self._matrix, DenseColumns)
        config["row_chunk_count"] = get_row_chunk_count(row_count) if is_dense else 1
        if self._is_gram:
            screening = GRAM_SCREENING
        elif isinstance(problem.design, DesignMatrix) and problem.design.is_quantized:
            screening = QUANTIZED_SCREENING
        else:
            screening = DEFAULT_SCREENING
        config["screening_lookahead"] = screening.lookahead
        config["removal_fraction"] = screening.removal_fraction

    def _configure_penalty(self, *, has_groups: bool) -> None:
        spec = self._problem.spec
        config = self._config
        config["has_group_or_concave_penalty"] = True
        config["concave_start"] = CONCAVE_STARTS.get(spec.reweight or "", np.inf)
        config["concave_end"] = spec.gamma
        if has_groups and not self._is_gram:  # the curvature of a group penalty speeds up descent
            max_size = max(GROUP_FACTOR_SIZE, len(self._problem.weight) // 2)
            config["preferred_factor_size"] = min(config["preferred_factor_size"], max_size)

    def _run_kernels(self, executor: Executor, progress_work: int) -> None:
        point_count = len(self._points)
        reported_work = 0
        while self._state["point_index"] < point_count:
            self._grow_buffers()
            run_newton_iterations(
                self._matrix,
                self._columns,
                self._rows,
                self._working_set,
                self._screening,
                self._factor,
                self._path,
                self._records,
                WORK_BUDGET,
                self._workers.adjust_workers(executor),
            )
            if self._request["descent_max_passes"]:
                self._workers.adjust_workers(executor)
                self._run_descent()
                self._allow_factor_if_stalled()
            completed_work = progress_work * int(self._state["point_index"]) // point_count
            executor.advance_progress(completed_work - reported_work)
            reported_work = completed_work

    @cached_property
    def _descent_vectors(self) -> DescentVectors:
        return workspace.create_descent_vectors(self._rows.hessian_weights)

    def _run_descent(self) -> None:
        """Minimize the quadratic model iteratively. These kernels compile only when needed."""
        state = self._state
        if not self._config["has_group_or_concave_penalty"]:
            minimize_by_descent(
                self._matrix, self._descent_vectors, self._working_set, self._records
            )
            return
        entry_count = state["entry_count"]
        matrix = self._matrix
        lower = self._factor.lower[:0]
        if state["has_hessian"]:
            size = self._column_count if self._is_gram else entry_count
            matrix = create_gram_matrix(self._factor.hessian, size)
            vectors = workspace.create_descent_vectors(np.ones(size))
            if entry_count <= MAX_REFACTORED_SIZE or state["prefers_factor"]:
                lower = self._factor.lower
        else:
            vectors = self._descent_vectors
        penalty_hessian = GroupPenaltyHessian(np.empty(entry_count + 1, GROUP_TERM_DTYPE), lower)
        minimize_by_groups(matrix, vectors, self._working_set, penalty_hessian, self._records)

    def _allow_factor_if_stalled(self) -> None:
        """Lift the limit on the factor of a wide problem if descent does not converge."""
        state = self._state
        is_slow = self._points[state["point_index"]]["iterations"] >= MAX_DESCENT_ITERATIONS
        is_stalled = state["stalled_step_count"] >= MAX_DESCENT_STALLS
        max_size = min(self._column_count, MAX_FACTOR_SIZE)
        if (is_slow or is_stalled) and has_available_memory(16 * max_size**2):
            self._config["max_factor_size"] = max_size
            state["prefers_factor"] = True

    def _grow_buffers(self) -> None:
        """Provide the capacities that the kernel requested when it last returned."""
        request = self._request
        if request["required_entry_capacity"] > len(self._working_set.entries):
            self._grow_working_set(2 * request["required_entry_capacity"])
        if request["required_support_capacity"] > len(self._path.support):
            self._grow_path(request["required_support_capacity"])
        if request["required_factor_capacity"] > len(self._factor.active_entries):
            self._grow_factor(request["required_factor_capacity"])

    def _grow_working_set(self, required_capacity: int) -> None:
        previous = self._working_set
        self._working_set = create_working_set(
            self._compute_capacity(required_capacity),
            previous.previous_predictor,
            self._workers.parallel_state,
        )
        self._working_set.entries[: len(previous.entries)] = previous.entries

    def _grow_path(self, required_capacity: int) -> None:
        path = self._path
        capacity = self._compute_capacity(required_capacity)
        require_coefficient_memory(len(path.points), capacity)
        solved_count = self._state["point_index"]
        coefs = np.zeros((len(path.points), capacity))
        coefs[:solved_count, : len(path.support)] = path.coefs[:solved_count]
        self._path = path._replace(coefs=coefs, support=np.resize(path.support, capacity))

    def _grow_factor(self, required_capacity: int) -> None:
        previous = self._factor
        capacity = self._compute_capacity(required_capacity)
        if isinstance(self._matrix, SparseColumns) and not self._state["prefers_factor"]:
            # The kernel turns to descent above SPARSE_FACTOR_SIZE, so more would stay unused.
            capacity = min(capacity, max(required_capacity, 3 * SPARSE_FACTOR_SIZE // 2))
        if not (self._is_gram or has_available_memory(16 * min(capacity, MAX_FACTOR_SIZE) ** 2)):
            self._config["max_factor_size"] = len(previous.active_entries)  # so use descent
            self._request["required_factor_capacity"] = 0
            return
        self._factor = factor = self._create_factor(capacity)
        if not self._is_gram:
            modeled = slice(self._state["modeled_count"])
            factor.hessian[modeled, modeled] = previous.hessian[modeled, modeled]
        active = slice(self._state["active_count"])
        factor.lower[active, active] = previous.lower[active, active]
        factor.active_entries[active] = previous.active_entries[active]

    def _create_factor(self, capacity: int) -> HessianFactor:
        capacity = min(capacity, self._config["max_factor_size"])
        shape = capacity, compute_padded_length(capacity)
        matrix = self._matrix
        active_entries, hessian_indices = np.empty((2, capacity), np.uint32)
        return HessianFactor(
            hessian=matrix.products if isinstance(matrix, GramMatrix) else allocate_aligned(shape),
            lower=allocate_aligned(shape),
            active_entries=active_entries,
            hessian_indices=hessian_indices,
            inverse_scales=np.empty(capacity),
            parallel_state=self._workers.parallel_state,
        )

    def _compute_capacity(self, required_capacity: int) -> int:
        return min(self._column_count, int(GROWTH_FACTOR * required_capacity))


class MultiOutputNewtonDriver(NewtonDriver):
    """Solve for several classes or joint targets, with one block [X, 1] for each output.

    The intercepts are unpenalized coefficients, and the kernels center nothing. `warm_starts` has
    the shape (points, outputs, features + 1).
    """

    def __init__(
        self, problem: Problem, points: RecordArray, warm_starts: FloatArray | None = None
    ) -> None:
        n_outputs = problem.n_outputs
        row_count, feature_count = problem.data.X.shape
        require_memory(
            8 * n_outputs * ROW_VECTORS_PER_OUTPUT * row_count
            + 8 * n_outputs * COLUMN_VECTORS_PER_OUTPUT * feature_count,
            f"Fitting {n_outputs:,} classes or targets on {row_count:,} x {feature_count:,} values",
            "Merge rare classes, or use fewer rows.",
        )
        self._means = problem.columns.center * problem.columns.inverse_scale
        self._intercept_scale = max(1.0, float(np.abs(self._means).max()) / CENTERING_TOL_FRACTION)
        if warm_starts is None:
            warm_starts = np.zeros((1, n_outputs, feature_count + 1))
            warm_starts[..., -1] = problem.null_model.intercept
        points["tol"] /= 1 + CENTERING_TOL_FRACTION
        super().__init__(problem, points, self._stack_warm_starts(warm_starts))
        if not problem.family.is_classification:  # the Hessian is block diagonal, so mostly zeros
            self._config["preferred_factor_size"] = GROUP_FACTOR_SIZE
        elif not points["l1"].any():  # all columns enter, and conjugate gradients converge fast
            self._config["preferred_factor_size"] = SHORT_PATH_FACTOR_SIZE

    def solve(self, executor: Executor, progress_work: int = 0) -> StandardizedSolution:
        stacked = super().solve(executor, progress_work)
        points = self._points
        points["optimality"] *= 1 + CENTERING_TOL_FRACTION
        means = np.append(self._means, self._intercept_scale)
        return workspace.unstack_solution(
            self._problem, stacked.support, stacked.coefs, means, points
        )

    def _stack_warm_starts(self, warm_starts: FloatArray) -> FloatArray:
        """Flatten the outputs, and convert each intercept to the coefficient of its ones."""
        block_width = warm_starts.shape[-1]
        stacked = np.zeros((len(warm_starts), warm_starts[0].size + 1))
        stacked[:, :-1] = warm_starts.reshape(len(warm_starts), -1)
        intercepts = stacked[:, block_width - 1 :: block_width]
        intercepts -= warm_starts[..., :-1] @ self._means
        intercepts /= self._intercept_scale
        return stacked

    def _create_inputs(self, *, uses_all_columns: bool) -> KernelInputs:
        problem = self._problem
        base = workspace.create_kernel_matrix(
            problem, self._workers.parallel_state, uses_all_columns=False
        )
        matrix = workspace.create_multi_output_matrix(problem, base)
        rows = problem.family.create_row_vectors(
            problem.target, problem.weight, problem.data.offset
        )
        return workspace.create_stacked_inputs(
            problem, matrix, rows, problem.columns.inverse_scale, self._intercept_scale
        )

    def _create_factor(self, capacity: int) -> HessianFactor:
        """Also resize the matrix's scratch memory for the Hessian."""
        factor = super()._create_factor(capacity)
        matrix = cast(MultiOutputMatrix, self._matrix)
        pairs = workspace.create_block_pairs(
            self._problem,
            matrix.pairs.cutoffs,
            matrix.pairs.mean_row_count,
            len(factor.active_entries),
        )
        self._matrix = matrix._replace(pairs=pairs)
        return factor


def create_in_memory_driver(
    problem: Problem, points: RecordArray, warm_starts: FloatArray | None = None
) -> NewtonDriver:
    """Return the driver for the rows in `problem.data`."""
    driver_class = MultiOutputNewtonDriver if problem.n_outputs > 1 else NewtonDriver
    return driver_class(problem, points, warm_starts)
