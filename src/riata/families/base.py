"""The `Family` interface, and the registry of families by name."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
lazy from scipy.optimize import brentq

from riata.kernels.losses import LossVectors, compute_hessian_weights, compute_losses
from riata.kernels.losses.rowwise import MultiOutputRowVectors, RowVectors
from riata.kernels.matrices import KernelMatrix
from riata.utils.arrays import allocate_aligned, compute_padded_length
from riata.utils.exceptions import InvalidDataError, InvalidParameterError
from riata.utils.formatting import suggest_closest_name
from riata.utils.typing import FloatArray, IndexArray
from riata.utils.validation import validate_choice

TIE_METHODS = ("efron", "breslow")

_registry: dict[str, type[Family]] = {}


class InvalidTargetError(InvalidDataError):
    """A value of y is outside a family's support. `requirement` starts with "must"."""

    def __init__(
        self,
        message: str,
        row: int | None = None,
        column: int | None = None,
        requirement: str = "",
        value: float = np.nan,
    ) -> None:
        super().__init__(message, "y", row, column)
        self.requirement = requirement
        self.value = float(value)


class NullModel(NamedTuple):
    """The model without features."""

    intercept: float | FloatArray  # an array has one value for each output
    loss: float
    residual_rms: float
    hessian_sum: float  # the second derivative of the loss in the intercept


class LossEvaluation(NamedTuple):
    """The result of `Family.evaluate_loss`."""

    losses: FloatArray  # one for each linear predictor
    residuals: FloatArray  # minus the gradient of the last loss in its linear predictor


