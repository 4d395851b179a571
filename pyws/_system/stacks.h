/* Copies every thread's calls from a Python without the GIL. */
#pragma once
#include <Python.h>

typedef struct {
    unsigned long thread;
    PyObject *code, *globals; /* owned */
    int instruction;
} pyws_call;

#ifdef Py_GIL_DISABLED
#define PYWS_HAS_GIL 0

#define Py_BUILD_CORE 1
#if PY_VERSION_HEX < 0x030E0000
#include "internal/pycore_frame.h"
#else
#include "internal/pycore_interpframe.h"
#endif
#undef Py_BUILD_CORE

typedef struct {
    pyws_call *calls;
    size_t count, room;
    int deepest;
} pyws_copying;

/* It must neither make nor free a Python object. */
static int pyws_copy_stopped(PyObject *Py_UNUSED(visited), void *argument) {
    pyws_copying *copying = argument;
    PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; thread; thread = thread->next) {
        _PyInterpreterFrame *frame = _PyThreadState_GetFrame(thread);
        for (int depth = 0; frame && depth < copying->deepest && copying->count < copying->room; depth++) {
            copying->calls[copying->count++] = (pyws_call){
                thread->thread_id,
                PyUnstable_InterpreterFrame_GetCode(frame),
                Py_NewRef(frame->f_globals),
                PyUnstable_InterpreterFrame_GetLasti(frame),
            };
            frame = _PyFrame_GetFirstComplete(frame->previous);
        }
    }
    return 0; /* visit no more */
}

/* Returns their number. A visit to the collector's objects is the one exported call, in every such Python, that stops
   the other threads and locks the list of them. */
static size_t pyws_copy_calls(pyws_call *calls, size_t room, int deepest) {
    pyws_copying copying = {calls, 0, room, deepest};
    PyUnstable_GC_VisitObjects(pyws_copy_stopped, &copying);
    return copying.count;
}
#else
#define PYWS_HAS_GIL 1
#define pyws_copy_calls(calls, room, deepest) 0
#endif
