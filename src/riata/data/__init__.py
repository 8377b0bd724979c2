"""Datasets: validated rows, their folds, and the problems that are built from them."""

from numpy.typing import ArrayLike

from riata.data.dataset import Dataset
from riata.data.in_memory import InMemoryDataset
from riata.data.streaming.partitions import PartitionedData
from riata.preprocessing.validation import is_dask_collection
from riata.spec import ModelSpec
from riata.utils.exceptions import InvalidDataError, emit_warning
from riata.utils.typing import DaskCollection, FeatureInput
lazy from riata.data.streaming import (
    StreamingDataset,
    validate_streaming_family,
)
lazy from riata.data.streaming.dask import partition_collection
lazy from riata.data.streaming.first_pass import validate_coefficient_count


def create_dataset(
    X: FeatureInput | PartitionedData,
    y: ArrayLike | None,
    spec: ModelSpec,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Dataset:
    """Validate the arguments of `fit`, and warn of data that would make the fit misleading."""
    dataset = _select_dataset(X, y, spec, sample_weight, offset, strata, n_jobs)
    for warning in dataset.find_data_warnings():
        emit_warning(warning)
    return dataset


def _select_dataset(
    X: FeatureInput | PartitionedData,
    y: ArrayLike | None,
    spec: ModelSpec,
    sample_weight: ArrayLike | None,
    offset: ArrayLike | None,
    strata: ArrayLike | None,
    n_jobs: int | None,
) -> Dataset:
    """Return the dataset for the type of X. This is the only branch on where the rows are."""
    if isinstance(X, PartitionedData):
        validate_streaming_family(spec.family)
        return StreamingDataset.from_partitions(X, spec, strata, n_jobs)
    if not is_dask_collection(X):
        return InMemoryDataset.from_inputs(X, y, spec, sample_weight, offset, strata)
    # These checks come first, because aligning y with X may compute the partitions' lengths.
    validate_streaming_family(spec.family)
    collection: DaskCollection = X
    if collection.ndim == 2 and not hasattr(collection, "columns"):
        validate_coefficient_count(collection.shape[1])
    if y is None:
        raise InvalidDataError("Fitting requires y to be passed, but the target y is None.", "y")
    data = partition_collection(collection, y=y, sample_weight=sample_weight, offset=offset)
    return StreamingDataset.from_partitions(data, spec, strata, n_jobs)
