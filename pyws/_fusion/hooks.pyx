# cython: boundscheck=False, wraparound=False, binding=False
"""What rewritten code calls. `rewrite/expressions.py` tells how a hook and Python share an operation."""

cimport cython
cimport numpy as cnp

from pyws._fusion cimport dispatch as calls
from pyws._fusion.following cimport class_attribute
from pyws._fusion.gates cimport charge
from pyws._fusion.lookups cimport is_silent_item, is_unshared
from pyws._fusion.record.arrays cimport type_number, type_of
from pyws._fusion.record.operands cimport INERT, is_array, is_large, is_number, is_pending, kind_of
from pyws._fusion.record.recipes cimport Total
from pyws._fusion.record.syntax cimport copy_where, gather, operate, scatter, store, update_where
from pyws._fusion.record.tape cimport Tape, current, is_blank, new_marker
from pyws._fusion.record.views cimport is_view_key, item_of

from types import MethodType

from pyws._fusion.iteration import endless_phases, iterate, named_phases, phases, unpackable  # no-cython-lint
from pyws._fusion.record.operators import NUMBER_OF, OPERATORS


cdef extern from "_fusion/answer.h":
    object (*pyws_give_result)()
    object pyws_new_answer()
    enum:
        Py_TPFLAGS_HEAPTYPE

cnp.import_array()

cdef object ANSWER = pyws_new_answer(), UNDONE = calls.UNDONE, builtin_sum = sum
cdef int ADD = NUMBER_OF["Add"], MULTIPLY = NUMBER_OF["Mult"]
cdef tuple in_place_methods = tuple([f"__i{each.method}__" for each in OPERATORS])
cdef tuple in_place_functions = tuple([each.in_place for each in OPERATORS])


cdef inline Tape hooked():
    cdef Tape tape = current()
    charge(tape)
    return tape


cdef object give_result():
    """A scalar is computed only now, when Python has let go of the operands, which then need not be stored."""
    cdef Tape tape = current()
    result = tape.stash.pop()
    if type(result) is not Total:
        return result
    tape.flush("a scalar is needed")
    value = (<Total>result).pending[()]
    return value if (<Total>result).convert is None else (<Total>result).convert(value)


pyws_give_result = give_result


cdef inline object answered(Tape tape, result, Py_ssize_t operands):
    tape.stash.append(result)
    for _ in range(operands):
        tape.stash.append(None)
    return ANSWER


cdef inline bint is_instance_of_python_class(thing) noexcept:
    return type_of(thing).tp_flags & Py_TPFLAGS_HEAPTYPE


def take():
    return current().stash.pop()


def put(value):
    current().stash.append(value)


def packed(*items):
    return items


def fence():
    hooked().flush("this syntax may run other code")


def fenced(value):
    hooked().flush("a value is stored where other code can see it")
    return value


def only_collects(function):
    """Whether it may be given a rewritten generator."""
    return function is tuple or function is list or function is builtin_sum


def shared_phases(iterable, pattern):
    """For the generator that `given_to` gets next."""
    result = named_phases(iterable, pattern)
    put(result)
    return result


def given_to(function, generator):
    own_phases = take()
    return Terms(generator, own_phases) if function is builtin_sum else generator


@cython.final
cdef class Terms:
    """Items for Python's `sum`. The arrays at their start are added here, and it gets their total as its first item."""

    cdef object iterator, phases
    cdef list waiting  # the first item that was not added here
    cdef bint has_started

    def __cinit__(self, iterable, own_phases=None):
        self.iterator, self.phases, self.waiting = iter(iterable), own_phases, []

    cdef object added(self, total, item):
        """Nothing may be pending while a generator runs its original parts."""
        if not is_array(item) or (self.phases is not None and not self.phases.is_fused):
            return None
        return operate(current(), ADD, total, item, False)

    def __iter__(self):
        return self

    def __next__(self):
        cdef Tape tape = current()
        item = self.waiting.pop() if self.waiting else next(self.iterator)
        total = None if self.has_started else self.added(0, item)
        self.has_started = True
        if total is None:
            if not is_blank(tape):
                tape.flush(builtin_sum)
            return item
        for item in self.iterator:
            longer = self.added(total, item)
            if longer is None:
                self.waiting.append(item)
                break
            total, longer, item = longer, None, None
        return answered(tape, total, 0)


