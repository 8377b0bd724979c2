"""Exact, fast regularized regression: ridge, lasso and elastic net."""

# Names load on first use, so that the command line starts without Numba and scikit-learn.
from riata.utils.exceptions import (
    ExtrapolationWarning,
    GridBoundaryWarning,
    IdentifierColumnWarning,
    InvalidDataError,
    InvalidParameterError,
    MemoryLimitError,
    MissingValuesWarning,
    ModelFileError,
    NullModelWarning,
    NumericCodeWarning,
    RiataWarning,
    TargetLeakageWarning,
    UnloggedOffsetWarning,
    UnseenLevelWarning,
)
from riata.version import __version__ as __version__
lazy import riata.plot as plot  # noqa: F401
lazy from riata.diagnostics.bias_variance import BiasVariance, bias_variance
lazy from riata.diagnostics.collinearity import Collinearity, collinearity
lazy from riata.diagnostics.comparison import Comparison, compare
lazy from riata.diagnostics.generalization import Diagnosis, diagnose
lazy from riata.diagnostics.stability import Stability, stability
lazy from riata.estimators import load
lazy from riata.estimators.cox import CoxRegression, CoxRegressionCV
lazy from riata.estimators.glm import GLM, GLMCV, LogisticRegression, LogisticRegressionCV
lazy from riata.estimators.linear import ElasticNet, ElasticNetCV, Lasso, LassoCV, Ridge, RidgeCV
lazy from riata.estimators.summary import Summary
lazy from riata.families import Huber, NegativeBinomial, Tweedie
lazy from riata.model_selection import cv_path, objective, path
lazy from riata.model_selection.fitting import SeparationWarning
lazy from riata.models.path import CVPath, Path
lazy from riata.reporting import report

__all__ = [
    "GLM",
    "GLMCV",
    "BiasVariance",
    "CVPath",
    "Collinearity",
    "Comparison",
    "CoxRegression",
    "CoxRegressionCV",
    "Diagnosis",
    "ElasticNet",
    "ElasticNetCV",
    "ExtrapolationWarning",
    "GridBoundaryWarning",
    "Huber",
    "IdentifierColumnWarning",
    "InvalidDataError",
    "InvalidParameterError",
    "Lasso",
    "LassoCV",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MemoryLimitError",
    "MissingValuesWarning",
    "ModelFileError",
    "NegativeBinomial",
    "NullModelWarning",
    "NumericCodeWarning",
    "Path",
    "RiataWarning",
    "Ridge",
    "RidgeCV",
    "SeparationWarning",
    "Stability",
    "Summary",
    "TargetLeakageWarning",
    "Tweedie",
    "UnloggedOffsetWarning",
    "UnseenLevelWarning",
    "bias_variance",
    "collinearity",
    "compare",
    "cv_path",
    "diagnose",
    "load",
    "objective",
    "path",
    "report",
    "stability",
]
