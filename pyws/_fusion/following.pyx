"""Which Python functions run as their rewritten copies."""

cimport cython
from cpython.object cimport PyObject, PyTypeObject

from pyws._fusion cimport gates
from pyws._fusion.gates cimport is_recording
from pyws._fusion.record.arrays cimport type_of
from pyws._fusion.record.operands cimport is_large
from pyws._system.clock cimport seconds_now

import sys
import sysconfig
from collections import deque
from functools import partial
from gc import get_referents
from time import thread_time
from types import FunctionType, MethodType, ModuleType

from pyws._fusion.record.operators import NUMBER_OF
from pyws._fusion.rewrite.copies import copy_of
from pyws._fusion.rewrite.expressions import Setting
from pyws._fusion.rewrite.source import NotRewritableError


cdef extern from "Python.h":
    """
    static PyObject *pyws_with_code(PyObject *function, PyObject *code) {
        PyFunctionObject *old = (PyFunctionObject *)function;
        PyObject *new = PyFunction_NewWithQualName(code, old->func_globals, old->func_qualname);
        if (new && ((old->func_closure && PyFunction_SetClosure(new, old->func_closure))
                    || (old->func_defaults && PyFunction_SetDefaults(new, old->func_defaults))
                    || (old->func_kwdefaults && PyFunction_SetKwDefaults(new, old->func_kwdefaults))))
            Py_CLEAR(new);
        return new;
    }
    """
    object pyws_with_code(object function, object code)
    PyObject* PyFunction_GET_CODE(object function)
    PyObject* PyFunction_GET_GLOBALS(object function)
    int CO_OPTIMIZED
    PyObject* _PyType_Lookup(PyTypeObject* type_, object name)

cdef enum Owner:
    USER
    NUMPY
    LIBRARY  # one that imports NumPy
    UNRELATED  # it is followed only to reach a function that it wraps
    PYWS

cdef enum:
    MOST_COPIES = 8192
    MOST_SEARCHED = 128  # objects around a call's arguments, for a large array

# The seconds that a call may spend on rewriting are an allowance and a share of its time so far. With large arrays in
# reach, it has the tape's allowance, and also what it has gained. Waiting for a core is not spending.
cdef double ALLOWANCE = 0.03, SHARE = 0.02
cdef double LIBRARYS_ALLOWANCE = -0.003  # it has many functions, so without arrays the share must pay for one

cdef dict copies = {}  # by the id of the original code
cdef dict users_of_numpy = {}  # whether a package imports it
cdef object numpy = sys.modules["numpy"]
cdef tuple library_folders = (sysconfig.get_path("stdlib"), "<frozen ")
linked = {}  # "hooks": the module that rewritten code calls, which lies above this one


@cython.final
cdef class Copy:
    """`code` is None until it is rewritten, and stays so if there is an `obstacle`."""


cdef class Wrapper:
    """Calling it means calling its function."""


cdef Owner owner_of(code, namespace) except *:
    package = str(namespace.get("__name__")).partition(".")[0]
    if package in ("numpy", "pyws"):
        return NUMPY if package == "numpy" else PYWS
    if not is_library(code.co_filename):
        return USER
    if package not in users_of_numpy:
        modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
        namespaces = [namespace, *[vars(module) for module in modules if type(module) is ModuleType]]
        users_of_numpy[package] = any([each is numpy for names in namespaces for each in list(names.values())])
    return LIBRARY if users_of_numpy.get(package) else UNRELATED


def is_library(str filename):
    return filename.startswith(library_folders) or "-packages/" in filename


cdef Copy copy_for(function):
    return copy_of_code(<object>PyFunction_GET_CODE(function), <object>PyFunction_GET_GLOBALS(function))


cdef int add_alias(Copy copy, code) except -1:
    """Rewritten code that a function has as its own is not rewritten again."""
    copy.armed, copies[<size_t><PyObject*>code] = code, copy
    return 0


def may_be_armed(code, namespace):
    """For the user's functions, unless they rest or are rewritten already."""
    if not code.co_flags & CO_OPTIMIZED or is_library(code.co_filename):
        return False
    if any([each is linked["hooks"] for each in code.co_consts]):
        return False
    cdef Copy copy = copy_of_code(code, namespace)
    return copy.owner == USER and copy.obstacle is None and copy.gate.is_open(False)