@dataclass(frozen=True)
class Family(ABC):
    """A loss with its link function. The loss is half the weighted deviance.

    A subclass that defines `name` is registered under it, unless it passes `register=False`.
    Code outside this package reads the capabilities below, and never tests a family's identity.
    Methods that fit a model expect weights that sum to 1.

    `to_string`, `apply_inverse_link` and `compute_variance` are public. The other methods are the
    protocol between a family and the solvers.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    loss_code: ClassVar[int]  # selects the loss in the kernels
    predictor_description: ClassVar[str] = "the prediction"
    separation_description: ClassVar[str] = ""  # what features separate if the optimum diverges
    parameter_note: ClassVar[str] = ""  # a sentence on the unit of `parameter`

    is_least_squares: ClassVar[bool] = False
    is_classification: ClassVar[bool] = False
    is_survival: ClassVar[bool] = False
    is_row_separable: ClassVar[bool] = True  # the loss is a sum over rows
    has_identity_link: ClassVar[bool] = False
    has_log_link: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True  # the loss depends on a constant added to the predictor
    has_dispersion: ClassVar[bool] = False  # the likelihood has an unknown scale
    has_parameter: ClassVar[bool] = False  # the constructor takes `parameter`
    may_diverge: ClassVar[bool] = False  # an unpenalized optimum may be at infinity
    supports_offset: ClassVar[bool] = True
    supports_multiple_targets: ClassVar[bool] = False
    max_class_count: ClassVar[int] = 0
    max_hessian: ClassVar[float] = np.inf  # bounds the second derivative of one row's loss

    def __init_subclass__(cls, *, register: bool = True) -> None:
        super().__init_subclass__()
        if register and "name" in vars(cls):
            if cls.name in _registry:
                raise TypeError(f"A family with name={cls.name!r} is already registered.")
            _registry[cls.name] = cls

    @classmethod
    def from_options(cls, parameter: float | None, ties: str) -> Self:
        """Return the family for the options of `get_family`. None is the default parameter."""
        arguments = () if parameter is None else (parameter,)
        return cls(*arguments)

    def to_string(self) -> str:
        """Return the text form that the `family` parameter and the command line accept.

        Returns
        -------
        str
            The name, followed by a colon and the parameter if the family has one.

        Examples
        --------
        >>> import riata
        >>> riata.Tweedie(1.2).to_string()
        'tweedie:1.2'
        """
        return f"{self.name}:{self.parameter!r}" if self.has_parameter else self.name

    @property
    def parameter(self) -> float:
        """The parameter of the kernels' loss."""
        return 0.0

    @property
    def n_outputs(self) -> int:
        """The number of linear predictors of a row."""
        return 1

    @property
    def has_multiple_targets(self) -> bool:
        """Whether y has one column for each of several outputs."""
        return self.supports_multiple_targets and self.n_outputs > 1

    @property
    def is_single_target_least_squares(self) -> bool:
        """Whether the loss is the squared error of one target."""
        return self.is_least_squares and self.n_outputs == 1

    @property
    def supports_joint(self) -> bool:
        """Whether the family can have several outputs, which `joint=True` groups."""
        return self.is_classification or self.supports_multiple_targets

    def for_classes(self, class_count: int) -> Family:
        """Return the family for a target with `class_count` classes."""
        raise TypeError(f"The {self.name} family has no classes.")

    def for_targets(self, target_count: int) -> Family:
        """Return the family for a y with `target_count` columns."""
        if target_count != 1:
            raise TypeError(f"The {self.name} family has one target, not {target_count}.")
        return self

    @abstractmethod
    def apply_inverse_link(self, predictor: FloatArray) -> FloatArray:
        """Return the expected response for a linear predictor.

        Parameters
        ----------
        predictor : ndarray
            The linear predictor. Several outputs are on the last axis.

        Returns
        -------
        ndarray
            The mean, with the shape of `predictor`.

        Examples
        --------
        >>> import numpy as np, riata
        >>> riata.Tweedie().apply_inverse_link(np.log([1.0, 4.0]))
        array([1., 4.])
        """

    @abstractmethod
    def compute_variance(self, mean: FloatArray) -> FloatArray:
        """Evaluate the variance function.

        Parameters
        ----------
        mean : ndarray
            The expected response.

        Returns
        -------
        ndarray
            The variance of the response for a dispersion of 1, with the shape of `mean`.

        Examples
        --------
        >>> import numpy as np, riata
        >>> riata.NegativeBinomial(theta=2).compute_variance(np.array([1.0, 4.0]))
        array([ 1.5, 12. ])
        """

    def validate_target(self, target: FloatArray) -> None:  # noqa: B027
        """Raise `InvalidTargetError` for a value outside the support of the distribution."""

    def get_stratification_labels(self, target: FloatArray) -> IndexArray:
        """Return the label of each row that folds and samples must represent evenly."""
        return np.zeros(len(target), np.intp)

    def validate_label_weights(self, label_weights: FloatArray, description: str) -> None:  # noqa: B027
        """Raise `InvalidDataError` if the null model does not exist on some rows.

        `label_weights` has their total weight for each stratification label, and `description`
        names them. `preprocessing` checks classes, because it knows their labels.
        """

    def validate_training_rows(
        self, target: FloatArray, weight: FloatArray, description: str
    ) -> None:
        """Call `validate_label_weights` for rows that are in memory."""
        if self.may_diverge and not self.is_classification:
            label_weights = np.bincount(self.get_stratification_labels(target), weight)
            self.validate_label_weights(label_weights, description)

    def compute_loss_constant(self, target: FloatArray, weight: FloatArray) -> float:
        """Return the term of the loss that depends only on the target, which the kernels omit."""
        return 0.0

    def evaluate_loss(
        self, target: FloatArray, weight: FloatArray, predictors: FloatArray
    ) -> LossEvaluation:
        """Evaluate the loss at each linear predictor along the first axis of `predictors`."""
        losses, rows = self._run_loss_kernel(target, weight, predictors)
        return LossEvaluation(
            losses + self.compute_loss_constant(target, weight),
            rows.residual.reshape(predictors.shape[1:]),
        )

    def overwrite_with_residuals(
        self, target: FloatArray, weight: FloatArray, predictors: FloatArray
    ) -> FloatArray:
        """Overwrite `predictors` with their residuals. Return the losses without the constant."""
        losses, _ = self._run_loss_kernel(target, weight, predictors, overwrite=True)
        return losses

    def evaluate_hessian(
        self, target: FloatArray, weight: FloatArray, predictor: FloatArray
    ) -> LossVectors:
        """Return the row vectors that define the Hessian of the loss at `predictor`."""
        _, rows = self._run_loss_kernel(target, weight, predictor[None])
        if not self.is_least_squares:
            compute_hessian_weights(rows, self.loss_code, self.parameter)
        return rows

    def apply_hessian(self, rows: LossVectors, directions: FloatArray) -> FloatArray:
        """Multiply each flattened predictor in `directions` by the Hessian of `rows`."""
        return np.asarray(directions * rows.hessian_weights)

    def iter_hessian_blocks(self, rows: LossVectors) -> Iterator[tuple[int, int, FloatArray]]:
        """Yield each pair of outputs, and the absolute value of its Hessian entry in each row.

        The entries of two different outputs are negative.
        """
        yield 0, 0, rows.hessian_weights

    def create_row_vectors(
        self, target: FloatArray, weight: FloatArray, offset: FloatArray
    ) -> LossVectors:
        """Allocate the per-row vectors of the kernels."""
        return create_single_output_vectors(target, weight, offset, np.empty(0))

    def wrap_matrix(self, matrix: KernelMatrix, rows: LossVectors) -> KernelMatrix:
        """Return the kernel matrix whose operations apply this family's Hessian."""
        return matrix

    def fit_null_model(
        self, target: FloatArray, weight: FloatArray, offset: FloatArray, fit_intercept: bool
    ) -> NullModel:
        """Fit the model without features."""
        intercept = self._fit_intercept(target, weight, offset) if fit_intercept else 0.0
        return self.evaluate_null_model(intercept, target, weight, offset)

    def evaluate_null_model(
        self, intercept: float, target: FloatArray, weight: FloatArray, offset: FloatArray
    ) -> NullModel:
        """Evaluate the model that has only `intercept`."""
        predictor = offset + intercept
        [loss], residuals = self.evaluate_loss(target, weight, predictor[None])
        residual_rms = np.linalg.norm(residuals / np.sqrt(np.maximum(weight, 1e-300)))
        hessian_sum = self.evaluate_hessian(target, weight, predictor).hessian_weights.sum()
        return NullModel(intercept, max(float(loss), 0.0), float(residual_rms), float(hessian_sum))

    def _fit_intercept(self, target: FloatArray, weight: FloatArray, offset: FloatArray) -> float:
        """Return the null model's intercept. A family overrides this or `fit_null_model`."""
        raise NotImplementedError

    def _solve_for_intercept(
        self, lower: float, upper: float, target: FloatArray, weight: FloatArray, offset: FloatArray
    ) -> float:
        """Return the intercept in [lower, upper] at which the residuals sum to zero."""

        def sum_residuals(intercept: float) -> float:
            predictors = (offset + intercept)[None]
            return float(self.evaluate_loss(target, weight, predictors).residuals.sum())

        sum_at_lower = sum_residuals(lower)
        if not sum_at_lower > 0 > sum_residuals(upper):
            return lower if sum_at_lower <= 0 else upper
        return float(brentq(sum_residuals, lower, upper, xtol=1e-300, maxiter=2000))

    def _adjust_intercept_for_offset(
        self, intercept: float, target: FloatArray, weight: FloatArray, offset: FloatArray
    ) -> float:
        """Return the null model's intercept, from the `intercept` that it has without an offset."""
        if not offset.any():
            return intercept
        lower = intercept - offset.max() - 1
        upper = intercept - offset.min() + 1
        return self._solve_for_intercept(lower, upper, target, weight, offset)

    def _run_loss_kernel(
        self,
        target: FloatArray,
        weight: FloatArray,
        predictors: FloatArray,
        *,
        overwrite: bool = False,
    ) -> tuple[FloatArray, LossVectors]:
        """Return the losses without the constant, and the row vectors at the last predictor."""
        rows = self.create_row_vectors(target, weight, np.empty(0))
        losses = np.empty(len(predictors))
        flattened = np.require(predictors.reshape(len(predictors), -1), requirements=["C", "W"])
        residuals = flattened if overwrite else flattened[:0]
        compute_losses(rows, self.loss_code, self.parameter, flattened, losses, residuals)
        return losses, rows


