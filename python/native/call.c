// Running the engine without the interpreter's lock, and stopping it with Ctrl-C.
//
// Python's handler of a signal only notes it, and the main thread acts on the note when it next
// runs Python. So for the time of a call on the main thread, a handler of ours stands in front. It
// sets a flag that only this call heeds, and passes the signal on. Calls on other threads go on, as
// all Python code there does.
//
// A program that has a handler of its own may not want its work stopped, and cannot be asked in the
// middle of a call. There the first Ctrl-C lets the call finish, and the second stops it.
#include "python/native/native.h"

#include <pthread.h>
#include <signal.h>

#include "base/interrupt.h"
#include "python/native/state.h"

static PyObject *get_handler, *default_handler;
static pthread_t main_thread;

static atomic_bool main_is_stopped, others_are_stopped;
static atomic_int presses_to_stop;
static struct sigaction pythons;

static void on_interrupt(int number, siginfo_t *info, void *context) {
    if (--presses_to_stop <= 0) {
        main_is_stopped = true;
        tsp_state_interrupt(&main_is_stopped);
    }
    if (pythons.sa_flags & SA_SIGINFO)
        pythons.sa_sigaction(number, info, context);
    else if (pythons.sa_handler != SIG_DFL && pythons.sa_handler != SIG_IGN)
        pythons.sa_handler(number);
}

static void become_main_thread(void) {
    main_thread = pthread_self();
}

static int find_main_thread(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *identity = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (identity)
        main_thread = (pthread_t)PyLong_AsUnsignedLong(identity);
    Py_XDECREF(identity);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    return PyErr_Occurred() ? -1 : 0;
}

int tsp_call_prepare(void) {
    // The public module wraps each answer in an enum, which takes longer than a small model.
    PyObject *signals = PyImport_ImportModule("_signal");
    if (!signals)
        return -1;
    get_handler = PyObject_GetAttrString(signals, "getsignal");
    default_handler = get_handler ? PyObject_GetAttrString(signals, "default_int_handler") : NULL;
    Py_DECREF(signals);
    if (!default_handler)
        return -1;
    pthread_atfork(NULL, NULL, become_main_thread);
    return find_main_thread();
}

// Unless the signal is ignored, or ends the process.
static int catch_interrupts(tsp_call *call) {
    if (PyErr_CheckSignals() < 0)
        return -1;
    PyObject *handler = PyObject_CallFunction(get_handler, "i", SIGINT);
    if (!handler)
        return -1;
    call->catches_interrupts = PyCallable_Check(handler);
    presses_to_stop = handler == default_handler ? 1 : 2;
    Py_DECREF(handler);
    if (call->catches_interrupts) {
        main_is_stopped = false;
        struct sigaction ours = {.sa_sigaction = on_interrupt, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        sigaction(SIGINT, &ours, &pythons);
    }
    return 0;
}

int tsp_call_begin(tsp_call *call) {
    *call = (tsp_call){0};
    if (pthread_equal(pthread_self(), main_thread) && catch_interrupts(call) < 0)
        return -1;
    ts_interrupt_heed(call->catches_interrupts ? &main_is_stopped : &others_are_stopped);
    call->thread = PyEval_SaveThread();
    return 0;
}

int tsp_call_end(const tsp_call *call, int status) {
    if (call->catches_interrupts)
        sigaction(SIGINT, &pythons, NULL);
    ts_interrupt_heed(&others_are_stopped);
    PyEval_RestoreThread(call->thread);
    if (status >= 0)
        return 0;
    if (!call->catches_interrupts || !main_is_stopped)
        tsp_raise();
    else if (PyErr_CheckSignals() == 0)
        PyErr_SetNone(PyExc_KeyboardInterrupt);
    return -1;
}
