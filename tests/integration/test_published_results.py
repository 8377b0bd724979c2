"""Results published in textbooks, glmnet's vignette, NIST's StRD and Andrew Ng's course."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, roc_auc_score

import riata
from tests.support.datasets import get_data_path, load_published_results

NIST_DATASETS = ["Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Pontius"]
NIST_DATASETS += [f"Wampler{number}" for number in range(1, 6)]


@pytest.mark.parametrize(("method", "alpha"), [("ls", 0.0), ("lasso", 0.2092)])
def test_elements_of_statistical_learning_table_3_3(method, alpha):
    expected = load_published_results("esl_table_3_3")[method]
    frame = pd.read_csv(get_data_path("tables/prostate.csv"))
    X = frame.iloc[:, :8]
    X = (X - X.mean()) / X.std()
    y = frame["lpsa"]
    is_train = frame["train"]
    model = riata.Lasso(alpha).fit(X[is_train], y[is_train])
    errors = (y[~is_train] - model.predict(X[~is_train])) ** 2
    actual = [model.intercept_, *model.coef_, errors.mean(), errors.sem()]
    assert_allclose(actual, expected["published"], atol=expected["tolerance"], rtol=0)


@pytest.fixture
def vignette():
    entries = load_published_results("glmnet_vignette")
    return {name: entry["published"] for name, entry in entries.items() if isinstance(entry, dict)}


def load_glmnet_example(name):
    values = pd.read_csv(get_data_path(f"published/glmnet_examples/{name}Example.csv")).to_numpy()
    return values[:, :-1], values[:, -1]


def test_glmnet_linear_example(vignette):
    X, y = load_glmnet_example("QuickStart")
    path = riata.path(X, y)
    assert_allclose(path.alphas[:6], vignette["gaussian_lambda_first6"], atol=5e-4)
    assert_allclose(
        100 * path.deviance_explained[:6], vignette["gaussian_pct_dev_first6"], atol=5e-3
    )

    # The vignette interpolates these predictions between the alphas of its grid.
    predictions = [np.interp(0.05, path.alphas[::-1], row[::-1]) for row in path.predict(X[:5])]
    assert_allclose(predictions, vignette["gaussian_predict"], atol=5e-5)

    path = riata.path(X, y, alphas=[0.5, 0.1])
    coef = np.column_stack([path.intercept, path.coef])
    assert_allclose(coef[0][coef[0] != 0], vignette["gaussian_coef_exact"], atol=5e-6)
    assert_allclose(coef[1, :8], vignette["gaussian_coef"], atol=5e-5)


def test_glmnet_weighted_elastic_net_example(vignette):
    X, y = load_glmnet_example("QuickStart")
    path = riata.path(X, y, l1_ratio=0.2, alphas=20, sample_weight=np.repeat([1, 2], 50))
    assert_allclose(path.alphas[:17], vignette["enet_lambda"], atol=5e-4)
    assert path.n_nonzero[:17].tolist() == vignette["enet_df"]
    assert_allclose(100 * path.deviance_explained[:17], vignette["enet_pct_dev"], atol=6e-3)


def test_glmnet_binomial_example(vignette):
    X, y = load_glmnet_example("Binomial")
    probabilities = riata.path(X[:70], y[:70], "binomial", alphas=5).predict(X[70:]).T
    clipped = probabilities.clip(1e-5, 1 - 1e-5)  # as in glmnet
    deviances = [2 * log_loss(y[70:], row) for row in clipped]
    # The vignette's fits stop early. The literals are from glmnet 5.0 with thresh=1e-18.
    assert_allclose(deviances, vignette["binomial_test_deviance"], rtol=1e-2)
    converged_deviances = [1.38773484, 0.86124702, 1.79788219, 3.01464547, 3.71546437]
    assert_allclose(deviances, converged_deviances, rtol=1e-6)
    auc_scores = [roc_auc_score(y[70:], row) for row in probabilities]
    assert_allclose(auc_scores, [*vignette["binomial_test_auc"][:4], 0.8080357], atol=1e-7)


def test_glmnet_poisson_example(vignette):
    X, y = load_glmnet_example("Poisson")
    path = riata.path(X, y, "poisson", alphas=[1.0])
    # The vignette stops early, and interpolates between the alphas of its grid.
    assert_allclose([*path.intercept, *path.coef[0, :4]], vignette["poisson_coef"], atol=1.5e-3)
    assert_allclose(path.predict(X[:5])[:, 0], vignette["poisson_predict"], rtol=5e-3)


def test_glmnet_cox_example(vignette):
    columns, event = load_glmnet_example("Cox")
    y = np.column_stack([columns[:, -1], event])
    path = riata.path(columns[:, :-1], y, "cox", alphas=[0.05], ties="breslow")
    assert_allclose(path.coef[0, :8], vignette["cox_coef"], atol=1.2e-4)


@pytest.mark.parametrize("name", NIST_DATASETS)
@pytest.mark.parametrize("estimator_class", [riata.Lasso, riata.Ridge])
def test_nist_least_squares(name, estimator_class):
    dataset = load_published_results("nist_strd")["datasets"][name]
    X = np.array(dataset["x"])
    if dataset["powers_of_x"]:
        X = X ** np.array([power for power in dataset["powers_of_x"] if power])
    model = estimator_class(0, fit_intercept=dataset["intercept"]).fit(X, dataset["y"])
    coef = np.append(model.intercept_, model.coef_) if dataset["intercept"] else model.coef_
    relative_error = np.abs(coef / dataset["coef"] - 1).max()
    assert relative_error <= 10 ** -(dataset["check_digits"]["lstsq"] - 1)


def assert_matches_course(name, value):
    entry = load_published_results("ng_course")[name]
    assert_allclose(value, entry["published"], rtol=0, atol=entry["tolerance"])


def test_course_microchip_exercise():
    values = pd.read_csv(get_data_path("tables/ng_ex2data2_microchips.csv")).to_numpy()
    x1, x2, y = values.T
    X = np.column_stack(
        [
            x1 ** (degree - power) * x2**power
            for degree in range(1, 7)
            for power in range(degree + 1)
        ]
    )
    for name, theta, strength in (("zeros", 0, 1), ("ones", 1, 10)):
        options = {"family": "binomial", "alpha": strength / len(y), "l1_ratio": 0}
        value, gradient = riata.objective(X, y, np.full(27, theta), theta, **options)
        assert_matches_course(f"ex2_cost_{name}", value)
        assert_matches_course(f"ex2_grad_{name}", gradient[:5])
    for solver in ("auto", "gd", "lbfgs"):
        model = riata.LogisticRegression(1, degree=6, standardize=False, solver=solver)
        accuracy = model.fit(values[:, :2], y).score(values[:, :2], y)
        assert_matches_course("ex2_train_accuracy_pct", 100 * accuracy)


@pytest.mark.parametrize("solver", ["auto", "normal", "lbfgs"])
def test_course_water_level_exercise(solver):
    frame = pd.read_csv(get_data_path("tables/ng_ex5data1_water.csv"))
    x, y = frame.drop(columns="split").to_numpy().T
    train, validation, test = (frame["split"] == name for name in ("train", "validation", "test"))
    value, gradient = riata.objective(x[train, None], y[train], [1], 1, alpha=1 / 12, l1_ratio=0)
    assert_matches_course("ex5_cost", value)
    assert_matches_course("ex5_grad", gradient)
    X = x[:, None] ** np.arange(1, 9)
    X = (X - X[train].mean(axis=0)) / X[train].std(axis=0, ddof=1)

    def compute_error(alpha, rows):
        model = riata.Ridge(alpha, standardize=False, solver=solver if alpha > 0 else "normal")
        return np.mean((model.fit(X[train], y[train]).predict(X[rows]) - y[rows]) ** 2) / 2

    assert_matches_course("ex5_test_error", compute_error(3, test))
    alphas = [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]
    best_alpha = min(alphas, key=lambda alpha: compute_error(alpha, validation))
    assert_matches_course("ex5_best_lambda", best_alpha)
