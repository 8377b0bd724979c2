"""A cheap nonlinear extension of a fit: its linear predictor plus curves and interactions.

Forward selection picks the terms from the residuals. Everything is learned from the training rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from riata.diagnostics.data_checks import list_feature_sources
from riata.model_selection.resampling import FixedPenalty, Resampler, TrainingSubset
from riata.preprocessing import FeatureEncoder
from riata.solvers.problem import FeaturePenalty
from riata.solvers.solution import PathSolution
from riata.utils.arrays import get_dense_rows, is_sparse
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray, IndexArray, Matrix

MAX_ROW_COUNT = 4000  # training rows that the selection reads
MAX_FEATURE_COUNT = 100
MAX_TERM_COUNT = 12
MAX_CANDIDATE_COUNT = 40  # of curves, and of interactions
KNOT_QUANTILES = np.linspace(0.1, 0.9, 7)
WEAK_RIDGE = FixedPenalty(alpha=0.1, l1_ratio=0.0)  # against the summed loss


class NonlinearTerm(NamedTuple):
    """The product of two columns, or a power or a Gaussian bump of one column."""

    first: int
    second: int
    power: int = 0  # 0 for a bump
    knot: float = 0.0

    @property
    def columns(self) -> set[int]:
        """The one or two columns that the term reads."""
        return {self.first, self.second}

    def evaluate(self, X: FloatArray) -> FloatArray:
        """Return the term's value in each row of standardized X."""
        values = X[:, self.first]
        if self.first != self.second:
            return values * X[:, self.second]
        return values**self.power if self.power else np.exp(-4 * (values - self.knot) ** 2)


class FlexibleFit(NamedTuple):
    """Linear predictors on the held-out rows, offset included."""

    predictors: FloatArray
    control_predictors: FloatArray  # of the same refit without the nonlinear terms
    term_names: list[str]


def fit_flexible_model(
    subset: TrainingSubset,
    solution: PathSolution,
    held_out_rows: IndexArray,
    code_columns: list[str],
    seed: int,
    executor: Executor,
) -> FlexibleFit:
    """Extend `solution`. If no term is significant, both models are `solution` itself.

    No term reads one of `code_columns`, because a curve over codes has no meaning.
    """
    batch = subset.dataset.batch
    training_rows = _subsample_training_rows(subset, seed)
    training_count = len(training_rows)
    rows = np.concatenate([training_rows, held_out_rows])
    predictors = replace(batch, offset=None).compute_linear_predictors(rows, solution)
    residuals = _compute_residuals(subset, training_rows, predictors[..., :training_count])

    design_matrix = batch.feature_encoder.transform(batch.features)
    penalty_factor = subset.dataset.penalty.penalty_factor.copy()
    if code_columns:
        for index, sources in enumerate(list_feature_sources(batch.feature_encoder)):
            if not set(sources).isdisjoint(code_columns):
                penalty_factor[index] = np.inf
    features = _screen_features(design_matrix[training_rows], residuals, penalty_factor, solution)
    X = _standardize_columns(get_dense_rows(design_matrix[:, features], rows), training_count)
    terms = _select_terms(X[:training_count], residuals) if len(features) else []
    if not terms:
        unchanged = batch.compute_linear_predictors(held_out_rows, solution)
        return FlexibleFit(unchanged, unchanged, [])

    parent_columns = sorted({column for term in terms for column in term.columns})
    control_X = np.column_stack([predictors.reshape(-1, len(rows)).T, X[:, parent_columns]])
    flexible_X = np.column_stack([control_X, *(term.evaluate(X) for term in terms)])
    feature_names = batch.feature_encoder.feature_names
    term_names = (
        " * ".join(feature_names[features[column]] for column in sorted(term.columns))
        for term in terms
    )
    return FlexibleFit(
        _predict_with_ridge(subset, flexible_X, rows, training_count, executor),
        _predict_with_ridge(subset, control_X, rows, training_count, executor),
        list(dict.fromkeys(term_names)),
    )


