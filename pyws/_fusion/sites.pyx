"""The user's line behind an operation, and what floating-point errors do there."""

cimport cython
from cpython.contextvars cimport get_value
from cpython.object cimport PyObject

from pyws._system.floats cimport FE_DIVBYZERO, FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW
from pyws._system.frames cimport code_of, globals_of, instruction_of, line_of, running_frame

import warnings

import numpy as np
from numpy._core import _multiarray_umath

ERRORS = {
    "divide": (FE_DIVBYZERO, "divide by zero"),
    "over": (FE_OVERFLOW, "overflow"),
    "under": (FE_UNDERFLOW, "underflow"),
    "invalid": (FE_INVALID, "invalid value"),
}

# np.geterr takes longer than recording an operation, so its answer is kept until what it reads changes.
cdef object error_variable = getattr(_multiarray_umath, "_extobj_contextvar", None)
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


@cython.final
cdef class Site:
    @property
    def line(self):
        return line_of(self.code, self.instruction)

    def warn(self, int flags, str operation):
        """As NumPy would have."""
        for flag, text in ERRORS.values():
            if flag & flags:
                warnings.warn_explicit(
                    f"{text} encountered in {operation}",
                    RuntimeWarning,
                    self.code.co_filename,
                    self.line,
                    self.namespace.get("__name__", "<string>"),
                    self.namespace.setdefault("__warningregistry__", {}),
                )


cdef Site calling_site(list usual_filters):
    """A warning can wait for the end of the call only if it cannot raise, and meets the same filters there."""
    cdef Site site = Site.__new__(Site)
    cdef PyObject* frame = running_frame()
    cdef list filters = warning_filters()
    if not frame:
        return site
    site.code, site.namespace, site.instruction = code_of(frame), globals_of(frame), instruction_of(frame)
    site.flags = warning_flags()
    action = warning_action(filters) if site.flags > 0 else None
    if action == "ignore":
        site.flags = 0
    site.is_deferrable = site.flags == 0 or (action == "show" and filters is usual_filters)
    return site
