"""Run code in a new Python interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT_DIRECTORY = Path(__file__).parents[2]
TIMEOUT_SECONDS = 600

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux resource limits")

# Prepend this to a script to simulate a full disk: writes beyond 200 bytes of a file fail.
FULL_DISK_SCRIPT = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
"""


def start_python(script, directory=PROJECT_DIRECTORY, **environment):
    """Start `python -c script` in `directory`, with additional environment variables."""
    return subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=directory,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_process(process, exit_code=0):
    """Wait for `process`, assert its exit code and return its output."""
    stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == exit_code, stderr
    return subprocess.CompletedProcess(process.args, exit_code, stdout, stderr)


def run_python(script, directory=PROJECT_DIRECTORY, **environment):
    """Run `script` to completion, assert that it succeeds and return its output."""
    return wait_for_process(start_python(script, directory, **environment))
