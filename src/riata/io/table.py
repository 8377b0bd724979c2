"""`RawTable`, a table read from a file whose columns are parsed on demand, and the file errors."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import replace
from functools import cached_property, partial
from typing import NamedTuple, Protocol, override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riata.io import ColumnFormat, ColumnFormats, parsing
from riata.io.columns import (
    TextSample,
    convert_extension,
    convert_to_floats,
    find_stored_format,
    get_column_type,
)
from riata.io.strings import (
    ArrowArray,
    can_merge_variants,
    convert_to_text,
    encode_dictionary,
    format_levels,
    match_pattern,
    merge_label_variants,
    normalize_name,
    quote_value,
    replace_markers,
)
from riata.io.type_inference import CATEGORICAL_TYPES, FileLocale, TextColumn
from riata.utils.exceptions import InvalidDataError
from riata.utils.formatting import suggest_closest_name
from riata.utils.typing import BoolArray, ColumnType, IndexArray

MAX_FILE_BYTES = 2_000_000_000  # Arrow string arrays have 32-bit offsets


class NoRowsError(InvalidDataError):
    """A file is valid, but has no data rows."""


class FileFormatError(InvalidDataError):
    """A file is corrupt, or has a format or an encoding that is not supported."""


class FileSizeError(InvalidDataError):
    """A file exceeds a limit on its bytes, columns or cells."""


@contextmanager
def attribute_errors(source: str) -> Iterator[None]:
    """Raise the errors of the block as `InvalidDataError`, with `source` as field and prefix."""
    try:
        yield
    except InvalidDataError as error:
        error.set_source(source)
        raise
    except (ValueError, pa.ArrowException) as error:
        raise InvalidDataError(f"{source}: {error}", source=source) from None


def validate_file_size(byte_count: int, max_bytes: int = MAX_FILE_BYTES) -> None:
    """Raise a `FileSizeError` if `byte_count` bytes are too many to read at once."""
    if byte_count > max_bytes:
        raise FileSizeError(f"the file exceeds {max_bytes / 1e9:g} GB, the limit of a single read.")


class RowLocation(NamedTuple):
    """A file, and the number that a spreadsheet would show for one of its rows."""

    source: str
    row: int


class _Request(NamedTuple):
    """The arguments of `RawTable.parse_column`."""

    name: str
    column_type: ColumnType | None
    column_format: ColumnFormat | None
    known_labels: Sequence[str | None]


class RawTable:
    """The columns of a file, as strings or in their stored types.

    Parameters
    ----------
    source : str
        The name of the file in messages.
    columns : dict of str to Arrow array
        None stands for a column that was not read.
    row_numbers : ndarray or range
        The 1-based position in the file of each data row.
    notes : list of str
        Assumptions to report to the user. `parse_column` appends to it.
    delimiter : str
        The delimiter of a CSV file.
    is_stored_number : dict of str to ndarray
        For string columns of a workbook, the values that are stored as numbers.
    fallback_locale : FileLocale, optional
        In a streamed file, the locale of the first chunk.

    Attributes
    ----------
    partition_fraction : float
        In a streamed file, how much of its partition the table is, for progress bars.
    formats : dict of str to ColumnFormat
        The format with which `parse_column` last parsed each column.
    is_typed : bool
        Whether the file has types and nulls, so that its strings are read as those of a data frame.
    na_values : tuple of str
        Further values that are missing in every column.
    encoding : str or None
        The encoding of a text file that is not Unicode.
    column_errors : dict of str to InvalidDataError
        The error that parsing a column raises, such as that of a formula without a result.
    """

    def __init__(
        self,
        source: str,
        columns: Mapping[str, ArrowArray | None],
        row_numbers: IndexArray | range,
        notes: list[str],
        delimiter: str = "",
        is_stored_number: Mapping[str, BoolArray] = frozendict(),
        fallback_locale: FileLocale | None = None,
    ) -> None:
        self.source = source
        self.names = list(columns)
        self.row_numbers = row_numbers
        self.row_count = len(row_numbers)
        self.notes = notes
        self.partition_fraction = 1.0
        self.formats: dict[str, ColumnFormat] = {}
        self.is_typed = False
        self.na_values: tuple[str, ...] = ()
        self.encoding: str | None = None
        self.column_errors: Mapping[str, InvalidDataError] = frozendict()
        self._columns = columns
        self._is_stored_number = is_stored_number
        self._added_notes: set[str] = set()
        self._expected_formats: dict[str, ColumnFormat] = {}
        self._has_final_formats = False
        self._delimiter = delimiter
        self._fallback_locale = fallback_locale

    @cached_property
    def locale(self) -> FileLocale:
        # A bound method here would be a reference cycle, which delays the release of the columns.
        get_columns = partial(_iter_distinct_text, self._columns, self._is_stored_number)
        delimiter = "," if self.is_typed else self._delimiter
        return FileLocale(get_columns, delimiter, self._fallback_locale)

    def resolve_name(self, name: str) -> str:
        """Return `name`, or the only column name that differs from it in case, spaces or "_"."""
        if name in self._columns:
            return name
        matches = self._names_by_key.get(normalize_name(name), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            message = f"{self.source}: {name!r} could be {matches[0]!r} or {matches[1]!r}."
        elif len(self.names) == 1:
            message = (
                f"{self.source} has no column {name!r}. Its only column is "
                f"{quote_value(self.names[0])}; the delimiter must be a comma, semicolon, tab or |."
            )
        else:
            suggestion = suggest_closest_name(name, self.names)
            message = f"{self.source} has no column {name!r}.{suggestion}"
        raise InvalidDataError(message, column=name, source=self.source)

    def get_raw_column(self, name: str) -> ArrowArray:
        """Return the column as it is stored in the file."""
        return self._columns[self.resolve_name(name)]

    def expect_formats(self, formats: ColumnFormats, *, is_final: bool = False) -> None:
        """Set the formats that `parse_column` applies to the named columns, if they exist.

        Formats of training yield to another decimal mark or date order that this table shows.
        If `is_final`, they were inferred for all batches of a stream, and no call replaces them.
        """
        if self._has_final_formats:
            return
        self._has_final_formats = is_final
        for name, column_format in formats.items():
            if name in self._columns or len(self._names_by_key.get(normalize_name(name), [])) == 1:
                self._expected_formats[self.resolve_name(name)] = column_format

    def parse_column(
        self,
        name: str,
        column_type: ColumnType | None = None,
        known_labels: Sequence[str | None] = (),
    ) -> ArrowArray:
        """Return the column as `column_type` or as its inferred type, with null for missing.

        `known_labels` are the levels of a model, which are neither normalized nor missing.
        """
        name = self.resolve_name(name)
        if name in self.column_errors:
            raise self.column_errors[name]
        values = self.get_raw_column(name)
        expected = self._expected_formats.get(name)
        if expected and column_type in (None, expected.column_type):
            request = _Request(name, expected.column_type, expected, known_labels)
        else:
            request = _Request(name, column_type, None, known_labels)
        try:
            if values.type == pa.string():
                return self._parse_text(values, request)
            return self._convert_stored(convert_extension(values), request)
        except parsing.ParseError as error:
            value = str(values.slice(error.index, 1).cast(pa.string())[0].as_py()).strip()
            source, row = self.locate_row(error.index)
            raise InvalidDataError(
                f"{self.source}, {self.format_row(error.index)}: column {name!r} has "
                f"{quote_value(value)}, {error}",
                row=row,
                column=name,
                source=source,
            ) from None
        except pa.ArrowException:
            raise InvalidDataError(
                f"{self.source}: column {name!r} has the type {values.type}, which cannot be read "
                f"as {column_type or 'numbers, dates or text'}. Exclude it with --drop "
                f"{shlex.quote(name)}.",
                column=name,
                source=self.source,
            ) from None

    def sample_text(self) -> dict[str, TextSample]:
        """Return a sample of each string column, from which `infer_formats` infers its format."""
        return {
            name: TextSample.from_text(replace_markers(values, self.na_values))
            for name, values in self._columns.items()
            if values is not None and values.type == pa.string()
        }

    def locate_row(self, index: int) -> RowLocation:
        """Return the file and the row number of the data row `index`."""
        return RowLocation(self.source, int(self.row_numbers[index]))

    def format_row(self, index: int) -> str:
        """Describe the location of the data row `index` for a message."""
        source, row = self.locate_row(index)
        return f"row {row}" if source == self.source else f"row {row} of {source}"

    def is_stored_value(self, name: str) -> BoolArray:
        """Return a mask of the values that the file stores with a type, and not as text."""
        name = self.resolve_name(name)
        if name in self._is_stored_number:
            return self._is_stored_number[name]
        return np.full(self.row_count, self.get_raw_column(name).type != pa.string())

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names_by_key = defaultdict(list)
        for name in self.names:
            names_by_key[normalize_name(name)].append(name)
        return names_by_key

    def _add_note(self, name: str, note: str) -> None:
        sentence = f"Column {name!r} {note}."
        if note and sentence not in self._added_notes:
            self._added_notes.add(sentence)
            self.notes.append(sentence)

    def _get_missing_markers(self, request: _Request) -> tuple[str, ...]:
        stored = request.column_format.missing_markers if request.column_format else ()
        return tuple(dict.fromkeys(stored + self.na_values))

    def _parse_text(self, text: ArrowArray, request: _Request) -> ArrowArray:
        name = request.name
        markers = self._get_missing_markers(request)
        is_categorical = request.column_type in CATEGORICAL_TYPES
        column = TextColumn(
            text if is_categorical else self._disambiguate_stored(name, text),
            self.locale,
            is_typed=self.is_typed,
            missing_markers=markers,
        )
        note = ""
        if request.column_format is None:
            column_format, note, _ = column.infer_format(request.column_type)
        else:
            column_format = replace(request.column_format, missing_markers=markers)
            if not self._has_final_formats:
                column_format, note, _ = column.adapt_format(column_format, self._expected_formats)
        self._add_note(name, note)
        self.formats[name] = column_format
        if column_format.column_type in CATEGORICAL_TYPES:
            is_verbatim = self.is_typed and not column_format.is_legacy
            return self._parse_levels(text, request, markers, is_verbatim=is_verbatim)
        suggestion = _suggest_correction(
            name, None if self._has_final_formats else request.column_type
        )
        return column.parse(column_format, suggestion)

    def _parse_levels(
        self, text: ArrowArray, request: _Request, markers: Sequence[str], *, is_verbatim: bool
    ) -> ArrowArray:
        """Return the labels. Those of a text file are normalized, as text has many spellings."""
        encoded = encode_dictionary(text)
        levels = replace_markers(encoded.dictionary, markers)
        if not is_verbatim:
            has_commas = match_pattern(levels, r"\s*-?\d+,\d+\s*").any()
            has_decimal_commas = has_commas and self.locale.find_convention("decimal_mark") == ","
            known_labels = set(request.known_labels)
            if None in known_labels:  # an empty field cannot show which of the two it is
                known_labels -= {None, ""}
                if "None" not in known_labels:  # `pandas.read_csv` reads it as missing
                    levels = replace_markers(levels, ["None"])
            is_known = pc.is_in(levels, pa.array(list(known_labels), pa.string()))
            normalized = format_levels(levels, "," if has_decimal_commas else ".")
            levels = pc.if_else(is_known, levels, normalized)
            if request.column_type is None and can_merge_variants(len(levels), len(text)):
                counts = np.bincount(encoded.indices.drop_null(), minlength=len(levels))
                levels, note = merge_label_variants(levels, counts)
                self._add_note(request.name, note)
        labels = levels.take(encoded.indices)
        return encode_dictionary(labels) if request.column_type == "category" else labels

    def _disambiguate_stored(self, name: str, text: ArrowArray) -> ArrowArray:
        """Write a workbook's stored number 1.234 as 1.2340, which no locale reads as 1234."""
        if name not in self._is_stored_number:
            return text
        is_ambiguous = match_pattern(text, f"-?{parsing.AMBIGUOUS_NUMBER}")
        is_ambiguous &= self._is_stored_number[name]
        return pc.if_else(is_ambiguous, pc.binary_join_element_wise(text, "0", ""), text)

    def _convert_stored(self, values: ArrowArray, request: _Request) -> ArrowArray:
        """Keep the stored type of a column, or convert it to the requested type by way of text."""
        dtype = values.type
        column_type = request.column_type
        markers = self._get_missing_markers(request)
        is_legacy = request.column_format and request.column_format.is_legacy
        keeps_levels = column_type in (None, *CATEGORICAL_TYPES) and not is_legacy
        if pa.types.is_dictionary(dtype) and keeps_levels:
            self.formats[request.name] = request.column_format or ColumnFormat(
                "category", missing_markers=markers
            )
            return _convert_dictionary(values, markers)
        if pa.types.is_dictionary(dtype):
            return self._convert_stored(values.cast(dtype.value_type), request)
        if pa.types.is_null(dtype) and column_type is None:
            return self._convert_stored(values.cast(pa.float64()), request)
        if pa.types.is_decimal(dtype):  # Arrow's direct cast is not correctly rounded
            return self._convert_stored(values.cast(pa.string()).cast(pa.float64()), request)
        stored_type = get_column_type(dtype, request.name) if pa.types.is_primitive(dtype) else None
        if stored_type == "boolean" and column_type == "number":
            stored_type = "number"
        if stored_type is None or column_type not in (None, stored_type):
            return self._parse_text(_convert_to_labels(values), request)
        try:
            column_format = find_stored_format(values, request.name, request.column_format)
        except InvalidDataError as error:
            error.set_source(self.source)
            raise
        column_format = column_format or ColumnFormat(stored_type)
        self.formats[request.name] = replace(column_format, missing_markers=markers)
        if stored_type != "number":
            return values
        if pa.types.is_temporal(dtype):
            return pa.array(convert_to_floats(values), from_pandas=True)
        numbers = replace_markers(values.cast(pa.float64(), safe=False), markers)
        return parsing.validate_finite(numbers)


