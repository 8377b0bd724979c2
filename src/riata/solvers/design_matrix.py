"""X in the layouts that the kernels read. One design matrix serves all folds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from riata.kernels.jit.simd import INT8_LANE_COUNT
from riata.kernels.jit.workers import MAX_CHUNK_COUNT, ParallelState
from riata.kernels.matrices import KernelMatrix
from riata.kernels.matrices.compressed import CompressedMatrix, compute_sparse_column_moments
from riata.kernels.matrices.dense import (
    FLOAT32_ROW_BLOCK_SIZE,
    MAX_NARROW_COLUMN_COUNT,
    PANEL_SHAPE,
    DenseColumns,
    compute_dense_column_moments,
)
from riata.kernels.matrices.gram import GramMatrix
from riata.kernels.matrices.quantized import QuantizedMatrix, ScreeningCache, quantize_columns
from riata.kernels.matrices.sparse import SparseColumns
from riata.utils.arrays import ALLOCATION_MARGIN, allocate_aligned, create_readonly_view, is_sparse
from riata.utils.exceptions import NonFiniteSumError
from riata.utils.memory import has_available_memory, require_memory
from riata.utils.parallel import Executor, get_core_count, split_for_threads
from riata.utils.typing import FloatArray, Matrix, SparseMatrix

MIN_ROWS_PER_CHUNK = 256
MIN_QUANTIZED_COLUMN_COUNT = 256
MAX_FLOAT32_COLUMN_COUNT = 4096  # of a Hessian that is computed in single precision
TRANSPOSE_ROW_BLOCK_SIZE = 256  # keeps a block in the cache
SHORT_COLUMN_LENGTH = 100  # mean nonzeros, below which a reordered copy repays its cost
PACKED_FRACTION = 0.15  # of a sparse X, which each thread may copy for conjugate gradients


def get_row_chunk_count(row_count: int) -> int:
    """Return the number of partial sums over the rows. It does not depend on `n_jobs`."""
    return max(min(get_core_count(), MAX_CHUNK_COUNT, row_count // MIN_ROWS_PER_CHUNK), 1)


class MatrixUsage(NamedTuple):
    """What one fit does with a matrix, which determines its scratch memory."""

    uses_all_columns: bool  # there is no L1 term
    refreshes_hessian: bool  # so the Hessian may be approximate
    n_outputs: int
    parallel_state: ParallelState


@dataclass(frozen=True, eq=False)
class GramDesign:
    """The mean products of [X, y], which replace the rows in least squares."""

    products: FloatArray

    def create_kernel_matrix(self, usage: MatrixUsage) -> GramMatrix:
        """Return the kernels' view, with scratch memory for one fit."""
        return create_gram_matrix(self.products, len(self.products) - 1)


def create_gram_matrix(products: FloatArray, column_count: int) -> GramMatrix:
    """Return the kernels' view of the first `column_count` columns of a Gram matrix."""
    return GramMatrix(products, allocate_aligned((1, column_count + 3))[0])


class DesignMatrix(ABC):
    """X minus `shift` in each column.

    The kernels center columns implicitly, which loses precision if a mean is much larger than the
    standard deviation. Only such columns need a shift.
    """

    is_quantized = False

    def __init__(self, shift: FloatArray) -> None:
        self.shift = shift

    @property
    @abstractmethod
    def transposed(self) -> Matrix:
        """The transpose of the shifted X, for products outside the kernels."""

    @abstractmethod
    def create_kernel_matrix(self, usage: MatrixUsage) -> KernelMatrix:
        """Return the kernels' view, with scratch memory for one fit."""

    @abstractmethod
    def prepare_for_screening(self, mean: FloatArray, executor: Executor) -> None:
        """Build a copy that makes repeated KKT scans cheaper. Call it before sharing the matrix."""

    def compute_column_moments(
        self, weight: FloatArray, executor: Executor
    ) -> tuple[FloatArray, FloatArray]:
        """Return the means and variances of the shifted columns. `weight` sums to 1."""
        mean = np.empty(len(self.shift))
        variance = np.empty(len(self.shift))
        self._fill_column_moments(weight, mean, variance, executor)
        if not np.isfinite(variance).all():
            raise NonFiniteSumError
        return mean, np.maximum(variance, 0.0, out=variance)

    @abstractmethod
    def _fill_column_moments(
        self, weight: FloatArray, mean: FloatArray, variance: FloatArray, executor: Executor
    ) -> None: ...


