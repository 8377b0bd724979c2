"""The entry point of the `riata` command and of `python -m riata`.

Everything that changes the whole process is here, so that calling `app` has no such side effect.
"""

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from riata.cli import app

INTERRUPT_EXIT_CODE = 128 + signal.SIGINT  # Typer converts KeyboardInterrupt to this code


def main() -> None:
    """Run the command in `sys.argv`, in a process that exits afterwards."""
    _open_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # The objects that imports create never become garbage, and scanning them takes half a second.
    gc.disable()
    try:
        app(prog_name="riata", obj=_freeze_imported_objects)
    except KeyboardInterrupt:
        _exit_immediately()
    except SystemExit as exit_request:
        if exit_request.code == INTERRUPT_EXIT_CODE:
            _exit_immediately()
        raise


def _open_closed_streams() -> None:
    """Point each standard stream that the shell closed, as with `2>&-`, at the null device.

    Otherwise `print` sends messages to standard output, and an output file gets descriptor 2.
    """
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # `open` takes the lowest free descriptor
            setattr(sys, name, open(os.devnull, mode, errors="backslashreplace"))  # noqa: SIM115


def _freeze_imported_objects() -> None:
    gc.freeze()
    gc.enable()


def _exit_immediately() -> NoReturn:
    """Exit without joining worker threads, which cannot be cancelled during a compilation.

    The exception has already unwound the main thread, so temporary output files are removed.
    """
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(INTERRUPT_EXIT_CODE)


if __name__ == "__main__":
    main()
