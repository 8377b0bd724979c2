"""xlsx workbooks."""

import io
import zipfile
from datetime import datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from riata.io.table import FileSizeError
from tests.io.samples import create_workbook, parse_columns
from tests.support.assertions import raises_data_error


def test_workbook_values_keep_their_types_and_precision(read_content):
    rows = [
        [],
        ["Title"],
        [None, "id", "x", "day", "stored", "text", "sum"],
        [None, "007", 1 / 3, datetime(2024, 1, 2, 3, 4), 1.234, "1.234", "#N/A"],
        [None, "008", 1.5e-13, "2024-02-03", 846, "2,5", "#DIV/0!"],
    ]
    table = read_content(create_workbook(notes=[["a", "b"], ["c", "d"]], data=rows), ["x"])
    assert table.names == rows[2][1:]
    assert table.get_raw_column("id").to_pylist() == ["007", "008"]
    assert table.parse_column("x").to_pylist() == [1 / 3, 1.5e-13]
    expected_days = [datetime(2024, 1, 2, 3, 4), datetime(2024, 2, 3)]
    assert table.parse_column("day").to_pylist() == expected_days
    assert table.parse_column("stored").to_pylist() == [1.234, 846]
    assert table.parse_column("text").to_pylist() == [1234, 2.5]
    with raises_data_error(row=5, column="sum", match="'#DIV/0!'"):
        table.parse_column("sum", "number")


def replace_cell(cell_xml):
    """Return a workbook in which `cell_xml` is the cell C3, in the column "x"."""
    rows = [[None, "y", "x"], [None, 1, "a"], [None, 2, 999], [None, 3, "b"]]
    output = io.BytesIO()
    content = create_workbook(data=rows)
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(output, "w") as archive:
        for path in source.namelist():
            xml = source.read(path).decode()
            archive.writestr(path, xml.replace('<c r="C3" t="n"><v>999</v></c>', cell_xml))
    return output.getvalue()


@pytest.mark.parametrize(
    "cell_xml",
    [
        '<c r="C3"><f>B3*2</f><v /></c>',
        '<c r="C3" t="n"><f t="shared" si="0"/></c>',
        '<c r="C3"><f>B3*2</f><v>0</v></c>',  # as XlsxWriter saves it
        '<c r="C3" t="e"><f>B3/0</f><v>#DIV/0!</v></c>',
        '<c r="C3" t="e"><v>#SPILL!</v></c>',
        '<c r="C3" t="e" vm="1"><f>FILTER(B:B,0)</f><v>#CALC!</v></c>',
    ],
)
def test_cell_without_a_value_is_named_if_its_column_is_parsed(read_content, cell_xml):
    table = read_content(replace_cell(cell_xml))
    assert table.parse_column("y").to_pylist() == [1, 2, 3]
    with raises_data_error(row=3, column="x", match="cell C3"):
        table.parse_column("x")


@pytest.mark.parametrize(
    ("cell_xml", "expected"),
    [
        ('<c r="C3"><f>B3*2</f><v>4</v></c>', "4"),
        ('<c r="C3"><f>B3*0</f><v>0</v></c><c r="D3"><f>B3</f><v>2</v></c>', "0"),
        ('<c r="C3" t="str"><f>""</f><v></v></c>', None),
        ('<c r="C3" t="e"><f>NA()</f><v>#N/A</v></c>', None),
        ('<c r="C3" t="e"><v>#NUM!</v></c>', None),
    ],
)
def test_saved_results_and_missing_markers_are_read(read_content, cell_xml, expected):
    table = read_content(replace_cell(cell_xml), na_values=("#NUM!",))
    assert table.parse_column("x").to_pylist() == ["a", expected, "b"]


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH])
def test_durations_and_times_are_numbers_of_days(read_content, epoch):
    workbook = openpyxl.Workbook()
    workbook.epoch = epoch
    sheet = workbook.active
    sheet.append(["duration", "time", "minutes", "day"])
    sheet.append([timedelta(hours=36), time(18), 0.125, datetime(2024, 1, 2, 3)])
    sheet.append([timedelta(days=70), time(0), 1.125, datetime(2024, 1, 3)])
    sheet.append([timedelta(hours=-3), time(6), 2.125, datetime(2024, 1, 4)])
    for row in 2, 3, 4:
        sheet[f"C{row}"].number_format = '[Red][mm]" of the day"'
    stream = io.BytesIO()
    workbook.save(stream)
    assert parse_columns(read_content(stream.getvalue())) == {
        "duration": [1.5, 70, -0.125],
        "time": [0.75, 0, 0.25],
        "minutes": [0.125, 1.125, 2.125],
        "day": [datetime(2024, 1, 2, 3), datetime(2024, 1, 3), datetime(2024, 1, 4)],
    }


def test_sheet_area_is_limited_before_loading(read_content):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "x"
    workbook.active["XFD1048576"] = "x"
    stream = io.BytesIO()
    workbook.save(stream)
    with pytest.raises(FileSizeError):
        read_content(stream.getvalue())