class DenseDesignMatrix(DesignMatrix):
    """Contiguous float64 columns, and optionally an int8 copy for screening."""

    def __init__(self, X: Matrix, shift: FloatArray, executor: Executor) -> None:
        super().__init__(shift)
        requires_copy = self.requires_copy(X) or shift.any()
        columns = _copy_columns(X, shift, executor) if requires_copy else X.T
        self.columns = create_readonly_view(columns)
        self.quantized = _allocate_quantized(0, np.empty(0))

    @staticmethod
    def requires_copy(X: Matrix) -> bool:
        """Return whether X is dense, but not in the layout of the kernels."""
        if not isinstance(X, np.ndarray):
            return False
        return not (X.dtype == np.float64 and X.flags.f_contiguous and X.flags.aligned)

    @property
    def transposed(self) -> Matrix:
        return self.columns

    def create_kernel_matrix(self, usage: MatrixUsage) -> DenseColumns:
        column_count, row_count = self.columns.shape
        float32_capacity = 0
        is_tall = row_count >= FLOAT32_ROW_BLOCK_SIZE // 4
        if usage.refreshes_hessian and usage.n_outputs == 1 and is_tall:
            float32_capacity = min(column_count, 2 * row_count, MAX_FLOAT32_COLUMN_COUNT)
        narrow_size = min(float32_capacity, MAX_NARROW_COLUMN_COUNT)
        chunk_count = get_row_chunk_count(row_count)
        panel_column_count = max(float32_capacity, chunk_count * narrow_size)
        panel_row_count = min(FLOAT32_ROW_BLOCK_SIZE, _round_up(row_count, 16))
        float32_panel = allocate_aligned((panel_column_count, panel_row_count // 2))
        return DenseColumns(
            columns=self.columns,
            quantized=self.quantized,
            screening_cache=self._create_screening_cache(usage.n_outputs),
            panel=allocate_aligned(PANEL_SHAPE),
            float32_panel=float32_panel.view(np.float32),
            identity_indices=np.arange(float32_capacity, dtype=np.uint32),
            chunk_hessians=np.empty((chunk_count - 1, narrow_size, narrow_size)),
            parallel_state=usage.parallel_state,
        )

    def prepare_for_screening(self, mean: FloatArray, executor: Executor) -> None:
        column_count, row_count = self.columns.shape
        is_wide = column_count >= max(row_count / 4, MIN_QUANTIZED_COLUMN_COUNT)
        if not (is_wide and has_available_memory(2 * self.columns.size)):
            return
        quantized = _allocate_quantized(row_count, mean)

        def quantize_chunk(chunk: slice) -> None:
            scratch = np.zeros((1 + 1024 // row_count, quantized.codes.shape[1]))
            quantize_columns(self.columns, quantized, chunk.start, chunk.stop, scratch)

        executor.map(quantize_chunk, split_for_threads(column_count, 2 * self.columns.size))
        self.quantized = quantized
        self.is_quantized = True

    def _fill_column_moments(
        self, weight: FloatArray, mean: FloatArray, variance: FloatArray, executor: Executor
    ) -> None:
        def fill_chunk(chunk: slice) -> None:
            compute_dense_column_moments(self.columns[chunk], weight, mean[chunk], variance[chunk])

        executor.map(fill_chunk, split_for_threads(len(mean), self.columns.size))

    def _create_screening_cache(self, n_outputs: int) -> ScreeningCache:
        column_count, padded_row_count = self.quantized.codes.shape
        flags = np.zeros(_round_up(column_count, 64), np.uint8)
        return ScreeningCache(
            vectors=np.zeros((n_outputs, 3, padded_row_count + ALLOCATION_MARGIN)),
            products=np.zeros((n_outputs, 3, column_count), np.float32),
            scalars=np.zeros((n_outputs, 3)),
            quantized_vector=np.zeros(padded_row_count, np.int16),
            flags=flags,
            flag_words=flags.view(np.uint64),
        )


class SparseDesignMatrix(DesignMatrix):
    """CSC columns, and optionally a copy sorted by column length for screening."""

    def __init__(self, X: SparseMatrix, shift: FloatArray) -> None:
        super().__init__(shift)
        if shift.any():
            ones = scipy.sparse.csc_array(np.ones((X.shape[0], 1)))
            X = X - ones @ scipy.sparse.csc_array(shift[None])
            X.sort_indices()
        self._X = X.tocsc()
        self._by_column = _view_as_compressed(self._X)
        self._by_length = self._by_column
        self._by_length_positions = np.arange(X.shape[1], dtype=np.uint32)

    @property
    def transposed(self) -> Matrix:
        return self._X.T

    def create_kernel_matrix(self, usage: MatrixUsage) -> SparseColumns:
        row_count, column_count = self._X.shape
        nonzero_count = self._X.nnz
        has_short_columns = nonzero_count < SHORT_COLUMN_LENGTH * column_count
        packed_fraction = PACKED_FRACTION
        if (
            usage.uses_all_columns
            and has_short_columns
            and has_available_memory(32 * nonzero_count)
        ):
            packed_fraction = 1.0
        capacity = min(nonzero_count, max(int(packed_fraction * nonzero_count), 10 * row_count))
        packed = CompressedMatrix(
            np.empty(capacity), np.empty(capacity, np.uint32), np.zeros(row_count + 1, np.uint64)
        )
        return SparseColumns(
            by_column=self._by_column,
            by_length=self._by_length,
            by_length_positions=self._by_length_positions,
            products=np.empty(column_count),
            packed=packed,
            packed_rows=np.empty(capacity, np.uint32),
            packed_columns=np.zeros(column_count + 1, np.uint32),
            dense_column=np.zeros(row_count),
            chunk_products=allocate_aligned((get_row_chunk_count(row_count) - 1, column_count)),
            parallel_state=usage.parallel_state,
        )

    def prepare_for_screening(self, mean: FloatArray, executor: Executor) -> None:
        lengths = np.diff(self._X.indptr)
        if lengths.mean() < SHORT_COLUMN_LENGTH and has_available_memory(24 * self._X.nnz):
            order = np.minimum(lengths, 255).astype(np.uint8).argsort(kind="stable")
            self._by_length = _view_as_compressed(self._X[:, order])
            self._by_length_positions[order] = np.arange(len(order))

    def _fill_column_moments(
        self, weight: FloatArray, mean: FloatArray, variance: FloatArray, executor: Executor
    ) -> None:
        compute_sparse_column_moments(self._by_column, weight, mean, variance)


def create_design_matrix(X: Matrix, shift: FloatArray, executor: Executor) -> DesignMatrix:
    """Return the dense or sparse design matrix of `X - shift`."""
    return SparseDesignMatrix(X, shift) if is_sparse(X) else DenseDesignMatrix(X, shift, executor)


def _copy_columns(X: Matrix, shift: FloatArray, executor: Executor) -> FloatArray:
    """Return `(X - shift).T` in C order."""
    row_count, column_count = X.shape
    require_memory(
        8 * X.size,
        f"A column-major copy of X ({row_count:,} x {column_count:,})",
        "Pass X as centered float64 in Fortran order, or as a sparse matrix.",
    )
    columns = allocate_aligned((column_count, row_count))
    block_row_count = row_count if X.flags.f_contiguous else TRANSPOSE_ROW_BLOCK_SIZE

    def copy_chunk(chunk: slice) -> None:
        for start in range(0, row_count, block_row_count):
            rows = slice(start, start + block_row_count)
            columns[chunk, rows] = X[rows, chunk].T
        if shift.any():
            columns[chunk] -= shift[chunk, None]

    executor.map(copy_chunk, split_for_threads(column_count, X.size))
    return columns


def _allocate_quantized(row_count: int, center: FloatArray) -> QuantizedMatrix:
    column_count = len(center)
    codes = np.zeros((column_count, _round_up(row_count, INT8_LANE_COUNT)), np.int8)
    step, norm, inverse_norm, error_norm = np.empty((4, column_count))
    identity_indices = np.arange(column_count, dtype=np.uint32)
    return QuantizedMatrix(codes, center, step, norm, inverse_norm, error_norm, identity_indices)


def _view_as_compressed(X: SparseMatrix) -> CompressedMatrix:
    values = create_readonly_view(np.ascontiguousarray(X.data, np.float64))
    indices = create_readonly_view(np.ascontiguousarray(X.indices, np.int32).view(np.uint32))
    return CompressedMatrix(values, indices, X.indptr.astype(np.uint64))


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple
