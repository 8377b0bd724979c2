"""Figures of a fitted model: its coefficients, its convergence and its predictions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
lazy from sklearn.metrics import roc_curve

from riata.data.row_order import validate_alignment
from riata.diagnostics.collinearity import Collinearity, collinearity
from riata.drawing.diagnostics import draw_coefficients
from riata.drawing.paths import draw_loss_history
from riata.drawing.predictions import (
    RocCurve,
    draw_calibration_curve,
    draw_confusion_matrix,
    draw_predictions,
    draw_residuals,
    draw_roc_curves,
    draw_survival_curves,
)
from riata.estimators.base import PenalizedEstimator
from riata.families import EVENT_COLUMN, TIME_COLUMN, Family
from riata.metrics.accumulators import PredictionMetric, Predictions, ScoreHistogram
from riata.models import FittedModel
from riata.preprocessing.target import TargetEncoder
from riata.preprocessing.validation import (
    validate_float_vector,
    validate_offset,
    validate_sample_weight,
)
from riata.utils.exceptions import InvalidDataError, InvalidParameterError
from riata.utils.typing import FeatureInput, FloatArray, LabelArray
from riata.utils.validation import validate_integer

DEFAULT_CALIBRATION_BIN_COUNT = 10


def get_fitted_model(estimator: object, function_name: str) -> FittedModel:
    """Return the fitted state of `estimator`. `function_name` is the subject of the error."""
    if not isinstance(estimator, PenalizedEstimator):
        raise TypeError(
            f"{function_name} requires a fitted Riata estimator, not {type(estimator).__name__}."
        )
    check_is_fitted(estimator, "fitted_model_")
    return estimator.fitted_model_


@dataclass(frozen=True, eq=False)
class PredictedRows:
    """Rows of positive weight with one model's predictions, and the figures of those."""

    target_encoder: TargetEncoder
    target: FloatArray  # encoded
    weight: FloatArray
    linear_predictor: FloatArray  # (rows,) or (rows, outputs)
    offset: FloatArray | None = None  # which `linear_predictor` includes

    @classmethod
    def from_estimator(
        cls,
        estimator: PenalizedEstimator,
        X: FeatureInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None,
        strata: ArrayLike | None = None,
    ) -> Self:
        """Validate the rows and predict them."""
        model = get_fitted_model(estimator, "This figure")
        encoder = model.training.target_encoder
        family = encoder.family
        name = type(estimator).__name__
        strata = strata if family.is_survival else None
        validate_alignment(X, y=y, sample_weight=sample_weight, offset=offset, strata=strata)
        linear_predictor = np.asarray(model.predict(np.asarray, name, X, offset, strata))
        row_count = len(linear_predictor)
        weight = encoder.exclude_classes(y, validate_sample_weight(sample_weight, row_count))
        if family.is_classification or family.is_survival or family.has_multiple_targets:
            target = encoder.transform(y, row_count, weight)
        else:  # a value outside the family's support can still be drawn
            target = validate_float_vector(y, "y", row_count)
        rows = weight > 0
        offsets = validate_offset(offset, row_count)
        offsets = None if offsets is None else offsets[rows]
        return cls(encoder, target[rows], weight[rows], linear_predictor[rows], offsets)

    @property
    def family(self) -> Family:
        """The family, resolved for the classes or targets of y."""
        return self.target_encoder.family

    @property
    def response(self) -> FloatArray:
        """The expected response. A classifier has a column of probabilities for each class."""
        response = self.family.apply_inverse_link(self.linear_predictor)
        if self.family.is_classification and response.ndim == 1:
            return np.column_stack([1 - response, response])
        return response

    def to_predictions(self) -> Predictions:
        """Return the rows in the form that metrics take."""
        predictors = self.linear_predictor.T[None]
        return Predictions(self.family, self.target, self.weight, predictors, self.offset)

    def compute_score(self, metric: PredictionMetric) -> float:
        """Return `metric` on these rows."""
        return float(metric.evaluate(self.to_predictions())[0])

    def draw_predictions(self, ax: Axes | None) -> Axes:
        """Draw the figure of `predictions`."""
        if (classes := self.target_encoder.classes) is not None:
            return draw_confusion_matrix(
                self.target.astype(np.intp), self.response, self.weight, classes=classes, ax=ax
            )
        if self.family.is_survival:
            time, event = self.target[:, [TIME_COLUMN, EVENT_COLUMN]].T
            return draw_survival_curves(time, event, self.response, self.weight, ax=ax)
        return draw_predictions(self.target, self.response, ax=ax)

    def draw_residuals(self, ax: Axes | None) -> Axes:
        """Draw the figure of `residuals`."""
        if self.family.is_classification or self.family.is_survival:
            alternative = "predictions" if self.family.is_survival else "calibration"
            raise InvalidParameterError(
                f"plot.residuals requires a regressor, but model has the {self.family.name} "
                f"family. Use plot.{alternative}.",
                "model",
            )
        return draw_residuals(self.target, self.response, self.weight, ax=ax)

    def draw_roc(self, ax: Axes | None) -> Axes:
        """Draw the figure of `roc`."""
        classes = self._get_classes("plot.roc")
        class_indices = np.unique(self.target).astype(np.intp)
        if len(class_indices) < 2:
            raise InvalidDataError("plot.roc requires at least two classes in y.", "y")
        probabilities = self.response
        curves = []
        for index in [1] if len(classes) == 2 else class_indices.tolist():
            is_positive = self.target == index
            scores = probabilities[:, index]
            false_rate, true_rate, _ = roc_curve(is_positive, scores, sample_weight=self.weight)
            auc = ScoreHistogram.from_rows(scores, is_positive, self.weight).compute_auc()
            curves.append(RocCurve(classes[index], false_rate, true_rate, auc))
        return draw_roc_curves(curves, ax=ax)

    def draw_calibration(
        self, ax: Axes | None, max_bin_count: int = DEFAULT_CALIBRATION_BIN_COUNT
    ) -> Axes:
        """Draw the figure of `calibration`."""
        classes = self._get_classes("plot.calibration")
        return draw_calibration_curve(
            self.target.astype(np.intp),
            self.response,
            self.weight,
            classes=classes,
            max_bin_count=max_bin_count,
            ax=ax,
        )

    def _get_classes(self, function_name: str) -> LabelArray:
        if self.target_encoder.classes is None:
            raise InvalidParameterError(
                f"{function_name} requires a classifier, but model has the {self.family.name} "
                "family. Use plot.predictions.",
                "model",
            )
        return self.target_encoder.classes


