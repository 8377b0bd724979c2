"""The objective and its KKT conditions in plain NumPy, independent of Riata's code."""

import numpy as np
import scipy.sparse
from scipy.special import expit, logsumexp, softmax

MCP_GAMMA = 3
SCAD_GAMMA = 3.7


def to_dense(X):
    """Return X as a dense float64 array."""
    return np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, float)


def compute_row_losses(family, family_parameter, y, eta):
    """Return each row's loss, up to a constant, and its negative derivative in `eta`."""
    if family == "gaussian":
        return (y.T - eta) ** 2 / 2, y.T - eta
    if family == "huber":
        delta = family_parameter
        distance = np.abs(y - eta)
        losses = np.where(distance < delta, distance**2 / 2, delta * (distance - delta / 2))
        return losses, (y - eta).clip(-delta, delta)
    if family == "binomial":
        return np.logaddexp(0, np.where(y == 1, -eta, eta)), y - expit(eta)
    if family == "multinomial":
        one_hot = y == np.arange(len(eta))[:, None]
        losses = logsumexp(eta, axis=0) - (eta * one_hot).sum(axis=0)
        return losses, one_hot - softmax(eta, axis=0)
    mu = np.exp(eta.clip(-700, 700))
    if family == "poisson":
        return mu - y * eta, y - mu
    if family == "gamma":
        return y / mu + eta, y / mu - 1
    if family == "tweedie":
        power = family_parameter
        decreasing_term = y * mu ** (1 - power)
        increasing_term = mu ** (2 - power)
        losses = decreasing_term / (power - 1) + increasing_term / (2 - power)
        return losses, decreasing_term - increasing_term
    theta = family_parameter  # negative binomial
    return (y + theta) * np.log(mu + theta) - y * eta, theta * (y - mu) / (mu + theta)


def compute_cox_loss(y, strata, weights, eta, ties):
    """Return the negative log partial likelihood and its negative derivative in `eta`."""
    time = y[:, 0]
    is_event = (y[:, 1] == 1) & (weights > 0)
    loss = -weights[is_event] @ eta[is_event]
    residual = weights * is_event
    for event_time, stratum in set(zip(time[is_event], strata[is_event], strict=True)):
        is_at_risk = (time >= event_time) & (strata == stratum) & (weights > 0)
        is_tied = is_at_risk & is_event & (time == event_time)
        tie_count = is_tied.sum()
        max_eta = eta[is_at_risk].max()
        risk = weights * np.exp(np.where(is_at_risk, eta - max_eta, -np.inf))
        fractions = np.arange(tie_count) / tie_count if ties == "efron" else np.zeros(tie_count)
        risks = risk * (1 - np.outer(fractions, is_tied))
        risk_sums = risks.sum(axis=1)
        mean_weight = weights[is_tied].mean()
        loss += mean_weight * (np.log(risk_sums) + max_eta).sum()
        residual = residual - mean_weight * (risks / risk_sums[:, None]).sum(axis=0)
    return loss, residual


def parse_family(family):
    """Return the name and the parameter (0 if none) of a family string or object."""
    if not isinstance(family, str):
        values = (getattr(family, name, None) for name in ("power", "theta", "delta"))
        return family.name, float(next((value for value in values if value is not None), 0))
    name, _, parameter = family.partition(":")
    return name, float(parameter or 0)


def compute_row_weights(y, sample_weight, class_weight):
    """Return the product of the sample and class weights, normalized to sum to 1."""
    weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    if class_weight == "balanced":
        labels = y.astype(int)
        weights = weights / np.bincount(labels, weights)[labels]
    elif class_weight:
        weights = weights * [class_weight.get(label, 1) for label in y]
    return weights / weights.sum()


