"""Read CSV and TSV files, whole or in chunks."""

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy import chardet

from riata.io.strings import normalize_name
from riata.io.table import (
    FileFormatError,
    FileSizeError,
    NoRowsError,
    RawTable,
    attribute_errors,
    validate_file_size,
)
from riata.io.table_detection import (
    Grid,
    ReadOptions,
    detect_header,
    extract_table,
    has_total_label,
)
from riata.utils.exceptions import InvalidDataError

ENCODINGS = ("cp1252", "cp1250", "cp1251", "gb18030", "cp932", "euc_kr", "big5hkscs")
# A few words are weak evidence, so the detector's confidence is weighted by prevalence.
ENCODING_PRIORS = frozendict(cp1252=2.0, cp1250=1.3)
BASE_CONFIDENCE = 0.01
WIDE_ENCODING_SIGNATURES = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
DELIMITERS = "\t;|,"  # a tie goes to the one that is less likely to occur inside a field
NO_DELIMITER = "\x1f"  # for a single column: a control character that text does not contain
SPACE_DELIMITER = "\x1e"  # replaces the spaces between fields
SAMPLE_LINES = 200
SAMPLE_BYTES = 1 << 22
MAX_COLUMNS = 200_000
MAX_FIELDS_PER_BYTE = 10  # bounds the memory that the padding of short rows takes
CHUNK_BYTES = 1 << 24
MAX_LINES_PER_FIELD = 1000

_LETTER = re.compile(r"[^\W\deE]|[eE](?![-+\d])")  # a letter that is not an exponent marker
_QUOTED = rb'"(?:[^"]++|"")*+"'
_QUOTED_FIELD = rb"(?<![^\s,;|])" + _QUOTED
_SINGLE_COLUMN_WITH_ROW_NAMES = re.compile(rb'"[^"\n]+"\n"[^"\n]+" [^\s,;|]')  # from R
_DELIMITER_HINT = re.compile(rb'(?i)"?sep=([^\w\s"\x00\x80-\xff]|[\t ])"?[,;\t]*\r?\n')
# For columns that spaces separate, the patterns of an unquoted field, in order of preference.
_SPACED_FIELDS = frozendict(
    words=r"[^ \t\n]++",
    timestamps=r"\d{4}-\d\d-\d\d \d\d:\d\d[^ \t\n]*+|[^ \t\n]++",
    phrases=r"[^ \t\n]++(?: [^ \t\n]++)*+",
)
_PADDING = (b"  ", b"\t", b"\n ", b" \n")
_WORD = re.compile(rb'[^\0- ,;"0-9]+')


class _Text(NamedTuple):
    data: bytes  # UTF-8 without NUL bytes, in which every line ends with a line feed
    encoding: str | None  # None for ASCII, which leaves the encoding of later chunks open


def read_csv(
    data: bytes, expected_names: Sequence[str], options: ReadOptions, notes: list[str]
) -> Grid:
    """Parse the bytes of a file. `expected_names` help to identify the delimiter."""
    return _parse_first_chunk(_decode_text(data, options, notes), expected_names, options)


def _parse_first_chunk(text: _Text, expected_names: Sequence[str], options: ReadOptions) -> Grid:
    data = text.data
    hint = _DELIMITER_HINT.match(data)
    if hint:  # Excel does not show its "sep=" line as a row
        data = data[hint.end() :]
    lines = _sample_lines(data)
    if not lines:
        raise InvalidDataError("the file is empty.")
    keys = {normalize_name(name) for name in expected_names if options.has_header}
    if hint:
        delimiter = hint[1].decode()
    elif _SINGLE_COLUMN_WITH_ROW_NAMES.match(data):
        delimiter = "timestamps"
    else:
        delimiter = _infer_delimiter(lines, keys)
    [(width, _)] = Counter(len(_split_line(line, delimiter)) for line in lines).most_common(1)
    return _parse_grid(text._replace(data=data), delimiter, width, first_row_number=1)


@dataclass(frozen=True)
class CsvPartition:
    """A whole CSV file as a `FilePartition`. Its first chunk sets the delimiter and the header.

    `pyarrow.csv.open_csv` cannot do the chunking: it splits a quoted field that has padding, and
    merges the rows after an unclosed quote without an error. Both checks need whole rows.
    """

    source: str
    path: str
    byte_count: int
    open_stream: Callable[[str], AbstractContextManager[BinaryIO]]
    options: ReadOptions
    complete_columns: frozenset[str] = frozenset()

    def iter_tables(
        self, expected_names: Sequence[str] = (), skipped_names: Collection[str] = ()
    ) -> Iterator[RawTable]:
        """Yield a table for each chunk, with all columns."""
        with attribute_errors(self.source), self.open_stream(self.path) as stream:
            header = None
            first_table: RawTable | None = None
            options = self.options
            encoding_notes: list[str] = []
            grids = _iter_grids(stream, expected_names, options, encoding_notes)
            for grid, byte_count, is_last in grids:
                notes: list[str] = []
                header = header or detect_header(grid, expected_names, options, notes)
                locale = first_table.locale if first_table else None
                try:
                    table = extract_table(
                        grid, header, self.source, expected_names, options, notes, locale
                    )
                except NoRowsError:
                    continue
                if first_table:
                    _validate_chunk(table, grid, first_table.names, is_last=is_last)
                    notes.clear()  # they repeat those of the header, or count rows of one chunk
                else:
                    first_table = table
                notes += encoding_notes
                table.partition_fraction = byte_count / self.byte_count
                yield table


