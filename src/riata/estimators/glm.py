"""Generalized linear models: for classes, counts, positive amounts and data with outliers."""

from numpy.typing import ArrayLike
from sklearn.utils import Tags

from riata.estimators.base import BaseEstimatorCV, BaseEstimatorFixedAlpha, PenalizedEstimator
from riata.families import LOGISTIC, Family, get_family
from riata.models.mixins import Classifier, Regressor
from riata.spec import DEFAULT_TOL, ModelSpec, SearchSpec
from riata.utils.docstrings import insert_parameters
from riata.utils.exceptions import InvalidParameterError
from riata.utils.typing import (
    BoundsOption,
    ClassWeightOption,
    CVOption,
    FeatureGroupsOption,
    PenaltyFactorOption,
    RandomState,
    ReweightOption,
    ScoringOption,
)


class _BaseLogisticRegression(Classifier, PenalizedEstimator):
    _fixed_parameters = frozendict(family=LOGISTIC)
    _alpha_scale = "sum"

    def _validate_specs(self, spec: ModelSpec, search: SearchSpec) -> None:
        """Reject options of the L1 term without one, because the default l1_ratio is 0."""
        l1_options = {
            "feature_groups": spec.feature_groups is not None,
            "joint": spec.joint,
            "reweight": spec.reweight is not None,
            "relax": search.relax,
        }
        for parameter, is_set in l1_options.items():
            if is_set and not search.has_l1:
                raise InvalidParameterError(
                    f"{parameter} applies to the L1 term, but l1_ratio is 0. Set l1_ratio above 0.",
                    parameter,
                )


class _BaseGLM(Regressor, PenalizedEstimator):
    family: str | Family

    def _validate_specs(self, spec: ModelSpec, search: SearchSpec) -> None:
        family = spec.family
        if family.is_classification or family.is_survival:
            name = "LogisticRegression" if family.is_classification else "CoxRegression"
            raise InvalidParameterError(
                f"For the {family.name} family, use {name} or {name}CV.", "family"
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = not get_family(self.family).has_identity_link
        return tags


@insert_parameters
class LogisticRegression(_BaseLogisticRegression, BaseEstimatorFixedAlpha):
    """Logistic regression, or softmax regression for more than two classes.

    It minimizes the summed log loss plus
    ``alpha * (l1_ratio * sum(abs(b)) + (1 - l1_ratio) / 2 * sum(b**2))``.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> riata.LogisticRegression().fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.0,
        class_weight: ClassWeightOption = None,
        penalty_factor: PenaltyFactorOption = None,
        feature_groups: FeatureGroupsOption = None,
        joint: bool = False,
        reweight: ReweightOption = None,
        bounds: BoundsOption = None,
        positive: bool = False,
        degree: int = 1,
        standardize: bool = True,
        fit_intercept: bool = True,
        tol: float = DEFAULT_TOL,
        max_iter: int | None = None,
        solver: str = "auto",
        learning_rate: float | None = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())


@insert_parameters
class LogisticRegressionCV(_BaseLogisticRegression, BaseEstimatorCV):
    """`LogisticRegression` with alpha selected by cross-validation, on the same scale.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> riata.LogisticRegressionCV(cv=5).fit(X, y).score(X, y) > 0.95
    True
    """

    def __init__(
        self,
        *,
        alphas: int | ArrayLike = 100,
        cv: CVOption = 10,
        scoring: ScoringOption = "deviance",
        select: str = "min",
        relax: bool = False,
        l1_ratio: float | ArrayLike = 0.0,
        class_weight: ClassWeightOption = None,
        penalty_factor: PenaltyFactorOption = None,
        feature_groups: FeatureGroupsOption = None,
        joint: bool = False,
        reweight: ReweightOption = None,
        bounds: BoundsOption = None,
        positive: bool = False,
        degree: int = 1,
        standardize: bool = True,
        fit_intercept: bool = True,
        tol: float = DEFAULT_TOL,
        max_iter: int | None = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self._store_parameters(locals())


@insert_parameters
class GLM(_BaseGLM, BaseEstimatorFixedAlpha):
    """The elastic net for the Poisson, gamma, Tweedie, negative binomial and Huber families.

    It minimizes half the mean deviance plus
    ``alpha * (l1_ratio * sum(abs(b)) + (1 - l1_ratio) / 2 * sum(b**2))``.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> model = riata.GLM(alpha=0, family="poisson").fit([[0], [1], [2]], [1, 2, 4])
    >>> model.predict([[3]]).round(4)
    array([8.])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        family: str | Family = "poisson",
        l1_ratio: float = 0.5,
        penalty_factor: PenaltyFactorOption = None,
        feature_groups: FeatureGroupsOption = None,
        reweight: ReweightOption = None,
        bounds: BoundsOption = None,
        positive: bool = False,
        degree: int = 1,
        standardize: bool = True,
        fit_intercept: bool = True,
        tol: float = DEFAULT_TOL,
        max_iter: int | None = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())


@insert_parameters
class GLMCV(_BaseGLM, BaseEstimatorCV):
    """`GLM` with alpha selected by cross-validation.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> riata.GLMCV(family="gamma").fit(X, y).score(X, y) > 0.4
    True
    """

    def __init__(
        self,
        *,
        family: str | Family = "poisson",
        alphas: int | ArrayLike = 100,
        cv: CVOption = 10,
        scoring: ScoringOption = "deviance",
        select: str = "min",
        relax: bool = False,
        l1_ratio: float | ArrayLike = 0.5,
        penalty_factor: PenaltyFactorOption = None,
        feature_groups: FeatureGroupsOption = None,
        reweight: ReweightOption = None,
        bounds: BoundsOption = None,
        positive: bool = False,
        degree: int = 1,
        standardize: bool = True,
        fit_intercept: bool = True,
        tol: float = DEFAULT_TOL,
        max_iter: int | None = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self._store_parameters(locals())
