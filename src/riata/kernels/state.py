"""The memory that Python and the kernels share. Python allocates it and the kernels fill it.

Scalars are fields of NumPy records, which kernels read and write as attributes. Each record is
declared as an annotated class that is never instantiated: it types the kernels, and
`create_dtype` derives the dtype from it. Arrays are grouped in NamedTuples.
"""

from typing import NamedTuple, Protocol

import numpy as np

from riata.kernels.jit import force_inline_kernel, pass_by_pointer
from riata.kernels.jit.workers import MAX_CHUNK_COUNT, ParallelState
from riata.utils.arrays import allocate_aligned, compute_padded_length
from riata.utils.typing import FloatArray, IndexArray, RecordArray

type UInt32 = int
type UInt64 = int

_FIELD_FORMATS: frozendict[object, str] = frozendict(
    {float: "f8", int: "i8", bool: "i8", UInt32: "u4", UInt64: "u8"}
)


class Records[T](Protocol):
    """A 1-D structured array with the dtype `create_dtype(T)`."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> T: ...
    def __setitem__(self, index: int, record: T, /) -> None: ...


def create_dtype(record_class: type, *, align: bool = False) -> np.dtype[np.void]:
    """Return the structured dtype for the annotations of `record_class`, which may be nested."""
    fields = [
        (name, _FIELD_FORMATS.get(annotation) or create_dtype(annotation))
        for name, annotation in record_class.__annotations__.items()
    ]
    return np.dtype(fields, align=align)


class Entry:
    """One column of the working set. Coefficients and gradients are standardized."""

    column: UInt64
    hessian_index: UInt64  # its row and column in HessianFactor.hessian
    center: float  # this and the next two are copies from ColumnParameters
    inverse_scale: float
    penalty_scale: float
    group: int
    base_l1: float  # the L1 weight before a group or concave penalty modifies it
    l1: float  # the penalty weights and bounds at the current path point
    l2: float
    lower: float
    upper: float
    coef: float
    negative_gradient: float  # of the loss alone, at the last evaluation
    smooth_negative_gradient: float  # of the loss and the L2 term; scratch for group penalties
    trial_coef: float  # a candidate of a group step, or the extrapolation before clipping
    previous_coef: float  # at the start of the current step
    path_coef: float  # the solution at the last path point
    previous_path_coef: float  # the solution at the path point before that
    path_negative_gradient: float  # at the last path point; NaN in a new entry
    predicted_gradient_change: float  # of negative_gradient, from the last path point to this one
    mean: float  # of the raw column, under the Hessian weights
    hessian_diagonal: float  # of the loss
    diagonal_shift: float  # added to the Hessian's diagonal: the L2 weight and damping
    sign: float  # the orthant to which an active coefficient is restricted
    is_active: bool  # whether it is in the active set, and so has a row in the Cholesky factor


class PathPoint:
    """One penalty of the path: three inputs, then the results."""

    l1: float  # infinity selects the null model
    l2: float
    tol: float
    intercept: float
    loss: float
    penalty: float
    optimality: float  # the largest KKT violation divided by State.kkt_scale
    iterations: int  # Newton steps


class Config:
    """The solver's configuration. Python writes it, and kernels only read it."""

    family: int  # a code from the `losses` package
    family_parameter: float
    loss_constant: float  # the term of the loss that depends on the target alone
    has_group_or_concave_penalty: bool
    concave_start: float  # see `penalties.evaluate_concave_penalty`
    concave_end: float
    fixes_warm_start_zeros: bool  # whether a coefficient that starts at zero must stay zero
    has_intercept: bool
    is_gram: bool  # whether the matrix is a GramMatrix
    max_iter: int  # Newton steps per path point
    null_residual_rms: float  # weighted root mean square of the null model's residual
    min_penalty_weight: float  # over the standardized columns, per unit of alpha
    max_factor_size: int  # the largest working set that may be factored
    preferred_factor_size: int  # the largest that is factored without trying descent first
    row_chunk_count: int  # parallel chunks of a large evaluation
    screening_lookahead: float  # screening lowers its L1 weight by this many path steps
    removal_fraction: float  # a zero entry is removed if |gradient| < removal_fraction * l1


