"""Figures of the penalty's effect on the coefficients, the score and the fitted function."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from riata.data.in_memory import InMemoryDataset
from riata.data.row_order import validate_alignment
from riata.drawing.paths import NORM_BALLS, draw_constraint_geometry
from riata.drawing.predictions import (
    PENALTY_STYLES,
    GridPrediction,
    draw_decision_boundaries,
    draw_probability_curves,
    draw_regression_curves,
)
from riata.estimators.base import PenalizedEstimator, create_specs
from riata.model_selection.fitting import cross_validate_path, fit_path
from riata.models.path import CVPath, Path
from riata.plot.evaluation import get_fitted_model
from riata.preprocessing.data_checks import record_findings
from riata.preprocessing.frame import Frame, create_default_types, read_frame
from riata.preprocessing.validation import is_data_frame, validate_float_vector, validate_matrix
from riata.spec import SearchSpec
from riata.utils.arrays import get_dense_rows
from riata.utils.exceptions import InvalidDataError, InvalidParameterError
from riata.utils.formatting import format_count
from riata.utils.typing import FeatureInput, FloatArray
from riata.utils.validation import resolve_column_name, validate_choice, validate_number

CURVE_GRID_SIZE = 400
BOUNDARY_GRID_SIZE = 200  # in each dimension


def path(
    fit: Path | CVPath | PenalizedEstimator,
    *,
    ax: Axes | None = None,
    labels: int = 8,
    standardized: bool = True,
    alpha: float | None = None,
) -> Axes:
    """Draw each coefficient against alpha.

    Parameters
    ----------
    fit : Path, CVPath or fitted CV estimator
        The path.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    labels : int, default=8
        How many of the largest coefficients are labeled.
    standardized : bool, default=True
        Whether to multiply each coefficient by the standard deviation of its feature.
    alpha : float, optional
        The alpha to mark. The default is the selected one, if there is one.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> ax = riata.plot.path(riata.LassoCV().fit(*load_diabetes(return_X_y=True)), labels=4)
    """
    if not isinstance(fit, Path):
        cv_path = _get_cv_path(fit, "fit", "plot.path")
        fit = cv_path.path
        alpha = cv_path.alpha if alpha is None else alpha
    return fit.plot(ax, labels=labels, standardized=standardized, alpha=alpha)


def cv_curve(
    cv: CVPath | PenalizedEstimator, *, ax: Axes | None = None, alpha: float | None = None
) -> Axes:
    """Draw the held-out score and its standard error against alpha.

    ``alpha_min`` and ``alpha_1se`` are marked. The curves of other values of ``l1_ratio``, or of
    other blends, are gray.

    Parameters
    ----------
    cv : CVPath or fitted CV estimator
        The result of cross-validation.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    alpha : float, optional
        An additional alpha to mark.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> ax = riata.plot.cv_curve(riata.LassoCV().fit(*load_diabetes(return_X_y=True)))
    """
    return _get_cv_path(cv, "cv", "plot.cv_curve").plot(ax, alpha=alpha)


def _get_cv_path(source: object, parameter: str, function_name: str) -> CVPath:
    if isinstance(source, CVPath):
        return source
    cv_path = get_fitted_model(source, function_name).cv_path
    if cv_path is None:
        name = type(source).__name__
        raise InvalidParameterError(
            f"{function_name} requires a path, but {name} has one alpha. Fit {name}CV instead.",
            parameter,
        )
    return cv_path


def fitted_curve(
    model: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    *,
    ax: Axes | None = None,
    penalty: str = "all",
    sample_weight: ArrayLike | None = None,
) -> Axes:
    """Refit a model of one column at three alphas, and draw its predictions over the data.

    For two classes the curve is the probability of the second. Of more, each has a curve.

    Parameters
    ----------
    model : fitted Riata estimator
        A model of one numeric column. It is not modified.
    X, y : array-like
        The rows to refit on and to draw, as in ``fit``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    penalty : {"all", "too little", "right", "too much"}, default="all"
        The fit to draw. "right" is the alpha that cross-validation selects, "too little" is 0 or
        nearly 0, and "too much" halves the explained deviance.
    sample_weight : array of shape (n,), optional
        The weights that were passed to ``fit``. Rows of weight 0 are not drawn.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> import numpy as np
    >>> X = np.linspace(-1, 1, 20)[:, None]
    >>> y = np.sin(3 * X[:, 0]) + np.random.default_rng(0).normal(0, 0.3, 20)
    >>> len(riata.plot.fitted_curve(riata.RidgeCV(degree=9).fit(X, y), X, y).lines)
    3
    """
    [name], values = _read_model_columns(model, X, 1, "plot.fitted_curve")
    dataset = InMemoryDataset.from_inputs(X, y, create_specs(model)[0], sample_weight)
    rows = dataset.batch.sample_weight > 0
    x = values[rows, 0]
    grid = _create_grid(x, margin=0.0, size=CURVE_GRID_SIZE)
    fits = _predict_on_grid(model, dataset, grid[:, None], penalty)
    encoder = dataset.target_encoder
    target = dataset.batch.y[rows]
    if encoder.classes is None:
        return draw_regression_curves(x, target, grid, fits, column_name=name, ax=ax)
    return draw_probability_curves(
        x, target.astype(np.intp), grid, fits, column_name=name, classes=encoder.classes, ax=ax
    )


def decision_boundary(
    model: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    *,
    ax: Axes | None = None,
    penalty: str = "all",
    sample_weight: ArrayLike | None = None,
) -> Axes:
    """Refit a classifier of two columns at three alphas, and draw its class boundaries.

    Parameters
    ----------
    model : fitted Riata classifier
        A model of two numeric columns. It is not modified.
    X, y : array-like
        The rows to refit on and to draw, as in ``fit``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    penalty : {"all", "too little", "right", "too much"}, default="all"
        The fit to draw, as in `fitted_curve`.
    sample_weight : array of shape (n,), optional
        The weights that were passed to ``fit``. Rows of weight 0 are not drawn.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(100, noise=0.3, random_state=0)
    >>> ax = riata.plot.decision_boundary(riata.LogisticRegressionCV(degree=3).fit(X, y), X, y)
    """
    encoder = get_fitted_model(model, "plot.decision_boundary").training.target_encoder
    if encoder.classes is None:
        raise InvalidParameterError(
            "plot.decision_boundary requires a classifier, but model has the "
            f"{encoder.family.name} family. Use plot.fitted_curve.",
            "model",
        )
    names, points = _read_model_columns(model, X, 2, "plot.decision_boundary")
    dataset = InMemoryDataset.from_inputs(X, y, create_specs(model)[0], sample_weight)
    rows = dataset.batch.sample_weight > 0
    points = points[rows]
    x_grid, y_grid = np.meshgrid(
        *(_create_grid(column, margin=0.06, size=BOUNDARY_GRID_SIZE) for column in points.T)
    )
    grid = np.column_stack([x_grid.ravel(), y_grid.ravel()])
    fits = _predict_on_grid(model, dataset, grid, penalty)
    target = dataset.batch.y[rows].astype(np.intp)
    classes = dataset.target_encoder.classes
    assert classes is not None
    return draw_decision_boundaries(
        points, target, x_grid, y_grid, fits, column_names=names, classes=classes, ax=ax
    )


def _read_model_columns(
    estimator: PenalizedEstimator, X: FeatureInput, column_count: int, function_name: str
) -> tuple[list[str], FloatArray]:
    """Check that the model is a function of `column_count` columns, and read those from X."""
    training = get_fitted_model(estimator, function_name).training
    encoder = training.feature_encoder
    if encoder.column_count != column_count:
        raise InvalidParameterError(
            f"{function_name} requires a model of {format_count(column_count, 'column')}, but "
            f"model has {encoder.column_count:,}. For the powers of a column, set degree.",
            "model",
        )
    if training.family.has_multiple_targets or training.family.is_survival:
        raise InvalidParameterError(
            f"{function_name} supports neither several targets nor a Cox model. Use "
            "plot.predictions.",
            "model",
        )
    if training.has_offset:
        raise InvalidParameterError(
            f"{function_name} does not support a model that was fitted with an offset.", "model"
        )
    encoder.read_new_rows(X, type(estimator).__name__)
    return _read_columns(X, encoder.column_names if encoder.has_names else range(column_count))


def _read_columns(X: FeatureInput, columns: Iterable[str | int]) -> tuple[list[str], FloatArray]:
    """Return the names and the values of numeric `columns`, which are names or indices."""
    if is_data_frame(X):
        frame = read_frame(X)
    else:
        matrix = validate_matrix(X)
        frame = Frame.from_matrix(matrix, create_default_types(matrix.shape[1]))
    all_names = list(frame.column_types)
    names = [resolve_column_name(column, "columns", all_names) for column in columns]
    for name in names:
        if name in frame.categories:
            raise InvalidDataError(
                f"This figure requires numeric columns, but {name!r} is categorical.",
                argument="X",
                column=name,
            )
    indices = [frame.numeric_indices[name] for name in names]
    return names, get_dense_rows(frame.numeric_values[:, indices], slice(None))


def _create_grid(values: FloatArray, margin: float, size: int) -> FloatArray:
    """Return even steps over the range of `values`, extended by the fraction `margin`."""
    lower, upper = np.nanmin(values), np.nanmax(values)
    padding = (upper - lower) * margin if upper > lower else 1.0
    return np.linspace(lower - padding, upper + padding, size)


def cross_validate_with_defaults(
    dataset: InMemoryDataset, l1_ratio: float, groups: ArrayLike | None = None
) -> CVPath:
    """Run the default search of a CV estimator, for comparison with a fixed alpha."""
    search = SearchSpec((l1_ratio,), alphas=100, select="min", progress=False)
    return cross_validate_path(dataset, search, groups)


def _predict_on_grid(
    estimator: PenalizedEstimator, dataset: InMemoryDataset, grid: FloatArray, penalty: str
) -> list[GridPrediction]:
    """Refit at the alphas that `penalty` names. `grid` has the columns in the model's order."""
    penalty = validate_choice(penalty, "penalty", ["all", *PENALTY_STYLES])
    model = estimator.fitted_model_
    alphas = _select_alphas(model.cv_path or cross_validate_with_defaults(dataset, model.l1_ratio))
    if penalty != "all":
        alphas = {penalty: alphas[penalty]}
    refitted = fit_path(dataset, SearchSpec((model.l1_ratio,), np.array(list(alphas.values()))))
    if dataset.feature_encoder.has_names:
        model_columns = model.training.feature_encoder.column_names
        grid = grid[:, [model_columns.index(name) for name in dataset.feature_encoder.column_names]]
    with record_findings():  # the grid may extend beyond the training range
        responses = refitted.predict(grid)
    if refitted.classes is not None and responses.ndim == 2:
        responses = np.stack([1 - responses, responses], axis=-1)
    return [
        GridPrediction(name, alpha, responses[:, index])
        for index, (name, alpha) in enumerate(alphas.items())
    ]


