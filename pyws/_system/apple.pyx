"""The calls that darwin.py needs and Python lacks. Only the macOS layer builds this."""

from libc.errno cimport EINTR
from posix.types cimport dev_t

from pyws._system.memory cimport system_error

import os


cdef extern from "_system/layer.h" nogil:
    enum: PATH_MAX
    int pyws_full_sync(int fd)
    int pyws_path_of(int fd, char* path)
    int pyws_remote_type(dev_t device, char* type, size_t size)
    int pyws_resident_size(size_t* size)


cdef int check(int error) except -1:
    if error:
        raise system_error(error)
    return 0


def full_sync(int fd):
    cdef int error = EINTR
    with nogil:
        while error == EINTR:
            error = pyws_full_sync(fd)
    check(error)


def path_of(int fd):
    """The name by which the kernel last knew a file. It may lead to another by now."""
    cdef char path[PATH_MAX]
    check(pyws_path_of(fd, path))
    return os.fsdecode(<bytes>path)


def remote_type(device):
    """The type of the file system on a device, or "" if it is a local one."""
    cdef char name[64]
    # dev_t has 32 bits and a sign, and Python's versions differ in how they widen it.
    check(pyws_remote_type(<dev_t><unsigned int>(device & 0xFFFFFFFF), name, sizeof(name)))
    return os.fsdecode(<bytes>name)


def resident_size():
    cdef size_t size = 0
    check(pyws_resident_size(&size))
    return size
