"""The scikit-learn estimators, and `load`, which restores one from a model file."""

from riata.estimators.base import BaseEstimatorCV, PenalizedEstimator
from riata.estimators.cox import CoxRegression, CoxRegressionCV
from riata.estimators.glm import GLM, GLMCV, LogisticRegression, LogisticRegressionCV
from riata.estimators.linear import ElasticNet, ElasticNetCV, Lasso, LassoCV, Ridge, RidgeCV
from riata.models.mixins import Classifier, SurvivalModel
from riata.utils.typing import FilePath
lazy from riata.persistence import read_model, wrap_content_errors

ESTIMATOR_CLASSES: frozendict[str, type[PenalizedEstimator]] = frozendict(
    (estimator_class.__name__, estimator_class)
    for estimator_class in (
        *(Ridge, Lasso, ElasticNet, LogisticRegression, GLM, CoxRegression),
        *(RidgeCV, LassoCV, ElasticNetCV, LogisticRegressionCV, GLMCV, CoxRegressionCV),
    )
)


def load(path: FilePath) -> PenalizedEstimator:
    """Read the estimator that ``model.save(path)`` wrote. The file holds data only, and no code.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        The fitted estimator.

    Raises
    ------
    ModelFileError
        If the file is not a model file, is corrupt, or has a newer format version.

    Examples
    --------
    >>> import riata
    >>> riata.Lasso(alpha=0).fit([[0], [1], [2]], [1, 3, 5]).save("model.json")
    >>> riata.load("model.json").predict([[3]]).round(6)
    array([7.])
    """
    name, parameters, model = read_model(path)
    with wrap_content_errors(path):
        if name not in ESTIMATOR_CLASSES:
            raise ValueError(f"there is no estimator {name!r}")
        estimator = ESTIMATOR_CLASSES[name](**parameters)
        if isinstance(estimator, BaseEstimatorCV) != (model.cv_path is not None):
            raise ValueError(f"cross_validation does not match the estimator {name}")
        family = model.training.family
        capabilities = isinstance(estimator, Classifier), isinstance(estimator, SurvivalModel)
        if capabilities != (family.is_classification, family.is_survival):
            raise ValueError(f"the family of a {name} cannot be {family.name!r}")
    estimator.fitted_model_ = model
    return estimator
