"""The JSON container: format name, version, checksum, and the encoding of parameters and labels."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import msgspec
import numpy as np
lazy import pandas as pd

from riata.families import Family, get_family
from riata.persistence.migrations import MIGRATIONS, Document
from riata.persistence.schema import FORMAT_NAME, FORMAT_VERSION, ModelRecord
from riata.utils.exceptions import ModelFileError
from riata.utils.files import open_atomic
from riata.utils.typing import FilePath

HEADER_BYTES = 256  # The start of a file decides whether the remainder is read.
UTF8_BOM = b"\xef\xbb\xbf"


class NotAModelFileError(ModelFileError):
    """The file is not JSON, or does not have the format name."""


class FormatVersionError(ModelFileError):
    """The file has a newer format version than this release reads."""


class CorruptModelFileError(ModelFileError):
    """The file has the format name, but invalid or inconsistent contents."""


def write_record(path: FilePath, record: ModelRecord) -> None:
    """Replace the file atomically, with one line per top-level key."""
    document = msgspec.to_builtins(record)
    document["checksum"] = _compute_checksum(msgspec.json.encode(document))
    lines = [
        b'"%s": %s' % (key.encode(), msgspec.json.encode(value)) for key, value in document.items()
    ]
    with open_atomic(path) as stream:
        stream.write(b"{\n" + b",\n".join(lines) + b"\n}\n")


def read_record(path: FilePath) -> ModelRecord:
    """Read a file of any supported format version as a record of the current one."""
    name = os.fspath(path)
    with open(path, "rb") as stream:
        header = stream.read(HEADER_BYTES).removeprefix(UTF8_BOM)
        text = header + stream.read() if header.lstrip().startswith(b"{") else b"null"
    try:
        document = msgspec.json.decode(text)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        if FORMAT_NAME.encode() in header:
            raise _create_corrupt_file_error(path, error) from None
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise NotAModelFileError(f"{name} is not a Riata model file.", name)
    version = document.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise FormatVersionError(
            f"{name} has format version {version}, which is newer than this Riata reads "
            f"({FORMAT_VERSION}). Upgrade Riata.",
            name,
        )
    with wrap_content_errors(path):
        checksum = document.pop("checksum", None)
        record = msgspec.convert(_migrate_document(document), ModelRecord)
        if checksum is not None and checksum != _compute_checksum(text):
            raise ValueError('it does not match its "checksum"; if you edited it, delete that key')
    return record


@contextmanager
def wrap_content_errors(path: FilePath) -> Iterator[None]:
    """Raise `CorruptModelFileError` for an error that the file's contents cause in the block."""
    try:
        yield
    except ModelFileError:
        raise
    except (msgspec.MsgspecError, ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise _create_corrupt_file_error(path, error) from None
    except ModuleNotFoundError as error:  # for labels that are pandas intervals or periods
        name = os.fspath(path)
        raise ModelFileError(f"{name} requires {error.name}; install it.", name) from None


def _create_corrupt_file_error(path: FilePath, cause: Exception) -> CorruptModelFileError:
    name = os.fspath(path)
    message = f"The model file {name} is corrupt: {str(cause).rstrip('.')}."
    return CorruptModelFileError(message, name)


def _migrate_document(document: Document) -> Document:
    version = document.get("version")
    if not isinstance(version, int) or not (version == FORMAT_VERSION or version in MIGRATIONS):
        raise ValueError(f"there is no format version {version!r}")
    for source_version in range(version, FORMAT_VERSION):
        document = MIGRATIONS[source_version](document)
    return document


def _compute_checksum(text: bytes) -> str:
    """Hash the parsed values instead of the bytes, so that a tool may reformat the file."""
    values = json.loads(text, parse_int=float)
    values.pop("checksum", None)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True, repr=False)
class UnsavedParameter:
    """A placeholder for an object such as a splitter, which parameter validation rejects."""

    type_name: str

    def __repr__(self) -> str:
        return f"<{self.type_name}, which a model file does not keep: set this option again>"


def encode_value(value: object) -> object:
    """Convert a value to JSON types. Any other type becomes an object with one key, its tag."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]")  # `item` makes nanoseconds an integer.
    if isinstance(value, np.generic):
        value = value.item()
    if hasattr(value, "to_dict") and hasattr(value, "index"):  # a pandas Series
        value = value.to_dict() if isinstance(value.index[0], str) else np.asarray(value)
    match value:
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case Decimal():
            return {"decimal": str(value)}
        case datetime():
            return {"datetime": value.isoformat()}
        case date():
            return {"date": value.isoformat()}
        case time():
            return {"time": value.isoformat()}
        case timedelta():
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        case object(left=left, right=right, closed=str(closed)):  # a pandas Interval
            return {"interval": [encode_value(left), encode_value(right), closed]}
        case object(ordinal=int(ordinal), freqstr=str(frequency)):  # a pandas Period
            return {"period": [ordinal, frequency]}
        case Family():
            return {"family": value.to_string()}
        case list() | range():
            return list(map(encode_value, value))
        case tuple():
            return {"tuple": list(map(encode_value, value))}
        case Mapping():
            return {"dict": [list(map(encode_value, item)) for item in value.items()]}
        case UnsavedParameter(type_name):
            return {"not saved": type_name}
        case _ if hasattr(value, "__array__"):
            return {"array": encode_value(np.asarray(value).tolist())}
    return {"not saved": type(value).__name__}


def decode_value(value: object) -> object:
    """Invert `encode_value`."""
    match value:
        case list():
            return list(map(decode_value, value))
        case {"float": "inf" | "-inf" | "nan" as name}:
            return float(name)
        case {"tuple": list(items)}:
            return tuple(map(decode_value, items))
        case {"array": items}:
            return np.array(decode_value(items))
        case {"dict": list(pairs)}:
            return {decode_value(key): decode_value(item) for key, item in pairs}
        case {"decimal": str(text)}:
            return Decimal(text)
        case {"datetime": str(text)}:
            return datetime.fromisoformat(text)
        case {"date": str(text)}:
            return date.fromisoformat(text)
        case {"time": str(text)}:
            return time.fromisoformat(text)
        case {"timedelta": [int(days), int(seconds), int(microseconds)]}:
            return timedelta(days, seconds, microseconds)
        case {"interval": [left, right, str(closed)]}:
            return pd.Interval(
                *pd.Index([decode_value(left), decode_value(right)]).tolist(), closed
            )
        case {"period": [int(ordinal), str(frequency)]}:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case {"family": str(name)}:
            return get_family(name)
        case {"not saved": str(type_name)}:
            return UnsavedParameter(type_name)
        case dict():
            raise ValueError(f"a value has the unknown tags {sorted(value)}")
    return value
