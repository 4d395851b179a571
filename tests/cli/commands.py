import subprocess
import sys

PYWS = [sys.executable, "-m", "pyws"]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
