"""What the system allows this process, and how much of it is used."""

import math
import os
import resource
import sys

from pyws._system.current import system

MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024

mapping_limit_reached, resident_bytes = system.mapping_limit_reached, system.resident_bytes


def usable_cpus() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked[:6]):
        return int(asked[:6])
    return max(math.ceil(system.cpu_limit()), 1)


def peak_resident_bytes() -> int:
    return system.peak_resident_bytes() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT
