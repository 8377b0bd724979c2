"""Families with the log link, for counts and positive amounts."""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np
from scipy.special import logsumexp, xlogy

from riata.families.base import Family, InvalidTargetError
from riata.kernels.losses import rowwise
from riata.utils.exceptions import InvalidDataError, InvalidParameterError
from riata.utils.typing import FloatArray, IndexArray


class LogLinkFamily(Family):
    """A family whose linear predictor is the logarithm of the mean."""

    predictor_description = "the log of the prediction"
    separation_description = "the zeros from the other rows"
    has_log_link = True
    may_diverge = True

    @property
    def allows_zero(self) -> bool:
        """Whether 0 is in the support of the distribution."""
        return True

    def apply_inverse_link(self, predictor: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            return np.exp(predictor)

    def validate_target(self, target: FloatArray) -> None:
        """Raise `InvalidTargetError` for a negative value, and for 0 unless `allows_zero`."""
        is_invalid = target < 0 if self.allows_zero else target <= 0
        if is_invalid.any():
            row = int(is_invalid.argmax())
            expected = "0 or more" if self.allows_zero else "above 0"
            requirement = f"must be {expected} for the {self.name} family"
            raise InvalidTargetError(
                f"y {requirement}, but row {row} is {target[row]:g}.",
                row=row,
                requirement=requirement,
                value=target[row],
            )

    def get_stratification_labels(self, target: FloatArray) -> IndexArray:
        """Return 1 for a positive target and 0 for zero, if zeros can make the optimum diverge."""
        if not self.may_diverge:
            return super().get_stratification_labels(target)
        return (target > 0).astype(np.intp)

    def validate_label_weights(self, label_weights: FloatArray, description: str) -> None:
        """Raise `InvalidDataError` unless a positive target has a positive weight."""
        if self.may_diverge and not label_weights[1:].any():
            raise InvalidDataError(
                f"y is 0 throughout {description}; the {self.name} family requires a positive "
                "value.",
                argument="y",
            )


@dataclass(frozen=True)
class Tweedie(LogLinkFamily):
    """The Tweedie family with the log link: the variance is proportional to `mean**power`.

    Parameters
    ----------
    power : float, default=1.5
        From 1, the Poisson family, to 2, the gamma family. The values between them suit amounts
        that are often exactly 0, such as insurance claims.

    Attributes
    ----------
    power : float
        The value that was passed.

    Examples
    --------
    >>> import riata
    >>> X = [[0.0], [0.0], [1.0], [1.0]]
    >>> model = riata.GLM(family=riata.Tweedie(power=1.3), alpha=0).fit(X, [0.0, 4.0, 0.0, 12.0])
    >>> model.predict([[0.0], [1.0]]).round(2)
    array([2., 6.])
    """

    power: float = 1.5

    name = "tweedie"
    title = "Tweedie regression"
    loss_code = rowwise.TWEEDIE
    has_dispersion = True
    has_parameter = True

    def __post_init__(self) -> None:
        if not (isinstance(self.power, Real) and 1 <= self.power <= 2):
            raise InvalidParameterError(
                f"Tweedie's power must be from 1 to 2, for a convex loss, not {self.power!r}.",
                "power",
            )

    @property
    def parameter(self) -> float:
        """The value of `power`."""
        return float(self.power)

    @property
    def allows_zero(self) -> bool:
        """Whether 0 is in the support of the distribution."""
        return self.power < 2

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        return np.power(mean, self.parameter)

    def compute_loss_constant(self, target: FloatArray, weight: FloatArray) -> float:
        """Return the term of the loss that depends only on the target."""
        if self.power == 1:
            return float(weight @ (xlogy(target, target) - target))
        if self.power == 2:
            return float(weight @ (-np.log(target) - 1))
        return float(weight @ target ** (2 - self.power) / ((1 - self.power) * (2 - self.power)))

    def _fit_intercept(self, target: FloatArray, weight: FloatArray, offset: FloatArray) -> float:
        if not offset.any():
            return float(np.log(weight @ target))
        log_numerator = logsumexp((1 - self.power) * offset, b=weight * target)
        log_denominator = logsumexp((2 - self.power) * offset, b=weight)
        return float(log_numerator - log_denominator)


@dataclass(frozen=True)
class Poisson(Tweedie):
    """Counts whose variance equals their mean."""

    power: float = field(default=1.0, init=False, repr=False)

    name = "poisson"
    title = "Poisson regression"
    has_dispersion = False
    has_parameter = False


@dataclass(frozen=True)
class Gamma(Tweedie):
    """Positive amounts whose standard deviation is proportional to their mean."""

    power: float = field(default=2.0, init=False, repr=False)

    name = "gamma"
    title = "Gamma regression"
    has_parameter = False
    may_diverge = False


@dataclass(frozen=True)
class NegativeBinomial(LogLinkFamily):
    """The negative binomial family with the log link, for overdispersed counts.

    Parameters
    ----------
    theta : float, default=1.0
        The variance is `mean + mean**2 / theta`, so a large value approaches the Poisson family.

    Attributes
    ----------
    theta : float
        The value that was passed.

    Examples
    --------
    >>> import riata
    >>> X = [[0.0], [0.0], [1.0], [1.0]]
    >>> model = riata.GLM(family=riata.NegativeBinomial(theta=2), alpha=0).fit(X, [0, 2, 1, 9])
    >>> model.predict([[0.0], [1.0]]).round(2)
    array([1., 5.])
    """

    theta: float = 1.0

    name = "negative-binomial"
    title = "Negative binomial regression"
    loss_code = rowwise.NEGATIVE_BINOMIAL
    has_parameter = True

    def __post_init__(self) -> None:
        if not (isinstance(self.theta, Real) and 0 < self.theta < np.inf):
            raise InvalidParameterError(
                f"theta must be above 0 and finite, not {self.theta!r}.", "theta"
            )

    @property
    def parameter(self) -> float:
        """The value of `theta`."""
        return float(self.theta)

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        return mean + np.square(mean) / self.parameter

    def compute_loss_constant(self, target: FloatArray, weight: FloatArray) -> float:
        """Return the term of the loss that depends only on the target."""
        odds = target / self.theta
        success_terms = target * np.log1p(1 / np.where(odds > 0, odds, 1.0))
        return float(-weight @ (success_terms + self.theta * np.log1p(odds)))

    def _fit_intercept(self, target: FloatArray, weight: FloatArray, offset: FloatArray) -> float:
        log_mean = float(np.log(weight @ target))
        return self._adjust_intercept_for_offset(log_mean, target, weight, offset)
