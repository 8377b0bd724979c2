"""With `NUMBA_DISABLE_JIT=1`, saved models load and predict, and a fit raises a clear error."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import riata
from tests.support.assertions import raises_parameter_error
from tests.support.command_line import run_command
from tests.support.datasets import ALL_FAMILIES, simulate_data
from tests.support.processes import run_python


def create_estimator(family):
    if family in ("binomial", "multinomial"):
        return riata.LogisticRegression()
    return riata.CoxRegression(0.01) if family == "cox" else riata.GLM(0.01, family=family)


def compute_predictions(model, X):
    if isinstance(model, riata.CoxRegression):
        return model.predict_survival(X)
    if isinstance(model, riata.LogisticRegression):
        return model.predict_proba(X)
    return model.predict(X)


def check_saved_models(directory):
    """Check the files in `directory`. Call it in a process in which the compiler is disabled."""
    for index, family in enumerate(ALL_FAMILIES):
        X, y = simulate_data(family=family)
        model = riata.load(Path(directory, f"{index}.json"))
        expected = np.load(Path(directory, f"{index}.npy"))
        assert_allclose(compute_predictions(model, X), expected, rtol=1e-12)
        assert len(model.predict(X)) == len(X)
        assert str(model.summary())
        with raises_parameter_error("NUMBA_DISABLE_JIT"):
            create_estimator(family).fit(X, y)
    table = "x,y\n1,2\n2,3\n3,5\n"
    assert "NUMBA_DISABLE_JIT" in run_command("fit - --target y --alpha 1", 1, table).stderr


def test_saved_models_predict_and_fits_raise(tmp_path):
    for index, family in enumerate(ALL_FAMILIES):
        X, y = simulate_data(family=family)
        model = create_estimator(family).fit(X, y)
        model.save(tmp_path / f"{index}.json")
        np.save(tmp_path / f"{index}.npy", compute_predictions(model, X))
    script = f"import {__name__} as module; module.check_saved_models({str(tmp_path)!r})"
    run_python(script, NUMBA_DISABLE_JIT="1")