class State:
    """The solver's progress. Python initializes it, and kernels resume from it."""

    # Path
    point_index: int  # the current path point
    is_point_started: bool  # whether its penalty is loaded into the entries
    support_count: int  # used length of PathBuffer.support
    step_ratio: float  # the last step between path points, as a multiple of the one before
    extrapolation_factor: float  # if positive, the next evaluation may extrapolate the predictor
    previous_predictor_point: int  # 1 + the path point of WorkingSet.previous_predictor
    is_extrapolated: bool  # whether the last evaluation extrapolated the predictor

    # Working set and screening
    initial_entry_count: int  # candidates that Python has listed as the initial working set
    entry_count: int
    modeled_count: int  # leading entries whose rows of the Hessian are filled
    active_count: int  # size of the active set and of the Cholesky factor
    screened_l1_weight: float  # no column outside the working set enters above this L1 weight
    residual_path_length: float  # the sum of the residual's displacements between screenings

    # Intercept; the fields correspond to those of Entry
    intercept: float  # for the standardized columns
    intercept_negative_gradient: float
    previous_intercept: float
    path_intercept: float
    previous_path_intercept: float

    # Evaluation and line search
    needs_evaluation: bool  # whether the coefficients or the predictor are out of date
    nonzero_count: int  # columns that contribute to the predictor
    raw_intercept: float  # for the raw columns
    reverses_row_blocks: bool  # whether an evaluation reads the last row block first
    loss: float
    residual_rms: float  # weighted root mean square
    previous_objective: float  # at the start of the current step; infinity accepts any step
    backtrack_count: int  # rejections of the current step
    stalled_step_count: int  # consecutive steps without progress

    # Quadratic model
    hessian_weight_sum: float
    hessian_scale: float  # the model's Hessian is this multiple of the stored one
    step_slope: float  # see `newton.quadratic_model.record_secant`
    step_curvature: float
    damping: float  # relative diagonal shift of the Hessian, after much backtracking
    huber_curvature_floor: float  # from 0 to 1; see `losses.fill_hessian_weights`
    residual_update_sum: float  # of DescentVectors.residual_update
    is_hessian_stale: bool  # forces a refresh before the next step
    allows_approximate_hessian: bool  # float32, or without negligible rows
    requires_float64: bool  # set permanently once the factor is ill-conditioned
    has_hessian: bool  # whether the Hessian is stored, as opposed to applied by descent
    prefers_factor: bool  # set permanently once descent has run out of passes

    # KKT check
    kkt_violation: float  # the largest, less gradient_error
    screened_kkt_violation: float  # the largest among the duplicates that screening left out
    previous_kkt_violation: float  # before the current step
    kkt_scale: float  # the denominator of PathPoint.optimality
    gradient_error: float  # estimated rounding error of a gradient
    loss_error: float  # estimated rounding error of the loss

    # Cost model, in estimated nanoseconds
    stale_hessian_cost: float  # of the steps that a refreshed Hessian would have saved
    work: float  # since Python called the kernel


class Request:
    """What the kernel needs from Python before it can continue."""

    required_entry_capacity: int  # len(WorkingSet.entries)
    required_factor_capacity: int  # len(HessianFactor.active_entries)
    required_support_capacity: int  # len(PathBuffer.support)
    descent_max_passes: int  # if positive, run `minimize_by_descent` or `minimize_by_groups`
    descent_tol: float  # the KKT violation of the quadratic model at which that run stops


class SolverRecords:
    """The solver's scalars. Entry points take an array of one such record."""

    config: Config
    state: State
    request: Request


ENTRY_DTYPE = create_dtype(Entry)
PATH_POINT_DTYPE = create_dtype(PathPoint)
SOLVER_RECORDS_DTYPE = create_dtype(SolverRecords)
_SCRATCH_VECTOR_COUNT = 10


@pass_by_pointer
class ColumnParameters(NamedTuple):
    """The constants of every column."""

    center: FloatArray
    inverse_scale: FloatArray  # 0 for an excluded column
    penalty_scale: FloatArray  # converts a standardized coefficient to the penalty's scale
    penalty_factor: FloatArray
    l1_scale: FloatArray  # the L1 weight of a standardized coefficient, per unit of PathPoint.l1
    lower: FloatArray  # bounds on the standardized coefficient
    upper: FloatArray


@pass_by_pointer
class DescentVectors(NamedTuple):
    """Vectors with one value per row, for the solvers that store no Hessian."""

    residual_update: FloatArray  # minus the Hessian times the predictor's step, not centered
    predictor_direction: FloatArray  # scratch: the predictor of a trial direction
    hessian_weights: FloatArray  # the same array as LossVectors.hessian_weights


@pass_by_pointer
class ScreeningState(NamedTuple):
    """Vectors with one value per column, for screening those outside the working set."""

    screening_threshold: FloatArray  # the raw |x . r| to enter, per unit of L1; inf: not outside
    candidate_indices: IndexArray
    negative_gradient: FloatArray  # of each candidate
    critical_l1: FloatArray  # the L1 weight below which each candidate becomes nonzero
    group_indices: IndexArray  # each column's group; empty without groups
    group_order: IndexArray  # the columns sorted by group; empty without groups
    # For a tall dense matrix, and otherwise empty:
    gradient_bound_offset: FloatArray  # |gradient| <= this + State.residual_path_length
    previous_residual: FloatArray  # one value per row, from the last screening


