"""Fit one Python peer on request: `path_server.py PEER DIRECTORY`.

Each request is a line `path|cv TOLERANCE SETTING THREAD_COUNT`, and each response `seconds S`. The
coefficients of a path go to DIRECTORY/result, one row per alpha and output, with the intercept
last. The script runs in the peer's environment, so it must stay compatible with Python 3.12.
"""

import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy.sparse


@dataclass(frozen=True)
class Problem:
    X: object
    y: np.ndarray
    family: str
    family_parameter: float
    l1_ratio: float
    penalty: str
    alphas: np.ndarray
    offset: np.ndarray | None
    feature_groups: np.ndarray | None
    folds: list
    is_centered: bool
    sample_weight: np.ndarray | None = None

    @property
    def is_sparse(self):
        return scipy.sparse.issparse(self.X)

    @property
    def is_linear(self):
        return self.family == "gaussian"


@dataclass(frozen=True)
class Request:
    tol: float
    setting: str = ""
    thread_count: int = 1


def read_problem(directory):
    def read_array(name, dtype=float):
        file = directory / name
        return np.fromfile(file, dtype) if file.exists() else None

    *shape, family, l1_ratio, sparse_flag, penalty = (directory / "metadata").read_text().split()
    row_count, column_count = map(int, shape)
    family, _, family_parameter = family.partition(":")
    is_sparse = sparse_flag == "1"
    if is_sparse:
        components = read_array("X"), read_array("indices", "i4"), read_array("indptr", "i4")
        X = scipy.sparse.csc_matrix(components, shape=(row_count, column_count))
    else:
        X = read_array("X").reshape(column_count, row_count).T
    fold_indices = read_array("folds", "i4")
    return Problem(
        X=X,
        y=read_array("y").reshape(row_count, -1).squeeze(),
        family=family,
        family_parameter=float(family_parameter or 0),
        l1_ratio=float(l1_ratio),
        penalty=penalty,
        alphas=read_array("alphas"),
        offset=read_array("offset"),
        feature_groups=read_array("feature_groups"),
        folds=[
            (np.flatnonzero(fold_indices != fold), np.flatnonzero(fold_indices == fold))
            for fold in np.unique(fold_indices)
        ],
        is_centered=not is_sparse,
    )


def center_data(problem):
    """Return X, centered y, the column means, and the options that center sparse X implicitly."""
    X = problem.X
    column_count = X.shape[1]
    means = np.zeros(column_count) if problem.is_centered else np.asarray(X.mean(axis=0)).ravel()
    options = {}
    if problem.is_sparse:
        options = {"X_offset": means, "X_scale": np.ones(column_count)}
    elif not problem.is_centered:
        X = np.asfortranarray(X - means)
    return X, problem.y - problem.y.mean(), means, options


def fit_with_warm_starts(model, problem, alphas):
    coefs = []
    intercepts = []
    for alpha in alphas:
        model.alpha = alpha
        model.fit(problem.X, problem.y)
        coefs.extend(np.atleast_2d(model.coef_).copy())
        intercepts.extend(np.ravel(model.intercept_).tolist())
    return np.array(coefs), np.array(intercepts)


def fit_sklearn_path(problem, request):
    from sklearn.linear_model import LogisticRegression, enet_path

    options = {"l1_ratio": problem.l1_ratio, "tol": request.tol}
    if not problem.is_linear:
        model = LogisticRegression(solver=request.setting, warm_start=True, **options)
        return fit_with_warm_starts(model, problem, problem.alphas * len(problem.y))
    options |= {"alphas": problem.alphas, "max_iter": 100_000}
    if problem.penalty == "joint":  # X and y are centered
        coefs = enet_path(problem.X, problem.y, **options)[1].transpose(2, 0, 1)
        coefs = coefs.reshape(-1, problem.X.shape[1])
        return coefs, np.zeros(len(coefs))
    X, y, means, centering_options = center_data(problem)
    if request.setting == "gram":
        options |= {"precompute": X.T @ X, "Xy": X.T @ y}
    else:
        options["precompute"] = False
    coefs = enet_path(X, y, check_input=False, copy_X=False, **options, **centering_options)[1].T
    return coefs, problem.y.mean() - coefs @ means


