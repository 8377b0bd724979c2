"""The reports that `riata fit --report` and `riata demo` write."""

import errno
import json

import pytest

from tests.reporting.support import X, y
from tests.support.command_line import run_command
from tests.support.processes import run_python

FIT_COMMAND = "fit data.csv --target progression --penalty lasso"


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(progression=y).to_csv("data.csv", index=False)
    return tmp_path


def test_fit_writes_the_report_without_importing_pyplot(working_directory):
    arguments = f"{FIT_COMMAND} --report report.html --json".split()
    script = (
        "import sys\n"
        "from riata.cli import app\n"
        f"app({arguments!r}, standalone_mode=False)\n"
        "assert 'matplotlib.pyplot' not in sys.modules\n"
    )
    scores = json.loads(run_python(script, working_directory).stdout)["held_out_scores"]
    page = (working_directory / "report.html").read_text("utf-8")
    assert "A model of progression" in page
    assert f"RMSE {scores['rmse']:.4g}" in page


@pytest.mark.parametrize("report_path", ["data.csv", "./model.json", "-", "no/such.html", "."])
def test_invalid_report_path_overwrites_no_file(working_directory, report_path):
    expected = (working_directory / "data.csv").read_bytes()
    result = run_command(f"{FIT_COMMAND} --out model.json --report {report_path}", exit_code=1)
    assert result.stderr.startswith("Error: ")
    assert [file.read_bytes() for file in working_directory.iterdir()] == [expected]


@pytest.mark.usefixtures("skip_rasterization")
def test_demo_replaces_only_a_previous_demo_report(working_directory):
    (working_directory / "riata-demo.html").write_text("unrelated")
    for _ in range(2):
        assert "riata-demo-2.html" in run_command("demo").stdout
    assert (working_directory / "riata-demo.html").read_text() == "unrelated"
    assert len(list(working_directory.glob("*.html"))) == 2


@pytest.mark.usefixtures("working_directory")
def test_demo_succeeds_on_a_read_only_file_system(monkeypatch):
    def raise_read_only_error(path):  # file permissions do not apply to root
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr("riata.reporting.open_atomic", raise_read_only_error)
    result = run_command("demo")
    assert "Held-out error" in result.stdout
    assert "Read-only file system" in result.stderr
