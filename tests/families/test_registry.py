"""Families are found by name, and are immutable values."""

import copy
import pickle
from dataclasses import FrozenInstanceError

import pytest

import riata
from riata.families import (
    BINOMIAL,
    GAUSSIAN,
    LOGISTIC,
    MULTINOMIAL,
    Cox,
    Huber,
    NegativeBinomial,
    Tweedie,
    base,
    get_family,
    get_family_names,
)
from tests.support.assertions import raises_parameter_error

FAMILIES = get_family_names()


@pytest.fixture
def isolated_registry(monkeypatch):
    """Discard the families that a test defines."""
    monkeypatch.setattr(base, "_registry", dict(base._registry))


def test_registry_has_the_documented_families():
    assert FAMILIES == [
        "binomial",
        "cox",
        "gamma",
        "gaussian",
        "huber",
        "multinomial",
        "negative-binomial",
        "poisson",
        "tweedie",
    ]


def test_to_string_inverts_get_family(family):
    instance = get_family(family)
    assert instance.name == family
    assert get_family(instance.to_string()) == instance
    assert get_family(instance) is instance


@pytest.mark.parametrize(
    ("text", "expected", "representation"),
    [
        ("tweedie:1.2", Tweedie(1.2), "Tweedie(power=1.2)"),
        ("huber:0.5", Huber(0.5), "Huber(delta=0.5)"),
        ("negative-binomial:3.0", NegativeBinomial(3.0), "NegativeBinomial(theta=3.0)"),
    ],
)
def test_parameter_is_parsed_and_shown(text, expected, representation):
    assert get_family(text) == expected
    assert expected.to_string() == text
    assert repr(expected) == representation


def test_ties_reaches_only_the_survival_family():
    assert get_family("cox", ties="breslow") == Cox("breslow") != get_family("cox")
    assert get_family("gaussian", ties="breslow") == GAUSSIAN


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        (["poison"], "family"),
        (["logistic"], "family"),
        ([None], "family"),
        ([["gaussian"]], "family"),
        (["poisson:1"], "family"),
        (["huber:wide"], "family"),
        (["huber:0"], "delta"),
        (["tweedie:3"], "power"),
        (["negative-binomial:inf"], "theta"),
        (["cox", "exact"], "ties"),
    ],
)
def test_invalid_arguments_name_their_parameter(arguments, parameter):
    with raises_parameter_error(parameter):
        get_family(*arguments)


def test_family_is_hashable_and_survives_pickle_and_copy(family):
    instance = get_family(family)
    assert {instance, pickle.loads(pickle.dumps(instance)), copy.deepcopy(instance)} == {instance}


def test_families_with_different_names_are_unequal():
    families = {*map(get_family, FAMILIES), LOGISTIC, Tweedie(1), Tweedie(2)}
    assert len(families) == len(FAMILIES) + 3


def test_family_is_frozen(family):
    with pytest.raises(FrozenInstanceError):
        get_family(family).name = "other"


def test_for_classes_resolves_the_number_of_outputs():
    assert LOGISTIC.for_classes(2) == BINOMIAL
    assert LOGISTIC.for_classes(4) == MULTINOMIAL.for_classes(4)
    assert BINOMIAL.for_classes(2).n_outputs == 1
    assert MULTINOMIAL.for_classes(2).n_outputs == 2
    assert not LOGISTIC.for_classes(4).supports_offset
    with pytest.raises(TypeError):
        GAUSSIAN.for_classes(2)


def test_for_targets_resolves_the_number_of_outputs():
    multi_target = GAUSSIAN.for_targets(3)
    assert multi_target.n_outputs == 3
    assert multi_target.has_multiple_targets
    assert not multi_target.is_single_target_least_squares
    assert GAUSSIAN.for_targets(1).is_single_target_least_squares
    with pytest.raises(TypeError):
        Huber().for_targets(3)


@pytest.mark.usefixtures("isolated_registry")
def test_defining_a_class_is_enough_to_fit_by_its_name():
    class CompoundPoisson(Tweedie):
        name = "compound-poisson"

    X = [[0.0], [1.0], [2.0], [3.0]]
    y = [0.0, 2.0, 1.0, 5.0]
    actual = riata.path(X, y, "compound-poisson:1.4", alphas=[0.1])
    expected = riata.path(X, y, "tweedie:1.4", alphas=[0.1])
    assert get_family("compound-poisson:1.4") == CompoundPoisson(1.4)
    assert actual.coef == expected.coef


@pytest.mark.usefixtures("isolated_registry")
def test_subclass_does_not_replace_a_registered_family():
    class UnnamedHuber(Huber):
        pass

    with pytest.raises(TypeError):

        class DuplicateHuber(Huber):
            name = "huber"

    assert type(get_family("huber")) is Huber
