"""Locate the table in a grid: its header, and the titles, footnotes and totals around it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riata.io.parsing import parse_numbers
from riata.io.strings import (
    PLACEHOLDER_SET,
    PLACEHOLDER_TOKENS,
    ArrowArray,
    convert_to_mask,
    match_pattern,
    normalize_name,
    normalize_text,
    replace_with_null,
)
from riata.io.table import NoRowsError, RawTable
from riata.io.type_inference import FileLocale
from riata.utils.exceptions import InvalidDataError
from riata.utils.formatting import format_count
from riata.utils.typing import BoolArray, IndexArray

MAX_HEADER_SEARCH_ROWS = 100
MIN_HEADER_SEARCH_ROWS = 10
MAX_HEADER_SEARCH_VALUES = 200_000
MAX_FOOTNOTE_ROWS = 20
INDEX_COLUMN_NAMES = ("", "Unnamed: 0")
ROW_NAMES_FIELD = "row.names"  # R's name for that column

_NUMBER_OR_DATE = re.compile(r"[-+($€£]*\.?\d[-+\d.,:/ eET%)]*")
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_RULE = re.compile(r"[-=]+")
_DEFAULT_NAME = re.compile(r"x\d+")
_FOOTNOTE = re.compile(r"[^\W\d]{2}.*[\s:]|\d rows?\b|^#\s|^```")
_TOTAL_LABEL = re.compile(r"(grand )?totals?\b.*|sum:?|summe|gesamt|totale|totaal", re.IGNORECASE)


class PartitionKey(NamedTuple):
    """A column whose value for a whole file is in the name of a directory, as in region=north."""

    name: str
    value: str | None
    dtype: pa.DataType  # the type that its values in all files have
    is_constant: bool  # over all files


class HeaderlessLayout(NamedTuple):
    """The columns of the file without a header on which a model was fitted."""

    column_count: int
    target_names: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the command line, a model and a file's path say about how to read that file."""

    encoding: str | None = None
    training_encoding: str | None = None  # applies to a file that is not Unicode
    has_header: bool = True
    training_layout: HeaderlessLayout | None = None
    na_values: tuple[str, ...] = ()  # further markers of a missing value
    requested_names: tuple[str, ...] = ()  # an index is a column only if it is named
    partition_keys: tuple[PartitionKey, ...] = ()

    def is_requested(self, name: str, expected_names: Sequence[str]) -> bool:
        """Return whether an option or `expected_names` names the column."""
        return normalize_name(name) in map(normalize_name, (*self.requested_names, *expected_names))

    def select_partition_keys(
        self, stored_names: Sequence[str], expected_names: Sequence[str]
    ) -> list[PartitionKey]:
        """Return the keys that a file does not store. A constant one must be requested."""
        return [
            key
            for key in self.partition_keys
            if normalize_name(key.name) not in map(normalize_name, stored_names)
            and (not key.is_constant or self.is_requested(key.name, expected_names))
        ]


