import ctypes
import inspect
import os
import resource
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from pyws._system.memory import LAYER

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
GAP = 64 if np.lib.NumpyVersion(np.__version__) < "2.0.2" else 0  # between neighbouring arrays
ROOT = Path(__file__).parent.parent
FIRST_SEED = int(os.environ.get("PYWS_TEST_SEED", 0))  # `make properties` picks a fresh one

native_memory = pytest.mark.skipif(
    hasattr(ctypes.CDLL(None), "__asan_init"), reason="AddressSanitizer's shadow memory upsets limits and measurements"
)
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses a file or a limit that only Linux has")


def linux_layer_only(reason):
    return pytest.mark.skipif(LAYER != "linux", reason=f"only on the Linux layer: {reason}")


def status_bytes(field):
    """VmRSS, VmHWM or VmSize of this process."""
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * KIB for line in status if line.startswith(field))
    if field == "VmHWM":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(ps("-o", "rss=" if field == "VmRSS" else "vsz=")[0]) * KIB


def ps(*options):
    """Without a fork, which would purge idle pages and stop threads."""
    import subprocess

    return subprocess.check_output(["/bin/ps", *options, "-p", str(os.getpid())], close_fds=False).splitlines()


def system_call(name):
    """What to patch in order to replace a call of `os`, or what the macOS layer does in its place."""
    from pyws._system import files, memory

    others = {"fsync": "sync", "fdatasync": "sync_data", "posix_fallocate": "reserve"}
    return (files, others[name]) if memory.LAYER == "darwin" and name in others else (os, name)


def resident():
    return status_bytes("VmRSS")


def page_faults():
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_minflt


def proc_file(name):
    if sys.platform != "linux":
        pytest.skip(f"needs /proc/self/{name}")
    return Path("/proc/self", name)


def mapping_count():
    return len(proc_file("maps").read_bytes().splitlines())


def descriptor_count():
    return len(os.listdir("/dev/fd"))


def thread_count():
    return len(os.listdir("/proc/self/task")) if sys.platform == "linux" else len(ps("-M")) - 1


def filled(nbytes, value=1):
    array = np.empty(nbytes, np.uint8)
    array.fill(value)
    return array


def address(array):
    return array.__array_interface__["data"][0]


def on_thread(function, *arguments):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function, *arguments).result()


PRELUDE = f"""
import os, resource, sys, threading
import numpy as np
import pyws
KIB, MIB, GIB = {KIB}, {MIB}, {GIB}
{"".join(map(inspect.getsource, (status_bytes, ps, system_call, thread_count)))}
def limit(which, nbytes):
    resource.setrlimit(which, (nbytes, resource.RLIM_INFINITY))
"""


def python_command(code, *arguments):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments, status=0):
    """In a fresh process, with NumPy and pyws imported."""
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(python_command(code, *arguments), capture_output=True, text=True, env=env, timeout=300)
    assert done.returncode == status, done.stderr
    return done


def start_python(code, *arguments):
    return subprocess.Popen(python_command(code, *arguments), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def in_forked_child(function):
    """Fork, and return a function that waits and tells whether `function` returned true in the child."""
    child = os.fork()
    if not child:
        try:
            os._exit(0 if function() else 1)
        finally:
            os._exit(2)
    return lambda: os.waitpid(child, 0)[1] == 0
