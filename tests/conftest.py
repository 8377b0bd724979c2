"""Fixtures and settings for all tests."""

import pytest
from hypothesis import settings
from threadpoolctl import OpenBLASController, threadpool_limits

pytest.register_assert_rewrite("tests.support")

from tests.support.datasets import BASIC_FAMILIES, DESIGNS  # noqa: E402
from tests.support.threads import get_blas_thread_counts  # noqa: E402

settings.register_profile("quick", max_examples=150, deadline=None, derandomize=True, database=None)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=3000)
settings.load_profile("quick")


def pytest_generate_tests(metafunc):
    """Parametrize `family` over the module's FAMILIES, or else over BASIC_FAMILIES."""
    marks = metafunc.definition.iter_markers("parametrize")
    is_parametrized = any("family" in mark.args[0] for mark in marks)
    if "family" in metafunc.fixturenames and not is_parametrized:
        metafunc.parametrize("family", getattr(metafunc.module, "FAMILIES", BASIC_FAMILIES))


@pytest.fixture(params=list(DESIGNS))
def design(request):
    """The name of each simulated design matrix: tall or wide, dense or sparse."""
    return request.param


@pytest.fixture
def blas_thread_counts():
    """Raise the BLAS limits above 1, so that a limit that is not restored is detectable."""
    with threadpool_limits(2, user_api="blas"):
        OpenBLASController.clear_controlling_thread()
        yield get_blas_thread_counts()