def cross_validate_sklearn(problem, request):
    from sklearn.linear_model import ElasticNetCV, LogisticRegressionCV

    options = {"cv": problem.folds, "tol": request.tol, "n_jobs": request.thread_count}
    if problem.is_linear:
        model = ElasticNetCV(
            l1_ratio=problem.l1_ratio,
            alphas=problem.alphas,
            precompute=request.setting == "gram",
            max_iter=100_000,
            **options,
        )
    else:
        train, _ = problem.folds[0]
        model = LogisticRegressionCV(
            alphas=problem.alphas * len(train),
            l1_ratios=[problem.l1_ratio],
            solver=request.setting,
            scoring="neg_log_loss",
            **options,
        )
    model.fit(problem.X, problem.y)


def fit_adelie_path(problem, request):
    import adelie

    X = problem.X
    y = problem.y
    row_count, column_count = X.shape
    options = {
        "alpha": problem.l1_ratio,
        "lmda_path": problem.alphas,
        "tol": request.tol,
        "irls_tol": max(request.tol, 1e-12),
        "n_threads": request.thread_count,
        "offsets": problem.offset,
        "intercept": problem.family != "cox",
        "max_iters": 10**7,
        "early_exit": False,
        "progress_bar": False,
    }
    if problem.is_sparse:
        X = adelie.matrix.sparse(X, n_threads=request.thread_count)
    if problem.family == "cox":
        glm = adelie.glm.cox(np.zeros(row_count), y[:, 0].copy(), y[:, 1].copy())
    elif problem.penalty == "joint":
        if problem.is_linear:
            glm = adelie.glm.multigaussian(y)
        else:
            y = np.eye(int(y.max()) + 1)[y.astype(int)]
            glm = adelie.glm.multinomial(y)
        # adelie divides the loss by the number of outputs.
        options |= {"penalty": np.ones(column_count), "lmda_path": problem.alphas / y.shape[1]}
    else:
        glm = getattr(adelie.glm, problem.family)(y, weights=problem.sample_weight)
    if problem.feature_groups is not None:
        options["groups"] = np.unique(problem.feature_groups, return_index=True)[1]
    state = adelie.grpnet(X, glm, **options)
    if problem.penalty != "joint":
        return state.betas, state.intercepts
    coefs = state.betas.toarray().reshape(-1, column_count, y.shape[1]).transpose(0, 2, 1)
    return coefs.reshape(-1, column_count), state.intercepts.ravel()


def fit_celer_path(problem, request):
    import celer

    X, y, means, options = center_data(problem)
    options |= {"alphas": problem.alphas, "l1_ratio": problem.l1_ratio, "tol": request.tol}
    coefs = celer.celer_path(X, y, "lasso", prune=1, max_iter=100, **options)[1].T
    return coefs, problem.y.mean() - coefs @ means


