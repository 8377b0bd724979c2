"""The estimators' base classes: a fit at a fixed alpha, and one that selects alpha."""

from dataclasses import replace
from typing import ClassVar, Self, cast

from numpy.typing import ArrayLike

from riata.data import create_dataset
from riata.data.dataset import Dataset
from riata.estimators.summary import Summary, compute_feature_importances, create_summary
from riata.model_selection.fitting import cross_validate_path, fit_path
from riata.models import FittedModel
from riata.models.mixins import LinearModel
from riata.models.path import CVPath, Path
from riata.spec import AlphaScale, ModelSpec, SearchSpec
from riata.utils.docstrings import insert_parameters
from riata.utils.typing import FeatureInput, FilePath, FloatArray
lazy from riata.persistence import save_model

DEFAULT_ALPHA = 1.0  # in the signature of every estimator with a fixed alpha


class PenalizedEstimator(LinearModel):
    """The base class of all of Riata's estimators."""

    fitted_model_: FittedModel
    _alpha_scale: ClassVar[AlphaScale] = "mean"
    _fixed_parameters: ClassVar[frozendict[str, object]] = frozendict()  # not in the constructor

    @property
    def alpha_(self) -> float:
        """The alpha of the fitted model."""
        return self._get_fitted_model().alpha

    @property
    def l1_ratio_(self) -> float:
        """The L1 fraction of the fitted model."""
        return self._get_fitted_model().l1_ratio

    @property
    def optimality_(self) -> float:
        """The largest KKT violation, relative to the penalty."""
        return self._get_fitted_model().optimality

    @property
    def n_iter_(self) -> int:
        """The number of iterations, which is at least 1."""
        return self._get_fitted_model().n_iter

    @property
    def feature_importances_(self) -> FloatArray:
        """The importance of each column of X, which does not depend on the column's units.

        It is proportional to the standard deviation of the column's effect on the linear
        predictor, with its levels, missing values, powers and products. The values sum to 1,
        unless all are 0. Pass ``importance_getter="feature_importances_"`` to scikit-learn's
        ``SelectFromModel``, ``RFE`` and ``RFECV``.
        """
        return compute_feature_importances(self._get_fitted_model())

    def summary(self) -> Summary:
        """Return the coefficients by size, the dropped features, and how alpha was selected.

        Returns
        -------
        Summary
            It prints as text, or as a table in a notebook.

        Examples
        --------
        >>> import riata
        >>> model = riata.Lasso(alpha=0.1).fit([[0, 1], [1, 0], [2, 1]], [0, 1, 2])
        >>> model.summary().dropped
        ['x1']
        """
        return create_summary(self._get_fitted_model())

    def save(self, path: FilePath) -> None:
        """Write the fitted model as JSON, for `riata.load`.

        Parameters
        ----------
        path : str or path-like
            The file. It is replaced atomically.

        Examples
        --------
        >>> import riata
        >>> riata.Ridge(alpha=2.0).fit([[0], [1]], [0, 1]).save("model.json")
        >>> riata.load("model.json").alpha_
        2.0
        """
        model = self._get_fitted_model()
        base = self._get_riata_class()
        names = base._get_param_names()  # type: ignore[attr-defined]  # noqa: SLF001
        save_model(path, base.__name__, {name: getattr(self, name) for name in names}, model)

    def _get_fitted_model(self) -> FittedModel:
        return cast(FittedModel, super()._get_fitted_model())

    def _get_riata_class(self) -> type:
        """Return this class or, for a user's subclass, the class of Riata that it derives from."""
        base, *_ = [cls for cls in type(self).__mro__ if cls.__module__.startswith("riata.")]
        return base

    def _store_parameters(self, arguments: dict[str, object]) -> None:
        """Store a constructor's `locals()` as attributes, as scikit-learn requires."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _validate_specs(self, spec: ModelSpec, search: SearchSpec) -> None:
        """Reject the combinations of parameters that this class does not support."""


def create_specs(estimator: PenalizedEstimator) -> tuple[ModelSpec, SearchSpec]:
    """Validate the parameters of `estimator`."""
    parameters = {**vars(estimator), **estimator._fixed_parameters}  # noqa: SLF001
    spec = ModelSpec.from_parameters(parameters, estimator._alpha_scale)  # noqa: SLF001
    search = SearchSpec.from_parameters(parameters)
    estimator._validate_specs(spec, search)  # noqa: SLF001
    return spec, search


def _create_fitted_model(
    dataset: Dataset, path: Path, index: int, cv_path: CVPath | None = None
) -> FittedModel:
    """Return the model at `index`. It names the lasso if that replaced MCP or SCAD."""
    model = FittedModel.from_path(dataset, path, index, cv_path)
    if not 0 < model.alpha <= path.solution.lasso_max_alpha:
        return model
    _, _, variant = model.training.penalty_variant.partition(" ")
    return replace(model, training=replace(model.training, penalty_variant=variant))


class BaseEstimatorFixedAlpha(PenalizedEstimator):
    """An estimator that fits the alpha that it is given."""

    @property
    def loss_history_(self) -> FloatArray:
        """The objective at each iteration, if ``solver`` is not "auto"."""
        history = self._get_fitted_model().loss_history
        if history is None:
            raise AttributeError('loss_history_ requires a fit with a solver other than "auto".')
        return history

    @insert_parameters
    def fit(
        self,
        X: FeatureInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        {parameters}

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import riata
        >>> riata.Lasso(alpha=0).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
        array([2.])
        """
        return self._fit(X, y, sample_weight, offset)

    def _fit(
        self,
        X: FeatureInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None,
        strata: ArrayLike | None = None,
    ) -> Self:
        spec, search = create_specs(self)
        dataset = create_dataset(X, y, spec, sample_weight, offset, strata, search.n_jobs)
        is_default_alpha = search.min_alpha == DEFAULT_ALPHA
        cv_estimator = f"{self._get_riata_class().__name__}CV" if is_default_alpha else None
        path = fit_path(dataset, search, cv_estimator)
        self.fitted_model_ = _create_fitted_model(dataset, path, 0)
        return self


class BaseEstimatorCV(PenalizedEstimator):
    """An estimator that selects alpha by cross-validation or an information criterion."""

    @property
    def cv_path_(self) -> CVPath:
        """The path on all rows, with the score of each alpha."""
        cv_path = self._get_fitted_model().cv_path
        assert cv_path is not None
        return cv_path

    @insert_parameters
    def fit(
        self,
        X: FeatureInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Select alpha, and fit all rows with it.

        {parameters}

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import riata
        >>> from sklearn.datasets import load_diabetes
        >>> model = riata.LassoCV().fit(*load_diabetes(return_X_y=True))
        >>> model.alpha_ == model.cv_path_.alpha_min
        True
        """
        return self._fit(X, y, sample_weight, offset, groups)

    def _fit(
        self,
        X: FeatureInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None,
        groups: ArrayLike | None,
        strata: ArrayLike | None = None,
    ) -> Self:
        spec, search = create_specs(self)
        dataset = create_dataset(X, y, spec, sample_weight, offset, strata, search.n_jobs)
        result = cross_validate_path(dataset, search, groups)
        self.fitted_model_ = _create_fitted_model(dataset, result.path, result.index, result)
        return self
