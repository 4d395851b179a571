"""The Python half of the system layer for Linux."""

import errno
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pyws._system.mapping import Descriptor
from pyws._system.memory import PAGE_SIZE

assert sys.platform == "linux"

HAS_NUMA = True
CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
MEMORY_TABLE = Path("/proc/meminfo")
MOUNT_TABLE = Path("/proc/self/mountinfo")
_HOST_LOCAL_OPTIONS = {"nolock", "local_lock=all", "local_lock=posix", "localflock", "noflock", "nobrl"}
# Only one kernel has these mounted, or they pass locks to a server. FUSE, virtiofs and 9p may do neither.
_LOCKING_TYPES = {
    *"ext2 ext3 ext4 xfs btrfs zfs f2fs bcachefs jfs reiserfs nilfs2 vfat exfat ntfs ntfs3 hfsplus fuseblk".split(),
    *"tmpfs ramfs rootfs devtmpfs overlay aufs ecryptfs ubifs squashfs erofs iso9660".split(),
    *"nfs nfs4 lustre gpfs ceph gfs2".split(),
}


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


# Files


def reopen(fd: int, path: str, flags: int) -> Descriptor:
    return Descriptor(os.open(f"/proc/self/fd/{fd}", flags))


def unnamed_file(directory: str) -> IO[bytes]:
    import tempfile  # every workspace loads this module, and few need a file

    return tempfile.TemporaryFile(dir=directory)


def sync(fd: int) -> None:
    os.fsync(fd)


def sync_data(fd: int) -> None:
    os.fdatasync(fd)


def reserve(fd: int, offset: int, length: int) -> None:
    disk = os.fstatvfs(fd)
    if disk.f_blocks and length > disk.f_blocks * disk.f_frsize:  # without fallocate, trying would fill the disk
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    os.posix_fallocate(fd, offset, length)


def why_locks_are_local(device: int) -> str | None:
    """A device that no mount has is a subvolume of Btrfs or a layer of an overlay, which are local."""
    number = f"{os.major(device)}:{os.minor(device)}"
    for line in _read(MOUNT_TABLE).splitlines():
        mount, _, file_system = line.partition(" - ")
        if mount.split()[2] == number:
            kind, *_, options = file_system.split()
            causes = _HOST_LOCAL_OPTIONS & set(options.split(",")) or {kind} - _LOCKING_TYPES
            return min(causes, default=None)
    return None


# The process


def resident_bytes() -> int:
    with open("/proc/self/statm", "rb", buffering=0) as pages:
        return int(pages.read(200).split()[1]) * PAGE_SIZE


def peak_resident_bytes() -> int | None:
    found = re.search(r"VmHWM:\s*(\d+)", _read(Path("/proc/self/status")))
    return int(found[1]) * 1024 if found else None


def mapping_limit_reached() -> int:
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        with open("/proc/self/maps", "rb", buffering=4096) as mappings:
            return limit if sum(1 for _ in mappings) > limit - 16 else 0
    except OSError:
        return 0


def _cgroups(controller: str) -> Iterator[tuple[Path, bool]]:
    """This process's control group and those above it, each with whether it is of version 1."""
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        if not controllers or controller in controllers.split(","):
            yield from ((CGROUPS / controllers / each, bool(controllers)) for each in (group, *group.parents))


def _cgroup_quotas() -> Iterator[float]:
    """In CPUs."""
    for directory, is_version_1 in _cgroups("cpu"):
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_version_1 else ("cpu.max",)
        fields = " ".join(_read(directory / file) for file in files).split()
        if len(fields) == 2 and fields[0].isdecimal():
            yield int(fields[0]) / int(fields[1])


def _sum_of(table: Path, *names: str) -> int:
    """Of the rows with those names. Compiling a pattern for it would add a quarter to the load of 64 MiB."""
    return sum(int(line.split()[1]) for line in _read(table).splitlines() if line.partition(" ")[0] in names)


def available_memory() -> float:
    """How much more this process could keep in RAM."""
    available = _sum_of(MEMORY_TABLE, "MemAvailable:") * 1024 or math.inf
    for directory, is_version_1 in _cgroups("memory"):
        limit = _read(directory / ("memory.limit_in_bytes" if is_version_1 else "memory.max")).strip()
        if limit.isdecimal():  # the page cache counts as free, but not tmpfs
            names = ("total_rss", "total_shmem") if is_version_1 else ("anon", "shmem")
            available = min(available, int(limit) - _sum_of(directory / "memory.stat", *names))
    return available


def cpu_limit() -> float:
    return min([len(os.sched_getaffinity(0)), *_cgroup_quotas()])


def own_cpus() -> set[int] | None:
    return os.sched_getaffinity(0)


def run_on(cpus: set[int]) -> None:
    os.sched_setaffinity(0, cpus)
