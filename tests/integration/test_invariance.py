"""Changes to the input that must not change the result."""

import copy

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import riata
from tests.support.datasets import ALL_FAMILIES, convert_to_storage, simulate_data
from tests.support.marks import parametrize_l1_ratio
from tests.support.reference import to_dense

FAMILIES = ALL_FAMILIES


def fit_path(X, y, family, *, l1_ratio, alphas=12):
    return riata.path(X, y, family, l1_ratio=l1_ratio, alphas=alphas, tol=1e-9)


def to_noncanonical_csr(X):
    """Return X as CSR with unsorted and duplicate entries, explicit zeros and 64-bit indices."""
    row_count, column_count = X.shape
    columns = np.arange(column_count)
    values = np.hstack([X[:, ::-1] / 2, X / 2]).ravel()
    indices = np.tile(np.concatenate([columns[::-1], columns]), row_count)
    indptr = np.arange(row_count + 1) * 2 * column_count
    return scipy.sparse.csr_array((values, indices, indptr), shape=X.shape)


def to_read_only(X):
    X = np.asfortranarray(X)
    X.flags.writeable = False
    return X


CONVERTERS = {
    "fortran": np.asfortranarray,
    "read-only": to_read_only,
    "noncanonical csr": to_noncanonical_csr,
    "list": np.ndarray.tolist,
    "float32": lambda X: X.astype(np.float32),
    "int8": lambda X: X.astype(np.int8),
    "big-endian": lambda X: X.astype(">f8"),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "csc matrix": scipy.sparse.csc_matrix,
    "csr array": scipy.sparse.csr_array,
    "coo array": scipy.sparse.coo_array,
}


@pytest.mark.parametrize("design", ["tall", "wide"])
@pytest.mark.parametrize("container", CONVERTERS)
def test_container_does_not_change_the_result_and_is_not_modified(family, design, container):
    X, y = simulate_data(design, family)
    X = X.round()
    converted = CONVERTERS[container](X)
    original = copy.deepcopy(converted)
    options = {"l1_ratio": 0.5, "alphas": 12, "cv": 3, "tol": 1e-9}
    actual = riata.cv_path(converted, y, family, **options)
    expected = riata.cv_path(X, y, family, **options)
    assert_allclose(actual.path.coef, expected.path.coef, atol=1e-7)
    assert_allclose(actual.fold_scores, expected.fold_scores, rtol=1e-6)
    if scipy.sparse.issparse(converted):
        assert_array_equal(converted.data, original.data)
    else:
        assert_array_equal(converted, original)


@parametrize_l1_ratio
@pytest.mark.parametrize("design", ["sparse tall", "sparse wide"])
def test_sparse_equals_dense(family, design, l1_ratio):
    X, y = simulate_data(design, family)
    actual = fit_path(X, y, family, l1_ratio=l1_ratio)
    expected = fit_path(to_dense(X), y, family, l1_ratio=l1_ratio)
    assert_allclose(actual.alphas, expected.alphas)
    assert_allclose(actual.predict(X), expected.predict(X), atol=1e-6)


@parametrize_l1_ratio
@pytest.mark.parametrize("weight_scale", [1, 1e11])
def test_weights_equal_repeated_rows(family, design, l1_ratio, weight_scale):
    X, y = simulate_data(design, family)
    counts = np.random.default_rng(0).integers(0, 12, len(y))
    all_rows = np.arange(len(y))
    repeated_rows = np.repeat(all_rows, counts)

    def cross_validate(rows, **options):
        if family == "cox":
            options["ties"] = "breslow"
        folds = [(rows % 3 != fold, rows % 3 == fold) for fold in range(3)]
        options |= {"l1_ratio": l1_ratio, "alphas": 12, "cv": folds, "tol": 1e-9}
        return riata.cv_path(X[rows], y[rows], family, **options)

    weighted = cross_validate(all_rows, sample_weight=weight_scale * counts)
    repeated = cross_validate(repeated_rows)
    assert_allclose(weighted.alphas, repeated.alphas)
    assert_allclose(
        weighted.path.predict(X[repeated_rows]), repeated.path.predict(X[repeated_rows]), atol=1e-5
    )
    # The folds of "sparse wide" have duplicate columns, so their lasso solution is not unique.
    if l1_ratio < 1 or design != "sparse wide":
        assert_allclose(weighted.fold_scores, repeated.fold_scores, rtol=1e-5)


@parametrize_l1_ratio
def test_column_scale_does_not_change_predictions(family, design, l1_ratio):
    X, y = simulate_data(design, family)
    scaled_X = X * np.geomspace(1e-12, 1e12, X.shape[1])
    actual = fit_path(scaled_X, y, family, l1_ratio=l1_ratio)
    expected = fit_path(X, y, family, l1_ratio=l1_ratio)
    assert_allclose(actual.predict(scaled_X), expected.predict(X), atol=1e-6)


@parametrize_l1_ratio
def test_column_shift_does_not_change_predictions(family, design, l1_ratio):
    X, y = simulate_data(design, family)
    shifts = np.zeros(X.shape[1])
    shifts[0] = 1e9
    shifted_X = to_dense(X) + shifts
    X = shifted_X - shifts  # with the rounding error of the shift
    shifted_X = convert_to_storage(shifted_X, design)
    actual = fit_path(shifted_X, y, family, l1_ratio=l1_ratio)
    expected = fit_path(X, y, family, l1_ratio=l1_ratio)
    link = np.log if family == "cox" else np.asarray  # relative hazards reach 1e12 here
    assert_allclose(link(actual.predict(shifted_X)), link(expected.predict(X)), atol=1e-5)


@parametrize_l1_ratio
@pytest.mark.parametrize(("scale", "shift"), [(1e-10, 0), (1e10, 0), (1, 1e9)])
def test_results_are_equivariant_in_the_scale_and_shift_of_y(design, l1_ratio, scale, shift):
    X, y = simulate_data(design)
    options = {"l1_ratio": l1_ratio, "alphas": 12, "cv": 3, "tol": 1e-8}
    actual = riata.cv_path(X, y * scale + shift, **options)
    expected = riata.cv_path(X, y, **options)
    assert actual.alpha_min == pytest.approx(expected.alpha_min * scale)
    assert_allclose((actual.path.predict(X) - shift) / scale, expected.path.predict(X), atol=1e-4)


def test_explicit_alphas_keep_their_order(family, design):
    X, y = simulate_data(design, family)
    alphas = [0.05, np.inf, 0.2, 0.05, 0.1]
    path = fit_path(X, y, family, l1_ratio=0.5, alphas=alphas)
    assert path.alphas.tolist() == alphas
    for alpha, coef in zip(alphas, path.coef, strict=True):
        expected = fit_path(X, y, family, l1_ratio=0.5, alphas=[alpha])
        assert_allclose(coef, expected.coef[0], atol=1e-6)
