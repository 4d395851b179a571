# cython: boundscheck=False, wraparound=False
"""Decides what becomes of a call or an attribute: recorded, followed, left alone, or fenced."""

cimport numpy as cnp
from cpython.object cimport PyObject

from pyws._fusion.following cimport class_attribute, followed, followed_callable, has_large
from pyws._fusion.lookups cimport has_usual_attributes, is_collection, is_silent_attribute
from pyws._fusion.record.arrays cimport MOST_DIMS, fields, size_of, type_number, type_of
from pyws._fusion.record.operands cimport INERT, OTHER, PLAIN, is_array, is_pending, is_python_number, kind_of
from pyws._fusion.record.sites cimport watched_flags
from pyws._fusion.record.syntax cimport operate_on_named
from pyws._fusion.record.tape cimport is_blank
from pyws._fusion.record.views cimport attribute_of, call_on_shapes
from pyws._system.clock cimport seconds_now

from types import FunctionType, MethodDescriptorType, MethodType, ModuleType

import numpy as np

from pyws._fusion.iteration import can_iterate
from pyws._fusion.record import actions, functions, recipes
from pyws._fusion.record.operators import NUMBER_OF, OPERATORS


cdef extern from "Python.h":
    """
    #define pyws_definition(function) ((size_t)((PyCFunctionObject *)(function))->m_ml)
    #define pyws_bound_to(function) (((PyCFunctionObject *)(function))->m_self)
    """
    bint PyCFunction_Check(object thing)
    size_t definition_of "pyws_definition"(object function)
    PyObject* bound_to "pyws_bound_to"(object function)

cnp.import_array()

cdef int RECORDED = functions.Way.RECORDED, WRITING = functions.Way.WRITING, FORWARDED = functions.Way.FORWARDED
cdef int ON_SHAPES = functions.Way.ON_SHAPES, ON_CONTAINERS = functions.Way.ON_CONTAINERS
cdef int ON_ATTRIBUTES = functions.Way.ON_ATTRIBUTES, LONE = functions.Way.LONE, OPERATOR = functions.Way.OPERATOR
cdef object dispatcher_type = type(np.sum), nothing = recipes.NOTHING, result_type = np.result_type
cdef object call_method = functions.CALL_METHOD
cdef frozenset shape_attributes = functions.SHAPE_ATTRIBUTES, numpys_ufuncs = actions.NUMPYS_UFUNCS

cdef int FIRST_COMPARISON = NUMBER_OF["Lt"], FIRST_UNARY = NUMBER_OF["USub"]
cdef tuple methods = tuple([(f"__{each.method}__", f"__r{each.method}__") for each in OPERATORS])

DONE, UNDONE = object(), object()
private_append = list.append


cdef inline size_t key_of(function) noexcept:
    return definition_of(function) if PyCFunction_Check(function) else <size_t><PyObject*>function


cdef dict entries = {key_of(each.function): (int(each.way), each.target) for each in functions.ENTRIES}
cdef tuple ufunc_entry = (int(functions.UFUNC.way), functions.UFUNC.target)


cdef inline bint is_quiet(ufunc) except -1:
    """Whether its loops neither raise nor run Python code."""
    return ufunc in numpys_ufuncs or actions.is_quiet_scipy(ufunc)


cdef int kind_of_all(Tape tape, tuple arguments, dict keywords) except -1:
    cdef int kind = INERT
    for argument in arguments:
        kind = max(kind, kind_of(tape, argument))
    if keywords:
        for argument in keywords.values():
            kind = max(kind, kind_of(tape, argument))
    return kind


cdef bint owns_all(Tape tape, tuple things) except -1:
    for thing in things:
        if is_pending(thing) and not tape.owns(thing):
            return False
        if (type(thing) is tuple or type(thing) is list) and not owns_all(tape, tuple(thing)):
            return False
    return True


cdef bint has_unready_integers(Tape tape, things) except -1:
    """A short array of integers may be a shape, an axis or a width, which a recipe reads at once."""
    for thing in things:
        if is_array(thing):
            if size_of(thing) <= 2 * MOST_DIMS and type_number(thing) <= cnp.NPY_ULONGLONG:
                if is_pending(thing) or tape.use_of(thing) > 0:
                    return True
        elif (type(thing) is tuple or type(thing) is list) and has_unready_integers(tape, thing):
            return True
    return False


cdef object by_recipe(Tape tape, recipe, tuple arguments, dict keywords):
    if recipe is not ufunc_entry[1] and has_unready_integers(tape, (*arguments, *keywords.values())):
        tape.flush("integers are needed")
    if not owns_all(tape, arguments) or not tape.begin():
        return None
    try:
        return recipe(tape, *arguments, **keywords)
    except (TypeError, ValueError, IndexError, OverflowError):
        pass
    return None


cdef object alone(Tape tape, operation, tuple arguments, dict keywords):
    """It is taken to save as much time as it took."""
    cdef int flags = watched_flags()
    cdef double started = seconds_now()
    result = None
    try:
        result = operation(tape.threads, flags, *arguments, **keywords) if tape.threads and flags >= 0 else None
    except (TypeError, ValueError, IndexError, AttributeError):
        pass
    tape.gain += 0 if result is None else seconds_now() - started
    return result


