/* The object that a hook hands to Python in place of an operand, once it has done the operation itself.
   Whatever operator Python then applies to it gives the hook's result. */
#include <Python.h>

static PyObject *(*pyws_give_result)(void);

static PyObject *answer_1(PyObject *self) { return pyws_give_result(); }
static PyObject *answer_2(PyObject *self, PyObject *other) { return pyws_give_result(); }
static PyObject *answer_3(PyObject *self, PyObject *other, PyObject *third) { return pyws_give_result(); }
static PyObject *answer_comparison(PyObject *self, PyObject *other, int how) { return pyws_give_result(); }

static PyNumberMethods answered_numbers = {
    .nb_add = answer_2, .nb_subtract = answer_2, .nb_multiply = answer_2, .nb_true_divide = answer_2,
    .nb_floor_divide = answer_2, .nb_remainder = answer_2, .nb_power = answer_3, .nb_lshift = answer_2,
    .nb_rshift = answer_2, .nb_and = answer_2, .nb_or = answer_2, .nb_xor = answer_2, .nb_matrix_multiply = answer_2,
    .nb_negative = answer_1, .nb_positive = answer_1, .nb_invert = answer_1,
};
static PyMappingMethods answered_items = {.mp_subscript = answer_2};

static PyTypeObject pyws_answer_type = {
    PyVarObject_HEAD_INIT(NULL, 0) .tp_name = "pyws.Answer", .tp_basicsize = sizeof(PyObject),
    .tp_flags = Py_TPFLAGS_DEFAULT, .tp_getattro = answer_2, .tp_call = answer_3, .tp_richcompare = answer_comparison,
    .tp_as_number = &answered_numbers, .tp_as_mapping = &answered_items,
};

static PyObject *pyws_new_answer(void) {
    return PyType_Ready(&pyws_answer_type) ? NULL : PyObject_New(PyObject, &pyws_answer_type);
}
