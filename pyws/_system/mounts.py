"""What a file's mount can be trusted with."""

import functools

from pyws._system.current import system


@functools.lru_cache(64)
def why_locks_are_local(device: int) -> str | None:
    """The type or option that keeps locks on this device from reaching other hosts, if there is one."""
    return system.why_locks_are_local(device)
