"""The conversion of documents of format 1."""

import json
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import riata
from riata.persistence.migrations import MIGRATIONS, migrate_version_1
from riata.persistence.schema import FORMAT_VERSION
from tests.persistence.test_convert import FIXTURE_DIRECTORY


def read_document(name):
    document = json.loads((FIXTURE_DIRECTORY / f"v1_{name}.json").read_text())
    del document["checksum"]
    return document


def create_numeric_column(name, mean, missing_count=0, column_type="number"):
    fields = {"kind": column_type, "mean": mean, "n_missing": missing_count}
    return {"encoding": "numeric", "name": name, **fields}


@pytest.fixture
def load_document(tmp_path):
    def load(document):
        (tmp_path / "model.json").write_text(json.dumps(document))
        return riata.load(tmp_path / "model.json")

    return load


def test_every_earlier_version_has_a_migration():
    assert list(MIGRATIONS) == list(range(1, FORMAT_VERSION))


def test_columns_and_degree_become_terms():
    document = read_document("logistic")
    levels = {"kind": "category", "levels": ["drug", "placebo"], "shares": [0.25, 0.75]}
    document["inputs"]["degree"] = 2
    document["inputs"]["columns"] = [
        create_numeric_column("a", 1.0),
        {"encoding": "left out", "name": "name"},
        create_numeric_column("b", 2.0, missing_count=3),
        {"encoding": "levels", "name": "arm", **levels},
        create_numeric_column("flag", 0.5, column_type="boolean"),
    ]
    original = deepcopy(document)
    migrated = migrate_version_1(document)
    assert document == original
    imputation = {"columns": ["a", "b"], "fill_values": [1.0, 2.0]}
    assert migrated["terms"] == [
        {"type": "numeric", **imputation},
        {"type": "missing_indicator", "columns": ["b"], "missing_counts": [3]},
        {
            "type": "categorical",
            "column": "arm",
            "levels": ["drug", "placebo"],
            "frequencies": [0.25, 0.75],
        },
        {"type": "numeric", "columns": ["flag"], "fill_values": [0.5]},
        {"type": "polynomial", **imputation, "degree": 2},
    ]
    types = [column["type"] for column in migrated["columns"]]
    assert types == ["number", "text", "number", "category", "boolean"]


def test_array_model_is_migrated(load_document):
    document = read_document("logistic") | {"features": None}
    document["inputs"] |= {"columns": None, "is_frame": False, "has_names": False}
    X = 1e6 * np.eye(len(document["deviations"]))
    expected = X @ document["coefficients"][0] + document["intercepts"]
    assert_array_equal(load_document(document).decision_function(X), expected)


def test_column_named_like_an_identifier_stays_a_feature(load_document):
    document = json.loads(json.dumps(read_document("logistic")).replace("visits", "id"))
    model = load_document(document)
    assert model.feature_names_ == document["features"]
    assert model.fitted_model_.training.feature_encoder.excluded_columns == ["name"]


def test_validation_curves_and_selection_are_kept(load_document):
    document = read_document("linear")
    cv_path = load_document(document).cv_path_
    assert (cv_path.alpha, cv_path.l1_ratio) == (document["alpha"], document["l1_ratio"])
    for curve, expected in zip(cv_path.curves, document["cross_validation"]["curves"], strict=True):
        assert curve.alphas.tolist() == expected["alphas"]
        assert curve.fold_scores.tolist() == expected["fold_scores"]
        assert curve.path.n_nonzero.tolist() == expected["n_nonzero"]


def test_migrated_model_warns_of_missing_values(load_document):
    rows = pd.read_csv(FIXTURE_DIRECTORY / "rows.csv", parse_dates=["joined"])
    with pytest.warns(riata.MissingValuesWarning, match="visits"):
        load_document(read_document("logistic")).predict(rows.assign(visits=None))
