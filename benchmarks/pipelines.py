"""The preprocessing that scikit-learn needs in order to fit a data frame."""

from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

MAX_DENSE_ROW_COUNT = 100_000


def create_pipeline(frame, model):
    """Impute, encode and scale. The encoding is dense where it fits, because that is faster."""
    is_sparse = len(frame) > MAX_DENSE_ROW_COUNT
    imputer = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    encoder = OneHotEncoder(drop="if_binary", handle_unknown="ignore", sparse_output=is_sparse)
    transformer = ColumnTransformer(
        [("numeric", imputer, list(frame.select_dtypes("number")))],
        remainder=encoder,
        sparse_threshold=1.0 if is_sparse else 0.0,
    )
    return make_pipeline(transformer, StandardScaler(with_mean=not is_sparse), model)