@pass_by_pointer
class HessianFactor(NamedTuple):
    """The Hessian of the working set, and the Cholesky factor of the active set's submatrix."""

    hessian: FloatArray  # of the raw columns; a Gram matrix serves unchanged
    lower: FloatArray  # for the standardized columns
    active_entries: IndexArray  # the entry of each row of `lower`
    hessian_indices: IndexArray  # scratch: Entry.hessian_index for each row of `lower`
    inverse_scales: FloatArray  # scratch: Entry.inverse_scale for each row of `lower`
    parallel_state: ParallelState


@pass_by_pointer
class PathBuffer(NamedTuple):
    """The path points to solve, and their standardized coefficients."""

    points: RecordArray  # of PATH_POINT_DTYPE
    warm_starts: FloatArray  # (k, p + 1), for the first k points; the intercept is last
    coefs: FloatArray  # (points, capacity), for the columns in `support`
    support: IndexArray  # every column that has been nonzero
    support_positions: IndexArray  # of each column in `support`, or -1


@pass_by_pointer
class WorkingSet(NamedTuple):
    """The columns that are being fitted, and scratch for computing on them."""

    entries: RecordArray  # of ENTRY_DTYPE
    column_indices: IndexArray  # scratch
    subset_indices: IndexArray  # scratch: the columns or entries of a subset
    scratch: FloatArray  # accessed only through the three views below, one at a time
    chunk_sums: FloatArray  # scratch, (chunks, 3): the results of `losses.evaluate_loss`
    previous_predictor: FloatArray  # at the path point before the last
    parallel_state: ParallelState


def create_working_set(
    capacity: int, previous_predictor: FloatArray, parallel_state: ParallelState
) -> WorkingSet:
    """Allocate a working set with space for `capacity` entries."""
    column_indices, subset_indices = np.empty((2, capacity + 1), np.uint32)
    return WorkingSet(
        np.zeros(capacity, ENTRY_DTYPE),
        column_indices,
        subset_indices,
        allocate_aligned((_SCRATCH_VECTOR_COUNT, compute_padded_length(capacity))),
        np.empty((MAX_CHUNK_COUNT, 3)),
        previous_predictor,
        parallel_state,
    )


# Kernels create the views of WorkingSet.scratch, because each array that Python passes adds to the
# cost of every call.


class EvaluationScratch(NamedTuple):
    """Scratch for evaluating the loss and its gradient."""

    raw_coef: FloatArray  # of the columns that contribute to the predictor
    chunk_gradients: FloatArray  # (chunks, entries): X' residual over each chunk of rows
    block_gradients: FloatArray  # (chunks, entries): the same over its current row block


class ActiveSetScratch(NamedTuple):
    """Scratch for building the Hessian and for the active set method."""

    # One value per entry:
    negative_gradient: FloatArray  # of the quadratic model
    means: FloatArray
    inverse_scales: FloatArray
    raw_step: FloatArray  # by Entry.hessian_index
    hessian_products: FloatArray
    # One value per row of the factor L:
    forward_solution: FloatArray  # inverse(L) times the reduced negative gradient
    step: FloatArray
    max_step_lengths: FloatArray
    cosines: FloatArray  # of Givens rotations
    sines: FloatArray


class FreeSubspace(NamedTuple):
    """Scratch for conjugate gradients, with one value per coefficient that they move."""

    column_indices: IndexArray
    entry_indices: IndexArray
    reduced_negative_gradient: FloatArray  # of the quadratic model, including the penalty
    inverse_scales: FloatArray
    means: FloatArray
    diagonal_shifts: FloatArray
    inverse_diagonal: FloatArray  # the Jacobi preconditioner
    step: FloatArray  # the result
    direction: FloatArray
    residual: FloatArray  # of the linear system
    raw_direction: FloatArray
    hessian_products: FloatArray
    # For the line search after the iterations:
    trial_step: FloatArray  # `step`, shortened and projected; shares memory with `direction`
    trial_coef: FloatArray  # shares memory with `residual`


@force_inline_kernel
def get_evaluation_scratch(working_set: WorkingSet) -> EvaluationScratch:
    v = working_set.scratch
    return EvaluationScratch(v[-1], v[:MAX_CHUNK_COUNT], v[MAX_CHUNK_COUNT : 2 * MAX_CHUNK_COUNT])


@force_inline_kernel
def get_active_set_scratch(working_set: WorkingSet) -> ActiveSetScratch:
    v = working_set.scratch
    return ActiveSetScratch(v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9])


@force_inline_kernel
def get_free_subspace(working_set: WorkingSet) -> FreeSubspace:
    v = working_set.scratch
    direction = v[6]
    residual = v[7]
    return FreeSubspace(
        column_indices=working_set.column_indices,
        entry_indices=working_set.subset_indices,
        reduced_negative_gradient=v[0],
        inverse_scales=v[1],
        means=v[2],
        diagonal_shifts=v[3],
        inverse_diagonal=v[4],
        step=v[5],
        direction=direction,
        residual=residual,
        raw_direction=v[8],
        hessian_products=v[9],
        trial_step=direction,
        trial_coef=residual,
    )
