"""Target leakage: columns that explain nearly all of y by themselves.

The check fits no model. It compares each column with y on a sample of the rows, by measures that
no monotone transformation of the column can defeat.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import add
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from riata.data.batch import Batch
from riata.data.dataset import Dataset
from riata.families import EVENT_COLUMN, TIME_COLUMN, Family
from riata.models import FittedModel
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.frame import Frame, get_numeric_values
from riata.utils.arrays import get_dense_rows, is_sparse, sum_by_group
from riata.utils.exceptions import TargetLeakageWarning
from riata.utils.formatting import format_list
from riata.utils.typing import FloatArray, IndexArray, Matrix

LEAKAGE_ADVICE = "Drop a column that is derived from y, or that is unknown at prediction time."

# A column leaks if it leaves at most this fraction of the variance of y unexplained. The limits are
# from the tuning tables of benchmarks/false_alarms.py, and further ones outside its report set.
MAX_UNEXPLAINED_CLASS_FRACTION = 0.15  # 4% of wrong labels in two equal classes
MAX_UNEXPLAINED_FRACTION = 0.07
MAX_UNEXPLAINED_SMALL_TABLE_FRACTION = 0.03
SMALL_TABLE_ROW_COUNT = 200
# If another column comes close, y is merely easy to predict. Each must leave at least the leak's
# fraction times the ratio, and a margin that is smaller beside an exact function of y.
MIN_UNEXPLAINED_RATIO = 3.0
MIN_UNEXPLAINED_BY_OTHERS = 0.12
MIN_UNEXPLAINED_BY_OTHERS_IF_EXACT = 0.02
MAX_EXACT_UNEXPLAINED_FRACTION = 0.002
MAX_LEAK_COUNT = 3  # they must also be fewer than half of the columns
MAX_UNEXPLAINED_BY_FIRST_OF_SEVERAL = 0.04  # weaker ones may be related measurements, as in iris
MAX_REGRESSION_LEVEL_COUNT = 12  # more levels identify the units of a panel, not ranges of y
MIN_ROW_COUNT = 30
MIN_INFORMATIVE_ROW_COUNT = 8  # a row is informative unless it has the most frequent value of y
CLIPPED_FRACTION = 0.02  # of each tail, so that a few outliers do not decide a correlation

MAX_SAMPLE_ROW_COUNT = 20_000
MAX_SAMPLE_ELEMENTS = 2_000_000
# The columns are compared on the first rows of the sample that reach both counts.
COMPARED_ROW_COUNT = 2000
COMPARED_INFORMATIVE_ROW_COUNT = 100
MAX_COMPARED_COLUMN_COUNT = 100  # of the numeric ones


class RowSample(NamedTuple):
    """Rows of positive weight."""

    numeric_values: Matrix
    level_indices: IndexArray  # (rows, categorical columns)
    target: FloatArray  # encoded
    offset: FloatArray

    @classmethod
    def concatenate(cls, samples: Sequence[Self]) -> Self:
        """Return the rows of all `samples`."""
        matrices, *arrays = zip(*samples, strict=True)
        if is_sparse(matrices[0]):
            return cls(scipy.sparse.vstack(matrices, "csr"), *map(np.concatenate, arrays))
        return cls(np.concatenate(matrices), *map(np.concatenate, arrays))

    def take_rows(self, rows: IndexArray) -> RowSample:
        """Return a copy of `rows`."""
        return RowSample(
            self.numeric_values[rows],
            self.level_indices[rows],
            self.target[rows],
            self.offset[rows],
        )


class Response(NamedTuple):
    """One part of y that a column may be derived from, on some rows of a sample."""

    values: FloatArray
    rows: IndexArray
    is_class: bool

    @property
    def max_unexplained(self) -> float:
        """The largest fraction of its variance that a leaking column leaves unexplained."""
        if self.is_class:
            return MAX_UNEXPLAINED_CLASS_FRACTION
        if len(self.rows) < SMALL_TABLE_ROW_COUNT:
            return MAX_UNEXPLAINED_SMALL_TABLE_FRACTION
        return MAX_UNEXPLAINED_FRACTION


def find_leakage(dataset: Dataset, *, head_only: bool = False) -> TargetLeakageWarning | None:
    """Return a warning if a few columns explain nearly all of y and the others far less.

    On streamed rows this takes one pass, unless `head_only` limits it to the first rows.
    """
    optional_columns = _list_optional_columns(dataset)
    row_count = dataset.count_training_rows()
    if len(optional_columns) < 3 or row_count < MIN_ROW_COUNT:
        return None
    head = dataset.read_head()
    if head_only:
        [sample] = _sample_rows(head.row_count, head)
    else:
        sample = RowSample.concatenate(dataset.map_reduce(partial(_sample_rows, row_count), add))
    encoder = dataset.feature_encoder
    categorical_names = list(encoder.categorical_terms)
    numeric_names = (
        head.features.numeric_names if isinstance(head.features, Frame) else encoder.column_names
    )
    numeric_indices = np.flatnonzero([name in optional_columns for name in numeric_names])
    leaks: list[str] = []
    for response in _iter_responses(sample, dataset.spec.family):
        rows = sample.take_rows(response.rows)
        indices = _screen_columns(rows.numeric_values, numeric_indices, response)
        columns = get_dense_rows(rows.numeric_values[:, indices], slice(None)).T
        unexplained = {
            numeric_names[index]: _compare_numeric_column(column, response)
            for index, column in zip(indices, columns, strict=True)
        }
        unexplained |= {
            name: _compare_categorical_column(levels, response)
            for name, levels in zip(categorical_names, rows.level_indices.T, strict=True)
            if name in optional_columns
        }
        leaks += _select_leaks(
            unexplained, _compare_numeric_column(rows.offset, response), response.max_unexplained
        )
    if not leaks:
        return None
    leaks = list(dict.fromkeys(leaks))
    return TargetLeakageWarning(f"{describe_leakage(leaks)} {LEAKAGE_ADVICE}", leaks)


def has_dominant_columns(model: FittedModel) -> bool:
    """Return whether a few columns have most of the effect on an output, as leaking ones would."""
    sources = list_feature_sources(model.training.feature_encoder)
    _, column_indices = np.unique([source[0] for source in sources], return_inverse=True)
    for squares in (np.atleast_2d(model.coef) * model.training.feature_std) ** 2:
        effects = np.sort(np.bincount(column_indices, squares))[::-1]
        leak_count = min(MAX_LEAK_COUNT, (len(effects) - 1) // 2)
        if effects[:leak_count].sum() > effects[leak_count:].sum():
            return True
    return False


def exclude_columns[D: Dataset](dataset: D, columns: Sequence[str]) -> D:
    """Return `dataset` with an infinite penalty factor on `columns`, in its folds too."""
    encoder = dataset.feature_encoder
    factors = dataset.feature_options.penalty_factor
    if not isinstance(factors, dict):
        values = dataset.penalty.penalty_factor.tolist()
        factors = dict(zip(encoder.feature_names, values, strict=True))
    options = replace(
        dataset.feature_options, penalty_factor=factors | dict.fromkeys(columns, np.inf)
    )
    return replace(dataset, feature_options=options, penalty=options.resolve(encoder))


def list_feature_sources(encoder: FeatureEncoder) -> list[tuple[str, ...]]:
    """Return the columns that each feature is computed from."""
    return [sources for term in encoder.terms for sources in term.iter_feature_sources()]


def format_columns(columns: Sequence[str]) -> str:
    """Return the quoted names."""
    return format_list(list(map(repr, columns)))


def describe_leakage(columns: Sequence[str]) -> str:
    """Return the sentence that names the leaking `columns`."""
    verb = "explains" if len(columns) == 1 else "each explain"
    return f"Possible target leakage: {format_columns(columns)} alone {verb} nearly all of y."


def _list_optional_columns(dataset: Dataset) -> set[str]:
    """Return the columns that the fit may use, and that no bound forces it to use."""
    penalty = dataset.penalty
    sources = list_feature_sources(dataset.feature_encoder)
    included = np.flatnonzero(penalty.penalty_factor < np.inf)
    forced = np.flatnonzero((penalty.lower > 0) | (penalty.upper < 0))
    columns = {name for index in included for name in sources[index]}
    return columns - {name for index in forced for name in sources[index]}


def _sample_rows(total_row_count: int, batch: Batch) -> list[RowSample]:
    """Return the part of a sample of all `total_row_count` rows that is in `batch`."""
    matrix = get_numeric_values(batch.features)
    elements_per_row = max(matrix.size / batch.row_count, 1)  # stored ones, if it is sparse
    sample_size = np.clip(MAX_SAMPLE_ELEMENTS / elements_per_row, 200, MAX_SAMPLE_ROW_COUNT)
    rows = np.flatnonzero(batch.training_weight)
    if sample_size < total_row_count:
        draws = np.random.default_rng(len(rows)).random(len(rows))
        rows = rows[draws < sample_size / total_row_count]
    terms = batch.feature_encoder.categorical_terms
    level_indices = np.empty((len(rows), len(terms)), np.intp)
    for indices, (name, term) in zip(level_indices.T, terms.items(), strict=True):
        assert isinstance(batch.features, Frame)
        column = batch.features.categories[name]
        indices[:] = term.find_level_indices(column.labels)[column.codes[rows]]
    offset = np.zeros(len(rows)) if batch.offset is None else batch.offset[rows]
    return [RowSample(matrix[rows], level_indices, batch.y[rows], offset)]


def _iter_responses(sample: RowSample, family: Family) -> Iterator[Response]:
    """Yield the parts of y that vary enough to distinguish a leak from chance."""
    target = sample.target
    rows = np.random.default_rng(0).permutation(len(target))
    if family.is_survival:
        event_rows = rows[target[rows, EVENT_COLUMN] > 0]  # a censored time is not the outcome
        responses = [
            Response(target[:, TIME_COLUMN], event_rows, is_class=False),
            Response(target[:, EVENT_COLUMN], rows, is_class=True),
        ]
    else:
        columns = list(target.reshape(len(rows), -1).T)
        if sample.offset.any() and family.has_log_link:  # the rate
            columns.append(target * np.exp(sample.offset.min() - sample.offset))
        responses = [Response(column, rows, family.is_classification) for column in columns]
    for response in responses:
        if len(response.rows) < MIN_ROW_COUNT:
            continue
        values = response.values[response.rows]
        _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
        informative = np.flatnonzero(indices != counts.argmax())[:COMPARED_INFORMATIVE_ROW_COUNT]
        if len(informative) >= MIN_INFORMATIVE_ROW_COUNT:
            stop = max(COMPARED_ROW_COUNT, informative[-1] + 1)
            yield Response(values[:stop], response.rows[:stop], response.is_class)


def _screen_columns(matrix: Matrix, indices: IndexArray, response: Response) -> IndexArray:
    """Return those of `indices` whose values or missing values correlate most with the response."""
    if len(indices) <= MAX_COMPARED_COLUMN_COUNT:
        return indices
    ranks = _compute_ranks(response.values)
    ranks -= ranks.mean()
    if is_sparse(matrix):
        matrix = scipy.sparse.csr_array(matrix, dtype=np.float64)
        scores = _compute_squared_projections(matrix, ranks)
    else:
        is_missing = np.isnan(matrix)
        centered = np.where(is_missing, 0.0, matrix - np.fmin.reduce(matrix, dtype=np.float64))
        scores = _compute_squared_projections(centered, ranks)
        if is_missing.any():
            scores = np.maximum(scores, _compute_squared_projections(is_missing * 1.0, ranks))
    return indices[np.argsort(-scores[indices], kind="stable")[:MAX_COMPARED_COLUMN_COUNT]]


def _compute_squared_projections(matrix: Matrix, centered: FloatArray) -> FloatArray:
    """Return the sum of squares of the vector `centered` that each column explains."""
    with np.errstate(all="ignore"):
        squares = (matrix * matrix).sum(axis=0) - matrix.sum(axis=0) ** 2 / len(centered)
        return np.nan_to_num((matrix.T @ centered) ** 2 / squares, posinf=0.0)


def _compare_numeric_column(column: FloatArray, response: Response) -> float:
    """Return the fraction of the variance of the response that the column leaves unexplained."""
    is_observed = ~np.isnan(column)
    row_sets = [np.ones_like(is_observed)]
    if max(MIN_ROW_COUNT, len(column) / 2) <= is_observed.sum() < len(column):
        row_sets.append(is_observed)  # an incomplete copy leaks in the rows that have it
    target = response.values
    if not response.is_class:
        return min(_compare_numbers(column[rows], target[rows]) for rows in row_sets)
    bins = np.zeros(len(column), np.intp)
    bins[is_observed] = 1 + _bin_by_class(column[is_observed], target[is_observed])
    return min(_compare_levels_with_classes(bins[rows], target[rows]) for rows in row_sets)


def _compare_categorical_column(levels: IndexArray, response: Response) -> float:
    """Return the fraction of the variance of the response that the levels leave unexplained."""
    if response.is_class:
        return _compare_levels_with_classes(levels, response.values)
    if len(np.unique(levels)) > MAX_REGRESSION_LEVEL_COUNT:
        return 1.0
    sums = sum_by_group(levels, _compute_ranks(response.values), 0)
    return _compare_numbers(sums[levels] / np.bincount(levels)[levels], response.values)


def _compare_numbers(column: FloatArray, target: FloatArray) -> float:
    """Return 1 - R squared of a line through the ranks, or through the values if that is lower.

    The rows where `column` is missing are predicted by their own mean.
    """
    is_observed = ~np.isnan(column)
    fractions = [1.0]
    for transform in (_compute_ranks, _clip_tails):
        y = transform(target)
        total = _sum_squared_deviations(y)
        if total and is_observed.any():
            x = transform(column[is_observed])
            residual = _sum_squared_deviations(y[is_observed])
            residual += _sum_squared_deviations(y[~is_observed])
            if x_total := _sum_squared_deviations(x):
                residual -= float((x - x.mean()) @ y[is_observed]) ** 2 / x_total
            fractions.append(residual / total)
    return min(fractions)


def _compare_levels_with_classes(levels: IndexArray, classes: FloatArray) -> float:
    """Return the Gini impurity within the levels, as a fraction of that of all rows.

    An impurity is the probability that another row has another class. A level of one row has that
    of all rows.
    """
    class_indices = classes.astype(np.intp)
    class_sizes = np.bincount(class_indices)[class_indices]
    total = (len(classes) - class_sizes) / (len(classes) - 1)
    if len(classes) - class_sizes.max() < MIN_INFORMATIVE_ROW_COUNT:
        return 1.0
    pairs = levels * (class_indices.max() + 1) + class_indices
    _, pair_indices, pair_sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    level_sizes = np.bincount(levels)[levels]
    within = (level_sizes - pair_sizes[pair_indices]) / np.maximum(level_sizes - 1, 1)
    return float(np.where(level_sizes > 1, within, total).sum() / total.sum())


def _bin_by_class(column: FloatArray, classes: FloatArray) -> IndexArray:
    """Split the range of `column` into the intervals that would separate the classes."""
    ranks = _compute_ranks(column)
    _, indices, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    order = np.argsort(sum_by_group(indices, ranks, len(sizes)) / sizes, kind="stable")
    return np.searchsorted(np.cumsum(sizes[order]), ranks)


def _compute_ranks(values: FloatArray) -> FloatArray:
    """Return the ranks, from 0.5. Equal values have their mean rank."""
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[indices]


def _clip_tails(values: FloatArray) -> FloatArray:
    """Return the values without outliers, scaled to the range from 0 to 1."""
    count = min(max(3, int(CLIPPED_FRACTION * len(values))), (len(values) - 1) // 2)
    lower, upper = np.sort(values)[[count, -1 - count]]
    return (values.clip(lower, upper) - lower) / ((upper - lower) or 1.0)


def _sum_squared_deviations(values: FloatArray) -> float:
    return float(len(values) * values.var()) if len(values) else 0.0


def _select_leaks(
    unexplained: dict[str, float], unexplained_by_offset: float, max_unexplained: float
) -> list[str]:
    """Return the longest list of best columns that is far better than the next, or the offset."""
    names = sorted(unexplained, key=unexplained.__getitem__)
    max_count = min(MAX_LEAK_COUNT, (len(names) - 1) // 2)
    if max_count and unexplained[names[0]] > MAX_UNEXPLAINED_BY_FIRST_OF_SEVERAL:
        max_count = 1
    for count in range(max_count, 0, -1):
        worst_leak = unexplained[names[count - 1]]
        best_other = min(unexplained[names[count]], unexplained_by_offset)
        is_exact = worst_leak <= MAX_EXACT_UNEXPLAINED_FRACTION
        margin = MIN_UNEXPLAINED_BY_OTHERS_IF_EXACT if is_exact else MIN_UNEXPLAINED_BY_OTHERS
        is_distinct = best_other >= max(MIN_UNEXPLAINED_RATIO * worst_leak, margin)
        if worst_leak <= max_unexplained and is_distinct:
            return names[:count]
    return []
