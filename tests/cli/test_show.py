"""`riata show`."""

import json

from tests.support.command_line import run_command, run_fit


def test_show_prints_what_fit_printed():
    result = run_fit("--target Y --drop sick,w --select 1se --folds 4 --seed 3 --out m.json")
    assert json.loads(run_command("show m.json --json").stdout) == result
    output = run_command("show m.json").stdout
    for text in ("town=Ayr", "held out", "4-fold", "Imputed"):
        assert text in output
