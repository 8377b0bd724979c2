"""Assignment of rows to cross-validation folds and to a test set."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import NamedTuple, Protocol, TypeGuard

import numpy as np

from riata.utils.exceptions import InvalidDataError, InvalidParameterError
from riata.utils.typing import BoolArray, FeatureInput, FloatArray, IndexArray, LabelArray
from riata.utils.validation import resolve_seed, validate_choice, validate_integer

MAX_PERMUTATION_COUNT = 257  # distinct permutations of the folds; they repeat after that
GOLDEN_RATIO_MULTIPLIER = 0x9E3779B97F4A7C15  # 2^64 / phi: its multiples are evenly distributed


class Splitter(Protocol):
    """A scikit-learn cross-validation splitter."""

    def split(
        self, X: FeatureInput, y: LabelArray | None, groups: LabelArray | None
    ) -> Iterable[tuple[IndexArray, IndexArray]]:
        """Yield the training rows and the held-out rows of each fold."""


class Folds(ABC):
    """The rows that each of `count` folds trains on and holds out."""

    count: int
    fold_indices: IndexArray | None = None  # of each row, if every row is held out exactly once

    @abstractmethod
    def get_training_counts(self, fold: int) -> FloatArray | BoolArray:
        """Return how many times the fold trains on each row."""

    @abstractmethod
    def get_held_out_rows(self, fold: int) -> IndexArray:
        """Return the rows that the fold holds out."""

    @abstractmethod
    def find_weighted_folds(self, weight: FloatArray) -> list[int]:
        """Return the folds that hold out a row of positive weight."""

    @abstractmethod
    def slice_rows(self, start: int, row_count: int) -> Folds:
        """Return the same folds, restricted to `row_count` consecutive rows."""

    @property
    def is_leave_one_out(self) -> bool:
        """Whether fold i holds out row i and no other."""
        indices = self.fold_indices
        return indices is not None and np.array_equal(indices, np.arange(self.count))


class DisjointFolds(Folds):
    """Folds that hold out each row exactly once, and train on all other rows."""

    fold_indices: IndexArray

    def __init__(self, fold_indices: IndexArray) -> None:
        self.fold_indices = fold_indices.astype(np.int32, copy=False)
        self.count = int(fold_indices.max(initial=0)) + 1

    def get_training_counts(self, fold: int) -> BoolArray:
        return self.fold_indices != fold

    def get_held_out_rows(self, fold: int) -> IndexArray:
        return np.flatnonzero(self.fold_indices == fold)

    def find_weighted_folds(self, weight: FloatArray) -> list[int]:
        return np.flatnonzero(np.bincount(self.fold_indices, weight)).tolist()

    def slice_rows(self, start: int, row_count: int) -> Folds:
        return DisjointFolds(self.fold_indices[start : start + row_count])


class ExplicitFolds(Folds):
    """Arbitrary folds, as pairs of training and held-out row indices."""

    def __init__(self, pairs: Sequence[tuple[IndexArray, IndexArray]], row_count: int) -> None:
        self.pairs = pairs
        self.row_count = row_count
        self.count = len(pairs)

    def get_training_counts(self, fold: int) -> FloatArray:
        training_rows, _ = self.pairs[fold]
        return np.bincount(training_rows, minlength=self.row_count).astype(np.float64)

    def get_held_out_rows(self, fold: int) -> IndexArray:
        _, held_out_rows = self.pairs[fold]
        return held_out_rows

    def find_weighted_folds(self, weight: FloatArray) -> list[int]:
        return [fold for fold in range(self.count) if weight[self.get_held_out_rows(fold)].any()]

    def slice_rows(self, start: int, row_count: int) -> Folds:
        def restrict_rows(rows: IndexArray) -> IndexArray:
            return rows[slice(*rows.searchsorted([start, start + row_count]))] - start

        pairs = [(restrict_rows(train), restrict_rows(test)) for train, test in self._sorted_pairs]
        return ExplicitFolds(pairs, row_count)

    @cached_property
    def _sorted_pairs(self) -> list[tuple[IndexArray, IndexArray]]:
        return [(np.sort(train), np.sort(test)) for train, test in self.pairs]


class FoldAssigner:
    """Shuffled, stratified folds that do not depend on how the rows are partitioned.

    A row's fold is a seeded function of its position among the rows with the same label. Each
    block of `fold_count` such rows is a permutation of the folds. The incomplete last blocks of
    all labels share one cycle, so fold sizes differ by at most 1.
    """

    def __init__(
        self, label_counts: IndexArray, label_order: Sequence[int], fold_count: int, seed: int
    ) -> None:
        """Take the row count of each label, and the labels in order of first appearance."""
        self.count = fold_count
        permutation_count = min(MAX_PERMUTATION_COUNT, int(label_counts.sum()) // fold_count + 1)
        identities = np.tile(np.arange(fold_count, dtype=np.int32), (permutation_count, 1))
        self._permutations = np.random.default_rng(seed).permuted(identities, axis=1)
        remainders = label_counts % fold_count
        self._complete_block_rows = label_counts - remainders
        self._remainder_starts = np.zeros(len(label_counts), np.int64)
        ordered = remainders[list(label_order)]
        self._remainder_starts[list(label_order)] = np.cumsum(ordered) - ordered

    def assign_folds(
        self, row_count: int, labels: IndexArray | None, preceding_counts: IndexArray
    ) -> IndexArray:
        """Return the folds of `row_count` rows that follow `preceding_counts` of each label."""
        if labels is None:
            return _take_cyclic(self._permutations, preceding_counts[0], row_count)
        fold_indices = np.empty(row_count, np.int32)
        for label in np.flatnonzero(np.bincount(labels)):
            rows = np.flatnonzero(labels == label)
            preceding_count = preceding_counts[label]
            rows_to_remainder = self._complete_block_rows[label] - preceding_count
            complete, remainder = np.split(rows, [max(rows_to_remainder, 0)])
            fold_indices[complete] = _take_cyclic(
                self._permutations, preceding_count, len(complete)
            )
            start = self._remainder_starts[label] + max(-rows_to_remainder, 0)
            fold_indices[remainder] = _take_cyclic(self._permutations[0], start, len(remainder))
        return fold_indices


class PositionalSplit(NamedTuple):
    """A test set that is a seeded function of row positions, for rows that are streamed."""

    test_fraction: float
    seed: int

    def get_test_mask(self, start: int, row_count: int) -> BoolArray:
        """Return which of the `row_count` rows from position `start` are test rows."""
        shift = np.random.default_rng(self.seed).integers(2**62, dtype=np.uint64)
        positions = np.arange(start, start + row_count, dtype=np.uint64) + shift
        hashes = positions * np.uint64(GOLDEN_RATIO_MULTIPLIER)
        return hashes < np.uint64(self.test_fraction * 2.0**64)


def is_splitter(cv: object) -> TypeGuard[Splitter]:
    """Return whether `cv` is a scikit-learn splitter."""
    return hasattr(cv, "split") and not isinstance(cv, str)


def validate_row_count(row_count: int) -> None:
    """Raise an error if there are too few rows for cross-validation."""
    if row_count < 2:
        raise InvalidDataError("Cross-validation requires 2 rows, but X has 1 sample.", "X")


def create_folds(
    cv: object,
    random_state: object,
    row_count: int,
    labels: IndexArray | None,
    groups: LabelArray | None,
) -> Folds:
    """Return the folds for a count, "loo" or index pairs. `labels` stratify a count."""
    if isinstance(cv, str):
        validate_choice(cv, "cv", ["loo"])
        if groups is None:
            return DisjointFolds(np.arange(row_count))
        return DisjointFolds(np.unique(groups, return_inverse=True)[1])
    if isinstance(cv, Integral):
        fold_count = validate_integer(cv, "cv", 2)
        seed = resolve_seed(random_state)
        if groups is None:
            return DisjointFolds(assign_folds(row_count, fold_count, seed, labels))
        return DisjointFolds(_assign_group_folds(groups, fold_count, seed, labels))
    if isinstance(cv, Iterable):
        return _create_folds_from_pairs(cv, row_count)
    raise InvalidParameterError(
        f'cv must be an integer, "loo", a splitter or (train, test) pairs, not {cv!r}.', "cv"
    )


def assign_folds(
    row_count: int, fold_count: int, seed: int, labels: IndexArray | None = None
) -> IndexArray:
    """Return the default fold of each row, using at most `row_count` folds."""
    label_counts = np.array([row_count]) if labels is None else np.bincount(labels)
    label_order = [0] if labels is None else sort_by_first_appearance(labels)
    assigner = FoldAssigner(label_counts, label_order, min(fold_count, row_count), seed)
    return assigner.assign_folds(row_count, labels, np.zeros_like(label_counts))


def sort_by_first_appearance(labels: IndexArray) -> list[int]:
    """Return the distinct labels in row order, which does not depend on how they are named."""
    first_rows = np.full(labels.max() + 1, len(labels))
    np.minimum.at(first_rows, labels, np.arange(len(labels)))
    return np.argsort(first_rows)[: np.count_nonzero(first_rows < len(labels))].tolist()


def draw_test_mask(
    row_count: int, test_fraction: float, seed: int, labels: LabelArray | None = None
) -> BoolArray:
    """Return a mask of a random `test_fraction` of the rows, stratified by `labels`."""
    order = np.random.default_rng([seed, row_count]).permutation(row_count)
    if labels is not None:
        _, first_rows, codes = np.unique(labels, return_index=True, return_inverse=True)
        order = order[np.argsort(first_rows[codes[order]], kind="stable")]
    is_test = np.empty(row_count, bool)
    is_test[order] = np.diff(np.floor(np.arange(row_count + 1) * test_fraction + 0.5)) > 0
    return is_test


def _take_cyclic(values: IndexArray, start: int, count: int) -> IndexArray:
    return np.resize(np.roll(values.ravel(), -start) if start else values, count)


def _assign_group_folds(
    groups: LabelArray, fold_count: int, seed: int, labels: IndexArray | None
) -> IndexArray:
    """Assign whole groups, stratified by whether they contain the rarest label."""
    _, group_indices = np.unique(groups, return_inverse=True)
    group_count = int(group_indices.max()) + 1
    if group_count < 2:
        raise InvalidDataError(
            "groups has only one distinct value, but cross-validation requires two.", "groups"
        )
    group_labels = None
    if labels is not None:
        is_rarest = labels == np.bincount(labels).argmin()
        group_labels = (np.bincount(group_indices, is_rarest) > 0).astype(np.intp)
    return assign_folds(group_count, fold_count, seed, group_labels)[group_indices]


def _create_folds_from_pairs(pairs: Iterable[object], row_count: int) -> Folds:
    """Return `DisjointFolds` if the pairs allow it, because those need less time and memory."""
    fold_indices = np.full(row_count, -1, np.int32)
    # Training rows that complement the held-out rows are stored as None.
    compact_pairs: list[tuple[IndexArray | None, IndexArray]] = []
    are_disjoint = True
    for fold, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise InvalidParameterError(
                f"cv must yield (train, test) pairs, but its item {fold} is not one.", "cv"
            )
        train, test = (_validate_row_indices(rows, fold, row_count) for rows in pair)
        is_listed = np.zeros(row_count, bool)
        is_listed[train] = True
        is_listed[test] = True
        is_complement = len(train) + len(test) == row_count and is_listed.all()
        are_disjoint &= bool(is_complement and (fold_indices[test] < 0).all())
        fold_indices[test] = fold
        compact_pairs.append((None if is_complement else train, test))
    if not compact_pairs:
        raise InvalidParameterError(
            "cv yielded no folds. A generator can be consumed only once; pass a list.", "cv"
        )
    if are_disjoint and fold_indices.min() >= 0:
        return DisjointFolds(fold_indices)
    all_rows = np.arange(row_count)
    complete_pairs = [
        (np.delete(all_rows, test) if train is None else train, test)
        for train, test in compact_pairs
    ]
    return ExplicitFolds(complete_pairs, row_count)


def _validate_row_indices(values: object, fold: int, row_count: int) -> IndexArray:
    rows = np.asarray(values)
    if rows.dtype == bool and rows.shape == (row_count,):
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise InvalidParameterError(
            f"Fold {fold} of cv has no training rows or no held-out rows.", "cv"
        )
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= row_count:
        raise InvalidParameterError(
            f"Fold {fold} of cv must list row indices from 0 to {row_count - 1}.", "cv"
        )
    return np.asarray(rows, np.intp)
