// The module itself, and its errors.
#include "python/native/native.h"

#include "base/threads.h"

static PyObject *error_class, *missing_file_class;

PyObject *tsp_text(const char *bytes, size_t length) {
    return PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)length, "surrogateescape");
}

void *tsp_raise_as(PyObject *class) {
    const char *text = ts_error_message();
    PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
    if (message)
        PyErr_SetObject(class, message);
    Py_XDECREF(message);
    return NULL;
}

void *tsp_raise(void) {
    return tsp_raise_as(ts_error_last_code() == TS_ERROR_MISSING ? missing_file_class
                                                                 : error_class);
}

void tsp_free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

static PyObject *from_capsule(PyObject *module, PyObject *capsule) {
    (void)module;
    ts_tensor *x = tsp_capsule_take(capsule);
    return x ? tsp_array_new(x) : NULL;
}

static PyObject *set_threads(PyObject *module, PyObject *argument) {
    (void)module;
    long long count;
    if (!PyArg_Parse(argument, "L", &count))
        return NULL;
    if (ts_threads_set_count(count))
        return tsp_raise_as(PyExc_ValueError);
    Py_RETURN_NONE;
}

static PyObject *threads(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    return PyLong_FromLong(ts_threads_count());
}

// Such as that a card has left an operator to the CPU.
static void show_notice(const char *text) {
    fprintf(stderr, "tshell: %s\n", text);
}

static int find_error_classes(void) {
    PyObject *errors = PyImport_ImportModule("tshell._errors");
    if (!errors)
        return -1;
    error_class = PyObject_GetAttrString(errors, "Error");
    missing_file_class = error_class ? PyObject_GetAttrString(errors, "MissingFileError") : NULL;
    Py_DECREF(errors);
    return missing_file_class ? 0 : -1;
}

// Gives the type, which the module keeps.
static PyObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    if (!type || PyModule_AddType(module, (PyTypeObject *)type) < 0)
        return NULL;
    return type;
}

static int fill(PyObject *module) {
    if (find_error_classes() < 0 || tsp_call_prepare() < 0 || tsp_model_prepare() < 0)
        return -1;
    tsp_array_type = add_type(module, &tsp_array_spec);
    if (!tsp_array_type || !add_type(module, &tsp_model_spec) || !add_type(module, &tsp_shell_spec))
        return -1;
    ts_notice_set_handler(show_notice);
    return PyModule_AddStringConstant(module, "version", tshell_version());
}

static PyMethodDef functions[] = {
    {"from_capsule", from_capsule, METH_O}, {"from_strings", tsp_from_strings, METH_VARARGS},
    {"collect", tsp_collect, METH_VARARGS}, {"set_threads", set_threads, METH_O},
    {"threads", threads, METH_NOARGS},      {NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tshell._native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && fill(module) < 0)
        Py_CLEAR(module);
    return module;
}
