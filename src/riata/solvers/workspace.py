"""The memory and threads that Python provides to the kernels, which allocate nothing."""

import time
from functools import cache, partial
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riata.families import GAUSSIAN
from riata.kernels.jit.workers import (
    FAILURE_COUNT,
    IS_STOPPED,
    MAX_CHUNK_COUNT,
    PARALLEL_STATE_SIZE,
    SERIAL_WORK,
    WORKER_COUNT,
    ParallelState,
    run_worker_loop,
)
from riata.kernels.losses import LossVectors
from riata.kernels.matrices import KernelMatrix
from riata.kernels.matrices.block_pairs import BlockPairs
from riata.kernels.matrices.dense import DenseColumns
from riata.kernels.matrices.multi_output import MultiOutputMatrix
from riata.kernels.matrices.sparse import SparseColumns
from riata.kernels.state import (
    PATH_POINT_DTYPE,
    ColumnParameters,
    DescentVectors,
    ScreeningState,
)
from riata.solvers.design_matrix import GramDesign, MatrixUsage
from riata.solvers.problem import Problem
from riata.solvers.solution import StandardizedSolution
from riata.utils.arrays import allocate_aligned, compute_padded_length, sum_rows_by_group
from riata.utils.parallel import Executor
from riata.utils.typing import BoolArray, FloatArray, IndexArray, RecordArray

TALL_ASPECT_RATIO = 10  # rows per column, from which screening keeps a bound on each gradient
PACKED_PAIR_ROW_COUNT = 264

WORKER_REQUEST_THRESHOLD = 6e5  # approximate nanoseconds of work that could have been parallel
MIN_CPU_FRACTION = 0.7  # of a core; a thread that gets less competes with other processes
MIN_MEASUREMENT_SECONDS = 0.005
BACKOFF_FACTOR = 20  # after contention, workers are disabled for this multiple of the measurement
MAX_BACKOFF_BASE_SECONDS = 0.25


class KernelInputs(NamedTuple):
    """A problem in the form that the kernels read."""

    matrix: KernelMatrix
    columns: ColumnParameters
    rows: LossVectors
    is_included: BoolArray
    is_always_active: BoolArray  # the columns that never leave the working set
    groups: IndexArray | None
    has_intercept: bool  # that the kernels fit separately from the columns


def create_path_points(
    l1: FloatArray, l2: FloatArray | float, tol: FloatArray | float
) -> RecordArray:
    """Return one record for each L1 weight. An infinite weight fits only unpenalized columns."""
    points = np.zeros(len(l1), PATH_POINT_DTYPE)
    points["l1"] = l1
    points["l2"] = l2
    points["tol"] = tol
    return points


def create_kernel_matrix(
    problem: Problem, parallel_state: ParallelState, *, uses_all_columns: bool
) -> KernelMatrix:
    """Return the kernels' view of the problem's design, with scratch memory for one fit."""
    family = problem.family
    refreshes_hessian = family.is_row_separable and not family.is_least_squares
    usage = MatrixUsage(uses_all_columns, refreshes_hessian, family.n_outputs, parallel_state)
    return problem.design.create_kernel_matrix(usage)


def create_gram_vectors(target_products: FloatArray) -> LossVectors:
    """Return the row vectors for a Gram matrix, whose target is X'y."""
    size = len(target_products)
    return GAUSSIAN.create_row_vectors(target_products, np.ones(size), np.zeros(size))


def create_single_output_inputs(problem: Problem, matrix: KernelMatrix) -> KernelInputs:
    """Return the inputs for a problem with one linear predictor."""
    family = problem.family
    if isinstance(problem.design, GramDesign):
        rows = create_gram_vectors(problem.design.products[-1, : problem.feature_count])
        has_intercept = False
    else:
        rows = family.create_row_vectors(problem.target, problem.weight, problem.data.offset)
        has_intercept = problem.spec.fit_intercept and family.has_intercept
    groups = problem.coefficient_groups
    return KernelInputs(
        matrix=family.wrap_matrix(matrix, rows),
        columns=problem.columns,
        rows=rows,
        is_included=problem.is_included,
        is_always_active=problem.is_unpenalized | problem.penalty.bounds_exclude_zero,
        groups=None if groups is None else groups[0],
        has_intercept=has_intercept,
    )


