// The type Shell, which carries flat lists between Python and a Lua state.
#include "python/native/native.h"

#include "base/heap.h"
#include "python/native/state.h"

typedef struct {
    PyObject base;
    tsp_state state;
} shell_object;

static tsp_state *state_of(PyObject *self) {
    return &((shell_object *)self)->state;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *named) {
    (void)arguments;
    (void)named;
    PyObject *self = PyType_GenericAlloc(type, 0);
    tsp_call call;
    if (self &&
        (tsp_call_begin(&call) < 0 || tsp_call_end(&call, tsp_state_open(state_of(self))) < 0))
        Py_CLEAR(self);
    return self;
}

// As Python ends, a daemon thread may have the turn and never give it back.
static void destroy(PyObject *self) {
    if (state_of(self)->lua) {
        bool may_wait = Py_IsInitialized();
        PyThreadState *thread = PyEval_SaveThread();
        tsp_state_close(state_of(self), may_wait);
        PyEval_RestoreThread(thread);
    }
    tsp_free_object(self);
    tsp_capsule_return_unused();
}

static PyObject *close_shell(PyObject *self, PyObject *unused) {
    (void)unused;
    tsp_call call;
    if (tsp_call_begin(&call) < 0 || tsp_call_end(&call, tsp_state_close(state_of(self), true)) < 0)
        return NULL;
    tsp_capsule_return_unused();
    Py_RETURN_NONE;
}

static int take_item(PyObject *value, tsp_item *item) {
    if (PyBool_Check(value)) {
        *item = (tsp_item){TSP_BOOLEAN, .integer = value == Py_True};
    } else if (PyLong_Check(value)) {
        *item = (tsp_item){TSP_INTEGER, .integer = PyLong_AsLongLong(value)};
    } else if (PyFloat_Check(value)) {
        *item = (tsp_item){TSP_FLOAT, .number = PyFloat_AsDouble(value)};
    } else if (PyBytes_Check(value)) {
        *item = (tsp_item){TSP_TEXT, .integer = PyBytes_Size(value)};
        item->text = ts_heap_text(PyBytes_AsString(value), (size_t)item->integer);
        if (!item->text)
            tsp_raise();
    } else if (value != Py_None) {
        *item = (tsp_item){TSP_TENSOR, .tensor = ts_tensor_retain(tsp_array_tensor(value))};
        if (item->tensor && !ts_api_plain_tensor(ts_api_array(item->tensor)))
            tsp_raise();
    }
    return PyErr_Occurred() ? -1 : 0;
}

static int take_request(PyObject *list, tsp_stream *request) {
    Py_ssize_t count = PyList_Size(list);
    if (count < 0)
        return -1;
    request->items = ts_heap_zeros((size_t)count, sizeof(tsp_item));
    if (!request->items) {
        tsp_raise();
        return -1;
    }
    request->count = (size_t)count;
    for (Py_ssize_t i = 0; i < count; i++)
        if (take_item(PyList_GetItem(list, i), &request->items[i]) < 0)
            return -1;
    return 0;
}

static PyObject *give_item(const tsp_item *item) {
    switch (item->kind) {
    case TSP_BOOLEAN:
        return PyBool_FromLong(item->integer);
    case TSP_INTEGER:
        return PyLong_FromLongLong(item->integer);
    case TSP_FLOAT:
        return PyFloat_FromDouble(item->number);
    case TSP_TEXT:
        return tsp_text(item->text, (size_t)item->integer);
    case TSP_TENSOR:
        return tsp_array_new(ts_tensor_retain(item->tensor));
    default:
        Py_RETURN_NONE;
    }
}

static PyObject *give_answer(const tsp_stream *answer) {
    PyObject *list = PyList_New((Py_ssize_t)answer->count);
    for (size_t i = 0; list && i < answer->count; i++) {
        PyObject *item = give_item(&answer->items[i]);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *ask(PyObject *self, PyObject *list) {
    tsp_stream request = {0}, answer = {0};
    tsp_call call;
    PyObject *result = NULL;
    if (take_request(list, &request) == 0 && tsp_call_begin(&call) == 0 &&
        tsp_call_end(&call, tsp_state_ask(state_of(self), &request, &answer)) == 0)
        result = give_answer(&answer);
    tsp_stream_clear(&request);
    tsp_stream_clear(&answer);
    tsp_capsule_return_unused();
    return result;
}

static PyMethodDef methods[] = {{"ask", ask, METH_O}, {"close", close_shell, METH_NOARGS}, {NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};

PyType_Spec tsp_shell_spec = {"tshell._native.Shell", sizeof(shell_object), 0, Py_TPFLAGS_DEFAULT,
                              slots};