def unbound():
    return NameError


def dead(value):
    return new_marker(value) if is_pending(value) else value


def truth(value):
    cdef Tape tape = hooked()
    if not is_blank(tape) and not (type(value) in (list, tuple, dict) or kind_of(tape, value) == INERT):
        tape.flush("a truth value is needed")
    return value


def mapping(value):
    cdef Tape tape = hooked()
    if type(value) is not dict:
        tape.flush("something is unpacked")
    return value


def key(value):
    cdef Tape tape = hooked()
    tape.has_odd_key |= kind_of(tape, value) != INERT
    return value


def keyed(value):
    cdef Tape tape = hooked()
    if tape.has_odd_key:
        tape.has_odd_key = False
        tape.flush("a key may run other code")
    return value


cdef bint is_silent_operation(Tape tape, int operator, left, right) except -1:
    if (operator == ADD or operator == MULTIPLY) and (type(left) is tuple or type(left) is list):
        if type(right) is type(left) or type(right) is int:
            return True
    return kind_of(tape, left) == INERT and kind_of(tape, right) == INERT


def binary(int operator, left, right):
    cdef Tape tape = hooked()
    if is_array(left) or is_array(right):
        result = operate(tape, operator, left, right, False)
        if result is not None:
            return answered(tape, result, 1)
    elif is_instance_of_python_class(left) or is_instance_of_python_class(right):
        result = calls.by_special_method(tape, operator, left, right)
        if result is not UNDONE:
            return answered(tape, result, 1)
    if not is_blank(tape) and not is_silent_operation(tape, operator, left, right):
        tape.flush(OPERATORS[operator])
    tape.stash.append(right)
    return left


def unary(int operator, operand):
    cdef Tape tape = hooked()
    if is_array(operand):
        result = operate(tape, operator, operand, None, False)
        if result is not None:
            return answered(tape, result, 0)
    elif is_instance_of_python_class(operand):
        result = calls.by_special_method(tape, operator, operand, None)
        if result is not UNDONE:
            return answered(tape, result, 0)
    if not is_blank(tape) and kind_of(tape, operand) != INERT:
        tape.flush(OPERATORS[operator])
    return operand


def contains(item, container):
    cdef Tape tape = hooked()
    if not is_blank(tape):
        if kind_of(tape, item) != INERT or not (type(container) is dict or kind_of(tape, container) == INERT):
            tape.flush("`in` may run other code")
    tape.stash.append(container)
    return item


cdef bint can_change(Tape tape, thing) except -1:
    """Whether Python may write to it now."""
    if is_array(thing):
        return kind_of(tape, thing) == INERT and tape.use_of(thing) < 0
    return is_number(thing) or type(thing) is str or type(thing) is tuple


cdef object updated(Tape tape, int operator, left, right):
    if is_array(left) or is_array(right):
        result = operate(tape, operator, left, right, is_array(left)) if is_array(left) or is_number(left) else None
        if result is not None:
            return result
    if is_instance_of_python_class(left):
        if class_attribute(type(left), in_place_methods[operator]) is None:
            result = calls.by_special_method(tape, operator, left, right)
            if result is not UNDONE:
                return result
    if not is_blank(tape) and not (can_change(tape, left) and is_silent_operation(tape, operator, left, right)):
        tape.flush(OPERATORS[operator])
    return in_place_functions[operator](left, right)


def in_place(int operator, left, right):
    return updated(hooked(), operator, left, right)


def attribute(thing, name):
    cdef Tape tape = hooked()
    value = calls.read_attribute(tape, thing, name)
    return thing if value is UNDONE else answered(tape, value, 0)


def own_attribute(thing, name):
    """`append`, of a local variable."""
    if type(thing) is list and is_unshared(thing):
        return answered(hooked(), MethodType(calls.private_append, thing), 0)
    return attribute(thing, name)


cdef inline object picked(Tape tape, array, key):
    rows = gather(tape, array, key) if is_array(key) else None
    return UNDONE if rows is None else rows


