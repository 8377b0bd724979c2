"""An independent encoding in pandas, and helpers for the tests of this package."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from riata.preprocessing import FeatureEncoder
from riata.preprocessing.frame import read_features
from riata.preprocessing.statistics import ColumnStatistics

FRAME_CONVERTERS = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "pyarrow": pa.table}


def encode_with_pandas(table, weight=None):
    """Return the design matrix of `table` as a frame whose columns are the feature names."""
    weight = pd.Series(1.0 if weight is None else weight, table.index)
    features = {}
    for name, column in table.items():
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp("1970-01-01")).dt.days
        if column.dtype.kind in "fib":
            mean = np.average(column.dropna(), weights=weight[column.notna()])
            features[name] = column.fillna(mean)
            if column.hasnans:
                features[f"{name}=(missing)"] = column.isna()
            continue
        indicators = {f"{name}={level}": column == level for level in sorted(set(column.dropna()))}
        if column.hasnans:
            indicators[f"{name}=(missing)"] = column.isna()
        if len(indicators) == 2:
            del indicators[next(iter(indicators))]
        features |= indicators
    return pd.DataFrame(features).astype(float)


def fit_encoder(X, weight=None, degree=1):
    """Return the encoder of X, and X's validated features."""
    features = read_features(X, degree)
    weight = np.ones(X.shape[0]) if weight is None else np.asarray(weight, float)
    return FeatureEncoder.from_features(X, features, weight, degree), features


def refit_encoder(encoder, frame, weight):
    """Return the encoder of the rows of positive weight."""
    return encoder.refit(ColumnStatistics.from_frame(frame, np.asarray(weight, float)))