class ConcatenatedTable(RawTable):
    """The rows of several tables that have the same columns."""

    def __init__(self, source: str, tables: Sequence[RawTable]) -> None:
        self._tables = tables
        self._row_stops = np.cumsum([table.row_count for table in tables])
        columns = {
            name: _concatenate_columns([table.get_raw_column(name) for table in tables])
            for name in tables[0].names
        }
        is_stored_number = {
            name: np.concatenate([table.is_stored_value(name) for table in tables])
            for name, values in columns.items()
            if values.type == pa.string()
            and any(table.is_stored_value(name).any() for table in tables)
        }
        notes = list(dict.fromkeys(note for table in tables for note in table.notes))
        row_numbers = range(self._row_stops[-1])
        delimiter = tables[0].locale.delimiter
        super().__init__(source, columns, row_numbers, notes, delimiter, is_stored_number)
        self.is_typed = all(table.is_typed for table in tables)
        self.na_values = tables[0].na_values
        self.encoding = next((table.encoding for table in tables if table.encoding), None)
        self.column_errors = {
            self.resolve_name(name): error
            for table in reversed(tables)
            for name, error in table.column_errors.items()
        }

    @override
    def locate_row(self, index: int) -> RowLocation:
        table_index = int(self._row_stops.searchsorted(index, "right"))
        table = self._tables[table_index]
        return table.locate_row(index - self._row_stops[table_index] + table.row_count)


