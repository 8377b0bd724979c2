"""The feature encoder, against an independent encoding in pandas."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, mean_squared_error, r2_score
from sklearn.model_selection import KFold, LeaveOneOut

import riata
from riata.preprocessing import FeatureEncoder, UnexpectedMissingValuesError, design_matrix
from riata.preprocessing.frame import DuplicateNameError
from riata.preprocessing.statistics import ColumnStatistics
from riata.utils.exceptions import IdentifierColumnWarning, UnseenLevelWarning
from tests.preprocessing.reference import (
    FRAME_CONVERTERS,
    encode_with_pandas,
    fit_encoder,
    refit_encoder,
)
from tests.support.assertions import raises_data_error, raises_with_fields
from tests.support.datasets import simulate_data, simulate_frame
from tests.support.reference import assert_optimal, to_dense

ALPHAS = [0.3, 0.03, 0.003]

ignore_fold_warnings = pytest.mark.filterwarnings(
    "ignore::riata.utils.exceptions.GridBoundaryWarning",
    "ignore::riata.utils.exceptions.UnseenLevelWarning",
)


def compute_split_scores(table, y, family, train, test, **options):
    """Return the held-out deviance at ALPHAS of a new fit on the raw training rows."""
    path = riata.path(table.iloc[train], y[train], family, alphas=ALPHAS, **options)
    predictions = path.predict(table.iloc[test]).swapaxes(0, 1)
    if family == "gaussian":
        return [mean_squared_error(y[test], prediction) for prediction in predictions]
    return [2 * log_loss(y[test], prediction) for prediction in predictions]


def compute_fold_scores(table, y, family, splitter, **options):
    splits = splitter.split(table)
    return [compute_split_scores(table, y, family, *split, **options) for split in splits]


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("library", FRAME_CONVERTERS)
def test_fit_on_a_frame_equals_fit_on_its_encoding(library, is_sparse, family, monkeypatch):
    if is_sparse:
        monkeypatch.setattr(design_matrix, "MAX_SMALL_MATRIX_SIZE", 0)
        monkeypatch.setattr(design_matrix, "MIN_DENSE_FRACTION", 2)
    table, y = simulate_frame(family)
    original = table.copy()
    weight = np.arange(len(y)) % 3 + 0.5
    X = FRAME_CONVERTERS[library](table)
    encoded = encode_with_pandas(table, weight)
    options = {"l1_ratio": 0.5, "alphas": ALPHAS, "sample_weight": weight}
    path = riata.path(X, y, family, **options)
    assert path.feature_names == list(encoded)
    assert_optimal(path, encoded, y, sample_weight=weight)
    expected = riata.path(encoded.to_numpy(), y, family, **options)
    assert_allclose(path.predict(X), expected.predict(encoded.to_numpy()), rtol=1e-6)
    pd.testing.assert_frame_equal(table, original)


@pytest.mark.parametrize("exclude", [None, "town", "shop", "plan"])
@pytest.mark.parametrize("level_count", [5, 600])
def test_design_matrix_and_products_equal_the_reference(level_count, exclude):
    table, _ = simulate_frame(row_count=4000)
    table.insert(3, "shop", [f"s{row % level_count}" for row in range(len(table))])
    encoder, features = fit_encoder(table)
    expected = encode_with_pandas(table)
    assert encoder.feature_names == list(expected)
    coef = np.random.default_rng(0).normal(size=(encoder.feature_count, 40))
    blocks = [block for _, block in encoder.iter_products(features, coef)]
    assert len(blocks) > 1
    assert_allclose(np.concatenate(blocks), expected @ coef, rtol=1e-9, atol=1e-9)

    matrix = encoder.transform(features, exclude)
    assert scipy.sparse.issparse(matrix) == (level_count == 600 and exclude != "shop")
    names = [name for name in expected if not name.startswith(f"{exclude}=")]
    assert_allclose(to_dense(matrix), expected[names], rtol=1e-13)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
def test_complete_numeric_input_is_passed_through(container):
    X, _ = simulate_data()
    encoder, features = fit_encoder(container(X))
    assert encoder.is_identity
    assert encoder.is_plain == (container is not pd.DataFrame)
    assert len(encoder.terms) == 1
    assert encoder.feature_names == encoder.column_names == [f"x{j}" for j in range(X.shape[1])]
    assert encoder.transform(features) is getattr(features, "numeric_values", features)
    assert not encoder.depends_on_rows(features)


@pytest.mark.parametrize(
    ("columns", "dropped_row", "expected"),
    [
        (["visits", "town"], 0, True),
        (["visits", "town"], 3, False),  # the only row with the level "Deal"
        (["income"], 0, False),  # The fill value changes.
        (["age"], 8, False),  # the only missing value
    ],
)
def test_produces_same_matrix_after_a_refit(columns, dropped_row, expected):
    table, _ = simulate_frame()
    encoder, features = fit_encoder(table[columns], degree=2)
    refitted = refit_encoder(encoder, features, table.index != dropped_row)
    assert encoder.depends_on_rows(features)
    assert encoder.produces_same_matrix(refitted) is expected
    assert refitted.produces_same_matrix(encoder) is expected


@pytest.mark.parametrize(
    ("columns", "degree"),
    [(["age", "town", "income", "plan", "visits"], 1), (["visits", "plan", "joined", "town"], 2)],
)
def test_affine_map_reproduces_the_products_of_a_refit(columns, degree):
    table, _ = simulate_frame()
    table = table[columns].assign(rare=np.where(table.index == 4, "yes", "no"))
    basis, features = fit_encoder(table, degree=degree)
    assert basis.supports_affine_map
    refitted = refit_encoder(basis, features, table.index > 10)
    assert refitted.feature_count < basis.feature_count
    identity = np.eye(refitted.feature_count)
    expected = np.concatenate([block for _, block in refitted.iter_products(features, identity)])
    augmented = np.column_stack([basis.transform(features), np.ones(len(table))])
    assert_allclose(augmented @ refitted.compute_affine_map(basis).T, expected, atol=1e-12)


def test_monomials_of_imputed_values_have_no_affine_map():
    encoder, _ = fit_encoder(simulate_frame()[0], degree=2)
    assert not encoder.supports_affine_map


def test_partial_statistics_and_feature_means_give_the_same_encoder():
    table, _ = simulate_frame()
    expected, frame = fit_encoder(table)
    assert expected.needs_statistics
    selected = expected.select_statistics_columns(frame)
    assert list(selected.column_types) == ["age", "town", "income", "plan"]
    statistics = ColumnStatistics.from_frame(selected, np.ones(len(table)))
    basis = FeatureEncoder.from_statistics(table.head(), frame.column_types, statistics, degree=1)
    assert basis.feature_names == expected.feature_names
    feature_means = basis.transform(frame).mean(axis=0)
    refitted = basis.refit(basis.complete_statistics(statistics, feature_means))
    assert refitted.fill_values == pytest.approx(expected.fill_values)
    assert refitted.categorical_terms == expected.categorical_terms


def test_training_batch_with_new_missing_values_is_rejected():
    table, _ = simulate_frame()
    encoder, _ = fit_encoder(table)
    batch = table.head(2).assign(visits=[1, np.nan])
    assert len(encoder.read_training_batch(batch, np.array([1.0, 0.0]))) == 2
    with raises_with_fields(UnexpectedMissingValuesError, column="visits"):
        encoder.read_training_batch(batch, np.ones(2))


def test_duplicate_feature_names_are_rejected():
    with raises_with_fields(DuplicateNameError, column="a=y"):
        fit_encoder(pd.DataFrame({"a": ["x", "y"], "a=y": [1, 2]}))


@ignore_fold_warnings
@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 0.0},
        {"l1_ratio": 0.5, "degree": 2},
        {"l1_ratio": 0.5, "standardize": False, "fit_intercept": False},
        {"l1_ratio": 0.9, "penalty_factor": {"age": 0, "town=Deal": 3, "plan": 0.5}},
        {"l1_ratio": 0.9, "bounds": {"town": (-0.1, 0.2), "income=(missing)": (0.5, None)}},
    ],
)
@pytest.mark.parametrize("columns", [slice(None), ["smokes", "plan", "visits", "town"]])
def test_each_fold_fits_its_encoder_on_training_rows(family, options, columns):
    table, y = simulate_frame(family)
    table = table.loc[:, columns]
    names = {"town", "plan", *encode_with_pandas(table)}
    options = options | {"tol": 1e-9}
    for parameter in {"penalty_factor", "bounds"} & options.keys():
        options[parameter] = {k: v for k, v in options[parameter].items() if k in names}
    cv = riata.cv_path(table, y, family, alphas=ALPHAS, cv=KFold(4), **options)
    expected = []
    for train, test in KFold(4).split(table):
        fold_options = dict(options)
        if "penalty_factor" in options and 3 in test:  # A new fit rejects the absent level's name.
            factors = options["penalty_factor"].items()
            fold_options["penalty_factor"] = {k: v for k, v in factors if k != "town=Deal"}
        expected.append(compute_split_scores(table, y, family, train, test, **fold_options))
    assert_allclose(cv.fold_scores, expected, rtol=1e-6)


@ignore_fold_warnings
@pytest.mark.filterwarnings("ignore::riata.utils.exceptions.IdentifierColumnWarning")
def test_each_fold_detects_identifiers_on_training_rows():
    table, y = simulate_frame(row_count=60)
    # This is an identifier in all rows, but not without rows 0 to 14.
    table["code"] = [f"k{index}" for index in [*range(55), *range(50, 55)]]
    cv = riata.cv_path(table, y, l1_ratio=0.5, alphas=ALPHAS, cv=KFold(4))
    assert not any(name.startswith("code") for name in cv.path.feature_names)
    expected = compute_fold_scores(table, y, "gaussian", KFold(4), l1_ratio=0.5)
    assert_allclose(cv.fold_scores, expected, rtol=1e-5)


@ignore_fold_warnings
def test_fold_with_a_single_level_fits_the_null_model(family):
    table = pd.DataFrame({"a": ["x"] * 11 + ["y"]})
    cv = riata.cv_path(table, np.arange(12) % 2, family, alphas=ALPHAS, cv=KFold(3))
    assert_allclose(cv.fold_scores[-1], 0.25 if family == "gaussian" else 2 * np.log(2))


@ignore_fold_warnings
@pytest.mark.filterwarnings("ignore::riata.MissingValuesWarning")
def test_leave_one_out_refits_the_imputation():
    table, y = simulate_frame(row_count=20)
    model = riata.RidgeCV(alphas=[3.0], cv="loo", standardize=False).fit(table, y)
    residuals = []
    for train, test in LeaveOneOut().split(table):
        fold_model = riata.Ridge(3.0, standardize=False).fit(table.iloc[train], y[train])
        residuals.append(fold_model.predict(table.iloc[test]) - y[test])
    assert_allclose(model.cv_path_.fold_scores, np.square(residuals), rtol=1e-6)


@ignore_fold_warnings
def test_scorer_receives_raw_rows():
    table, y = simulate_frame()

    def score_copy(model, X, y_true):
        return r2_score(y_true, model.predict(X.copy()))

    expected = riata.cv_path(table, y, alphas=ALPHAS, scoring="r2")
    cv = riata.cv_path(table, y, alphas=ALPHAS, scoring=score_copy)
    assert_allclose(cv.fold_scores, expected.fold_scores)


@ignore_fold_warnings
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"standardize": False}])
@pytest.mark.parametrize("is_only_column", [False, True])
def test_high_cardinality_column(options, is_only_column):
    table, y = simulate_frame(row_count=3000)
    shop = np.random.default_rng(1).zipf(1.2, len(y)) % 200
    table.insert(2, "shop", [f"s{index}" for index in shop])
    table = table.assign(chain=pd.Categorical(shop // 50), constant=0.1)
    if is_only_column:
        table = table[["shop"]]
    y = y + np.sin(shop)
    weight = np.arange(len(y)) % 4 + 1.0
    path = riata.path(table, y, l1_ratio=0.5, alphas=ALPHAS, sample_weight=weight, **options)
    assert_optimal(path, encode_with_pandas(table, weight), y, sample_weight=weight, **options)
    cv = riata.cv_path(table, y, l1_ratio=0.5, alphas=ALPHAS, cv=KFold(3), **options)
    expected = compute_fold_scores(table, y, "gaussian", KFold(3), l1_ratio=0.5, **options)
    assert_allclose(cv.fold_scores, expected)


def test_integer_weights_equal_repeated_and_dropped_rows(family):
    table, y = simulate_frame(family)
    counts = np.arange(len(y)) % 3
    rows = np.repeat(np.arange(len(y)), counts)
    weighted = riata.path(table, y, family, l1_ratio=0.5, alphas=5, sample_weight=counts)
    repeated = riata.path(table.iloc[rows], y[rows], family, l1_ratio=0.5, alphas=5)
    assert weighted.feature_names == repeated.feature_names
    assert_allclose(weighted.coef, repeated.coef, rtol=1e-4, atol=1e-7)


def test_unseen_level_predicts_the_training_average():
    table, y = simulate_frame()
    model = riata.Ridge().fit(table, y)
    expected = model.predict(table.iloc[[0] * len(y)].assign(town=table["town"].to_numpy())).mean()
    with pytest.warns(UnseenLevelWarning, match="'Zug' in 'town'") as caught:
        assert_allclose(model.predict(table.iloc[[0, 0]].assign(town="Zug")), expected)
    assert [warning.message.levels for warning in caught] == [{"town": ["Zug"]}]


def test_value_missing_only_in_new_rows_is_imputed_with_the_mean():
    X, y = simulate_data()
    table = pd.DataFrame(X, columns=list("abcdefgh"))
    model = riata.Ridge().fit(table, y)
    expected = model.predict(table.assign(b=table["b"].mean()))
    with pytest.warns(riata.MissingValuesWarning):
        assert_allclose(model.predict(table.assign(b=None)), expected)


def test_identifier_column_is_excluded_and_not_required_to_predict():
    table, y = simulate_frame()
    names = [f"person {index}" for index in range(len(y))]
    with pytest.warns(IdentifierColumnWarning, match="'name'") as caught:
        model = riata.Lasso(0.1).fit(table.assign(name=names), y)
    assert [warning.message.columns for warning in caught] == [["name"]]
    assert_array_equal(model.predict(table), riata.Lasso(0.1).fit(table, y).predict(table))
    assert "name" in str(model.summary())
    categorical_model = riata.Lasso(0.1).fit(table.assign(name=pd.Categorical(names)), y)
    assert "name=person 7" in categorical_model.feature_names_
    with raises_data_error(argument="X"):
        fit_encoder(pd.DataFrame({"name": names}))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_summary_describes_the_encoded_features(family):
    table, y = simulate_frame(family)
    table = table.rename(columns={"age": "<b>\x1bage"})
    if family == "gaussian":
        model = riata.LassoCV(select="1se")
    else:
        model = riata.LogisticRegressionCV(select="1se", l1_ratio=1)
    summary = model.fit(table, y).summary()
    frame = summary.to_frame().set_index("feature")
    encoded = encode_with_pandas(table)
    assert_array_equal(frame["coefficient"][list(encoded)], model.coef_.ravel())
    expected = frame["coefficient"] * encoded.std(ddof=0)
    assert_allclose(frame["standardized"], expected[frame.index])
    assert frame["standardized"].abs().is_monotonic_decreasing
    assert summary.dropped == frame.index[frame["coefficient"] == 0].tolist() != []
    text = str(summary)
    html = summary._repr_html_()
    for fragment in (f"{model.alpha_:.4g}", "10-fold", "one standard error", "income (", "visits"):
        assert fragment in text
        assert fragment in html
    assert ("summed loss" in text) == (family == "binomial")
    assert "\x1b" not in text
    assert "&lt;b&gt;" in html
    assert summary.to_frame("polars")["feature"].to_list() == frame.index.tolist()