class Objective:
    """The penalized objective that `riata.path` minimizes with the same options."""

    def __init__(
        self,
        X,
        y,
        family="gaussian",
        l1_ratio=1.0,
        sample_weight=None,
        offset=None,
        strata=None,
        class_weight=None,
        ties="efron",
        penalty_factor=None,
        feature_groups=None,
        joint=False,
        reweight=None,
        bounds=(-np.inf, np.inf),
        positive=False,
        standardize=True,
        fit_intercept=True,
    ):
        self.X = to_dense(X)
        self.y = np.asarray(y, float)
        row_count, column_count = self.X.shape
        self.family, self.family_parameter = parse_family(family)
        self.weights = compute_row_weights(self.y, sample_weight, class_weight)
        self.fit_intercept = fit_intercept or self.family == "cox"
        self.offset = np.zeros(row_count) if offset is None else offset
        self.strata = np.zeros(row_count) if strata is None else np.asarray(strata)
        self.ties = ties
        self.joint = joint
        self.reweight = reweight
        self.lower = np.maximum(bounds[0], 0 if positive else -np.inf) * np.ones(column_count)
        self.upper = bounds[1] * np.ones(column_count)

        self.mean = self.weights @ self.X
        self.std = np.array([self._compute_std(column) or 1.0 for column in self.X.T])
        self.scale = self.std if standardize else np.ones(column_count)
        weighted_rows = self.X[self.weights > 0]
        if self.fit_intercept:
            self.is_informative = np.ptp(weighted_rows, axis=0) > 0
        else:
            self.is_informative = weighted_rows.any(axis=0)

        self.l1 = l1_ratio
        self.l2 = 1 - l1_ratio
        if standardize and self.family in ("gaussian", "huber"):
            self.l2 /= self._compute_target_scale()

        if penalty_factor is None:
            penalty_factor = np.ones(column_count)
        penalty_factor = np.asarray(penalty_factor, float)
        self.is_included = penalty_factor < np.inf
        self.penalty_factor = np.where(self.is_included, penalty_factor, 0)
        self.is_same_group = None
        if feature_groups is not None:
            labels = np.asarray(feature_groups)
            is_penalized = self.penalty_factor > 0
            self.is_same_group = (labels[:, None] == labels) & np.outer(is_penalized, is_penalized)

    def compute_loss(self, coef, intercept):
        """Return the loss and the weighted residuals, with a row for each class or target."""
        eta = coef @ self.X.T + np.asarray(intercept)[..., None] + self.offset
        if self.family == "cox":
            return compute_cox_loss(self.y, self.strata, self.weights, eta, self.ties)
        eta = eta * (self.weights > 0)
        losses, residual = compute_row_losses(self.family, self.family_parameter, self.y, eta)
        return np.sum(losses @ self.weights), self.weights * residual

    def compute_value(self, alpha, coef, intercept):
        """Return the loss plus the penalty, which must be convex."""
        scaled_coef = coef * self.scale
        weighted_coef = self._compute_l1_weights(alpha) * scaled_coef
        is_nonzero = weighted_coef != 0
        group_norms = self._compute_group_norms(weighted_coef)
        l1_term = np.sum(weighted_coef[is_nonzero] ** 2 / group_norms[is_nonzero])
        l2_term = alpha * np.sum(self.l2 / 2 * self.penalty_factor * scaled_coef**2)
        loss, _ = self.compute_loss(coef, intercept)
        return loss + l1_term + l2_term

    def compute_kkt_violation(self, alpha, coef, intercept):
        """Return the largest violation of the KKT conditions, relative to the penalty's slope."""
        assert ((self.lower <= coef) & (coef <= self.upper)).all()
        assert not coef[..., ~self.is_included].any()
        assert self.fit_intercept or not np.any(intercept)
        _, residual = self.compute_loss(coef, intercept)
        scaled_coef = coef * self.scale
        centered_X = self.X - self.mean if self.fit_intercept else self.X
        gradient = -residual @ centered_X / self.scale
        gradient += alpha * self.l2 * self.penalty_factor * scaled_coef

        l1_slope = self._compute_l1_slopes(alpha, coef, gradient)
        right_derivative = gradient + np.where(scaled_coef < 0, -l1_slope, l1_slope)
        left_derivative = gradient + np.where(scaled_coef > 0, l1_slope, -l1_slope)
        violations = np.maximum(
            np.where(coef < self.upper, -right_derivative, 0),
            np.where(coef > self.lower, left_derivative, 0),
        )
        column_size = self.std / self.scale
        if alpha == 0:
            violations = violations / column_size
        violation = violations[..., self.is_included].max(initial=0)
        if self.fit_intercept:  # the intercept counts as a column of the smallest column's size
            violation = max(violation, abs(residual.sum(axis=-1)).max() * column_size.min())

        violation -= self._estimate_rounding_error(coef)
        if violation <= 0:
            return 0.0
        if alpha == 0:
            return violation / (1e-4 * self.y.std())
        return violation / (alpha * (self.l1 + np.max(self.l2 * np.abs(scaled_coef))))

    def _compute_std(self, values):
        if np.ptp(values[self.weights > 0]) == 0:
            return 0.0
        return np.sqrt(self.weights @ (values - self.weights @ values) ** 2)

    def _compute_target_scale(self):
        """Return the divisor of the L2 weight: each target's standard deviation, or their RMS."""
        targets = np.atleast_2d(self.y.T - self.offset)
        target_std = np.array([self._compute_std(target) for target in targets])
        if self.joint:
            target_std = np.sqrt(np.mean(target_std**2, keepdims=True))
        target_std = np.where(target_std > 0, target_std, 1.0)
        return target_std if self.y.ndim == 1 else target_std[:, None]

    def _compute_group_norms(self, values):
        """Return, for each coefficient, the Euclidean norm of `values` over its group."""
        squares = values**2
        if self.is_same_group is not None:
            squares = np.maximum(squares @ self.is_same_group, squares)
        if self.joint and values.ndim > 1:
            squares = np.broadcast_to(squares.sum(axis=0), squares.shape)
        return np.sqrt(squares)

    def _compute_l1_weights(self, alpha):
        l1_weights = alpha * self.l1 * self.penalty_factor
        if self.is_same_group is None:
            return l1_weights
        return l1_weights * np.sqrt(np.maximum(self.is_same_group.sum(axis=0), 1))

    def _compute_l1_slopes(self, alpha, coef, gradient):
        """Return the magnitude of the L1 term's slope; at zero, that of the best subgradient."""
        l1_weights = self._compute_l1_weights(alpha)
        weighted_coef = l1_weights * coef * self.scale
        group_norms = self._compute_group_norms(weighted_coef)
        can_move = np.where(gradient < 0, self.upper > 0, self.lower < 0) & (l1_weights > 0)
        relative_gradient = np.abs(gradient) * can_move / np.where(l1_weights > 0, l1_weights, 1)
        max_weight = l1_weights
        if self.is_same_group is not None:
            group_weights = self.is_same_group * l1_weights * self.is_informative
            max_weight = np.maximum(group_weights.max(axis=1), l1_weights)
        with np.errstate(all="ignore"):
            direction = np.where(
                group_norms > 0,
                np.abs(weighted_coef) / group_norms,
                relative_gradient / self._compute_group_norms(relative_gradient),
            )
            relative_norm = group_norms / max_weight**2
            slope_factor = {
                None: 1,
                "mcp": 1 - relative_norm / MCP_GAMMA,
                "scad": (SCAD_GAMMA - relative_norm) / (SCAD_GAMMA - 1),
            }[self.reweight]
        return l1_weights * np.nan_to_num(direction * np.clip(slope_factor, 0, 1), nan=1)

    def _estimate_rounding_error(self, coef):
        """Return a bound on the floating-point error of the gradient."""
        max_target = np.abs(self.y).max()
        hessian_scale = 1
        if self.family in ("poisson", "tweedie", "negative-binomial"):
            hessian_scale += max_target
        predictor_size = (np.abs(coef) @ (self.weights @ np.abs(self.X))).max()
        max_scaled_value = (np.abs(self.X).max(axis=0) / self.scale).max()
        return 1e-14 * (1 + max_target + hessian_scale * predictor_size) * max(1, max_scaled_value)


def assert_optimal(path, X, y, tol=1e-5, **options):
    """Assert that every point of `path` satisfies the KKT conditions to within `tol`."""
    objective = Objective(X, y, path.family, path.l1_ratio, **options)
    lasso_max_alpha = path.solution.lasso_max_alpha
    fallback = objective
    if lasso_max_alpha:  # the lasso replaces MCP and SCAD where they have no optimum
        fallback = Objective(X, y, path.family, path.l1_ratio, **options | {"reweight": None})
    violations = [
        (fallback if alpha <= lasso_max_alpha else objective).compute_kkt_violation(alpha, *model)
        for alpha, *model in zip(path.alphas, path.coef, path.intercept, strict=True)
    ]
    assert np.max(violations) <= tol * 1.001, (violations, path.optimality)
    assert path.optimality.max() <= tol
