"""The interface of the losses, which depend on the linear predictor alone and never see X.

A loss is half the deviance, less the term that depends on the target alone. `residual` is minus
its derivative with respect to the predictor and `hessian_weights` its second derivative, both
multiplied by the row's weight.

Each type of `LossVectors` is a NamedTuple that registers the two operations below with
`implements`. Within a type, the integer `family` selects the loss at run time.
"""

from typing import Protocol

from riata.kernels.jit import entry_point
from riata.utils.typing import FloatArray

type LossSums = tuple[float, float, float]  # see `evaluate_loss`


class LossVectors(Protocol):
    """The per-row vectors that every loss has. See `rowwise.RowVectors`."""

    @property
    def target(self) -> FloatArray: ...
    @property
    def weight(self) -> FloatArray: ...
    @property
    def offset(self) -> FloatArray: ...
    @property
    def predictor(self) -> FloatArray: ...
    @property
    def residual(self) -> FloatArray: ...
    @property
    def hessian_weights(self) -> FloatArray: ...


def evaluate_loss(
    rows: LossVectors, family: int, parameter: float, row_start: int, row_stop: int
) -> LossSums:
    """Write the residuals of a row block. Return its loss, residual sum and mean square residual.

    A loss that couples rows is always called with all rows.
    """
    raise NotImplementedError


def fill_hessian_weights(
    rows: LossVectors, family: int, parameter: float, min_curvature: float, outlier_floor: float
) -> float:
    """Write the Hessian weights at the last evaluation, and return their sum.

    Each is at least `min_curvature` times its row's weight. A loss with linear tails, such as
    Huber's, uses `outlier_floor` instead: the fraction of delta / |error| that an outlier keeps.
    """
    raise NotImplementedError


@entry_point
def compute_losses(
    rows: LossVectors,
    family: int,
    parameter: float,
    predictors: FloatArray,
    out: FloatArray,
    residuals: FloatArray,
) -> None:
    """Set `out[k]` to the loss of `predictors[k]`, and `residuals[k]` for k < len(residuals)."""
    for k in range(len(out)):
        predictor = predictors[k]
        for i in range(len(predictor)):
            rows.predictor[i] = predictor[i]
        loss, _, _ = evaluate_loss(rows, family, parameter, 0, len(predictor))
        out[k] = loss
        if k < len(residuals):
            residual = residuals[k]
            for i in range(len(residual)):
                residual[i] = rows.residual[i]


@entry_point
def compute_hessian_weights(rows: LossVectors, family: int, parameter: float) -> None:
    """Write `rows.hessian_weights` for the last predictor that `compute_losses` evaluated."""
    fill_hessian_weights(rows, family, parameter, 0.0, 0.0)
