"""Error reporting, the entry point, and the effects of a command on its process."""

import gc
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from tests.support.command_line import run_command
from tests.support.processes import TIMEOUT_SECONDS, requires_linux, run_python, start_python


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --target y", "absent.csv"),
        ("fit train.csv", "--target"),
        ("fit train.csv --target sik", "Did you mean 'sick'"),
        ("fit train.csv --target y --drop incme", "Did you mean 'income'"),
        ("fit train.csv --target y --keep age --drop age", "--keep names 'age'"),
        ("fit train.csv --target y --family binomial", "two classes"),
        ("fit train.csv --target sick --family gaussian", "sick"),
        ("fit train.csv --target y --weights income", "'income' is missing in"),
        ("fit train.csv --target y --alpha -1", "--alpha"),
        ("fit train.csv --target y --l1-ratio 2", "--l1-ratio"),
        ("fit train.csv --target y --penalty ridge --l1-ratio 0.5", "implies --l1-ratio 0"),
        ("fit train.csv --target y --test-size 20", "--test-size"),
        ("fit train.csv --target y --out ./train.csv", "overwrite an input"),
        ("fit train.csv --target y --out nowhere/m.json", "does not exist"),
        ("predict train.csv train.csv", "not a Riata model"),
        ("predict m.json train.csv --out train.csv", "overwrite an input"),
        ("show absent.json", "absent.json: No such file"),
    ],
)
def test_input_error_is_one_line_with_exit_code_1(command, message):
    result = run_command(command, exit_code=1)
    assert message in result.stderr.splitlines()[-1]
    assert not result.stdout


def test_predict_and_show_never_compile(tmp_path):
    run_command("fit train.csv --target y --alpha 0.1 --out m.json")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "empty cache")}
    for arguments in (["predict", "m.json", "train.csv"], ["show", "m.json"]):
        command = [sys.executable, "-m", "riata", *arguments]
        result = subprocess.run(command, env=environment, capture_output=True, check=True)
        assert result.stdout
        assert b"compiling" not in result.stderr


def test_help_imports_no_numerical_library():
    script = (
        "import atexit, sys; from riata.__main__ import main; "
        "atexit.register(lambda: print({'numba', 'numpy', 'sklearn'} & set(sys.modules))); "
        "sys.argv = ['riata', 'fit', '--help']; main()"
    )
    assert run_python(script).stdout.endswith("set()\n")


def get_process_state():
    return (
        gc.isenabled(),
        gc.get_freeze_count(),
        gc.get_threshold(),
        warnings.showwarning,
        signal.getsignal(signal.SIGINT),
    )


@pytest.mark.parametrize("is_gc_enabled", [True, False])
def test_calling_the_app_leaves_the_process_unchanged(is_gc_enabled):
    """Frozen objects are invisible to `gc.get_referrers`, on which Hypothesis depends."""
    if not is_gc_enabled:
        gc.disable()
    try:
        expected = get_process_state()
        run_command("fit train.csv --target y --alpha 0.1 --out m.json")
        run_command("show absent.json", exit_code=1)
        assert get_process_state() == expected
    finally:
        gc.enable()


def test_entry_point_freezes_imported_objects_and_enables_the_collector(tmp_path):
    run_command("fit train.csv --target y --alpha 0.1 --out m.json")
    script = (
        "import atexit, gc, sys; from riata.__main__ import main; "
        "atexit.register(lambda: print(gc.isenabled(), gc.get_freeze_count() > 100_000)); "
        "sys.argv = ['riata', 'show', 'm.json']; main()"
    )
    assert run_python(script, tmp_path).stdout.endswith("True True\n")


def test_entry_point_escapes_what_standard_output_cannot_encode(frame, tmp_path):
    frame.rename(columns={"age": "âge"}).to_csv("train.csv", index=False)
    run_command("fit train.csv --target y --alpha 0.1 --out m.json")
    script = "import sys; from riata.__main__ import main; sys.argv[1:] = 'show', 'm.json'; main()"
    assert r"\xe2ge" in run_python(script, tmp_path, PYTHONIOENCODING="ascii").stdout


@requires_linux
def test_closed_standard_error_leaves_a_clean_csv():
    run_command("fit train.csv --target y --alpha 0.1 --out m.json")
    Path("all.csv").write_text("earlier\n")
    command = '"$0" -m riata predict m.json train.csv --out /dev/stdout >> all.csv 2>&-'
    subprocess.run(["sh", "-c", command, sys.executable], check=True, timeout=TIMEOUT_SECONDS)
    expected = run_command("predict m.json train.csv").stdout
    assert Path("all.csv").read_text() == "earlier\n" + expected


@requires_linux
def test_interrupt_during_a_compilation_exits_without_joining_the_worker(tmp_path):
    # A non-daemon thread that never ends stands for a compilation of any length.
    script = (
        "import signal, sys, threading; from riata.__main__ import main; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); "
        "threading.Thread(target=threading.Event().wait).start(); "
        "sys.argv[1:] = 'fit train.csv --target sick --out m.json'.split(); main()"
    )
    with start_python(script, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "empty cache")) as process:
        try:
            assert any("compiling" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=TIMEOUT_SECONDS / 10)
        finally:
            process.kill()
    assert process.returncode == 130
    assert "Traceback" not in stderr
    assert not (tmp_path / "m.json").exists()
