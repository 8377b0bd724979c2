"""The matrix interface: the operations on raw columns that the solver needs.

Each matrix type is a NamedTuple that registers its implementations with `implements`. Dispatch
happens at compile time, so one solver serves all types. Operations that take `indices` and `count`
work on the columns `indices[:count]`.
"""

from riata.kernels.jit import implements_default, kernel
from riata.utils.typing import FloatArray, IndexArray

type KernelMatrix = tuple[object, ...]
type Costs = tuple[float, float, int]  # see `estimate_costs`


def get_row_block_size(matrix: KernelMatrix, count: int) -> int:
    """Return how many rows of `count` columns stay in cache between two operations.

    `add_matvec` and `compute_rmatvec` work on the row block that begins at `row_start` and has the
    length of their vector. A matrix that does not support row blocks returns its row count.
    """
    raise NotImplementedError


def add_matvec(
    matrix: KernelMatrix,
    indices: IndexArray,
    coef: FloatArray,
    count: int,
    row_start: int,
    out: FloatArray,
) -> None:
    """Add `X coef` to `out`."""
    raise NotImplementedError


def compute_rmatvec(
    matrix: KernelMatrix,
    indices: IndexArray,
    count: int,
    row_start: int,
    vector: FloatArray,
    out: FloatArray,
) -> None:
    """Set `out` to `X' vector`."""
    raise NotImplementedError


def screen_columns(
    matrix: KernelMatrix,
    output_index: int,
    vector: FloatArray,
    center: FloatArray,
    thresholds: FloatArray,
    l1_weight: float,
    indices: IndexArray,
    bounds: FloatArray,
) -> int:
    """List each column j whose |(x - center) . vector| may exceed `l1_weight * thresholds[j]`.

    Return the number of columns written to `indices`. For those, `bounds[j]` is an upper bound on
    the product. The vectors of one `output_index` change little between calls.
    """
    raise NotImplementedError


def set_hessian_weights(
    matrix: KernelMatrix, weight: FloatArray, allow_approximation: bool
) -> None:
    """Prepare for the operations that take these Hessian weights as `weight`. Optional."""
    raise NotImplementedError


def compute_weighted_gram(
    matrix: KernelMatrix,
    indices: IndexArray,
    start: int,
    count: int,
    weight: FloatArray,
    mean: FloatArray,
    out: FloatArray,
) -> None:
    """Set `out[a, b]` and `out[b, a]` to `sum(weight * (x_a - mean[a]) * (x_b - mean[b]))`.

    That is for a >= start. `mean` holds either the columns' means under `weight`, or zeros.
    """
    raise NotImplementedError


def compute_weighted_gram_float32(
    matrix: KernelMatrix,
    indices: IndexArray,
    count: int,
    weight: FloatArray,
    mean: FloatArray,
    inverse_scale: FloatArray,
    out: FloatArray,
) -> bool:
    """Run `compute_weighted_gram` in single precision if that is faster. Optional.

    Return whether `out` was filled. `inverse_scale` scales each column to a magnitude of about 1.
    """
    raise NotImplementedError


def apply_loss_hessian(matrix: KernelMatrix, weight: FloatArray, direction: FloatArray) -> float:
    """Multiply a predictor in place by the loss's Hessian, and return the quadratic form.

    Optional: the default Hessian is diag(weight).
    """
    raise NotImplementedError


def pack_columns(matrix: KernelMatrix, indices: IndexArray, count: int) -> bool:
    """Prepare for many Hessian products on these columns. Return whether it did. Optional."""
    raise NotImplementedError


def compute_hessian_product(
    matrix: KernelMatrix,
    is_packed: bool,
    indices: IndexArray,
    count: int,
    weight: FloatArray,
    predictor_mean: float,
    vector: FloatArray,
    predictor: FloatArray,
    out: FloatArray,
) -> None:
    """Set `out` to `X' H (X vector - predictor_mean)`, where H is the loss's Hessian. Optional.

    `is_packed` is the result of `pack_columns`, and `predictor` is scratch.
    """
    raise NotImplementedError


def compute_column_dot(matrix: KernelMatrix, column: int, vector: FloatArray) -> float:
    """Return `x . vector`."""
    raise NotImplementedError


