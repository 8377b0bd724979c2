"""Matplotlib figures of models and paths. Each function takes `ax` and returns it."""

from riata.plot.evaluation import (
    calibration,
    coefficients,
    correlation,
    loss_history,
    predictions,
    residuals,
    roc,
)
from riata.plot.penalties import cv_curve, decision_boundary, fitted_curve, geometry, path

__all__ = [
    "calibration",
    "coefficients",
    "correlation",
    "cv_curve",
    "decision_boundary",
    "fitted_curve",
    "geometry",
    "loss_history",
    "path",
    "predictions",
    "residuals",
    "roc",
]
