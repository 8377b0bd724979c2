"""The Cox proportional hazards family. The target's columns are time, event and stratum."""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from riata.families.base import Family, InvalidTargetError, allocate_row_vectors
from riata.kernels.losses import LossVectors
from riata.kernels.losses.cox import (
    COX,
    EVENT_DTYPE,
    SORTED_ROW_DTYPE,
    CoxHessianOperator,
    CoxRowVectors,
    RiskSets,
    RiskSums,
    apply_cox_hessian_batch,
)
from riata.kernels.matrices import KernelMatrix
from riata.utils.arrays import allocate_aligned
from riata.utils.exceptions import InvalidDataError
from riata.utils.typing import FloatArray, IndexArray, LabelArray, RecordArray

TIME_COLUMN, EVENT_COLUMN, STRATUM_COLUMN = range(3)
TIE_TOLERANCE = 2.0**-26  # the square root of the machine epsilon, as in R's `coxph`
MIN_RELATIVE_TIME_DIFFERENCE = 1e-12


@dataclass(frozen=True)
class Cox(Family):
    """The partial likelihood, with Efron's or Breslow's method for tied event times."""

    ties: str = "efron"

    name = "cox"
    title = "Cox regression"
    loss_code = COX
    predictor_description = "the log of the hazard"
    separation_description = "the events from the others at risk"
    is_survival = True
    is_row_separable = False
    has_intercept = False
    may_diverge = True

    @classmethod
    def from_options(cls, parameter: float | None, ties: str) -> Self:
        return cls(ties)

    def apply_inverse_link(self, predictor: FloatArray) -> FloatArray:
        """Return the relative hazard."""
        with np.errstate(over="ignore"):
            return np.exp(predictor)

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        """Return `mean`: a row's event count has the variance of its expected count."""
        return np.array(mean, np.float64)

    def validate_target(self, target: FloatArray) -> None:
        time = target[:, TIME_COLUMN]
        event = target[:, EVENT_COLUMN]
        if (is_invalid := (event != 0) & (event != 1)).any():
            raise create_event_error(event, int(is_invalid.argmax()))
        if (is_invalid := time < 0).any():
            row = int(is_invalid.argmax())
            raise InvalidTargetError(
                f"y's time must be 0 or more, but row {row} has {time[row]:g}.",
                row=row,
                column=TIME_COLUMN,
                requirement="must have a time of 0 or more",
                value=time[row],
            )

    def get_stratification_labels(self, target: FloatArray) -> IndexArray:
        """Return 1 for an event and 0 for a censored row."""
        return target[:, EVENT_COLUMN].astype(np.intp)

    def validate_label_weights(self, label_weights: FloatArray, description: str) -> None:
        if not label_weights[1:].any():
            raise InvalidDataError(
                f"There is no event in {description}: every row is censored.", argument="y"
            )

    def compute_loss_constant(self, target: FloatArray, weight: FloatArray) -> float:
        """Return minus the loss of the saturated model, whose risk sets hold only their events."""
        _, events = self._sort_rows(target, weight)
        tied_weight = (events["last_tied"] + 1.0 - events["first_tied"]) * events["weight"]
        return float(-events["weight"] @ np.log(tied_weight * (1 - events["tie_fraction"])))

    def create_row_vectors(
        self, target: FloatArray, weight: FloatArray, offset: FloatArray
    ) -> CoxRowVectors:
        sorted_rows, events = self._sort_rows(target, weight)
        current_sums = RiskSums(*allocate_aligned((4, len(sorted_rows))))
        model_sums = RiskSums(*allocate_aligned((4, len(sorted_rows))))
        scratch = allocate_aligned((5, len(sorted_rows)))
        risk_sets = RiskSets(sorted_rows, events, current_sums, model_sums, *scratch)
        vectors = allocate_row_vectors(len(weight))
        vectors[:] = 0.0
        predictor, residual, hessian_weights = vectors
        event = target[:, EVENT_COLUMN].copy()
        return CoxRowVectors(event, weight, offset, predictor, residual, hessian_weights, risk_sets)

    def wrap_matrix(self, matrix: KernelMatrix, rows: LossVectors) -> KernelMatrix:
        ones, predictor_direction = allocate_aligned((2, len(rows.weight)))
        ones[:] = 1.0
        risk_sets = cast(CoxRowVectors, rows).risk_sets
        return CoxHessianOperator(matrix, risk_sets, ones, predictor_direction, np.ones(1))

    def apply_hessian(self, rows: LossVectors, directions: FloatArray) -> FloatArray:
        products = np.array(directions, order="C")
        apply_cox_hessian_batch(cast(CoxRowVectors, rows), products)
        return products

    def compute_log_baseline_hazards(
        self, target: FloatArray, weight: FloatArray, predictor: FloatArray
    ) -> dict[int, tuple[FloatArray, FloatArray]]:
        """Return each stratum's event times and log cumulative hazard at a predictor of 0."""
        _, rows = self._run_loss_kernel(target, weight, predictor[None])
        risk_sets = cast(CoxRowVectors, rows).risk_sets
        events = risk_sets.events
        log_increments = np.log(events["weight"] / risk_sets.current.risk_set_sums[: len(events)])
        log_increments -= risk_sets.max_predictor[events["last_tied"]]
        event_rows = risk_sets.sorted_rows["row"][events["position"]]

        # The events are sorted by descending time, and the hazard accumulates in ascending time.
        log_increments = log_increments[::-1]
        time, _, stratum = target[event_rows[::-1]].T
        hazards = {}
        for indices in np.split(np.arange(len(time)), np.flatnonzero(np.diff(stratum)) + 1):
            is_last_tied = np.append(np.diff(time[indices]) > 0, True)
            log_hazard = np.logaddexp.accumulate(log_increments[indices])
            stratum_index = int(stratum[indices[0]])
            hazards[stratum_index] = time[indices][is_last_tied], log_hazard[is_last_tied]
        return hazards

    def _fit_intercept(self, target: FloatArray, weight: FloatArray, offset: FloatArray) -> float:
        return 0.0

    def _sort_rows(self, target: FloatArray, weight: FloatArray) -> tuple[RecordArray, RecordArray]:
        """Return the rows of positive weight by stratum and descending time, and their events."""
        rows = np.flatnonzero(weight)
        time, event, stratum = target[rows].T
        rows = rows[np.lexsort((event, -time, stratum))]
        time, event, stratum = target[rows].T
        continues_stratum = np.append(False, stratum[1:] == stratum[:-1])
        starts_tie = ~continues_stratum | np.append(True, time[1:] != time[:-1])
        tie_indices = np.cumsum(starts_tie) - 1

        sorted_rows = np.empty(len(rows), SORTED_ROW_DTYPE)
        sorted_rows["row"] = rows
        sorted_rows["weight"] = weight[rows]
        sorted_rows["continues_stratum"] = continues_stratum
        sorted_rows["last_tied"] = np.flatnonzero(np.append(starts_tie[1:], True))[tie_indices]

        positions = np.flatnonzero(event)
        event_ties = tie_indices[positions]
        tie_sizes = np.bincount(event_ties)[event_ties]
        tie_weights = np.bincount(event_ties, sorted_rows["weight"][positions])[event_ties]
        events = np.zeros(len(positions), EVENT_DTYPE)
        events["position"] = positions
        events["last_tied"] = sorted_rows["last_tied"][positions]
        events["first_tied"] = events["last_tied"] + 1 - tie_sizes
        events["weight"] = tie_weights / tie_sizes
        if self.ties == "efron":
            events["tie_fraction"] = (positions - events["first_tied"]) / tie_sizes
        return sorted_rows, events