def create_stacked_inputs(
    problem: Problem,
    matrix: KernelMatrix,
    rows: LossVectors,
    inverse_scale: FloatArray,
    intercept_scale: float,
) -> KernelInputs:
    """Return the inputs for one uncentered block [X, 1] per output, with these column scales."""
    n_outputs = problem.n_outputs
    fit_intercept = problem.spec.fit_intercept

    def tile_blocks[T: np.generic](values: NDArray[T], intercept_value: float) -> NDArray[T]:
        return np.tile(np.append(values, np.array(intercept_value, values.dtype)), n_outputs)

    columns = ColumnParameters(
        center=np.zeros(n_outputs * (problem.feature_count + 1)),
        inverse_scale=tile_blocks(inverse_scale, intercept_scale if fit_intercept else 0.0),
        penalty_scale=tile_blocks(problem.columns.penalty_scale, 1.0),
        penalty_factor=tile_blocks(problem.columns.penalty_factor, 0.0),
        l1_scale=tile_blocks(problem.columns.l1_scale, 0.0),
        lower=tile_blocks(problem.columns.lower, -np.inf),
        upper=tile_blocks(problem.columns.upper, np.inf),
    )
    groups = problem.coefficient_groups
    if groups is not None:
        groups = np.column_stack([groups, groups.size + np.arange(n_outputs)]).ravel()
    is_always_active = problem.is_unpenalized | problem.penalty.bounds_exclude_zero
    return KernelInputs(
        matrix=matrix,
        columns=columns,
        rows=rows,
        is_included=tile_blocks(problem.is_included, intercept_value=False),
        is_always_active=tile_blocks(is_always_active, fit_intercept),
        groups=groups,
        has_intercept=False,
    )


def unstack_solution(
    problem: Problem, support: IndexArray, coefs: FloatArray, means: FloatArray, points: RecordArray
) -> StandardizedSolution:
    """Invert `create_stacked_inputs`. `means` has the mean of each scaled column of [X, 1]."""
    feature_count = problem.feature_count
    outputs, columns = np.divmod(support, feature_count + 1)
    intercepts = sum_rows_by_group(outputs, coefs * means[columns], problem.n_outputs)
    is_feature = columns < feature_count
    return StandardizedSolution(
        support=(outputs * feature_count + columns)[is_feature],
        coefs=coefs[:, is_feature],
        intercepts=intercepts if problem.n_outputs > 1 else intercepts[:, 0],
        losses=points["loss"],
        optimality=points["optimality"],
        iterations=points["iterations"],
    )


def create_multi_output_matrix(problem: Problem, base: KernelMatrix) -> MultiOutputMatrix:
    """Return the block-diagonal matrix that has [`base`, 1] once for each output."""
    assert isinstance(base, DenseColumns | SparseColumns)
    n_outputs = problem.n_outputs
    row_count = len(problem.weight)
    block_width = problem.feature_count + 1
    probabilities = allocate_aligned((n_outputs, row_count))
    probabilities[:] = 0.0
    hessian_diagonals = allocate_aligned((n_outputs, row_count))
    hessian_diagonals[:] = problem.weight
    residual_update_sum, row_scratch, ones = allocate_aligned((3, row_count))
    residual_update_sum[:] = 0.0
    row_scratch[:] = 0.0
    ones[:] = 1.0
    column_blocks = np.arange(n_outputs, dtype=np.uint32).repeat(block_width)
    [sorted_values] = allocate_aligned((1, n_outputs * block_width))
    [sorted_products] = allocate_aligned((1, n_outputs * block_width))
    return MultiOutputMatrix(
        base=base,
        block_width=block_width,
        is_coupled=problem.family.is_classification,
        probabilities=probabilities,
        hessian_diagonals=hessian_diagonals,
        residual_update_sum=residual_update_sum,
        row_scratch=row_scratch,
        ones=ones,
        block_starts=np.empty(n_outputs + 1, np.int64),
        intercept_positions=np.empty(n_outputs + 1, np.int64),
        sorted_columns=column_blocks.copy(),
        sorted_positions=column_blocks.copy(),
        column_blocks=column_blocks,
        sorted_values=sorted_values,
        sorted_products=sorted_products,
        pairs=create_block_pairs(problem, np.zeros(n_outputs), np.array([float(row_count)]), 0),
    )


def create_block_pairs(
    problem: Problem, cutoffs: FloatArray, mean_row_count: FloatArray, capacity: int
) -> BlockPairs:
    """Return the scratch memory for a multi-output Hessian of up to `capacity` columns."""
    size = min(capacity, 2 * (problem.feature_count + 1))
    column_blocks, positions = np.empty((2, capacity + 1), np.uint32)
    return BlockPairs(
        cutoffs=cutoffs,
        mean_row_count=mean_row_count,
        column_blocks=column_blocks,
        positions=positions,
        identity_indices=np.arange(size, dtype=np.uint32),
        rows=np.empty(len(problem.weight), np.uint32),
        packed=allocate_aligned((size, PACKED_PAIR_ROW_COUNT)),
        products=allocate_aligned((size, compute_padded_length(size))),
    )


