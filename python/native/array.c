// The type Array: a tensor, a sequence or a map of the engine.
#include "python/native/native.h"

#include "api/dlpack.h"
#include "base/heap.h"
#include "io/formats/onnx/collection.h"
#include "tensor/core/datetime.h"
#include "tensor/core/text.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/foreign.h"

typedef struct {
    PyObject base;
    ts_tensor *tensor;
} array_object;

PyObject *tsp_array_type;

static ts_tensor *tensor_of(PyObject *self) {
    return ((array_object *)self)->tensor;
}

PyObject *tsp_array_new(ts_tensor *x) {
    if (!x)
        return tsp_raise();
    PyObject *self = PyType_GenericAlloc((PyTypeObject *)tsp_array_type, 0);
    if (self)
        ((array_object *)self)->tensor = x;
    else
        ts_tensor_release(x);
    return self;
}

ts_tensor *tsp_array_tensor(PyObject *array) {
    if (Py_IS_TYPE(array, (PyTypeObject *)tsp_array_type))
        return tensor_of(array);
    PyErr_Format(PyExc_TypeError, "expected an Array, not %R", Py_TYPE(array));
    return NULL;
}

static void destroy(PyObject *self) {
    ts_tensor_release(tensor_of(self));
    tsp_free_object(self);
    tsp_capsule_return_unused();
}

// Sets an item of a new tuple. When the item is NULL, releases the tuple and gives NULL.
static PyObject *with_item(PyObject *tuple, Py_ssize_t index, PyObject *item) {
    if (item && PyTuple_SetItem(tuple, index, item) == 0)
        return tuple;
    Py_DECREF(tuple);
    return NULL;
}

static PyObject *get_shape(PyObject *self, void *unused) {
    (void)unused;
    const ts_shape *shape = &tensor_of(self)->shape;
    PyObject *lengths = PyTuple_New(shape->rank);
    for (int i = 0; lengths && i < shape->rank; i++)
        lengths = with_item(lengths, i, PyLong_FromLongLong(shape->dims[i]));
    return lengths;
}

static PyObject *get_dtype(PyObject *self, void *unused) {
    (void)unused;
    return PyUnicode_FromString(ts_dtype_name(tensor_of(self)->dtype));
}

static PyObject *get_calendar(PyObject *self, void *unused) {
    (void)unused;
    return PyUnicode_FromString(ts_calendar_name(tensor_of(self)->calendar));
}

static PyObject *get_device(PyObject *self, void *unused) {
    (void)unused;
    return PyUnicode_FromString(ts_tensor_device(tensor_of(self))->name);
}

static PyObject *get_kind(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLong(tshell_array_kind(ts_api_array(tensor_of(self))));
}

static PyObject *dlpack_device(PyObject *self, PyObject *unused) {
    (void)unused;
    ts_dl_device device = ts_dl_device_of(ts_tensor_device(tensor_of(self)));
    return Py_BuildValue("(ii)", device.type, device.number);
}

static PyObject *to_device(PyObject *self, PyObject *name) {
    const char *device;
    tsp_call call;
    if (!PyArg_Parse(name, "s", &device) || tsp_call_begin(&call) < 0)
        return NULL;
    tshell_array *moved = tshell_array_to_device(ts_api_array(tensor_of(self)), device);
    if (tsp_call_end(&call, moved ? TS_OK : TS_FAILED) < 0)
        return NULL;
    return tsp_array_new(ts_api_tensor(moved));
}

static PyObject *view_as(PyObject *self, PyObject *name) {
    const char *text;
    if (!PyArg_Parse(name, "s", &text))
        return NULL;
    const ts_tensor *x = ts_api_plain_tensor(ts_api_array(tensor_of(self)));
    ts_dtype dtype;
    if (!x || ts_dtype_parse(text, &dtype))
        return tsp_raise();
    if (dtype == TS_STRING || x->dtype == TS_STRING ||
        ts_dtype_size(dtype) != ts_dtype_size(x->dtype))
        return PyErr_Format(PyExc_TypeError, "%s cannot be viewed as %s", ts_dtype_name(x->dtype),
                            text);
    ts_tensor *view = ts_foreign_alias(x, false);
    if (view)
        view->dtype = dtype;
    return tsp_array_new(view);
}

