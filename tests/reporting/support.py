"""Data for the report tests."""

import numpy as np
from sklearn.datasets import load_diabetes

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)


def simulate_noise(row_count, feature_count):
    """Return features and a target that is independent of them."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(row_count, feature_count)), rng.normal(size=row_count)
