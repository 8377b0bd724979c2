"""A `fit` that fails or is interrupted leaves the previous model intact."""

import math
import os
import sys
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import riata
import riata.estimators
import riata.models
from tests.support.assertions import raises_data_error
from tests.support.datasets import replace_value, simulate_data, simulate_data_for

# The estimators and the classes that they inherit from are defined here.
TRACED_DIRECTORIES = tuple(
    package.__path__[0] + os.sep for package in (riata.estimators, riata.models)
)


def test_failed_fit_leaves_the_previous_model():
    X, y = simulate_data()
    model = riata.Lasso().fit(X, y)
    expected = model.predict(X)
    with raises_data_error(argument="X", row=7):
        model.fit(replace_value(X[:, :3], np.nan), y)
    assert_array_equal(model.predict(X), expected)


@contextmanager
def interrupt_at_event(event_index):
    """Raise KeyboardInterrupt at that line or return event of code in TRACED_DIRECTORIES.

    Yield the list to which the events are appended.
    """
    events = []

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(TRACED_DIRECTORIES):
            return None
        if event in ("line", "return"):
            if len(events) == event_index:
                raise KeyboardInterrupt
            events.append((frame.f_code.co_qualname, frame.f_lineno))
        return trace

    previous_trace = sys.gettrace()
    sys.settrace(trace)
    try:
        yield events
    finally:
        sys.settrace(previous_trace)


def get_observable_state(model, X):
    """Return the public fitted attributes and the predictions that `model` provides."""
    state = {}
    for name in ("coef_", "intercept_", "alpha_", "n_features_in_", "classes_", "loss_history_"):
        with suppress(AttributeError):
            state[name] = np.asarray(getattr(model, name)).tolist()
    with suppress(AttributeError):
        state["fold_scores"] = model.cv_path_.fold_scores.tolist()
    with suppress(AttributeError, ValueError):
        state["predictions"] = model.predict(X[:, : model.n_features_in_]).tolist()
    return state


@pytest.mark.parametrize(
    "estimator",
    [
        riata.Lasso(),
        riata.LassoCV(alphas=3, cv=2, n_jobs=1),
        riata.Ridge(solver="normal"),
        riata.LogisticRegression(),
        riata.CoxRegression(0.1),
    ],
    ids=repr,
)
def test_keyboard_interrupt_at_any_line_leaves_the_previous_or_the_new_model(estimator):
    model = clone(estimator)
    X, y = simulate_data_for(model)
    new_X, new_y = X[::2, :3], y[::2]
    previous_state = get_observable_state(model.fit(X, y), X)
    with interrupt_at_event(math.inf) as events:
        model.fit(new_X, new_y)
    new_state = get_observable_state(model, X)
    assert "predictions" in previous_state.keys() & new_state.keys()

    outcomes = set()
    for event_index, event in enumerate(events):
        model.fit(X, y)
        with pytest.raises(KeyboardInterrupt), interrupt_at_event(event_index):
            model.fit(new_X, new_y)
        state = get_observable_state(model, X)
        assert state in (previous_state, new_state), event
        outcomes.add("previous" if state == previous_state else "new")
    assert outcomes == {"previous", "new"}, "the interrupts must fall on both sides of the update"
