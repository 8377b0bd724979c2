"""Read xlsx workbooks."""

import io
import re
import zipfile
from collections.abc import Sequence
from typing import Literal, NamedTuple
from xml.sax.saxutils import unescape

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riata.io.parsing import AMBIGUOUS_NUMBER
from riata.io.strings import ArrowArray, convert_to_mask, is_present, match_pattern, normalize_name
from riata.io.table import MAX_FILE_BYTES, FileFormatError, FileSizeError, RawTable
from riata.io.table_detection import (
    MAX_HEADER_SEARCH_ROWS,
    Grid,
    ReadOptions,
    detect_header,
    extract_table,
)
from riata.utils.exceptions import InvalidDataError

MAX_SHEET_AREA = 100_000_000  # from A1 to the farthest value: fastexcel stores empty cells too

UNSAVED_RESULT = "#UNSAVED!"  # stands for the result of a formula that was never calculated

_ERROR_CODE = r"#[A-Z][A-Z/0_]+[!?]|#GETTING_DATA"  # not #N/A, which is a missing value
_TIME_FORMAT_IDS = frozenset([18, 19, 20, 21, 45, 46, 47])  # built in, such as h:mm and [h]:mm:ss
_NONZERO_RESULT = re.compile(rb"</(?:\w+:)?f>\s*<(?:\w+:)?v>(?!0?<)")
_FORMULA_CELL = re.compile(
    rb"<(?P<prefix>\w+:|)c\b(?P<attributes>[^>]*+)(?<!/)>\s*<(?:\w+:)?f\b[^>]*+(?:(?<=/)>|>[^<]*+"
    rb"</(?:\w+:)?f>)\s*(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v>(?P<result>0?)</(?:\w+:)?v>)?\s*"
    rb"</(?:\w+:)?c>"
)


class _SheetScore(NamedTuple):
    is_visible: bool
    expected_name_count: int
    is_two_dimensional: bool


def read_workbook(
    data: bytes, source: str, expected_names: Sequence[str], options: ReadOptions
) -> RawTable:
    """Read the first visible sheet that has the most of `expected_names`."""
    notes: list[str] = []
    try:
        workbook = fastexcel.read_excel(_prepare_workbook(data))
        sheet_name = _select_sheet(workbook, expected_names)
        grid = _read_sheet(workbook, sheet_name)
    except MemoryError:
        raise FileSizeError(
            f"a sheet spans more than {MAX_SHEET_AREA:,} cells, or the workbook decompresses to "
            f"more than {MAX_FILE_BYTES / 1e9:g} GB. Delete cells far from the table, or save it "
            "as CSV."
        ) from None
    except KeyboardInterrupt, SystemExit:
        raise
    except BaseException:  # a panic in the Rust reader is not an Exception
        raise FileFormatError("the zip archive is corrupt, or is not an xlsx workbook.") from None
    if len(workbook.sheet_names) > 1:
        notes.append(f"Read the sheet {sheet_name!r}, one of {len(workbook.sheet_names)}.")
    header = detect_header(grid, expected_names, options, notes)
    table = extract_table(grid, header, source, expected_names, options, notes)
    table.column_errors = _find_cell_errors(table, grid, options.na_values)
    return table