cdef bint is_plain_class(thing) except -1:
    return type(thing) is type or (type(thing) is tuple and all([is_plain_class(each) for each in thing]))


cdef bint reads_only_shapes(Tape tape, function, tuple arguments) except -1:
    if not arguments or (is_pending(arguments[0]) and not tape.owns(arguments[0])):
        return False
    if function is result_type:
        return all([(is_array(each) and fields(each).nd) or kind_of(tape, each) == INERT for each in arguments])
    if function is len:
        return is_array(arguments[0]) or (is_collection(arguments[0]) and not type_of(arguments[0]).tp_base.tp_base)
    if function is isinstance or function is issubclass:
        thing = arguments[0]
        is_plain = is_array(thing) or type(thing) is type or is_silent_attribute(thing, "__class__")
        return len(arguments) == 2 and is_plain and is_plain_class(arguments[1])
    return len(arguments) == 1


cdef bint reads_only_containers(Tape tape, function, tuple arguments, dict keywords) except -1:
    if function is super:
        return not arguments
    if PyCFunction_Check(function) and isinstance(<object>bound_to(function), dict):  # it hashes its first argument
        return type(<object>bound_to(function)) is dict and kind_of_all(tape, arguments[:1], keywords) == INERT
    is_silent = all([can_iterate(each) or type(each) is int for each in arguments])
    return is_silent and kind_of_all(tape, (), keywords) == INERT


cdef bint may_write(owner, tuple arguments, dict keywords) except -1:
    """Whether a pure function may have been given an output."""
    if not keywords and len(arguments) <= 2:
        return False
    first = 1 + (<cnp.ufunc>owner).nin if isinstance(owner, cnp.ufunc) else 2 if is_array(owner) else len(arguments)
    outputs = (*arguments[first:], keywords.get("out"))
    return any([is_array(each) or (type(each) is tuple and any([is_array(one) for one in each])) for each in outputs])


cdef object dispatch(Tape tape, function, tuple arguments, dict keywords):
    """Returns what Python is to call, or DONE with the result on the stash."""
    cdef int way, kind
    owner = None
    if isinstance(function, cnp.ufunc):
        entry, owner = entries.get(key_of(function), ufunc_entry), function
    else:
        entry = entries.get(key_of(function))
        if entry is None:
            return unlisted(tape, function, arguments, keywords)
        if PyCFunction_Check(function) and bound_to(function) and type(<object>bound_to(function)) is not ModuleType:
            owner = <object>bound_to(function)
    way, target = <tuple>entry
    if way >= ON_SHAPES:
        return inspecting(tape, way, function, arguments, keywords)
    if is_blank(tape) and target is None:
        return function
    if way == OPERATOR:
        return as_operator(tape, function, target, arguments, keywords)
    kind = kind_of_all(tape, arguments, keywords)
    if isinstance(owner, cnp.ufunc):
        if kind == OTHER and function is owner and not keywords:
            return overridden(tape, function, arguments)
        if not (is_quiet(owner) or way == LONE and function is owner):
            kind = OTHER
    elif owner is not None:
        kind = max(kind, kind_of(tape, owner))
    if owner is not None:
        arguments = (owner, *arguments)
    if kind != OTHER and (way == RECORDED or way == WRITING):
        done = by_recipe(tape, target, arguments, keywords)
        if done is not None:
            tape.stash.append(None if done is nothing else done)
            return DONE
    elif kind == PLAIN and way == LONE:
        tape.flush(function)
        done = alone(tape, target, arguments, keywords)
        if done is not None:
            tape.stash.append(done)
            return DONE
    elif kind == PLAIN and way == FORWARDED:
        copy = followed(tape, target, arguments)
        if copy is not None:
            return MethodType(copy, owner)
    if not is_blank(tape) and (kind != INERT or way == WRITING or way == LONE or may_write(owner, arguments, keywords)):
        tape.flush(function)
    return function


cdef object finished(Tape tape, function, result):
    if result is UNDONE:
        tape.flush(function)
        return function
    tape.stash.append(result)
    return DONE


cdef object as_operator(Tape tape, function, int operator, tuple arguments, dict keywords):
    """A function of the module `operator`, through which wrappers of arrays pass their operators on."""
    if keywords or len(arguments) != (1 if operator >= FIRST_UNARY else 2):
        return finished(tape, function, UNDONE)
    left, right = arguments[0], arguments[len(arguments) - 1]
    if is_array(left) or is_array(right):
        result = operate_on_named(tape, operator, left, right)
        return finished(tape, function, UNDONE if result is None else result)
    return finished(tape, function, by_special_method(tape, operator, left, right))


