"""The Python half of the system layer for Linux."""

import errno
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
MOUNT_TABLE = Path("/proc/self/mountinfo")
_HOST_LOCAL_OPTIONS = {"nolock", "local_lock=all", "local_lock=posix", "localflock", "noflock", "nobrl"}
_HOST_LOCAL_TYPES = {"fuse.sshfs", "fuse.rclone", "fuse.s3fs", "fuse.gcsfuse", "vboxsf"}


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
    number = f"{os.major(device)}:{os.minor(device)}"
    for line in MOUNT_TABLE.read_text(errors="replace").splitlines() if MOUNT_TABLE.exists() else ():
        mount, _, file_system = line.partition(" - ")
        if mount.split()[2] == number:
            kind, *_, options = file_system.split()
            return min(_HOST_LOCAL_TYPES & {kind} | _HOST_LOCAL_OPTIONS & set(options.split(",")), default=None)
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


def _cgroup_quotas() -> Iterator[float]:
    """In CPUs, of this process's control group and those above it."""
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        if not controllers or "cpu" in controllers.split(","):
            for directory in (CGROUPS / controllers / each for each in (group, *group.parents)):
                files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
                fields = " ".join(_read(directory / file) for file in files).split()
                if len(fields) == 2 and fields[0].isdecimal():
                    yield int(fields[0]) / int(fields[1])


def cpu_limit() -> float:
    return min([len(os.sched_getaffinity(0)), *_cgroup_quotas()])


def run_on(cpus: set[int]) -> None:
    os.sched_setaffinity(0, cpus)
