"""Response distributions: link, variance, target checks and null model. Losses are kernels."""

from riata.families.base import (
    Family,
    InvalidTargetError,
    LossEvaluation,
    NullModel,
    get_family,
    get_family_names,
)
from riata.families.binomial import BINOMIAL, LOGISTIC, MULTINOMIAL, encode_one_hot
from riata.families.cox import EVENT_COLUMN, STRATUM_COLUMN, TIME_COLUMN, Cox
from riata.families.gaussian import GAUSSIAN, Huber
from riata.families.tweedie import NegativeBinomial, Tweedie

__all__ = [
    "BINOMIAL",
    "EVENT_COLUMN",
    "GAUSSIAN",
    "LOGISTIC",
    "MULTINOMIAL",
    "STRATUM_COLUMN",
    "TIME_COLUMN",
    "Cox",
    "Family",
    "Huber",
    "InvalidTargetError",
    "LossEvaluation",
    "NegativeBinomial",
    "NullModel",
    "Tweedie",
    "encode_one_hot",
    "get_family",
    "get_family_names",
]