DEFAULT_READ_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class Grid:
    """The fields of a file, or of a chunk of it, as strings. An empty field is "", never null."""

    columns: list[ArrowArray]
    delimiter: str = ""  # CSV only
    field_counts: IndexArray | None = None  # CSV only: the number of fields in each row
    is_stored_number: list[BoolArray] | None = None  # workbooks only: a mask for each column
    first_row_number: int = 1
    first_column_index: int = 0  # workbooks only
    encoding: str | None = None  # CSV only, and None for Unicode
    has_quoted_first_fields: bool = False  # CSV with ragged rows only

    @property
    def row_count(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @cached_property
    def nonempty_rows(self) -> IndexArray:
        """The indices of the rows in which some field is not whitespace."""
        is_nonempty = np.zeros(self.row_count, bool)
        for column in self.columns:
            empty_rows = np.flatnonzero(~is_nonempty)
            if not len(empty_rows):
                break
            is_nonempty[empty_rows] = _is_nonempty(_take_rows(column, empty_rows))
        return np.flatnonzero(is_nonempty)

    def get_rows(self, start: int, count: int) -> list[list[str]]:
        """Return up to `count` rows from index `start`, with stripped fields."""
        columns = [column.slice(start, count).to_pylist() for column in self.columns]
        return [[field.strip() for field in row] for row in zip(*columns, strict=True)]

    def get_row(self, index: int) -> list[str]:
        """Return the stripped fields of one row."""
        return [column[index].as_py().strip() for column in self.columns]

    def get_row_number(self, index: int) -> int:
        """Return the number that a spreadsheet would show for the row."""
        return self.first_row_number + int(index)


@dataclass(frozen=True)
class Header:
    """The header of a table. It applies to every chunk of a streamed file."""

    fields: list[str]
    field_count: int  # in the file, before the row was padded to the width of the grid
    row_number: int
    has_unit_row: bool  # whether the first nonempty row below contains units
    is_single_column: bool
    has_row_names: bool = False  # the first column then has no field in the file's header


def detect_header(
    grid: Grid, expected_names: Sequence[str], options: ReadOptions, notes: list[str]
) -> Header:
    """Find the header below any title rows, and append a note for the rows that are skipped."""
    nonempty_rows = grid.nonempty_rows
    if not len(nonempty_rows):
        raise InvalidDataError("the file is empty.")
    start = int(nonempty_rows[0])
    search_row_count = min(MAX_HEADER_SEARCH_ROWS, MAX_HEADER_SEARCH_VALUES // len(grid.columns))
    head = grid.get_rows(start, max(MIN_HEADER_SEARCH_ROWS, search_row_count))
    is_single_column = sum(map(any, zip(*head, strict=True))) == 1
    if not options.has_header and not all(map(_DEFAULT_NAME.fullmatch, filter(None, head[0]))):
        return _create_header(grid, options.training_layout, is_single_column=is_single_column)
    index = start + _select_header_row(head, expected_names, grid.get_row_number(start))
    if title_count := int(nonempty_rows.searchsorted(index)):
        titles = format_count(title_count, "title row")
        notes.append(f"Skipped {titles}: the header is row {grid.get_row_number(index)}.")
    below = nonempty_rows[title_count + 1 : title_count + 4]
    has_unit_row = len(below) == 3 and _is_unit_row(*map(grid.get_row, below))
    if has_unit_row:
        notes.append(
            f"Skipped row {grid.get_row_number(below[0])}, which contains units or dashes."
        )
    fields = head[index - start]
    field_count = len(fields) if grid.field_counts is None else int(grid.field_counts[index])
    header = Header(fields, field_count, grid.get_row_number(index), has_unit_row, is_single_column)
    if _has_row_names(grid, field_count, nonempty_rows[title_count + 1 :]):
        fields = [ROW_NAMES_FIELD, *fields[:-1]]
        return replace(header, fields=fields, field_count=field_count + 1, has_row_names=True)
    return header


def extract_table(
    grid: Grid,
    header: Header,
    source: str,
    expected_names: Sequence[str],
    options: ReadOptions,
    notes: list[str],
    fallback_locale: FileLocale | None = None,
) -> RawTable:
    """Return the data rows of `grid` below `header`, without footnotes, totals or an index."""
    rows = _select_data_rows(grid, header, notes)
    row_numbers = rows + grid.first_row_number
    columns = [_take_rows(column, rows) for column in grid.columns]
    # A later chunk of a streamed file can be wider than the first.
    fields = header.fields + [""] * (len(columns) - len(header.fields))
    if grid.field_counts is not None:
        field_counts = grid.field_counts[rows]
        _validate_field_counts(fields, header.field_count, columns, field_counts, row_numbers)
    indices = _select_columns(fields, columns, expected_names, options, notes)
    if header.has_row_names and not options.is_requested(ROW_NAMES_FIELD, expected_names):
        notes.append("Excluded the row names: the header has no field for the first column.")
        indices = indices[1:]
    names = deduplicate_names([fields[index] or f"column_{index + 1}" for index in indices], notes)
    index_by_name = dict(zip(names, indices, strict=True))
    is_stored_number = {}
    if masks := grid.is_stored_number:
        is_stored_number = {name: masks[index][rows] for name, index in index_by_name.items()}
    columns_by_name = {name: columns[index] for name, index in index_by_name.items()}
    for key in options.select_partition_keys(names, expected_names):
        columns_by_name[key.name] = pa.repeat(key.value or "", len(rows))
    table = RawTable(
        source,
        columns_by_name,
        row_numbers,
        notes,
        grid.delimiter,
        is_stored_number,
        fallback_locale,
    )
    table.na_values = options.na_values
    table.encoding = grid.encoding
    return table


def has_total_label(grid: Grid, index: int) -> bool:
    """Return whether the first nonempty field of a row is a label such as "Total"."""
    return bool(_TOTAL_LABEL.fullmatch(next(filter(None, grid.get_row(index)), "")))


def deduplicate_names(fields: Sequence[str], notes: list[str]) -> list[str]:
    """Return single-line column names, with a numeric suffix on each repeated name."""
    names = [re.sub(r"\s*[\r\n]\s*", " ", normalize_text(field)) for field in fields]
    used_names = set(names)
    occurrences: Counter[str] = Counter()
    renamings = []
    for index, name in enumerate(names):
        occurrences[name] += 1
        if occurrences[name] > 1:
            while f"{name}_{occurrences[name]}" in used_names:
                occurrences[name] += 1
            names[index] = f"{name}_{occurrences[name]}"
            used_names.add(names[index])
            renamings.append(f"a second {name!r} is called {names[index]!r}")
    if renamings:
        remainder = f", and so on for {len(renamings) - 1} more" if len(renamings) > 1 else ""
        notes.append(f"Column names repeat: {renamings[0]}{remainder}.")
    return names


def _create_header(
    grid: Grid, layout: HeaderlessLayout | None, *, is_single_column: bool
) -> Header:
    """Name the columns x0, x1, ... A file to predict may lack the targets of the training file."""
    start = int(grid.nonempty_rows[0])
    width = len(grid.columns) if grid.field_counts is None else int(grid.field_counts[start])
    if layout is None:
        names = [f"x{index}" for index in range(width)]
    else:
        names = [f"x{index}" for index in range(layout.column_count)]
        if width != len(names):
            names = [name for name in names if name not in layout.target_names]
        if width != len(names):
            raise InvalidDataError(
                f"the file has {format_count(width, 'column')} and no header, but the model was "
                f"fitted on {layout.column_count:,}. Pass the same columns in the same order; only "
                "the target may be absent."
            )
    return Header(
        names,
        width,
        grid.get_row_number(start - 1),
        has_unit_row=False,
        is_single_column=is_single_column,
    )


def _has_row_names(grid: Grid, header_field_count: int, rows: IndexArray) -> bool:
    """Return whether `rows` start with distinct names that the header omits, as R writes them."""
    if grid.field_counts is None or not len(rows):
        return False
    # A footnote has one field, and `_validate_field_counts` reports any other short row.
    is_long = grid.field_counts[rows] == header_field_count + 1
    if is_long.sum() <= len(rows) / 2:
        return False
    rows = rows[is_long]
    row_names = _take_rows(grid.columns[0], rows)
    if not _is_nonempty(_take_rows(grid.columns[header_field_count], rows)).any():
        return False  # a trailing delimiter
    if pc.count_distinct(row_names).as_py() < len(rows):
        return False
    if grid.delimiter != "," or grid.has_quoted_first_fields:
        return True
    # Otherwise the extra field may be a comma in a value, as in Smith, John.
    sequence = pa.array(np.arange(1, len(rows) + 1)).cast(pa.string())
    return len(rows) > 1 and bool(convert_to_mask(pc.equal(row_names, sequence)).all())


def _select_header_row(
    rows: list[list[str]], expected_names: Sequence[str], first_row_number: int
) -> int:
    """Return the first row that spans most of the table, unless another is clearly the header."""
    keys = {normalize_name(name) for name in expected_names}
    widths = [_count_header_fields(row) for row in rows]
    name_counts = [len(keys.intersection(map(normalize_name, row))) if keys else 0 for row in rows]

    def is_better(index: int, best: int) -> bool:
        is_widest = widths[index] > max(widths[:index])
        follows_blank = not widths[index - 1] and index > best + 1 and widths[index] >= widths[best]
        if name_counts[index] < name_counts[best]:
            return False
        if not ((name_counts[index] or is_widest or follows_blank) and _is_text_row(rows[index])):
            return False
        precedes_numbers = _precedes_numbers(rows[index], rows[index + 1 : index + 4])
        if name_counts[index] > name_counts[best]:
            return is_widest or (
                precedes_numbers and widths[index] >= min(widths[best], widths[index + 1])
            )
        return precedes_numbers and (is_widest or (follows_blank and not name_counts[best]))

    best = next(index for index, width in enumerate(widths) if width > max(widths) / 2)
    if best and name_counts[best - 1] > name_counts[best] and not _is_text_row(rows[best]):
        best -= 1  # a header that leaves most columns unnamed
    for index in range(best + 1, len(rows)):
        if is_better(index, best):
            best = index
    fields = list(filter(None, rows[best]))
    numbers = list(filter(_NUMBER.fullmatch, fields))
    # A row without any of the expected names is data if most of its fields are numbers.
    is_numeric = len(numbers) == len(fields) or (bool(keys) and len(numbers) > len(fields) / 2)
    if not name_counts[best] and is_numeric and not _is_sequence(numbers):
        row = first_row_number + best
        raise InvalidDataError(
            f"row {row} contains numbers, not names. Add a row of column names, or pass "
            "--no-header to name the columns x0, x1, and so on.",
            row=row,
        )
    return best


def _count_header_fields(row: list[str]) -> int:
    """Count the nonempty fields, and the unnamed index column that pandas and R write first."""
    if len(row) > 1 and not row[0] and all(row[1:]):
        return len(row)
    return len(row) - row.count("")


def _is_text_row(row: list[str]) -> bool:
    return not any(
        field in PLACEHOLDER_SET or _NUMBER_OR_DATE.fullmatch(field) for field in row if field
    )


def _precedes_numbers(row: list[str], rows_below: list[list[str]]) -> bool:
    return any(
        name and _NUMBER_OR_DATE.fullmatch(field)
        for row_below in rows_below
        for name, field in zip(row, row_below, strict=True)
    )


def _is_sequence(numbers: list[str]) -> bool:
    """Return whether `numbers` could be column names, such as 0, 1, 2 or consecutive years."""
    if not all(number.isdecimal() and len(number) < 8 for number in numbers):
        return False
    is_consecutive = all(int(second) == int(first) + 1 for first, second in pairwise(numbers))
    return is_consecutive and (numbers[0] == "0" or len(numbers) > 2)


def _is_unit_row(row: list[str], *rows_below: list[str]) -> bool:
    """Return whether `row` has only dashes, or words such as "kg" only above numbers."""
    if all(map(_RULE.fullmatch, filter(None, row))) and sum(map(bool, row)) > 1:
        return True
    is_numeric = [
        any(map(_NUMBER_OR_DATE.fullmatch, column)) for column in zip(*rows_below, strict=True)
    ]
    is_unit = [
        is_numeric_column and not _NUMBER_OR_DATE.match(field)
        for field, is_numeric_column in zip(row, is_numeric, strict=True)
        if field not in PLACEHOLDER_SET
    ]
    return sum(is_numeric) > 1 and bool(is_unit) and all(is_unit)


def _is_nonempty(text: ArrowArray) -> BoolArray:
    return convert_to_mask(pc.not_equal(pc.utf8_trim_whitespace(text), ""))


def _take_rows(column: ArrowArray, rows: IndexArray) -> ArrowArray:
    is_contiguous = rows[-1] - rows[0] + 1 == len(rows)
    return column.slice(int(rows[0]), len(rows)) if is_contiguous else column.take(rows)


def _select_data_rows(grid: Grid, header: Header, notes: list[str]) -> IndexArray:
    start = max(header.row_number + 1 - grid.first_row_number, 0)  # 0 in a later chunk
    unit_row_count = 1 if start and header.has_unit_row else 0
    rows = grid.nonempty_rows[grid.nonempty_rows.searchsorted(start) + unit_row_count :]
    if not len(rows):
        raise NoRowsError("the file has a header but no data rows.")
    if header.is_single_column:  # an empty line is then a missing value
        rows = np.arange(start, rows[-1] + 1)
    else:
        rows = _drop_footnotes(grid, rows, notes)
    rows = _drop_total(grid, rows, notes)
    if empty_count := int(rows[-1] + 1 - start - len(rows)) - unit_row_count:
        notes.append(f"Skipped {format_count(empty_count, 'empty row')}.")
    return rows


def _drop_footnotes(grid: Grid, rows: IndexArray, notes: list[str]) -> IndexArray:
    """Drop trailing rows of one text field that follow an empty row or start a comment."""
    stop = len(rows)
    for index in range(len(rows) - 1, max(0, len(rows) - 1 - MAX_FOOTNOTE_ROWS), -1):
        text, *other_fields = grid.get_row(rows[index])
        if any(other_fields) or not _FOOTNOTE.search(text[:200]):
            break
        if rows[index] > rows[index - 1] + 1 or text.startswith(("# ", "```")):
            stop = index
    if stop < len(rows):
        footnotes = format_count(len(rows) - stop, "footnote row")
        notes.append(f"Skipped {footnotes}, from row {grid.get_row_number(rows[stop])}.")
    return rows[:stop]


def _drop_total(grid: Grid, rows: IndexArray, notes: list[str]) -> IndexArray:
    """Drop the last row if it is labelled as a total and some value is the sum of its column."""
    if len(rows) < 3 or not has_total_label(grid, rows[-1]):
        return rows
    if not any(_ends_with_sum(_take_rows(column, rows)) for column in grid.columns):
        return rows
    notes.append(f"Skipped row {grid.get_row_number(rows[-1])}, which contains totals.")
    return rows[:-1]


def _ends_with_sum(text: ArrowArray) -> bool:
    for decimal_mark in ".,":
        numbers = parse_numbers(replace_with_null(text, PLACEHOLDER_TOKENS), decimal_mark)
        if np.isfinite(numbers[-1]) and numbers[-1] and not np.isinf(numbers).any():
            with np.errstate(over="ignore", invalid="ignore"):
                if np.isclose(np.nansum(numbers[:-1]), numbers[-1], rtol=1e-3, atol=0):
                    return True
    return False


def _validate_field_counts(
    fields: list[str],
    header_field_count: int,
    columns: list[ArrowArray],
    field_counts: IndexArray,
    row_numbers: IndexArray,
) -> None:
    """Reject ragged rows, whose values may have shifted."""
    named_count = max(index for index, field in enumerate(fields) if field) + 1
    has_unnamed_value = np.zeros(len(row_numbers), bool)
    for column in columns[named_count:]:
        has_unnamed_value |= _is_nonempty(column)
    is_long = has_unnamed_value & (field_counts > header_field_count)
    is_ragged = is_long | (field_counts < named_count)
    if is_ragged.any():
        index = int(is_ragged.argmax())
        if is_long[index]:
            suggestion = "Quote any field that contains the delimiter."
        else:
            suggestion = "Complete the row or delete it; a missing value needs an empty field."
        raise InvalidDataError(
            f"row {row_numbers[index]} has {format_count(int(field_counts[index]), 'field')}, but "
            f"the header has {header_field_count}. {suggestion}",
            row=row_numbers[index],
        )


def _select_columns(
    fields: list[str],
    columns: list[ArrowArray],
    expected_names: Sequence[str],
    options: ReadOptions,
    notes: list[str],
) -> list[int]:
    """Return the indices of the columns, without empty unnamed ones or a leading row index."""
    indices = [
        index for index, column in enumerate(columns) if fields[index] or _is_nonempty(column).any()
    ]
    first = indices[0]
    is_expected = options.is_requested(fields[first] or f"column_{first + 1}", expected_names)
    if fields[first] in INDEX_COLUMN_NAMES and len(indices) > 1 and not is_expected:
        is_unique = pc.count_distinct(columns[first]).as_py() == len(columns[first])
        if is_unique and match_pattern(columns[first], r"\s*\d+\s*").all():
            notes.append("Excluded the unnamed first column, which is a row index.")
            return indices[1:]
    return indices
