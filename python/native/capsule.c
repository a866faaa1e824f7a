// DLPack's protocol in Python, by which a tensor travels in a capsule.
//
// The deleter of another library's tensor takes the interpreter's lock, and may run any Python
// code. The engine lets go of tensors on any thread and under its own locks, where that could
// deadlock. So it only puts them on a list, which is emptied later by a thread that holds that lock
// and no other.
#include "python/native/native.h"

#include "api/dlpack.h"
#include "base/heap.h"
#include "tensor/ops/copy.h"

static const char VERSIONED[] = "dltensor_versioned", USED_VERSIONED[] = "used_dltensor_versioned";
static const char UNVERSIONED[] = "dltensor", USED_UNVERSIONED[] = "used_dltensor";

// What the engine is given in place of the other library's tensor, which is of either kind.
typedef struct stand_in {
    ts_dl_managed managed;
    ts_dl_managed *versioned;
    ts_dl_unversioned *unversioned;
    struct stand_in *next_unused;
} stand_in;

static stand_in *_Atomic unused;
static atomic_bool is_return_scheduled;

void tsp_capsule_return_unused(void) {
    if (!unused)
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    for (stand_in *s = atomic_exchange(&unused, NULL), *next; s; s = next) {
        next = s->next_unused;
        if (s->versioned && s->versioned->deleter)
            s->versioned->deleter(s->versioned);
        if (s->unversioned && s->unversioned->deleter)
            s->unversioned->deleter(s->unversioned);
        free(s);
    }
    PyErr_Restore(type, value, traceback);
}

static void note_unused(ts_dl_managed *managed) {
    stand_in *s = managed->context;
    s->next_unused = unused;
    while (!atomic_compare_exchange_weak(&unused, &s->next_unused, s))
        continue;
}

ts_tensor *tsp_capsule_take(PyObject *capsule) {
    bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (!is_versioned && !PyCapsule_IsValid(capsule, UNVERSIONED)) {
        PyErr_SetString(PyExc_TypeError, "this is no capsule of DLPack's, or it has been used");
        return NULL;
    }
    stand_in *s = ts_heap_zeros(1, sizeof *s);
    if (!s)
        return tsp_raise();
    if (is_versioned) {
        s->versioned = PyCapsule_GetPointer(capsule, VERSIONED);
        s->managed.major = s->versioned->major;
        if (s->managed.major == TS_DL_MAJOR) // another has another layout, and is refused below
            s->managed = *s->versioned;
    } else {
        s->unversioned = PyCapsule_GetPointer(capsule, UNVERSIONED);
        s->managed = (ts_dl_managed){.major = TS_DL_MAJOR, .tensor = s->unversioned->tensor};
    }
    s->managed.context = s;
    s->managed.deleter = note_unused;
    ts_tensor *x = ts_api_tensor(tshell_array_from_dlpack(&s->managed));
    if (!x) {
        free(s);
        return tsp_raise_as(PyExc_BufferError);
    }
    PyCapsule_SetName(capsule, is_versioned ? USED_VERSIONED : USED_UNVERSIONED);
    return x;
}

static int return_now(void *nothing) {
    (void)nothing;
    is_return_scheduled = false;
    tsp_capsule_return_unused();
    return 0;
}

// What another library is given. Ours may be the last view of a third library's memory.
typedef struct {
    ts_dl_managed versioned;
    ts_dl_unversioned unversioned;
    ts_dl_managed *given;
} offer;

static void withdraw(offer *o) {
    o->given->deleter(o->given);
    free(o);
    if (unused && Py_IsInitialized() && !atomic_exchange(&is_return_scheduled, true) &&
        Py_AddPendingCall(return_now, NULL) < 0)
        is_return_scheduled = false;
}

static void withdraw_versioned(ts_dl_managed *managed) {
    withdraw(managed->context);
}

static void withdraw_unversioned(ts_dl_unversioned *managed) {
    withdraw(managed->context);
}

