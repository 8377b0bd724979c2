"""scikit-learn's prediction interface. The estimators and the models that scorers get share it."""

import inspect
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from riata.metrics.accumulators import Accuracy, DSquared, PredictionMetric, RSquared
from riata.metrics.survival import Concordance
from riata.models.predictor import LinearPredictor
from riata.utils.docstrings import insert_parameters
from riata.utils.exceptions import InvalidParameterError
from riata.utils.typing import FeatureInput, FloatArray, LabelArray

# The functions that lie between a feature selector and the test for it, on the call stack.
ACCESSOR_NAMES = frozenset(
    {"_is_called_by_feature_selector", "_get_coef", "coef_", "__sklearn_tags__", "get_tags"}
)


class LinearModel(BaseEstimator):
    """An estimator whose fitted attributes are read-only views of `fitted_model_`."""

    fitted_model_: LinearPredictor

    @property
    def coef_(self) -> FloatArray:
        """The coefficients in the units of X and y, with a row per class or target if several."""
        return self._get_coef()

    @property
    def intercept_(self) -> float | FloatArray:
        """The intercept, or that of each class or target."""
        intercept = self._get_fitted_model().intercept
        return intercept if intercept.ndim else float(intercept)

    @property
    def feature_names_(self) -> list[str]:
        """The name of each coefficient."""
        return self._get_fitted_model().training.feature_encoder.feature_names

    @property
    def n_features_in_(self) -> int:
        """The number of columns of the training X."""
        return self._get_fitted_model().training.feature_encoder.column_count

    @property
    def feature_names_in_(self) -> LabelArray:
        """The column names, if X was a data frame whose names are all strings."""
        encoder = self._get_fitted_model().training.feature_encoder
        if not encoder.has_names:
            raise AttributeError("feature_names_in_ requires a fit on named columns.")
        return np.array(encoder.column_names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        # The tag means NaN in an array, which `fit` rejects. Without it, a selector would also
        # reject the missing values of a data frame.
        tags.input_tags.allow_nan = _is_called_by_feature_selector()
        return tags

    def _get_coef(self) -> FloatArray:
        """Return the coefficients, unless a selector would take them for one per column of X."""
        model = self._get_fitted_model()
        encoder = model.training.feature_encoder
        if not encoder.is_identity and _is_called_by_feature_selector():
            sources = [names for term in encoder.terms for names in term.iter_feature_sources()]
            if sources != list(zip(encoder.column_names)):
                raise InvalidParameterError(
                    f"coef_ has a value for each of {encoder.feature_count:,} features, which do "
                    f"not correspond to the {encoder.column_count:,} columns of X. Pass "
                    'importance_getter="feature_importances_" to the feature selector.',
                    "importance_getter",
                )
        return model.coef

    def _get_fitted_model(self) -> LinearPredictor:
        try:
            return self.fitted_model_
        except AttributeError:
            message = f"This {type(self).__name__} is not fitted yet. Call `fit` first."
            raise NotFittedError(message) from None

    def _compute_score(
        self, metric: PredictionMetric, X: FeatureInput, y: ArrayLike, **row_arguments: object
    ) -> float:
        model = self._get_fitted_model()
        scores = model.compute_scores(X, y, {"score": metric}, type(self).__name__, **row_arguments)
        return scores.get("score", np.nan)


class Regressor(RegressorMixin, LinearModel):
    """Prediction of a numeric target."""

    @insert_parameters
    def predict(self, X: FeatureInput, offset: ArrayLike | None = None) -> FloatArray:
        """Return the expected response of each row.

        {parameters}

        Returns
        -------
        array of shape (n,) or (n, k)
            A lazy Dask array if X is a Dask collection.

        Examples
        --------
        >>> import riata
        >>> riata.Lasso(alpha=0).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(6)
        array([7.])
        """
        model = self._get_fitted_model()
        inverse_link = model.training.family.apply_inverse_link
        return model.predict(inverse_link, type(self).__name__, X, offset)

    @insert_parameters
    def score(
        self,
        X: FeatureInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """Return R squared or, for a log link, the fraction of the deviance that is explained.

        {parameters}

        Returns
        -------
        float
            At most 1. The null model, which has only the intercept and the offset, scores 0.

        Examples
        --------
        >>> import riata
        >>> X, y = [[0], [1], [2]], [1, 2, 5]
        >>> round(riata.Lasso(alpha=0).fit(X, y).score(X, y), 3)
        0.923
        """
        family = self._get_fitted_model().training.family
        metric = RSquared(force_finite=True) if family.has_identity_link else DSquared(family)
        return self._compute_score(metric, X, y, sample_weight=sample_weight, offset=offset)


class Classifier(ClassifierMixin, LinearModel):
    """Prediction of classes."""

    @property
    def coef_(self) -> FloatArray:
        """The coefficients in the units of X: one row for two classes, else a row per class."""
        return np.atleast_2d(self._get_coef())

    @property
    def intercept_(self) -> FloatArray:
        """The intercept of each row of ``coef_``."""
        return np.atleast_1d(self._get_fitted_model().intercept)

    @property
    def classes_(self) -> LabelArray:
        """The sorted class labels."""
        classes = self._get_fitted_model().training.target_encoder.classes
        assert classes is not None
        return classes

    @insert_parameters
    def decision_function(self, X: FeatureInput, offset: ArrayLike | None = None) -> FloatArray:
        """Return the linear predictor of each row.

        {parameters}

        Returns
        -------
        array of shape (n,) or (n, k)
            The log odds of ``classes_[1]``, or a score for each of more than two classes.

        Examples
        --------
        >>> import riata
        >>> model = riata.LogisticRegression().fit([[0], [2]], ["no", "yes"])
        >>> model.decision_function([[2]]).round(2)
        array([0.67])
        """
        return self._get_fitted_model().predict(np.asarray, type(self).__name__, X, offset)

    @insert_parameters
    def predict(self, X: FeatureInput, offset: ArrayLike | None = None) -> LabelArray:
        """Return the most probable class of each row.

        {parameters}

        Returns
        -------
        array of shape (n,)
            Elements of ``classes_``.

        Examples
        --------
        >>> import riata
        >>> riata.LogisticRegression().fit([[0], [2]], ["no", "yes"]).predict([[3]]).tolist()
        ['yes']
        """
        select_classes = partial(_select_classes, self.classes_)
        return self._get_fitted_model().predict(select_classes, type(self).__name__, X, offset)

    @insert_parameters
    def predict_proba(self, X: FeatureInput, offset: ArrayLike | None = None) -> FloatArray:
        """Return the probability of each class for each row.

        {parameters}

        Returns
        -------
        array of shape (n, k)
            The columns are in the order of ``classes_``.

        Examples
        --------
        >>> import riata
        >>> model = riata.LogisticRegression().fit([[0], [2]], ["no", "yes"])
        >>> model.predict_proba([[2]]).round(2)
        array([[0.34, 0.66]])
        """
        model = self._get_fitted_model()
        return model.predict(_compute_probabilities, type(self).__name__, X, offset)

    @insert_parameters
    def predict_log_proba(self, X: FeatureInput, offset: ArrayLike | None = None) -> FloatArray:
        """Return the logarithm of ``predict_proba``, computed without underflow.

        {parameters}

        Returns
        -------
        array of shape (n, k)
            The columns are in the order of ``classes_``.

        Examples
        --------
        >>> import riata
        >>> model = riata.LogisticRegression().fit([[0], [2]], ["no", "yes"])
        >>> model.predict_log_proba([[1]]).round(3)
        array([[-0.693, -0.693]])
        """
        model = self._get_fitted_model()
        return model.predict(_compute_log_probabilities, type(self).__name__, X, offset)

    @insert_parameters
    def score(
        self,
        X: FeatureInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """Return the accuracy.

        {parameters}

        Returns
        -------
        float
            The weighted fraction of the rows that are classified correctly.

        Examples
        --------
        >>> import riata
        >>> model = riata.LogisticRegression().fit([[0], [2]], ["no", "yes"])
        >>> model.score([[0], [3]], ["yes", "yes"])
        0.5
        """
        return self._compute_score(Accuracy(), X, y, sample_weight=sample_weight, offset=offset)


class SurvivalModel(LinearModel):
    """Prediction of relative hazards."""

    @insert_parameters
    def predict(
        self, X: FeatureInput, offset: ArrayLike | None = None, strata: ArrayLike | None = None
    ) -> FloatArray:
        """Return each row's hazard, relative to that of an average training row in its stratum.

        {parameters}

        Returns
        -------
        array of shape (n,)
            The hazard ratios.

        Examples
        --------
        >>> import riata
        >>> X, y = [[2], [0], [1]], [[1, 1], [2, 1], [3, 0]]
        >>> riata.CoxRegression(alpha=0.1).fit(X, y).predict([[1]]).round(6)
        array([1.])
        """
        model = self._get_fitted_model()
        inverse_link = model.training.family.apply_inverse_link
        return model.predict(inverse_link, type(self).__name__, X, offset, strata)

    @insert_parameters
    def score(
        self,
        X: FeatureInput,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        strata: ArrayLike | None = None,
    ) -> float:
        """Return Harrell's C-index.

        {parameters}

        Returns
        -------
        float
            The fraction of comparable pairs in which the higher hazard has the earlier event.

        Examples
        --------
        >>> import riata
        >>> X, y = [[2], [1], [0]], [[1, 1], [2, 1], [3, 0]]
        >>> riata.CoxRegression(alpha=0.1).fit(X, y).score(X, y)
        1.0
        """
        return self._compute_score(
            Concordance(), X, y, sample_weight=sample_weight, offset=offset, strata=strata
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _is_called_by_feature_selector() -> bool:
    """Return whether `sklearn.feature_selection` is reading an attribute or the tags.

    Its selectors prefer `coef_` to `feature_importances_` without checking its length, and have no
    protocol by which an estimator could decline, so only the call stack identifies them.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name in ACCESSOR_NAMES:
        frame = frame.f_back
        if frame and frame.f_globals.get("__name__", "").startswith("sklearn.feature_selection."):
            return True
    return False


def _select_classes(classes: LabelArray, scores: FloatArray) -> LabelArray:
    return classes[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(np.intp)]


def _compute_probabilities(scores: FloatArray) -> FloatArray:
    return softmax(scores, axis=1) if scores.ndim > 1 else expit(np.outer(scores, [-1, 1]))


def _compute_log_probabilities(scores: FloatArray) -> FloatArray:
    return log_softmax(scores, axis=1) if scores.ndim > 1 else log_expit(np.outer(scores, [-1, 1]))
