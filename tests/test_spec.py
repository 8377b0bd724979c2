"""ModelSpec and SearchSpec: validation, defaults and immutability."""

import copy
import dataclasses

import numpy as np
import pytest

import riata
from riata.spec import ModelSpec, SearchSpec
from tests.support.assertions import raises_parameter_error

SEARCH_PARAMETERS = frozendict(l1_ratio=1, alphas=100, select="min")


@pytest.mark.parametrize(
    ("parameter", "value", "family"),
    [
        ("family", "normal", None),
        ("ties", "exact", "cox"),
        ("ties", "breslow", "gaussian"),
        ("joint", 1, "gaussian"),
        ("joint", True, "poisson"),
        ("class_weight", "balanced", "poisson"),
        ("fit_intercept", None, "gaussian"),
        ("standardize", "no", "gaussian"),
        ("positive", 1, "gaussian"),
        ("degree", 31, "gaussian"),
        ("tol", -1, "gaussian"),
        ("tol", np.nan, "gaussian"),
        ("max_iter", 0, "gaussian"),
        ("reweight", "lasso", "gaussian"),
        ("reweight", ("adaptive", 2), "gaussian"),
        ("reweight", ("mcp", 1), "gaussian"),
        ("reweight", ("scad", np.inf), "gaussian"),
    ],
)
def test_model_spec_rejects_an_invalid_parameter(parameter, value, family):
    with raises_parameter_error(parameter, match=parameter):
        ModelSpec.from_parameters({"family": family} | {parameter: value})


@pytest.mark.parametrize(
    ("parameter", "value", "other_parameters"),
    [
        ("select", "best", {}),
        ("l1_ratio", [0.5, 2], {}),
        ("l1_ratio", [], {}),
        ("alphas", 0, {}),
        ("alphas", 100_001, {}),
        ("alphas", [[1.0]], {}),
        ("relax", "yes", {}),
        ("relax", True, {"select": "ebic"}),
        ("scoring", "r2", {"select": "aic"}),
        ("solver", "saga", {}),
        ("learning_rate", 0.1, {}),
        ("learning_rate", np.inf, {"solver": "gd"}),
        ("n_jobs", 1.5, {}),
        ("progress", "yes", {}),
    ],
)
def test_search_spec_rejects_an_invalid_parameter(parameter, value, other_parameters):
    with raises_parameter_error(parameter, match=parameter):
        SearchSpec.from_parameters(SEARCH_PARAMETERS | other_parameters | {parameter: value})


def test_several_l1_ratios_require_a_selection_rule():
    with raises_parameter_error("l1_ratio"):
        SearchSpec.from_parameters({"l1_ratio": [0.5, 1], "alphas": 10})


def test_duplicate_l1_ratios_are_dropped_in_order():
    spec = SearchSpec.from_parameters(SEARCH_PARAMETERS | {"l1_ratio": [1, 0.5, 1]})
    assert spec.l1_ratios == (1, 0.5)


def test_search_spec_copies_explicit_alphas():
    alphas = np.array([1.0, 2.0])
    spec = SearchSpec.from_parameters(SEARCH_PARAMETERS | {"alphas": alphas})
    alphas[0] = -1
    assert spec.alphas.tolist() == [1, 2]


@pytest.mark.parametrize(("reweight", "gamma"), [("mcp", 3), ("scad", 3.7), (["mcp", 2.5], 2.5)])
def test_gamma_has_the_default_of_its_penalty(reweight, gamma):
    spec = ModelSpec.from_parameters({"reweight": reweight})
    assert spec.has_concave_penalty
    assert spec.gamma == gamma


@pytest.mark.parametrize(("solver", "max_iter"), [("auto", 1000), ("gd", 100_000)])
def test_default_max_iter_depends_on_the_solver(solver, max_iter):
    assert ModelSpec.from_parameters({"solver": solver, "max_iter": None}).max_iter == max_iter


def test_family_string_and_object_are_equivalent():
    assert ModelSpec.from_parameters({"family": "tweedie:1.2"}).family == riata.Tweedie(1.2)


def test_replace_validates_the_combination_of_fields():
    spec = SearchSpec.from_parameters(SEARCH_PARAMETERS | {"relax": True})
    with raises_parameter_error("relax"):
        copy.replace(spec, select="bic")


@pytest.mark.parametrize("spec_class", [ModelSpec, SearchSpec])
def test_every_field_is_immutable(spec_class):
    spec = spec_class.from_parameters(SEARCH_PARAMETERS)
    for field in dataclasses.fields(spec):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(spec, field.name, None)