def _iter_grids(
    stream: BinaryIO, expected_names: Sequence[str], options: ReadOptions, notes: list[str]
) -> Iterator[tuple[Grid, int, bool]]:
    """Yield the fields of each chunk, its size in bytes, and whether it is the last."""
    grid = None
    for chunk, is_last in _iter_chunks(stream):
        row_number = 1 if grid is None else grid.first_row_number + grid.row_count
        text = _decode_text(chunk, options, notes, row_number)
        options = replace(options, encoding=text.encoding)
        if grid is None:
            grid = _parse_first_chunk(text, expected_names, options)
            width = int(np.bincount(np.asarray(grid.field_counts)).argmax())
        else:
            grid = _parse_grid(text, grid.delimiter, width, row_number)
        yield grid, len(chunk), is_last


def _validate_chunk(table: RawTable, grid: Grid, names: list[str], *, is_last: bool) -> None:
    last_row = table.row_numbers[-1]
    # A chunk cannot confirm that the row is the sum of the whole file.
    if is_last and has_total_label(grid, last_row - grid.first_row_number):
        raise InvalidDataError(
            f"the last row, {last_row}, seems to contain totals. Delete that row.", row=last_row
        )
    if table.names != names:
        raise InvalidDataError(
            f"the columns change after row {grid.first_row_number - 1}.", row=grid.first_row_number
        )


def _iter_chunks(stream: BinaryIO) -> Iterator[tuple[bytes, bool]]:
    """Yield whole rows, and whether they are the last. No chunk is short enough to be a footer."""
    data = stream.read(CHUNK_BYTES)
    while len(block := stream.read(CHUNK_BYTES)) == CHUNK_BYTES:
        stop = _find_last_row_end(data)
        yield data[:stop], False
        data = data[stop:] + block
    yield data + block, True


def _find_last_row_end(data: bytes) -> int:
    """Return the end of the last nonempty line that is not inside quotes.

    If no nearby line qualifies, the unmatched quote is taken for a literal, such as an inch mark.
    """
    newline = b"\n" if b"\n" in data else b"\r"
    last_line_stop = data.rfind(newline) + 1
    if not last_line_stop:
        raise FileSizeError(f"a row is longer than {CHUNK_BYTES / 1e6:.0f} MB.")
    stop = last_line_stop
    quote_count = data.count(b'"', 0, stop)
    for _ in range(MAX_LINES_PER_FIELD):
        start = data.rfind(newline, 0, stop - 1) + 1
        if not start:
            break
        if quote_count % 2 == 0 and data[start:stop].strip():
            return stop
        quote_count -= data.count(b'"', start, stop)
        stop = start
    return last_line_stop


def _decode_text(
    data: bytes, options: ReadOptions, notes: list[str], first_line_number: int = 1
) -> _Text:
    """Convert `data` to UTF-8, and append a note if its encoding had to be guessed."""
    encoding = options.encoding
    if encoding is None and data.isascii():
        return _Text(_normalize_lines(data), None)
    try:
        text = data.decode(encoding or "utf_8")
    except UnicodeDecodeError as error:
        if encoding is not None or data.startswith(codecs.BOM_UTF8):
            line = first_line_number + data.count(b"\n", 0, error.start)
            raise FileFormatError(
                f"line {line} is not text in {encoding or 'UTF-8'}. Name the file's encoding with "
                "--encoding, or save it as UTF-8 CSV.",
                row=line,
            ) from None
        encoding = options.training_encoding
        if encoding is None or data.startswith(WIDE_ENCODING_SIGNATURES):
            encoding = _detect_encoding(data, error.start)
        if not encoding.startswith("utf"):
            notes.append(f"Read the text as {encoding}; if letters are wrong, pass --encoding.")
        return _decode_text(data, replace(options, encoding=encoding), notes, first_line_number)
    return _Text(_normalize_lines(text.removeprefix("\ufeff").encode()), encoding or "utf_8")


