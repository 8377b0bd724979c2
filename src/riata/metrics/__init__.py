"""Every score that Riata computes, as a metric whose results merge across batches of rows."""

from riata.families import Family
from riata.metrics.accumulators import (
    AUC,
    Accuracy,
    Deviance,
    DSquared,
    LogLoss,
    PredictionMetric,
    RootMeanSquaredError,
    RSquared,
)
from riata.metrics.survival import Concordance, PartialDeviance

SCORE_TITLES = frozendict(
    rmse="RMSE",
    r2="R squared",
    deviance="deviance",
    d2="D squared",
    log_loss="log loss",
    accuracy="accuracy",
    auc="AUC",
    concordance="concordance",
)


def get_deviance_metric(family: Family) -> Deviance:
    """Return the deviance that scores held-out rows under `family`."""
    return Deviance() if family.is_row_separable else PartialDeviance()


def get_default_metrics(family: Family) -> dict[str, PredictionMetric]:
    """Return the metrics that are reported for `family`, by their keys in `SCORE_TITLES`."""
    if family.is_survival:
        return {"concordance": Concordance()}
    if family.is_classification:
        metrics: dict[str, PredictionMetric] = {"log_loss": LogLoss(), "accuracy": Accuracy()}
        return metrics | {"auc": AUC()} if family.n_outputs == 1 else metrics
    if family.has_identity_link:
        return {"rmse": RootMeanSquaredError(), "r2": RSquared()}
    return {"rmse": RootMeanSquaredError(), "deviance": Deviance(), "d2": DSquared(family)}