static PyObject *strings(PyObject *self, PyObject *unused) {
    (void)unused;
    if (tensor_of(self)->dtype != TS_STRING)
        return PyErr_Format(PyExc_TypeError, "the array has no strings");
    ts_tensor *x = ts_to_device(tensor_of(self), ts_host());
    if (ts_tensor_replace(&x, ts_contiguous(x)))
        return tsp_raise();
    PyObject *all = PyTuple_New(x->size);
    for (int64_t i = 0; all && i < x->size; i++) {
        const ts_text *text = ts_text_at(x, i);
        all = with_item(all, i, tsp_text(ts_text_bytes(text), ts_text_length(text)));
    }
    ts_tensor_release(x);
    return all;
}

static PyObject *items(PyObject *self, PyObject *unused) {
    (void)unused;
    const tshell_array *array = ts_api_array(tensor_of(self));
    int count = tshell_array_item_count(array);
    if (count < 0)
        return tsp_raise();
    PyObject *all = PyTuple_New(count);
    for (int i = 0; all && i < count; i++)
        all = with_item(all, i, tsp_array_new(ts_api_tensor(tshell_array_item(array, i))));
    return all;
}

static int read_shape(PyObject *lengths, ts_shape *shape) {
    *shape = (ts_shape){0};
    for (Py_ssize_t i = 0; i < PyTuple_Size(lengths); i++) {
        int64_t length = PyLong_AsLongLong(PyTuple_GetItem(lengths, i));
        if (PyErr_Occurred())
            return -1;
        if (ts_shape_append(shape, length)) {
            tsp_raise();
            return -1;
        }
    }
    return 0;
}

static int set_strings(const ts_tensor *x, PyObject *texts) {
    for (int64_t i = 0; i < x->size; i++) {
        PyObject *text = PyList_GetItem(texts, i);
        char *bytes;
        Py_ssize_t length;
        if (!text || PyBytes_AsStringAndSize(text, &bytes, &length) < 0)
            return -1;
        if (ts_text_set(x, i, bytes, (size_t)length)) {
            tsp_raise();
            return -1;
        }
    }
    return 0;
}

PyObject *tsp_from_strings(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *texts, *lengths;
    ts_shape shape;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &texts, &PyTuple_Type, &lengths) ||
        read_shape(lengths, &shape) < 0)
        return NULL;
    PyObject *array = tsp_array_new(ts_tensor_new(ts_host(), TS_STRING, &shape));
    if (array && set_strings(tensor_of(array), texts) < 0)
        Py_CLEAR(array);
    return array;
}

PyObject *tsp_collect(PyObject *module, PyObject *arguments) {
    (void)module;
    int kind;
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "iO!", &kind, &PyList_Type, &list))
        return NULL;
    if (PyList_Size(list) > INT_MAX)
        return PyErr_Format(PyExc_OverflowError, "the sequence is too long");
    int count = (int)PyList_Size(list);
    tshell_array **members = ts_heap_zeros((size_t)count, sizeof(tshell_array *));
    if (!members)
        return tsp_raise();
    for (int i = 0; i < count && !PyErr_Occurred(); i++)
        members[i] = ts_api_array(tsp_array_tensor(PyList_GetItem(list, i)));
    PyObject *made = NULL;
    if (!PyErr_Occurred())
        made = tsp_array_new(ts_api_tensor(tshell_array_collect(kind, members, count)));
    free(members);
    return made;
}

static PyGetSetDef fields[] = {{"shape", get_shape},       {"dtype", get_dtype},
                               {"calendar", get_calendar}, {"device", get_device},
                               {"kind", get_kind},         {NULL}};

static PyMethodDef methods[] = {
    {"__dlpack__", TSP_FUNCTION(tsp_capsule_give), METH_FASTCALL | METH_KEYWORDS},
    {"__dlpack_device__", dlpack_device, METH_NOARGS},
    {"to", to_device, METH_O},
    {"view_as", view_as, METH_O},
    {"strings", strings, METH_NOARGS},
    {"items", items, METH_NOARGS},
    {NULL}};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, destroy}, {Py_tp_getset, fields}, {Py_tp_methods, methods}, {0}};

PyType_Spec tsp_array_spec = {"tshell._native.Array", sizeof(array_object), 0,
                              Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
