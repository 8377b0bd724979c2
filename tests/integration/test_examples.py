"""The scripts in examples/ run, and their results support their docstrings."""

import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Provide a function that runs a script, checks its figure and returns its globals."""

    def run_script(name):
        variables = runpy.run_path(str(EXAMPLES_DIRECTORY / f"{name}.py"))
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        return variables

    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    yield run_script
    pyplot.close("all")


def test_penalties_improve_boston_test_score(run_example):
    variables = run_example("boston_housing")
    train_scores = variables["train_scores"]
    test_scores = variables["test_scores"]
    assert "black" not in variables["X_train"]
    for name in ("ridge", "lasso", "elastic net"):
        assert train_scores[name] < train_scores["least squares"]
        assert test_scores[name] > test_scores["linear terms"] > test_scores["least squares"]


def test_cross_validated_polynomial_has_lowest_test_error(run_example):
    variables = run_example("polynomial")
    train_errors = variables["train_errors"]
    test_errors = variables["test_errors"]
    assert train_errors["too little"] < train_errors["right"] < train_errors["too much"]
    assert test_errors["right"] < min(test_errors["too little"], test_errors["too much"])


def test_cross_validated_decision_boundary_has_highest_test_accuracy(run_example):
    variables = run_example("decision_boundary")
    train_scores = variables["train_scores"]
    test_scores = variables["test_scores"]
    assert train_scores["too little"] > train_scores["right"] > train_scores["too much"]
    assert test_scores["right"] > max(test_scores["too little"], test_scores["too much"])


def test_high_order_penalty_recovers_parabola(run_example):
    variables = run_example("high_order_penalty")
    errors = variables["errors"]
    assert min(errors, key=errors.get) == "on x^3 and above"
    coef = variables["models"]["on x^3 and above"].coef_
    assert coef == pytest.approx([2, -3, 0, 0, 0, 0], abs=0.7)
