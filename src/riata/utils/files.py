"""Atomic file writes."""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from riata.utils.typing import FilePath

MAX_LINK_DEPTH = 40


@contextmanager
def open_atomic(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block exits without an exception.

    A pipe, a device or an open file descriptor cannot be replaced, and is written directly.
    """
    if (descriptor := _find_descriptor(path)) is not None:
        # Opening /dev/stdout again would truncate the file that the shell opened for appending.
        for standard_stream in filter(None, (sys.stdout, sys.stderr)):
            standard_stream.flush()
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
        return
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as stream:
            yield stream
        return
    destination = Path(os.path.realpath(path))
    temporary = destination.with_name(f".riata-{secrets.token_hex(6)}.tmp")
    try:
        with temporary.open("xb") as stream:
            if destination.exists():
                shutil.copymode(destination, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(destination)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def _find_descriptor(path: FilePath) -> int | None:
    """Return N if `path` is /dev/fd/N or /proc/self/fd/N, or a link to one such as /dev/stdout."""
    descriptor_path = rf"/(?:dev|proc/{os.getpid()}(?:/task/\d+)?)/fd/(\d+)"
    link = Path(path)
    for _ in range(MAX_LINK_DEPTH):
        link = Path(os.path.realpath(link.parent), link.name)
        if (match := re.fullmatch(descriptor_path, str(link))) and link.exists():
            return int(match[1])
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None
