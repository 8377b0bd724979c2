"""Quick seeded problems whose numerical results `benchmarks.regression` compares.

Only the public API is used, so the problems run on any revision of Riata.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit
lazy import dask.array as da
lazy import dask.dataframe as dd
lazy import polars as pl

import riata

type Outputs = dict[str, object]
type NamedProblem = tuple[str, Callable[[], Outputs]]

MATRIX_SHAPES = {
    "tall": (600, 12),
    "square": (90, 70),
    "wide": (50, 300),
    "sparse": (300, 400),
    "frame": (400, 4),
    "many-levels": (3000, 3),
}
FAMILIES = {
    "gaussian": "gaussian",
    "multi-target": "gaussian",
    "binomial": "binomial",
    "multinomial": "multinomial",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": "tweedie:1.4",
    "negative-binomial": "negative-binomial:2",
    "huber": "huber:0.8",
    "cox": "cox",
}
L1_RATIOS = {"ridge": 0.0, "lasso": 1.0, "elastic-net": 0.5}
PATH_ATTRIBUTES = "alphas coef intercept n_nonzero deviance_explained feature_names"
CV_PATH_ATTRIBUTES = "fold_scores standard_error alpha alpha_min alpha_1se l1_ratio blend"
DIAGNOSTIC_ATTRIBUTES = {
    "diagnose": (
        "verdict metric train_error held_out_error null_error tuned_error flexible_error sizes "
        "train_curve held_out_curve"
    ),
    "bias_variance": "alphas variance bias_squared noise total alpha best_alpha metric",
    "stability": "feature_names frequency selected stable rivals alpha l1_ratio",
    "compare": "metric fold_scores alphas n_nonzero null_score best tied choice",
    "collinearity": "feature_names clusters constant drop vif correlation",
}


class Sample(NamedTuple):
    X: object
    y: np.ndarray
    linear_predictor: np.ndarray


@cache
def create_features(matrix_type: str) -> tuple[object, np.ndarray]:
    """Return X and a true linear predictor with unit variance."""
    rng = np.random.default_rng(0)
    row_count, column_count = MATRIX_SHAPES[matrix_type]
    values = rng.standard_normal((row_count, column_count))
    values[:, 1] += 0.8 * values[:, 0]
    if matrix_type == "sparse":
        density = np.where(np.arange(column_count) < 3, 0.5, 0.03)
        values *= rng.random(values.shape) < density
    signal = values[:, :3] @ [1.0, -0.7, 0.5]
    X = values * rng.uniform(0.5, 20, column_count)
    if matrix_type == "sparse":
        X = scipy.sparse.csr_array(X)
    elif matrix_type in ("frame", "many-levels"):
        level_count = 6 if matrix_type == "frame" else 400
        codes = (level_count * rng.random(row_count) ** 2).astype(int)
        signal = signal + 0.7 * rng.standard_normal(level_count)[codes]
        X = pd.DataFrame(X).add_prefix("x")
        X.loc[rng.random(row_count) < 0.1, "x1"] = np.nan
        X["shop"] = [f"shop {code}" for code in codes]
        X["color"] = rng.choice(["red", "green", None], row_count)
        X["is_member"] = rng.random(row_count) < 0.4
        if matrix_type == "frame":
            X["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(
                rng.integers(0, 900, row_count), "D"
            )
    else:
        X += rng.uniform(-5, 5, column_count)
    return X, (signal - signal.mean()) / signal.std()


@cache
def create_sample(matrix_type: str, target_type: str) -> Sample:
    """Return features and a target drawn from the family that `target_type` names."""
    X, signal = create_features(matrix_type)
    rng = np.random.default_rng(1)
    row_count = len(signal)
    noisy = signal + rng.standard_normal(row_count)
    mean = np.exp(signal / 2)
    match target_type:
        case "gaussian" | "huber":
            y = 3 * noisy + 10
        case "multi-target":
            y = noisy[:, None] * [1.0, -2.0, 0.5] + rng.standard_normal((row_count, 3))
        case "binomial":
            y = np.where(noisy > 0.3, "yes", "no")
        case "multinomial":
            y = np.digitize(noisy, [-0.6, 0.6])
        case "poisson" | "negative-binomial":
            y = rng.poisson(2 * mean)
        case "gamma":
            y = rng.gamma(3, mean)
        case "tweedie":
            y = rng.poisson(mean) * rng.gamma(2, 1, row_count)
        case "cox":
            times = np.ceil(20 * rng.exponential(1 / mean))
            y = np.column_stack([times, rng.random(row_count) < 0.7])
    return Sample(X, y, signal)


def resolve_options(options: dict, sample: Sample) -> dict:
    """Replace each option that is a generator of per-row or per-column values by its values."""
    return {
        name: value(sample.X.shape) if name in OPTION_GENERATORS and callable(value) else value
        for name, value in options.items()
    }


OPTION_GENERATORS = {
    "sample_weight": lambda shape: np.random.default_rng(2).integers(0, 4, shape[0]) / 1.5,
    "offset": lambda shape: np.random.default_rng(3).normal(0, 0.3, shape[0]),
    "groups": lambda shape: np.arange(shape[0]) // 4,
    "strata": lambda shape: np.arange(shape[0]) % 2,
    "penalty_factor": lambda shape: np.append([0, np.inf], np.linspace(0.5, 2, shape[1] - 2)),
    "feature_groups": lambda shape: np.arange(shape[1]) // 3,
}


def select_generators(*names: str) -> dict:
    return {name: OPTION_GENERATORS[name] for name in names}


def get_attributes(result: object, names: str) -> Outputs:
    return {name: getattr(result, name) for name in names.split()}


def select_options(options: dict, *names: str) -> dict:
    return {name: options[name] for name in names if name in options}


def run_path(matrix_type: str, target_type: str, **options: object) -> Outputs:
    sample = create_sample(matrix_type, target_type)
    options = {"alphas": 8} | resolve_options(options, sample)
    path = riata.path(sample.X, sample.y, FAMILIES[target_type], **options)
    predictions = path.predict(sample.X, **select_options(options, "offset", "strata"))
    return get_attributes(path, PATH_ATTRIBUTES) | {"predictions": predictions[:40]}


def run_cv_path(matrix_type: str, target_type: str, **options: object) -> Outputs:
    sample = create_sample(matrix_type, target_type)
    options = {"alphas": 8, "cv": 3} | resolve_options(options, sample)
    cv_path = riata.cv_path(sample.X, sample.y, FAMILIES[target_type], **options)
    outputs = get_attributes(cv_path.path, PATH_ATTRIBUTES)
    return outputs | get_attributes(cv_path, CV_PATH_ATTRIBUTES)


def create_estimator(target_type: str, *, is_cv: bool = False, **parameters: object) -> object:
    """Return the estimator for `target_type`, or the one that the parameter `class_name` names."""
    match target_type:
        case "gaussian" | "multi-target":
            class_name = "ElasticNet"
        case "binomial" | "multinomial":
            class_name = "LogisticRegression"
        case "cox":
            class_name = "CoxRegression"
        case _:
            class_name = "GLM"
            parameters["family"] = FAMILIES[target_type]
    class_name = parameters.pop("class_name", class_name)
    if is_cv:
        return getattr(riata, f"{class_name}CV")(**{"alphas": 8, "cv": 3} | parameters)
    default_alpha = 3.0 if class_name in ("LogisticRegression", "Ridge") else 0.05
    return getattr(riata, class_name)(**{"alpha": default_alpha} | parameters)


def split_row_options(options: dict) -> tuple[dict, dict]:
    """Return the per-row arguments of `fit`, and the remaining constructor parameters."""
    row_options = select_options(options, "sample_weight", "offset", "groups", "strata")
    return row_options, {name: options[name] for name in options if name not in row_options}


def run_estimator(
    matrix_type: str, target_type: str, convert: Callable | None = None, **options: object
) -> Outputs:
    """Fit, predict, score, and predict again from the model file."""
    sample = create_sample(matrix_type, target_type)
    row_options, parameters = split_row_options(resolve_options(options, sample))
    X = convert(sample.X) if convert else sample.X
    model = create_estimator(target_type, **parameters).fit(X, sample.y, **row_options)
    prediction_options = select_options(row_options, "offset", "strata")
    outputs = get_attributes(model, "coef_ intercept_ alpha_ l1_ratio_ feature_names_")
    outputs["predictions"] = np.asarray(model.predict(X, **prediction_options))
    outputs["score"] = model.score(X, sample.y, **prediction_options)
    if hasattr(model, "predict_proba"):
        outputs["probabilities"] = np.asarray(model.predict_proba(X, **prediction_options))
    if hasattr(model, "predict_survival"):
        outputs["survival"] = model.predict_survival(X, times=[5, 20], **prediction_options)
    if hasattr(model, "cv_path_"):
        outputs |= get_attributes(model.cv_path_, f"alphas {CV_PATH_ATTRIBUTES}")
    if "solver" in parameters:
        outputs["loss_history_"] = model.loss_history_
    with tempfile.TemporaryDirectory() as directory:
        model.save(Path(directory) / "model.json")
        loaded = riata.load(Path(directory) / "model.json")
    outputs["predictions after load"] = loaded.predict(sample.X, **prediction_options)
    return outputs


def convert_to_dask(X: object) -> object:
    if isinstance(X, pd.DataFrame):
        return dd.from_pandas(X, npartitions=3)
    return da.from_array(X, chunks=(250, -1))


def convert_to_polars(X: pd.DataFrame) -> object:
    return pl.from_pandas(X)


def run_objective(target_type: str) -> Outputs:
    X, y, _ = create_sample("tall", target_type)
    family = FAMILIES[target_type]
    path = riata.path(X, y, family, alphas=3)
    parts = riata.objective(X, y, path.coef[1], path.intercept[1], family, alpha=0.1, l1_ratio=0.5)
    return {f"part {index}": part for index, part in enumerate(parts)}


def run_model_diagnostic(
    function_name: str, matrix_type: str, target_type: str, arguments: dict, **options: object
) -> Outputs:
    sample = create_sample(matrix_type, target_type)
    row_options, parameters = split_row_options(resolve_options(options, sample))
    is_fitted = parameters.pop("is_fitted", False)
    model = create_estimator(target_type, **parameters)
    if is_fitted:
        model.fit(sample.X, sample.y, **row_options)
    if "truth" in arguments:
        arguments = arguments | {"truth": arguments["truth"](sample.linear_predictor)}
    result = getattr(riata, function_name)(model, sample.X, sample.y, **arguments, **row_options)
    return get_attributes(result, DIAGNOSTIC_ATTRIBUTES[function_name])


def run_nonlinear_diagnosis(matrix_type: str, target_type: str) -> Outputs:
    """Diagnose a target that needs the flexible model."""
    X, _, signal = create_sample(matrix_type, target_type)
    y = signal**2 + signal + 0.2 * np.random.default_rng(4).standard_normal(len(signal))
    if target_type == "binomial":
        y = y > np.median(y)
    elif target_type == "multinomial":
        y = np.digitize(y, np.quantile(y, [0.3, 0.7]))
    result = riata.diagnose(create_estimator(target_type, l1_ratio=1.0), X, y, cv=3)
    return get_attributes(result, DIAGNOSTIC_ATTRIBUTES["diagnose"])


def run_compare(matrix_type: str, target_type: str, **options: object) -> Outputs:
    sample = create_sample(matrix_type, target_type)
    options = {"cv": 3, "inner_cv": 3, "alphas": 6} | resolve_options(options, sample)
    is_inferred = target_type in ("gaussian", "multi-target", "binomial")
    family = None if is_inferred else FAMILIES[target_type]
    result = riata.compare(sample.X, sample.y, family, **options)
    return get_attributes(result, DIAGNOSTIC_ATTRIBUTES["compare"])


def run_collinearity(matrix_type: str, **options: object) -> Outputs:
    sample = create_sample(matrix_type, "gaussian")
    result = riata.collinearity(sample.X, threshold=0.45, **resolve_options(options, sample))
    return get_attributes(result, DIAGNOSTIC_ATTRIBUTES["collinearity"])


def iterate_family_problems() -> Iterator[NamedProblem]:
    """Yield each family with each matrix type and penalty."""
    for target in FAMILIES:
        for matrix in ("tall", "wide", "sparse", "frame"):
            for penalty, l1_ratio in L1_RATIOS.items():
                name = f"{target}/{matrix}/{penalty}"
                yield f"path/{name}", partial(run_path, matrix, target, l1_ratio=l1_ratio)
                if penalty != "elastic-net" or target in ("gaussian", "binomial"):
                    yield f"cv/{name}", partial(run_cv_path, matrix, target, l1_ratio=l1_ratio)
            yield f"estimator/{target}/{matrix}", partial(run_estimator, matrix, target)
        yield f"estimator/{target}/frame/cv", partial(run_estimator, "frame", target, is_cv=True)
        yield f"objective/{target}", partial(run_objective, target)
    for target in ("gaussian", "binomial", "poisson"):
        for matrix in ("square", "many-levels"):
            for penalty in ("ridge", "lasso"):
                problem = partial(run_cv_path, matrix, target, l1_ratio=L1_RATIOS[penalty])
                yield f"cv/{target}/{matrix}/{penalty}", problem


def iterate_option_problems() -> Iterator[NamedProblem]:
    """Yield a cross-validated path for each option, on the inputs that take different solvers."""
    common_options = {
        "weights": select_generators("sample_weight"),
        "weights-ridge": select_generators("sample_weight") | {"l1_ratio": 0},
        "offset": select_generators("offset"),
        "row-groups": select_generators("groups"),
        "penalty-factor": select_generators("penalty_factor"),
        "penalty-factor-ridge": select_generators("penalty_factor") | {"l1_ratio": 0},
        "feature-groups": select_generators("feature_groups"),
        "bounds": {"bounds": {0: (None, 0.01), 1: (0.001, 1)}},
        "positive": {"positive": True, "l1_ratio": 0.5},
        "adaptive": {"reweight": "adaptive"},
        "mcp": {"reweight": "mcp", "l1_ratio": 0.9},
        "scad": {"reweight": ("scad", 3.2), "l1_ratio": 0.9},
        "relax": {"relax": True},
        "1se": {"select": "1se", "l1_ratio": [0.2, 1]},
        "aic": {"select": "aic", "l1_ratio": 0.5},
        "bic": {"select": "bic"},
        "ebic": {"select": "ebic"},
        "no-intercept": {"fit_intercept": False},
        "unstandardized": {"standardize": False},
        "explicit-alphas": {"alphas": [0.02, np.inf, 0.3, 0.1]},
    }
    inputs = [
        ("gaussian", "tall"),
        ("gaussian", "wide"),
        ("gaussian", "sparse"),
        ("binomial", "tall"),
        ("poisson", "wide"),
    ]
    for target, matrix in inputs:
        for option_name, options in common_options.items():
            problem = partial(run_cv_path, matrix, target, **options)
            yield f"option/{target}/{matrix}/{option_name}", problem

    ridge_leave_one_out = {"cv": "loo", "l1_ratio": 0, "standardize": False}
    specific_options = [
        ("gaussian/frame/degree", {"degree": 2}),
        ("gaussian/tall/degree", {"degree": 2, "l1_ratio": 0.5}),
        ("binomial/frame/degree", {"degree": 2}),
        ("gaussian/frame/column-groups", {"feature_groups": "columns"}),
        ("gaussian/frame/named", {"penalty_factor": {"shop": 0}, "bounds": {"x0": (0, 0.1)}}),
        ("gaussian/frame/weights", select_generators("sample_weight", "offset")),
        ("gaussian/frame/bic", {"select": "bic"}),
        ("gaussian/frame/adaptive", {"reweight": "adaptive"}),
        ("gaussian/frame/relax", {"relax": True}),
        ("gaussian/tall/loo-ridge", ridge_leave_one_out),
        ("gaussian/wide/loo-ridge", ridge_leave_one_out),
        ("multi-target/square/loo-ridge", ridge_leave_one_out),
        ("gaussian/wide/loo-lasso", {"cv": "loo", "alphas": 4}),
        ("gaussian/tall/time-series", {"cv": TimeSeriesSplit(3)}),
        ("gaussian/frame/shuffle-split", {"cv": ShuffleSplit(3, random_state=0)}),
        ("binomial/tall/k-fold", {"cv": KFold(4)}),
        ("gaussian/tall/r2", {"scoring": "r2"}),
        ("gaussian/frame/absolute-error", {"scoring": "neg_mean_absolute_error"}),
        ("binomial/tall/auc", {"scoring": "roc_auc"} | select_generators("sample_weight")),
        ("binomial/frame/accuracy", {"scoring": "accuracy"}),
        ("multinomial/tall/log-loss", {"scoring": "neg_log_loss"}),
        ("cox/tall/concordance", {"scoring": "concordance"}),
        ("binomial/tall/balanced", {"class_weight": "balanced"}),
        ("binomial/frame/class-weight", {"class_weight": {"yes": 3, "no": 1}}),
        ("multinomial/wide/balanced", {"class_weight": "balanced"}),
        ("multinomial/tall/joint", {"joint": True}),
        ("multinomial/tall/relax", {"relax": True}),
        ("multinomial/tall/bic", {"select": "bic"}),
        ("multi-target/tall/joint", {"joint": True, "l1_ratio": 0.5}),
        ("multi-target/wide/joint", {"joint": True}),
        ("cox/tall/strata", select_generators("strata", "sample_weight", "offset")),
        ("cox/wide/breslow", {"ties": "breslow"}),
        ("cox/tall/bic", {"select": "bic"}),
        ("gamma/tall/aic", {"select": "aic"}),
    ]
    for name, options in specific_options:
        target, matrix, _ = name.split("/")
        yield f"option/{name}", partial(run_cv_path, matrix, target, **options)


def iterate_estimator_problems() -> Iterator[NamedProblem]:
    """Yield boundary penalties, first-order solvers, input formats and Dask collections."""
    problems = [
        ("gaussian/tall/gd", {"solver": "gd"}),
        ("gaussian/tall/normal", {"solver": "normal", "class_name": "Ridge"}),
        ("gaussian/wide/normal", {"solver": "normal", "class_name": "Ridge", "alpha": 0}),
        ("gaussian/frame/lbfgs", {"solver": "lbfgs", "class_name": "Ridge"}),
        ("binomial/tall/gd", {"solver": "gd", "l1_ratio": 0.5}),
        ("binomial/tall/lbfgs", {"solver": "lbfgs"}),
        ("gaussian/tall/float32", {"convert": partial(np.asarray, dtype=np.float32)}),
        ("binomial/wide/float32", {"convert": partial(np.asarray, dtype=np.float32)}),
        ("gaussian/wide/fortran", {"convert": np.asfortranarray}),
        ("gaussian/sparse/csc", {"convert": scipy.sparse.csc_matrix}),
        ("gaussian/frame/polars", {"convert": convert_to_polars}),
        ("poisson/frame/offset", select_generators("offset", "sample_weight")),
        ("cox/frame/strata", select_generators("strata")),
    ]
    for matrix in MATRIX_SHAPES:
        problems.append((f"gaussian/{matrix}/Ridge", {"class_name": "Ridge"}))
        problems.append((f"gaussian/{matrix}/RidgeCV", {"class_name": "Ridge", "is_cv": True}))
        problems.append((f"gaussian/{matrix}/Lasso", {"class_name": "Lasso"}))
        problems.append((f"gaussian/{matrix}/alpha-0", {"alpha": 0}))
    for target in ("binomial", "multinomial", "poisson", "cox", "multi-target"):
        problems.append((f"{target}/tall/alpha-0", {"alpha": 0}))
    for target in ("gaussian", "binomial", "multinomial", "poisson", "cox"):
        problems.append((f"{target}/tall/alpha-inf", {"alpha": np.inf}))
    for name, options in problems:
        target, matrix, _ = name.split("/")
        yield f"estimator/{name}", partial(run_estimator, matrix, target, **options)

    dask_problems = [
        ("gaussian/tall/fixed", {}),
        ("gaussian/tall/alpha-0", {"alpha": 0}),
        ("gaussian/tall/cv", {"is_cv": True, "l1_ratio": [0, 1]}),
        ("gaussian/tall/weights", {"is_cv": True} | select_generators("sample_weight", "offset")),
        ("gaussian/tall/bic", {"is_cv": True, "select": "bic"}),
        ("gaussian/tall/scorer", {"is_cv": True, "scoring": "neg_mean_absolute_error"}),
        ("gaussian/frame/cv", {"is_cv": True}),
        ("gaussian/frame/degree", {"is_cv": True, "degree": 2}),
        ("multi-target/tall/cv", {"is_cv": True}),
        ("binomial/tall/fixed", {}),
        ("binomial/tall/relax", {"is_cv": True, "l1_ratio": 1, "relax": True}),
        ("binomial/frame/cv", {"is_cv": True, "class_weight": "balanced"}),
        ("multinomial/tall/fixed", {}),
        ("poisson/tall/cv", {"is_cv": True} | select_generators("groups")),
    ]
    for name, options in dask_problems:
        target, matrix, _ = name.split("/")
        yield f"dask/{name}", partial(run_estimator, matrix, target, convert_to_dask, **options)


def iterate_diagnostic_problems() -> Iterator[NamedProblem]:
    row_options = select_generators("sample_weight", "offset", "groups")
    models = [
        ("gaussian/tall/fixed", {}),
        ("gaussian/wide/ridge", {"class_name": "Ridge"}),
        ("gaussian/sparse/fixed", {}),
        ("gaussian/frame/cv", {"is_cv": True}),
        ("gaussian/frame/fitted", {"is_cv": True, "is_fitted": True, "relax": True}),
        ("gaussian/tall/row-options", row_options),
        ("gaussian/tall/bic", {"is_cv": True, "select": "bic"}),
        ("gaussian/tall/splitter", {"is_cv": True, "cv": KFold(3), "alphas": [0.3, 0.03]}),
        ("multi-target/tall/fixed", {}),
        ("binomial/frame/balanced", {"l1_ratio": 1, "class_weight": "balanced"} | row_options),
        ("binomial/tall/scorer", {"is_cv": True, "scoring": "roc_auc", "l1_ratio": 1}),
        ("multinomial/tall/fixed", {"l1_ratio": 0.5}),
        ("poisson/tall/offset", select_generators("offset")),
        ("cox/tall/strata", select_generators("strata")),
    ]
    arguments_by_function = {
        "diagnose": {"cv": 3},
        "stability": {"n_resamples": 8},
        "bias_variance": {"n_resamples": 8, "alphas": 4},
    }
    for function_name, arguments in arguments_by_function.items():
        for name, options in models:
            target, matrix, _ = name.split("/")
            if (function_name, target) != ("bias_variance", "cox"):
                problem = partial(
                    run_model_diagnostic, function_name, matrix, target, arguments, **options
                )
                yield f"{function_name}/{name}", problem
    true_means = {
        "gaussian": lambda signal: 3 * signal + 10,
        "binomial": lambda signal: 1 / (1 + np.exp(-signal)),
    }
    for target, truth in true_means.items():
        arguments = {"n_resamples": 12, "alphas": 4, "truth": truth}
        problem = partial(run_model_diagnostic, "bias_variance", "tall", target, arguments)
        yield f"bias_variance/{target}/tall/truth", problem
    for target, matrix in [
        ("gaussian", "frame"),
        ("gaussian", "wide"),
        ("gaussian", "sparse"),
        ("binomial", "tall"),
        ("multinomial", "tall"),
    ]:
        problem = partial(run_nonlinear_diagnosis, matrix, target)
        yield f"diagnose/{target}/{matrix}/nonlinear", problem

    comparisons = [
        ("gaussian/tall/default", {}),
        ("gaussian/wide/l1-ratios", {"l1_ratio": [0.2, 0.8]}),
        ("gaussian/frame/degree", {"degree": 2}),
        ("gaussian/tall/row-options", row_options),
        ("multi-target/tall/default", {}),
        ("binomial/frame/default", {}),
        ("binomial/wide/separable", {}),
        ("multinomial/tall/default", {}),
        ("poisson/tall/offset", select_generators("offset")),
        ("cox/tall/strata", select_generators("strata")),
    ]
    for name, options in comparisons:
        target, matrix, _ = name.split("/")
        yield f"compare/{name}", partial(run_compare, matrix, target, **options)
    for matrix in ("tall", "square", "wide", "sparse", "frame"):
        yield f"collinearity/{matrix}", partial(run_collinearity, matrix)
    options = {"degree": 2} | select_generators("sample_weight")
    yield "collinearity/frame/degree", partial(run_collinearity, "frame", **options)


def collect_problems() -> dict[str, Callable[[], Outputs]]:
    """Return a function that computes the outputs of each problem, by problem name."""
    return {
        name: problem
        for iterate in (
            iterate_family_problems,
            iterate_option_problems,
            iterate_estimator_problems,
            iterate_diagnostic_problems,
        )
        for name, problem in iterate()
    }
