"""Run the `riata` command in the test process."""

import io
import json
import shlex

import pandas as pd
from typer.testing import CliRunner

from riata.cli import app


def run_command(command, exit_code=0, stdin=None):
    """Run `riata command`, assert its exit code and return the result."""
    result = CliRunner().invoke(app, shlex.split(command), stdin, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def run_fit(options, file="train.csv"):
    """Return the parsed output of `riata fit file --json options`."""
    return json.loads(run_command(f"fit {file} --json {options}").stdout)


def run_predict(arguments):
    """Return the output of `riata predict arguments` as a pandas frame."""
    output = run_command(f"predict {arguments}").stdout
    return pd.read_csv(io.StringIO(output), dtype={"id": str})
