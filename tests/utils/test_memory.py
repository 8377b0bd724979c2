"""The available memory under the limits of mock cgroup hierarchies."""

import pytest

from riata.utils.exceptions import MemoryLimitError
from riata.utils.memory import get_available_bytes, has_available_memory, require_memory
from tests.support.assertions import raises_with_fields
from tests.support.processes import requires_linux

MEGABYTE = 1_000_000
V1_UNLIMITED_BYTES = 9_223_372_036_854_771_712
MIN_MACHINE_BYTES = 100 * MEGABYTE  # above every limit in this file
SLURM_TASK = "/system.slice/slurmstepd.scope/job_7/step_0/user/task_0"
SLURM_JOB = "/system.slice/slurmstepd.scope/job_7"

pytestmark = requires_linux


class MockHierarchy:
    """A cgroup hierarchy, and the files of /proc/self that refer to it. Sizes are in megabytes."""

    def __init__(self, directory, version):
        self.version = version
        self.process_directory = directory / "proc"
        self.process_directory.mkdir()
        self.mount_point = directory / "cgroup mount"  # mountinfo escapes the space

    def write_cgroup(self, path, *, limit=None, anonymous=0, page_cache=0, tmpfs=0):
        """Create the cgroup at `path` below the mount point, and return its directory."""
        directory = self.mount_point / path.lstrip("/")
        directory.mkdir(parents=True, exist_ok=True)
        usage = (anonymous + page_cache + tmpfs) * MEGABYTE
        file_bytes = (page_cache + tmpfs) * MEGABYTE
        lru_bytes = page_cache * MEGABYTE // 2
        if self.version == 1:
            contents = {
                "memory.limit_in_bytes": V1_UNLIMITED_BYTES if limit is None else limit * MEGABYTE,
                "memory.usage_in_bytes": usage,
                "memory.stat": f"active_file 0\ninactive_file 0\ntotal_cache {file_bytes}\n"
                f"total_inactive_file {lru_bytes}\ntotal_active_file {lru_bytes}",
            }
        else:
            contents = {
                "memory.max": "max" if limit is None else limit * MEGABYTE,
                "memory.high": "max",
                "memory.current": usage,
                "memory.stat": f"file {file_bytes}\nshmem {tmpfs * MEGABYTE}\n"
                f"inactive_file {lru_bytes}\nactive_file {lru_bytes}",
            }
        for name, content in contents.items():
            (directory / name).write_text(f"{content}\n")
        return directory

    def get_available_bytes(self, cgroup_path, mount_root="/"):
        """Return the available memory of a process in the cgroup `cgroup_path`."""
        if self.version == 1:  # a hybrid system, whose unified hierarchy has no controller
            memberships = f"5:cpu,cpuacct:/other\n4:memory:{cgroup_path}\n0::/other\n"
            filesystem = "cgroup cgroup rw,memory"
        else:
            memberships = f"0::{cgroup_path}\n"
            filesystem = "cgroup2 cgroup2 rw,nsdelegate"
        mount_point = str(self.mount_point).replace(" ", r"\040")
        mounts = (
            b"25 1 8:1 / /media/caf\xe9 rw,relatime - ext4  rw\n"  # not UTF-8, and without a source
            + f"36 25 0:32 {mount_root} {mount_point} rw shared:9 - {filesystem}\n".encode()
        )
        (self.process_directory / "cgroup").write_text(memberships)
        (self.process_directory / "mountinfo").write_bytes(mounts)
        return get_available_bytes(self.process_directory)


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def hierarchy(request, tmp_path):
    return MockHierarchy(tmp_path, request.param)


@pytest.mark.parametrize("limited_path", ["/", "/system.slice", SLURM_JOB, SLURM_TASK])
def test_limit_of_any_ancestor_applies(hierarchy, limited_path):
    hierarchy.write_cgroup(SLURM_TASK, anonymous=10)
    hierarchy.write_cgroup(limited_path, limit=50, anonymous=10)
    assert hierarchy.get_available_bytes(SLURM_TASK) == 40 * MEGABYTE


def test_usage_of_other_processes_can_make_the_higher_limit_the_tighter_one(hierarchy):
    hierarchy.write_cgroup(SLURM_TASK, limit=30, anonymous=10)
    hierarchy.write_cgroup(SLURM_JOB, limit=80, anonymous=75)
    assert hierarchy.get_available_bytes(SLURM_TASK) == 5 * MEGABYTE


def test_page_cache_is_available_but_tmpfs_is_not(hierarchy):
    hierarchy.write_cgroup(SLURM_JOB, limit=80, anonymous=10, page_cache=50, tmpfs=20)
    assert hierarchy.get_available_bytes(SLURM_JOB) == 50 * MEGABYTE


def test_usage_above_the_limit_leaves_no_memory(hierarchy):
    hierarchy.write_cgroup(SLURM_JOB, limit=10, anonymous=11)
    assert hierarchy.get_available_bytes(SLURM_JOB) == 0


def test_limits_of_siblings_and_descendants_do_not_apply(hierarchy):
    hierarchy.write_cgroup(SLURM_JOB, anonymous=10)
    for path in SLURM_TASK, f"{SLURM_JOB}0", "/other":
        hierarchy.write_cgroup(path, limit=1)
    assert hierarchy.get_available_bytes(SLURM_JOB) > MIN_MACHINE_BYTES


def test_container_mounts_a_subtree(hierarchy):
    hierarchy.write_cgroup("/", limit=80, anonymous=10)
    hierarchy.write_cgroup("/a:b.service", limit=30, anonymous=10)
    assert hierarchy.get_available_bytes("/docker/1f", "/docker/1f") == 70 * MEGABYTE
    assert hierarchy.get_available_bytes("/docker/1f/a:b.service", "/docker/1f") == 20 * MEGABYTE
    assert hierarchy.get_available_bytes("/docker/2e", "/docker/1f") > MIN_MACHINE_BYTES


def test_limit_applies_without_a_statistics_file(hierarchy):
    directory = hierarchy.write_cgroup("/", limit=80, anonymous=10)
    (directory / "memory.stat").unlink()
    assert hierarchy.get_available_bytes("/") == 70 * MEGABYTE


def test_v1_limit_of_an_unmounted_ancestor_applies(tmp_path):
    hierarchy = MockHierarchy(tmp_path, version=1)
    directory = hierarchy.write_cgroup("/", anonymous=10)
    (directory / "memory.stat").write_text(f"hierarchical_memory_limit {60 * MEGABYTE}\n")
    assert hierarchy.get_available_bytes("/pod/container", "/pod/container") == 50 * MEGABYTE


def test_v2_throttling_limit_applies(tmp_path):
    hierarchy = MockHierarchy(tmp_path, version=2)
    directory = hierarchy.write_cgroup("/user.slice", limit=80, anonymous=10)
    (directory / "memory.high").write_text(f"{60 * MEGABYTE}\n")
    assert hierarchy.get_available_bytes("/user.slice/session-1.scope") == 50 * MEGABYTE


def test_system_without_cgroups_has_the_memory_of_the_machine(tmp_path):
    assert get_available_bytes(tmp_path) > MIN_MACHINE_BYTES


def test_allocation_beyond_the_available_memory_raises():
    assert has_available_memory(MIN_MACHINE_BYTES)
    with raises_with_fields(MemoryLimitError, required_bytes=10**18):
        require_memory(10**18, "The matrix", "Use fewer columns.")
