"""`collinearity`: near-duplicate features and variance inflation factors."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from riata.data.in_memory import InMemoryDataset
from riata.diagnostics import MAX_TABLE_ROWS, DiagnosticResult, format_table, wrap_paragraphs
from riata.model_selection.resampling import run_job
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.validation import is_data_frame, validate_matrix
from riata.spec import ModelSpec
from riata.utils.arrays import is_sparse
from riata.utils.exceptions import InvalidDataError, InvalidParameterError, NonFiniteSumError
from riata.utils.formatting import format_count, format_list, format_number
from riata.utils.memory import require_memory
from riata.utils.parallel import Executor, split_range
from riata.utils.typing import BoolArray, FeatureInput, FloatArray, IndexArray, Matrix, SparseMatrix
from riata.utils.validation import resolve_column_name, validate_integer, validate_number
lazy from riata.drawing.diagnostics import draw_correlation_matrix

HIGH_VIF = 10.0
MAX_FINITE_VIF = 1e9  # above it, rounding error cannot be distinguished from exact dependence
MIN_RELATIVE_EIGENVALUE = 1e-13
MAX_VIF_FEATURE_COUNT = 4000
MAX_PLOT_CANDIDATE_COUNT = 1000  # features among which those of the heat map are selected
BLOCK_COLUMN_COUNT = 512  # columns that are compared with all later ones at a time
COLUMNS_PER_TASK = 2048
MIN_FLOAT32_COLUMN_COUNT = 2000
FLOAT64_TOLERANCE = 1e-9  # on a correlation
FLOAT32_TOLERANCE = 2e-6


@dataclass(frozen=True, eq=False, repr=False)
class Collinearity(DiagnosticResult):
    """The linear dependencies among the p features of X. `riata.collinearity` returns it.

    Attributes
    ----------
    feature_names : list of str
        The name of each feature.
    threshold : float
        The minimum absolute correlation of near-duplicates.
    clusters : list of list of str
        In each cluster, the other features are near-duplicates of the first.
    constant : list of str
        The constant features.
    drop : list of str
        All but the first feature of each cluster, and the constant features.
    vif : array of shape (p,)
        Variance inflation factors: inf for an exact linear combination of other features, and
        NaN where undefined. A level is not regressed on the other levels of its column.
    notes : list of str
        Caveats on the result.

    Examples
    --------
    >>> import riata
    >>> result = riata.collinearity([[1, 2, 7], [2, 4, 7], [3, 6, 7], [4, 8, 7]])
    >>> result.clusters, result.constant, result.drop
    ([['x0', 'x1']], ['x2'], ['x1', 'x2'])
    """

    feature_names: list[str]
    threshold: float
    clusters: list[list[str]]
    constant: list[str]
    drop: list[str]
    vif: FloatArray
    notes: list[str]
    _columns: NormalizedColumns

    @cached_property
    def correlation(self) -> FloatArray:
        """The (p, p) correlation matrix, computed on first use. A constant feature has NaN."""
        count = len(self.feature_names)
        description = f"The correlation matrix of {count:,} features"
        require_memory(8 * count * count, description, "Use correlation_of for a subset.")
        return self._compute_correlations(slice(None))

    def correlation_of(self, terms: Iterable[str | int]) -> FloatArray:
        """Return the correlation matrix of some features.

        Parameters
        ----------
        terms : list of str or int
            The names or the indices of k features.

        Returns
        -------
        array of shape (k, k)
            The correlations. A constant feature has NaN.

        Examples
        --------
        >>> import riata
        >>> result = riata.collinearity([[1, 5, 3], [2, 1, 2], [3, 4, 1]])
        >>> result.correlation_of(["x0", 2]).round(6).tolist()
        [[1.0, -1.0], [-1.0, 1.0]]
        """
        index_by_name = {name: index for index, name in enumerate(self.feature_names)}
        indices = [index_by_name[term] if isinstance(term, str) else term for term in terms]
        return self._compute_correlations(np.array(indices, np.intp))

    def plot(
        self, ax: Axes | None = None, *, most: int = 18, features: Iterable[str | int] | None = None
    ) -> Axes:
        """Draw the correlations as a heat map.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. None creates a pyplot figure.
        most : int, default=18
            The maximum number of features. Of more, the most strongly correlated are shown.
        features : list of str or int, optional
            The names or the indices of the features to show instead.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.

        Examples
        --------
        >>> import riata
        >>> from sklearn.datasets import load_diabetes
        >>> ax = riata.collinearity(load_diabetes().data).plot(most=6)
        """
        max_feature_count = validate_integer(most, "most", 2)
        constant = set(self.constant)
        if features is None:
            candidates = dict.fromkeys(chain(*self.clusters, self.feature_names))
            names = [name for name in candidates if name not in constant][:MAX_PLOT_CANDIDATE_COUNT]
            if len(names) <= max_feature_count:
                names.sort(key=self.feature_names.index)
        else:
            candidates = dict.fromkeys(
                resolve_column_name(feature, "features", self.feature_names) for feature in features
            )
            names = [name for name in candidates if name not in constant]
            max_feature_count = len(names)
        if not names:
            raise InvalidDataError(
                "Every selected column of X is constant, so no correlation is defined.",
                argument="X",
            )
        return draw_correlation_matrix(
            self.correlation_of(names),
            names,
            max_feature_count=max_feature_count,
            total_feature_count=len(self.feature_names),
            ax=ax,
        )

    def _compute_correlations(self, indices: IndexArray | slice) -> FloatArray:
        correlations = self._columns.compute_correlations(indices)
        is_constant = self._columns.is_constant[indices]
        np.fill_diagonal(correlations, 1.0)
        correlations[is_constant] = np.nan
        correlations[:, is_constant] = np.nan
        return correlations

    def __str__(self) -> str:
        count = len(self.clusters)
        lines = [
            f"{format_count(count, 'cluster') if count else 'No clusters'} of near-duplicates "
            f"(correlation of {self.threshold:g} or more) among "
            f"{format_count(len(self.feature_names), 'feature')}."
        ]
        advice = [
            f"keep {first}; drop {format_list(others)}"
            for first, *others in self.clusters[:MAX_TABLE_ROWS]
        ]
        if count > MAX_TABLE_ROWS:
            advice.append(f"and {count - MAX_TABLE_ROWS:,} more")
        lines += wrap_paragraphs(advice, "  - ")
        if high := [j for j in np.argsort(-self.vif, kind="stable") if self.vif[j] >= HIGH_VIF]:
            title = f"{format_count(len(high), 'feature')} with a VIF of {HIGH_VIF:g} or more:"
            rows = [
                (self.feature_names[j], format_number(self.vif[j])) for j in high[:MAX_TABLE_ROWS]
            ]
            lines += ["", title, *format_table(["feature", "VIF"], rows)]
        elif not np.isnan(self.vif).all():
            lines.append(f"The largest variance inflation factor is {np.nanmax(self.vif):.3g}.")
        return "\n".join(lines + wrap_paragraphs(self.notes))


def collinearity(
    X: FeatureInput,
    *,
    threshold: float = 0.9,
    sample_weight: ArrayLike | None = None,
    degree: int = 1,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Collinearity:
    """Find near-duplicate features, and compute each feature's variance inflation factor.

    Parameters
    ----------
    X : array-like
        The features as for `riata.path`, in memory.
    threshold : float, default=0.9
        The minimum absolute correlation of near-duplicates.
    sample_weight, degree, n_jobs, progress : optional
        As in `riata.path`.

    Returns
    -------
    Collinearity
        The clusters, the factors and the correlations.

    Examples
    --------
    >>> import riata
    >>> riata.collinearity([[1, 2, 5], [2, 4, 1], [3, 6, 4], [4, 8, 3], [5, 10, 4]]).clusters
    [['x0', 'x1']]
    """
    threshold = validate_number(threshold, "threshold", maximum=1)
    if threshold == 0:
        raise InvalidParameterError("threshold must be above 0.", "threshold")
    if not is_data_frame(X):
        X = validate_matrix(X)
    spec = ModelSpec.from_parameters({"degree": degree})
    dataset = InMemoryDataset.from_inputs(X, np.zeros(X.shape[0]), spec, sample_weight)
    row_count = dataset.count_training_rows()
    if row_count < 3:
        raise InvalidDataError(
            f"Correlations require at least 3 rows of positive weight, but X has {row_count}.",
            argument="X",
        )
    encoder = dataset.feature_encoder
    names = encoder.feature_names
    sources = get_source_indices(encoder)

    def analyze_columns(executor: Executor) -> Collinearity:
        columns = NormalizedColumns.from_matrix(
            encoder.transform(dataset.batch.features),
            dataset.batch.training_weight,
            max_squared_shift=threshold / 2,
        )
        clusters = find_clusters(columns, sources, threshold, executor)
        constant = np.flatnonzero(columns.is_constant)
        constant_names = [names[j] for j in constant]
        dropped = np.sort(np.concatenate([constant, *(cluster[1:] for cluster in clusters)]))
        vif, notes = _compute_vif(columns, sources, row_count)
        if constant_names:
            notes.append(f"Constant features: {format_list(constant_names)}.")
        cluster_names = [[names[j] for j in cluster] for cluster in clusters]
        dropped_names = [names[j] for j in dropped]
        return Collinearity(
            names, threshold, cluster_names, constant_names, dropped_names, vif, notes, columns
        )

    return run_job(dataset, analyze_columns, len(names), n_jobs, progress)


def get_source_indices(encoder: FeatureEncoder) -> IndexArray:
    """Return an index for each feature, which only the levels of one column share."""
    sources = np.arange(encoder.feature_count)
    for levels in encoder.column_slices.values():
        sources[levels] = levels.start
    return sources


@dataclass(frozen=True, eq=False)
class NormalizedColumns:
    """Columns whose correlation matrix is `values.T @ values - outer(shift, shift)`.

    `shift` is nonzero only for the sparse columns, which are not centered.
    """

    values: Matrix
    shift: FloatArray
    is_constant: BoolArray

    @classmethod
    def from_matrix(cls, X: Matrix, weight: FloatArray, max_squared_shift: float = 0.25) -> Self:
        """Normalize X. A sparse column whose squared shift would be larger is centered."""
        rows = np.flatnonzero(weight)
        if len(rows) < len(weight):
            X = X[rows]
        weight = weight[rows] / weight.sum()
        with np.errstate(all="ignore"):
            if is_sparse(X):
                X = scipy.sparse.csc_array(X)
                values, shift, std = _normalize_sparse(X, weight, max_squared_shift)
            else:
                values, std = _normalize_dense(X, weight)
                shift = np.zeros(len(std))
        if not np.isfinite(std).all():
            raise NonFiniteSumError
        return cls(values, shift, std == 0)

    def compute_correlations(self, indices: IndexArray | slice) -> FloatArray:
        """Return the correlation matrix of some columns, with 0 for a constant one."""
        correlations: Matrix = self.values[:, indices].T @ self.values[:, indices]
        if is_sparse(correlations):
            correlations = correlations.toarray()
            shifts = self.shift[indices]
            for row, shift in zip(correlations, shifts, strict=True):
                row -= shift * shifts  # by row, so that no second matrix is allocated
        return np.clip(correlations, -1, 1, out=correlations)


def _normalize_dense(X: Matrix, weight: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the centered, weighted columns at unit norm, and their standard deviations."""
    values = np.array(X, np.float64, order="F")
    values -= values[0].copy()  # makes a constant column exactly 0
    values -= weight @ values
    values *= np.sqrt(weight)[:, None]
    std = np.sqrt(np.einsum("ij,ij->j", values, values))
    values /= np.where(std > 0, std, 1.0)
    return values, std