def _detect_encoding(data: bytes, invalid_offset: int) -> str:
    """Return the most likely encoding of `data`, which is not UTF-8 at `invalid_offset`."""
    # A table is mostly digits, so the detector gets only its distinct non-ASCII words.
    window = data[max(invalid_offset - SAMPLE_BYTES, 0) : invalid_offset + SAMPLE_BYTES]
    words = dict.fromkeys(word for word in _WORD.findall(window) if not word.isascii())
    sample = window if data.startswith(WIDE_ENCODING_SIGNATURES) else b" ".join(words)
    candidates = (*ENCODINGS, "utf-16", "utf-32")
    matches = chardet.detect_all(sample, ignore_threshold=True, include_encodings=candidates)
    confidences = {"cp1252": 0.0} | {
        codecs.lookup(match["encoding"]).name: match["confidence"]
        for match in matches
        if match["encoding"]
    }
    return max(
        confidences,
        key=lambda name: (confidences[name] + BASE_CONFIDENCE) * ENCODING_PRIORS.get(name, 1),
    )


def _normalize_lines(data: bytes) -> bytes:
    validate_file_size(len(data))
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        if data.count(b"\0") > len(data) / 4:
            raise FileFormatError(
                "the file is binary, or UTF-16 without a byte-order mark. Save it as UTF-8 CSV, "
                "or pass --encoding utf-16-le."
            )
        data = data.replace(b"\0", b"")  # the padding of fixed-width exports
    return data if data.endswith(b"\n") else data + b"\n"


def _sample_lines(data: bytes) -> list[str]:
    """Return the first nonempty rows, with the delimiters inside quoted fields removed."""
    rows = (match[0] for match in re.finditer(rb"(?:" + _QUOTED_FIELD + rb'|[^"\n]++|")++', data))
    lines = []
    byte_count = 0
    for row in islice((row for row in rows if row.strip()), SAMPLE_LINES):
        line = re.sub(_QUOTED_FIELD, _remove_delimiters, row)
        lines.append(line.decode())
        byte_count += len(row)
        if byte_count > SAMPLE_BYTES and len(lines) > 10:
            break
    return lines


def _remove_delimiters(field: re.Match[bytes]) -> bytes:
    return re.sub(rb'[\t\n ,;|"]', b"", field[0]) or b"0"  # between spaces, "" is still a field


def _split_line(line: str, delimiter: str) -> list[str]:
    if delimiter in _SPACED_FIELDS:
        return re.findall(_SPACED_FIELDS[delimiter], line)
    return line.split(delimiter)


