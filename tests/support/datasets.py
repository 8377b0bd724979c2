"""Test data: simulated from a seed, or read from the directory that RIATA_DATA names."""

import json
import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse

import riata

DEFAULT_DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
DATA_DIRECTORY = Path(os.environ.get("RIATA_DATA", DEFAULT_DATA_DIRECTORY))

BASIC_FAMILIES = ["gaussian", "binomial", "multinomial"]
EXTENDED_FAMILIES = ["poisson", "gamma", "tweedie:1.4", "negative-binomial:2", "huber:2", "cox"]
ALL_FAMILIES = BASIC_FAMILIES + EXTENDED_FAMILIES

BASIC_ESTIMATOR_CLASSES = [
    riata.Ridge,
    riata.RidgeCV,
    riata.Lasso,
    riata.LassoCV,
    riata.ElasticNet,
    riata.ElasticNetCV,
    riata.LogisticRegression,
    riata.LogisticRegressionCV,
]
ALL_ESTIMATOR_CLASSES = [
    *BASIC_ESTIMATOR_CLASSES,
    riata.GLM,
    riata.GLMCV,
    riata.CoxRegression,
    riata.CoxRegressionCV,
]


class Design(NamedTuple):
    """The shape and storage of a simulated design matrix."""

    row_count: int
    column_count: int
    is_sparse: bool


# Together these reach every matrix representation and solver: the Gram matrix, dense and sparse
# columns, quantized screening, dual ridge and coordinate descent.
DESIGNS = {
    "tall": Design(120, 8, is_sparse=False),
    "wide": Design(40, 300, is_sparse=False),
    "sparse tall": Design(200, 12, is_sparse=True),
    "sparse wide": Design(150, 400, is_sparse=True),
}


def simulate_data(design="tall", family="gaussian", seed=0, shape=None):
    """Return X and y. Columns are correlated and unevenly scaled; the first four affect y."""
    row_count, column_count, is_sparse = DESIGNS[design]
    if shape is not None:
        row_count, column_count = shape
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, column_count))
    X += 0.6 * rng.standard_normal((row_count, 1))
    X += rng.uniform(-1, 2, column_count)
    if is_sparse:
        density = np.where(np.arange(column_count) < 12, 0.4, 0.04)
        X *= rng.random(X.shape) < density
    signal = X[:, :4] @ np.array([1.5, -1.0, 1.0, -0.5])[:column_count]
    latent_score = signal - signal.mean() + rng.logistic(size=row_count)
    X *= rng.uniform(0.3, 4, column_count)
    if is_sparse:
        X = scipy.sparse.csc_array(X)
    return X, simulate_target(latent_score, family, rng)


def simulate_target(latent_score, family, rng):
    """Return a valid target for `family` that is monotone in `latent_score`."""
    positive_score = np.exp(latent_score.clip(-30, 30) / 3)
    match family.partition(":")[0]:
        case "gaussian" | "huber":
            return 3 * latent_score + 5
        case "binomial":
            return (latent_score > 0).astype(float)
        case "multinomial":
            return np.digitize(latent_score, [-1, 1])
        case "gamma":
            return positive_score
        case "tweedie":
            return np.where(latent_score > -1.5, positive_score, 0.0)
        case "cox":
            is_event = rng.random(len(latent_score)) < 0.7
            return np.column_stack([np.ceil(8 / positive_score), is_event])
        case _:
            return np.floor(2 * positive_score)