def _subsample_training_rows(subset: TrainingSubset, seed: int) -> IndexArray:
    rows = subset.rows
    if len(rows) <= MAX_ROW_COUNT:
        return rows
    groups = subset.parent.groups
    resampler = Resampler(subset.training_dataset, None if groups is None else groups[rows])
    counts = resampler.draw_subsample(MAX_ROW_COUNT / len(rows), np.random.default_rng(seed))
    return rows[counts > 0]


def _compute_residuals(
    subset: TrainingSubset, rows: IndexArray, predictors: FloatArray
) -> FloatArray:
    """Return the centered negative gradient of the loss, with the shape (rows, outputs)."""
    batch = subset.dataset.batch
    weight = batch.training_weight[rows] / batch.training_weight[rows].mean()
    if batch.offset is not None:
        predictors = predictors + batch.offset[rows]
    evaluation = batch.family.evaluate_loss(batch.y[rows], weight, np.ascontiguousarray(predictors))
    residuals = evaluation.residuals.reshape(-1, len(rows)).T
    return residuals - np.outer(weight, residuals.mean(axis=0))


def _screen_features(
    X: Matrix, residuals: FloatArray, penalty_factor: FloatArray, solution: PathSolution
) -> IndexArray:
    """Return the features with the largest effects, and those whose squares explain `residuals`.

    A square correlates with the residuals if its feature has a nonlinear effect, and with the
    squared residuals if it has an interaction.
    """
    included = np.flatnonzero(penalty_factor < np.inf)
    if len(included) <= MAX_FEATURE_COUNT:
        return included
    row_count, feature_count = X.shape
    if is_sparse(X):
        squares = X.power(2)
        feature_scale = np.sqrt(squares.mean(axis=0))
        square_norms = np.sqrt(squares.power(2).sum(axis=0))
    else:
        feature_scale = X.std(axis=0)
        squares = _standardize_columns(X.astype(np.float64), row_count) ** 2
        square_norms = np.linalg.norm(squares - squares.mean(axis=0), axis=0)
    responses = np.column_stack([residuals, (residuals**2).sum(axis=1)])
    products = np.abs(squares.T @ _standardize_columns(responses, row_count)).max(axis=1)
    scores = products / np.where(square_norms > 1e-9, square_norms, np.inf)

    [coef] = solution.coefs
    coef_sums = np.bincount(solution.support % feature_count, np.abs(coef), feature_count)
    effects = coef_sums * feature_scale
    largest = np.argsort(-effects, kind="stable")[: MAX_FEATURE_COUNT // 2]
    scores[largest[effects[largest] > 0]] = np.inf
    return np.sort(included[np.argsort(-scores[included], kind="stable")[:MAX_FEATURE_COUNT]])


def _standardize_columns(X: FloatArray, training_count: int) -> FloatArray:
    """Standardize by the first rows, and clip the others to their range to bound the powers."""
    X = X.clip(X[:training_count].min(axis=0), X[:training_count].max(axis=0)) - X[0]
    std = X[:training_count].std(axis=0)
    return (X - X[:training_count].mean(axis=0)) / np.where(std > 0, std, 1.0)


def _select_terms(X: FloatArray, residuals: FloatArray) -> list[NonlinearTerm]:
    """Select terms one by one, while the best z-score exceeds the expected maximum under noise."""
    row_count, column_count = X.shape
    curves = _list_curves(X)
    test_count = max(len(curves) + column_count * (column_count - 1) / 2, 8) * residuals.shape[1]
    threshold = np.sqrt(2 * np.log(test_count))
    candidates = _screen_curves(curves, X, residuals) + _screen_interactions(X, residuals)
    if not candidates:
        return []
    columns = _orthogonalize_terms(candidates, X)
    selected = []
    for _ in range(min(MAX_TERM_COUNT, max(1, row_count // 4))):
        scores = _compute_z_scores(columns, residuals)
        if not scores.max() > threshold:
            break
        best = scores.argmax()
        selected.append(candidates[best])
        direction = columns[:, best] / np.linalg.norm(columns[:, best])
        columns = columns - np.outer(direction, direction @ columns)
        residuals = residuals - np.outer(direction, direction @ residuals)
    return selected


def _list_curves(X: FloatArray) -> list[NonlinearTerm]:
    """Return the square, the cube and the bumps of each column with more than two values."""
    curves = []
    for column, knots in enumerate(np.quantile(X, KNOT_QUANTILES, axis=0).T):
        values = X[:, column]
        if not np.isin(values, (values.min(), values.max())).all():
            curves += [NonlinearTerm(column, column, power) for power in (2, 3)]
            curves += [NonlinearTerm(column, column, 0, knot) for knot in np.unique(knots)]
    return curves


def _screen_curves(
    curves: list[NonlinearTerm], X: FloatArray, residuals: FloatArray
) -> list[NonlinearTerm]:
    if len(curves) <= MAX_CANDIDATE_COUNT:
        return curves
    scores = _compute_z_scores(_orthogonalize_terms(curves, X), residuals)
    return [curves[index] for index in np.argsort(-scores, kind="stable")[:MAX_CANDIDATE_COUNT]]


def _screen_interactions(X: FloatArray, residuals: FloatArray) -> list[NonlinearTerm]:
    products = np.max([np.abs(X.T @ (X * residual[:, None])) for residual in residuals.T], axis=0)
    norms = np.sqrt((X**2).T @ X**2)
    first, second = np.triu_indices(X.shape[1], 1)
    scores = (products / np.where(norms > 0, norms, 1.0))[first, second]
    best = np.argsort(-scores, kind="stable")[:MAX_CANDIDATE_COUNT]
    return [NonlinearTerm(first[index], second[index]) for index in best]


def _orthogonalize_terms(terms: list[NonlinearTerm], X: FloatArray) -> FloatArray:
    """Return each term as a column, less its mean and its projections on the columns it reads."""
    term_values = np.empty((len(terms), len(X)))
    for values, term in zip(term_values, terms, strict=True):
        values[:] = term.evaluate(X)
        values -= values.mean()
        for column in term.columns:
            values -= X[:, column] * (X[:, column] @ values / len(X))
    return term_values.T


def _compute_z_scores(columns: FloatArray, residuals: FloatArray) -> FloatArray:
    """Return each column's absolute z-score against the residuals: the largest over the outputs."""
    norms = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    residual_rms = np.sqrt((residuals**2).mean(axis=0))
    products = np.abs(columns.T @ residuals) / np.where(residual_rms > 0, residual_rms, 1.0)
    return products.max(axis=1) / np.where(norms > 1e-6, norms, np.inf)


def _predict_with_ridge(
    subset: TrainingSubset, X: FloatArray, rows: IndexArray, training_count: int, executor: Executor
) -> FloatArray:
    """Fit the first `training_count` of `rows` on the features X, and predict the others."""
    batch = subset.dataset.batch
    weight = batch.training_weight[rows]
    weight[training_count:] = 0
    encoder = FeatureEncoder.create_identity(X.shape[1])
    batch = replace(
        batch,
        feature_encoder=encoder,
        X=X,
        features=X,
        y=batch.y[rows],
        offset=None if batch.offset is None else batch.offset[rows],
        sample_weight=batch.sample_weight[rows],
        training_weight=weight * (training_count / weight.sum()),
    )
    spec = replace(
        subset.dataset.spec,
        alpha_scale="sum",
        fit_intercept=True,
        standardize=True,
        reweight=None,
        gamma=np.inf,
    )
    penalty = FeaturePenalty.create_default(X.shape[1])
    dataset = replace(
        subset.dataset, spec=spec, feature_encoder=encoder, penalty=penalty, batch=batch
    )
    solution = WEAK_RIDGE.solve(dataset, executor)
    return batch.compute_linear_predictors(np.arange(training_count, len(rows)), solution)
