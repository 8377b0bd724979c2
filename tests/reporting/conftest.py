"""Fixtures for the report tests."""

import pytest
from matplotlib.figure import Figure


@pytest.fixture
def skip_rasterization(monkeypatch):
    """Draw the report's figures without converting them to pixels, which is slow."""
    monkeypatch.setattr(Figure, "savefig", lambda *args, **kwargs: None)
