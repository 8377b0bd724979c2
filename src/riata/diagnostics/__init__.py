"""Analyses of refits on resampled rows, and the errors and text formatting that they share."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from riata.data.in_memory import InMemoryDataset
from riata.estimators.base import PenalizedEstimator, create_specs
from riata.families import Family
from riata.metrics import SCORE_TITLES
from riata.metrics.accumulators import Deviance, Predictions, compute_predictions
from riata.metrics.survival import compute_pairwise_deviances
from riata.model_selection.resampling import (
    FixedPenalty,
    OuterFold,
    Refitter,
    Resampler,
    TrainingSubset,
    create_refitter,
)
from riata.solvers.solution import PathSolution
from riata.utils.arrays import sum_by_group, sum_rows_by_group
from riata.utils.formatting import escape_unprintable, format_number
from riata.utils.parallel import Executor
from riata.utils.typing import FeatureInput, FloatArray, IndexArray

CRITICAL_VALUE = 2.0  # standard errors
NUMERICAL_TOLERANCE = 1e-6  # a difference of errors below this fraction of the null error is 0
LINE_WIDTH = 88
MAX_TABLE_ROWS = 15


def create_resampler(
    function_name: str,
    model: object,
    X: FeatureInput,
    y: ArrayLike,
    *,
    seed: int,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
) -> tuple[Resampler, Refitter]:
    """Return the data as `model.fit` would validate it, and how `model` fits a subset of it."""
    if not isinstance(model, PenalizedEstimator):
        raise TypeError(
            f"{function_name} requires a Riata estimator such as riata.LassoCV(), not {model!r}."
        )
    spec, search = create_specs(model)
    dataset = InMemoryDataset.from_inputs(X, y, spec, sample_weight, offset, strata)
    return Resampler.from_dataset(dataset, groups, function_name), create_refitter(search, seed)


def resolve_penalty(
    model: PenalizedEstimator, refitter: Refitter, resampler: Resampler, executor: Executor
) -> FixedPenalty:
    """Return the model's penalty. An unfitted CV estimator selects one on all rows."""
    if isinstance(refitter, FixedPenalty):
        return refitter
    fitted = getattr(model, "fitted_model_", None)
    if fitted is not None and fitted.cv_path is not None:
        return FixedPenalty(fitted.alpha, fitted.l1_ratio, fitted.cv_path.blend)
    executor.add_planned_work(refitter.solution_count)
    return refitter.fit(resampler.create_full_subset(), executor).penalty


def get_deviance_name(family: Family) -> str:
    """Return the name of the family's mean deviance."""
    return "mean squared error" if family.is_least_squares else "deviance"


class BlockErrors(NamedTuple):
    """Errors that are summed within disjoint blocks of rows."""

    sums: FloatArray  # (models, blocks)
    weights: FloatArray  # (blocks,)


def sum_errors_by_block(predictions: Predictions, block_indices: IndexArray) -> BlockErrors:
    """Return the deviance of each model in each block of rows. For Cox models it is pairwise."""
    family = predictions.family
    target = predictions.target
    weight = predictions.weight
    block_count = int(block_indices.max()) + 1
    if family.is_row_separable:
        sums = []
        for block in range(block_count):
            rows = block_indices == block
            predictors = predictions.linear_predictors[..., rows]
            in_block = Predictions(family, target[rows], weight[rows], predictors)
            sums.append(Deviance().sum_rows(in_block))
        return BlockErrors(np.transpose(sums), sum_by_group(block_indices, weight, block_count))
    pairs = compute_pairwise_deviances(predictions)
    pair_blocks = block_indices[pairs.earlier_rows]
    return BlockErrors(
        sum_rows_by_group(pair_blocks, pairs.weighted_deviances, block_count),
        sum_by_group(pair_blocks, pairs.weights, block_count),
    )


def compute_mean_error(
    subset: TrainingSubset, solution: PathSolution, rows: IndexArray, executor: Executor
) -> float:
    """Return the mean of the error of `sum_errors_by_block`, or NaN if `rows` have no pair."""
    batch = subset.dataset.batch
    if batch.family.is_row_separable:
        return subset.compute_score(Deviance(), solution, rows, executor)
    predictions = compute_predictions(batch, rows, solution)
    [[total]], [weight] = sum_errors_by_block(predictions, np.zeros_like(rows))
    return float(total / weight) if weight else np.nan


def compute_held_out_error(
    resampler: Resampler,
    refitter: Refitter,
    folds: list[OuterFold],
    n_jobs: int | None,
    progress: bool | None,
) -> float:
    """Return the mean of the error of `sum_errors_by_block` on the held-out rows of `folds`."""

    def sum_errors(subset: TrainingSubset, rows: IndexArray, executor: Executor) -> BlockErrors:
        solution = refitter.fit(subset, executor).solution
        predictions = compute_predictions(subset.dataset.batch, rows, solution)
        return sum_errors_by_block(predictions, np.zeros_like(rows))

    errors = resampler.map_outer_folds(
        sum_errors,
        folds,
        solutions_per_fold=refitter.solution_count,
        n_jobs=n_jobs,
        progress=progress,
    )
    return sum(fold.sums.item() for fold in errors) / sum(fold.weights.item() for fold in errors)


class DiagnosticResult:
    """The base class of the results, which show their text at an interactive prompt too."""

    def __repr__(self) -> str:
        return str(self)


def wrap_paragraphs(paragraphs: Iterable[str], bullet: str = "") -> list[str]:
    """Wrap each paragraph at `LINE_WIDTH`, indented by `bullet`."""
    wrapper = textwrap.TextWrapper(
        LINE_WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_on_hyphens=False,
    )
    return [wrapper.fill(escape_unprintable(paragraph)) for paragraph in paragraphs]


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Return the lines of a table whose first column is aligned left, and the others right."""
    table = [[escape_unprintable(text) for text in row] for row in (header, *rows)]
    name_width, *value_widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = []
    for name, *values in table:
        aligned_values = map(str.rjust, values, value_widths, strict=True)
        lines.append("  ".join([name.ljust(name_width), *aligned_values]).rstrip())
    return lines


def format_scores(scores: Mapping[str, float]) -> str:
    """Join the title and the value of each score."""
    return ", ".join(
        f"{SCORE_TITLES.get(name, name)} {format_number(value)}" for name, value in scores.items()
    )


def format_conjunction(items: Sequence[str]) -> str:
    """Join `items` as "a, b and c"."""
    *leading, last = items
    return f"{', '.join(leading)} and {last}" if leading else last