def _infer_delimiter(lines: list[str], keys: set[str]) -> str:
    """Return the delimiter that yields one of the names `keys`, or else splits most lines equally.

    For columns that spaces separate, return a key of `_SPACED_FIELDS`.
    """

    def score_delimiter(delimiter: str) -> tuple[bool, int]:
        split_lines = [line for line in lines if delimiter in line]
        text_lines = (line for line in split_lines if _LETTER.search(line))
        # A comma that is not in the header, and only ever among digits, is part of a number.
        if delimiter not in lines[0] and not any(map(_LETTER.search, split_lines)):
            return False, 0
        fields = (field for line in text_lines for field in line.split(delimiter))
        has_name = bool(keys) and any(normalize_name(field) in keys for field in fields)
        line_counts = Counter(line.count(delimiter) for line in split_lines)
        return has_name, max(line_counts.values(), default=0)

    scores = {delimiter: score_delimiter(delimiter) for delimiter in DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    has_name, consistent_count = scores[best]
    is_rare = best not in lines[0] and consistent_count < min(2, len(lines) / 2)
    is_single_column = not consistent_count or is_rare or normalize_name(lines[0]) in keys
    if has_name:
        return best
    if normalize_name(lines[0]) in keys:
        return NO_DELIMITER
    spacing = max(_SPACED_FIELDS, key=lambda candidate: _count_aligned_lines(lines, candidate))
    aligned_count = _count_aligned_lines(lines, spacing)
    fields = (field for line in lines for field in _split_line(line, spacing))
    has_spaced_name = not keys.isdisjoint(map(normalize_name, fields))
    is_better = is_single_column or (has_spaced_name and aligned_count >= consistent_count)
    if is_better and aligned_count > len(lines) / 2:
        return spacing
    return NO_DELIMITER if is_single_column else best


def _count_aligned_lines(lines: list[str], spacing: str) -> int:
    """Count the lines that have the most frequent number of fields, if that is at least 2."""
    widths = [len(_split_line(line, spacing)) for line in lines]
    [(width, line_count)] = Counter(widths).most_common(1)
    if lines[0].startswith(" ") and widths[0] == width - 1:  # the header above aligned row names
        line_count += 1
    return line_count if width > 1 else 0


def _replace_spaces(data: bytes, spacing: str) -> bytes:
    """Separate the fields with `SPACE_DELIMITER` instead of spaces."""
    field = rb"[ \t]*+(%s(?!\S)|%s)[ \t]*+" % (_QUOTED, _SPACED_FIELDS[spacing].encode())
    delimiter = SPACE_DELIMITER.encode()
    return re.sub(field, rb"\1" + delimiter, data).replace(delimiter + b"\n", b"\n")


def _normalize_quotes(data: bytes, delimiter: str, first_line_number: int) -> bytes:
    """Remove the padding around quoted fields. Raise an error for an unclosed quote."""
    if b'"' not in data:
        return data
    terminators = rf"\x{ord(delimiter):02x}\n"
    padding = "" if delimiter == " " else " *"
    unquoted = rf'{padding}(?:[^" {terminators}][^{terminators}]*)?'
    standard_csv = rf'\A(?:(?:"(?:[^"]|"")*"|{unquoted})[{terminators}])*\z'
    if pc.match_substring_regex(pa.scalar(data, pa.large_binary()), standard_csv).as_py():
        return data

    def remove_padding(match: re.Match[bytes]) -> bytes:
        if match[1] is None:
            line = first_line_number + data.count(b"\n", 0, match.start())
            raise InvalidDataError(
                f"a quote opens a field on line {line} but is not closed at the field's end. "
                'Quote the whole field, and write a quote inside it as "".',
                row=line,
            )
        return match[1]

    closed = rf"({_QUOTED.decode()}){padding}(?=[{terminators}])"
    return re.sub(rf'(?<![^{terminators}]){padding}(?:{closed}|")'.encode(), remove_padding, data)


def _parse_grid(text: _Text, delimiter: str, width: int, first_row_number: int) -> Grid:
    """Parse the rows that have `width` fields at once, and then those of each other width."""
    data = text.data
    separator = delimiter
    if delimiter == NO_DELIMITER:  # unlike an empty line, "" is a row even at the end
        data = re.sub(rb'\n""(?=\n+\Z)', b"\nNA", data)
    elif delimiter == "words" and data[:1] != b" " and not any(map(data.__contains__, _PADDING)):
        separator = " "  # as R writes it; this is ten times as fast as the replacement
    elif delimiter in _SPACED_FIELDS:
        data = _replace_spaces(data, delimiter)
        separator = SPACE_DELIMITER
    data = _normalize_quotes(data, separator, first_row_number)
    _validate_width(data, width)
    table, ragged_rows = _parse_rows(data, separator, width)
    field_counts = np.full(table.num_rows + len(ragged_rows), width)
    grid = Grid(table.columns, delimiter, field_counts, first_row_number=first_row_number)
    if text.encoding and not text.encoding.startswith("utf"):
        grid = replace(grid, encoding=text.encoding)
    if not ragged_rows:
        return grid
    lines_by_width = defaultdict(list)
    for row in ragged_rows:
        lines_by_width[row.actual_columns].append(row.text + "\n")
        field_counts[row.number - 1] = row.actual_columns
    _validate_width(data, max(lines_by_width))
    tables = {width: table}
    for other_width, lines in lines_by_width.items():
        tables[other_width], _ = _parse_rows("".join(lines).encode(), separator, other_width)
    table = pa.concat_tables([tables[key] for key in sorted(tables)], promote_options="default")
    table = table.take(np.argsort(np.argsort(field_counts, kind="stable")))
    columns = [column.fill_null("") for column in table.columns]
    is_quoted = data.startswith(b'"') and not re.search(rb'\n[^"\n]', data[:SAMPLE_BYTES])
    return replace(grid, columns=columns, has_quoted_first_fields=is_quoted)


def _validate_width(data: bytes, width: int) -> None:
    if width > MAX_COLUMNS:
        raise FileSizeError(f"the file has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
    max_field_count = MAX_FIELDS_PER_BYTE * max(len(data), 10**6)
    if width > MAX_FIELDS_PER_BYTE and data.count(b"\n") * width > max_field_count:
        raise FileSizeError(f"a row has {width:,} fields, but most rows have far fewer.")


def _parse_rows(
    data: bytes, delimiter: str, width: int
) -> tuple[pa.Table, list[pa.csv.InvalidRow]]:
    """Return the rows that have `width` fields as string columns, and the other rows."""
    ragged_rows = []

    def collect_row(row: pa.csv.InvalidRow) -> str:
        ragged_rows.append(row)
        return "skip"

    names = [str(index) for index in range(width)]
    table = pa.csv.read_csv(
        pa.BufferReader(data),
        # Threads would not number the ragged rows, and a single block fits a row of any length.
        pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pa.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=collect_row,
        ),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return table, ragged_rows
