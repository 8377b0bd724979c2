"""Sample files for the tests of `riata.io`."""

import io

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

CLEAN_CSV = "city,price,n\nZürich,1234.5,1\nKöln,-2.25,\nNone,0.125,3\n"
CLEAN_COLUMNS = {
    "city": ["Zürich", "Köln", "None"],
    "price": [1234.5, -2.25, 0.125],
    "n": [1, None, 3],
}


def parse_columns(table):
    """Return each column of a `RawTable` as a list, with its inferred type."""
    return {name: table.parse_column(name).to_pylist() for name in table.names}


def create_workbook(**sheets):
    """Return the bytes of an xlsx file that has a sheet for each list of rows."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    stream = io.BytesIO()
    workbook.save(stream)
    return stream.getvalue()


def create_parquet(**columns):
    """Return the bytes of a Parquet file."""
    stream = io.BytesIO()
    pq.write_table(pa.table(columns), stream)
    return stream.getvalue()
