"""Operations on Arrow string arrays: matching, missing values, and the normalization of labels."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riata.utils.typing import BoolArray, IndexArray

type ArrowArray = pa.Array | pa.ChunkedArray

# These mark a missing value in a column of any type. "Na" and "Nan" are names.
_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", r"\N")
# These mark a missing value among numbers, dates or booleans, but are levels in text.
_PLACEHOLDERS = (
    *("none", "nil", "n.a.", "n.a", "NaT", "-nan", "missing"),
    *("-", "\u2013", "\u2014", "--", "---", "?", "??", ".", "..", "...", "\u2026", ":"),
)
PLACEHOLDER_SET = frozenset(
    variant
    for token in _MISSING + _PLACEHOLDERS
    for variant in (token, token.lower(), token.upper(), token.title())
)
MISSING_TOKENS = pa.array(_MISSING)
PLACEHOLDER_TOKENS = pa.array(sorted(PLACEHOLDER_SET))
_NULL = pa.scalar(None, pa.string())

BOOLEAN_PATTERN = "(?i)true|false"
SAMPLE_SIZE = 32  # the leading values on which an expensive operation is tried first
MAX_DISPLAY_LENGTH = 40
MAX_LEVELS_ALWAYS_MERGED = 20
# In other labels of one or two characters, letter case may be significant.
_CASE_INSENSITIVE_CODES = frozenset(["no", "ja", "si", "ok", "y", "n", "m", "f"])


def convert_to_mask(flags: ArrowArray) -> BoolArray:
    """Convert Arrow booleans to a NumPy mask, with null as False."""
    if flags.null_count:
        flags = flags.fill_null(fill_value=False)
    return flags.to_numpy(zero_copy_only=False)


def match_pattern(text: ArrowArray, pattern: str) -> BoolArray:
    """Return a mask of the values that match the RE2 `pattern` in full."""
    return convert_to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def is_present(values: ArrowArray) -> BoolArray:
    """Return a mask of the values that are not null."""
    return convert_to_mask(values.is_valid())


def replace_with_null(text: ArrowArray, tokens: pa.Array) -> ArrowArray:
    """Trim whitespace, and replace the values that are in `tokens` with null."""
    text = pc.utf8_trim_whitespace(text)
    is_token = pc.is_in(text, tokens)
    return pc.if_else(is_token, _NULL, text) if pc.any(is_token).as_py() else text


def replace_markers(values: ArrowArray, markers: Sequence[str]) -> ArrowArray:
    """Replace the strings or numbers that equal one of `markers` with null."""
    if not markers:
        return values
    if values.type == pa.string():
        is_marker = pc.is_in(pc.utf8_trim_whitespace(values), pa.array(markers))
    else:
        text = pa.array(markers)
        numbers = text.filter(match_pattern(text, r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?"))
        is_marker = pc.is_in(values, numbers.cast(values.type))
    return pc.if_else(is_marker, None, values)


def try_cast(text: ArrowArray, dtype: pa.DataType) -> ArrowArray | None:
    """Cast `text` to `dtype`, or return None if any value is invalid."""
    try:
        text[:SAMPLE_SIZE].cast(dtype)  # a failing cast is slow, since it does not stop early
        return text.cast(dtype)
    except pa.ArrowInvalid:
        return None


def encode_dictionary(values: ArrowArray) -> pa.DictionaryArray:
    """Dictionary-encode `values` as one contiguous array."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    return values.dictionary_encode()


def convert_to_text(values: ArrowArray) -> ArrowArray:
    """Cast values of any flat type to strings, with integral floats in positional notation."""
    if pa.types.is_duration(values.type):  # a cast gives the number of ticks, without their unit
        encoded = encode_dictionary(values.cast(pa.duration("us"), safe=False))
        labels = pa.array(map(str, encoded.dictionary.to_pylist()), pa.string())
        return labels.take(encoded.indices)
    text = values.cast(pa.string())
    if not pa.types.is_floating(values.type):
        return text
    numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    with np.errstate(invalid="ignore"):
        is_integer = (np.abs(numbers) < 2.0**63) & (numbers == np.trunc(numbers))
    integers = pa.array(np.where(is_integer, numbers, 0).astype(np.int64))
    return pc.if_else(is_integer, integers.cast(pa.string()), text)


