"""The path problems, in the standardized form that every solver receives."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse

import riata
from benchmarks.datasets import RAW_DATASETS, load_ames, load_archive, load_matrix, simulate_matrix
from tests.support.reference import Objective

ALPHA_COUNT = 100
FOLD_COUNT = 10
MAX_SUBOPTIMALITY = 1e-6  # a peer's accuracy is matched at or below this


def load_mnist_pair():
    X, y = load_matrix("mnist5k")
    is_kept = np.isin(y, (4, 9))
    return X[is_kept], (y[is_kept] == 9).astype(float)


def load_car_claims():
    X, y = load_matrix("car_claims")
    return X, y, {"offset": np.log(load_archive("car_claims")["exposure"])}


def load_grouped_ames():
    """Return ames one-hot encoded, with the levels of each category as one feature group."""
    frame, y = load_ames()
    blocks = [
        column.to_frame() if column.dtype.kind in "if" else pd.get_dummies(column)
        for _, column in frame.items()
    ]
    groups = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    return pd.concat(blocks, axis=1).to_numpy(float), y, {"feature_groups": groups}


def add_feature_groups(load, group_size):
    X, y = load()
    return X, y, {"feature_groups": np.arange(X.shape[1]) // group_size}


def simulate_counts(load):
    X, y = load()
    mean = np.exp((y - y.mean()) / y.std() / 2)
    return X, np.random.default_rng(0).poisson(mean).astype(float)


def binarize_target(load):
    X, y = load()
    return X, (y > np.median(y)).astype(float)


def simulate_survival(load):
    X, y = load()
    rng = np.random.default_rng(0)
    return X, np.column_stack([rng.exponential(np.exp(-y / y.std())), rng.random(len(y)) < 0.7])


def simulate_five_targets(row_count, column_count):
    X, y = simulate_matrix(row_count, column_count)
    rng = np.random.default_rng(1)
    signal = y[:, None] + X[:, :20] @ rng.standard_normal((20, 5)) / 3
    return X, signal + rng.standard_normal((row_count, 5))


@dataclass(frozen=True)
class ProblemSpec:
    load: Callable  # returns X, y and optionally the fit options that depend on them
    family: str = "gaussian"
    l1_ratio: float = 1.0
    options: dict = field(default_factory=dict)
    alpha_fraction: float | None = None  # of the largest alpha, for a single fit


def bind_matrix(name):
    return partial(load_matrix, name)


def bind_simulation(row_count, column_count, **options):
    return partial(simulate_matrix, row_count, column_count, **options)


PATH_SPECS = {
    "riboflavin, lasso": ProblemSpec(bind_matrix("riboflavin")),
    "riboflavin, elastic net": ProblemSpec(bind_matrix("riboflavin"), l1_ratio=0.5),
    "meats, lasso": ProblemSpec(bind_matrix("meats")),
    "flights, lasso": ProblemSpec(bind_matrix("flights")),
    "flights, ridge": ProblemSpec(bind_matrix("flights"), l1_ratio=0.0),
    "random tall, lasso": ProblemSpec(bind_simulation(50_000, 200)),
    "random tall, ridge": ProblemSpec(bind_simulation(50_000, 200), l1_ratio=0.0),
    "random square, lasso": ProblemSpec(bind_simulation(2000, 1000)),
    "random wide, lasso": ProblemSpec(bind_simulation(1000, 20_000)),
    "random wide, elastic net": ProblemSpec(bind_simulation(1000, 20_000), l1_ratio=0.5),
    "random wide, logistic": ProblemSpec(bind_simulation(1000, 20_000, binary=True), "binomial"),
    "correlated wide, lasso": ProblemSpec(bind_simulation(300, 5000, correlation=0.9)),
    "golub, logistic": ProblemSpec(bind_matrix("golub"), "binomial"),
    "singh, logistic": ProblemSpec(bind_matrix("singh"), "binomial"),
    "caravan, logistic": ProblemSpec(bind_matrix("caravan"), "binomial"),
    "mnist 4 or 9, logistic": ProblemSpec(load_mnist_pair, "binomial"),
    "random tall, logistic": ProblemSpec(bind_simulation(50_000, 100, binary=True), "binomial"),
    "sms_spam, logistic": ProblemSpec(bind_matrix("sms_spam"), "binomial"),
    "imdb5k, logistic": ProblemSpec(bind_matrix("imdb5k"), "binomial"),
    "imdb5k, lasso": ProblemSpec(bind_matrix("imdb5k")),
}
load_bikeshare = bind_matrix("bikeshare")
simulate_wide = bind_simulation(300, 5000, correlation=0.5)
FAMILY_SPECS = {
    "khan, 4 classes": ProblemSpec(bind_matrix("khan"), "multinomial"),
    "mnist5k, 10 classes": ProblemSpec(bind_matrix("mnist5k"), "multinomial"),
    "bikeshare, Poisson": ProblemSpec(load_bikeshare, "poisson"),
    "car_claims, Poisson": ProblemSpec(load_car_claims, "poisson"),
    "sms_spam as counts, Poisson": ProblemSpec(
        partial(simulate_counts, bind_matrix("sms_spam")), "poisson"
    ),
    "bikeshare, gamma": ProblemSpec(load_bikeshare, "gamma"),
    "bikeshare, Tweedie": ProblemSpec(load_bikeshare, "tweedie:1.5"),
    "bikeshare, negative binomial": ProblemSpec(load_bikeshare, "negative-binomial:2"),
    "bikeshare, Huber": ProblemSpec(load_bikeshare, "huber:0.5"),
    "flchain, Cox": ProblemSpec(bind_matrix("flchain"), "cox"),
    "breast_gse7390, Cox": ProblemSpec(bind_matrix("breast_gse7390"), "cox"),
    "random wide, Cox": ProblemSpec(partial(simulate_survival, simulate_wide), "cox"),
    "ames, grouped categories": ProblemSpec(load_grouped_ames),
    "random wide, groups of 10": ProblemSpec(partial(add_feature_groups, simulate_wide, 10)),
    "random tall, 5 joint targets": ProblemSpec(
        partial(simulate_five_targets, 5000, 100), options={"joint": True}
    ),
    "random wide, 5 joint targets": ProblemSpec(
        partial(simulate_five_targets, 200, 2000), options={"joint": True}
    ),
    "khan, joint classes": ProblemSpec(bind_matrix("khan"), "multinomial", options={"joint": True}),
    "random wide, MCP": ProblemSpec(simulate_wide, options={"reweight": "mcp"}),
    "random wide, SCAD": ProblemSpec(simulate_wide, options={"reweight": "scad"}),
}


def create_single_fit_specs():
    specs = {}
    for name, small_fraction in [("wide", 0.01), ("tall", 1e-4), ("sparse", 0.02)]:
        load = RAW_DATASETS[name]
        for fraction in (0.1, small_fraction):
            specs[f"{name}, lasso, alpha {fraction:g}"] = ProblemSpec(load, alpha_fraction=fraction)
        specs[f"{name}, logistic, alpha 0.1"] = ProblemSpec(
            partial(binarize_target, load), "binomial", alpha_fraction=0.1
        )
    return specs


SPECS_BY_SUITE = {
    "paths": PATH_SPECS,
    "families": FAMILY_SPECS,
    "single-fits": create_single_fit_specs(),
}


class CumulativeCoxObjective(Objective):
    """Efron's loss from cumulative sums, for rows of equal weight. It computes no residuals."""

    def compute_loss(self, coef, intercept):
        order = np.lexsort((self.y[:, 1], -self.y[:, 0]))
        time, is_event = self.y[order].T
        eta = (self.X @ coef)[order]
        log_risk_sums = np.logaddexp.accumulate(np.append(-np.inf, eta))
        events = np.flatnonzero(is_event)
        tie_stop = np.searchsorted(-time, -time[events], "right")
        tie_start = events[np.searchsorted(-time[events], -time[events])]
        tie_fraction = (events - tie_start) / (tie_stop - tie_start)
        correction = tie_fraction * np.expm1(log_risk_sums[tie_start] - log_risk_sums[tie_stop])
        losses = log_risk_sums[tie_stop] + np.log1p(correction) - eta[events]
        return losses.sum() / len(time), None


