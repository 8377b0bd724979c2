"""Classification families. The target is each row's class index."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import expit, softmax

from riata.families.base import Family, NullModel, create_multi_output_vectors
from riata.kernels.losses import LossVectors, rowwise
from riata.utils.typing import FloatArray, IndexArray


class ClassificationFamily(Family):
    """A family whose mean is the probability of a class."""

    separation_description = "the classes"
    is_classification = True
    may_diverge = True

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 - mean)

    def get_stratification_labels(self, target: FloatArray) -> IndexArray:
        return target.astype(np.intp)


@dataclass(frozen=True)
class Binomial(ClassificationFamily):
    """Two classes. The linear predictor is the log odds of the second."""

    name = "binomial"
    title = "Logistic regression"
    loss_code = rowwise.BINOMIAL
    predictor_description = "the log odds"
    max_class_count = 2
    max_hessian = 0.25

    def for_classes(self, class_count: int) -> Family:
        return self

    def apply_inverse_link(self, predictor: FloatArray) -> FloatArray:
        return np.asarray(expit(predictor))

    def _fit_intercept(self, target: FloatArray, weight: FloatArray, offset: FloatArray) -> float:
        log_odds = float(np.log((weight @ target) / (weight @ (1 - target))))
        return self._adjust_intercept_for_offset(log_odds, target, weight, offset)


@dataclass(frozen=True)
class Multinomial(ClassificationFamily):
    """Softmax regression, with one linear predictor for each class."""

    class_count: int = 0  # set by `for_classes`

    name = "multinomial"
    title = "Softmax regression"
    loss_code = rowwise.MULTINOMIAL
    predictor_description = "a class's score, on the scale of log odds,"
    supports_offset = False  # it would add the same value to every class
    max_class_count = 1000
    max_hessian = 0.5

    @property
    def n_outputs(self) -> int:
        return self.class_count

    def for_classes(self, class_count: int) -> Family:
        return Multinomial(class_count)

    def apply_inverse_link(self, predictor: FloatArray) -> FloatArray:
        return np.asarray(softmax(predictor, axis=-1))

    def create_row_vectors(
        self, target: FloatArray, weight: FloatArray, offset: FloatArray
    ) -> LossVectors:
        return create_multi_output_vectors(encode_one_hot(target, self.class_count), weight)

    def apply_hessian(self, rows: LossVectors, directions: FloatArray) -> FloatArray:
        weighted_probabilities, probabilities = self._get_probabilities(rows)
        products = directions.reshape(len(directions), *probabilities.shape)
        products = products * weighted_probabilities
        products = products - probabilities * products.sum(axis=1, keepdims=True)
        return products.reshape(directions.shape)

    def iter_hessian_blocks(self, rows: LossVectors) -> Iterator[tuple[int, int, FloatArray]]:
        weighted_probabilities, probabilities = self._get_probabilities(rows)
        for first, second in combinations_with_replacement(range(self.class_count), 2):
            factor = 1 - probabilities[first] if first == second else probabilities[second]
            yield first, second, weighted_probabilities[first] * factor

    def fit_null_model(
        self, target: FloatArray, weight: FloatArray, offset: FloatArray, fit_intercept: bool
    ) -> NullModel:
        frequencies = np.bincount(target.astype(np.intp), weight)
        if fit_intercept:
            log_frequencies = np.log(frequencies)
            intercepts = log_frequencies - log_frequencies.mean()
        else:
            intercepts = np.zeros(len(frequencies))
        probabilities = softmax(intercepts)
        mean_square = frequencies @ (1 - probabilities) ** 2 + (1 - frequencies) @ probabilities**2
        return NullModel(
            intercept=intercepts,
            loss=float(-frequencies @ np.log(probabilities)),
            residual_rms=float(mean_square**0.5),
            hessian_sum=float((probabilities * (1 - probabilities)).mean()),
        )

    def _get_probabilities(self, rows: LossVectors) -> tuple[FloatArray, FloatArray]:
        """Return the (classes, rows) probabilities with and without the row weights."""
        weighted = rows.hessian_weights.reshape(self.class_count, -1)
        return weighted, weighted / np.maximum(weighted.sum(axis=0), 1e-300)


class Logistic(Multinomial, register=False):
    """An unresolved family: `for_classes` returns binomial for two classes, else multinomial."""

    name = "logistic"
    title = "Logistic regression"
    supports_offset = True

    def for_classes(self, class_count: int) -> Family:
        return BINOMIAL if class_count == 2 else Multinomial(class_count)


def encode_one_hot(class_indices: FloatArray | IndexArray, class_count: int) -> FloatArray:
    """Return the (classes, rows) indicator matrix of `class_indices`."""
    return np.asarray(np.arange(class_count)[:, None] == class_indices, np.float64)


BINOMIAL = Binomial()
MULTINOMIAL = Multinomial()
LOGISTIC = Logistic()
