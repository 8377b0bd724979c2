"""Messages, warnings and errors on standard error, JSON output, and checks of output paths."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import typer
lazy import msgspec

from riata.utils.exceptions import InvalidParameterError
from riata.utils.formatting import escape_unprintable


def print_message(message: str) -> None:
    """Print to standard error, with control characters escaped."""
    if sys.stderr is not None:  # with None, `print` writes to standard output
        print("\n".join(map(escape_unprintable, message.split("\n"))), file=sys.stderr)


def print_json(value: object) -> None:
    """Print `value` as indented JSON. NaN is written as null."""
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


@contextmanager
def report_errors() -> Iterator[None]:
    """Print each distinct warning once, and print an input error without a traceback."""
    printed_warnings = set()

    def print_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
        if str(message) not in printed_warnings:
            printed_warnings.add(str(message))
            print_message(f"Warning: {message}")

    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = print_warning
            yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # the reader has closed the pipe, and Typer exits silently
    except (ValueError, OSError, MemoryError) as error:
        print_message(f"Error: {_format_error(error)}")
        raise typer.Exit(1) from None


def validate_destination(destination: str | None, option: str, *sources: str | None) -> None:
    """Check, before any work, that `destination` can be written and is none of `sources`."""
    if destination is None or destination == "-":
        return
    if os.path.isdir(destination):
        raise InvalidParameterError(f"{destination} is a directory; name a file in it.", option)
    directory = os.path.dirname(destination) or "."
    if not os.path.isdir(directory):
        raise InvalidParameterError(f"The directory {directory} does not exist.", option)
    for source in filter(None, sources):
        with suppress(OSError):
            source_status = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
            if os.path.samestat(source_status, os.stat(destination)):
                raise InvalidParameterError(
                    f"Writing {destination} would overwrite an input; name another file.", option
                )


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error) or "There is not enough memory."