def coefficients(
    model: PenalizedEstimator, *, ax: Axes | None = None, most: int = 15, standardized: bool = True
) -> Axes:
    """Draw a bar for each of the largest nonzero coefficients.

    Parameters
    ----------
    model : fitted Riata estimator
        The model.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    most : int, default=15
        The maximum number of bars.
    standardized : bool, default=True
        Whether to multiply each coefficient by the standard deviation of its feature.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> model = riata.Lasso(10.0).fit(*load_diabetes(return_X_y=True))
    >>> riata.plot.coefficients(model).get_title()
    '4 of 10 nonzero'
    """
    fitted_model = get_fitted_model(model, "plot.coefficients")
    training = fitted_model.training
    return draw_coefficients(
        fitted_model.coef,
        feature_names=training.feature_encoder.feature_names,
        output_names=training.target_encoder.output_labels,
        feature_std=training.feature_std if standardized else None,
        most=most,
        ax=ax,
    )


def correlation(
    X: FeatureInput | Collinearity,
    *,
    ax: Axes | None = None,
    most: int = 18,
    features: Iterable[str | int] | None = None,
) -> Axes:
    """Draw a heat map of correlations, in which correlated features are adjacent.

    Parameters
    ----------
    X : array, sparse matrix, data frame or Collinearity
        The features, or the result of `riata.collinearity`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    most : int, default=18
        The maximum number of features. Of more, the most strongly correlated are shown.
    features : list of str or int, optional
        The names or indices of the features to show instead.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> riata.plot.correlation(load_diabetes().data, most=4).get_title()
    '4 of 10 features'
    """
    result = X if isinstance(X, Collinearity) else collinearity(X)
    return result.plot(ax, most=most, features=features)


