"""The open scopes of each context, as a linked stack. A copied context shares the part that it was copied with."""

cimport cython
from cpython.contextvars cimport PyContextVar_Set, get_value

from contextvars import ContextVar

cdef object innermost = ContextVar("pyws.scope")


@cython.final
cdef class Scope:
    def __del__(self):
        if self.context is not None and self.workspace is not None:  # its thread or task ended with it open
            self.workspace._scope_was_lost(self)


cdef Scope top():
    return <Scope>get_value(innermost)


cdef bint is_new_context() except -1:
    """Whether no scope has ever been opened here, or in the context that this one was copied from."""
    return get_value(innermost, innermost) is innermost


cdef int set_top(Scope scope) except -1:
    PyContextVar_Set(innermost, scope)
    return 0


def open_workspaces():
    """The workspace of each scope in the calling context, innermost first, with None for a scope_out."""
    cdef Scope scope = skip_abandoned(top())
    while scope is not None:
        yield scope.workspace
        scope = skip_abandoned(scope.outer)
