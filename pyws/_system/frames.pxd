"""The running Python frames, read without making Python objects of their parts."""

from cpython.object cimport PyObject


cdef extern from "Python.h":
    """
    #define pyws_frame() ((PyObject *)PyEval_GetFrame())
    #define pyws_new_frame() ((PyObject *)PyThreadState_GetFrame(PyThreadState_Get()))
    #define pyws_caller(frame) ((PyObject *)PyFrame_GetBack((PyFrameObject *)(frame)))
    #define pyws_code(frame) ((PyObject *)PyFrame_GetCode((PyFrameObject *)(frame)))
    #define pyws_globals(frame) PyFrame_GetGlobals((PyFrameObject *)(frame))
    #define pyws_instruction(frame) PyFrame_GetLasti((PyFrameObject *)(frame))
    #define pyws_line(code, instruction) PyCode_Addr2Line((PyCodeObject *)(code), instruction)
    """
    PyObject* running_frame "pyws_frame"()
    PyObject* new_frame_reference "pyws_new_frame"()
    PyObject* new_caller_reference "pyws_caller"(PyObject* frame)
    object code_of "pyws_code"(PyObject* frame)
    object globals_of "pyws_globals"(PyObject* frame)
    int instruction_of "pyws_instruction"(PyObject* frame)
    int line_of "pyws_line"(object code, int instruction)