cdef Copy copy_of_code(code, namespace):
    cdef Copy copy = copies.get(<size_t><PyObject*>code)
    if copy is None:
        if len(copies) >= MOST_COPIES:
            copies.clear()
        copy = Copy()
        copy.original, copy.gate, copy.owner = code, Gate(), owner_of(code, namespace)
        copies[<size_t><PyObject*>code] = copy
    return copy


cdef int rewrite(Tape tape, Copy copy, function) except -1:
    cdef double started = thread_time()
    cdef bint was_busy = tape.is_busy
    tape.is_busy = True
    try:
        setting = Setting(NUMBER_OF, is_numpys=copy.owner == NUMPY)
        copy.code = copy_of(copy.original, function.__globals__, setting, linked["hooks"], copy.gate)
    except NotRewritableError as error:
        copy.obstacle = str(error)
    finally:
        tape.is_busy = was_busy
        tape.rewriting += thread_time() - started
    return 0


cdef object with_code(function, code):
    return pyws_with_code(function, code)


cdef bint has_large(tuple arguments) noexcept:
    for argument in arguments:
        if is_large(argument):
            return True
    return False


cdef bint holds_large(list things) except -1:
    """Whether a large array is among the objects that are nearest to these."""
    cdef Py_ssize_t index = 0
    while index < min(len(things), MOST_SEARCHED):
        thing = things[index]
        if is_large(thing):
            return True
        if not has_many_items(thing) and not issubclass(type(thing), (type, ModuleType, FunctionType)):
            things += [each for each in get_referents(thing) if type(each) is not str]
        index += 1
    return False


cdef inline bint has_many_items(container) except -1:
    """A subclass's own `__len__` must not run."""
    kinds = [kind for kind in (list, tuple, dict, set, deque) if issubclass(type(container), kind)]
    return bool(kinds) and kinds[0].__len__(container) > MOST_SEARCHED


cdef bint is_worth_rewriting(Tape tape, Copy copy, function, tuple arguments, receiver) except -1:
    if copy.owner == PYWS or (copy.owner == UNRELATED and not hasattr(function, "__wrapped__")):
        return False
    if gates.are_all_open or tape.is_explaining:
        return True
    cdef double spent = tape.rewriting - SHARE * (seconds_now() - tape.started)
    if spent < (LIBRARYS_ALLOWANCE if copy.owner == LIBRARY else ALLOWANCE):
        return True
    if spent >= tape.allowance + max(tape.gain - tape.starting_gain, 0):
        return False
    copy.calls += 1
    is_due = not copy.calls & (copy.calls - 1)  # the search is repeated less and less often
    return is_recording(tape) or has_large(arguments) or (is_due and holds_large([receiver, *arguments]))


cdef object followed(Tape tape, function, tuple arguments, receiver=None):
    """The copy of a Python function, or None if it is to run as it is. `receiver` is a method's `self`."""
    cdef Copy copy = copy_for(function)
    if copy.code is None:
        if copy.obstacle is None and is_worth_rewriting(tape, copy, function, arguments, receiver):
            rewrite(tape, copy, function)
        if copy.code is None:
            if tape.is_explaining and copy.obstacle and has_large(arguments):
                tape.log.obstacles[copy.original] = copy.obstacle
            return None
    is_open = copy.gate.is_open(has_large(arguments)) or is_recording(tape)
    return pyws_with_code(function, copy.code) if is_open else None


cdef object class_attribute(type_, name):
    """As it stands in the class or its bases, or None."""
    cdef PyObject* found = _PyType_Lookup(<PyTypeObject*>type_, name)
    return <object>found if found else None


cdef object followed_callable(Tape tape, thing, tuple arguments, receiver=None):
    """The same for what wraps or binds a Python function."""
    if type(thing) is FunctionType:
        return followed(tape, thing, arguments, receiver)
    if isinstance(thing, Wrapper):
        return followed_callable(tape, (<Wrapper>thing).function, arguments, receiver)
    if type(thing) is MethodType:
        function = followed_callable(tape, thing.__func__, arguments, thing.__self__)
        return None if function is None else MethodType(function, thing.__self__)
    if type_of(thing).tp_call == (<PyTypeObject*>partial).tp_call:
        function = followed_callable(tape, thing.func, arguments, thing)
        return None if function is None else partial(function, *thing.args, **thing.keywords)
    method = class_attribute(type(thing), "__call__")
    function = followed(tape, method, arguments, thing) if type(method) is FunctionType else None
    return None if function is None else MethodType(function, thing)