def create_screening_state(
    inputs: KernelInputs, groups: IndexArray | None, has_warm_start: BoolArray
) -> tuple[ScreeningState, int]:
    """Return the state with the initial working set as its candidates, and that set's size."""
    columns = inputs.columns
    column_count = len(inputs.is_included)
    row_count = len(inputs.rows.target)
    threshold = np.full(column_count, np.inf)
    np.divide(columns.l1_scale, columns.inverse_scale, out=threshold, where=inputs.is_included)

    is_initial = inputs.is_always_active | has_warm_start
    initial_working_set: IndexArray
    if groups is None:
        group_indices = group_order = np.empty(0, np.uint32)
        [initial_working_set] = is_initial.nonzero()
    else:  # a group enters as a whole, with adjacent columns
        group_indices = groups.astype(np.uint32)
        group_order = np.argsort(groups, kind="stable").astype(np.uint32)
        is_initial |= inputs.is_included & (np.bincount(groups, is_initial)[groups] > 0)
        initial_working_set = group_order[is_initial[group_order]]
    candidate_indices = np.empty(column_count, np.uint32)
    candidate_indices[: len(initial_working_set)] = initial_working_set

    gradient_bound_offset = previous_residual = np.empty(0)
    is_tall = row_count >= TALL_ASPECT_RATIO * column_count
    if is_tall and groups is None and isinstance(inputs.matrix, DenseColumns):
        gradient_bound_offset = np.full(column_count, np.inf)
        previous_residual = allocate_aligned((1, row_count))[0]
        previous_residual[:] = 0.0
    state = ScreeningState(
        screening_threshold=threshold,
        candidate_indices=candidate_indices,
        negative_gradient=np.zeros(column_count),
        critical_l1=np.zeros(column_count),
        group_indices=group_indices,
        group_order=group_order,
        gradient_bound_offset=gradient_bound_offset,
        previous_residual=previous_residual,
    )
    return state, len(initial_working_set)


def create_descent_vectors(hessian_weights: FloatArray) -> DescentVectors:
    """Return the row vectors of coordinate descent and conjugate gradients."""
    length = len(hessian_weights)
    vectors = allocate_aligned((2, compute_padded_length(length)))
    residual_update, predictor_direction = vectors[:, :length]
    return DescentVectors(residual_update, predictor_direction, hessian_weights)


class SpinWorkerPool:
    """Run idle cores as workers inside the kernels of one fit.

    The workers spin instead of sleeping, because one parallel loop lasts only microseconds. That
    makes paths 1.2 times as fast on average, and up to 1.75 times. Spinning harms other processes
    that need the cores, so the pool measures its CPU time and backs off under contention.
    """

    disabled_until: ClassVar[float] = 0.0  # a `perf_counter` time, for the whole process

    def __init__(self) -> None:
        buffer = allocate_aligned((1, PARALLEL_STATE_SIZE))[0]
        self.parallel_state: ParallelState = buffer.view(np.int64)
        self.parallel_state[:] = 0
        self._generation = 0  # workers exit when it changes
        self._start_time = 0.0  # of the current measurement
        self._start_cpu_time = 0.0

    def adjust_workers(self, executor: Executor) -> float:
        """Start or stop workers between kernel calls. Return the `worker_request_threshold`.

        A kernel returns early once it has done that much serial work that workers could share.
        """
        state = self.parallel_state
        if state[WORKER_COUNT] and (executor.is_oversubscribed or self._detect_cpu_contention()):
            self.stop_workers()
        if not executor.has_free_thread or time.perf_counter() < SpinWorkerPool.disabled_until:
            return np.inf
        if state[SERIAL_WORK] < WORKER_REQUEST_THRESHOLD:
            return WORKER_REQUEST_THRESHOLD
        _compile_worker_loop()
        state[IS_STOPPED] = False
        task = partial(self._run_worker, self._generation)
        while state[WORKER_COUNT] < MAX_CHUNK_COUNT - 1 and executor.try_submit(task):
            state[WORKER_COUNT] += 1
            self._start_time = time.perf_counter()
            self._start_cpu_time = time.process_time()
        return np.inf

    def stop_workers(self) -> None:
        """Make the workers exit, without waiting. Raise `IndexError` if one of them failed."""
        state = self.parallel_state
        if state[WORKER_COUNT]:
            self._detect_cpu_contention()
        self._generation += 1
        state[IS_STOPPED] = True
        state[WORKER_COUNT] = 0
        if state[FAILURE_COUNT]:
            raise IndexError("An index was out of bounds in a kernel's worker thread.")

    def _run_worker(self, generation: int) -> None:
        while self._generation == generation:
            run_worker_loop(self.parallel_state)
            time.sleep(0)

    def _detect_cpu_contention(self) -> bool:
        """End the measurement if it is long enough, and return whether workers are disabled."""
        now = time.perf_counter()
        cpu_time = time.process_time()
        elapsed = now - self._start_time
        if elapsed > MIN_MEASUREMENT_SECONDS:
            thread_count = 1 + self.parallel_state[WORKER_COUNT]
            if cpu_time - self._start_cpu_time < MIN_CPU_FRACTION * elapsed * thread_count:
                backoff_seconds = BACKOFF_FACTOR * min(elapsed, MAX_BACKOFF_BASE_SECONDS)
                SpinWorkerPool.disabled_until = now + backoff_seconds
            self._start_time = now
            self._start_cpu_time = cpu_time
        return now < SpinWorkerPool.disabled_until


@cache
def _compile_worker_loop() -> None:
    """Compile on the fit's thread. The fit does not wait for a worker that is still compiling."""
    run_worker_loop(np.ones(PARALLEL_STATE_SIZE, np.int64))