def _prepare_workbook(data: bytes) -> bytes:
    """Check the sizes, and rewrite the cells that fastexcel would misread.

    It aborts the process when memory runs out, rejects a workbook with a recent error code such as
    #SPILL!, reads a formula without a result as empty, and reads a duration as a date in 1900.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise MemoryError
        members = {path: archive.read(path) for path in archive.namelist()}
    is_calculated = not re.search(
        rb'fullCalcOnLoad="(1|true)"', members.get("xl/workbook.xml", b"")
    )
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for path, content in members.items():
            if "worksheets/" in path:
                if _compute_area(content) > MAX_SHEET_AREA:
                    raise MemoryError
                content = _convert_errors_to_text(content, is_calculated=is_calculated)
            elif path.endswith("styles.xml"):
                content = _remove_time_formats(content)
            archive.writestr(path, content)
    return output.getvalue()


def _convert_errors_to_text(sheet_xml: bytes, *, is_calculated: bool) -> bytes:
    """Store error codes as text, and `UNSAVED_RESULT` for each formula without a result."""

    def mark_formula(cell: re.Match[bytes]) -> bytes:
        # The result may be empty text. XlsxWriter saves 0, and asks for a recalculation.
        is_saved = is_calculated if cell["result"] else b't="str"' in cell["attributes"]
        if is_saved:
            return cell[0]
        prefix = cell["prefix"]
        attributes = re.sub(rb' t="\w+"', b"", cell["attributes"])
        value = b"<%sv>%s</%sv>" % (prefix, UNSAVED_RESULT.encode(), prefix)
        return b'<%sc%s t="str">%s</%sc>' % (prefix, attributes, value, prefix)

    if b"<f" in sheet_xml or b":f" in sheet_xml:
        is_calculated = is_calculated or bool(_NONZERO_RESULT.search(sheet_xml))
        sheet_xml = _FORMULA_CELL.sub(mark_formula, sheet_xml)
    return re.sub(rb' t="e"(?=[^<>]*>)', b' t="str"', sheet_xml)


def _remove_time_formats(styles_xml: bytes) -> bytes:
    """Format durations and times of day as the numbers of days that the workbook stores."""
    format_ids = set(_TIME_FORMAT_IDS)
    for element in re.findall(rb"<(?:\w+:)?numFmt [^>]*>", styles_xml):
        attributes = dict(re.findall(r'(\w+)="([^"]*)"', element.decode()))
        code = unescape(attributes["formatCode"], {"&quot;": '"'}).lower()
        code = re.sub(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^]]*\]', "", code)  # literals and colors
        format_ids.discard(int(attributes["numFmtId"]))
        if re.search(r"[hs]|\[m", code) and not re.search(r"[dy]|mmm", code):
            format_ids.add(int(attributes["numFmtId"]))
    alternatives = "|".join(map(str, format_ids)).encode()
    return re.sub(rb'(xf [^>]*?numFmtId=")(?:%s)"' % alternatives, rb'\g<1>0"', styles_xml)


def _compute_area(sheet_xml: bytes) -> int:
    column_labels = set(re.findall(rb' r="([A-Z]+)\d+"[^>/]*>', sheet_xml))
    width = 0
    for letter in max(column_labels, key=lambda label: (len(label), label), default=b""):
        width = 26 * width + letter - ord("A") + 1
    return width * max(map(int, re.findall(rb' r="[A-Z]+(\d+)"[^>/]*>', sheet_xml)), default=0)


def _select_sheet(workbook: fastexcel.ExcelReader, expected_names: Sequence[str]) -> str:
    keys = {normalize_name(name) for name in expected_names}

    def score_sheet(name: str) -> _SheetScore:
        try:
            sheet = workbook.load_sheet(
                name, header_row=None, n_rows=MAX_HEADER_SEARCH_ROWS, dtypes="string"
            )
            values = [value for column in sheet.to_arrow() for value in column.to_pylist() if value]
        except fastexcel.FastExcelError:  # such as a sheet that is only a chart
            return _SheetScore(is_visible=False, expected_name_count=-1, is_two_dimensional=False)
        return _SheetScore(
            is_visible=sheet.visible == "visible",
            expected_name_count=len(keys.intersection(map(normalize_name, values))),
            is_two_dimensional=min(sheet.width, sheet.height) > 1,
        )

    names = workbook.sheet_names
    return names[0] if len(names) == 1 else max(names, key=score_sheet)


def _read_sheet(workbook: fastexcel.ExcelReader, name: str) -> Grid:
    def load_sheet(dtype: Literal["string", "float", "datetime"]) -> fastexcel.ExcelSheet:
        return workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)

    sheet = load_sheet("string")
    text = sheet.to_arrow()
    numbers = load_sheet("float").to_arrow()
    columns = list(map(_restore_precision, text.columns, numbers.columns, strict=True))
    first_column_index = sheet.selected_columns[0].absolute_index if columns else 0
    if not any(match_pattern(column, rf"\D*{AMBIGUOUS_NUMBER}\D*").any() for column in columns):
        return Grid(columns, first_column_index=first_column_index)
    # The text 1.234 is ambiguous, and the stored number is not. Only stored numbers load as dates.
    is_stored_number = [is_present(column) for column in load_sheet("datetime").to_arrow().columns]
    return Grid(columns, is_stored_number=is_stored_number, first_column_index=first_column_index)


def _restore_precision(text: ArrowArray, numbers: ArrowArray) -> ArrowArray:
    """Undo the rounding to nine decimals that fastexcel applies to numbers read as strings."""
    is_number = pa.array(match_pattern(text, r"-?\d+(\.\d+)?"))
    rounded = pc.if_else(is_number, text, None).cast(pa.float64())
    has_lost_digits = pa.array(convert_to_mask(pc.not_equal(rounded, numbers)))
    return pc.if_else(has_lost_digits, numbers.cast(pa.string()), text).fill_null("")


def _find_cell_errors(
    table: RawTable, grid: Grid, na_values: Sequence[str]
) -> dict[str, InvalidDataError]:
    """Return, for each column that has an error code, an error that names its first such cell."""
    errors = {}
    rows = np.asarray(table.row_numbers) - grid.first_row_number
    for name in table.names:
        values = table.get_raw_column(name)
        is_missing = convert_to_mask(pc.is_in(values, pa.array(na_values, pa.string())))
        is_error = match_pattern(values, _ERROR_CODE) & ~is_missing
        if not is_error.any():
            continue
        index = int(is_error.argmax())
        code = values[index].as_py()
        column_index = next(
            candidate
            for candidate, field in enumerate(grid.get_row(rows[index]))
            if field == code
            and pc.all(pc.equal(grid.columns[candidate].take(rows), values)).as_py()
        )
        row = grid.get_row_number(rows[index])
        cell = f"{_format_column_label(grid.first_column_index + column_index)}{row}"
        problem = f"{code!r} in cell {cell}. Correct the cell or leave it empty."
        if code == UNSAVED_RESULT:
            problem = (
                f"a formula without a saved result in cell {cell}. Open the workbook in a "
                "spreadsheet program and save it, so that its formulas are calculated."
            )
        errors[name] = InvalidDataError(
            f"{table.source}, row {row}: column {name!r} has {problem}",
            row=row,
            column=name,
            source=table.source,
        )
    return errors


def _format_column_label(index: int) -> str:
    """Return A for 0, and AA for 26."""
    quotient, remainder = divmod(index, 26)
    prefix = _format_column_label(quotient - 1) if quotient else ""
    return prefix + chr(ord("A") + remainder)
