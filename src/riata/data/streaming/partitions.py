"""Partitioned input, and passes over it on local threads."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import reduce
from typing import Any, NamedTuple, Protocol

import narwhals.stable.v2 as nw
import numpy as np

from riata.data.splitting import PositionalSplit
from riata.preprocessing.target import exclude_classes
from riata.preprocessing.validation import is_pandas_object, is_scalar, validate_sample_weight
from riata.utils.exceptions import InvalidDataError
from riata.utils.parallel import Executor, ProgressBar
from riata.utils.typing import FloatArray, IndexArray, Merge

MAX_READER_THREADS = 8  # each holds one batch in memory

type RowValues = Any  # an array, or a series or frame of any library, with an element per row
type PartitionHandle = Any  # a `Partition`, or a Dask node that evaluates to one
type Job[A, T] = Callable[[Iterator[RawBatch], A], T]  # reduces the batches of one partition
type Tasks[A] = Sequence[tuple[PartitionHandle, A]]  # each partition, with the job's argument


class RawBatch(NamedTuple):
    """Consecutive rows, in a form that a user could pass to `fit`."""

    X: RowValues  # None in a projected partition
    y: RowValues
    row_arguments: dict[str, RowValues]  # `sample_weight` and `offset`, if present
    source: str  # the location, for error messages
    partition_fraction: float = 1.0  # how much of its partition the batch is, for progress

    def read_sample_weight(self, excluded_classes: tuple[Hashable, ...]) -> FloatArray:
        """Return the validated weights, 0 for `excluded_classes`. They may all be 0 in a batch."""
        values = self.row_arguments.get("sample_weight")
        weight = validate_sample_weight(values, len(self.y), allow_all_zero=True)
        return exclude_classes(self.y, weight, excluded_classes)

    def take_head(self, row_count: int) -> RawBatch:
        """Return a copy of the first `row_count` rows."""
        return RawBatch(
            _copy_head(self.X, row_count),
            _copy_head(self.y, row_count),
            {name: _copy_head(values, row_count) for name, values in self.row_arguments.items()},
            self.source,
        )

    def take_rows(self, rows: IndexArray) -> RawBatch:
        """Return `rows` of a batch of a file, whose X is an Arrow table."""
        return self._replace(
            X=self.X.take(rows),
            y=np.asarray(self.y)[rows],
            row_arguments={name: values[rows] for name, values in self.row_arguments.items()},
        )

    def locate_row(self, row: int) -> tuple[str, int]:
        """Return the source of `row`, and its index there."""
        return self.source, row

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Set this batch as the source of any `InvalidDataError` that the block raises."""
        try:
            yield
        except InvalidDataError as error:
            error.set_source(self.source)
            raise


class Partition(Protocol):
    """The rows that one task reads. It is pickled to the worker that runs the task."""

    def iter_batches(self) -> Iterator[RawBatch]:
        """Yield the same non-empty batches in the same order on every call."""


class Runner(Protocol):
    """Runs the tasks of one pass."""

    shows_progress: bool

    def map_reduce[A, T](
        self, job: Job[A, T], tasks: Tasks[A], merge: Merge[T], executor: Executor
    ) -> T:
        """Run `job` on each task, and merge the results in a fixed order."""

    def iter_results[P, T](
        self, function: Callable[[P], Iterator[T]], partitions: Sequence[P]
    ) -> Iterator[T]:
        """Yield all that `function` yields for each partition, in order and in bounded memory."""


class Pass(Enum):
    """The passes whose results do not depend on which rows a fit excludes."""

    HEAD = auto()
    FORMATS = auto()
    FIRST = auto()
    FOLD_MOMENTS = auto()


@dataclass(frozen=True, eq=False)
class PartitionedData:
    """X, y and the other per-row data of an input that is not in memory."""

    partitions: Sequence[PartitionHandle]
    # The same rows for the first pass. X may lack complete numeric columns, or be None.
    projected_partitions: Sequence[PartitionHandle]
    runner: Runner
    test_split: PositionalSplit | None = None
    excludes_test_rows: bool = False  # from training
    # Returns the `groups` argument in memory, in the order of the partitions' rows.
    align_groups: Callable[[RowValues], RowValues] | None = None
    # The fits with and without the test rows share these results.
    cache: dict[Pass, Any] = field(default_factory=dict)

    def compute_once[T](self, name: Pass, compute: Callable[[], T]) -> T:
        """Return the cached result of a pass, calling `compute` if there is none."""
        if name not in self.cache:
            self.cache[name] = compute()
        return self.cache[name]


class ThreadRunner:
    """Runs passes over local files on threads."""

    shows_progress = True

    def __init__(self) -> None:
        self.pass_count = 0

    def map_reduce[A, T](
        self, job: Job[A, T], tasks: Tasks[A], merge: Merge[T], executor: Executor
    ) -> T:
        """Run `job` on each task, and merge the results from left to right."""
        self.pass_count += 1
        progress_bar = ProgressBar(f"Pass {self.pass_count}", len(tasks), show=None)

        def iter_tracked_batches(partition: Partition) -> Iterator[RawBatch]:
            for batch in partition.iter_batches():
                executor.check_cancelled()
                yield batch
                progress_bar.update(batch.partition_fraction)

        def run_task(task: tuple[Partition, A]) -> T:
            partition, argument = task
            return job(iter_tracked_batches(partition), argument)

        with closing(progress_bar):
            return reduce(merge, executor.imap(run_task, tasks, MAX_READER_THREADS))

    def iter_results[P, T](
        self, function: Callable[[P], Iterator[T]], partitions: Sequence[P]
    ) -> Iterator[T]:
        """Yield all that `function` yields for each partition, on the calling thread."""
        for partition in partitions:
            yield from function(partition)


def _copy_head(values: RowValues, row_count: int) -> RowValues:
    if values is None or is_scalar(values):
        return values
    if nw.dependencies.is_pyarrow_table(values):  # a slice would keep all rows alive
        return values.take(np.arange(min(row_count, len(values))))
    return (values.iloc if is_pandas_object(values) else values)[:row_count].copy()
