"""Regenerate the figures of the manual. Run this script in docs/images."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import riata

for script in ("polynomial.py", "decision_boundary.py"):
    runpy.run_path(str(Path(__file__).with_name(script)))

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
riata.plot.geometry(X, y, columns=["bmi", "s6"]).figure.savefig("geometry.png", dpi=90)

model = riata.LassoCV(select="1se").fit(X, y)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
riata.plot.cv_curve(model, ax=left)
riata.plot.path(model, ax=right)
figure.savefig("choosing.png")
