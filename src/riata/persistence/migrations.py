"""Conversions of a document from each earlier format version to the next one.

A migration maps JSON values to JSON values. It calls nothing that a later release may change, and
leaves the validation of the keys that it copies to the current schema.
"""

from collections.abc import Callable
from typing import Literal

import msgspec

type Document = dict[str, object]

_RENAMED_KEYS_1 = frozendict(variant="penalty_variant", deviations="feature_stds")


class _Column1(msgspec.Struct, tag_field="encoding", forbid_unknown_fields=True):
    name: str


class _NumericColumn1(_Column1, tag="numeric"):
    kind: Literal["number", "boolean", "date"]
    mean: float
    n_missing: int


class _CategoricalColumn1(_Column1, tag="levels"):
    kind: Literal["text", "category"]
    levels: list[str | None]
    shares: list[float]


class _IdentifierColumn1(_Column1, tag="left out"):
    pass


type _AnyColumn1 = _NumericColumn1 | _CategoricalColumn1 | _IdentifierColumn1


class _Inputs1(msgspec.Struct, forbid_unknown_fields=True):
    columns: list[_AnyColumn1] | None
    degree: int
    is_frame: bool
    has_names: bool
    needs_offset: bool


class _Document1(msgspec.Struct):
    """The keys of format 1 that the migration reads."""

    inputs: _Inputs1
    deviations: list[float]


def migrate_version_1(document: Document) -> Document:
    """Convert format 1, which implies the terms by its columns and degree, to format 2."""
    source = msgspec.convert(document, _Document1)
    inputs = source.inputs
    columns = inputs.columns or []
    terms = _create_terms_1(columns, inputs.degree)
    if inputs.columns is None:
        terms = [{"type": "passthrough", "column_count": len(source.deviations)}]
    migrated = {_RENAMED_KEYS_1.get(key, key): value for key, value in document.items()}
    return migrated | {
        "version": 2,
        "inputs": {
            "degree": inputs.degree,
            "is_frame": inputs.is_frame,
            "has_names": inputs.has_names,
            "needs_offset": inputs.needs_offset,
            "has_formats": False,
        },
        "columns": [
            {
                "name": column.name,
                "type": "text" if isinstance(column, _IdentifierColumn1) else column.kind,
            }
            for column in columns
        ],
        "terms": terms,
    }


def _create_terms_1(columns: list[_AnyColumn1], degree: int) -> list[Document]:
    """Return the terms in the order of format 1. Adjacent numeric columns share a term."""
    terms: list[Document] = []
    pending: list[_NumericColumn1] = []

    def flush_pending() -> None:
        if pending:
            terms.append({"type": "numeric", **_describe_imputation(pending)})
            pending.clear()

    for column in columns:
        if isinstance(column, _NumericColumn1):
            pending.append(column)
            if column.n_missing:
                flush_pending()
                fields = {"columns": [column.name], "missing_counts": [column.n_missing]}
                terms.append({"type": "missing_indicator", **fields})
        elif isinstance(column, _CategoricalColumn1):
            flush_pending()
            levels = {"levels": column.levels, "frequencies": column.shares}
            terms.append({"type": "categorical", "column": column.name, **levels})
    flush_pending()
    factors = [
        column
        for column in columns
        if isinstance(column, _NumericColumn1) and column.kind != "boolean"
    ]
    if degree > 1 and factors:
        terms.append({"type": "polynomial", **_describe_imputation(factors), "degree": degree})
    return terms


def _describe_imputation(columns: list[_NumericColumn1]) -> Document:
    return {
        "columns": [column.name for column in columns],
        "fill_values": [column.mean for column in columns],
    }


# For each earlier format version, the function that converts a document to the next version.
MIGRATIONS: frozendict[int, Callable[[Document], Document]] = frozendict({1: migrate_version_1})
