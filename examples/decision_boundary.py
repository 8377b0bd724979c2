"""Fit logistic regression to all terms up to degree 6 of two columns, at three alphas.

Writes decision_boundary.png.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

import riata

X_train, y_train = make_moons(120, noise=0.3, random_state=0)
X_test, y_test = make_moons(5000, noise=0.3, random_state=1)
models = {  # keyed by the `penalty` values of riata.plot.decision_boundary
    "too little": riata.LogisticRegression(alpha=1e-5, degree=6),
    "right": riata.LogisticRegressionCV(degree=6),
    "too much": riata.LogisticRegression(alpha=100, degree=6),
}
train_scores = {}
test_scores = {}
print(f"{'accuracy':<12}{'training':>9}{'test':>10}")
for name, model in models.items():
    model.fit(X_train, y_train)
    train_scores[name] = model.score(X_train, y_train)
    test_scores[name] = model.score(X_test, y_test)
    print(f"{name:<12}{train_scores[name]:>9.3f}{test_scores[name]:>10.3f}")

figure, axes = plt.subplots(1, 3, figsize=(10, 3.5), sharey=True, layout="constrained")
for ax, penalty in zip(axes, models, strict=True):
    riata.plot.decision_boundary(models["right"], X_train, y_train, ax=ax, penalty=penalty)
    ax.label_outer()
figure.savefig("decision_boundary.png")
