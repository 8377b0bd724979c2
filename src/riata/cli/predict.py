"""`riata predict`."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from riata.cli.columns import parse_features, parse_numbers, parse_row_arguments, split_names
from riata.cli.console import print_message, validate_destination
from riata.cli.loading import InputFiles, open_runner, read_sparse_features
from riata.data.streaming.partitions import Runner
from riata.estimators import load
from riata.estimators.base import PenalizedEstimator
from riata.io import ColumnFormats
from riata.io.strings import ArrowArray
from riata.io.table import FilePartition, RawTable
from riata.io.table_detection import ReadOptions
from riata.io.writers import write_tables
from riata.preprocessing.data_checks import Findings, record_findings
from riata.preprocessing.target import normalize_label
from riata.utils.exceptions import InvalidParameterError
from riata.utils.formatting import format_count
from riata.utils.parallel import ProgressBar
from riata.utils.typing import FeatureInput, LabelArray


def run_predict(
    model_path: str,
    patterns: Sequence[str],
    *,
    id_columns: Sequence[str],
    times: Sequence[str],
    destination: str | None,
    stream: bool,
    scheduler: str | None,
    read_options: ReadOptions,
) -> None:
    """Write a row of predictions for each row of the files, in order."""
    row_count = 0

    def count_rows(table: pa.Table) -> pa.Table:
        nonlocal row_count
        row_count += len(table)
        return table

    with open_runner(scheduler) as runner:
        validate_destination(destination, "--out", model_path, *patterns)
        predictor = _Predictor(load(model_path), id_columns, parse_numbers(times, "--times"))
        files = InputFiles.from_patterns(
            patterns,
            read_options,
            model=predictor.model.fitted_model_,
            must_stream=stream or scheduler is not None,
        )
        validate_destination(destination, "--out", *files.paths)
        if predictor.times and not predictor.model.fitted_model_.training.family.is_survival:
            raise InvalidParameterError("--times requires a model of --family cox.", "--times")
        with closing(predictor.predict_files(files, runner)) as tables:
            write_tables(map(count_rows, tables), destination)
    if destination not in (None, "-"):
        print_message(f"Wrote {format_count(row_count, 'prediction')} to {destination}.")


class _OutputBatch(NamedTuple):
    table: pa.Table
    findings: Findings
    partition_fraction: float


@dataclass(frozen=True)
class _Predictor:
    """Converts input tables to output tables. It is pickled to Dask workers."""

    model: PenalizedEstimator
    id_columns: Sequence[str]
    times: list[float]
    stream_formats: ColumnFormats | None = None  # those of the first batch, which hold for all

    @property
    def _required_names(self) -> list[str]:
        return list(self.model.fitted_model_.training.feature_encoder.required_columns)

    def predict_files(self, files: InputFiles, runner: Runner) -> Generator[pa.Table]:
        """Yield the output, in one table unless the files are streamed."""
        if files.partitions:
            yield from self._predict_streamed(files, runner)
        elif files.is_svmlight:
            yield self._predict_svmlight(files.paths[0])
        else:
            with files.open_table(self._required_names) as table:
                output = self._predict_table(table)
            del table  # release the input before the output is formatted
            output.findings.emit_warnings()
            yield output.table

    def _predict_streamed(self, files: InputFiles, runner: Runner) -> Iterator[pa.Table]:
        predictor = replace(self, stream_formats=self._validate_first_batch(files))
        findings = Findings()
        show_progress = None if runner.shows_progress else False
        with closing(ProgressBar("Reading", len(files.partitions), show_progress)) as progress_bar:
            for batch in runner.iter_results(predictor.predict_partition, files.partitions):
                yield batch.table
                findings += batch.findings
                progress_bar.update(batch.partition_fraction)
        findings.emit_warnings()

    def _validate_first_batch(self, files: InputFiles) -> ColumnFormats:
        """Raise any error that all files share before output starts, and return the formats."""
        table = files.read_first_batch(self._required_names)
        self._predict_table(table)
        for note in table.notes:
            print_message(note)
        return table.formats

    def predict_partition(self, partition: FilePartition) -> Iterator[_OutputBatch]:
        """Yield the output for each batch of a streamed partition."""
        for table in partition.iter_tables(self._required_names):
            yield self._predict_table(table)

    def _predict_svmlight(self, source: str) -> pa.Table:
        if self.id_columns:
            raise InvalidParameterError(
                "--id requires a table; an svmlight file has no named columns.", "--id"
            )
        X = read_sparse_features(source, self.model.fitted_model_)
        return pa.table(self._compute_outputs(X, {}))

    def _predict_table(self, table: RawTable) -> _OutputBatch:
        fitted = self.model.fitted_model_
        if self.stream_formats is not None:
            table.expect_formats(self.stream_formats, is_final=True)
        row_columns = {}
        if metadata := fitted.cli_metadata:
            table.expect_formats(metadata.column_formats)
            names = {
                "offset": metadata.offset,
                "exposure": metadata.exposure,
                "strata": metadata.strata,
            }
            row_columns = {argument: name for argument, name in names.items() if name}
        X = parse_features(table, fitted.training.feature_encoder)
        row_arguments = parse_row_arguments(table, row_columns, np.arange(table.row_count))
        id_names = map(table.resolve_name, split_names(self.id_columns, table.names))
        ids = {name: table.get_raw_column(name) for name in id_names}
        with record_findings() as record:
            outputs = self._compute_outputs(X, row_arguments)
        if conflicts := ids.keys() & outputs.keys():
            raise InvalidParameterError(
                f"--id {min(conflicts)} has the name of an output column; rename it.", "--id"
            )
        findings = record.findings.locate_rows(table.locate_row)
        return _OutputBatch(pa.table(ids | outputs), findings, table.partition_fraction)

    def _compute_outputs(
        self, X: FeatureInput, row_arguments: dict[str, LabelArray]
    ) -> dict[str, LabelArray | ArrowArray]:
        model = self.model
        encoder = model.fitted_model_.training.target_encoder
        if encoder.classes is not None:
            labels = list(map(normalize_label, encoder.classes.tolist()))
            probabilities = model.predict_proba(X, **row_arguments).T
            outputs = {"prediction": pa.array(labels).take(np.argmax(probabilities, axis=0))}
            names = [f"probability_{label}" for label in labels]
            return outputs | dict(zip(names, probabilities, strict=True))
        predictions = model.predict(X, **row_arguments)
        if encoder.target_names:
            names = [f"prediction_{name}" for name in encoder.target_names]
            return dict(zip(names, predictions.T, strict=True))
        outputs = {"prediction": predictions}
        if self.times:
            names = [f"survival_{time:g}" for time in self.times]
            survival = model.predict_survival(X, self.times, **row_arguments)
            outputs.update(zip(names, survival.T, strict=True))
        return outputs
