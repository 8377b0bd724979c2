"""The results of `path` and `cv_path`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from riata.data.dataset import Dataset
from riata.families import Family
from riata.models.predictor import InputSchema, LinearPredictor
from riata.preprocessing.data_checks import PredictionChecker
from riata.solvers.problem import Problem
from riata.solvers.solution import PathSolution
from riata.spec import CRITERION_TITLES, AlphaScale, SelectionRule
from riata.utils.docstrings import insert_parameters
from riata.utils.typing import BoolArray, FeatureInput, FloatArray, IndexArray
lazy from riata.drawing.paths import draw_coefficient_path, draw_validation_curve

TIE_TOLERANCE = 1e-12  # relative: the rounding error of a mean of scores


@dataclass(frozen=True, eq=False)
class TrainingStatistics(InputSchema):
    """What a fitted model keeps of its training rows."""

    alpha_scale: AlphaScale
    row_count: int  # of positive weight
    total_weight: float
    feature_std: FloatArray
    penalty_variant: str  # such as "adaptive group"; empty for the plain elastic net
    feature_mean: FloatArray | None = None  # A model file of format 1 lacks it.

    @classmethod
    def from_problem(cls, dataset: Dataset, problem: Problem) -> Self:
        """Return the statistics of `dataset`, whose problem on all rows is `problem`."""
        spec = dataset.spec
        variant = []
        if spec.reweight:
            variant.append(spec.reweight.upper() if spec.has_concave_penalty else spec.reweight)
        if spec.joint and spec.family.n_outputs > 1:
            variant.append("joint")
        if dataset.penalty.groups is not None:
            variant.append("group")
        return cls(
            dataset.feature_encoder,
            dataset.target_encoder,
            dataset.has_offset,
            spec.alpha_scale,
            dataset.count_training_rows(),
            problem.total_weight,
            problem.feature_std,
            " ".join(variant),
            problem.feature_mean,
        )

    def create_checker(self, coef: FloatArray) -> PredictionChecker:
        """Return the checks of new rows for `coef`, which has a row per feature."""
        return PredictionChecker(
            self.feature_encoder,
            coef,
            self.feature_mean,
            self.feature_std,
            self.row_count,
            self.total_weight,
        )


class Path:
    """A model for each of m values of alpha, on p features. `riata.path` returns it.

    Parameters
    ----------
    training : TrainingStatistics
        The encoders and the statistics of the training rows.
    l1_ratio : float
        The L1 fraction of the penalty.
    solution : PathSolution
        The solver's result.
    n_nonzero : array of shape (m,), optional
        Given only for a path from a model file, which stores these counts but no coefficients.

    Attributes
    ----------
    alphas : array of shape (m,)
        Descending for an automatic grid, and otherwise in the order given.
    alpha_scale : {"mean", "sum"}
        Whether alpha weighs the penalty against the mean loss or the summed loss.
    intercept : array of shape (m,) or (m, k)
        With a column for each of k classes or targets. A Cox model has no intercept: there it
        centers the linear predictor on the training rows.
    n_nonzero : array of shape (m,)
        The number of features with a nonzero coefficient for any class or target.
    deviance_explained : array of shape (m,)
        The fraction of the null model's training deviance that each model explains.
    optimality : array of shape (m,)
        The largest KKT violation, relative to the penalty.
    n_iter : array of shape (m,)
        The number of Newton iterations.
    classes : array or None
        The sorted labels. A binomial model predicts the probability of the second.
    family : str or family object
        The name, or the object of a family that has a parameter.
    l1_ratio : float
        The L1 fraction of the penalty.
    solver_name : str
        The solver that was selected. It is empty for a path from a model file.
    has_coefficients : bool
        False for a path from a model file.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> path = riata.path(X, y, alphas=[30.0, 10.0, 1.0])
    >>> path.coef.shape, path.n_nonzero.tolist()
    ((3, 10), [2, 4, 7])
    """

    def __init__(
        self,
        training: TrainingStatistics,
        l1_ratio: float,
        solution: PathSolution,
        n_nonzero: IndexArray | None = None,
    ) -> None:
        family = training.family
        self.training = training
        self.solution = solution
        self.family: Family | str = family if family.has_parameter else family.name
        self.classes = training.target_encoder.classes
        self.alpha_scale = training.alpha_scale
        self.l1_ratio = l1_ratio
        self.alphas = solution.alphas
        self.intercept = solution.intercepts
        self.optimality = solution.optimality
        self.deviance_explained = solution.deviance_explained
        self.n_iter = solution.iterations
        self.solver_name = solution.solver_name
        self.has_coefficients = n_nonzero is None
        if n_nonzero is None:
            n_nonzero = solution.count_nonzero_features(training.feature_encoder.feature_count)
        self.n_nonzero = n_nonzero

    @cached_property
    def coef(self) -> FloatArray:
        """The coefficients in the units of X and y, with the shape (m, p) or (m, k, p)."""
        return self.coef_at(slice(None))

    @property
    def feature_names(self) -> list[str]:
        """The name of each feature: a data frame's columns and levels, or "x0", "x1" and so on."""
        return self.training.feature_encoder.feature_names

    def coef_at(self, index: int | slice) -> FloatArray:
        """Return ``coef[index]`` without allocating the other rows.

        Parameters
        ----------
        index : int or slice
            A position in ``alphas``.

        Returns
        -------
        array
            The coefficients.

        Examples
        --------
        >>> import riata
        >>> riata.path([[0], [1], [2]], [0, 2, 4], alphas=[0.0]).coef_at(0).round(6)
        array([2.])
        """
        self._require_coefficients()
        values = self.solution.coefs[index]
        feature_count = self.training.feature_encoder.feature_count
        coef = np.zeros((*self.intercept[index].shape, feature_count))
        flattened = coef.reshape(*values.shape[:-1], self.intercept[0].size * feature_count)
        flattened[..., self.solution.support] = values + 0.0  # turns -0.0 into 0.0
        return coef

    @insert_parameters
    def predict(
        self, X: FeatureInput, offset: ArrayLike | None = None, strata: ArrayLike | None = None
    ) -> FloatArray:
        """Return each row's expected response at each alpha.

        {parameters}

        Returns
        -------
        array of shape (n, m) or (n, m, k)
            For a Cox model, the hazard relative to that of an average training row.

        Examples
        --------
        >>> import riata
        >>> riata.path([[0], [1], [2]], [0, 2, 4], alphas=[10.0, 0.0]).predict([[3]]).round(6)
        array([[2., 6.]])
        """
        inverse_link = self.training.family.apply_inverse_link
        return self._models.predict(inverse_link, "This path", X, offset, strata)

    @cached_property
    def _models(self) -> LinearPredictor:
        return LinearPredictor(training=self.training, coef=self.coef, intercept=self.intercept)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        labels: int = 8,
        standardized: bool = True,
        alpha: float | None = None,
    ) -> Axes:
        """Draw the coefficients against alpha.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. None creates a figure.
        labels : int, default=8
            How many of the largest coefficients are labeled.
        standardized : bool, default=True
            Whether to multiply each coefficient by the standard deviation of its feature.
        alpha : float, optional
            A value of alpha to mark.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> import riata
        >>> from sklearn.datasets import load_diabetes
        >>> ax = riata.path(*load_diabetes(return_X_y=True)).plot(labels=4)
        """
        self._require_coefficients()
        return draw_coefficient_path(
            self.alphas,
            self.solution.support,
            self.solution.coefs,
            feature_names=self.feature_names,
            output_names=self.training.target_encoder.output_labels,
            feature_std=self.training.feature_std if standardized else None,
            labels=labels,
            alpha=alpha,
            ax=ax,
        )

    def __repr__(self) -> str:
        return (
            f"Path(family={self.family!r}, l1_ratio={self.l1_ratio:g}, {len(self.alphas)} alphas "
            f"from {self.alphas[0]:.4g} to {self.alphas[-1]:.4g}, "
            f"{self.training.feature_encoder.feature_count} features)"
        )

    def _require_coefficients(self) -> None:
        if not self.has_coefficients:
            raise ValueError(
                "A model file stores the coefficients of the selected alpha only. Refit the model "
                "to get those of the whole path."
            )


