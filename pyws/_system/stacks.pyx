"""What each thread is running. A call is its code, globals and instruction, and a stack starts with the innermost.

No frame object leaves here. One that another thread holds keeps its arrays alive after the call has returned.
Without the GIL it does so even if it was only seen, and reading it can crash.
"""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF

import sys


cdef extern from "Python.h":
    int PyGC_Disable()
    int PyGC_Enable()


cdef extern from "_system/stacks.h":
    ctypedef struct Call "pyws_call":
        unsigned long thread
        PyObject* code
        PyObject* globals
        int instruction

    const bint HAS_GIL "PYWS_HAS_GIL"
    size_t copy_calls "pyws_copy_calls"(Call* calls, size_t room, int deepest)


cdef enum:
    MOST_CALLS = 1 << 16  # of all threads together


cdef list calls_from(frame):
    cdef list calls = []
    while frame is not None and len(calls) < DEEPEST:
        calls.append((frame.f_code, frame.f_globals, frame.f_lasti))
        frame = frame.f_back
    return calls


cdef dict stacks_under_gil():
    """Compiled code keeps the GIL, so no call ends while its frame is held."""
    cdef bint collects = PyGC_Disable()  # a collection inside _current_frames can deadlock Python 3.11
    try:
        return {thread: calls_from(frame) for thread, frame in sys._current_frames().items()}
    finally:
        if collects:
            PyGC_Enable()


cdef dict stacks_without_gil():
    cdef dict stacks = {}
    cdef Call* calls = <Call*>PyMem_Malloc(MOST_CALLS * sizeof(Call))
    if not calls:
        raise MemoryError
    cdef size_t count = copy_calls(calls, MOST_CALLS, DEEPEST)
    try:
        for call in calls[:count]:
            stacks.setdefault(call.thread, []).append((<object>call.code, <object>call.globals, call.instruction))
        return stacks
    finally:
        for call in calls[:count]:
            Py_XDECREF(call.code)
            Py_XDECREF(call.globals)
        PyMem_Free(calls)


cpdef dict running_stacks():
    """By the thread's ident."""
    return stacks_under_gil() if HAS_GIL else stacks_without_gil()