def normalize_text(text: str) -> str:
    """Compose accents, replace no-break spaces, and strip whitespace and byte-order marks."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip().strip("\ufeff")


def normalize_name(name: str) -> str:
    """Return the key by which column names match: without case, whitespace or underscores."""
    return "".join(normalize_text(name).casefold().replace("_", " ").split())


def quote_value(text: str) -> str:
    """Quote `text` for a message, truncated to `MAX_DISPLAY_LENGTH` characters."""
    return repr(text if len(text) <= MAX_DISPLAY_LENGTH else text[:MAX_DISPLAY_LENGTH] + "...")


def format_levels(distinct_values: pa.Array, decimal_mark: str) -> pa.Array:
    """Return each value's label, which depends neither on the file format nor on other rows."""
    levels = replace_with_null(distinct_values, MISSING_TOKENS)
    is_non_ascii = convert_to_mask(pc.invert(pc.string_is_ascii(levels)))
    if is_non_ascii.any():
        normalized = [normalize_text(level) for level in levels.filter(is_non_ascii).to_pylist()]
        levels = pc.replace_with_mask(levels, is_non_ascii, pa.array(normalized))
    if decimal_mark == ",":
        levels = pc.replace_substring_regex(levels, r"^(-?\d+),(\d+)$", r"\1.\2")
    if match_pattern(levels, rf"-?\d+\.0+|{BOOLEAN_PATTERN}|.* 00:00:00(\.0+)?").any():
        levels = pc.replace_substring_regex(levels, r"^(-?\d+)\.00?$", r"\1")
        levels = pc.replace_substring_regex(levels, r"^(\d{4}-\d\d-\d\d) 00:00:00(\.0+)?$", r"\1")
        levels = pc.if_else(match_pattern(levels, BOOLEAN_PATTERN), pc.utf8_lower(levels), levels)
    return levels


def can_merge_variants(level_count: int, row_count: int) -> bool:
    """Return whether values repeat often enough for variants of a label to be one level."""
    return level_count <= max(row_count / 2, MAX_LEVELS_ALWAYS_MERGED)


def merge_label_variants(levels: pa.Array, counts: IndexArray) -> tuple[pa.Array, str]:
    """Replace variants of a label, such as "Yes", "YES" and "yes.", with the most frequent.

    Return the levels, and a note for the user, which is empty if no label has variants.
    """
    variants_by_key = _group_variants(levels, counts)
    if not variants_by_key:
        return levels, ""
    for key, variants in variants_by_key.items():
        if _is_case_significant(key, variants):
            first, second, *_ = variants
            return levels, f"has both {first!r} and {second!r}, which count as different levels"
    replacements = {
        variant: variants[0] for variants in variants_by_key.values() for variant in variants
    }
    canonical, variant, *_ = next(iter(variants_by_key.values()))
    note = f"has {variant!r}, read as {canonical!r}; --categorical keeps such variants distinct"
    return _map_labels(levels, replacements), note


def replace_labels(text: ArrowArray, replacements: Mapping[str, str]) -> ArrowArray:
    """Replace the values that are keys of `replacements`."""
    if not replacements:
        return text
    encoded = encode_dictionary(text)
    return _map_labels(encoded.dictionary, replacements).take(encoded.indices)


def map_to_known_labels(values: ArrowArray, known_labels: Sequence[str | None]) -> ArrowArray:
    """Replace each value that is a variant of exactly one of `known_labels` with that label."""
    labels = [label for label in known_labels if label]
    labels_by_key = defaultdict(list)
    label_keys = _normalize_labels(pa.array(labels, pa.string())).to_pylist()
    for key, label in zip(label_keys, labels, strict=True):
        labels_by_key[key].append(label)
    encoded = encode_dictionary(values.cast(pa.string()))
    value_keys = _normalize_labels(encoded.dictionary).to_pylist()
    mapped = [
        labels_by_key[key][0] if len(labels_by_key[key]) == 1 else value
        for key, value in zip(value_keys, encoded.dictionary.to_pylist(), strict=True)
    ]
    return pa.array(mapped, pa.string()).take(encoded.indices)


def _map_labels(labels: pa.Array, replacements: Mapping[str, str]) -> pa.Array:
    return pa.array([replacements.get(label, label) for label in labels.to_pylist()], pa.string())


def _normalize_labels(labels: pa.Array) -> pa.Array:
    """Return the key that the variants of a label have in common."""
    keys = pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim_whitespace(labels), "NFKC"))
    keys = pc.replace_substring_regex(keys, r"(\pL)\.$", r"\1")
    return pc.replace_substring_regex(keys, " +", " ")


def _group_variants(levels: pa.Array, counts: IndexArray) -> dict[str, list[str]]:
    """Return the variants of each label that has several, by decreasing frequency."""
    keys = encode_dictionary(_normalize_labels(levels))
    codes = keys.indices.fill_null(len(levels)).to_numpy()
    has_duplicate_key = (np.bincount(codes)[codes] > 1) & is_present(levels)
    if not has_duplicate_key.any():
        return {}
    labels = levels.to_pylist()
    counts_by_code: dict[int, Counter[str]] = defaultdict(Counter)
    for index in np.flatnonzero(has_duplicate_key):
        counts_by_code[int(codes[index])][labels[index]] += int(counts[index])
    return {
        keys.dictionary[code].as_py(): sorted(counter, key=lambda label: (-counter[label], label))
        for code, counter in counts_by_code.items()
        if len(counter) > 1
    }


def _is_case_significant(key: str, variants: list[str]) -> bool:
    """Return whether variants look like the genotypes AA and Aa, or AaBb and AABb."""
    if len(key) < 3:
        return key not in _CASE_INSENSITIVE_CODES
    mixed_case = {
        label.rstrip(".")
        for label in variants
        if label not in (label.lower(), label.upper(), label.title(), label.capitalize())
    }
    return sum(label.isascii() for label in mixed_case) > 1