cdef object overridden(Tape tape, ufunc, tuple arguments):
    """Follows `__array_ufunc__`, if one class has it."""
    others = [each for each in arguments if not is_array(each) and not is_python_number(each)]
    if len(arguments) != (<cnp.ufunc>ufunc).nin or len({<size_t>type_of(each) for each in others}) != 1:
        return finished(tape, ufunc, UNDONE)
    result = with_followed_method(tape, others[0], "__array_ufunc__", (ufunc, "__call__", *arguments))
    if result is NotImplemented:
        call = ", ".join(map(repr, (ufunc, "__call__", *arguments)))
        types = ", ".join([repr(type(each).__name__) for each in arguments])
        raise TypeError(f"operand type(s) all returned NotImplemented from __array_ufunc__({call}): {types}")
    return finished(tape, ufunc, result)


cdef object inspecting(Tape tape, int way, function, tuple arguments, dict keywords):
    if is_blank(tape):
        return function
    if way == ON_SHAPES and not keywords and reads_only_shapes(tape, function, arguments):
        if not has_large(arguments):
            return function
        tape.stash.append(call_on_shapes(function, arguments))
        return DONE
    if way == ON_CONTAINERS and reads_only_containers(tape, function, arguments, keywords):
        return function
    if way == ON_ATTRIBUTES and not keywords and 2 <= len(arguments) <= 3 and type(arguments[1]) is str:
        thing, name = arguments[0], arguments[1]
        if not is_array(thing) and is_silent_attribute(thing, name):
            return function
        if is_array(thing) and function is hasattr and name != "mT" and len(arguments) == 2:
            tape.stash.append(class_attribute(cnp.ndarray, name) is not None)
            return DONE
        if is_array(thing) and function is getattr and class_attribute(cnp.ndarray, name) is not None:
            value = read_attribute(tape, thing, name)
            if value is UNDONE:
                return function
            tape.stash.append(value)
            return DONE
    tape.flush(function)
    return function


cdef object as_method_call(Tape tape, tuple arguments, dict keywords):
    array, name = arguments[:2]
    method = read_attribute(tape, array, name)
    method = getattr(array, name) if method is UNDONE else method
    callee = dispatch(tape, method, arguments[2:], keywords)
    if callee is DONE or callee is method:
        return DONE if callee is DONE else call_method
    return lambda _array, _name, *others, **named: callee(*others, **named)


cdef object unlisted(Tape tape, function, tuple arguments, dict keywords):
    if type(function) is MethodType and function.__func__ is private_append:
        return function
    if function is call_method and len(arguments) >= 2 and is_array(arguments[0]) and type(arguments[1]) is str:
        return as_method_call(tape, arguments, keywords)
    if type(function) is dispatcher_type:  # with plain arguments, nothing overrides NumPy's own function
        is_plain = type(function._implementation) is FunctionType and kind_of_all(tape, arguments, keywords) != OTHER
        copy = followed(tape, function._implementation, arguments) if is_plain else None
    else:
        copy = None if PyCFunction_Check(function) else followed_callable(tape, function, arguments)
    if copy is not None:
        return copy
    tape.flush(function)
    return function


cdef bint is_shape_attribute(array, name) except -1:
    if name in shape_attributes:
        return name != "imag" or cnp.PyTypeNum_ISCOMPLEX(type_number(array))
    return type(class_attribute(cnp.ndarray, name)) is MethodDescriptorType


cdef object read_attribute(Tape tape, thing, name):
    """Its value, or UNDONE if Python is to read it."""
    if is_array(thing):
        if is_blank(tape):
            return UNDONE
        if is_shape_attribute(thing, name) and not is_pending(thing):
            return UNDONE
        if is_pending(thing) and is_shape_attribute(thing, name) and tape.owns(thing):
            return attribute_of(tape, thing, name)
    elif is_silent_attribute(thing, name):
        return UNDONE
    elif has_usual_attributes(type_of(thing)):
        found = class_attribute(type(thing), name)
        getter = followed_callable(tape, found.fget, (), thing) if type(found) is property else None
        if getter is not None:
            return getter(thing)
    tape.flush("an attribute may run other code")
    return UNDONE


cdef object with_followed_method(Tape tape, thing, str name, tuple arguments):
    """The result of a special method that is written in Python, or UNDONE."""
    method = class_attribute(type(thing), name)
    copy = followed_callable(tape, method, arguments, thing) if type(method) is FunctionType else None
    return UNDONE if copy is None else copy(thing, *arguments)


cdef object by_special_method(Tape tape, int operator, left, right):
    """Follows a class's operator, where Python would try no other method first. UNDONE if it did not."""
    forward, reflected = methods[operator]
    if operator >= FIRST_UNARY:
        return with_followed_method(tape, left, forward, ())
    if operator >= FIRST_COMPARISON:
        return UNDONE
    if is_python_number(left) and not isinstance(right, (int, float, complex)):
        result = with_followed_method(tape, right, reflected, (left,))
    elif isinstance(left, (int, float, complex, list, tuple, str)):
        return UNDONE
    elif type(right) is type(left) or is_python_number(right):
        result = with_followed_method(tape, left, forward, (right,))
    else:
        return UNDONE
    if result is NotImplemented:
        names = f"'{type(left).__name__}' and '{type(right).__name__}'"
        raise TypeError(f"unsupported operand type(s) for {OPERATORS[operator].symbol}: {names}")
    return result
