"""Round trips of fitted models, and the files of released format versions."""

import json
import pickle
from datetime import time
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.model_selection import KFold

import riata
from riata.persistence.schema import FORMAT_VERSION
from riata.utils.exceptions import ModelFileError
from tests.support.assertions import raises_parameter_error
from tests.support.command_line import run_command, run_predict
from tests.support.datasets import BASIC_ESTIMATOR_CLASSES, simulate_data, simulate_frame

# Files of each released format version. They are never rewritten.
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "model_files"
FIXTURE_FILES = sorted(FIXTURE_DIRECTORY.glob("*.json"))
CHANGING_KEYS = {"version", "written_by", "options", "inputs", "checksum"}

FITTED_ATTRIBUTES = [
    "alpha_",
    "classes_",
    "coef_",
    "feature_names_",
    "feature_names_in_",
    "intercept_",
    "l1_ratio_",
    "loss_history_",
    "n_features_in_",
    "n_iter_",
    "optimality_",
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.json"


def save_and_load(model, file):
    model.save(file)
    return riata.load(file)


@pytest.mark.parametrize("estimator_class", BASIC_ESTIMATOR_CLASSES)
@pytest.mark.parametrize("source", ["frame", "polynomial", "tall", "sparse wide"])
def test_loaded_model_equals_the_saved_one(estimator_class, source, file):
    family = "binomial" if "Logistic" in estimator_class.__name__ else "gaussian"
    is_frame = source in ("frame", "polynomial")
    X, y = simulate_frame(family) if is_frame else simulate_data(source, family)
    model = estimator_class(degree=2 if source == "polynomial" else 1)
    if hasattr(model, "alphas"):
        model.set_params(alphas=8, cv=3, select="1se")
    loaded = save_and_load(model.fit(X, y), file)
    assert type(loaded) is estimator_class
    assert loaded.get_params() == model.get_params()
    assert str(loaded.summary()) == str(model.summary())
    for name in ("predict", "predict_proba"):
        if hasattr(model, name):
            assert_array_equal(getattr(loaded, name)(X), getattr(model, name)(X), strict=True)
    for name in FITTED_ATTRIBUTES:
        assert_array_equal(getattr(loaded, name, None), getattr(model, name, None), strict=True)
    assert loaded.fitted_model_.training.feature_encoder.terms == (
        model.fitted_model_.training.feature_encoder.terms
    )
    contents = file.read_bytes()
    pickle.loads(pickle.dumps(loaded)).save(file)
    assert file.read_bytes() == contents


def test_validation_curves_are_saved_without_path_coefficients(file):
    model = riata.ElasticNetCV(l1_ratio=[0.2, 1], scoring="r2", alphas=9).fit(*simulate_data())
    expected = model.cv_path_
    loaded = save_and_load(model, file).cv_path_
    assert (loaded.alpha_min, loaded.alpha_1se) == (expected.alpha_min, expected.alpha_1se)
    for l1_ratio, curve in expected.by_l1_ratio.items():
        assert_array_equal(loaded.by_l1_ratio[l1_ratio].fold_scores, curve.fold_scores)
        assert_array_equal(loaded.by_l1_ratio[l1_ratio].path.n_nonzero, curve.path.n_nonzero)
    with pytest.raises(ValueError, match="model file"):
        loaded.path.coef_at(0)


@pytest.mark.parametrize("labels", [(1, 2), (0.5, 1.5), (False, True), ("nö", "yes")])
@pytest.mark.parametrize("dtype", [None, object])
def test_class_labels_keep_their_dtype(labels, dtype, file):
    X, y = simulate_data("tall", "binomial")
    model = riata.LogisticRegression(class_weight={labels[0]: 2})
    model.fit(X, np.array(labels, dtype)[y.astype(int)])
    loaded = save_and_load(model, file)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert loaded.class_weight == model.class_weight


@pytest.mark.parametrize(
    "parameters",
    [
        {"alpha": np.inf, "penalty_factor": {0: 0, "x1": np.inf}},
        {"alpha": np.float32(0.5), "penalty_factor": np.arange(8.0), "bounds": (-np.inf, 1)},
        {"bounds": {2: (None, 0.5)}, "penalty_factor": [1] * 8},
    ],
)
def test_parameters_are_saved_as_strict_json(parameters, file):
    X, y = simulate_data()
    loaded = save_and_load(riata.Lasso(**parameters).fit(X, y, offset=y / 2), file)
    json.loads(file.read_text(), parse_constant=pytest.fail)
    assert_equal({name: getattr(loaded, name) for name in parameters}, parameters)
    assert_array_equal(clone(loaded).fit(X, y, offset=y / 2).coef_, loaded.coef_)
    with pytest.raises(ValueError, match="offset"):
        loaded.predict(X)


DAYS = pd.to_datetime(["2024-01-31", "2024-03-01"])
LABEL_PAIRS = {
    "interval": pd.cut([1.5, 7.0], [0, 2.5, 10]),
    "integer interval": pd.cut([1, 7], [0, 2, 10], right=False),
    "date interval": pd.cut(DAYS, pd.to_datetime(["2024-01-01", "2024-02-01", "2025-01-01"])),
    "period": DAYS.to_period("M"),
    "timestamp": DAYS,
    "zoned timestamp": DAYS.tz_localize("Europe/Paris"),
    "date": DAYS.date,
    "time": [time(9), time(18, 30)],
    "duration": pd.to_timedelta([1, 36], "h"),
    "decimal": [Decimal("0.1"), Decimal("2")],
}


@pytest.mark.parametrize("labels", LABEL_PAIRS.values(), ids=LABEL_PAIRS)
def test_classes_and_strata_keep_their_values(labels, file):
    X, y = simulate_data("tall", "binomial")
    labels = pd.Series(labels).iloc[y.astype(int)].reset_index(drop=True)
    model = riata.LogisticRegression().fit(X, labels)
    loaded = save_and_load(model, file)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert loaded.score(X, labels) == model.score(X, labels)
    assert str(loaded.summary()) == str(model.summary())
    pd.DataFrame(X).add_prefix("x").to_csv(file.with_suffix(".csv"), index=False)
    assert run_predict(f"{file} {file.with_suffix('.csv')}")["prediction"].nunique() == 2
    assert json.loads(run_command(f"show {file} --json").stdout)
    X, y = simulate_data("tall", "cox")
    model = riata.CoxRegression(0.01).fit(X, y, strata=labels)
    expected = model.predict_survival(X, [1], strata=labels)
    assert_array_equal(save_and_load(model, file).predict_survival(X, [1], strata=labels), expected)


def test_file_describes_each_column(file):
    X, y = simulate_frame()
    X = X.assign(id=np.arange(len(X)))
    with pytest.warns(riata.IdentifierColumnWarning):
        model = riata.Lasso(0.01).fit(X, y)
    loaded = save_and_load(model, file)
    assert loaded.fitted_model_.solver_name == model.fitted_model_.solver_name != ""
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert_array_equal(loaded.predict(X.drop(columns="id")), model.predict(X))
    columns = {column.pop("name"): column for column in json.loads(file.read_text())["columns"]}
    assert columns["id"] == {"type": "number"}
    assert columns["income"]["range"] == [X["income"].min(), X["income"].max()]
    for name in "income", "town", "visits":
        assert columns[name]["missing_fraction"] == pytest.approx(X[name].isna().mean())


def test_refit_with_an_unsaved_splitter_is_rejected(file):
    X, y = simulate_data()
    loaded = save_and_load(riata.LassoCV(cv=KFold(3)).fit(X, y), file)
    with raises_parameter_error("cv", match="KFold, which a model file does not keep"):
        loaded.fit(X, y)


@pytest.mark.parametrize("fixture_file", FIXTURE_FILES, ids=lambda path: path.stem)
def test_released_files_give_their_recorded_predictions(fixture_file):
    model = riata.load(fixture_file)
    rows = pd.read_csv(FIXTURE_DIRECTORY / "rows.csv", parse_dates=["joined"])
    predict = getattr(model, "decision_function", model.predict)
    if hasattr(model, "predict_survival"):
        predict = partial(model.predict_survival, times=[3, 9], strata=rows["smokes"])
    recorded = rows.join(pd.read_csv(FIXTURE_DIRECTORY / "v2_predictions.csv"))
    expected = recorded.filter(like=fixture_file.stem).to_numpy().squeeze()
    X = rows if hasattr(model, "feature_names_in_") else rows[["visits", "smokes"]].to_numpy(float)
    assert_allclose(predict(X), expected, rtol=1e-9)
    assert model.summary().terms


@pytest.mark.parametrize("fixture_file", FIXTURE_FILES, ids=lambda path: path.stem)
def test_released_files_are_saved_in_the_current_format(fixture_file, file):
    model = riata.load(fixture_file)
    loaded = save_and_load(model, file)
    expected = json.loads(fixture_file.read_text())
    document = json.loads(file.read_text())
    assert document["version"] == FORMAT_VERSION
    assert document["options"] | expected["options"] == document["options"]
    for key in expected.keys() & document.keys() - CHANGING_KEYS:
        assert document[key] == expected[key], key
    assert str(loaded.summary()) == str(model.summary())
    encoder = loaded.fitted_model_.training.feature_encoder
    assert encoder.terms == model.fitted_model_.training.feature_encoder.terms
    assert (encoder.column_formats is None) == (expected["version"] == 1)


DELETED = sentinel("DELETED")
REPLACEMENTS = [
    *(None, -1, 0, 2, 10**30, 1e308, "", "inf", "age", True),
    *([], [[]], [1], {}, {"tuple": 1}, DELETED),
]


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(FIXTURE_FILES), st.sampled_from(REPLACEMENTS), st.data())
def test_edited_file_loads_or_raises_model_file_error(
    tmp_path_factory, fixture_file, replacement, data
):
    document = json.loads(fixture_file.read_text())
    del document["checksum"]
    parent = document
    while True:
        keys = list(parent) if isinstance(parent, dict) else list(range(len(parent)))
        key = data.draw(st.sampled_from(keys))
        child = parent[key]
        if not (child and isinstance(child, dict | list) and data.draw(st.integers(0, 4))):
            break
        parent = child
    if replacement is DELETED:
        del parent[key]
    else:
        parent[key] = replacement
    file = tmp_path_factory.getbasetemp() / "edited.json"
    file.write_text(json.dumps(document))
    try:
        model = riata.load(file)
    except ModelFileError as error:
        error_path = error.path
    else:
        assert str(model.summary()).startswith("Model:")
        return
    assert error_path == str(file)
