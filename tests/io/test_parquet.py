"""Parquet files."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riata.io import parquet
from riata.io.readers import list_partitions, read_table
from tests.io.samples import create_parquet
from tests.support.assertions import raises_data_error


def test_columns_keep_their_stored_types(read_content):
    content = create_parquet(
        n=[1, None],
        x=[np.nan, 0.1],
        money=[Decimal("0.30"), None],
        day=[date(2024, 1, 2), None],
        level=pa.array(["1", "2"]).dictionary_encode(),
        big=[1.0, np.inf],
        nested=[[1], [2]],
        __index_level_0__=[4, 9],
    )
    table = read_content(content)
    assert [table.parse_column(name).to_pylist() for name in table.names[:5]] == [
        [1, None],
        [None, 0.1],
        [0.3, None],
        [date(2024, 1, 2), None],
        ["1", "2"],
    ]
    assert table.parse_column("n").type == pa.float64()
    assert table.get_raw_column("n").type == pa.int64()
    assert table.names[-1] == "nested"
    with raises_data_error(row=2, column="big", match="infinite"):
        table.parse_column("big")
    with raises_data_error(column="nested", match="--drop nested"):
        table.parse_column("nested")


def test_periods_are_dates_if_pandas_has_not_registered_their_type(tmp_path):
    periods = pa.Table.from_pandas(pd.DataFrame({"x": pd.PeriodIndex(["2024Q2", None], freq="Q")}))
    ordinals = pa.table({"x": periods["x"].combine_chunks().storage})
    path = str(tmp_path / "data.parquet")
    pq.write_table(ordinals.replace_schema_metadata(periods.schema.metadata), path)
    assert read_table(path).parse_column("x").to_pylist() == [datetime(2024, 4, 1), None]


def test_partitions_cover_the_rows_of_a_file_with_duplicate_names(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MIN_PARTITION_VALUES", 12)
    arrays = [range(10), [*range(9), None], list("abcdefghij")]
    path = str(tmp_path / "data.parquet")
    pq.write_table(pa.table(list(map(pa.array, arrays)), ["x", "y", "y"]), path, row_group_size=2)
    partitions = list_partitions(path)
    tables = [table for partition in partitions for table in partition.iter_tables()]
    assert [table.row_numbers for table in tables] == [range(1, 5), range(5, 9), range(9, 11)]
    assert tables[-1].parse_column("y_2").to_pylist() == ["i", "j"]
    assert "x" in partitions[0].complete_columns
    assert "y" not in partitions[-1].complete_columns