def simulate_frame(family="gaussian", row_count=150, seed=0):
    """Return a pandas frame and y, with every column type, missing values and rare levels."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.normal(40, 10, row_count),
            "town": rng.choice(["Ayr", "Bath", "Cork", None], row_count, p=[0.4, 0.3, 0.2, 0.1]),
            "income": np.where(rng.random(row_count) < 0.2, np.nan, rng.lognormal(3, 1, row_count)),
            "smokes": rng.random(row_count) < 0.3,
            "plan": pd.Categorical(
                rng.choice(["basic", "plus"], row_count), ["basic", "no", "plus", "rare"]
            ),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 999, row_count), "D"),
            "visits": rng.integers(0, 9, row_count),
        }
    )
    frame.loc[3, "town"] = "Deal"
    frame.loc[5, "plan"] = "rare"
    frame.loc[8, "age"] = np.nan
    signal = (frame["age"].fillna(40) - 40) / 10 + (frame["town"] == "Ayr") - frame["smokes"]
    noise = rng.logistic(size=row_count) / 2
    latent_score = (signal + frame["income"].isna() + noise).to_numpy(float)
    match family:
        case "binomial":
            return frame, np.digitize(latent_score, [0.3])
        case "multinomial":
            return frame, np.digitize(latent_score, [-0.3, 1])
        case _:
            return frame, simulate_target(latent_score, family, rng)


def create_option_values(row_count, column_count, family):
    """Return a non-default value for each option of `riata.path` that `family` supports."""
    rng = np.random.default_rng(1)
    penalty_factor = rng.uniform(0.5, 2, column_count)
    penalty_factor[1] = 0
    penalty_factor[5] = np.inf
    lower = np.full(column_count, -0.2)
    upper = np.full(column_count, 0.3)
    lower[2] = 0.05
    upper[3] = np.inf
    lower[4] = upper[4] = 0
    values = {
        "sample_weight": rng.uniform(0, 3, row_count) * (rng.random(row_count) > 0.1),
        "offset": rng.standard_normal(row_count),
        "penalty_factor": penalty_factor,
        "bounds": (lower, upper),
        "positive": True,
        "standardize": False,
        "fit_intercept": False,
    }
    if family == "multinomial":
        del values["offset"]
    if family in ("binomial", "multinomial"):
        values["class_weight"] = "balanced"
    return values


def get_data_path(name):
    """Return the path of a file in DATA_DIRECTORY, or skip the test if it does not exist."""
    path = DATA_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"{name} is not in the repository; set RIATA_DATA to its directory")
    return path


def load_published_results(name):
    """Return the contents of published/`name`.json in DATA_DIRECTORY."""
    return json.loads(get_data_path(f"published/{name}.json").read_text())


def get_estimator_factory(family, *, cv=False):
    """Return a callable that constructs the estimator, or the CV estimator, for `family`."""
    match family:
        case "gaussian":
            return riata.ElasticNetCV if cv else riata.ElasticNet
        case "binomial" | "multinomial":
            return riata.LogisticRegressionCV if cv else riata.LogisticRegression
        case "cox":
            return riata.CoxRegressionCV if cv else riata.CoxRegression
        case _:
            return partial(riata.GLMCV if cv else riata.GLM, family=family)


def convert_to_storage(X, design):
    """Return the dense array X as a sparse matrix if `design` is sparse, else unchanged."""
    return scipy.sparse.csc_array(X) if DESIGNS[design].is_sparse else X


def create_multi_target(y):
    """Return three targets of different scales, of which y is the first."""
    return np.column_stack([y, 50 - 10 * np.roll(y, 1) + 8 * y, np.sin(y)])


def create_orthogonal_problem():
    """Return standardized, uncorrelated columns, a noiseless y and its true coefficients."""
    X = scipy.linalg.hadamard(16, float)[:, 1:9]
    coef = np.array([0.3, -0.4, 1.5, -2.5, 2.0, 0.5, 3.3, -5.0])
    return X, X @ coef, coef


def replace_value(values, value, index=7):
    """Return a copy of `values` with `value` at `index`, of a dtype that can hold it."""
    is_object = value is None or isinstance(value, str)
    values = np.array(values, object if is_object else float)
    values[index] = value
    return values


def simulate_data_for(estimator):
    """Return tall X and a y that `estimator` accepts with its default family."""
    match estimator:
        case riata.LogisticRegression() | riata.LogisticRegressionCV():
            return simulate_data("tall", "binomial")
        case riata.CoxRegression() | riata.CoxRegressionCV():
            return simulate_data("tall", "cox")
        case riata.GLM() | riata.GLMCV():
            return simulate_data("tall", "poisson")
        case _:
            return simulate_data()
