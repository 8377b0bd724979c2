"""Losses that are sums over rows, with one predictor per row or several.

A new family with one predictor and at most one parameter changes only this kernel file: add its
code, a branch in `_evaluate_loss` and a branch in `_compute_row_curvature`.
"""

import math
from typing import NamedTuple

import numpy as np

from riata.kernels import losses
from riata.kernels.jit import (
    force_inline_kernel,
    implements,
    kernel,
    pass_by_pointer,
    scalar_kernel,
)
from riata.kernels.losses import LossSums
from riata.utils.typing import FloatArray

# Family codes, and the meaning of each family's parameter.
GAUSSIAN = 0  # infinity, since the loss is Huber's without outliers
BINOMIAL = 1  # 0
MULTINOMIAL = 2  # unused
TWEEDIE = 3  # power
NEGATIVE_BINOMIAL = 4  # theta
HUBER = 5  # delta

_LOG_2 = math.log(2)
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(14)])
_ATANH_SERIES = 2 / np.arange(1.0, 32, 2)


@pass_by_pointer
class RowVectors(NamedTuple):
    """Vectors with one value per row, for a family with one predictor."""

    target: FloatArray
    weight: FloatArray  # sums to 1; 0 in a held-out row
    offset: FloatArray
    predictor: FloatArray
    residual: FloatArray  # weighted
    hessian_weights: FloatArray  # weighted, as of the last refresh of the quadratic model
    model_residual_offset: FloatArray  # Huber: the model's residual at zero error; else empty


@pass_by_pointer
class MultiOutputRowVectors(NamedTuple):
    """`RowVectors` for several classes or targets, with one block of rows per output."""

    target: FloatArray  # one-hot for classes
    weight: FloatArray  # one block, common to all outputs
    offset: FloatArray
    predictor: FloatArray
    residual: FloatArray
    hessian_weights: FloatArray
    # Scratch for the softmax, one block each:
    max_predictor: FloatArray
    target_predictor: FloatArray  # of the observed class
    other_odds: FloatArray  # the sum of exp(predictor - max_predictor) over the other classes


@force_inline_kernel
def _evaluate_polynomial(coefficients: FloatArray, x: float) -> float:
    """Return the sum of `coefficients[k] * x**k`, by two independent Horner recurrences."""
    square = x * x
    even = coefficients[-2]
    odd = coefficients[-1]
    for k in range(len(coefficients) - 4, -1, -2):
        even = even * square + coefficients[k]
        odd = odd * square + coefficients[k + 1]
    return even + x * odd


@force_inline_kernel
def compute_exp_negative(x: float) -> float:
    """Return exp(-x) for x >= -700, by a series that vectorizes where the C library does not."""
    x = min(x, 700.0)
    exponent = np.rint(x * (1 / _LOG_2))
    remainder = exponent * _LOG_2 - x
    mantissa = _evaluate_polynomial(_EXP_SERIES, remainder)
    power_of_two = np.int64((1023 - np.int32(exponent)) << 52).view(np.float64)
    return mantissa * power_of_two


@force_inline_kernel
def _compute_log1p(x: float) -> float:
    """Return log(1 + x) for 0 <= x <= 1, as 2 atanh(x / (2 + x))."""
    z = x / (2 + x)
    return _evaluate_polynomial(_ATANH_SERIES, z * z) * z


@kernel
def _evaluate_huber_loss(
    delta: float,
    target: FloatArray,
    weight: FloatArray,
    predictor: FloatArray,
    residual: FloatArray,
) -> LossSums:
    """Evaluate half the squared error up to `delta`, continued linearly beyond it."""
    loss = residual_sum = square_sum = 0.0
    for i in range(len(target)):
        error = target[i] - predictor[i]
        clipped = delta if error > delta else -delta if error < -delta else error
        weighted_residual = residual[i] = weight[i] * clipped
        loss += weighted_residual * (error - 0.5 * clipped)
        residual_sum += weighted_residual
        square_sum += weighted_residual * clipped
    return loss, residual_sum, square_sum


