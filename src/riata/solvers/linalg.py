"""The linear algebra of the direct solvers: shifted systems, QR, LSMR and the SVD."""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numba.extending import get_cython_function_address
lazy from scipy.sparse.linalg import LinearOperator, lsmr

from riata.solvers.problem import Problem
from riata.utils.arrays import BLOCK_SIZE, EPSILON, get_dense_rows, is_sparse, iter_dense_blocks
from riata.utils.memory import require_memory
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray, IndexArray

# The smallest eigenvalue of the standardized X'X plus the L2 term that does not require QR.
MIN_GRAM_EIGENVALUE = 1e-9
MAX_CHOLESKY_SHIFT_COUNT = 8  # more shifts share one decomposition
MAX_EIGENDECOMPOSITION_SIZE = 40  # up to which it is as fast as a tridiagonal reduction
MIN_RELATIVE_SHIFT = 1e-10  # of the trace; smaller shifts require the eigendecomposition
LAPACK_BLOCK_SIZE = 32
MAX_SPARSE_QR_COLUMN_COUNT = 2000
UNPENALIZED_NORM_WEIGHT = 1e-8  # relative weight of an unpenalized feature in the minimum norm


def solve_shifted_systems(matrix: FloatArray, rhs: FloatArray, shifts: FloatArray) -> FloatArray:
    """Solve (matrix + shift * I) x = rhs for each shift, and for each row of a 2-D `rhs`.

    `matrix` is positive semidefinite. The component of x in its null space may be omitted.
    """
    if shifts.min() > MIN_RELATIVE_SHIFT * matrix.trace():
        with suppress(np.linalg.LinAlgError):  # rounding can make the matrix indefinite
            if len(shifts) <= MAX_CHOLESKY_SHIFT_COUNT:
                return np.array([_solve_by_cholesky(matrix, rhs, shift) for shift in shifts])
            if len(matrix) > MAX_EIGENDECOMPOSITION_SIZE:
                return _solve_by_tridiagonalization(matrix, rhs, shifts)
    return _solve_by_eigendecomposition(matrix, rhs, shifts)


def _solve_by_cholesky(matrix: FloatArray, rhs: FloatArray, shift: float) -> FloatArray:
    shifted = matrix.copy()
    shifted.flat[:: len(matrix) + 1] += shift
    factor = scipy.linalg.cho_factor(shifted.T, lower=True, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, rhs.T, check_finite=False).T


def _solve_by_eigendecomposition(
    matrix: FloatArray, rhs: FloatArray, shifts: FloatArray
) -> FloatArray:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    # The null space does not change a fit, but a tiny shift would amplify its rounding errors.
    nullity = eigenvalues.searchsorted(8 * EPSILON * abs(eigenvalues[-1]), side="right")
    eigenvalues = eigenvalues[nullity:]
    eigenvectors = eigenvectors[:, nullity:]
    rhs_count = rhs.size // len(matrix)
    rotated = (rhs @ eigenvectors).reshape(rhs_count, len(eigenvalues))
    scaled = rotated / (eigenvalues + shifts[:, None, None])
    solutions = scaled.reshape(len(shifts) * rhs_count, len(eigenvalues)) @ eigenvectors.T
    return solutions.reshape(len(shifts), *rhs.shape)


def _solve_by_tridiagonalization(
    matrix: FloatArray, rhs: FloatArray, shifts: FloatArray
) -> FloatArray:
    """Reduce `matrix` to Q T Q', at a third of the cost of `eigh`, and solve all shifted T."""
    size = len(matrix)
    rotation = np.array(matrix, order="C")  # is overwritten with Q'
    diagonal, subdiagonal, tau = np.zeros((3, size))
    work = np.empty(LAPACK_BLOCK_SIZE * size)
    _call_lapack("dsytrd", b"L", size, rotation, size, diagonal, subdiagonal, tau, work, len(work))
    _call_lapack("dorgtr", b"L", size, rotation, size, tau, work, len(work))

    # The shifted matrices form one block-diagonal system, because `subdiagonal` ends with 0.
    total_size = size * len(shifts)
    solutions = np.tile(rhs.reshape(-1, size) @ rotation.T, len(shifts))
    diagonals = diagonal + shifts[:, None]
    subdiagonals = np.tile(subdiagonal, len(shifts))
    _call_lapack(
        "dptsv", total_size, len(solutions), diagonals, subdiagonals, solutions, total_size
    )
    by_shift = solutions.reshape(-1, len(shifts), size).swapaxes(0, 1).reshape(-1, size)
    return np.reshape(by_shift @ rotation, (len(shifts), *rhs.shape))


