"""Validated rows in memory, and their conversion to the solver's input."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from riata.data.row_order import validate_alignment
from riata.data.splitting import Folds, create_folds, is_splitter, validate_row_count
from riata.families import Family
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.frame import (
    Features,
    Frame,
    get_numeric_values,
    take_feature_rows,
    validate_feature_values,
)
from riata.preprocessing.target import TargetEncoder, find_distinct_labels
from riata.preprocessing.validation import (
    validate_vector,
)
from riata.solvers.problem import ProblemData
from riata.solvers.problem_builder import compress_levels, compress_targets, should_compress_levels
from riata.solvers.solution import PathSolution
from riata.utils.exceptions import InvalidDataError
from riata.utils.parallel import Executor
from riata.utils.typing import (
    BoolArray,
    DataFrame,
    FeatureInput,
    FloatArray,
    IndexArray,
    LabelArray,
    Matrix,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Batch:
    """Rows as one fit sees them. A fold keeps all rows, and gives the held-out ones weight 0."""

    feature_encoder: FeatureEncoder
    target_encoder: TargetEncoder
    X: FeatureInput  # as the user passed it, for their splitter or scorer
    row_inputs: Mapping[str, object] = frozendict()  # y and the like, as the user passed them
    features: Features
    y: FloatArray  # encoded
    offset: FloatArray | None
    is_weighted: bool  # whether the user passed `sample_weight`
    sample_weight: FloatArray  # for scoring
    training_weight: FloatArray  # times the class weight, and 0 for a held-out row
    folds: Folds | None = None
    fold: int | None = None  # None is the fit on all rows
    is_test: BoolArray | None = None  # the command line's test rows
    # The last design matrix and its encoder. The fits that share a pass share this list.
    matrix_cache: list[tuple[FeatureEncoder, Matrix]] | None = None

    @property
    def row_count(self) -> int:
        """The number of rows, whatever their weights."""
        return len(self.y)

    @property
    def family(self) -> Family:
        """The family, resolved for the classes or targets of y."""
        return self.target_encoder.family

    def get_stratification_labels(self) -> IndexArray | None:
        """Return each row's class, event or nonzero indicator, if folds must balance those."""
        return self.family.get_stratification_labels(self.y) if self.family.may_diverge else None

    def validate_groups(self, groups: ArrayLike) -> LabelArray:
        """Return the group label of each row."""
        validate_alignment(self.X, **self.row_inputs, groups=groups)
        labels = validate_vector(groups, "groups", self.row_count)
        if labels.dtype == object:
            find_distinct_labels(labels, "groups")  # raises an error if they cannot be sorted
        return labels

    def create_folds(self, cv: object, groups: ArrayLike | None, random_state: object) -> Folds:
        """Validate `cv` and `groups`, and return the folds of these rows."""
        validate_row_count(self.row_count)
        group_labels = None if groups is None else self.validate_groups(groups)
        labels = self.get_stratification_labels()
        if is_splitter(cv):
            y = self.target_encoder.inverse_transform(self.y)
            cv = cv.split(self.X, labels if self.family.is_survival else y, group_labels)
        return create_folds(cv, random_state, self.row_count, labels, group_labels)

    def select_fold(self, fold: int) -> Self:
        """Return the batch with the training weights of `fold`, before class weights."""
        assert self.folds is not None
        training_weight = self.sample_weight * self.folds.get_training_counts(fold)
        return replace(self, fold=fold, training_weight=training_weight)

    def exclude_test_rows(self) -> Self:
        """Return the batch with weight 0 on the test rows."""
        assert self.is_test is not None
        weight = self.sample_weight * ~self.is_test
        return replace(self, sample_weight=weight, training_weight=weight)

    def apply_class_weights(self, class_weights: FloatArray) -> Self:
        """Return the batch with each training weight multiplied by the weight of its class."""
        factors = class_weights[self.y.astype(np.intp)]
        return replace(self, training_weight=self.training_weight * factors)

    def take_rows(self, rows: IndexArray) -> Self:
        """Return a copy of `rows` without folds. Its `X` is None: see `take_input_rows`."""
        return replace(
            self,
            X=None,
            row_inputs={},
            features=take_feature_rows(self.features, rows),
            y=self.y[rows],
            offset=None if self.offset is None else self.offset[rows],
            sample_weight=self.sample_weight[rows],
            training_weight=self.training_weight[rows],
            folds=None,
            fold=None,
        )

    def take_input_rows(self, rows: IndexArray) -> FeatureInput:
        """Return `rows` of X in the user's data-frame library, or as a matrix."""
        if self.feature_encoder.is_frame:
            frame: DataFrame = self.X
            return nw.from_native(frame, eager_only=True)[rows].to_native()
        return get_numeric_values(self.features)[rows]

    def get_held_out_rows(self) -> IndexArray:
        """Return the rows of positive weight that this batch's fold holds out."""
        assert self.folds is not None
        assert self.fold is not None
        rows = self.folds.get_held_out_rows(self.fold)
        return rows[self.sample_weight[rows] > 0]

    def iter_linear_predictors(
        self, rows: IndexArray, solution: PathSolution
    ) -> Iterator[tuple[IndexArray, FloatArray]]:
        """Yield each block of `rows`, and its linear predictors including the offset.

        They have the shape (alphas, rows), or (alphas, outputs, rows).
        """
        for block, products in self._iter_products(rows, solution):
            constant = solution.intercepts[..., None]
            if self.offset is not None:
                constant = constant + self.offset[block]
            yield block, products + constant

    def compute_linear_predictors(self, rows: IndexArray, solution: PathSolution) -> FloatArray:
        """Return the blocks of `iter_linear_predictors` as one array."""
        blocks = [predictors for _, predictors in self.iter_linear_predictors(rows, solution)]
        return np.concatenate(blocks, axis=-1)

    def create_problem_data(self) -> ProblemData:
        """Return the design matrix and the per-row vectors."""
        return self._create_data(self._get_design_matrix())

    def create_compressed_data(self, executor: Executor) -> ProblemData:
        """Return data with the same objective on fewer rows, where least squares allows that.

        Compressed rows are not those of X, and lack the precision that alpha=0 requires.
        """
        if self.family.has_multiple_targets:
            return compress_targets(self.create_problem_data(), executor)
        column = self._select_column_to_compress()
        if column is None:
            return self.create_problem_data()
        assert isinstance(self.features, Frame)
        encoder = self.feature_encoder
        data = self._create_data(encoder.transform(self.features, exclude=column))
        values = self.features.categories[column]
        level_indices = encoder.categorical_terms[column].find_level_indices(values.labels)
        # An unseen level occurs only in rows of weight 0, so any level can represent it.
        row_levels = np.maximum(level_indices, 0).astype(np.int32)[values.codes]
        return compress_levels(data, row_levels, encoder.column_slices[column].start, executor)

    def explain_non_finite_sum(self) -> InvalidDataError:
        """Return the cause of a `NonFiniteSumError`: an invalid value of X, or else an overflow."""
        try:
            validate_feature_values(self.features)
        except InvalidDataError as error:
            return error
        encoder = self.feature_encoder
        sources = "X, its powers" if encoder.feature_count > encoder.column_count else "X"
        return InvalidDataError(
            f"The weighted squares of {sources} or y overflow. Rescale them or sample_weight."
        )

    def _iter_products(
        self, rows: IndexArray, solution: PathSolution
    ) -> Iterator[tuple[IndexArray, FloatArray]]:
        encoder = self.feature_encoder
        if encoder.is_passthrough(self.features):
            yield from solution.iter_products(get_numeric_values(self.features), rows)
            return
        dense_coefs = solution.to_dense(encoder.feature_count).reshape(-1, encoder.feature_count)
        features = take_feature_rows(self.features, rows)
        for block, products in encoder.iter_products(features, np.ascontiguousarray(dense_coefs.T)):
            yield rows[block], products.T.reshape(*solution.intercepts.shape, -1)

    def _get_design_matrix(self) -> Matrix:
        encoder = self.feature_encoder
        for cached_encoder, matrix in self.matrix_cache or ():
            if encoder.produces_same_matrix(cached_encoder):
                return matrix
        matrix = encoder.transform(self.features)
        if self.matrix_cache is not None:
            self.matrix_cache[:] = [(encoder, matrix)]
        return matrix

    def _create_data(self, matrix: Matrix) -> ProblemData:
        target = self.y
        offset = self.offset
        if offset is not None and self.family.has_identity_link:
            target = np.ascontiguousarray((target.T - offset).T)
            offset = None
        if offset is None:
            offset = np.zeros(self.row_count)
        return ProblemData(matrix, target, self.training_weight, offset)

    def _select_column_to_compress(self) -> str | None:
        encoder = self.feature_encoder
        if not (self.family.is_single_target_least_squares and encoder.categorical_terms):
            return None
        level_count, column = max(
            (term.feature_count, column) for column, term in encoder.categorical_terms.items()
        )
        other_count = encoder.feature_count - level_count
        return column if should_compress_levels(self.row_count, level_count, other_count) else None
