"""With this folder on PYTHONPATH, CuPy's calls of the CUDA runtime go to `simulated_gpu`.

CuPy's modules take those functions from the runtime module's table as they are imported, so the table changes first.
"""

import ctypes
import re

import simulated_gpu
from cupy_backends.cuda.api import runtime

name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


def signature(capsule):
    return re.sub(rb"__pyx_opt_args_\w+", b"", name_of(capsule))


for name, ours in simulated_gpu.__pyx_capi__.items():
    theirs = runtime.__pyx_capi__[name]
    assert signature(ours) == signature(theirs), name
    set_pointer(theirs, pointer_of(ours, name_of(ours)))
    setattr(runtime, name, getattr(simulated_gpu, name))
