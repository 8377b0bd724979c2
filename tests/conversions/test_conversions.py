"""The tables and functions of docs/conversions.md reproduce glmnet and scikit-learn.

create_reference.R writes reference.json, which holds the data and glmnet's results.
"""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit

import riata
from tests.support.marks import ignore_grid_boundary
from tests.support.processes import PROJECT_DIRECTORY

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
X = np.array(REFERENCE["X"])
ROW_COUNT, COLUMN_COUNT = X.shape
TARGETS = {name: np.array(values) for name, values in REFERENCE["targets"].items()}
VECTORS = {name: np.array(values) for name, values in REFERENCE["vectors"].items()}
ALPHA = 0.3
L1_RATIO = 0.4


@pytest.fixture(scope="module")
def page():
    """The names that the code blocks of the page define."""
    text = (PROJECT_DIRECTORY / "docs" / "conversions.md").read_text("utf-8")
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), namespace)
    return SimpleNamespace(**namespace)


def parametrize_cases(section):
    cases = REFERENCE[section]
    ids = [
        " ".join(f"{name}={value}" for name, value in case["options"].items() if name != "lambda")
        for case in cases
    ]
    return pytest.mark.parametrize("case", cases, ids=ids)


def convert_options(page, options):
    """Return the arguments of `riata.path` for those of glmnet, except for `lambda`."""
    family = options["family"].removesuffix("()")
    factors = options.get("penalty.factor", np.ones(COLUMN_COUNT))
    arguments = {
        "X": X,
        "y": TARGETS[family],
        "family": "gaussian" if family == "mgaussian" else family,
        "l1_ratio": options.get("alpha", 1),
        "sample_weight": VECTORS["weights"] if "weights" in options else None,
        "offset": VECTORS["offset"] if "offset" in options else None,
        "fit_intercept": options.get("intercept", True),
        "standardize": options.get("standardize", True),
        "penalty_factor": page.convert_glmnet_factors(factors, options.get("exclude", ())),
        "joint": family == "mgaussian" or options.get("type.multinomial") == "grouped",
    }
    if "lower.limits" in options:
        arguments["bounds"] = options["lower.limits"], options["upper.limits"]
    if family == "cox":
        arguments["ties"] = options.get("cox.ties", "breslow")
    return arguments


def get_coefficients(path):
    """Return the coefficients at the first alpha, after the intercept if glmnet reports one."""
    if path.training.family.is_survival:
        return path.coef[0]
    return np.concatenate([path.intercept[0, ..., None], path.coef[0]], axis=-1)


@parametrize_cases("fits")
def test_coefficients_equal_those_of_glmnet(page, case):
    options = case["options"]
    arguments = convert_options(page, options) | {"alphas": [options["lambda"]]}
    if arguments["family"] == "gaussian":
        arguments |= page.convert_glmnet_penalty(
            options["lambda"],
            options["alpha"],
            arguments["y"],
            options["family"],
            weights=arguments["sample_weight"],
            offset=VECTORS["offset"] if "offset" in options else 0,
            intercept=arguments["fit_intercept"],
            standardize=arguments["standardize"],
        )
    assert_allclose(get_coefficients(riata.path(**arguments)), case["coefficients"], atol=2e-6)


@parametrize_cases("grids")
def test_automatic_grid_equals_that_of_glmnet(page, case):
    options = case["options"]
    path = riata.path(**convert_options(page, options), alphas=options["nlambda"])
    assert_allclose(path.alphas[: len(case["lambda"])], case["lambda"], rtol=1e-5)


@ignore_grid_boundary
@parametrize_cases("cross_validations")
def test_weighted_fold_scores_select_the_lambdas_of_glmnet(page, case):
    options = case["options"]
    arguments = convert_options(page, options) | {"alphas": options["lambda"]}
    folds = PredefinedSplit(VECTORS["foldid"])
    cv = riata.cv_path(**arguments, cv=folds)
    mean, error, *lambdas = page.select_glmnet_lambdas(cv, VECTORS["foldid"], VECTORS["weights"])
    if options.get("cox.ties") == "efron":  # glmnet evaluates the Breslow deviance
        assert (mean > 1.1 * np.array(case["cvm"])).all()
        return
    assert_allclose(mean, case["cvm"], rtol=1e-4)
    assert_allclose(error, case["cvsd"], rtol=1e-3)
    assert lambdas == [case["lambda.min"], case["lambda.1se"]]


