"""Cox regression for right-censored survival times."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from riata.data.row_order import validate_alignment
from riata.estimators.base import BaseEstimatorCV, BaseEstimatorFixedAlpha, PenalizedEstimator
from riata.families.cox import round_to_event_times
from riata.models import BaselineHazards
from riata.models.mixins import SurvivalModel
from riata.preprocessing.validation import convert_temporal_to_days, convert_to_array
from riata.spec import DEFAULT_TOL
from riata.utils.docstrings import insert_parameters
from riata.utils.memory import require_memory
from riata.utils.typing import (
    BoundsOption,
    CVOption,
    FeatureGroupsOption,
    FeatureInput,
    FloatArray,
    PenaltyFactorOption,
    RandomState,
    ReweightOption,
    ScoringOption,
)
from riata.utils.validation import validate_numbers


class _BaseCoxRegression(SurvivalModel, PenalizedEstimator):
    _fixed_parameters = frozendict(family="cox")

    @property
    def event_times_(self) -> FloatArray:
        """The distinct event times of the training rows, in days for dates or durations."""
        hazards = self._get_baseline_hazards().values()
        return np.unique(np.concatenate([event_times for event_times, _ in hazards]))

    @insert_parameters
    def predict_survival(
        self,
        X: FeatureInput,
        times: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        strata: ArrayLike | None = None,
    ) -> FloatArray:
        """Return each row's probability of surviving beyond each time.

        {parameters}

        Returns
        -------
        array of shape (n, times)
            The survival curves.

        Examples
        --------
        >>> import riata
        >>> X, y = [[2], [0], [1]], [[1, 1], [2, 1], [3, 0]]
        >>> riata.CoxRegression(alpha=10).fit(X, y).predict_survival([[1]], [0, 1]).round(3)
        array([[1.   , 0.717]])
        """
        model = self._get_fitted_model()
        name = type(self).__name__
        validate_alignment(X, offset=offset, strata=strata)
        log_risks = model.compute_linear_predictor(X, offset, name)
        row_count = len(log_risks)
        stratum_indices = model.training.target_encoder.encode_strata(strata, row_count, name)
        times = self.event_times_ if times is None else self._validate_times(times)
        require_memory(
            24 * row_count * len(times),
            f"Survival curves of {row_count:,} rows at {len(times):,} times",
            "Pass fewer `times`.",
        )
        log_hazards = np.full((row_count, len(times)), -np.inf)
        for stratum, (event_times, log_cumulative) in self._get_baseline_hazards().items():
            steps = event_times.searchsorted(times, "right")
            log_hazards[stratum_indices == stratum] = np.append(-np.inf, log_cumulative)[steps]
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(log_hazards + log_risks[:, None]))

    def _validate_times(self, times: ArrayLike) -> FloatArray:
        days = convert_temporal_to_days(convert_to_array(times), "times")
        return round_to_event_times(validate_numbers(days[()], "times"), self.event_times_)

    def _get_baseline_hazards(self) -> BaselineHazards:
        hazards = self._get_fitted_model().baseline_hazards
        assert hazards is not None
        return hazards


@insert_parameters
class CoxRegression(_BaseCoxRegression, BaseEstimatorFixedAlpha):
    """Cox's proportional hazards model. y has two columns: the time, and 1 for an event.

    It minimizes the mean negative log partial likelihood plus
    ``alpha * (l1_ratio * sum(abs(b)) + (1 - l1_ratio) / 2 * sum(b**2))``.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 3))
    >>> y = np.column_stack([rng.exponential(np.exp(-X[:, 0])), np.ones(200)])
    >>> riata.CoxRegression(alpha=0.3, l1_ratio=1).fit(X, y).coef_.nonzero()[0].tolist()
    [0]
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        ties: str = "efron",
        penalty_factor: PenaltyFactorOption = None,
        feature_groups: FeatureGroupsOption = None,
        reweight: ReweightOption = None,
        bounds: BoundsOption = None,
        positive: bool = False,
        degree: int = 1,
        standardize: bool = True,
        tol: float = DEFAULT_TOL,
        max_iter: int | None = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    @insert_parameters
    def fit(
        self,
        X: FeatureInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        strata: ArrayLike | None = None,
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
        >>> X, y = [[2], [0], [1], [0]], [[1, 1], [2, 1], [3, 1], [4, 1]]
        >>> riata.CoxRegression(alpha=0.1).fit(X, y).event_times_
        array([1., 2., 3., 4.])
        """
        return self._fit(X, y, sample_weight, offset, strata)


@insert_parameters
class CoxRegressionCV(_BaseCoxRegression, BaseEstimatorCV):
    """`CoxRegression` with alpha selected by cross-validation.

    {parameters}

    {attributes}

    Examples
    --------
    >>> import riata
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 3))
    >>> y = np.column_stack([rng.exponential(np.exp(-X[:, 0])), np.ones(200)])
    >>> riata.CoxRegressionCV().fit(X, y).score(X, y) > 0.65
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
        l1_ratio: float | ArrayLike = 0.5,
        ties: str = "efron",
        penalty_factor: PenaltyFactorOption = None,
        feature_groups: FeatureGroupsOption = None,
        reweight: ReweightOption = None,
        bounds: BoundsOption = None,
        positive: bool = False,
        degree: int = 1,
        standardize: bool = True,
        tol: float = DEFAULT_TOL,
        max_iter: int | None = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self._store_parameters(locals())

    @insert_parameters
    def fit(
        self,
        X: FeatureInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        strata: ArrayLike | None = None,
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
        >>> X, y = [[2], [0], [1], [0]], [[1, 1], [2, 1], [3, 1], [4, 1]]
        >>> riata.CoxRegressionCV(cv=2).fit(X, y).event_times_
        array([1., 2., 3., 4.])
        """
        return self._fit(X, y, sample_weight, offset, groups, strata)
