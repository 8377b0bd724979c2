"""The first use of an installation: imports, `riata demo` and `riata warmup`."""

import re
from pathlib import Path

import riata
from tests.support.command_line import run_command
from tests.support.datasets import ALL_FAMILIES, DESIGNS, simulate_data
from tests.support.processes import run_python

WARMUP_SCRIPT = "from riata.cli import app; app(['warmup'])"
WORKLOAD_SCRIPT = f"import {__name__} as module; module.fit_every_type_of_problem()"


def test_command_line_starts_without_importing_numerical_libraries():
    script = "import sys, riata.cli; print({'numba', 'sklearn', 'numpy'} & set(sys.modules))"
    assert run_python(script).stdout.strip() == "set()"


def test_demo_prints_the_model_and_its_held_out_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = run_command("demo").stdout
    for text in ("alpha = ", "bmi", "Held-out error"):
        assert text in output


def fit_every_type_of_problem():
    for design in DESIGNS:
        for family in ALL_FAMILIES:
            X, y = simulate_data(design, family)
            for features in (X, X.astype("f4"), X[:, :1], X[:, ::2]):
                riata.cv_path(features, y, family, l1_ratio=[0, 1], alphas=9, cv=2)
            riata.cv_path(X, y, family, l1_ratio=0.5, alphas=3, select="aic", reweight="adaptive")


def find_cache_entries(log, action):
    """Return the files that Numba's cache log reports for `action`, one for each signature."""
    return {Path(path).name for path in re.findall(rf"\[cache\] data {action} '(.+)'", log)}


def test_nothing_compiles_after_warmup():
    """The fits use only the cache entries that `riata warmup` itself writes or finds.

    Other tests add entries to the same cache. Comparing the entries that two new processes touch
    makes the result independent of those, without compiling everything again in an empty cache.
    """
    warmup_log = run_python(WARMUP_SCRIPT, NUMBA_DEBUG_CACHE="1").stdout
    warmup_entries = find_cache_entries(warmup_log, "(?:loaded from|saved to)")
    # Dense and sparse, each with one output, several outputs and Cox; groups add the Gram matrix.
    assert sum("minimize_by_descent" in entry for entry in warmup_entries) == 6
    assert sum("minimize_by_groups" in entry for entry in warmup_entries) == 7

    workload = run_python(WORKLOAD_SCRIPT, NUMBA_DEBUG_CACHE="1")
    assert "compiling" not in workload.stderr
    assert not find_cache_entries(workload.stdout, "saved to")
    workload_entries = find_cache_entries(workload.stdout, "loaded from")
    assert workload_entries
    assert workload_entries <= warmup_entries
