"""Whether reading an attribute or an item, or iterating, can run code that pyws does not see."""

cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject

from pyws._fusion.following cimport Wrapper, class_attribute
from pyws._fusion.record.arrays cimport references, type_of
from pyws._fusion.record.operands cimport INERT, is_number, kind_of, local_references
from pyws._fusion.record.tape cimport Tape


cdef extern from "Python.h":
    """
    #define pyws_has_usual_attributes(type) ((type)->tp_getattro == PyObject_GenericGetAttr)
    #define pyws_is_usual_class(thing) (PyType_Check(thing) && Py_TYPE(thing)->tp_getattro == PyType_Type.tp_getattro)
    #define pyws_is_silent_descriptor(type)                                                                    \\
        (!(type)->tp_descr_get || (type) == &PyFunction_Type || (type) == &PyMemberDescr_Type                  \\
         || (type) == &PyMethodDescr_Type || (type) == &PyStaticMethod_Type || (type) == &PyClassMethod_Type   \\
         || !strcmp((type)->tp_name, "_collections._tuplegetter"))
    #define pyws_is_sequence(thing) (PyList_CheckExact(thing) || PyRange_Check(thing) || PyUnicode_CheckExact(thing) \\
        || (PyTuple_Check(thing) && Py_TYPE(thing)->tp_iter == PyTuple_Type.tp_iter))
    #define pyws_is_collection(thing) (pyws_is_sequence(thing) || PyDict_CheckExact(thing)                     \\
        || PyAnySet_CheckExact(thing) || Py_IS_TYPE(thing, &PyDictItems_Type)                                  \\
        || Py_IS_TYPE(thing, &PyDictKeys_Type) || Py_IS_TYPE(thing, &PyDictValues_Type))
    """
    bint has_usual_attributes "pyws_has_usual_attributes"(PyTypeObject* type_)
    bint is_usual_class "pyws_is_usual_class"(object thing)
    bint is_silent_descriptor "pyws_is_silent_descriptor"(PyTypeObject* type_)
    bint is_sequence "pyws_is_sequence"(object thing)
    bint is_collection "pyws_is_collection"(object thing)
    bint PyModule_CheckExact(object thing)
    PyObject* PyModule_GetDict(object module)


cdef inline bint is_silent_attribute(thing, name) except -1:
    if PyModule_CheckExact(thing):
        return name in <dict>PyModule_GetDict(thing)
    if is_usual_class(thing):
        found = class_attribute(thing, name)
        return found is not None and is_silent_descriptor(type_of(found)) and class_attribute(type(thing), name) is None
    if is_number(thing) or isinstance(thing, (cnp.dtype, cnp.ufunc, slice)):
        return True
    found = class_attribute(type(thing), name)
    if found is not None and found is class_attribute(object, "__class__"):
        found = None
    return has_usual_attributes(type_of(thing)) and (is_silent_descriptor(type_of(found)) or isinstance(found, Wrapper))


cdef inline bint is_silent_item(Tape tape, thing, key) except -1:
    if isinstance(thing, tuple) and type(thing) is not tuple:  # a named one, or one with its own ways
        if class_attribute(type(thing), "__getitem__") is not class_attribute(tuple, "__getitem__"):
            return False
    return (type(thing) is dict or is_sequence(thing)) and kind_of(tape, key) == INERT


cdef inline bint is_unshared(container) noexcept:
    """For the value of a local variable that no closure has: whether nothing else refers to it."""
    return (type(container) is list or type(container) is dict) and references(container) <= local_references
