"""The user's line behind a statement, and what floating-point errors do there."""

from cpython.contextvars cimport get_value
from cpython.object cimport PyObject

from pyws._system.floats cimport FE_DIVBYZERO, FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW
from pyws._system.frames cimport code_of, globals_of, instruction_of, line_of, running_frame

import sys
import warnings

import numpy as np

from pyws._fusion.numpy_core import multiarray

ERRORS = {
    "divide": (FE_DIVBYZERO, "divide by zero"),
    "over": (FE_OVERFLOW, "overflow"),
    "under": (FE_UNDERFLOW, "underflow"),
    "invalid": (FE_INVALID, "invalid value"),
}

# np.geterr takes longer than recording an operation, so its answer is kept until what it reads changes.
cdef object error_variable = getattr(multiarray, "_extobj_contextvar", None)
cdef object read_errors = getattr(np, "geterrobj", np.geterr)
cdef object context_filters = getattr(warnings, "_get_filters", None)
cdef tuple known_errors = (None, 0), known_filters = (None, None)


cdef int warning_flags() except -2:
    """-1 if an error does anything but warn."""
    global known_errors
    state = read_errors() if error_variable is None else get_value(error_variable)
    known, flags = known_errors
    if known is None or state != known:
        actions = np.geterr()
        flags = sum([flag for name, (flag, _) in ERRORS.items() if actions[name] == "warn"])
        flags = flags if set(actions.values()) <= {"warn", "ignore"} else -1
        known_errors = list(state) if type(state) is list else state, flags
    return flags


cdef list warning_filters():
    return warnings.filters if context_filters is None else context_filters()


cdef str warning_action(list filters):
    """"error" if a RuntimeWarning may raise, "ignore" if none is ever shown, or else "show"."""
    global known_filters
    known, verdict = known_filters
    if filters != known:
        verdict, may_show = "show", False
        for action, message, category, module, line in filters:
            if issubclass(RuntimeWarning, category):
                if action == "error" or (message is None and module is None and not line):
                    verdict = action if action == "error" or (action == "ignore" and not may_show) else "show"
                    break
                may_show |= action != "ignore"
        known_filters = list(filters), verdict
    return verdict


cdef object trace_function = sys.gettrace


cdef int watched_flags() except -2:
    """The flags to warn of. -1 if nothing may be put off: an error would raise, or a debugger may stop at any line."""
    cdef int flags = warning_flags() if trace_function() is None else -1
    action = warning_action(warning_filters()) if flags > 0 else None
    return 0 if action == "ignore" else -1 if action == "error" else flags


cdef int add_site(list sites, str operation) except -1:
    cdef PyObject* frame = running_frame()
    sites.append(code_of(frame))
    sites.append(instruction_of(frame))
    sites.append(globals_of(frame))
    sites.append(operation)
    return 0


def site_of(list sites, Py_ssize_t statement):
    """Its code object, line and operation."""
    code, instruction, operation = sites[4 * statement], sites[4 * statement + 1], sites[4 * statement + 3]
    return code, line_of(code, instruction), operation


cdef int warn_at(list sites, Py_ssize_t statement, int flags) except -1:
    """As NumPy would have."""
    code, line, operation = site_of(sites, statement)
    namespace = sites[4 * statement + 2]
    for flag, text in ERRORS.values():
        if flag & flags:
            warnings.warn_explicit(
                f"{text} encountered in {operation}",
                RuntimeWarning,
                code.co_filename,
                line,
                namespace.get("__name__", "<string>"),
                namespace.setdefault("__warningregistry__", {}),
            )
    return 0