@kernel
def _evaluate_logistic_loss(
    theta: float,
    target: FloatArray,
    weight: FloatArray,
    predictor: FloatArray,
    residual: FloatArray,
) -> LossSums:
    """Evaluate the log loss of `target` successes and some failures.

    The negative binomial has `theta` failures. `theta == 0` selects the binomial, with 1 - target.
    """
    loss = residual_sum = square_sum = 0.0
    shift, binomial_trials = (math.log(theta), 0.0) if theta else (0.0, 1.0)
    for i in range(len(target)):  # in a single loop, the two series would form one long chain
        residual[i] = compute_exp_negative(abs(predictor[i] - shift))
    for i in range(len(target)):
        margin = predictor[i] - shift
        odds = residual[i]
        successes = target[i]
        failures = theta + binomial_trials * (1 - target[i])
        numerator = successes * odds - failures if margin > 0 else successes - failures * odds
        error = numerator / (1 + odds)
        slope = failures if margin > 0 else -successes
        weighted_residual = residual[i] = weight[i] * error
        loss += weight[i] * ((successes + failures) * _compute_log1p(odds) + slope * margin)
        residual_sum += weighted_residual
        square_sum += weighted_residual * error
    return loss, residual_sum, square_sum


@kernel
def _evaluate_tweedie_loss(
    power: float,
    target: FloatArray,
    weight: FloatArray,
    predictor: FloatArray,
    residual: FloatArray,
) -> LossSums:
    """Evaluate y mu^-a / a + mu^b / b, where a = power - 1 and b = 2 - power, or its limits."""
    loss = residual_sum = square_sum = 0.0
    a = power - 1
    b = 2 - power
    inverse_a = 1 / a if a else 0.0
    inverse_b = 1 / b if b else 0.0
    for i in range(len(target)):
        eta = predictor[i] if weight[i] > 0 else 0.0
        target_term = target[i] * (compute_exp_negative(max(a * eta, -700.0)) if a else 1.0)
        mean_term = compute_exp_negative(max(-b * eta, -700.0)) if b else 1.0
        weighted_residual = residual[i] = weight[i] * (target_term - mean_term)
        slope = (0.0 if b else 1.0) - (0.0 if a else target[i])
        loss += weight[i] * (target_term * inverse_a + mean_term * inverse_b + slope * eta)
        residual_sum += weighted_residual
        square_sum += weighted_residual * (target_term - mean_term)
    return loss, residual_sum, square_sum


@implements(losses.evaluate_loss, RowVectors)
def _evaluate_loss(
    rows: RowVectors, family: int, parameter: float, row_start: int, row_stop: int
) -> LossSums:
    target = rows.target[row_start:row_stop]
    weight = rows.weight[row_start:]
    predictor = rows.predictor[row_start:]
    residual = rows.residual[row_start:]
    if family == TWEEDIE:
        return _evaluate_tweedie_loss(parameter, target, weight, predictor, residual)
    if family == BINOMIAL or family == NEGATIVE_BINOMIAL:  # noqa: SIM109  (compiles faster)
        return _evaluate_logistic_loss(parameter, target, weight, predictor, residual)
    return _evaluate_huber_loss(parameter, target, weight, predictor, residual)


@scalar_kernel
def _compute_row_curvature(
    rows: RowVectors, i: int, family: int, parameter: float, outlier_floor: float
) -> float:
    """Return the unweighted second derivative in row `i`, for families without a SIMD loop."""
    if family == NEGATIVE_BINOMIAL:
        odds = compute_exp_negative(abs(rows.predictor[i] - math.log(parameter)))
        return (rows.target[i] + parameter) * odds / ((1 + odds) * (1 + odds))
    if family == HUBER:
        return _compute_huber_curvature(rows, i, parameter, outlier_floor)
    return 1.0


@scalar_kernel
def _compute_huber_curvature(rows: RowVectors, i: int, delta: float, outlier_floor: float) -> float:
    """Return the curvature of a primal-dual Newton step.

    An outlier's true curvature is 0, which would allow arbitrarily long steps. It gets a curvature
    in proportion to the error that the previous quadratic model made in its residual.
    """
    error = rows.target[i] - rows.predictor[i]
    curvature = 1.0
    predicted = rows.model_residual_offset[i] + rows.hessian_weights[i] / rows.weight[i] * error
    if abs(error) > delta:
        dual = min(max(predicted if error > 0 else -predicted, -delta), delta)
        curvature = min(max(delta - dual, outlier_floor * delta) / abs(error), 1.0)
    rows.model_residual_offset[i] = rows.residual[i] / rows.weight[i] - curvature * error
    return curvature