def _call_lapack(name: str, *arguments: bytes | int | FloatArray) -> None:
    """Call SciPy's LAPACK through ctypes, which releases the GIL, unlike SciPy's wrappers."""
    info = np.zeros((), np.intc)
    buffers = [np.array(value, np.intc) if isinstance(value, int) else value for value in arguments]
    pointers = [value if isinstance(value, bytes) else value.ctypes.data for value in buffers]
    prototype = ctypes.CFUNCTYPE(None, *(ctypes.c_void_p for _ in range(len(arguments) + 1)))
    function = prototype(get_cython_function_address("scipy.linalg.cython_lapack", name))
    function(*pointers, info.ctypes.data)
    if info:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with info={info}.")


def solve_ridge_from_gram(
    gram: FloatArray, rhs: FloatArray, l2_scale: FloatArray, l2_weights: FloatArray
) -> FloatArray:
    """Minimize b' gram b / 2 - rhs' b + l2 * |l2_scale * b|^2 / 2 for each of `l2_weights`."""
    unpenalized = np.flatnonzero(l2_scale == 0)
    if not len(unpenalized):
        scaled_gram = gram / l2_scale / l2_scale[:, None]
        return solve_shifted_systems(scaled_gram, rhs / l2_scale, l2_weights) / l2_scale

    # Eliminate the unpenalized coefficients, which are linear in the others.
    penalized = np.flatnonzero(l2_scale > 0)
    cross_products = gram[np.ix_(unpenalized, penalized)]
    inverse = scipy.linalg.pinvh(gram[np.ix_(unpenalized, unpenalized)])
    base_coefs = inverse @ rhs[unpenalized]
    projection = inverse @ cross_products
    schur_complement = gram[np.ix_(penalized, penalized)] - cross_products.T @ projection
    reduced_rhs = rhs[penalized] - base_coefs @ cross_products
    coefs = np.zeros((len(l2_weights), len(rhs)))
    coefs[:, penalized] = solve_ridge_from_gram(
        schur_complement, reduced_rhs, l2_scale[penalized], l2_weights
    )
    coefs[:, unpenalized] = base_coefs - coefs[:, penalized] @ projection.T
    return coefs


def compute_triangular_factor(blocks: Iterable[FloatArray]) -> FloatArray:
    """Return R of the QR decomposition of the vertically stacked `blocks`."""
    factor = None
    for block in blocks:
        factor = np.linalg.qr(block if factor is None else np.vstack([factor, block]), mode="r")
    return np.asarray(factor)


