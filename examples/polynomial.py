"""Fit a polynomial of degree 15 to 25 noisy points, at three alphas.

Writes polynomial.png.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import root_mean_squared_error

import riata

NOISE_STD = 0.3


def generate_sample(rng, row_count):
    X = rng.uniform(-1, 1, (row_count, 1))
    return X, np.sin(3 * X[:, 0]) + rng.normal(0, NOISE_STD, row_count)


rng = np.random.default_rng(0)
X_train, y_train = generate_sample(rng, row_count=25)
X_test, y_test = generate_sample(rng, row_count=2000)
models = {  # keyed by the `penalty` values of riata.plot.fitted_curve
    "too little": riata.Ridge(alpha=0, degree=15),
    "right": riata.RidgeCV(degree=15),
    "too much": riata.Ridge(alpha=100, degree=15),
}
train_errors = {}
test_errors = {}
print(f"{'RMSE':<12}{'training':>9}{'test':>10}   (noise: {NOISE_STD})")
for name, model in models.items():
    model.fit(X_train, y_train)
    train_errors[name] = root_mean_squared_error(y_train, model.predict(X_train))
    test_errors[name] = root_mean_squared_error(y_test, model.predict(X_test))
    print(f"{name:<12}{train_errors[name]:>9.2f}{test_errors[name]:>10.2f}")

figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), sharey=True, layout="constrained")
for ax, penalty in zip(axes, models, strict=True):
    riata.plot.fitted_curve(models["right"], X_train, y_train, ax=ax, penalty=penalty)
    ax.label_outer()
figure.savefig("polynomial.png")
