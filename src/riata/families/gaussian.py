"""Families with the identity link: least squares and the Huber loss."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from riata.families.base import (
    Family,
    NullModel,
    create_multi_output_vectors,
    create_single_output_vectors,
)
from riata.kernels.losses import LossVectors, rowwise
from riata.utils.exceptions import InvalidParameterError
from riata.utils.typing import FloatArray


class IdentityLinkFamily(Family):
    """A loss of the residual. Callers subtract an offset from the target."""

    has_identity_link = True
    has_dispersion = True

    def apply_inverse_link(self, predictor: FloatArray) -> FloatArray:
        return predictor

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        return np.ones(np.shape(mean))


@dataclass(frozen=True)
class Gaussian(IdentityLinkFamily):
    """Squared error. With several targets, y has one column for each."""

    target_count: int = 1

    name = "gaussian"
    title = "Linear regression"
    loss_code = rowwise.GAUSSIAN
    is_least_squares = True
    supports_multiple_targets = True
    max_hessian = 1.0

    @property
    def parameter(self) -> float:
        """The kernels evaluate squared error as the Huber loss with an infinite delta."""
        return np.inf

    @property
    def n_outputs(self) -> int:
        return self.target_count

    def for_targets(self, target_count: int) -> Family:
        return Gaussian(target_count)

    def create_row_vectors(
        self, target: FloatArray, weight: FloatArray, offset: FloatArray
    ) -> LossVectors:
        if self.target_count > 1:
            return create_multi_output_vectors(target.T, weight)
        return create_single_output_vectors(target, weight, offset, np.empty(0))

    def fit_null_model(
        self, target: FloatArray, weight: FloatArray, offset: FloatArray, fit_intercept: bool
    ) -> NullModel:
        """Fit the mean of each column of `target`, from which `offset` is already subtracted."""
        if fit_intercept:
            shift = target[weight.argmax()]  # makes the mean of a constant target exact
            intercept = shift + weight @ (target - shift)
        else:
            intercept = np.zeros(target.shape[1:])[()]
        mean_square = float(np.sum(weight @ (target - intercept) ** 2))
        return NullModel(intercept, 0.5 * mean_square, mean_square**0.5, 1.0)


@dataclass(frozen=True)
class Huber(IdentityLinkFamily):
    """The Huber family: squared error up to `delta` and absolute error beyond it.

    It limits the influence of outliers in y.

    Parameters
    ----------
    delta : float, default=1.35
        The absolute residual at which the loss becomes linear, in the units of y. About 1.35
        standard deviations of the noise is usual.

    Attributes
    ----------
    delta : float
        The value that was passed.

    Examples
    --------
    >>> import riata
    >>> X = [[0.0], [1.0], [2.0], [3.0], [4.0], [5.0], [6.0]]
    >>> y = [0.0, 1.0, 2.0, 90.0, 4.0, 5.0, 6.0]
    >>> model = riata.GLM(family=riata.Huber(delta=0.6), alpha=0).fit(X, y)
    >>> model.predict([[3.0]]).round(2)
    array([3.1])
    """

    delta: float = 1.35

    name = "huber"
    title = "Huber regression"
    loss_code = rowwise.HUBER
    parameter_note = "Delta is in the target's units."
    has_parameter = True

    def __post_init__(self) -> None:
        if not (isinstance(self.delta, Real) and 0 < self.delta < np.inf):
            raise InvalidParameterError(
                f"Huber's delta must be above 0 and finite, not {self.delta!r}.", "delta"
            )

    @property
    def parameter(self) -> float:
        """The value of `delta`."""
        return float(self.delta)

    def create_row_vectors(
        self, target: FloatArray, weight: FloatArray, offset: FloatArray
    ) -> LossVectors:
        """Allocate the kernels' vectors, with the state of the primal-dual Newton step."""
        return create_single_output_vectors(target, weight, offset, np.zeros(len(weight)))

    def evaluate_null_model(
        self, intercept: float, target: FloatArray, weight: FloatArray, offset: FloatArray
    ) -> NullModel:
        """Evaluate it with reweighted least-squares weights, since outliers have no curvature."""
        null_model = super().evaluate_null_model(intercept, target, weight, offset)
        irls_weights = self.parameter / np.maximum(np.abs(target - intercept), self.parameter)
        return null_model._replace(hessian_sum=float(weight @ irls_weights))

    def _fit_intercept(self, target: FloatArray, weight: FloatArray, offset: FloatArray) -> float:
        values = target[weight > 0]
        return self._solve_for_intercept(values.min(), values.max(), target, weight, offset)


GAUSSIAN = Gaussian()
