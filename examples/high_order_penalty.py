"""Recover a parabola from a polynomial of degree 6 by penalizing only the high powers.

A penalty on all terms shrinks the parabola too. Writes high_order_penalty.png.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import root_mean_squared_error

import riata


def evaluate_parabola(X):
    return 1 + 2 * X[:, 0] - 3 * X[:, 0] ** 2


rng = np.random.default_rng(3)
X = np.linspace(-1, 1, 8)[:, None]
y = evaluate_parabola(X) + rng.normal(0, 0.4, len(X))
X_grid = np.linspace(-1, 1, 200)[:, None]
models = {
    "no penalty": riata.Ridge(alpha=0, degree=6),
    "on all terms": riata.Ridge(alpha=100, degree=6),
    # One factor for each of x, x^2, ..., x^6. A factor of 0 leaves its term unpenalized.
    "on x^3 and above": riata.Ridge(alpha=100, degree=6, penalty_factor=[0, 0, 1, 1, 1, 1]),
}

figure, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
ax.plot(X, y, "ko", markersize=4)
errors = {}
for name, model in models.items():
    predictions = model.fit(X, y).predict(X_grid)
    errors[name] = root_mean_squared_error(evaluate_parabola(X_grid), predictions)
    print(f"{name:<17} RMSE {errors[name]:.2f}, coefficients {model.coef_.round(2)}")
    ax.plot(X_grid, predictions, label=name)
ax.set(xlabel="x", ylabel="y", ylim=(-5, 3))
ax.legend()
figure.savefig("high_order_penalty.png")
