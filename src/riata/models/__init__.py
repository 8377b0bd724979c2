"""The results of a fit. `FittedModel` is everything that an estimator learns."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct, field

from riata.data.dataset import Dataset
from riata.data.in_memory import InMemoryDataset
from riata.families import Cox
from riata.io import ColumnFormat
from riata.models.path import CVPath, Path, TrainingStatistics
from riata.models.predictor import LinearPredictor
from riata.utils.typing import FloatArray

# For each stratum index: the event times, and the log cumulative hazard at a linear predictor of 0.
type BaselineHazards = dict[int, tuple[FloatArray, FloatArray]]


class CommandLineMetadata(Struct, frozen=True, forbid_unknown_fields=True):
    """The column names and scores that `riata fit` stores. The fields are keys of model files."""

    target: str | None
    weights: str | None
    offset: str | None
    strata: str | None
    held_out: str | None  # describes the rows of `held_out_scores`
    training_scores: dict[str, float]
    held_out_scores: dict[str, float]
    exposure: str | None = None  # the column whose logarithm is the offset
    event: str | None = None  # the value of a Cox status column that denotes the event
    na_values: tuple[str, ...] = ()
    encoding: str | None = None  # of a training file that is not Unicode
    headerless_column_count: int | None = None  # of a training file without a header
    svmlight_first_index: Annotated[int, Meta(ge=0, le=1)] | None = None
    column_formats: dict[str, ColumnFormat] = field(default_factory=dict)  # of the columns above
    leaking_columns: tuple[str, ...] = ()
    scores_without_leaks: dict[str, float] = field(default_factory=dict)  # held out


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FittedModel(LinearPredictor):
    """The immutable state of a fitted estimator. `fit` assigns it in one step."""

    training: TrainingStatistics
    alpha: float
    l1_ratio: float
    optimality: float
    n_iter: int
    solver_name: str = ""  # empty for a model file of format 1
    cv_path: CVPath | None = None
    loss_history: FloatArray | None = None
    baseline_hazards: BaselineHazards | None = None
    cli_metadata: CommandLineMetadata | None = None

    @classmethod
    def from_path(
        cls, dataset: Dataset, path: Path, index: int, cv_path: CVPath | None = None
    ) -> Self:
        """Return the model at `path.alphas[index]`, which was fitted on `dataset`."""
        return cls(
            training=path.training,
            coef=path.coef_at(index),
            intercept=np.array(path.intercept[index]),
            alpha=float(path.alphas[index]),
            l1_ratio=path.l1_ratio,
            optimality=float(path.optimality[index]),
            n_iter=max(int(path.n_iter[index]), 1),
            solver_name=path.solver_name,
            cv_path=cv_path,
            loss_history=path.solution.loss_history,
            baseline_hazards=_estimate_baseline_hazards(dataset, path, index),
        )

    def __repr__(self) -> str:
        return (
            f"FittedModel(family={self.training.family.to_string()!r}, alpha={self.alpha:.4g}, "
            f"l1_ratio={self.l1_ratio:g}, {self.coef.shape[-1]} features)"
        )


def _estimate_baseline_hazards(dataset: Dataset, path: Path, index: int) -> BaselineHazards | None:
    family = dataset.spec.family
    if not family.is_survival:
        return None
    assert isinstance(family, Cox)
    assert isinstance(dataset, InMemoryDataset)
    batch = dataset.batch
    solution = path.solution.take(np.array([index]))
    [linear_predictor] = batch.compute_linear_predictors(np.arange(batch.row_count), solution)
    return family.compute_log_baseline_hazards(batch.y, batch.training_weight, linear_predictor)
