import errno
import fcntl
import os

import pytest

from pyws._system import flock
from tests.support import system_call


@pytest.fixture(params=["ENOLCK", "ENOSYS", "ignored"])
def no_locks(request, monkeypatch):
    def answer(fd, command, lock):
        if request.param != "ignored":
            raise OSError(getattr(errno, request.param), os.strerror(getattr(errno, request.param)))
        return flock.pack(fcntl.F_UNLCK, 0, 0)

    monkeypatch.setattr(fcntl, "fcntl", answer)


@pytest.fixture
def without_syncs(monkeypatch):
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(*system_call(name), lambda fd: None)