@dataclass(frozen=True, eq=False, repr=False)
class CVPath:
    """A path with the held-out scores of its m values of alpha. `riata.cv_path` returns it.

    Parameters
    ----------
    path, fold_scores, higher_is_better, select, blend, by_l1_ratio, by_blend
        See the attributes.
    fold_deviances, pooled_standard_error
        See the attributes.

    Attributes
    ----------
    path : Path
        The models fitted on all rows.
    fold_scores : array of shape (folds, m)
        The deviance, which is the mean squared error for a linear model, or the scorer's values.
        An information criterion has one row, and so does a pooled score.
    higher_is_better : bool
        False for the deviance, and True for scikit-learn's scorers.
    select : str
        The rule that selects ``alpha``.
    blend : float
        The weight of the penalized fit in a relaxed one. It is 1 unless ``relax`` was set.
    by_l1_ratio : dict of float to CVPath
        The result for each ``l1_ratio``, if there were several.
    by_blend : dict of float to CVPath
        The result for each blend at this ``l1_ratio``, if ``relax`` was set.
    fold_deviances : array of shape (folds, m) or None
        The held-out deviance, which breaks ties. It is None for a squared error or log loss that
        is not pooled.
    pooled_standard_error : array of shape (m,) or None
        The jackknife standard error of a pooled score.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> cv = riata.cv_path(*load_diabetes(return_X_y=True), alphas=20, cv=5)
    >>> len(cv.fold_scores), cv.alpha_1se > cv.alpha_min
    (5, True)
    """

    path: Path
    fold_scores: FloatArray
    higher_is_better: bool
    select: SelectionRule = "min"
    blend: float = 1.0
    by_l1_ratio: dict[float, CVPath] = field(default_factory=dict)
    by_blend: dict[float, CVPath] = field(default_factory=dict)
    fold_deviances: FloatArray | None = None
    pooled_standard_error: FloatArray | None = None

    @property
    def is_pooled(self) -> bool:
        """Whether all held-out rows were scored together, because a fold had too few for it."""
        return self.pooled_standard_error is not None

    @property
    def fold_count(self) -> int:
        """The number of folds, which is 1 for an information criterion."""
        return len(self.fold_scores if self.fold_deviances is None else self.fold_deviances)

    @property
    def alphas(self) -> FloatArray:
        """The values of alpha."""
        return self.path.alphas

    @property
    def l1_ratio(self) -> float:
        """The L1 fraction of this result. Of several, it is the one with the best mean score."""
        return self.path.l1_ratio

    @property
    def mean_score(self) -> FloatArray:
        """The mean of ``fold_scores`` over the folds."""
        return self.fold_scores.mean(axis=0)

    @property
    def standard_error(self) -> FloatArray:
        """The standard error of ``mean_score``."""
        if self.pooled_standard_error is not None:
            return self.pooled_standard_error
        return compute_standard_error(self.fold_scores)

    @property
    def fold_losses(self) -> FloatArray:
        """The values of ``fold_scores``, negated if necessary so that lower is better."""
        return -self.fold_scores if self.higher_is_better else self.fold_scores

    @property
    def index_min(self) -> int:
        """The index of ``alpha_min`` in ``alphas``."""
        return find_best_index(self.alphas, self.fold_losses, self.fold_deviances)

    @property
    def index_1se(self) -> int:
        """The index of ``alpha_1se`` in ``alphas``."""
        mean_losses = self.fold_losses.mean(axis=0)
        best = self.index_min
        if self.pooled_standard_error is None:
            [standard_error] = compute_standard_error(self.fold_scores[:, [best]])
        else:
            standard_error = self.pooled_standard_error[best]
        is_eligible = mean_losses <= mean_losses[best] + standard_error
        if self.fold_deviances is None:
            return _find_largest_alpha(self.alphas, is_eligible)
        is_tied = _find_ties(mean_losses)
        index = _find_largest_alpha(self.alphas, is_eligible | is_tied)
        if not is_tied[index]:
            return index
        # The score does not distinguish this alpha from the best: apply the rule to the deviance.
        deviances = self.fold_deviances.mean(axis=0)
        [standard_error] = compute_standard_error(self.fold_deviances[:, [best]])
        is_eligible = ~(deviances > deviances[best] + standard_error)
        return _find_largest_alpha(self.alphas, is_eligible & is_tied)

    @property
    def index(self) -> int:
        """The index of ``alpha`` in ``alphas``."""
        return self.index_1se if self.select == "1se" else self.index_min

    @property
    def alpha_min(self) -> float:
        """The alpha with the best mean score. A tie goes to the lower deviance, then the larger."""
        return float(self.alphas[self.index_min])

    @property
    def alpha_1se(self) -> float:
        """The largest alpha whose mean score is within one standard error of the best."""
        return float(self.alphas[self.index_1se])

    @property
    def alpha(self) -> float:
        """The alpha that ``select`` selects."""
        return float(self.alphas[self.index])

    @property
    def curves(self) -> list[CVPath]:
        """The result for every combination of ``l1_ratio`` and blend."""
        by_l1_ratio = self.by_l1_ratio.values() or [self]
        return [curve for best in by_l1_ratio for curve in best.by_blend.values() or [best]]

    def plot(self, ax: Axes | None = None, *, alpha: float | None = None) -> Axes:
        """Draw the mean score and its standard error against alpha.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. None creates a figure.
        alpha : float, optional
            An additional value of alpha to mark.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> import riata
        >>> from sklearn.datasets import load_diabetes
        >>> ax = riata.cv_path(*load_diabetes(return_X_y=True)).plot()
        """
        others = [curve for curve in self.curves if curve.path is not self.path]
        return draw_validation_curve(
            self.alphas,
            self.mean_score,
            self.standard_error,
            nonzero_counts=self.path.n_nonzero,
            index_min=self.index_min,
            index_1se=None if self.select in CRITERION_TITLES else self.index_1se,
            higher_is_better=self.higher_is_better,
            score_name=self._get_score_name(),
            other_curves=[(curve.alphas, curve.mean_score) for curve in others],
            other_label="other blends" if self.by_blend else "other l1_ratio values",
            alpha=alpha,
            ax=ax,
        )

    def __repr__(self) -> str:
        return (
            f"CVPath(alpha_min={self.alpha_min:.4g}, alpha_1se={self.alpha_1se:.4g}, "
            f"l1_ratio={self.l1_ratio:g}, {self.fold_count} folds, {len(self.alphas)} alphas)"
        )

    def _get_score_name(self) -> str:
        if self.select in CRITERION_TITLES:
            return CRITERION_TITLES[self.select]
        if self.higher_is_better:
            return "held-out score"
        if self.path.training.family.is_least_squares:
            return "held-out mean squared error"
        return "held-out deviance"


