"""Ridge, the lasso and the elastic net."""

from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin

from riata.estimators.base import BaseEstimatorCV, BaseEstimatorFixedAlpha
from riata.models.mixins import Regressor
from riata.spec import DEFAULT_TOL
from riata.utils.docstrings import insert_parameters
from riata.utils.typing import (
    BoundsOption,
    CVOption,
    FeatureGroupsOption,
    PenaltyFactorOption,
    RandomState,
    ReweightOption,
    ScoringOption,
)


@insert_parameters
class Ridge(MultiOutputMixin, Regressor, BaseEstimatorFixedAlpha):
    """Linear regression with an L2 penalty, which shrinks all coefficients.

    It minimizes ``RSS + alpha * sum(b**2)``.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(riata.Ridge(alpha=10).fit(X, y).score(X, y), 2)
    0.52
    """

    l1_ratio = 0.0
    _fixed_parameters = frozendict(l1_ratio=l1_ratio)
    _alpha_scale = "sum"

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        penalty_factor: PenaltyFactorOption = None,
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
class RidgeCV(MultiOutputMixin, Regressor, BaseEstimatorCV):
    """`Ridge` with alpha selected by cross-validation, on the same scale.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(riata.RidgeCV().fit(X, y).score(X, y), 1)
    0.5
    """

    l1_ratio = 0.0
    _fixed_parameters = frozendict(l1_ratio=l1_ratio)
    _alpha_scale = "sum"

    def __init__(
        self,
        *,
        alphas: int | ArrayLike = 100,
        cv: CVOption = 10,
        scoring: ScoringOption = "deviance",
        select: str = "min",
        penalty_factor: PenaltyFactorOption = None,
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
class Lasso(MultiOutputMixin, Regressor, BaseEstimatorFixedAlpha):
    """Linear regression with an L1 penalty, which sets some coefficients to zero.

    It minimizes ``RSS / (2 * n) + alpha * sum(abs(b))``.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> riata.Lasso(alpha=10).fit(X, y).coef_.nonzero()[0].tolist()
    [2, 3, 6, 8]
    """

    l1_ratio = 1.0
    _fixed_parameters = frozendict(l1_ratio=l1_ratio)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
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
class LassoCV(MultiOutputMixin, Regressor, BaseEstimatorCV):
    """`Lasso` with alpha selected by cross-validation.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = riata.LassoCV(select="1se").fit(X, y)
    >>> model.alpha_ == model.cv_path_.alpha_1se
    True
    """

    l1_ratio = 1.0
    _fixed_parameters = frozendict(l1_ratio=l1_ratio)

    def __init__(
        self,
        *,
        alphas: int | ArrayLike = 100,
        cv: CVOption = 10,
        scoring: ScoringOption = "deviance",
        select: str = "min",
        relax: bool = False,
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
class ElasticNet(MultiOutputMixin, Regressor, BaseEstimatorFixedAlpha):
    """Linear regression with L1 and L2 penalties, which selects correlated features together.

    It minimizes
    ``RSS / (2 * n) + alpha * (l1_ratio * sum(abs(b)) + (1 - l1_ratio) / 2 * sum(b**2))``.
    With ``standardize``, the L2 term is divided by the standard deviation of y.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(riata.ElasticNet(alpha=1.0, l1_ratio=0.9).fit(X, y).score(X, y), 1)
    0.5
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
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
class ElasticNetCV(MultiOutputMixin, Regressor, BaseEstimatorCV):
    """`ElasticNet` with alpha, and one of several ``l1_ratio``, selected by cross-validation.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> list(riata.ElasticNetCV(l1_ratio=[0.5, 0.9]).fit(X, y).cv_path_.by_l1_ratio)
    [0.5, 0.9]
    """

    def __init__(
        self,
        *,
        alphas: int | ArrayLike = 100,
        cv: CVOption = 10,
        scoring: ScoringOption = "deviance",
        select: str = "min",
        relax: bool = False,
        l1_ratio: float | ArrayLike = 0.5,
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