def _normalize_sparse(
    X: SparseMatrix, weight: FloatArray, max_squared_shift: float
) -> tuple[SparseMatrix, FloatArray, FloatArray]:
    """Return the values, shifts and standard deviations.

    A column with a large mean is mostly nonzero, so centering it costs little memory.
    """
    mean = weight @ X
    mean_square = weight @ X.power(2)
    is_centered = mean**2 * (1 + max_squared_shift) > mean_square * max_squared_shift
    centered = np.flatnonzero(is_centered)
    uncentered = np.flatnonzero(~is_centered)
    std = np.sqrt(mean_square - mean**2)
    centered_values, std[centered] = _normalize_dense(X[:, centered].toarray(), weight)
    inverse_std = 1 / np.where(std > 0, std, 1.0)
    scaled = X[:, uncentered].multiply(np.sqrt(weight)[:, None]).multiply(inverse_std[uncentered])
    values = scipy.sparse.hstack([scipy.sparse.csc_array(centered_values), scaled], format="csc")
    original_order = np.argsort(np.concatenate([centered, uncentered]))
    return values[:, original_order], np.where(is_centered, 0.0, mean * inverse_std), std


def find_clusters(
    columns: NormalizedColumns, sources: IndexArray, threshold: float, executor: Executor
) -> list[IndexArray]:
    """Cluster the columns greedily, block by block, without the full correlation matrix.

    Each unassigned column starts a cluster with the later unassigned columns whose absolute
    correlation with it is at least `threshold`. Columns with the same source are not compared.
    """
    values = columns.values
    column_count = len(sources)
    limit = threshold - FLOAT64_TOLERANCE
    csr_values = values.tocsr() if is_sparse(values) else None
    if csr_values is None and column_count >= MIN_FLOAT32_COLUMN_COUNT:
        values = values.astype(np.float32)
        limit = threshold - FLOAT32_TOLERANCE
    is_unassigned = ~columns.is_constant
    clusters = []
    for start in range(0, column_count, BLOCK_COLUMN_COUNT):
        block = start + np.flatnonzero(is_unassigned[start : start + BLOCK_COLUMN_COUNT])
        if csr_values is None:
            is_correlated = _compare_dense_columns(values, block, start, limit, executor)
        else:
            is_correlated = _compare_sparse_columns(columns, csr_values, block, start, limit)
        is_correlated[np.arange(len(block)), block - start] = False
        for position in np.flatnonzero(is_correlated.any(axis=1)):
            first = block[position]
            others = start + np.flatnonzero(is_correlated[position] & is_unassigned[start:])
            others = others[(others > first) & (sources[others] != sources[first])]
            if is_unassigned[first] and len(others):
                is_unassigned[others] = False
                clusters.append(np.append(first, others))
        executor.advance_progress(min(BLOCK_COLUMN_COUNT, column_count - start))
    return clusters


