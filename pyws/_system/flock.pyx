"""The argument of a lock request. Systems order its fields differently, and Python may lack the commands."""

from libc.string cimport memcpy, memset
from posix.fcntl cimport SEEK_SET, flock

from pyws._system cimport layer

GET = layer.F_OFD_GETLK
SET = layer.F_OFD_SETLK


def pack(short kind, long long start, long long length):
    cdef flock lock
    memset(&lock, 0, sizeof(lock))
    lock.l_type, lock.l_whence, lock.l_start, lock.l_len = kind, SEEK_SET, start, length
    return (<char*>&lock)[: sizeof(lock)]


def kind_in(bytes packed not None):
    cdef flock lock
    if len(packed) != sizeof(lock):
        raise ValueError("not a struct flock")
    memcpy(&lock, <char*>packed, sizeof(lock))
    return lock.l_type