@ignore_grid_boundary
def test_selection_on_equal_folds_needs_no_conversion(page):
    fold_ids = np.arange(ROW_COUNT) % 4 + 1
    cv = riata.cv_path(X, TARGETS["gaussian"], cv=PredefinedSplit(fold_ids))
    _, _, *lambdas = page.select_glmnet_lambdas(cv, fold_ids)
    assert lambdas == [cv.alpha_min, cv.alpha_1se]


@parametrize_cases("relaxed_fits")
def test_blend_equals_the_gamma_of_glmnet(page, case):
    arguments = convert_options(page, case["options"])
    cv = riata.cv_path(**arguments, alphas=[case["s"]], relax=True, cv=3)
    actual = get_coefficients(cv.by_blend[case["gamma"]].path)
    assert_allclose(actual, case["coefficients"], atol=1e-5)


SCIKIT_LEARN_OPTIONS = frozendict(tol=1e-12, max_iter=100_000)
# The target, and then one row of the page's table.
SCIKIT_LEARN_CONVERSIONS = [
    ("gaussian", linear_model.Lasso(ALPHA), riata.Lasso(ALPHA), {"alphas": [ALPHA]}),
    (
        "gaussian",
        linear_model.ElasticNet(ALPHA, l1_ratio=L1_RATIO),
        riata.ElasticNet(ALPHA, l1_ratio=L1_RATIO),
        {"alphas": [ALPHA], "l1_ratio": L1_RATIO},
    ),
    (
        "gaussian",
        linear_model.Ridge(ALPHA),
        riata.Ridge(ALPHA),
        {"alphas": [ALPHA / ROW_COUNT], "l1_ratio": 0},
    ),
    (
        "binomial",
        linear_model.LogisticRegression(alpha=ALPHA, solver="newton-cholesky"),
        riata.LogisticRegression(ALPHA),
        {"alphas": [ALPHA / ROW_COUNT], "l1_ratio": 0},
    ),
    pytest.param(
        "binomial",
        linear_model.LogisticRegression(C=0.5, l1_ratio=L1_RATIO, solver="saga", random_state=0),
        riata.LogisticRegression(1 / 0.5, l1_ratio=L1_RATIO),
        {"alphas": [1 / (0.5 * ROW_COUNT)], "l1_ratio": L1_RATIO},
        marks=pytest.mark.filterwarnings("ignore::FutureWarning"),  # C is deprecated
    ),
    (
        "poisson",
        linear_model.PoissonRegressor(alpha=ALPHA, solver="newton-cholesky"),
        riata.GLM(ALPHA, family="poisson", l1_ratio=0),
        {"alphas": [ALPHA], "l1_ratio": 0},
    ),
    (
        "mgaussian",
        linear_model.MultiTaskLasso(ALPHA),
        riata.Lasso(ALPHA, joint=True),
        {"alphas": [ALPHA], "joint": True},
    ),
]


@pytest.mark.parametrize(("target", "peer", "estimator", "options"), SCIKIT_LEARN_CONVERSIONS)
def test_coefficients_equal_those_of_scikit_learn(target, peer, estimator, options):
    y = TARGETS[target]
    expected = peer.set_params(**SCIKIT_LEARN_OPTIONS).fit(X, y).coef_
    assert_allclose(estimator.set_params(standardize=False).fit(X, y).coef_, expected, atol=1e-6)
    family = "gaussian" if target == "mgaussian" else target
    path = riata.path(X, y, family, standardize=False, **options)
    assert_allclose(path.coef[0], expected.squeeze(), atol=1e-6)


def test_textbook_ridge_objectives_have_zero_gradient():
    y = TARGETS["gaussian"]
    model = riata.Ridge(ALPHA, standardize=False).fit(X, y)
    assert_allclose(2 * X.T @ (model.predict(X) - y) + 2 * ALPHA * model.coef_, 0, atol=1e-7)
    y = TARGETS["binomial"]
    model = riata.LogisticRegression(ALPHA, standardize=False).fit(X, y)
    loss_gradient = X.T @ (model.predict_proba(X)[:, 1] - y) / ROW_COUNT
    assert_allclose(loss_gradient + ALPHA / ROW_COUNT * model.coef_[0], 0, atol=1e-7)
