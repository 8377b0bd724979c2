import numpy as np
import pytest

from tests.support.datasets import simulate_frame


@pytest.fixture
def row_count():
    return 150


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch, row_count):
    """Seven features, the targets y and sick, and the weight w. They are also in train.csv."""
    monkeypatch.chdir(tmp_path)
    X, y = simulate_frame(row_count=row_count)
    frame = X.assign(y=y, sick=np.where(y + X["visits"] > 10, "yes", "no"), w=X["visits"] % 3 + 1.0)
    frame.to_csv("train.csv", index=False)
    return frame