def loss_history(
    model: PenalizedEstimator, *, ax: Axes | None = None, label: str | None = None
) -> Axes:
    """Draw the objective at each iteration. Several models on one `ax` compare their rates.

    Parameters
    ----------
    model : fitted Riata estimator
        A model with a fixed alpha and ``solver="gd"`` or ``"lbfgs"``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    label : str, optional
        The line's entry in the legend.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> model = riata.Ridge(solver="gd").fit([[0, 1], [1, 0], [2, 2]], [0, 1, 3])
    >>> ax = riata.plot.loss_history(model, label="gradient descent")
    """
    history = get_fitted_model(model, "plot.loss_history").loss_history
    if history is None or not len(history):
        raise InvalidParameterError(
            f"This {type(model).__name__} has no loss history. Fit a model with a fixed alpha and "
            'solver="gd" or "lbfgs".',
            "model",
        )
    return draw_loss_history(history, label=label, ax=ax)


def predictions(
    model: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    *,
    ax: Axes | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    strata: ArrayLike | None = None,
) -> Axes:
    """Draw actual against predicted values.

    A classifier gets its confusion matrix. A Cox model gets a Kaplan-Meier curve for each
    tertile of predicted risk, with the strata pooled.

    Parameters
    ----------
    model : fitted Riata estimator
        The model.
    X, y : array-like
        The rows to predict. Pass held-out rows, since training rows give an optimistic result.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    sample_weight, offset, strata : array of shape (n,), optional
        As in ``fit``. Rows of weight 0 are omitted.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> ax = riata.plot.predictions(riata.Ridge().fit(X[:300], y[:300]), X[300:], y[300:])
    """
    rows = PredictedRows.from_estimator(model, X, y, sample_weight, offset, strata)
    return rows.draw_predictions(ax)


def residuals(
    model: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    *,
    ax: Axes | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Axes:
    """Draw the residuals against the predictions, with their binned mean.

    Parameters
    ----------
    model : fitted Riata regressor
        The model.
    X, y : array-like
        The rows to predict. Pass held-out rows, since training rows give an optimistic result.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    sample_weight, offset : array of shape (n,), optional
        As in ``fit``. Rows of weight 0 are omitted.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> ax = riata.plot.residuals(riata.Ridge().fit(X[:300], y[:300]), X[300:], y[300:])
    """
    return PredictedRows.from_estimator(model, X, y, sample_weight, offset).draw_residuals(ax)


def roc(
    model: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    *,
    ax: Axes | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Axes:
    """Draw the ROC curve with its AUC. Of many classes, each is drawn against the others.

    Parameters
    ----------
    model : fitted Riata classifier
        The model.
    X, y : array-like
        The rows to predict. Pass held-out rows, since training rows give an optimistic result.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    sample_weight, offset : array of shape (n,), optional
        As in ``fit``. Rows of weight 0 are omitted.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = riata.plot.roc(riata.LogisticRegression().fit(X[::2], y[::2]), X[1::2], y[1::2])
    """
    return PredictedRows.from_estimator(model, X, y, sample_weight, offset).draw_roc(ax)


def calibration(
    model: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    *,
    ax: Axes | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    bins: int = DEFAULT_CALIBRATION_BIN_COUNT,
) -> Axes:
    """Draw observed frequency against predicted probability, with 95% Wilson intervals.

    Of many classes, the probability is that of each row's predicted class.

    Parameters
    ----------
    model : fitted Riata classifier
        The model.
    X, y : array-like
        The rows to predict. Pass held-out rows, since training rows give an optimistic result.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    sample_weight, offset : array of shape (n,), optional
        As in ``fit``. Rows of weight 0 are omitted.
    bins : int, default=10
        The maximum number of quantile bins.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = riata.LogisticRegression().fit(X[::2], y[::2])
    >>> ax = riata.plot.calibration(model, X[1::2], y[1::2], bins=5)
    """
    max_bin_count = validate_integer(bins, "bins", 1)
    rows = PredictedRows.from_estimator(model, X, y, sample_weight, offset)
    return rows.draw_calibration(ax, max_bin_count)
