// The operation layer: the one place that every tensor operation passes, views included.
//
// An operation is a C function, such as ts_reshape, whose body is TS_OPERATION. That makes the real
// call, and then describes it to the thread's tracer, if there is one:
//
//   ts_tensor *ts_take(const ts_tensor *x, const ts_tensor *indices, int64_t axis) {
//       return TS_OPERATION(take(x, indices, axis), "take", TS_INPUTS(x, indices),
//                           TS_SETTINGS(TS_INTEGER("axis", axis)));
//   }
//
// Without a tracer that costs one test, and the description is never built.
//
// A tracer hears only of the outermost operation, so it sees a softmax and not the steps inside.
// A function that is made of operations alone, such as ts_flatten, needs no TS_OPERATION of its
// own.
//
// Nothing gets past a tracer in silence. Values that leave tensors, as for Lua or a file, are the
// operation "read". A view or a kernel that is used outside any operation is "unknown".
#ifndef TS_OPERATION_H
#define TS_OPERATION_H

#include "tensor/core/context.h"
#include "tensor/core/tensor.h"

struct ts_index;

// An argument that is not a tensor.
typedef struct {
    const char *name;
    enum {
        TS_SETTING_FLAG,
        TS_SETTING_INTEGER,
        TS_SETTING_NUMBER,
        TS_SETTING_TEXT,
        TS_SETTING_LIST,
        TS_SETTING_INDEX,
        TS_SETTING_NUMBERS,
    } kind;
    union {
        bool flag;
        int64_t integer;
        double number;
        const char *text;
        const ts_shape *list; // NULL if it was left out
        const struct ts_index *index;
        struct {
            const double *items; // NULL if they were left out
            int count;
        } numbers;
    };
} ts_setting;

typedef struct {
    const char *name;
    int input_count;
    const ts_tensor *const *inputs; // one that is left out is NULL
    const ts_setting *settings;     // up to one without a name; or NULL
    const ts_tensor *written;       // the tensor that it changes in place, or NULL
    int result_count;
    const ts_tensor *const *results; // one that was not asked for is NULL
} ts_operation;

struct ts_tracer {
    // Called after each operation that has succeeded, which then fails if this does. What it does
    // itself is not traced. All that it is given is borrowed.
    ts_status (*observe)(ts_tracer *tracer, const ts_operation *operation);
    bool is_paused;
};

#define TS_INPUTS(...)                                             \
    .input_count = TS_COUNT(((const ts_tensor *[]){__VA_ARGS__})), \
    .inputs = (const ts_tensor *[]) {                              \
        __VA_ARGS__                                                \
    }
#define TS_SETTINGS(...)               \
    .settings = (const ts_setting[]) { \
        __VA_ARGS__, {                 \
            0                          \
        }                              \
    }
#define TS_FLAG(name, value) \
    { name, TS_SETTING_FLAG, .flag = (value) }
#define TS_INTEGER(name, value) \
    { name, TS_SETTING_INTEGER, .integer = (value) }
#define TS_NUMBER(name, value) \
    { name, TS_SETTING_NUMBER, .number = (value) }
#define TS_TEXT(name, value) \
    { name, TS_SETTING_TEXT, .text = (value) }
#define TS_LIST(name, value) \
    { name, TS_SETTING_LIST, .list = (value) }
#define TS_INDEX(name, value) \
    { name, TS_SETTING_INDEX, .index = (value) }
#define TS_NUMBERS(name, items, count)                        \
    {                                                         \
        name, TS_SETTING_NUMBERS, .numbers = { items, count } \
    }

static inline bool ts_is_tracing(void) {
    return ts_context.tracer && !ts_context.tracer->is_paused;
}

// For a call that gives a tensor. The other arguments are the fields of its ts_operation.
#define TS_OPERATION(call, ...)                                                         \
    (ts_is_tracing()                                                                    \
         ? (ts_operation_begin(), ts_operation_end(call, &(ts_operation){__VA_ARGS__})) \
         : (call))

// For a call that gives a status.
#define TS_OPERATION_STATUS(call, ...)                                                         \
    (ts_is_tracing()                                                                           \
         ? (ts_operation_begin(), ts_operation_end_status(call, &(ts_operation){__VA_ARGS__})) \
         : (call))

// The parts of those macros.
void ts_operation_begin(void);
ts_tensor *ts_operation_end(ts_tensor *result, const ts_operation *operation);
ts_status ts_operation_end_status(ts_status status, const ts_operation *operation);

// Must come before the values of `x` are used other than by an operation. `reader` may be NULL.
static inline ts_status ts_trace_read(const ts_tensor *x, const char *reader) {
    return TS_OPERATION_STATUS(TS_OK, "read", TS_INPUTS(x), TS_SETTINGS(TS_TEXT("reader", reader)));
}

// For work that changes no value that the user can see, such as computing a deferred result. The
// first gives what to pass to the second.
bool ts_trace_pause(void);
void ts_trace_resume(bool was_tracing);

#endif