@implements(losses.fill_hessian_weights, RowVectors)
def _fill_hessian_weights(
    rows: RowVectors, family: int, parameter: float, min_curvature: float, outlier_floor: float
) -> float:
    target = rows.target
    weight = rows.weight
    residual = rows.residual
    out = rows.hessian_weights
    if family == TWEEDIE:
        for i in range(len(weight)):
            mean_term = compute_exp_negative(max((parameter - 2) * rows.predictor[i], -700.0))
            target_factor = compute_exp_negative(max((parameter - 1) * rows.predictor[i], -700.0))
            out[i] = (2 - parameter) * mean_term + (parameter - 1) * target[i] * target_factor
    elif family == BINOMIAL:
        for i in range(len(weight)):
            error = abs(residual[i]) / weight[i]
            out[i] = error * (1 - error)
    else:
        for i in range(len(weight)):
            if weight[i] > 0:
                out[i] = _compute_row_curvature(rows, i, family, parameter, outlier_floor)
            else:
                out[i] = 0.0
    total = 0.0
    floor = 0.0 if family == HUBER else min_curvature
    for i in range(len(weight)):
        weighted = weight[i] * (floor if out[i] < floor else out[i])
        out[i] = weighted if weight[i] > 0 else 0.0
        total += out[i]
    return total


@kernel
def _evaluate_softmax_loss(rows: MultiOutputRowVectors) -> tuple[float, float]:
    """Write the multinomial residuals. Return the loss and the mean square residual."""
    target = rows.target
    weight = rows.weight
    predictor = rows.predictor
    max_predictor = rows.max_predictor
    target_predictor = rows.target_predictor
    other_odds = rows.other_odds
    n = len(weight)
    for i in range(n):
        max_predictor[i] = predictor[i]
        target_predictor[i] = other_odds[i] = 0.0
    for start in range(0, len(target), n):
        block = predictor[start:]
        indicator = target[start:]
        for i in range(n):
            max_predictor[i] = block[i] if block[i] > max_predictor[i] else max_predictor[i]
            target_predictor[i] += indicator[i] * block[i]
    for start in range(0, len(target), n):
        block = predictor[start:]
        indicator = target[start:]
        odds = rows.residual[start:]
        for i in range(n):
            odds[i] = compute_exp_negative(max_predictor[i] - block[i]) * (1 - indicator[i])
            other_odds[i] += odds[i]
    # The other classes are summed separately, which avoids cancellation in near-certain rows.
    loss = square_sum = 0.0
    inverse_normalizer = max_predictor  # overwrites it
    for i in range(n):
        margin = max_predictor[i] - target_predictor[i]
        excess = other_odds[i] + compute_exp_negative(margin) - 1 if margin > 0 else other_odds[i]
        loss += weight[i] * (margin + np.log1p(excess))
        inverse_normalizer[i] = 1 / (1 + excess)
    for start in range(0, len(target), n):
        indicator = target[start:]
        odds = residual = rows.residual[start:]
        for i in range(n):
            error = (indicator[i] * other_odds[i] - odds[i]) * inverse_normalizer[i]
            residual[i] = weight[i] * error
            square_sum += weight[i] * error * error
    return loss, square_sum


@implements(losses.evaluate_loss, MultiOutputRowVectors)
def _evaluate_multi_output_loss(
    rows: MultiOutputRowVectors, family: int, parameter: float, row_start: int, row_stop: int
) -> LossSums:
    if family == MULTINOMIAL:
        loss, square_sum = _evaluate_softmax_loss(rows)
        return loss, 0.0, square_sum
    loss = 0.0
    n = len(rows.weight)
    for start in range(0, len(rows.target), n):  # least squares with several targets
        target = rows.target[start : start + n]
        block_loss, _, _ = _evaluate_huber_loss(
            parameter, target, rows.weight, rows.predictor[start:], rows.residual[start:]
        )
        loss += block_loss
    return loss, 0.0, 2 * loss


@implements(losses.fill_hessian_weights, MultiOutputRowVectors)
def _fill_softmax_hessian_weights(
    rows: MultiOutputRowVectors,
    family: int,
    parameter: float,
    min_curvature: float,
    outlier_floor: float,
) -> float:
    """Write c = weight * probability. A row's Hessian is diag(c) - c c' / sum(c)."""
    weight = rows.weight
    total = 0.0
    for start in range(0, len(rows.target), len(weight)):
        indicator = rows.target[start:]
        residual = rows.residual[start:]
        out = rows.hessian_weights[start:]
        for i in range(len(weight)):
            out[i] = max(weight[i] * indicator[i] - residual[i], min_curvature * weight[i])
            total += max(indicator[i] * residual[i], min_curvature * weight[i])
    return total