def get_family_names() -> list[str]:
    """Return the names of the registered families, sorted."""
    return sorted(_registry)


def get_family(family: object, ties: object = "efron") -> Family:
    """Return the family for an object, a name, or a name and a parameter as in "tweedie:1.2"."""
    tie_method = validate_choice(ties, "ties", TIE_METHODS)
    if isinstance(family, Family):
        return family
    name, parameter_text = family, ""
    if isinstance(family, str):
        name, _, parameter_text = family.partition(":")
    if not isinstance(name, str) or name not in _registry:
        names = get_family_names()
        raise InvalidParameterError(
            f"family must be one of {', '.join(map(repr, names))}, not {family!r}."
            + suggest_closest_name(name, names),
            "family",
        )
    family_class = _registry[name]
    if parameter_text and not family_class.has_parameter:
        raise InvalidParameterError(
            f"The {name} family has no parameter, but family={family!r} has one.", "family"
        )
    try:
        parameter = float(parameter_text) if parameter_text else None
    except ValueError:
        raise InvalidParameterError(
            f"family={family!r} must have a number after the colon.", "family"
        ) from None
    return family_class.from_options(parameter, tie_method)


def allocate_row_vectors(length: int) -> FloatArray:
    """Return three uninitialized vectors: the predictor, the residual and the Hessian weights."""
    return allocate_aligned((3, compute_padded_length(length)))[:, :length]


def create_single_output_vectors(
    target: FloatArray, weight: FloatArray, offset: FloatArray, model_residual_offset: FloatArray
) -> RowVectors:
    """Allocate the kernels' vectors for a row-separable loss with one output."""
    target = np.ascontiguousarray(target)  # a strided target would compile the kernels again
    predictor, residual, hessian_weights = allocate_row_vectors(len(weight))
    hessian_weights[:] = weight
    return RowVectors(
        target, weight, offset, predictor, residual, hessian_weights, model_residual_offset
    )


def create_multi_output_vectors(targets: FloatArray, weight: FloatArray) -> MultiOutputRowVectors:
    """Allocate the kernels' vectors for `targets` of shape (outputs, rows)."""
    predictor, residual, hessian_weights = allocate_row_vectors(targets.size)
    hessian_weights.reshape(targets.shape)[:] = weight
    offset = np.zeros(targets.size)
    scratch = allocate_aligned((3, len(weight)))
    return MultiOutputRowVectors(
        targets.ravel(), weight, offset, predictor, residual, hessian_weights, *scratch
    )
