"""Dask collections as partitioned data, and passes as Dask graphs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import batched, combinations, pairwise
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import dask
lazy import dask.array as da
lazy import pandas as pd
lazy from dask._expr import _ExprSequence
lazy from dask.dataframe.dask_expr import new_collection
lazy from dask.dataframe.dask_expr._expr import are_co_aligned
lazy from dask.delayed import Delayed as DelayedNode

from riata.data.row_order import RowOrder, get_key_name, is_dask_frame, validate_row_orders
from riata.data.streaming.partitions import (
    Job,
    Partition,
    PartitionedData,
    RawBatch,
    RowValues,
    Tasks,
)
from riata.preprocessing.data_checks import record_findings
from riata.preprocessing.frame import get_column_names, reading_partition
from riata.preprocessing.validation import (
    AlignmentError,
    ShapeError,
    convert_to_array,
    is_dask_collection,
    is_data_frame,
    is_pandas_object,
    is_scalar,
    split_frame_columns,
    validate_index_order,
    validate_vector,
)
from riata.utils.parallel import Executor
from riata.utils.typing import DaskCollection, DataFrame, LabelArray, Merge

MERGE_FAN_IN = 4
MAX_PARTITIONS_PER_GRAPH = 64  # where the driver receives each partition's results
SOURCE_COLUMN = "__riata_source_partition__"

type Delayed = Any  # Dask is untyped
type Lengths = tuple[Any, ...]  # the row count of each partition: an int, or NaN if unknown
type Thunk[T] = Callable[[], T]  # hides a value from Dask, which searches containers for tasks
# For each pair of arguments whose indexes differ, the difference of the sums of their labels'
# hashes. Over all partitions it is 0 if the indexes have the same labels.
type IndexDifferences = dict[tuple[str, str], int]


class DaskRunner:
    """Runs each pass as a graph: a task for each partition, and a tree that merges the results."""

    shows_progress = False

    def __init__(self, *collections: DaskCollection) -> None:
        # A pass may run on another thread, where the current scheduler is not set.
        self._scheduler = dask.base.get_scheduler(collections=collections or None)

    def map_reduce[A, T](
        self, job: Job[A, T], tasks: Tasks[A], merge: Merge[T], executor: Executor
    ) -> T:
        """Run `job` on each task, and merge the results in a fixed tree."""
        result, index_differences = self._compute_tree(
            partial(_run_job, job), tasks, partial(_merge_job_results, merge)
        )
        for (reference, argument), difference in index_differences.items():
            if difference % 2**64 == 0:
                raise AlignmentError.from_permuted_index(argument, reference)
        return result

    def iter_results[P, T](
        self, function: Callable[[P], Iterator[T]], partitions: Sequence[P]
    ) -> Iterator[T]:
        """Yield all that `function` yields for each partition, from a sequence of graphs."""
        for group in batched(partitions, MAX_PARTITIONS_PER_GRAPH, strict=False):
            tasks = [(partition, function) for partition in group]
            yield from self._compute_tree(_collect_results, tasks, add)

    def _compute_tree[P, A, T](
        self, function: Callable[[P, A], T], tasks: Sequence[tuple[P, A]], merge: Merge[T]
    ) -> T:
        function_node = _create_thunk_node(function)
        merge_node = _create_thunk_node(merge)
        call_thunks = dask.delayed(_call_thunks)
        merge_thunks = dask.delayed(_merge_thunks)
        nodes = [call_thunks(function_node, *map(_create_thunk_node, task)) for task in tasks]
        while len(nodes) > 1:
            groups = batched(nodes, MERGE_FAN_IN, strict=False)
            nodes = [merge_thunks(merge_node, *group) for group in groups]
        return nodes[0].compute(scheduler=self._scheduler)()


@dataclass(frozen=True)
class DaskPartition:
    """One partition of X, with the matching rows of the other arguments."""

    batch: RawBatch

    @property
    def arguments(self) -> dict[str, RowValues]:
        """The rows of each argument that is present."""
        arguments = {"X": self.batch.X, "y": self.batch.y, **self.batch.row_arguments}
        return {name: rows for name, rows in arguments.items() if rows is not None}

    def iter_batches(self) -> Iterator[RawBatch]:
        """Yield the rows as one batch, unless there are none."""
        arguments = self.arguments
        row_count = next(iter(arguments.values())).shape[0]
        with self.batch.locate_errors():
            for name, rows in arguments.items():
                if name != "X" and not is_scalar(rows) and len(rows) != row_count:
                    raise ShapeError(
                        f"{name} has {len(rows)} rows in this partition, but X has {row_count}. "
                        "Pass both as columns of one Dask frame, not as arrays.",
                        name,
                    )
            validate_index_order(arguments)
        if row_count:
            yield self.batch

    def compute_index_differences(self) -> IndexDifferences:
        """Compare the pandas indexes of the arguments."""
        indexes = {
            name: rows.index for name, rows in self.arguments.items() if is_pandas_object(rows)
        }
        return {
            (reference, argument): _sum_hashes(indexes[reference]) - _sum_hashes(indexes[argument])
            for reference, argument in combinations(indexes, 2)
            if not indexes[reference].equals(indexes[argument])
        }


def partition_collection(X: DaskCollection, **row_arguments: RowValues) -> PartitionedData:
    """Partition X and `row_arguments`, which are Dask collections or arrays in memory."""
    if X.ndim != 2:
        raise ShapeError(f"X must have 2 dimensions, but has {X.ndim}.", "X")
    present = {name: values for name, values in row_arguments.items() if values is not None}
    # The optimizer would shuffle each argument differently. Arrays are optimized already.
    are_frames = all(map(is_dask_frame, filter(is_dask_collection, [X, *present.values()])))
    optimize = not (are_frames and RowOrder.from_values(X, optimize=False).shuffles)
    X_nodes, *columns = _align_partitions(X, present, optimize=optimize)
    partitions = _create_partitions(tuple(present), X_nodes, *columns)
    projected = partitions
    if not is_dask_frame(X) and "y" in present:  # an array has no column statistics
        projected = _create_partitions(tuple(present), [None] * len(X_nodes), *columns)
    align_groups = partial(_align_groups, X, present, optimize=optimize)
    return PartitionedData(partitions, projected, DaskRunner(X), align_groups=align_groups)


def map_partitions(
    method: Callable[..., NDArray[Any]],
    X: DaskCollection,
    empty_result: NDArray[Any],
    **row_arguments: RowValues,
) -> DaskCollection:
    """Return a lazy Dask array of `method` on each partition. It returns `empty_result` on none.

    The result for a shuffled frame is a series or a frame: Dask pairs only those with its rows.
    """
    if is_dask_frame(X) and RowOrder.from_values(X, optimize=False).shuffles:
        return _map_shuffled_frame(method, X, empty_result, row_arguments)
    method_node = _create_thunk_node(method)
    apply_method = dask.delayed(_apply_method)
    data = partition_collection(X, **row_arguments)
    partitions = data.partitions
    if any(_may_permute_partitions(X, values) for values in row_arguments.values()):
        # Each lazy task sees one partition, so only a pass can compare the whole indexes.
        tasks = [(partition, None) for partition in partitions]
        data.runner.map_reduce(_count_batches, tasks, add, Executor.create_serial())
    lengths = _get_known_lengths(X, len(partitions))
    arrays = [
        da.from_delayed(
            apply_method(method_node, partition, empty_result),
            (length, *empty_result.shape[1:]),
            meta=empty_result,
        )
        for partition, length in zip(partitions, lengths, strict=True)
    ]
    return da.concatenate(arrays, allow_unknown_chunksizes=True)


def _may_permute_partitions(X: DaskCollection, values: RowValues) -> bool:
    """Return whether an index label may be in different partitions of X and `values`."""
    if not (is_dask_frame(X) and is_dask_frame(values)):
        return is_dask_frame(X) and is_pandas_object(values)
    have_same_divisions = X.known_divisions and X.divisions == values.divisions
    return not (have_same_divisions or are_co_aligned(X.expr, values.expr))


def _count_batches(batches: Iterator[RawBatch], _: None) -> int:
    return sum(1 for _ in batches)


def _map_shuffled_frame(
    method: Callable[..., NDArray[Any]],
    X: DaskCollection,
    empty_result: NDArray[Any],
    row_arguments: Mapping[str, RowValues],
) -> DaskCollection:
    present = {name: values for name, values in row_arguments.items() if values is not None}
    validate_row_orders({"X": X, **present}, optimize=False)
    if empty_result.ndim > 2:
        raise AlignmentError(
            "X is shuffled, so an array of predictions could not be matched with its rows. "
            "Persist X first.",
            "X",
        )
    function = partial(_apply_to_frame, _create_thunk(method), empty_result, tuple(present))
    meta = _attach_index(empty_result, X._meta.index)  # noqa: SLF001
    result = X.map_partitions(function, *present.values(), meta=meta, enforce_metadata=False)
    expected = RowOrder.from_values(X, optimize=True).shuffles
    for name, values in present.items():
        is_array = is_dask_collection(values) and not is_dask_frame(values)
        if is_array or RowOrder.from_values(result, optimize=True).shuffles != expected:
            raise AlignmentError(
                f"X and {name} are shuffled separately, so their rows may be in different orders. "
                "Take both as columns of one persisted Dask frame.",
                name,
            )
    return result


def _apply_to_frame(
    method: Thunk[Callable[..., NDArray[Any]]],
    empty_result: NDArray[Any],
    names: tuple[str, ...],
    X: RowValues,
    *columns: RowValues,
    partition_info: Mapping[str, int],
) -> RowValues:
    partition = _create_partition(partition_info["number"], names, X, *columns)
    return _attach_index(_apply_method(method, partition, empty_result), X.index)


def _attach_index(values: NDArray[Any], index: pd.Index) -> RowValues:
    return pd.Series(values, index) if values.ndim == 1 else pd.DataFrame(values, index)


def _apply_method(
    method: Thunk[Callable[..., NDArray[Any]]], partition: Partition, empty_result: NDArray[Any]
) -> NDArray[Any]:
    for batch in partition.iter_batches():
        with batch.locate_errors(), reading_partition.set(True), record_findings() as record:
            result = method()(batch.X, **batch.row_arguments)
        record.findings.locate_rows(batch.locate_row).emit_warnings()
        return result
    return empty_result


def _run_job[A, T](job: Job[A, T], partition: Partition, argument: A) -> tuple[T, IndexDifferences]:
    result = job(partition.iter_batches(), argument)
    if isinstance(partition, DaskPartition):
        return result, partition.compute_index_differences()
    return result, {}


def _merge_job_results[T](
    merge: Merge[T], left: tuple[T, IndexDifferences], right: tuple[T, IndexDifferences]
) -> tuple[T, IndexDifferences]:
    left_result, differences = left
    right_result, right_differences = right
    sums = {pair: differences.get(pair, 0) + value for pair, value in right_differences.items()}
    return merge(left_result, right_result), differences | sums


def _sum_hashes(index: pd.Index) -> int:
    return int(pd.util.hash_pandas_object(index).to_numpy().sum())


def _collect_results[P, T](partition: P, function: Callable[[P], Iterator[T]]) -> list[T]:
    return list(function(partition))


def _create_thunk_node(value: object) -> Delayed:
    if dask.is_dask_collection(value):
        return dask.delayed(_create_thunk)(value)
    return dask.delayed(_create_thunk(value), traverse=False)


def _create_thunk[T](value: T) -> Thunk[T]:
    return partial(_return_value, value)


def _return_value[T](value: T) -> T:
    return value


def _call_thunks[T](function: Thunk[Callable[..., T]], *arguments: Thunk[object]) -> Thunk[T]:
    return _create_thunk(function()(*(argument() for argument in arguments)))


def _merge_thunks[T](merge: Thunk[Merge[T]], *results: Thunk[T]) -> Thunk[T]:
    return _create_thunk(reduce(merge(), (result() for result in results)))


def _create_partition(
    index: int, names: tuple[str, ...], X: RowValues, *columns: RowValues
) -> DaskPartition:
    row_arguments = dict(zip(names, columns, strict=True))
    y = row_arguments.pop("y", None)
    return DaskPartition(RawBatch(X, y, row_arguments, f"partition {index}"))


def _create_partitions(names: tuple[str, ...], *columns: Sequence[Delayed]) -> list[Delayed]:
    """Return a node for each `DaskPartition`. `columns` has the nodes of X, then of `names`."""
    create_partition = dask.delayed(_create_partition)
    node_groups = enumerate(zip(*columns, strict=True))
    return [create_partition(index, names, *nodes) for index, nodes in node_groups]


def _align_groups(
    X: DaskCollection, row_arguments: Mapping[str, RowValues], groups: RowValues, *, optimize: bool
) -> RowValues:
    """Return `groups` in memory, in the order that the rows of X have in a fit."""
    if not (is_dask_collection(groups) or is_pandas_object(groups)):
        validate_row_orders({"X": X, "groups": groups}, optimize=optimize)
        return groups
    arguments = {**row_arguments, "groups": groups}
    X_nodes, *columns = _align_partitions(X, arguments, optimize=optimize)
    if not is_dask_frame(X):
        X_nodes = [None] * len(X_nodes)
    tasks = [(node, None) for node in _create_partitions(tuple(arguments), X_nodes, *columns)]
    executor = Executor.create_serial()
    return np.concatenate(DaskRunner(X).map_reduce(_collect_groups, tasks, add, executor))


def _collect_groups(batches: Iterator[RawBatch], _: None) -> list[LabelArray]:
    labels = []
    for batch in batches:
        with batch.locate_errors():
            labels.append(validate_vector(batch.row_arguments["groups"], "groups", len(batch.y)))
    return labels


def _align_partitions(
    X: DaskCollection, row_arguments: Mapping[str, RowValues], *, optimize: bool
) -> list[list[Delayed]]:
    """Return the nodes of X, and those of each argument split at the same rows.

    Collections with equally many partitions of unknown length are assumed to match, and each
    partition checks that when it is read.
    """
    is_shuffled = validate_row_orders({"X": X, **row_arguments}, optimize=optimize)
    if not optimize:
        row_arguments = _prune_columns({"X": X, **row_arguments})
        X = row_arguments.pop("X")
    X_nodes = get_partition_nodes(X, optimize=optimize, is_shuffled=is_shuffled)
    lengths = _get_known_lengths(X, len(X_nodes))
    columns = [X_nodes]
    for argument, values in row_arguments.items():
        if is_scalar(values) and argument != "y":
            columns.append([values] * len(X_nodes))
            continue
        if is_dask_collection(values):
            nodes = get_partition_nodes(values, optimize=optimize, is_shuffled=is_shuffled)
            value_lengths = _get_known_lengths(values, len(nodes))
            is_matched = lengths == value_lengths or np.isnan(sum(value_lengths))
            if len(nodes) == len(X_nodes) and (is_matched or is_shuffled):
                columns.append(nodes)
                continue
            value_lengths = _compute_lengths(nodes, value_lengths)
        else:
            nodes = [_convert_for_slicing(values)]
            value_lengths = (len(values),)
        lengths = _compute_lengths(X_nodes, lengths)
        if sum(value_lengths) != sum(lengths):
            raise ShapeError(
                f"{argument} has {sum(value_lengths)} rows, but X has {sum(lengths)}.", argument
            )
        columns.append(_repartition(nodes, value_lengths, lengths))
    return columns


def _convert_for_slicing(values: RowValues) -> RowValues:
    """Return a pandas object as is, another frame as a record array, and all else as an array."""
    if is_pandas_object(values):
        return values
    if not is_data_frame(values):
        return convert_to_array(values)
    columns = split_frame_columns(values)
    if len(columns) == 1:
        return columns[0][:, None]
    return np.asarray(np.rec.fromarrays(columns, names=get_column_names(values)))


def _repartition(
    nodes: Sequence[Delayed], node_lengths: Lengths, lengths: Lengths
) -> list[Delayed]:
    """Split the rows of `nodes`, which may be in memory, into partitions of `lengths` rows."""
    node_starts = np.cumsum([0, *node_lengths])
    partitions = []
    for start, stop in pairwise(np.cumsum([0, *lengths])):
        first = min(node_starts.searchsorted(start, "right") - 1, len(nodes) - 1)
        last = max(node_starts.searchsorted(stop) - 1, first)
        rows = slice(start - node_starts[first], stop - node_starts[first])
        is_lazy = dask.is_dask_collection(nodes[first])
        slice_rows = dask.delayed(_slice_rows) if is_lazy else _slice_rows
        partitions.append(slice_rows(rows, *nodes[first : last + 1]))
    return partitions


def _slice_rows(rows: slice, *parts: RowValues) -> RowValues:
    if is_pandas_object(parts[0]):
        return (pd.concat(parts) if len(parts) > 1 else parts[0]).iloc[rows]
    return (np.concatenate(parts) if len(parts) > 1 else parts[0])[rows]


def _get_known_lengths(collection: DaskCollection, partition_count: int) -> Lengths:
    """Return the row count of each partition, or NaN where it is unknown without computing."""
    return (np.nan,) * partition_count if is_dask_frame(collection) else collection.chunks[0]


def _compute_lengths(nodes: Sequence[Delayed], known_lengths: Lengths) -> Lengths:
    if not np.isnan(sum(known_lengths)):
        return known_lengths
    return tuple(dask.compute(*map(dask.delayed(len), nodes)))


def get_partition_nodes(
    collection: DaskCollection, *, optimize: bool, is_shuffled: bool
) -> list[Delayed]:
    """Return a node for each row partition, whose rows have the same order in every run."""
    if is_dask_frame(collection):
        frame = collection.optimize() if optimize else collection
        nodes = frame.to_delayed(optimize_graph=optimize)
    else:
        if collection.numblocks[1:] > (1,):
            collection = collection.rechunk({1: -1})
        nodes = collection.to_delayed(optimize_graph=not is_shuffled).ravel()
    if not is_shuffled:
        return list(nodes)
    graph = _stabilize_disk_shuffles(dict(nodes[0].dask))
    layer = f"ordered-{collection.name if not is_dask_frame(collection) else nodes[0].key[0]}"
    layers = dask.highlevelgraph.HighLevelGraph.from_collections(layer, graph)
    return [DelayedNode(node.key, layers, layer=layer) for node in nodes]


def _prune_columns(arguments: Mapping[str, RowValues]) -> dict[str, RowValues]:
    """Simplify the frames together, so that their shuffles move only the required columns.

    Lowering them first fixes the partitioning, which otherwise depends on those columns.
    """
    frames = {name: rows for name, rows in arguments.items() if is_dask_frame(rows)}
    lowered = _ExprSequence(*(frame.expr.lower_completely() for frame in frames.values()))
    simplified = map(new_collection, lowered.simplify().operands)
    return {**arguments, **dict(zip(frames, simplified, strict=True))}


def _stabilize_disk_shuffles(graph: dict[Any, Any]) -> dict[Any, Any]:
    """Order the output of each disk shuffle by input partition, as Dask's other shuffles do.

    It appends rows in the order in which its tasks finish. Each pass would then see other folds,
    and a later `sample` or `drop_duplicates` would keep other rows.
    """
    replacements: dict[Hashable, Any] = {}
    for key, task in graph.items():
        name = get_key_name(key)
        if name.startswith("shuffle-partition-"):
            write_rows, source_key, *arguments = task
            _, source_index = key
            replacements[key] = (write_rows, (_add_source, source_key, source_index), *arguments)
        elif name.startswith("diskshuffle-") and type(task) is tuple:  # not a persisted result
            replacements[key] = (_sort_by_source, task)
    return graph | replacements


def _add_source(frame: DataFrame, source_index: int) -> DataFrame:
    return frame.assign(**{SOURCE_COLUMN: np.int32(source_index)})


def _sort_by_source(frame: DataFrame) -> DataFrame:
    if SOURCE_COLUMN not in frame.columns:  # an empty partition
        return frame
    return frame.iloc[np.argsort(frame.iloc[:, -1].to_numpy(), kind="stable"), :-1]