def standardize_matrix(X):
    """Return dense X standardized in Fortran order, or sparse X scaled in CSC format."""
    if not scipy.sparse.issparse(X):
        X = X[:, X.std(axis=0) > 0]
        return np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0))
    X = scipy.sparse.csc_array(X)
    std = np.sqrt((X * X).mean(axis=0) - X.mean(axis=0) ** 2)
    X = scipy.sparse.csc_array(X / std)
    X.indices = X.indices.astype(np.int32)
    X.indptr = X.indptr.astype(np.int32)
    return X


class Problem:
    """Standardized X and y, with the alphas and the folds."""

    def __init__(self, suite, name):
        spec = SPECS_BY_SUITE[suite][name]
        X, y, *data_options = spec.load()
        self.suite = suite
        self.name = name
        self.family = spec.family
        self.l1_ratio = spec.l1_ratio
        self.options = dict(*data_options) | spec.options
        self.X = standardize_matrix(X)
        is_linear = self.family.startswith(("gaussian", "huber"))
        self.y = (y - y.mean(axis=0)) / y.std(axis=0) if is_linear else y
        row_count, column_count = self.X.shape
        self.is_sparse = scipy.sparse.issparse(X)
        self.is_tall = row_count >= column_count and not self.is_sparse

        # No alpha zeroes the ridge coefficients, so ridge takes the grid of l1_ratio=0.001.
        self.null_path = riata.path(
            self.X, self.y, self.family, l1_ratio=max(self.l1_ratio, 1e-3), alphas=1, **self.options
        )
        self.output_count = self.null_path.intercept.size
        max_alpha = self.null_path.alphas[0]
        if spec.alpha_fraction is None:
            self.alphas = max_alpha * np.geomspace(1, 1e-4 if self.is_tall else 1e-2, ALPHA_COUNT)
        else:
            self.alphas = np.array([max_alpha * spec.alpha_fraction])

        self.fold_indices = np.random.default_rng(1).permutation(row_count) % FOLD_COUNT
        self.folds = [
            (np.flatnonzero(self.fold_indices != fold), np.flatnonzero(self.fold_indices == fold))
            for fold in range(FOLD_COUNT)
        ]

    @property
    def nbytes(self):
        X = self.X
        return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if self.is_sparse else X.nbytes

    def fit_path(self, **options):
        """Fit the path through Riata's public API, with its defaults."""
        options |= {"l1_ratio": self.l1_ratio, "alphas": self.alphas} | self.options
        return riata.path(self.X, self.y, self.family, **options)

    def fit_cv_path(self, **options):
        options |= {"l1_ratio": self.l1_ratio, "alphas": self.alphas} | self.options
        return riata.cv_path(self.X, self.y, self.family, cv=self.folds, **options)

    def compute_objectives(self, coef, intercept):
        """Return the objective at each alpha, divided by that of the null model."""
        null_coef = self.null_path.coef[0]
        null_intercept = self.null_path.intercept[0]
        coef = coef.reshape(len(self.alphas), *null_coef.shape)
        intercept = intercept.reshape(len(self.alphas), *null_intercept.shape)
        if "reweight" in self.options:
            return self._compute_squared_kkt_violations(coef, intercept)

        options = dict(self.options)
        is_active = coef.reshape(-1, coef.shape[-1]).any(axis=0)
        if (groups := options.get("feature_groups")) is not None:
            is_active = np.isin(groups, groups[is_active])
            options["feature_groups"] = groups[is_active]
        objective_class = CumulativeCoxObjective if self.family == "cox" else Objective
        objective = objective_class(
            self.X[:, is_active], self.y, self.family, self.l1_ratio, **options
        )
        solutions = zip(self.alphas, coef[..., is_active], intercept, strict=True)
        values = np.array([objective.compute_value(*solution) for solution in solutions])
        null_value, *_ = riata.objective(
            self.X, self.y, null_coef, null_intercept, self.family, offset=options.get("offset")
        )
        return values / null_value

    def _compute_squared_kkt_violations(self, coef, intercept):
        """Return a stand-in for the objective of MCP and SCAD, whose local optima differ."""
        objective = Objective(self.X, self.y, self.family, self.l1_ratio, **self.options)
        solutions = zip(self.alphas, coef, intercept, strict=True)
        return np.array([objective.compute_kkt_violation(*solution) ** 2 for solution in solutions])

    def write_files(self, directory):
        """Write the problem as raw arrays, which R and every NumPy version can read."""
        penalty = "joint" if self.options.get("joint") else self.options.get("reweight", "plain")
        metadata = *self.X.shape, self.family, self.l1_ratio, int(self.is_sparse), penalty
        (directory / "metadata").write_text(" ".join(map(str, metadata)) + "\n")
        arrays = {"y": self.y, "alphas": self.alphas, "folds": self.fold_indices.astype(np.int32)}
        if self.is_sparse:
            arrays |= {"X": self.X.data, "indices": self.X.indices, "indptr": self.X.indptr}
        else:
            arrays["X"] = self.X.T
        for name in self.options.keys() & {"offset", "feature_groups"}:
            arrays[name] = self.options[name].astype(float)
        for name, array in arrays.items():
            array.tofile(directory / name)


def load_matching[T](
    names: Iterable[str], pattern: str, load: Callable[[str], T]
) -> Iterator[tuple[str, T]]:
    """Yield each name that matches `pattern` with `load(name)`, skipping absent data files."""
    for name in names:
        if re.search(pattern, name):
            try:
                loaded = load(name)
            except FileNotFoundError as error:
                print(f"Skipped {name}: {error.filename} is not under RIATA_DATA.", file=sys.stderr)
            else:
                yield name, loaded