def _select_alphas(cv_path: CVPath) -> dict[str, float]:
    """Return an alpha that overfits, the selected one, and one that underfits."""
    selected = cv_path.alpha
    # At alpha=0 the optimum of such a family need not exist.
    weak = min(selected, 1e3) / 1e4 if cv_path.path.training.family.may_diverge else 0.0
    explained = cv_path.path.deviance_explained
    underfits = (cv_path.alphas > selected) & (explained <= explained[cv_path.index] / 2)
    strong = float(cv_path.alphas[underfits].min()) if underfits.any() else 100 * selected
    return {"too little": weak, "right": selected, "too much": strong or np.inf}


def geometry(
    X: FeatureInput,
    y: ArrayLike,
    *,
    ax: Axes | None = None,
    columns: Sequence[str | int] = (0, 1),
    penalty: str = "both",
    budget: float = 0.5,
) -> Axes:
    """Draw the squared-error contours of two columns where they touch the L1 and L2 balls.

    The figure shows why the lasso sets coefficients to zero and ridge does not.

    Parameters
    ----------
    X, y : array-like
        The features and a numeric target. Rows with a missing value in `columns` are omitted.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. None creates a figure.
    columns : pair of str or int, default=(0, 1)
        The names or indices of two numeric columns.
    penalty : {"both", "lasso", "ridge"}, default="both"
        The balls to draw.
    budget : float, default=0.5
        Their radius, as a fraction of the L2 norm of the least-squares coefficients.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> ax = riata.plot.geometry(*load_diabetes(return_X_y=True), columns=(2, 9))
    """
    penalty = validate_choice(penalty, "penalty", ["both", *NORM_BALLS])
    if not 0 < validate_number(budget, "budget") < 1:
        raise InvalidParameterError(
            f"budget must be above 0 and below 1, not {budget!r}.", "budget"
        )
    if isinstance(columns, str) or np.size(np.array(columns, object)) != 2:
        raise InvalidParameterError(
            f"columns must be two names or indices, not {columns!r}.", "columns"
        )
    validate_alignment(X, y=y)
    names, values = _read_columns(X, columns)
    gram, coef = _solve_least_squares(values, validate_float_vector(y, "y", len(values)))
    return draw_constraint_geometry(
        gram,
        coef,
        radius=budget * float(np.hypot(*coef)),
        penalties=list(NORM_BALLS) if penalty == "both" else [penalty],
        column_names=names,
        ax=ax,
    )


def _solve_least_squares(values: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the correlation matrix and the standardized coefficients of the complete rows."""
    is_complete = np.isfinite(values).all(axis=1)
    values = values[is_complete]
    y = y[is_complete]
    if len(y) < 3 or not np.ptp(values, axis=0).all():
        raise InvalidDataError(
            "plot.geometry requires two non-constant columns with at least 3 complete rows.", "X"
        )
    if not np.ptp(y):
        raise InvalidDataError("plot.geometry requires a y that is not constant.", "y")
    standardized = (values - values.mean(axis=0)) / values.std(axis=0)
    gram = standardized.T @ standardized / len(y)
    if abs(gram[0, 1]) > 1 - 1e-10:
        raise InvalidDataError(
            "The two columns are collinear, so the least-squares solution is not unique.", "X"
        )
    coef = np.linalg.solve(gram, standardized.T @ (y - y.mean()) / len(y))
    if not coef.any():
        raise InvalidDataError(
            "Neither column is correlated with y, so all coefficients are zero.", "y"
        )
    return gram, coef
