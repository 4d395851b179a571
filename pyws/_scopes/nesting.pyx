"""Pushing and popping scopes. They nest strictly, except that a generator's may close at any time and place."""

from cpython.contextvars cimport PyContext_Enter, PyContext_Exit, PyContextVar_Set, get_value
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident

from pyws._scopes.hook cimport new_handler, withdraw_handler
from pyws._scopes.stack cimport (
    ABANDONED,
    ACTIVATED,
    CLOSED,
    OPEN,
    is_new_context,
    is_open_here,
    last_set,
    pop_abandoned,
    running_context,
    set_top,
    skip_abandoned,
    swap_handler,
    top,
)
from pyws._system.compiler cimport FREE_THREADED

from contextlib import ExitStack
from contextvars import Context

from numpy import seterr

from pyws._errors import ScopeError


cdef extern from "Python.h":
    """
    /* The generator or coroutine that is calling, seen through `skip` frames and through those of one file. */
    static size_t pyws_resumable_frame(int skip, PyObject *transparent, int *is_generator) {
        PyFrameObject *frame = PyEval_GetFrame();
        while (frame) {
            PyCodeObject *code = PyFrame_GetCode(frame);
            int flags = code->co_flags, passed_over = skip-- > 0 || code->co_filename == transparent;
            Py_DECREF(code);
            if (!passed_over) {
                *is_generator = flags & (CO_GENERATOR | CO_ASYNC_GENERATOR);
                return *is_generator || flags & CO_COROUTINE ? (size_t)frame : 0;
            }
            frame = PyFrame_GetBack(frame);
            Py_XDECREF(frame); /* it is running, so it stays alive */
        }
        return 0;
    }
    """
    size_t find_resumable_frame "pyws_resumable_frame"(int skip, object transparent, bint* is_generator)

cdef object CONTEXTLIB = ExitStack.enter_context.__code__.co_filename


cdef tuple variables_set_by(function):
    context = Context()
    context.run(function)
    return tuple(context)


cdef tuple ERROR_STATE = variables_set_by(seterr)  # to set these costs a new thread far less than to call it


cdef size_t resumable_frame() noexcept:
    cdef bint is_generator
    return find_resumable_frame(0, CONTEXTLIB, &is_generator)


cdef int uncover(Scope scope, context) except -1:
    """Take a generator's scope off a context other than the running one."""
    if scope.own_handler is not None:
        withdraw_handler(scope.own_handler)  # in case the context is running, and so cannot be entered
    if FREE_THREADED and scope.thread != <unsigned long>PyThread_get_thread_ident():
        return 0
    try:
        PyContext_Enter(context)
    except RuntimeError:
        return 0
    try:
        pop_abandoned()
    finally:
        PyContext_Exit(context)
    return 0


cdef str describe(workspace):
    return "scope_out()" if workspace is None else f"workspace {workspace.id!r}"


cdef class Nesting:
    """What a workspace and scope_out share."""

    def __cinit__(self):
        self.held = {}

    cdef Scope push(self, workspace, handler):
        cdef Scope scope = Scope.__new__(Scope)
        scope.outer = top()
        if scope.outer is None:
            if is_new_context():
                # Each ufunc looks up NumPy's error state, and Python caches such a lookup only if it finds a value.
                for variable in ERROR_STATE:
                    PyContextVar_Set(variable, get_value(variable))
        elif scope.outer.state == ABANDONED:
            pop_abandoned()
            scope.outer = top()
        scope.workspace, scope.thread = workspace, PyThread_get_thread_ident()
        scope.outer_handler = swap_handler(handler)
        set_top(scope)
        scope.context = <object>running_context()
        return scope

    cdef int hold(self, Scope scope, int skipped_frames) except -1:
        """Note which generator or coroutine, if any, is opening the innermost scope."""
        cdef bint is_generator = False
        if scope.frame:
            return 0
        scope.frame = find_resumable_frame(skipped_frames, CONTEXTLIB, &is_generator)
        if is_generator:
            self.held.setdefault(scope.frame, []).append(scope)
            if scope.pool is not None:
                scope.own_handler = new_handler(scope.pool)
                swap_handler(scope.own_handler)
        return 0

    cdef int activate(self, Scope scope) except -1:
        scope.state = ACTIVATED
        return self.hold(scope, 1)  # for the manager's caller

    cdef bint take_over(self, workspace) except -1:
        cdef Scope scope = last_set()
        if scope is None or scope.state != ACTIVATED or scope.workspace is not workspace or not is_open_here(scope):
            return False
        scope.state = OPEN
        self.hold(scope, 0)
        return True

    cdef Scope find_closing(self, workspace, bint finalising):
        """The scope that a close refers to. None for a coroutine that is finalised away from its context."""
        cdef Scope scope = skip_abandoned(top()), suspended = None
        if scope is not None and scope.workspace is workspace and is_open_here(scope):
            if not (scope.frame or self.held or finalising):
                return scope
        cdef size_t frame = resumable_frame()
        cdef Scope own = self.held.get(frame, [None])[-1]
        cdef bint only_its_own = own is not None or (finalising and frame)
        cdef bint belongs_to_caller
        while scope is not None and is_open_here(scope):
            belongs_to_caller = scope.frame == frame or not (scope.frame or only_its_own)
            if scope.workspace is workspace:
                if belongs_to_caller:
                    return scope
                if suspended is None and not only_its_own:
                    suspended = scope
            # A generator's scope and its caller's may close in either order. All else is strictly nested.
            if belongs_to_caller and not finalising:
                if suspended is not None:
                    return suspended
                raise ScopeError(
                    f"cannot close {describe(workspace)} while {describe(scope.workspace)} is open inside it; "
                    "close scopes in the reverse order of opening"
                )
            scope = skip_abandoned(scope.outer)
        if own is None and suspended is None and not finalising:
            raise ScopeError(f"cannot close {describe(workspace)}: it was not opened in this thread or task")
        return suspended if own is None else own

    cdef int pop(self, Scope scope) except -1:
        context, scope.context = scope.context, None
        cdef list held = self.held.get(scope.frame) if scope.frame else None
        if held and scope in held:
            held.remove(scope)
            if not held:
                del self.held[scope.frame]
        scope.frame, scope.state = 0, ABANDONED
        if scope.handler:  # other contexts may have it, and must not keep the workspace alive
            scope.workspace = None
        if <PyObject*>context != running_context():
            uncover(scope, context)
        elif last_set() is scope:
            scope.state = CLOSED
            swap_handler(scope.outer_handler)
            set_top(scope.outer)
            if scope.outer is not None and scope.outer.state == ABANDONED:
                pop_abandoned()
            scope.outer = None  # or tasks that each start the next would build an endless chain
        return 0
