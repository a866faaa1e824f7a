// The module tshell._native, beneath the Python in python/tshell/. _native.pyi lists what it has.
//
// It keeps to the stable ABI, so one wheel serves every CPython from 3.11 on. As everywhere in
// Python's C API, a function that fails sets an exception and gives NULL or -1.
#ifndef TSP_NATIVE_H
#define TSP_NATIVE_H

#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdio.h>
#include <string.h>

#include "api/array.h"

// A function of any other signature, as a table of methods has it.
#define TSP_FUNCTION(function) ((PyCFunction)(void (*)(void))(function))

// module.c

// Each raises the engine's last error, and gives NULL. The first picks the class by its code.
void *tsp_raise(void);
void *tsp_raise_as(PyObject *class);

// The end of each type's destructor.
void tsp_free_object(PyObject *self);

// Bytes that are not UTF-8 survive the way to Python and back.
PyObject *tsp_text(const char *bytes, size_t length);

// call.c

// A stretch of the engine's work, without the interpreter's lock, which Ctrl-C can stop.
typedef struct {
    PyThreadState *thread;
    bool catches_interrupts;
} tsp_call;

int tsp_call_prepare(void);
int tsp_call_begin(tsp_call *call);

// Raises if the work has failed.
int tsp_call_end(const tsp_call *call, int status);

// array.c

extern PyType_Spec tsp_array_spec;
extern PyObject *tsp_array_type;

// Takes over `x`, and raises the engine's error if that is NULL.
PyObject *tsp_array_new(ts_tensor *x);

// Borrowed. Raises for any other object.
ts_tensor *tsp_array_tensor(PyObject *array);

PyObject *tsp_from_strings(PyObject *module, PyObject *arguments);
PyObject *tsp_collect(PyObject *module, PyObject *arguments);

// capsule.c

// Uses up a capsule of DLPack's.
ts_tensor *tsp_capsule_take(PyObject *capsule);

// `__dlpack__` of an array.
PyObject *tsp_capsule_give(PyObject *array, PyObject *const *arguments, Py_ssize_t count,
                           PyObject *names);

// Gives their memory back to the owners of the tensors that are no longer in use.
void tsp_capsule_return_unused(void);

// model.c and shell.c

extern PyType_Spec tsp_model_spec, tsp_shell_spec;
int tsp_model_prepare(void);

#endif