def create_event_error(status: LabelArray, row: int) -> InvalidTargetError:
    """Return the error for an event column whose value in `row` is neither 0 nor 1."""
    value = status[row]
    is_number = status.dtype.kind == "f"
    text = f"{value:g}" if is_number else repr(str(value))
    return InvalidTargetError(
        "y's columns are the time and then the event, which must be 0 (censored) or 1, but "
        f"row {row} has {text}. Compare the status with the value that means an event, as in "
        f"`status == {text}` if that is the value.",
        row=row,
        column=EVENT_COLUMN,
        requirement="must have an event of 0 (censored) or 1 in its second column",
        value=value if is_number else np.nan,
    )


def merge_near_ties(times: FloatArray) -> FloatArray:
    """Replace each run of times that differ only by rounding errors with its smallest."""
    distinct = np.unique(times)
    starts_run = np.append(True, np.diff(distinct) > _compute_tie_tolerances(distinct)[1:])
    if starts_run.all():
        return times
    representatives = distinct[starts_run]
    return representatives[representatives.searchsorted(times, "right") - 1]


def round_to_event_times(times: FloatArray, event_times: FloatArray) -> FloatArray:
    """Replace each time that is a rounding error below one of the sorted `event_times` with it."""
    indices = event_times.searchsorted(times).clip(max=len(event_times) - 1)
    is_tied = abs(event_times[indices] - times) <= _compute_tie_tolerances(event_times)[indices]
    return np.where(is_tied, event_times[indices], times)


def _compute_tie_tolerances(sorted_times: FloatArray) -> FloatArray:
    """Return the largest difference from each time that counts as a rounding error.

    R's `timefix` rule applies its tolerance both as it is and relative to the mean time. Here it
    is only relative, so that the unit has no effect. The scale is the median, which an outlier
    does not inflate, or the range if that is smaller, as it is for dates.
    """
    scale = min(sorted_times[len(sorted_times) // 2], sorted_times[-1] - sorted_times[0])
    return np.maximum(TIE_TOLERANCE * scale, MIN_RELATIVE_TIME_DIFFERENCE * sorted_times)