cdef object read_item_of(Tape tape, thing, key):
    """The item, or UNDONE if Python is to read it."""
    if is_array(thing):
        if is_blank(tape):
            return picked(tape, thing, key)
        if is_view_key(thing, key):
            if not is_pending(thing):
                return UNDONE
            if tape.owns(thing):
                return item_of(tape, thing, key)
        elif not is_pending(thing) and type_number(thing) < cnp.NPY_OBJECT and kind_of(tape, key) == INERT:
            if tape.use_of(thing) <= 0:
                return UNDONE
        tape.flush("elements are picked from an array")
        return picked(tape, thing, key)
    elif not is_silent_item(tape, thing, key):
        value = calls.with_followed_method(tape, thing, "__getitem__", (key,))
        if value is not UNDONE:
            return value
        tape.flush("a subscript may run other code")
    return UNDONE


def item(thing, key):
    cdef Tape tape = hooked()
    value = read_item_of(tape, thing, key)
    if value is not UNDONE:
        return answered(tape, value, 1)
    tape.stash.append(key)
    return thing


cdef int write_item(Tape tape, thing, key, value) except -1:
    if is_array(thing):
        if store(tape, thing, key, value):
            return 0
        if not is_blank(tape) and not (can_change(tape, thing) and kind_of(tape, (key, value)) == INERT):
            tape.flush("this assignment is left to NumPy")
        if scatter(tape, thing, key, value):
            return 0
    else:
        tape.flush("a value is stored where other code can see it")
    thing[key] = value
    return 0


@cython.final
cdef class Target:
    """Stands for an array on the left of an assignment, to see the value."""

    cdef object array

    def __setitem__(self, key, value):
        write_item(current(), self.array, key, value)


def target(thing, key, bint is_local):
    cdef Tape tape = hooked()
    cdef Target result
    if is_large(thing) or (is_array(thing) and not is_blank(tape)):
        result = Target.__new__(Target)
        result.array = thing
        tape.stash.append(key)
        return result
    if not is_blank(tape) and not (is_local and is_unshared(thing) and kind_of(tape, key) == INERT):
        tape.flush("a value is stored where other code can see it")
    tape.stash.append(key)
    return thing


def copied(source, key, thing):
    """Whether it has done `thing[key] = source[key]`."""
    return copy_where(hooked(), thing, source, key)


def read_item(thing, key):
    value = read_item_of(hooked(), thing, key)
    return thing, key, thing[key] if value is UNDONE else value


def update_item(int operator, tuple place, value):
    cdef Tape tape = hooked()
    write_item(tape, place[0], place[1], updated(tape, operator, place[2], value))


def update_simply(int operator, thing, key, value):
    """For a value whose evaluation cannot have changed the item."""
    if not (is_array(key) and update_where(hooked(), operator, thing, key, value)):
        update_item(operator, read_item(thing, key), value)


def read_attribute(thing, name):
    value = calls.read_attribute(hooked(), thing, name)
    return thing, name, getattr(thing, name) if value is UNDONE else value


def update_attribute(int operator, tuple place, value):
    setattr(place[0], place[1], fenced(updated(hooked(), operator, place[2], value)))


cdef inline bint starts_with_large(items) except -1:
    return (type(items) is list or type(items) is tuple) and len(items) and is_large(items[0])


def call(function, /, *arguments, **keywords):
    cdef Tape tape = hooked()
    cdef Py_ssize_t index
    if function is builtin_sum and len(arguments) == 1 and not keywords and starts_with_large(arguments[0]):
        tape.stash.append(Terms(arguments[0]))
        return function
    callee = calls.dispatch(tape, function, arguments, keywords)
    if callee is calls.DONE:
        return answered(tape, tape.stash.pop(), len(arguments) + len(keywords))
    if keywords:
        tape.stash.extend(reversed(keywords.values()))
    for index in reversed(range(len(arguments))):
        tape.stash.append(arguments[index])
    return callee


def call_spread(function, /, *arguments, **keywords):
    """For a call with `*` or `**`."""
    cdef Tape tape = hooked()
    callee = calls.dispatch(tape, function, arguments, keywords)
    tape.stash.extend(({}, ()) if callee is calls.DONE else (keywords, arguments))
    return ANSWER if callee is calls.DONE else callee