// A capsule that was used has another name, and its user calls the deleter.
static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED))
        withdraw_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
    else if (PyCapsule_IsValid(capsule, UNVERSIONED))
        withdraw_unversioned(PyCapsule_GetPointer(capsule, UNVERSIONED));
}

typedef struct {
    bool is_versioned;
    enum { COPY_IF_NEEDED, COPY_NEVER, COPY_ALWAYS } copy;
    ts_dl_device device;
} wishes;

// `stream` needs nothing, since the card has finished its work when the capsule is given.
static int read_wish(wishes *w, PyObject *name, PyObject *value) {
    if (value == Py_None)
        return 0;
    if (PyUnicode_CompareWithASCIIString(name, "max_version") == 0) {
        int major, minor;
        if (!PyArg_Parse(value, "(ii)", &major, &minor))
            return -1;
        w->is_versioned = major >= TS_DL_MAJOR;
    } else if (PyUnicode_CompareWithASCIIString(name, "dl_device") == 0) {
        if (!PyArg_Parse(value, "(ii)", &w->device.type, &w->device.number))
            return -1;
    } else if (PyUnicode_CompareWithASCIIString(name, "copy") == 0) {
        w->copy = value == Py_False ? COPY_NEVER : COPY_ALWAYS;
    } else if (PyUnicode_CompareWithASCIIString(name, "stream") != 0) {
        PyErr_Format(PyExc_TypeError, "__dlpack__ has no argument %R", name);
        return -1;
    }
    return 0;
}

// `x` itself, or a copy if that is wished or needed.
static ts_tensor *tensor_to_give(const ts_tensor *x, const wishes *w) {
    ts_dl_device own = ts_dl_device_of(ts_tensor_device(x));
    if (own.type != w->device.type || own.number != w->device.number) {
        if (w->device.type != TS_DL_CPU || w->copy == COPY_NEVER)
            return ts_fail_null("the tensor is on %s: move it with to()",
                                ts_tensor_device(x)->name);
        return ts_to_device(x, ts_host());
    }
    if (w->copy == COPY_ALWAYS)
        return ts_copy(x);
    if (x->storage->read_only && !w->is_versioned)
        return ts_fail_null("the tensor is read-only, which DLPack can say only from version 1");
    return ts_tensor_retain(x);
}

PyObject *tsp_capsule_give(PyObject *array, PyObject *const *arguments, Py_ssize_t count,
                           PyObject *names) {
    const ts_tensor *x = ts_api_plain_tensor(ts_api_array(tsp_array_tensor(array)));
    if (!x)
        return tsp_raise_as(PyExc_BufferError);
    if (count > 0)
        return PyErr_Format(PyExc_TypeError, "the arguments of __dlpack__ go by name");
    wishes w = {.device = ts_dl_device_of(ts_tensor_device(x))};
    for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); i++)
        if (read_wish(&w, PyTuple_GetItem(names, i), arguments[i]) < 0)
            return NULL;

    ts_tensor *chosen = tensor_to_give(x, &w);
    offer *o = chosen ? ts_heap_zeros(1, sizeof *o) : NULL;
    ts_dl_managed *given = o ? tshell_array_to_dlpack(ts_api_array(chosen)) : NULL;
    bool is_copy = chosen != x;
    ts_tensor_release(chosen);
    if (!given) {
        free(o);
        return tsp_raise_as(PyExc_BufferError);
    }
    *o = (offer){*given, {given->tensor, o, withdraw_unversioned}, given};
    o->versioned.context = o;
    o->versioned.deleter = withdraw_versioned;
    if (is_copy)
        o->versioned.flags |= TS_DL_IS_COPIED;
    PyObject *capsule = w.is_versioned
                            ? PyCapsule_New(&o->versioned, VERSIONED, destroy_capsule)
                            : PyCapsule_New(&o->unversioned, UNVERSIONED, destroy_capsule);
    if (!capsule)
        withdraw(o);
    return capsule;
}