def compute_weighted_column_dot(
    matrix: KernelMatrix, column: int, weight: FloatArray, vector: FloatArray
) -> float:
    """Return `(weight * x) . vector`. Only the base of a MultiOutputMatrix needs it."""
    raise NotImplementedError


def gather_column(matrix: KernelMatrix, column: int, rows: IndexArray, out: FloatArray) -> None:
    """Set `out[i] = x[rows[i]]` for sorted rows. Only the base of a MultiOutputMatrix needs it."""
    raise NotImplementedError


def add_weighted_column(
    matrix: KernelMatrix, column: int, scale: float, weight: FloatArray, out: FloatArray
) -> None:
    """Add `scale * weight * x` to `out`."""
    raise NotImplementedError


def compute_column_sums(
    matrix: KernelMatrix, column: int, weight: FloatArray
) -> tuple[float, float]:
    """Return the weighted sums of x and of its square."""
    raise NotImplementedError


def estimate_costs(matrix: KernelMatrix, indices: IndexArray, count: int) -> Costs:
    """Return `(pass_cost, gram_cost, factor_size)` for these columns.

    The costs are estimated nanoseconds to read them once and to compute their Gram matrix.
    `factor_size` is the count up to which a Cholesky factor is usually faster than descent.
    """
    raise NotImplementedError


def copy_hessian(
    matrix: KernelMatrix,
    indices: IndexArray,
    inverse_scales: FloatArray,
    count: int,
    out: FloatArray,
) -> None:
    """Write the lower triangle of the standardized Hessian, if the matrix stores it. Optional."""
    raise NotImplementedError


@kernel
def apply_diagonal_hessian(weight: FloatArray, direction: FloatArray) -> float:
    """Multiply `direction` in place by diag(weight), and return the quadratic form."""
    quadratic_form = 0.0
    for i in range(len(direction)):
        quadratic_form += weight[i] * direction[i] * direction[i]
        direction[i] *= weight[i]
    return quadratic_form


@kernel
def compute_unpacked_hessian_product(
    matrix: KernelMatrix,
    indices: IndexArray,
    count: int,
    weight: FloatArray,
    predictor_mean: float,
    vector: FloatArray,
    predictor: FloatArray,
    out: FloatArray,
) -> None:
    """Run `compute_hessian_product` in three passes. `predictor` keeps the middle result."""
    for i in range(len(predictor)):
        predictor[i] = -predictor_mean
    add_matvec(matrix, indices, vector, count, 0, predictor)
    apply_loss_hessian(matrix, weight, predictor)
    compute_rmatvec(matrix, indices, count, 0, predictor, out)


@implements_default(set_hessian_weights)
def _set_hessian_weights(
    matrix: KernelMatrix, weight: FloatArray, allow_approximation: bool
) -> None:
    pass


@implements_default(compute_weighted_gram_float32)
def _compute_weighted_gram_float32(
    matrix: KernelMatrix,
    indices: IndexArray,
    count: int,
    weight: FloatArray,
    mean: FloatArray,
    inverse_scale: FloatArray,
    out: FloatArray,
) -> bool:
    return False


@implements_default(apply_loss_hessian)
def _apply_loss_hessian(matrix: KernelMatrix, weight: FloatArray, direction: FloatArray) -> float:
    return apply_diagonal_hessian(weight, direction)


@implements_default(pack_columns)
def _pack_columns(matrix: KernelMatrix, indices: IndexArray, count: int) -> bool:
    return False


@implements_default(compute_hessian_product)
def _compute_hessian_product(
    matrix: KernelMatrix,
    is_packed: bool,
    indices: IndexArray,
    count: int,
    weight: FloatArray,
    predictor_mean: float,
    vector: FloatArray,
    predictor: FloatArray,
    out: FloatArray,
) -> None:
    compute_unpacked_hessian_product(
        matrix, indices, count, weight, predictor_mean, vector, predictor, out
    )


@implements_default(copy_hessian)
def _copy_hessian(
    matrix: KernelMatrix,
    indices: IndexArray,
    inverse_scales: FloatArray,
    count: int,
    out: FloatArray,
) -> None:
    pass