def _compare_dense_columns(
    values: Matrix, block: IndexArray, start: int, limit: float, executor: Executor
) -> BoolArray:
    """Return whether each column of `block` reaches `limit` with each column from `start` on."""
    block_values = values[:, block].T
    later_values = values[:, start:]
    later_count = later_values.shape[1]
    is_correlated = np.empty((len(block), later_count), bool)

    def compare_columns(columns: slice) -> None:
        correlations = block_values @ later_values[:, columns]
        is_correlated[:, columns] = np.abs(correlations, out=correlations) >= limit

    executor.map(compare_columns, split_range(later_count, 1 + later_count // COLUMNS_PER_TASK))
    return is_correlated


def _compare_sparse_columns(
    columns: NormalizedColumns,
    csr_values: SparseMatrix,
    block: IndexArray,
    start: int,
    limit: float,
) -> BoolArray:
    """Compare only columns that share a row: the shifts alone are too small to reach `limit`."""
    shift = columns.shift
    products = (columns.values[:, block].T @ csr_values).tocoo()
    correlations = products.data - shift[block][products.row] * shift[products.col]
    is_match = (np.abs(correlations) >= limit) & (products.col >= start)
    is_correlated = np.zeros((len(block), len(shift) - start), bool)
    is_correlated[products.row[is_match], products.col[is_match] - start] = True
    return is_correlated


def _compute_vif(
    columns: NormalizedColumns, sources: IndexArray, row_count: int
) -> tuple[FloatArray, list[str]]:
    """Return the variance inflation factors, and notes on those that are NaN or inf."""
    vif = np.full(len(sources), np.nan)
    varying = np.flatnonzero(~columns.is_constant)
    _, source_sizes = np.unique(sources[varying], return_counts=True)
    max_rank = len(varying) - np.count_nonzero(source_sizes > 1)  # a column's levels sum to 1
    if max_rank >= row_count:
        return vif, [
            f"Variance inflation factors are not defined: with {len(varying):,} features on "
            f"{row_count:,} rows, the others fit any feature exactly. Use a penalty."
        ]
    if len(varying) > MAX_VIF_FEATURE_COUNT:
        return vif, [
            f"Variance inflation factors are omitted above {MAX_VIF_FEATURE_COUNT:,} features."
        ]
    if len(varying):
        correlations = columns.compute_correlations(varying)
        vif[varying] = _invert_residual_variances(correlations, sources[varying])
    if np.isinf(vif).any():
        return vif, ["A VIF of inf marks a feature that is an exact combination of others."]
    return vif, []


def _invert_residual_variances(correlations: FloatArray, sources: IndexArray) -> FloatArray:
    """Return 1 over each feature's residual variance, given the features of all other sources.

    With `factor @ factor.T` the inverse correlation matrix, those variances are the diagonal of the
    inverse of a source's block. Bounding the eigenvalues keeps exact dependence finite.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    min_eigenvalue = MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    factor = eigenvectors / np.sqrt(np.maximum(eigenvalues, min_eigenvalue))
    vif = np.einsum("ij,ij->i", factor, factor)
    for source in np.flatnonzero(np.bincount(sources) > 1):
        in_source = sources == source
        inverse, _ = scipy.linalg.lapack.dtrtri(np.linalg.qr(factor[in_source].T, mode="r"))
        vif[in_source] = 1 / np.einsum("ij,ij->i", inverse, inverse)
    return np.where(vif > MAX_FINITE_VIF, np.inf, np.maximum(vif, 1.0))
