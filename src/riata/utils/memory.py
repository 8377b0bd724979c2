"""Memory checks that precede large allocations."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple
lazy import resource

lazy import psutil

from riata.utils.exceptions import MemoryLimitError

MAX_UNCHECKED_BYTES = 50_000_000
PROCESS_DIRECTORY = Path("/proc/self")


class _CgroupVersion(NamedTuple):
    """The names under which one version of cgroups reports memory."""

    controller: str  # its name in /proc/self/cgroup
    limit_files: tuple[str, ...]
    usage_file: str
    reclaimable_keys: tuple[str, ...]  # in memory.stat; the page cache among them excludes tmpfs


_CGROUP_VERSIONS = frozendict(
    cgroup=_CgroupVersion(
        controller="memory",
        limit_files=("memory.limit_in_bytes",),
        usage_file="memory.usage_in_bytes",
        reclaimable_keys=("total_active_file", "total_inactive_file"),
    ),
    cgroup2=_CgroupVersion(
        controller="",
        limit_files=("memory.max", "memory.high"),  # above memory.high, the process stalls
        usage_file="memory.current",
        reclaimable_keys=("active_file", "inactive_file", "slab_reclaimable"),
    ),
)


def get_available_bytes(process_directory: Path = PROCESS_DIRECTORY) -> int:
    """Return what the machine, the resource limits and the cgroups leave to this process.

    `process_directory` contains the files `cgroup` and `mountinfo`, which locate the cgroups.
    """
    candidates = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        usage = psutil.Process().memory_info()
        for name, used in (resource.RLIMIT_AS, usage.vms), (resource.RLIMIT_DATA, usage.data):
            soft_limit, _ = resource.getrlimit(name)
            if soft_limit != resource.RLIM_INFINITY:
                candidates.append(soft_limit - used)
    for directory, version in _iter_cgroups(process_directory):
        candidates.extend(_compute_remaining_bytes(directory, version))
    return max(min(candidates), 0)


def has_available_memory(byte_count: int) -> bool:
    """Return whether `byte_count` more bytes can be allocated."""
    return byte_count <= MAX_UNCHECKED_BYTES or byte_count <= get_available_bytes()


def require_memory(byte_count: int, description: str, suggestion: str) -> None:
    """Raise `MemoryLimitError` unless `byte_count` more bytes can be allocated."""
    if not has_available_memory(byte_count):
        available_bytes = get_available_bytes()
        raise MemoryLimitError(
            f"{description} would require about {byte_count / 1e9:,.2f} GB of memory, but "
            f"{available_bytes / 1e9:,.2f} GB is available. {suggestion}",
            byte_count,
            available_bytes,
        )


def _iter_cgroups(process_directory: Path) -> Iterator[tuple[Path, _CgroupVersion]]:
    """Yield the directory of the process's memory cgroup, and those of its mounted ancestors."""
    cgroup_paths: dict[str, PurePosixPath] = {}
    for line in _read_lines(process_directory / "cgroup"):
        _, controllers, path = line.split(":", 2)
        cgroup_paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    for line in _read_lines(process_directory / "mountinfo"):
        mount_fields, _, filesystem_fields = line.partition(" - ")
        filesystem_type, *_, options = filesystem_fields.split(" ")
        version = _CGROUP_VERSIONS.get(filesystem_type)
        if version is None or version.controller not in cgroup_paths:
            continue
        if version.controller and version.controller not in options.split(","):
            continue
        # A container may mount a subtree of the hierarchy, whose root is then not "/".
        mount_root, mount_point = map(_unescape_path, mount_fields.split(" ")[3:5])
        cgroup_path = cgroup_paths[version.controller]
        for ancestor in cgroup_path, *cgroup_path.parents:
            if ancestor.is_relative_to(mount_root):
                yield Path(mount_point, ancestor.relative_to(mount_root)), version


def _compute_remaining_bytes(directory: Path, version: _CgroupVersion) -> list[int]:
    """Return each limit of a cgroup, less the unreclaimable usage of all processes in it."""
    statistics = dict(map(str.split, _read_lines(directory / "memory.stat")))
    limits = [line for name in version.limit_files for line in _read_lines(directory / name)]
    # Version 1 also reports the lowest limit of all ancestors, including those not mounted.
    limits.append(statistics.get("hierarchical_memory_limit", "max"))
    total_bytes = sum(map(int, _read_lines(directory / version.usage_file)))
    reclaimable_bytes = sum(int(statistics.get(key, 0)) for key in version.reclaimable_keys)
    used_bytes = max(total_bytes - reclaimable_bytes, 0)
    return [int(limit) - used_bytes for limit in limits if limit != "max"]


def _read_lines(path: Path) -> list[str]:
    """Return the non-empty lines of a file, or no lines if it is absent or unreadable."""
    try:
        return [os.fsdecode(line) for line in path.read_bytes().split(b"\n") if line]
    except OSError:
        return []


def _unescape_path(path: str) -> str:
    """Decode the octal escapes of spaces and backslashes in a path from `mountinfo`."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