def select_best_curve(curves: Iterable[CVPath]) -> CVPath:
    """Return the curve with the best mean score, holding the others."""
    curves_by_l1_ratio: dict[float, dict[float, CVPath]] = {}
    for curve in curves:
        curves_by_l1_ratio.setdefault(curve.l1_ratio, {})[curve.blend] = curve
    by_l1_ratio = {}
    for l1_ratio, by_blend in curves_by_l1_ratio.items():
        best = _find_best_curve(list(by_blend.values()))
        by_l1_ratio[l1_ratio] = replace(best, by_blend=by_blend) if len(by_blend) > 1 else best
    best = _find_best_curve(list(by_l1_ratio.values()))
    return replace(best, by_l1_ratio=by_l1_ratio) if len(by_l1_ratio) > 1 else best


def find_best_index(
    alphas: FloatArray, fold_losses: FloatArray, fold_deviances: FloatArray | None = None
) -> int:
    """Return the index of the lowest mean loss.

    A tie goes to the lowest mean of `fold_deviances`, and then to the largest alpha.
    """
    deviances = None if fold_deviances is None else fold_deviances.mean(axis=0)
    return _find_largest_alpha(alphas, _find_minima(fold_losses.mean(axis=0), deviances))


def compute_standard_error(fold_scores: FloatArray) -> FloatArray:
    """Return the standard error of each column's mean, or 0 if there is only one fold."""
    if len(fold_scores) < 2:
        return np.zeros(fold_scores.shape[1])
    return fold_scores.std(axis=0, ddof=1) / np.sqrt(len(fold_scores))


