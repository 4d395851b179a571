/* A pending value is an ndarray with another type and a made-up address. Computing it gives it memory and its own type
   back, in place, so whatever refers to it then has the real array. A marker takes the place of a dead local. */
#include <Python.h>

typedef struct {
    PyObject_HEAD
    PyObject *target;
} pyws_marker;

static PyTypeObject pyws_pending_type, pyws_marker_type;
static PyObject *(*pyws_resolve)(PyObject *); /* the array behind either, and anything else itself */

/* Rewritten code never reaches these. They serve whatever finds a value in a frame. */
#define FORWARD_1(name, call)                                                                          \
    static PyObject *forward_##name(PyObject *a) {                                                     \
        PyObject *real = pyws_resolve(a), *result = real ? call(real) : NULL;                          \
        Py_XDECREF(real);                                                                              \
        return result;                                                                                 \
    }
#define FORWARD_2(name, call, ...)                                                                     \
    static PyObject *forward_##name(PyObject *a, PyObject *b, ##__VA_ARGS__) {                         \
        PyObject *x = pyws_resolve(a), *y = x ? pyws_resolve(b) : NULL, *result = y ? call : NULL;     \
        Py_XDECREF(x);                                                                                 \
        Py_XDECREF(y);                                                                                 \
        return result;                                                                                 \
    }
FORWARD_1(iter, PyObject_GetIter) FORWARD_1(negative, PyNumber_Negative) FORWARD_1(absolute, PyNumber_Absolute)
FORWARD_2(getattr, PyObject_GetAttr(x, y)) FORWARD_2(item, PyObject_GetItem(x, y))
FORWARD_2(add, PyNumber_Add(x, y)) FORWARD_2(subtract, PyNumber_Subtract(x, y))
FORWARD_2(multiply, PyNumber_Multiply(x, y)) FORWARD_2(divide, PyNumber_TrueDivide(x, y))
FORWARD_2(power, PyNumber_Power(x, y, z), PyObject *z) FORWARD_2(compare, PyObject_RichCompare(x, y, how), int how)

static PyObject *forward_repr(PyObject *self) {
    PyObject *real = pyws_resolve(self), *text;
    if (!real) { /* a traceback that shows locals must not fail */
        PyErr_Clear();
        return PyUnicode_FromString("<an array that pyws.fused did not compute>");
    }
    text = PyObject_Repr(real);
    Py_DECREF(real);
    return text;
}

static int forward_truth(PyObject *self) {
    PyObject *real = pyws_resolve(self);
    int truth = real ? PyObject_IsTrue(real) : -1;
    Py_XDECREF(real);
    return truth;
}

/* Nothing can refer weakly to a pending value, so that field counts its markers. */
static void count_markers(PyObject *pending, Py_ssize_t change) {
    PyArrayObject_fields *fields = (PyArrayObject_fields *)pending;
    fields->weakreflist = (PyObject *)((Py_ssize_t)fields->weakreflist + change);
}

static void pending_dealloc(PyObject *self) {
    ((PyArrayObject_fields *)self)->weakreflist = NULL;
    Py_SET_TYPE(self, &PyArray_Type);
    PyArray_Type.tp_dealloc(self);
}

static void marker_dealloc(PyObject *self) {
    PyObject *target = ((pyws_marker *)self)->target;
    if (Py_IS_TYPE(target, &pyws_pending_type)) count_markers(target, -1);
    PyObject_Free(self);
    Py_DECREF(target);
}

static PyObject *pyws_new_marker(PyObject *target) {
    pyws_marker *marker = PyObject_New(pyws_marker, &pyws_marker_type);
    if (marker) marker->target = Py_NewRef(target), count_markers(target, 1);
    return (PyObject *)marker;
}

static PyNumberMethods forwarded_numbers = {
    .nb_add = forward_add, .nb_subtract = forward_subtract, .nb_multiply = forward_multiply,
    .nb_true_divide = forward_divide, .nb_power = forward_power, .nb_negative = forward_negative,
    .nb_absolute = forward_absolute, .nb_bool = forward_truth,
};
static PyMappingMethods forwarded_items = {.mp_subscript = forward_item};

#define FORWARDER(name, size, dealloc)                                                                 \
    {PyVarObject_HEAD_INIT(NULL, 0) .tp_name = name, .tp_basicsize = size, .tp_dealloc = dealloc,      \
     .tp_flags = Py_TPFLAGS_DEFAULT, .tp_repr = forward_repr, .tp_getattro = forward_getattr,          \
     .tp_iter = forward_iter, .tp_richcompare = forward_compare, .tp_as_number = &forwarded_numbers,   \
     .tp_as_mapping = &forwarded_items}
static PyTypeObject pyws_pending_type = FORWARDER("pyws.PendingArray", sizeof(PyArrayObject_fields), pending_dealloc);
static PyTypeObject pyws_marker_type = FORWARDER("pyws.DeadArray", sizeof(pyws_marker), marker_dealloc);
