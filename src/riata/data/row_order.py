"""The alignment rule: rows match by position, unless an index or a shuffle makes that ambiguous."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from enum import Enum, auto
from itertools import chain
from typing import Any, NamedTuple, Self

lazy import dask
lazy import dask.array as da
lazy import pandas as pd
lazy from dask.dataframe.dask_expr.io import FromGraph, FromPandas
lazy from dask.task_spec import DataNode

from riata.preprocessing.validation import (
    AlignmentError,
    is_dask_collection,
    is_pandas_object,
    is_scalar,
    validate_index_order,
)
from riata.utils.typing import (
    DaskCollection,
    FeatureInput,
)

# The key prefixes of Dask's tasks that move rows between partitions.
SHUFFLE_PREFIXES = frozenset(
    {"broadcastjoin", "diskshuffle", "hashjoinp2p", "p2pshuffle", "simpleshuffle", "taskshuffle"}
)


def validate_alignment(X: FeatureInput, **row_arguments: object) -> None:
    """Raise `AlignmentError` unless matching the rows in memory by position is unambiguous."""
    arguments: dict[str, Any] = {"X": X, **row_arguments}
    if any(map(is_dask_collection, row_arguments.values())):
        validate_row_orders(arguments, optimize=True)
        arguments = {
            name: rows.index.compute().to_series() if is_dask_frame(rows) else rows
            for name, rows in arguments.items()
        }
    validate_index_order(arguments)


class Sorting(Enum):
    """What `dd.from_pandas`, which sorts by the index, did to an argument's rows."""

    NOT_APPLIED = auto()
    UNCHANGED = auto()
    UNKNOWN = auto()  # an array or a persisted frame keeps only the sorted rows
    REORDERED = auto()

    def conflicts_with(self, other: Sorting) -> bool:
        """Return whether these rows may have moved while those of `other` did not."""
        if self is Sorting.REORDERED:
            return other in (Sorting.NOT_APPLIED, Sorting.UNCHANGED)
        return self is Sorting.UNKNOWN and other is Sorting.NOT_APPLIED


class RowOrder(NamedTuple):
    """The steps that reorder an argument's rows. Equal steps keep matching rows together."""

    shuffles: Counter[str]  # the output partitions of each type of shuffle
    sorting: Sorting
    divisions: tuple[object, ...] | None = None  # of a frame that is partitioned by its index

    @classmethod
    def from_values(cls, values: Any, *, optimize: bool) -> Self:
        """Inspect the graph of a Dask collection. Rows in memory have no steps."""
        if is_dask_frame(values):
            return cls._from_frame(values, optimize=optimize)
        if is_dask_collection(values):
            layers = values.dask.layers.values()
            return cls._from_layers(layer for layer in layers if layer.is_materialized())
        is_sorted = is_pandas_object(values) and _may_be_sorted(values.index)
        return cls(Counter(), Sorting.UNCHANGED if is_sorted else Sorting.NOT_APPLIED)

    @classmethod
    def _from_frame(cls, frame: DaskCollection, *, optimize: bool) -> Self:
        expression = (frame.optimize(fuse=False) if optimize else frame).expr.lower_completely()
        shuffles: Counter[str] = Counter()
        for step in expression.walk():
            if (prefix := type(step).__name__.lower()) in SHUFFLE_PREFIXES:
                shuffles[prefix] += step.npartitions
        persisted = frame.expr.find_operations(FromGraph)
        sorting = cls._from_layers(step.operand("layer") for step in persisted).sorting
        if sources := list(frame.expr.find_operations(FromPandas)):
            sorting = Sorting.REORDERED if any(map(_sorts_rows, sources)) else Sorting.UNCHANGED
        return cls(shuffles, sorting, expression.divisions if expression.known_divisions else None)

    @classmethod
    def _from_layers(cls, layers: Iterable[Mapping[Hashable, Any]]) -> Self:
        shuffles: Counter[str] = Counter()
        indexes = []
        for key, task in chain.from_iterable(layer.items() for layer in layers):
            prefix = get_key_name(key).partition("-")[0]
            if prefix in SHUFFLE_PREFIXES and dask.istask(task):  # not a persisted result
                shuffles[prefix] += 1
            elif prefix == "frompandas":
                rows = task.value if isinstance(task, DataNode) else task
                if is_pandas_object(rows):
                    indexes.append(rows.index)
        if not indexes:
            return cls(shuffles, Sorting.NOT_APPLIED)
        may_be_sorted = all(map(_may_be_sorted, indexes))
        return cls(shuffles, Sorting.UNKNOWN if may_be_sorted else Sorting.UNCHANGED)


def is_dask_frame(values: object) -> bool:
    """Return whether `values` is a Dask series or data frame."""
    return is_dask_collection(values) and not (
        "dask.array" in sys.modules and isinstance(values, da.Array)
    )


def validate_row_orders(arguments: Mapping[str, Any], *, optimize: bool) -> bool:
    """Return whether any argument is shuffled, unless Dask reorders one differently from X."""
    orders = {
        name: RowOrder.from_values(values, optimize=optimize)
        for name, values in arguments.items()
        if values is not None and not is_scalar(values)
    }
    expected = orders["X"]
    for name, order in orders.items():
        have_same_divisions = order.divisions and order.divisions == expected.divisions
        if order.shuffles != expected.shuffles and not have_same_divisions:
            raise AlignmentError(
                f"X and {name} do not come from the same Dask shuffle (a merge, set_index, "
                "sort_values or the like), so their rows may be in different orders. Pass both as "
                "columns of one Dask frame, without converting them to arrays, or persist that "
                "frame before taking them from it.",
                name,
            )
        for subject, other in ("X", name), (name, "X"):
            if orders[subject].sorting.conflicts_with(orders[other].sorting):
                raise AlignmentError(
                    f"`dd.from_pandas` sorted the rows of {subject} by their index, so they may be "
                    f"in another order than those of {other}. Take both from one Dask frame, or "
                    "call `reset_index(drop=True)` on the pandas frame first.",
                    name,
                )
    return any(order.shuffles for order in orders.values())


def _sorts_rows(source: FromPandas) -> bool:
    return bool(source.sort and not source.operand("frame").index.is_monotonic_increasing)


def get_key_name(key: Hashable) -> str:
    """Return a Dask key without its partition index."""
    return str(key[0] if isinstance(key, tuple) else key)


def _may_be_sorted(index: pd.Index) -> bool:
    return bool(index.is_monotonic_increasing) and not isinstance(index, pd.RangeIndex)