def _find_best_curve(curves: list[CVPath]) -> CVPath:
    """Return the curve with the best score. A tie goes to the lower deviance, then the first."""
    if len(curves) == 1:
        return curves[0]
    losses = [curve.fold_losses.mean(axis=0).min() for curve in curves]
    deviances = [
        curve.fold_deviances.mean(axis=0)[curve.index_min]
        for curve in curves
        if curve.fold_deviances is not None
    ]
    is_best = _find_minima(np.array(losses), np.array(deviances) if deviances else None)
    return curves[is_best.argmax()]


def _find_minima(losses: FloatArray, deviances: FloatArray | None) -> BoolArray:
    """Return which losses are the lowest and, among those, have the lowest deviance."""
    if deviances is None:
        return np.asarray(losses <= losses.min())
    is_tied = _find_ties(losses)
    return np.asarray(is_tied & ~(deviances > deviances[is_tied].min()))


def _find_ties(losses: FloatArray) -> BoolArray:
    """Return which losses equal the lowest, up to rounding."""
    return np.isclose(losses, losses.min(), rtol=TIE_TOLERANCE, atol=0)


def _find_largest_alpha(alphas: FloatArray, is_eligible: BoolArray) -> int:
    return int(np.where(is_eligible, alphas, -1.0).argmax())
