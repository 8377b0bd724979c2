"""Reading and writing tables: file formats, type inference and column conversion."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from riata.utils.typing import ColumnType

type DateOrder = Literal["day first", "month first"]
type DecimalMark = Literal[".", ","]

SECONDS_PER_DAY = 86_400
DURATION_UNIT = "days"
POSIX_MAX_YEAR = 2068  # the last year that `strptime` reads from two digits


class ColumnFormat(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Everything that is needed to parse any subset of a column's rows. Model files store it.

    A field is None if the values did not determine it.

    Attributes
    ----------
    column_type
        The type of the parsed values.
    decimal_mark
        "." or ",". The other one is the thousands separator, as are spaces and apostrophes.
    unit
        The prefix or suffix of the numbers, such as "$", "%" or "kg". Durations and times of day
        have the unit "days".
    date_order
        The order of day and month in a date such as 01/02/2024.
    max_year
        The last of the hundred years that a two-digit year stands for.
    has_time_zone
        Whether the dates have a time zone or a UTC offset.
    has_missing_tokens
        Whether labels such as "NA" and "" are missing values, as they are in a CSV file.
    missing_markers
        Further values that are missing, from `--na-values`.
    """

    column_type: ColumnType
    decimal_mark: DecimalMark | None = None
    unit: str | None = ""
    date_order: DateOrder | None = None
    max_year: int | None = None
    has_time_zone: bool | None = None
    has_missing_tokens: bool = False
    missing_markers: tuple[str, ...] = ()

    @property
    def is_legacy(self) -> bool:
        """Whether this stands for the format that a format 1 model file did not store."""
        return self.unit is None and self.max_year == POSIX_MAX_YEAR


type ColumnFormats = Mapping[str, ColumnFormat]
"""The formats of a table's columns. Stored numbers, booleans and labels need no entry."""


def get_training_format(
    formats: ColumnFormats | None, name: str, column_type: ColumnType
) -> ColumnFormat:
    """Return the format of a model's column. `formats` is None for a format 1 model file."""
    if formats is None:
        return ColumnFormat(column_type, unit=None, max_year=POSIX_MAX_YEAR)
    return formats.get(name) or ColumnFormat(column_type)