def fit_skglm_path(problem, request):
    import skglm
    from skglm import datafits, penalties, solvers

    alphas = problem.alphas
    options = {"tol": request.tol, "warm_start": True}
    if problem.feature_groups is not None:
        sizes = np.bincount(problem.feature_groups.astype(int))
        model = skglm.GroupLasso(sizes.tolist(), weights=np.sqrt(sizes), **options)
        return fit_with_warm_starts(model, problem, alphas)
    if problem.family == "huber" or problem.penalty != "plain":
        is_huber = problem.family == "huber"
        datafit = datafits.Huber(problem.family_parameter) if is_huber else datafits.Quadratic()
        penalty_class, *gamma = {
            "plain": (penalties.L1,),
            "mcp": (penalties.MCPenalty, 3.0),
            "scad": (penalties.SCAD, 3.7),
        }[problem.penalty]
        solver = solvers.AndersonCD(tol=request.tol, max_iter=200, ws_strategy="subdiff")
        result = solver.path(
            problem.X, problem.y, datafit, penalty_class(alphas[0], *gamma), alphas
        )
    elif problem.is_linear:
        model = skglm.ElasticNet(l1_ratio=problem.l1_ratio, **options)
        result = model.path(problem.X, problem.y, alphas)
    else:
        return fit_with_warm_starts(skglm.SparseLogisticRegression(**options), problem, alphas)
    coefs = result[1].T
    column_count = problem.X.shape[1]
    return coefs[:, :column_count], coefs[:, column_count]


def fit_glum_path(problem, request):
    import glum

    family = problem.family
    if family == "tweedie":
        family = f"tweedie ({problem.family_parameter})"
    elif family == "negative-binomial":
        family = f"negative.binomial ({1 / problem.family_parameter})"
    model = glum.GeneralizedLinearRegressor(
        family=family,
        l1_ratio=problem.l1_ratio,
        alpha=list(problem.alphas),
        alpha_search=True,
        gradient_tol=request.tol,
    ).fit(problem.X, problem.y, offset=problem.offset)
    return model.coef_path_, model.intercept_path_


PATH_FUNCTIONS = {
    "sklearn": fit_sklearn_path,
    "adelie": fit_adelie_path,
    "celer": fit_celer_path,
    "skglm": fit_skglm_path,
    "glum": fit_glum_path,
}


def to_dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def cross_validate_by_loop(peer, problem, request):
    """Cross-validate a peer that has no routine which accepts given folds and alphas."""
    fit_path = PATH_FUNCTIONS[peer]
    serial_request = replace(request, thread_count=1)
    X = problem.X
    y = problem.y

    def score_fold(train, test):
        if peer == "adelie":  # like its own routine, which does not copy X
            weights = np.bincount(train, minlength=len(y)) / len(train)
            fold_problem = replace(problem, sample_weight=weights)
        else:
            X_train = X[train] if problem.is_sparse else np.asfortranarray(X[train])
            fold_problem = replace(problem, X=X_train, y=y[train], is_centered=False)
        coefs, intercepts = fit_path(fold_problem, serial_request)
        eta = to_dense(coefs @ X[test].T) + intercepts[:, None]
        losses = (y[test] - eta) ** 2 if problem.is_linear else np.logaddexp(0, eta) - y[test] * eta
        return losses.mean(axis=1)

    with ThreadPoolExecutor(request.thread_count) as pool:
        futures = [pool.submit(fit_path, problem, serial_request)]
        futures += [pool.submit(score_fold, *fold) for fold in problem.folds]
        for future in futures:
            future.result()


def serve_requests(peer, directory):
    warnings.simplefilter("ignore")
    problem = read_problem(directory)
    fit_path = PATH_FUNCTIONS[peer]
    __import__(peer)
    if peer == "skglm":  # it compiles in every process, which is excluded from its time
        fit_path(problem, Request(tol=1e-1))
        fit_path(problem, Request(tol=1e-2))
    print("seconds 0", flush=True)
    for line in sys.stdin:
        mode, tol, setting, thread_count = line.split()
        request = Request(float(tol), setting, int(thread_count))
        start = time.perf_counter()
        if mode == "path":
            coefs, intercepts = fit_path(problem, request)
        elif peer == "sklearn":
            cross_validate_sklearn(problem, request)
        else:
            cross_validate_by_loop(peer, problem, request)
        seconds = time.perf_counter() - start
        if mode == "path":
            np.column_stack([to_dense(coefs), intercepts]).tofile(directory / "result")
        print("seconds", seconds, flush=True)


if __name__ == "__main__":
    serve_requests(sys.argv[1], Path(sys.argv[2]))
