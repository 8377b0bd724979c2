"""Atomic file writes."""

import os
import stat

import pytest

from riata.utils.files import open_atomic
from tests.support.assertions import raises_with_fields


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"previous")
    return path


def test_file_is_replaced_at_the_end_of_the_block_and_keeps_its_mode(path):
    path.chmod(0o640)
    with open_atomic(path) as stream:
        stream.write(b"new")
        stream.flush()
        assert path.read_bytes() == b"previous"
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert os.listdir(path.parent) == ["file"]


def test_interrupt_leaves_the_previous_file_and_no_temporary_file(path):
    def write_and_interrupt():
        with open_atomic(path) as stream:
            stream.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert path.read_bytes() == b"previous"
    assert os.listdir(path.parent) == ["file"]


def test_symbolic_link_is_followed(path):
    link = path.with_name("link")
    link.symlink_to(path)
    with open_atomic(link) as stream:
        stream.write(b"new")
    assert link.is_symlink()
    assert path.read_bytes() == b"new"


def test_error_names_the_destination(tmp_path):
    path = tmp_path / "missing" / "file"
    with raises_with_fields(FileNotFoundError, filename=str(path)), open_atomic(path):
        pass
