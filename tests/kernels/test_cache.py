"""The disk cache of compiled kernels under upgrades, corruption, full disks and concurrency."""

import gc
import runpy
import shutil
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

import riata
from riata.families import get_family
from riata.kernels.jit import compute_source_digest
from riata.kernels.losses import compute_hessian_weights, compute_losses
from tests.support.processes import (
    FULL_DISK_SCRIPT,
    requires_linux,
    start_python,
    wait_for_process,
)

CALLER_SOURCE = """
from riata.kernels.jit import entry_point
from riata.kernels.linalg.callee import get_constant

@entry_point
def add_constant(x):
    return x + get_constant()
"""
CALLEE_SOURCE = """
from riata.kernels.jit import kernel

@kernel
def get_constant():
    return {value}
"""
STANDALONE_SOURCE = """
from riata.kernels.jit import entry_point

@entry_point
def increment(x):
    return x + 1

@entry_point
def increment_twice(x):
    return increment(increment(x))
"""
SCRIPT = "from riata.kernels.caller import add_constant\nprint(add_constant({argument}))"


class KernelRun(NamedTuple):
    result: float
    has_compiled: bool


class Installation:
    """A copy of the package with one small entry point, whose callee is in a subpackage."""

    def __init__(self, directory):
        self.directory = directory
        self.kernel_directory = directory / "riata" / "kernels"
        package_directory = Path(riata.__file__).parent
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(package_directory, directory / "riata", ignore=ignore)
        (self.kernel_directory / "caller.py").write_text(CALLER_SOURCE)
        self.write_callee(1)

    def write_callee(self, value):
        path = self.kernel_directory / "linalg" / "callee.py"
        path.write_text(CALLEE_SOURCE.format(value=value))

    def find_files(self, pattern):
        return list(self.kernel_directory.rglob(pattern))

    def start_kernel(self, argument=0, setup_script="", **environment):
        environment = {"NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"} | environment
        script = setup_script + SCRIPT.format(argument=argument)
        return start_python(script, self.directory, **environment)

    def run_kernel(self, argument=0, setup_script="", **environment):
        process = wait_for_process(self.start_kernel(argument, setup_script, **environment))
        return KernelRun(float(process.stdout), has_compiled="compiling" in process.stderr)


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path)


@pytest.mark.parametrize("name", ["a.py", "package/b.py", "package/nested/c.py"])
def test_source_digest_depends_on_python_files_at_any_depth(tmp_path, name):
    (tmp_path / "package" / "nested").mkdir(parents=True)
    (tmp_path / name).write_text("VALUE = 1")
    digest = compute_source_digest(tmp_path)
    (tmp_path / "package" / "cache.nbi").write_text("not source")
    assert compute_source_digest(tmp_path) == digest
    (tmp_path / name).write_text("VALUE = 2")
    assert compute_source_digest(tmp_path) != digest


def test_changed_callee_in_a_subpackage_invalidates_the_cache(installation):
    assert installation.run_kernel() == KernelRun(1, has_compiled=True)
    assert installation.run_kernel() == KernelRun(1, has_compiled=False)
    installation.write_callee(22)
    assert installation.run_kernel() == KernelRun(22, has_compiled=True)


def overwrite_with_zeros(content):
    start = len(content) // 8
    return content[:start] + bytes(len(content[start : start + 4096])) + content[start + 4096 :]


def flip_one_bit(content):
    index = len(content) // 3
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


CORRUPTIONS = frozendict(
    zeros=overwrite_with_zeros,
    bit_flip=flip_one_bit,
    truncation=lambda content: content[:40],
    empty=lambda content: b"",
)


def load_kernel(directory):
    """Return a new dispatcher of the entry point in `directory`, as a new process would."""
    return runpy.run_path(directory / "module.py", run_name=__name__)["increment"]


def call_kernel(directory, argument):
    dispatcher = load_kernel(directory)
    return KernelRun(dispatcher(argument), has_compiled=not dispatcher.stats.cache_hits)


@pytest.fixture
def kernel_directory(tmp_path, monkeypatch):
    """A directory with the module of one entry point, and with its cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (tmp_path / "module.py").write_text(STANDALONE_SOURCE)
    return tmp_path


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_corrupt_cache_file_is_rebuilt(kernel_directory, pattern, corruption):
    call_kernel(kernel_directory, 1)
    [path] = kernel_directory.rglob(pattern)
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert call_kernel(kernel_directory, 1) == KernelRun(2, has_compiled=True)
    assert call_kernel(kernel_directory, 1) == KernelRun(2, has_compiled=False)


def test_cache_file_with_the_content_of_another_signature_is_rebuilt(kernel_directory):
    call_kernel(kernel_directory, 1)
    [integer_path] = kernel_directory.rglob("*.nbc")
    call_kernel(kernel_directory, 1.5)
    [float_path] = set(kernel_directory.rglob("*.nbc")) - {integer_path}
    shutil.copy(integer_path, float_path)
    assert call_kernel(kernel_directory, 1.5) == KernelRun(2.5, has_compiled=True)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_nested_or_failed_compilation_restores_the_garbage_collector(kernel_directory, is_enabled):
    kernels = runpy.run_path(kernel_directory / "module.py", run_name=__name__)
    if not is_enabled:
        gc.disable()
    try:
        assert kernels["increment_twice"](1) == 3
        assert gc.isenabled() == is_enabled
        with pytest.raises(numba.TypingError):
            kernels["increment"](None)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


@requires_linux
def test_kernel_runs_when_the_disk_is_full(installation):
    assert installation.run_kernel(setup_script=FULL_DISK_SCRIPT) == KernelRun(1, has_compiled=True)
    assert not installation.find_files("*.nbc")


@requires_linux
def test_kernel_runs_without_a_writable_cache_directory(installation):
    # A regular file at this path blocks even root, which ignores permissions.
    (installation.kernel_directory / "__pycache__").touch()
    run = installation.run_kernel(HOME="/dev/null", XDG_CACHE_HOME="/dev/null")
    assert run == KernelRun(1, has_compiled=True)
    assert not installation.find_files("*.nbi")


def test_compile_notice_is_dropped_without_standard_error(installation):
    run = installation.run_kernel(setup_script="import sys; sys.stderr = None\n")
    assert run.result == 1  # standard output contains nothing else


def test_concurrent_compilations_write_separate_index_files(installation):
    arguments = [1, 2.5, True]
    processes = [installation.start_kernel(argument) for argument in arguments]
    for process in processes:
        wait_for_process(process)
    assert len(installation.find_files("*.nbi")) == 3
    for argument in arguments:
        assert installation.run_kernel(argument) == KernelRun(argument + 1, has_compiled=False)


def test_strided_target_needs_no_further_signature():
    family = get_family("poisson")
    ones = np.ones(4)
    family.evaluate_hessian(ones, ones, ones)
    signatures = compute_losses.signatures, compute_hessian_weights.signatures
    family.evaluate_hessian(np.ones(8)[::2], ones, ones)
    assert (compute_losses.signatures, compute_hessian_weights.signatures) == signatures
