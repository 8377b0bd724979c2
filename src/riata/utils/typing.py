"""Type aliases. They are evaluated lazily, so importing this module loads no library."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

lazy import numpy as np
lazy import scipy.sparse
lazy from numpy.typing import ArrayLike, NDArray
lazy from sklearn.model_selection import BaseCrossValidator

type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
type RecordArray = NDArray[np.void]
type LabelArray = NDArray[Any]  # classes, strata or groups, of any dtype

type SparseMatrix = scipy.sparse.csr_array | scipy.sparse.csc_array
type Matrix = NDArray[Any] | SparseMatrix  # two-dimensional, of any numeric dtype and layout

# pandas, Polars, PyArrow and Dask are optional or untyped, and share no base class.
type DataFrame = Any
type DaskCollection = Any
type FeatureInput = ArrayLike | SparseMatrix | DataFrame | DaskCollection

type RandomState = int | np.random.RandomState | np.random.Generator | None
type FilePath = str | os.PathLike[str]

# "text" is categorical unless nearly all of its values are distinct. "category" always is.
type ColumnType = Literal["number", "boolean", "date", "text", "category"]

type Merge[T] = Callable[[T, T], T]  # combines the results of two consecutive sets of rows

# Public parameters that have several forms. utils/docstrings.py describes them.
type Bound = ArrayLike | None
type BoundsOption = Sequence[Bound] | Mapping[Any, tuple[Bound, Bound]] | None
type PenaltyFactorOption = ArrayLike | Mapping[Any, float] | None
type FeatureGroupsOption = ArrayLike | Mapping[Any, object] | None
type ClassWeightOption = Mapping[Any, float] | str | None
type ReweightOption = str | tuple[str, float] | None
type CVOption = int | str | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None
type ScoringOption = str | Callable[..., float] | None
