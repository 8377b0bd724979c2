"""The records of a model file in the current format. Their field names are the JSON keys.

A format version may gain term types and keys that have a default. A key at its default is omitted.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from riata.io import ColumnFormat
from riata.models import CommandLineMetadata
from riata.preprocessing.terms import AnyTerm, Count, Fraction
from riata.spec import MAX_DEGREE, AlphaScale, SelectionRule
from riata.utils.typing import ColumnType

FORMAT_NAME = "riata-model"
FORMAT_VERSION = 2

type Number = float | Literal["inf", "-inf", "nan"]  # JSON has only finite numbers.
type Range = tuple[float, float]

_DTYPE_PATTERN = (
    r"^(bool|u?int(8|16|32|64)|float(16|32|64)|str|object|(datetime|timedelta)64\[[A-Za-z]+\])$"
)


class Record(Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class ColumnRecord(Record):
    """An input column. One that no term reads was excluded as an identifier."""

    name: str
    type: ColumnType
    format: ColumnFormat | None = None
    range: Range | None = None
    missing_fraction: Fraction | None = None  # for other programs: Riata takes it from the terms


class InputsRecord(Record):
    degree: Annotated[int, Meta(ge=1, le=MAX_DEGREE)]
    is_frame: bool
    has_names: bool
    needs_offset: bool
    has_formats: bool = True  # False if the model was fitted before they were recorded
    array_ranges: list[Range] | None = None  # of an array that is used as is


class LabelsRecord(Record):
    labels: list[object]  # as `encode_value` returns them
    dtype: Annotated[str, Meta(pattern=_DTYPE_PATTERN)]


class CurveRecord(Record):
    """The validation curve of one l1_ratio and blend. Each list has an item per alpha."""

    l1_ratio: Fraction
    blend: Fraction
    alphas: Annotated[list[Number], Meta(min_length=1)]
    fold_scores: Annotated[list[list[Number]], Meta(min_length=1)]  # a list per fold
    intercepts: list[list[float]]
    n_nonzero: list[Count]
    deviance_explained: list[Number]
    optimality: list[Number]
    n_iter: list[Count]
    fold_deviances: Annotated[list[list[Number]], Meta(min_length=1)] | None = None
    pooled_standard_error: list[Number] | None = None


class CrossValidationRecord(Record):
    select: SelectionRule
    higher_is_better: bool
    curves: Annotated[list[CurveRecord], Meta(min_length=1)]


class HazardRecord(Record):
    """The baseline hazard of a Cox model in one stratum."""

    stratum: Count
    times: list[float]
    log_cumulative: list[float]


class ModelRecord(Record, kw_only=True):
    """A whole file, except for its checksum."""

    format: str
    version: int
    written_by: str
    estimator: str
    options: dict[str, object]  # the estimator's parameters
    family: str
    alpha: Number
    alpha_scale: AlphaScale
    l1_ratio: Fraction
    penalty_variant: str
    solver_name: str = ""
    classes: LabelsRecord | None
    targets: Annotated[list[str], Meta(min_length=2)] | None
    strata: LabelsRecord | None
    hazards: list[HazardRecord] | None
    features: list[str] | None
    intercepts: list[float]
    coefficients: list[list[float]]
    feature_means: list[float] | None = None
    feature_stds: Annotated[list[float], Meta(min_length=1)]
    inputs: InputsRecord
    columns: list[ColumnRecord]  # empty for an array that is used as is
    terms: list[AnyTerm]
    n_rows: Annotated[int, Meta(ge=1, lt=2**62)]
    total_weight: Annotated[float, Meta(gt=0)]
    optimality: Number
    n_iter: Count
    loss_history: list[Number] | None
    cross_validation: CrossValidationRecord | None
    command_line: CommandLineMetadata | None
