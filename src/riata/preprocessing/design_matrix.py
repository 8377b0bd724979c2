"""Evaluation of a list of terms: as a design matrix, or as its product with coefficients."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import scipy.sparse

from riata.preprocessing.frame import Frame, NumericBlock
from riata.preprocessing.terms import DenseTerm, NumericTerm, SparseTerm, Term
from riata.utils.arrays import BLOCK_SIZE, is_sparse
from riata.utils.typing import FloatArray, IndexArray, Matrix, SparseMatrix

# A design matrix with sparse terms is stored dense if it is this small, or this full.
MAX_SMALL_MATRIX_SIZE = 2_000_000
MIN_DENSE_FRACTION = 0.4


class DesignMatrixBuilder:
    """Terms arranged for evaluation: the dense terms of each class are computed in one batch.

    Parameters
    ----------
    term_slices
        Each term, and the indices of its features.
    """

    def __init__(self, term_slices: Iterable[tuple[Term, slice]]) -> None:
        terms_by_class: defaultdict[type[DenseTerm], list[DenseTerm]] = defaultdict(list)
        indices_by_class: defaultdict[type[DenseTerm], list[int]] = defaultdict(list)
        self._sparse_terms: list[tuple[SparseTerm, int]] = []  # with the first feature's index
        for term, span in term_slices:
            if isinstance(term, DenseTerm):
                terms_by_class[type(term)].append(term)
                indices_by_class[type(term)] += range(span.start, span.stop)
            elif isinstance(term, SparseTerm):
                self._sparse_terms.append((term, span.start))
        self._dense_terms: list[DenseTerm] = []
        dense_indices: list[int] = []
        for term_class, terms in terms_by_class.items():
            self._dense_terms += term_class.concatenate(terms)
            dense_indices += indices_by_class[term_class]
        self._dense_indices = np.array(dense_indices, np.intp)  # of the outputs of `_dense_terms`
        self._copied_columns: tuple[str, ...] | None = None  # if they are all the dense features
        if terms_by_class.keys() <= {NumericTerm}:
            self._copied_columns = self._dense_terms[0].source_columns if terms_by_class else ()

    def build_matrix(self, frame: Frame, excluded_term: SparseTerm | None = None) -> Matrix:
        """Return the design matrix, without the features of `excluded_term`."""
        dense_block = self._transform_dense(frame)
        dense_indices = self._dense_indices
        sparse_terms = self._sparse_terms
        if excluded_term is not None:
            [excluded_start] = [start for term, start in sparse_terms if term is excluded_term]
            shift = excluded_term.feature_count
            dense_indices = dense_indices - np.where(dense_indices > excluded_start, shift, 0)
            sparse_terms = [
                (term, start - shift if start > excluded_start else start)
                for term, start in sparse_terms
                if term is not excluded_term
            ]
        if not sparse_terms and _is_increasing(dense_indices):
            return dense_block
        return _assemble_matrix(frame, dense_block, dense_indices, sparse_terms)

    def iter_products(self, frame: Frame, coef: FloatArray) -> Iterator[tuple[slice, FloatArray]]:
        """Yield blocks of rows, and their features times `coef`, which has a row per feature.

        Sparse terms are looked up, so the design matrix is never created.
        """
        is_identity = self._copied_columns is not None and not self._sparse_terms
        dense_coef = coef if is_identity else coef[self._dense_indices]
        lookups = []
        for term, start in self._sparse_terms:
            term_coef = coef[start : start + term.feature_count]
            if term_coef.any():
                lookups.append(term.create_lookup(frame, term_coef))
        if is_identity and is_sparse(frame.numeric_values):
            blocks = [slice(None)]
        else:
            size = max(64, BLOCK_SIZE // 2 // (len(dense_coef) + coef[:1].size or 1))
            blocks = [slice(start, start + size) for start in range(0, len(frame), size)]
        for rows in blocks:
            products = self._transform_dense(frame, rows) @ dense_coef
            for table, codes in lookups:
                products += table.take(codes[rows], axis=0)
            yield rows, products

    def _transform_dense(self, frame: Frame, rows: slice = slice(None)) -> Matrix:
        """Return the dense features, in the order of `_dense_indices`."""
        names = self._copied_columns
        if names is not None and not frame.has_missing_values:
            values = frame.numeric_values if rows == slice(None) else frame.numeric_values[rows]
            if names != frame.numeric_names:  # The frame has a numeric identifier.
                return values[:, [frame.numeric_indices[name] for name in names]]
            return values
        block = NumericBlock(frame, rows)
        out = np.empty((len(self._dense_indices), block.row_count))
        start = 0
        for term in self._dense_terms:
            stop = start + term.feature_count
            term.transform(block, out[start:stop])
            start = stop
        return out.T


def _is_increasing(indices: IndexArray) -> bool:
    return bool((indices[1:] > indices[:-1]).all())


def _assemble_matrix(
    frame: Frame,
    dense_block: FloatArray,
    dense_indices: IndexArray,
    sparse_terms: Sequence[tuple[SparseTerm, int]],
) -> Matrix:
    """Combine dense features and sparse terms, given with their indices, in column-major order."""
    row_count = len(frame)
    feature_count = len(dense_indices) + sum(term.feature_count for term, _ in sparse_terms)
    is_small = row_count * feature_count <= MAX_SMALL_MATRIX_SIZE
    if is_small or len(dense_indices) + len(sparse_terms) >= MIN_DENSE_FRACTION * feature_count:
        transposed = np.zeros((feature_count, row_count))
        transposed[dense_indices] = dense_block.T
        for term, start in sparse_terms:
            rows, features = term.transform(frame)
            transposed.ravel()[(features + start) * row_count + rows] = 1.0
        return transposed.T
    blocks = [_convert_to_csc(dense_block)]
    block_indices = [dense_indices]
    for term, start in sparse_terms:
        rows, features = term.transform(frame)
        entries = np.ones(len(rows)), (rows.astype(np.int32), features.astype(np.int32))
        blocks.append(scipy.sparse.csc_array(entries, shape=(row_count, term.feature_count)))
        block_indices.append(np.arange(start, start + term.feature_count))
    matrix = scipy.sparse.hstack(blocks, format="csc")
    indices = np.concatenate(block_indices)
    return matrix if _is_increasing(indices) else matrix[:, np.argsort(indices)]


def _convert_to_csc(matrix: FloatArray) -> SparseMatrix:
    """Convert a dense matrix without the coordinate format, which SciPy goes through."""
    is_nonzero = matrix.T != 0
    rows = np.broadcast_to(np.arange(len(matrix), dtype=np.int32), is_nonzero.shape)[is_nonzero]
    indptr = np.concatenate([[0], np.cumsum(np.count_nonzero(is_nonzero, axis=1))])
    indptr = indptr.astype(np.int32 if len(rows) < 2**31 else np.int64)
    values = matrix.T[is_nonzero].astype(np.float64, copy=False)
    return scipy.sparse.csc_array((values, rows, indptr), shape=matrix.shape)