def compute_compact_svd(
    matrix: FloatArray, dimension: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return U, s and V' without the singular values that `dimension` rounding errors explain."""
    left, singular_values, right = np.linalg.svd(matrix, full_matrices=False)
    cutoff = 8 * EPSILON * np.sqrt(dimension) * singular_values[0]
    rank = np.count_nonzero(singular_values > cutoff)
    return left[:, :rank], singular_values[:rank], right[:rank]


def iter_weighted_blocks(
    problem: Problem, target: FloatArray, features: IndexArray, executor: Executor
) -> Iterator[FloatArray]:
    """Yield the training rows of sqrt(weight) * [standardized `features`, `target`] in blocks."""
    X = problem.data.X
    column_offset = problem.column_offset[features]
    inverse_scale = problem.columns.inverse_scale[features]
    block_row_count = max(2 * len(features), BLOCK_SIZE // X.shape[1])
    for rows, values in iter_dense_blocks(X, slice(0, X.shape[0]), block_row_count):
        executor.check_cancelled()
        weight = problem.weight[rows]
        training_rows = np.flatnonzero(weight)
        standardized = (values[np.ix_(training_rows, features)] - column_offset) * inverse_scale
        block = np.column_stack([standardized, target[rows][training_rows]])
        yield block * np.sqrt(weight[training_rows, None])


def solve_least_squares(
    problem: Problem, target: FloatArray, l2_weights: FloatArray, executor: Executor
) -> FloatArray:
    """Return the standardized coefficients for a centered `target` at each of `l2_weights`.

    X'X is never formed. A solution that is not unique has the minimum norm on the penalty's scale.
    """
    features = np.flatnonzero(problem.is_included)
    l2_scale = problem.compute_l2_scale(features)
    coefs = np.zeros((len(l2_weights), problem.feature_count))
    row_count, feature_count = problem.data.X.shape
    if is_sparse(problem.data.X) and feature_count > min(MAX_SPARSE_QR_COLUMN_COUNT, row_count**2):
        coefs[:, features] = _solve_by_lsmr(problem, target, features, l2_scale, executor)
        return coefs
    require_memory(
        64 * min(row_count, feature_count) * feature_count,
        f"A QR factorization of {len(features):,} columns",
        "Use an alpha well above 0.",
    )
    factor = _compute_centered_factor(problem, target, features, executor)
    left, singular_values, right = compute_compact_svd(
        factor[:, :-1], max(row_count, feature_count)
    )
    rank = len(singular_values)
    rotated_target = factor[:, -1] @ left
    for coef, l2 in zip(coefs, l2_weights, strict=True):
        if l2 > 0:
            matrix = np.vstack([singular_values[:, None] * right, np.diag(np.sqrt(l2) * l2_scale)])
            rhs = np.concatenate([rotated_target, np.zeros(len(features))])
            coef[features] = _solve_equilibrated(matrix, rhs)
        elif rank == len(features):
            coef[features] = scipy.linalg.solve_triangular(factor[:rank, :-1], factor[:rank, -1])
        else:
            coef[features] = _solve_minimum_norm(right, rotated_target / singular_values, l2_scale)
    return coefs


def _compute_centered_factor(
    problem: Problem, target: FloatArray, features: IndexArray, executor: Executor
) -> FloatArray:
    blocks = iter_weighted_blocks(problem, target, features, executor)
    if not problem.spec.fit_intercept:
        return compute_triangular_factor(blocks)
    # A leading intercept column absorbs the rounding error of the means.
    sqrt_weights = iter(np.sqrt(problem.weight[problem.weight > 0]))
    augmented_blocks = (
        np.column_stack([np.fromiter(sqrt_weights, float, len(block)), block]) for block in blocks
    )
    return compute_triangular_factor(augmented_blocks)[1:, 1:]


def _get_norm_weights(l2_scale: FloatArray) -> FloatArray:
    """Return `l2_scale` with a small positive weight for each unpenalized feature."""
    is_penalized = l2_scale > 0
    min_scale = l2_scale.min(where=is_penalized, initial=1.0)
    return np.where(is_penalized, l2_scale, UNPENALIZED_NORM_WEIGHT * min_scale)


def _solve_equilibrated(matrix: FloatArray, rhs: FloatArray) -> FloatArray:
    """Solve least squares after scaling each column to norm 1."""
    norms = np.linalg.norm(matrix, axis=0)
    norms[norms == 0] = 1.0
    solution, *_ = np.linalg.lstsq(matrix / norms, rhs, rcond=8 * EPSILON)
    return solution / norms


def _solve_minimum_norm(
    constraints: FloatArray, rhs: FloatArray, l2_scale: FloatArray
) -> FloatArray:
    """Minimize the weighted norm of b subject to constraints @ b = rhs, with orthonormal rows."""
    norm_weights = _get_norm_weights(l2_scale)
    order = np.argsort(norm_weights)  # QR is stable for badly scaled rows if the largest are first
    q, r = np.linalg.qr((constraints / norm_weights).T[order])
    coef = np.empty(len(norm_weights))
    coef[order] = q @ scipy.linalg.solve_triangular(r, rhs, trans="T") / norm_weights[order]
    return np.asarray(coef + (rhs - constraints @ coef) @ constraints)


def _solve_by_lsmr(
    problem: Problem,
    target: FloatArray,
    features: IndexArray,
    l2_scale: FloatArray,
    executor: Executor,
) -> FloatArray:
    """Return the unpenalized solution for a sparse X, without forming a dense matrix."""
    assert is_sparse(problem.data.X)
    X = problem.data.X.tocsc()[:, features]
    column_offset = problem.column_offset[features]
    norm_weights = _get_norm_weights(l2_scale)
    scale = problem.columns.inverse_scale[features] / norm_weights
    sqrt_weight = np.sqrt(problem.weight)

    def compute_matvec(coef: FloatArray) -> FloatArray:
        executor.check_cancelled()
        return np.asarray(sqrt_weight * (X @ (scale * coef) - column_offset @ (scale * coef)))

    def compute_rmatvec(residual: FloatArray) -> FloatArray:
        products = X.T @ (sqrt_weight * residual) - column_offset * (sqrt_weight @ residual)
        return np.asarray(scale * products)

    operator = LinearOperator(X.shape, compute_matvec, compute_rmatvec, dtype=np.float64)
    coef, *_ = lsmr(
        operator, sqrt_weight * target, atol=1e-14, btol=1e-14, conlim=0, maxiter=10_000
    )
    return np.asarray(coef / norm_weights)


class DesignSVD(NamedTuple):
    """The SVD U s V' of the weighted, centered training rows on the penalty's scale."""

    singular_values: FloatArray
    rotated_target: FloatArray  # U' times the weighted target
    blocks: Iterable[tuple[FloatArray, FloatArray]]  # rows of U and of the weighted target


def compute_tall_svd(problem: Problem, executor: Executor) -> DesignSVD:
    """Compute the SVD from a QR decomposition of the rows. U is generated block by block."""
    features = np.flatnonzero(problem.is_included)
    l2_scale = problem.compute_l2_scale(features)
    blocks = iter_weighted_blocks(problem, problem.target, features, executor)
    factor = compute_triangular_factor(blocks)
    scaled_factor = factor[:, :-1] / l2_scale
    left, singular_values, right = compute_compact_svd(scaled_factor, min(scaled_factor.shape))
    rotation = (right / l2_scale).T / singular_values
    blocks = iter_weighted_blocks(problem, problem.target, features, executor)
    rotated_blocks = ((block[:, :-1] @ rotation, block[:, -1]) for block in blocks)
    return DesignSVD(singular_values, factor[:, -1] @ left, rotated_blocks)


def compute_wide_svd(problem: Problem, executor: Executor) -> DesignSVD:
    """Compute the SVD from a QR decomposition of the columns."""
    X = problem.data.X.tocsc() if is_sparse(problem.data.X) else problem.data.X
    included = np.flatnonzero(problem.is_included)
    rows = np.flatnonzero(problem.weight)
    sqrt_weight = np.sqrt(problem.weight[rows])
    block_column_count = max(len(rows), BLOCK_SIZE // len(rows))

    def iter_column_blocks() -> Iterator[FloatArray]:
        for start in range(0, len(included), block_column_count):
            executor.check_cancelled()
            features = included[start : start + block_column_count]
            block = get_dense_rows(X[:, features], rows) - problem.column_offset[features]
            if problem.spec.fit_intercept:  # remove the rounding error of the means
                block -= problem.weight[rows] @ block
            scale = problem.columns.inverse_scale[features] / problem.compute_l2_scale(features)
            yield (block * scale).T * sqrt_weight

    factor = compute_triangular_factor(iter_column_blocks())
    _, singular_values, right = compute_compact_svd(factor, min(factor.shape))
    target = sqrt_weight * problem.target[rows]
    return DesignSVD(singular_values, right @ target, [(right.T, target)])


def compute_leave_one_out_residuals(
    problem: Problem, l2_weights: FloatArray, svd: DesignSVD
) -> FloatArray:
    """Return the (alphas, rows) leave-one-out residuals of ridge: residual / (1 - leverage)."""
    weight = problem.weight[problem.weight > 0]
    shrinkage = 1 / (1 + svd.singular_values[:, None] ** 2 / l2_weights)  # the unfitted fraction
    rank = len(svd.singular_values) + int(problem.spec.fit_intercept)
    residuals = np.empty((len(weight), len(l2_weights)))
    start = 0
    for vectors, target in svd.blocks:
        rows = slice(start, start + len(target))
        start = rows.stop
        training_residuals = (vectors * svd.rotated_target) @ shrinkage
        one_minus_leverage = vectors**2 @ shrinkage
        # Add the part outside the column space. At full row rank it is only rounding error.
        if rank < len(weight):
            training_residuals += (target - vectors @ svd.rotated_target)[:, None]
            intercept_leverage = weight[rows] if problem.spec.fit_intercept else 0.0
            complement = 1 - intercept_leverage - (vectors**2).sum(axis=1)
            one_minus_leverage += np.maximum(complement, 0)[:, None]
        residuals[rows] = training_residuals / one_minus_leverage / np.sqrt(weight[rows, None])
    return residuals.T
