"""The problem of rows that are not in memory, and the aggregations over its row batches.

An aggregation takes a `ProblemData` as its last argument, and runs where that batch is stored.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from operator import add
from typing import ClassVar, NamedTuple

import numpy as np

from riata.families import Family, NullModel
from riata.kernels.losses import LossVectors
from riata.solvers.design_matrix import create_design_matrix
from riata.solvers.linalg import MIN_GRAM_EIGENVALUE, compute_triangular_factor
from riata.solvers.moments import (
    Moments,
    compute_group_moments,
    create_equivalent_rows,
    factor_covariance,
)
from riata.solvers.problem import FeaturePenalty, MapReduce, OriginalRows, Problem, ProblemData
from riata.solvers.problem_builder import MAX_UNSHIFTED_MEAN, create_problem_builder
from riata.spec import ModelSpec
from riata.utils.arrays import get_dense_rows, iter_dense_blocks
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray, IndexArray, Merge

MIN_CHOLESKY_PIVOT = 1e-4  # of the correlation matrix; a smaller one requires QR at a tiny alpha
SAMPLE_ROWS_PER_COEFFICIENT = 400
MIN_SAMPLE_ROW_COUNT = 5000
MAX_SAMPLE_SIZE = 4_000_000  # elements
INTERCEPT_TOL = 1e-8  # a smaller step of the null model's intercept needs no further pass
MAX_INTERCEPT_ITERATIONS = 50
MAX_HESSIAN_WEIGHT = 1e100  # at a trial point far from the optimum
CACHE_BLOCK_SIZE = 200_000  # elements of X and of the predictors
MIN_BLOCK_ROW_COUNT = 512


class Standardization(NamedTuple):
    """What an aggregation needs to know of the problem. It is sent to every batch."""

    family: Family
    column_offset: FloatArray
    inverse_scale: FloatArray
    target_shift: float | FloatArray
    total_weight: float


class LossDerivatives(NamedTuple):
    """The loss around several points, each with a block [coefficients, intercept] per output."""

    losses: FloatArray  # without the family's loss constant
    negative_gradients: FloatArray
    hessians: FloatArray  # only at the requested points

    def merge(self, other: LossDerivatives) -> LossDerivatives:
        """Return the sums over the rows of both."""
        return LossDerivatives(*map(add, self, other, strict=True))


@dataclass(frozen=True, eq=False)
class StreamingProblem(Problem):
    """`data` and `design` hold a sample for warm starts. All other fields describe all rows."""

    is_streaming: ClassVar[bool] = True

    batch_map_reduce: MapReduce
    standardization: Standardization
    loss_constant: float

    def map_reduce[T](self, function: Callable[[ProblemData], T], merge: Merge[T]) -> T:
        """Apply `function` to each batch in one pass, and merge the results."""
        return self.batch_map_reduce(function, merge)


def build_streaming_problem(
    map_reduce: MapReduce,
    moments: Moments,
    spec: ModelSpec,
    penalty: FeaturePenalty,
    executor: Executor,
    *,
    label_weights: FloatArray,
    row_count: int,
    has_offset: bool,
    min_alpha: float,
    solution_count: int,
    has_l1: bool,
) -> Problem:
    """Return the problem of the rows that `map_reduce` reads, and whose `moments` are known.

    Least squares becomes an in-memory problem on equivalent rows. `label_weights` has the total
    weight of each stratification label, and `row_count` counts the rows of positive weight.
    """
    family = spec.family
    if family.is_least_squares:
        data = _compress_rows(map_reduce, moments, spec, row_count, min_alpha)
        builder = create_problem_builder(
            data, spec, penalty, executor, solution_count=solution_count, has_l1=has_l1
        )
        return builder.full_problem

    data = _draw_sample(map_reduce, moments, family, label_weights, row_count)
    mean = moments.mean[:-1]
    shift = mean if spec.fit_intercept else np.zeros(len(mean))
    design = create_design_matrix(data.X, shift, executor)
    sample = Problem.from_design(data, spec, penalty, design, mean - shift, moments.variance[:-1])
    standardization = Standardization(
        family,
        sample.column_offset,
        sample.columns.inverse_scale,
        sample.target_shift,
        sample.total_weight,
    )
    attributes = {field.name: getattr(sample, field.name) for field in fields(Problem)}
    problem = StreamingProblem(
        **attributes,
        batch_map_reduce=map_reduce,
        standardization=standardization,
        loss_constant=0.0,
    )
    if family.has_identity_link and spec.standardize:
        problem = replace(problem, target_scale=moments.variance[-1] ** 0.5 or 1.0)
    if family.is_classification and not has_offset:  # the sample has the exact class frequencies
        return problem
    return _fit_null_model(problem, moments.mean[-1], has_offset=has_offset)


def _compress_rows(
    map_reduce: MapReduce, moments: Moments, spec: ModelSpec, row_count: int, min_alpha: float
) -> ProblemData:
    """Return a few rows with these moments.

    Nearly dependent columns at a tiny alpha need the accuracy of QR, which takes one more pass.
    """
    width = len(moments.shift)
    total_weight = moments.total_weight
    covariance = moments.compute_products(centered=True)[:, :width]
    factor, min_pivot = factor_covariance(covariance, moments)
    loss_scale = total_weight if spec.alpha_scale == "sum" else 1
    if min_alpha < MIN_GRAM_EIGENVALUE * loss_scale and min_pivot < MIN_CHOLESKY_PIVOT:
        triangle = map_reduce(partial(_factor_batch, moments.shift), _merge_triangular_factors)
        factor = np.where(moments.variance > 0, triangle[1:, 1:], 0.0) / np.sqrt(total_weight)

    shift = moments.mean if spec.fit_intercept else np.zeros(width)
    center = (moments.shift - shift) + moments.shifted_mean
    values, _, weight = create_equivalent_rows(center[None], np.array([total_weight]), factor)
    feature_count = width - spec.family.n_outputs
    targets = slice(feature_count, None) if spec.family.has_multiple_targets else feature_count
    return ProblemData(
        X=np.asfortranarray(values[:, :feature_count]),
        target=values[:, targets].copy(),
        weight=weight,
        offset=np.zeros(len(weight)),
        original=OriginalRows(row_count, shift[:feature_count], shift[targets]),
    )


def _draw_sample(
    map_reduce: MapReduce,
    moments: Moments,
    family: Family,
    label_weights: FloatArray,
    row_count: int,
) -> ProblemData:
    """Return a sample in which each stratification label has the weight that it has in all rows."""
    inverse_std = moments.inverse_std[:-1]
    feature_count = len(inverse_std)
    sample_size = SAMPLE_ROWS_PER_COEFFICIENT * feature_count * family.n_outputs
    sample_size = max(min(sample_size, MAX_SAMPLE_SIZE // feature_count), MIN_SAMPLE_ROW_COUNT)
    standardization = Standardization(
        family, moments.mean[:-1], inverse_std, 0.0, moments.total_weight
    )
    parts = map_reduce(partial(_sample_batch, standardization, sample_size, label_weights), add)
    target = np.concatenate([part.target for part in parts])
    weight = np.concatenate([part.weight for part in parts])
    labels = family.get_stratification_labels(target)
    weight *= label_weights[labels] / np.bincount(labels, weight)[labels]
    weight *= moments.total_weight / weight.sum()
    return ProblemData(
        X=np.concatenate([part.X for part in parts]),
        target=target,
        weight=weight,
        offset=np.concatenate([part.offset for part in parts]),
        original=OriginalRows(row_count, np.zeros(feature_count), 0.0),
    )


def _fit_null_model(
    problem: StreamingProblem, target_mean: float, *, has_offset: bool
) -> StreamingProblem:
    """Return `problem` with the null model of all rows, by the secant method."""
    family = problem.family
    fit_intercept = problem.spec.fit_intercept
    null_model = problem.null_model  # of the sample
    tol = INTERCEPT_TOL * (null_model.residual_rms if family.has_identity_link else 1.0)
    if fit_intercept and not (family.has_identity_link or has_offset):  # it has a closed form
        null_model = family.fit_null_model(
            np.array([target_mean]), np.ones(1), np.zeros(1), fit_intercept=True
        )
    intercept = float(null_model.intercept)
    step = 0.0
    previous_residual_sum = 0.0
    for _ in range(MAX_INTERCEPT_ITERATIONS):
        sums = problem.map_reduce(
            partial(_evaluate_batch_null_model, problem.standardization, intercept), add
        )
        loss, mean_square, hessian_sum, residual_sum, loss_constant = sums.tolist()
        slope = hessian_sum
        if step:
            slope = max((previous_residual_sum - residual_sum) / step, 0.01 * hessian_sum)
        step = residual_sum / slope if fit_intercept else 0.0
        previous_residual_sum = residual_sum
        intercept += step
        if not abs(step) > tol:
            break
    null_model = NullModel(intercept, loss, mean_square**0.5, hessian_sum)
    return replace(problem, null_model=null_model, loss_constant=loss_constant)


def compute_batch_moments(shift: FloatArray, data: ProblemData) -> Moments:
    """Return the moments of one batch around `shift`."""
    executor = Executor.create_serial()
    [moments] = compute_group_moments(data.X, data.target, data.weight, shift, executor)
    return moments


def compute_batch_derivatives(
    standardization: Standardization,
    points: FloatArray,
    hessian_indices: IndexArray,
    data: ProblemData,
) -> LossDerivatives:
    """Return the loss and gradient at all `points`, and the Hessian at `hessian_indices`."""
    family = standardization.family
    point_count, size = points.shape
    scale = np.append(standardization.inverse_scale, 1.0)
    parameters = points.reshape(-1, len(scale)) * scale  # a row for each point and output
    coefs = parameters[:, :-1]
    target = data.target - standardization.target_shift
    weight = data.weight / standardization.total_weight
    losses = np.zeros(point_count)
    negative_gradients = np.zeros(parameters.shape)
    hessian_predictors = np.empty((len(hessian_indices), family.n_outputs, len(weight)))
    for rows, block, center in _iter_shifted_blocks(standardization, data, len(parameters)):
        predictors = coefs @ block.T
        predictors += (parameters[:, -1] - coefs @ center)[:, None]
        if data.offset[rows].any():
            predictors += data.offset[rows]
        by_point = predictors.reshape(point_count, -1, len(block))
        hessian_predictors[..., rows] = by_point[hessian_indices]
        losses += family.overwrite_with_residuals(target[rows], weight[rows], by_point)
        residuals = predictors
        residual_sums = residuals.sum(axis=1)
        negative_gradients[:, :-1] += residuals @ block - np.outer(residual_sums, center)
        negative_gradients[:, -1] += residual_sums
    hessians = np.empty((len(hessian_indices), size, size))
    for hessian, predictor in zip(hessians, hessian_predictors, strict=True):
        vectors = family.evaluate_hessian(target, weight, predictor)
        _fill_batch_hessian(standardization, data, vectors, hessian)
    return LossDerivatives(losses, (negative_gradients * scale).reshape(point_count, -1), hessians)


def _fill_batch_hessian(
    standardization: Standardization, data: ProblemData, vectors: LossVectors, out: FloatArray
) -> None:
    """Compute each block of the Hessian as the moments of [X, 1] under the Hessian weights."""
    family = standardization.family
    scale = np.append(standardization.inverse_scale, 1.0)
    shift = np.append(standardization.column_offset, 0.0)
    width = len(scale)
    blocks = out.reshape(family.n_outputs, width, family.n_outputs, width)
    columns = np.append(np.arange(width - 1), width)  # all of [X, y, 1] but the unused y
    for first, second, hessian_weights in family.iter_hessian_blocks(vectors):
        weight = np.fmin(hessian_weights, MAX_HESSIAN_WEIGHT)
        moments = compute_batch_moments(shift, replace(data, target=data.offset, weight=weight))
        lower = moments.sums[np.ix_(columns, columns)] * scale * scale[:, None]
        block = lower + np.tril(lower, -1).T
        if first == second:
            blocks[first, :, first] = block
        else:
            blocks[first, :, second] = blocks[second, :, first] = -block


def _factor_batch(shift: FloatArray, data: ProblemData) -> FloatArray:
    """Return R of the QR decomposition of sqrt(weight) * [1, X - shift, y - shift]."""
    row_count = len(data.weight)
    targets = data.target.reshape(row_count, -1)
    block_row_count = max(4 * len(shift), MIN_BLOCK_ROW_COUNT)
    return compute_triangular_factor(
        np.column_stack([np.ones(len(block)), np.hstack([block, targets[rows]]) - shift])
        * np.sqrt(data.weight[rows, None])
        for rows, block in iter_dense_blocks(data.X, slice(0, row_count), block_row_count)
    )


def _merge_triangular_factors(first: FloatArray, second: FloatArray) -> FloatArray:
    return compute_triangular_factor([np.vstack([first, second])])


def _evaluate_batch_null_model(
    standardization: Standardization, intercept: float, data: ProblemData
) -> FloatArray:
    """Return the loss, mean squared residual, Hessian sum, residual sum and loss constant."""
    family = standardization.family
    rows = np.flatnonzero(data.weight)
    if not len(rows):
        return np.zeros(5)
    target = data.target[rows] - standardization.target_shift
    weight = data.weight[rows] / standardization.total_weight
    offset = data.offset[rows]
    model = family.evaluate_null_model(intercept, target, weight, offset)
    residual_sum = family.evaluate_loss(target, weight, (offset + intercept)[None]).residuals.sum()
    constant = family.compute_loss_constant(target, weight)
    return np.array([model.loss, model.residual_rms**2, model.hessian_sum, residual_sum, constant])


def _sample_batch(
    standardization: Standardization, sample_size: int, label_weights: FloatArray, data: ProblemData
) -> list[ProblemData]:
    """Return the batch's part of an importance sample of about `sample_size` rows.

    Rows with a rare label or a large standardized norm are the most likely. Each sampled row's
    weight is divided by its probability.
    """
    inverse_scale = standardization.inverse_scale
    mean_squares = np.empty(len(data.weight))  # of the standardized [X, 1]
    for rows, block, center in _iter_shifted_blocks(standardization, data, 0):
        squares = np.square(block) @ inverse_scale**2 - block @ (2 * center * inverse_scale**2)
        center_square = np.sum((center * inverse_scale) ** 2)
        mean_squares[rows] = (1 + squares + center_square) / (len(center) + 1)
    labels = standardization.family.get_stratification_labels(data.target)
    label_importance = 1 / label_weights[labels] / np.count_nonzero(label_weights)
    importance = label_importance + mean_squares / standardization.total_weight
    probabilities = np.minimum(sample_size * data.weight * importance / 2, 1.0)
    # Systematic sampling on the cumulative sum needs no seed for each batch.
    draw_counts = np.diff(np.ceil(np.cumsum(probabilities)), prepend=0)
    sampled = np.flatnonzero(draw_counts * data.weight)
    weight = data.weight[sampled] / probabilities[sampled]
    X = get_dense_rows(data.X, sampled)
    return [ProblemData(X, data.target[sampled], weight, data.offset[sampled])]


def _iter_shifted_blocks(
    standardization: Standardization, data: ProblemData, predictor_count: int
) -> Iterator[tuple[slice, FloatArray, FloatArray]]:
    """Yield rows, their dense values, and the center that remains to be subtracted from those."""
    column_offset = standardization.column_offset
    needs_shift = (np.abs(column_offset) * standardization.inverse_scale).max() > MAX_UNSHIFTED_MEAN
    values_per_row = len(column_offset) + predictor_count
    block_row_count = max(MIN_BLOCK_ROW_COUNT, CACHE_BLOCK_SIZE // values_per_row)
    for rows, block in iter_dense_blocks(data.X, slice(0, len(data.weight)), block_row_count):
        if needs_shift:
            yield rows, block - column_offset, np.zeros(len(column_offset))
        else:
            yield rows, block, column_offset
