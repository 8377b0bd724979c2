"""Random problems biased toward ties, rank deficiency, heavy tails and near-separation.

`python -m tests.support.problems START STOP` checks a range of seeds and prints those that fail.
"""

import sys
import warnings
from dataclasses import dataclass

import numpy as np
import scipy.sparse

import riata
from riata.model_selection.fitting import SeparationWarning
from tests.support.datasets import BASIC_FAMILIES, EXTENDED_FAMILIES, simulate_target
from tests.support.reference import Objective, assert_optimal

# Problems from this seed on are large enough for quantized screening, float32 and worker threads.
FIRST_LARGE_SEED = 1_000_000
SAMPLED_FAMILIES = (*BASIC_FAMILIES, *BASIC_FAMILIES, *EXTENDED_FAMILIES, "multi-target")
MATRIX_GENERATORS = {
    "normal": lambda rng, n, p: rng.standard_normal((n, p)) + rng.uniform(-3, 3, p),
    "ties": lambda rng, n, p: rng.integers(0, rng.integers(2, 4), (n, p)).astype(float),
    "one-hot": lambda rng, n, p: np.eye(p)[rng.integers(0, p, n)],
    "heavy tails": lambda rng, n, p: rng.standard_cauchy((n, p)),
    "sparse": lambda rng, n, p: rng.lognormal(0, 2, (n, p)) * (rng.random((n, p)) < 0.15),
    "duplicates": lambda rng, n, p: rng.standard_normal((n, p))[:, rng.integers(0, 1 + p // 3, p)],
    "low rank": lambda rng, n, p: rng.standard_normal((n, 2)) @ rng.standard_normal((2, p)),
    "collinear": lambda rng, n, p: rng.standard_normal((n, 1)) + rng.normal(0, 0.01, (n, p)),
    "repeated rows": lambda rng, n, p: rng.standard_normal((n, p))[rng.integers(0, 1 + n // 3, n)],
}


@dataclass
class RandomProblem:
    """The data and options of one call of `riata.path`."""

    X: np.ndarray
    y: np.ndarray
    family: str
    l1_ratio: float
    options: dict
    is_sparse: bool
    cold_start_ratio: float  # the cold-start alpha over the smallest alpha of the automatic grid
    alpha_count: int

    def fit_path(self, **overrides):
        """Fit the path. Any warning except that of perfect separation is an error."""
        X = self.X
        if self.is_sparse and isinstance(X, np.ndarray):
            X = scipy.sparse.csr_array(X)
        options = {"l1_ratio": self.l1_ratio, "alphas": self.alpha_count} | self.options | overrides
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", SeparationWarning)
            return riata.path(X, self.y, self.family, **options)

    def create_objective(self):
        """Return the reference objective of this problem."""
        options = {name: value for name, value in self.options.items() if name != "tol"}
        return Objective(self.X, self.y, self.family, self.l1_ratio, **options)

    def assert_solved(self):
        """Assert that a short path, and one alpha from a cold start, pass the reference check."""
        warm_path = self.fit_path()
        cold_path = self.fit_path(alphas=[warm_path.alphas[-1] * self.cold_start_ratio])
        for path in warm_path, cold_path:
            assert np.isfinite(path.coef).all()
            assert_optimal(path, self.X, self.y, **self.options)


def generate_problem(seed, families=SAMPLED_FAMILIES):
    """Return the random problem of `seed`."""
    rng = np.random.default_rng(seed)
    family = families[rng.integers(len(families))]
    row_count = int(np.exp(rng.uniform(1.8, 5)))
    column_count = int(np.exp(rng.uniform(0, 4.8)))
    alpha_count = 6
    if seed >= FIRST_LARGE_SEED:
        row_count = int(np.exp(rng.uniform(3, 6.7)))
        column_count = int(np.exp(rng.uniform(2.5, 6.4)))
        alpha_count = 30
    generate_matrix = list(MATRIX_GENERATORS.values())[rng.integers(len(MATRIX_GENERATORS))]
    X = generate_matrix(rng, row_count, column_count)
    signal = X[:, :3] @ rng.standard_normal(min(column_count, 3))
    noise = rng.choice([1e-3, 0.3, 3]) * rng.standard_t(2, row_count)
    y = _generate_target(rng, family, signal + noise)
    options = _generate_options(rng, row_count, column_count, family)
    if "sample_weight" in options:  # keep a row of each class, an event and a positive count
        labels = y.reshape(row_count, -1)[:, -1]
        _, first_rows = np.unique(labels, return_index=True)
        options["sample_weight"][[*first_rows[:5], labels.argmax()]] = 1
    return RandomProblem(
        X,
        y,
        family="gaussian" if family == "multi-target" else family,
        options=options,
        l1_ratio=rng.choice([0, 0.01, 0.5, 0.9, 1, 1]),
        cold_start_ratio=rng.choice([30, 1, 0.01]),
        is_sparse=rng.random() < 0.4,
        alpha_count=alpha_count,
    )


def _generate_target(rng, family, latent_score):
    row_count = len(latent_score)
    if family == "gaussian":
        return latent_score.round() if rng.random() < 0.3 else latent_score
    if family == "multi-target":
        noise = rng.standard_normal(row_count)
        return np.column_stack([latent_score, noise, 5 - 2 * latent_score.round()])
    if family in EXTENDED_FAMILIES:
        scaled_score = latent_score * rng.choice([0.3, 3]) / max(latent_score.std(), 1e-9)
        y = simulate_target(scaled_score, family, rng)
        y[0] = np.maximum(y[0], 1)
        return y
    ranks = latent_score.argsort().argsort()
    class_count = 2 if family == "binomial" else rng.integers(3, 6)
    if rng.random() < 0.1:  # all classes but the last have one row
        return np.minimum(ranks, class_count - 1)
    return ranks * class_count // row_count


def _generate_options(rng, row_count, column_count, family):
    values = {
        "sample_weight": rng.integers(0, 4, row_count).astype(float),
        "offset": rng.standard_normal(row_count),
        "penalty_factor": rng.choice(
            [0, 0.5, 1, 3, np.inf], column_count, p=[0.03, 0.2, 0.5, 0.2, 0.07]
        ),
        "bounds": (
            -rng.choice([0, 0.1, np.inf], column_count),
            rng.choice([0.5, np.inf], column_count),
        ),
        "feature_groups": rng.integers(0, 1 + column_count // rng.integers(2, 9), column_count),
        "reweight": str(rng.choice(["mcp", "scad"])),
        "positive": True,
        "standardize": False,
        "fit_intercept": False,
    }
    if family == "multinomial":
        del values["offset"]
    if family == "cox":
        values |= {"strata": rng.integers(0, 3, row_count), "ties": "breslow"}
    is_joint = family in ("multinomial", "multi-target") and rng.random() < 0.5
    options = {name: value for name, value in values.items() if rng.random() < 0.2}
    if is_joint:
        options["joint"] = True
    return options


def print_failing_seeds(start, stop):
    """Print each seed in [start, stop) whose problem fails the reference check."""
    for seed in range(start, stop):
        problem = generate_problem(seed)
        try:
            problem.assert_solved()
        except Exception as error:
            print(seed, problem.family, list(problem.options), repr(error)[:200], flush=True)


if __name__ == "__main__":
    print_failing_seeds(int(sys.argv[1]), int(sys.argv[2]))
