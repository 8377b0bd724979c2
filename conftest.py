"""Isolation of the doctests in src/riata, which tests/conftest.py does not cover."""

import sys

import pytest


@pytest.fixture(autouse=True)
def isolate_doctest(request):
    """Run each doctest in a temporary working directory and close the figures that it opens."""
    if not isinstance(request.node, pytest.DoctestItem):
        yield
        return
    monkeypatch = request.getfixturevalue("monkeypatch")
    monkeypatch.chdir(request.getfixturevalue("tmp_path"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