class FilePartition(Protocol):
    """A part of a file that can be read independently of the others, one batch at a time."""

    @property
    def path(self) -> str:
        """The absolute path, which is valid for a worker with another working directory."""

    @property
    def byte_count(self) -> int:
        """The estimated size of the partition in memory."""

    @property
    def complete_columns(self) -> frozenset[str]:
        """The numeric columns that, by the file's metadata, have no nulls."""

    def iter_tables(
        self, expected_names: Sequence[str] = (), skipped_names: Collection[str] = ()
    ) -> Iterator[RawTable]:
        """Yield the batches. They list the columns in `skipped_names`, but may lack their data."""


def _iter_distinct_text(
    columns: Mapping[str, ArrowArray | None], is_stored_number: Mapping[str, BoolArray]
) -> Iterator[tuple[str, ArrowArray]]:
    """Yield the distinct values of each string column, without those stored as numbers."""
    for name, values in columns.items():
        if values is not None and values.type == pa.string():
            text = values.filter(~is_stored_number[name]) if name in is_stored_number else values
            yield name, pc.unique(text)


def _convert_to_labels(values: ArrowArray) -> ArrowArray:
    """Convert stored values to the text of their levels. Strings are unchanged."""
    if values.type in (pa.string(), pa.large_string(), pa.string_view()):
        return values.cast(pa.string())
    encoded = encode_dictionary(convert_to_text(values))
    return format_levels(encoded.dictionary, ".").take(encoded.indices)


def _convert_dictionary(values: ArrowArray, markers: Sequence[str]) -> pa.DictionaryArray:
    """Convert the levels of a dictionary to labels, and keep their order."""
    encoded = encode_dictionary(values)
    levels = encode_dictionary(replace_markers(_convert_to_labels(encoded.dictionary), markers))
    indices = levels.indices.take(encoded.indices)
    return pa.DictionaryArray.from_arrays(indices, levels.dictionary, ordered=values.type.ordered)


def _concatenate_columns(columns: list[ArrowArray]) -> ArrowArray:
    """Concatenate in a common type if there is one, and otherwise as text."""
    tables = [pa.table({"": values}) for values in columns]
    try:
        return pa.concat_tables(tables, promote_options="permissive")[0]
    except pa.ArrowException:
        return _concatenate_columns([convert_to_text(values).fill_null("") for values in columns])


def _suggest_correction(name: str, column_type: ColumnType | None) -> str:
    if column_type is not None:
        return "Correct the value or leave it empty."
    argument = shlex.quote(name)
    return (
        f"Correct the value, leave it empty, or use --categorical {argument} or --drop {argument}."
    )
