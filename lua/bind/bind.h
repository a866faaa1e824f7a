// What the bindings share.
//
// Lua's errors are longjmps, so no C local owns anything across a Lua call: a binding checks its
// arguments, pushes an empty userdata that has __gc, fills it, and only then raises.
#ifndef TSL_BIND_H
#define TSL_BIND_H

#include <lauxlib.h>
#include <lua.h>

#include "tensor/core/device.h"
#include "tensor/core/operation.h"
#include "tensor/ops/index.h"

// raise.c

// Raises the engine's message, after the user's file and line and the function that they called.
_Noreturn void tsl_raise(lua_State *L);
#define tsl_error(L, ...) (ts_error_set(__VA_ARGS__), tsl_raise(L))

static inline void tsl_check(lua_State *L, ts_status status) {
    if (status != TS_OK)
        tsl_raise(L);
}

// Makes a closure that errors will name, with `count` more upvalues, which follow
// TSL_NAME_UPVALUES. They and the name, below them, are popped.
enum { TSL_NAME_UPVALUES = 2 };
void tsl_push_named(lua_State *L, lua_CFunction function, int count);

// The public function that the user has called, or NULL.
const char *tsl_called_name(lua_State *L);

// "a table", "a tensor", "nil"
const char *tsl_type_phrase(lua_State *L, int index);

// box.c

// Each gives the tensor at `index`, or NULL for any other value, and raises if it was freed. They
// do more and more to make it ready, so a caller takes the first that is enough.

// For its shape and dtype alone.
ts_tensor *tsl_test_header(lua_State *L, int index);

// For an operation that takes deferred results. It is where a GPU function has it.
ts_tensor *tsl_test_lazy(lua_State *L, int index);

// For any operation. It has been computed.
ts_tensor *tsl_test_input(lua_State *L, int index);

// For code that looks at its values itself. A tracer is told so.
ts_tensor *tsl_test_tensor(lua_State *L, int index);

// Pushes a userdata that will own a tensor, and gives its slot.
ts_tensor **tsl_push_slot(lua_State *L);

// Puts a result in the slot that is on top of the stack; raises when it is NULL. Returns 1.
int tsl_fill(lua_State *L, ts_tensor *x);

// The same, and a little quicker, for a caller that has the slot.
int tsl_fill_slot(lua_State *L, ts_tensor **slot, ts_tensor *x);

// Pushes the tensor that an engine call makes, or raises. Returns 1.
#define TSL_PUSH(L, call) (tsl_push_slot(L), tsl_fill(L, call))

// Replaces a tensor of rank 0 at `index` by the Lua value that it holds, if there is one.
void tsl_unwrap(lua_State *L, int index);

// Pushes the elements as nested tables, or a lone element as itself.
void tsl_push_values(lua_State *L, const ts_tensor *x);

// literal.c

// Replaces the value at `index` by a tensor. A Lua number or boolean becomes a weak scalar; a table
// of floats takes the dtype `floats`. Raises when the value cannot be one.
ts_tensor *tsl_operand(lua_State *L, int index, ts_dtype floats);

// The same, with float32. As above, an input is for an operation, and a tensor for any other use.
static inline ts_tensor *tsl_input(lua_State *L, int index) {
    return tsl_operand(L, index, TS_FLOAT32);
}

static inline ts_tensor *tsl_tensor(lua_State *L, int index) {
    tsl_input(L, index);
    return tsl_test_tensor(L, index);
}

static inline ts_tensor *tsl_lazy_input(lua_State *L, int index) {
    ts_tensor *x = tsl_test_lazy(L, index);
    return x ? x : tsl_input(L, index);
}

static inline ts_tensor *tsl_optional_input(lua_State *L, int index) {
    return lua_isnoneornil(L, index) ? NULL : tsl_input(L, index);
}

static inline ts_tensor *tsl_optional_tensor(lua_State *L, int index) {
    return lua_isnoneornil(L, index) ? NULL : tsl_tensor(L, index);
}

// Of the values at [first, last], `made` marks by bits those that were not given as tensors. They
// are moved to the device of the first that was, or else to the default one.
void tsl_meet(lua_State *L, int first, int last, uint32_t made);

// Replaces the tensor at `index` by one on that device. A weak scalar stays as it is.
ts_tensor *tsl_move(lua_State *L, int index, ts_device *device);

// The dtype that a table of floats should take beside the tensors at [first, last].
ts_dtype tsl_float_dtype(lua_State *L, int first, int last);

// Pushes a new host tensor of the value at `index`. `dtype` may be TS_NO_DTYPE.
ts_tensor *tsl_push_literal(lua_State *L, int index, ts_dtype dtype, int calendar);

// arguments.c

// Raises if the list at `index` also has named fields, as in `ts.zeros{2, 3, dtype = "int8"}`.
void tsl_refuse_names(lua_State *L, int index);

// An integer, or a list of them: a table, a shape or a tensor. Nil gives an empty list.
ts_shape tsl_integers(lua_State *L, int index, const char *what);

// The same, in `storage`; but nil gives NULL.
const ts_shape *tsl_optional_integers(lua_State *L, int index, const char *what, ts_shape *storage);

ts_dtype tsl_dtype(lua_State *L, int index, ts_dtype otherwise);
// Nil gives the default device.
ts_device *tsl_device(lua_State *L, int index);

static inline ts_device *tsl_usual_device(void) {
    if (ts_context.card)
        return ts_context.card;
    return ts_context.default_device ? ts_context.default_device : &ts_cpu;
}

// Pushes a userdata that holds the tensors of the list at `index`, and gives them, as inputs.
const ts_tensor *const *tsl_tensor_list(lua_State *L, int index, int *count);

// A string without zero bytes.
const char *tsl_name(lua_State *L, int index, const char *what);

// Whether the value is a table of named options, and not a list or an object.
bool tsl_is_options(lua_State *L, int index);
// Replaces a read-only view of a table, at a positive index, by a plain copy. Other values stay.
void tsl_open_view(lua_State *L, int index);

// Each sets a field of the table on top of the stack. NULL gives nil.
static inline void tsl_set_text(lua_State *L, const char *field, const char *text) {
    lua_pushstring(L, text);
    lua_setfield(L, -2, field);
}

static inline void tsl_set_integer(lua_State *L, const char *field, lua_Integer value) {
    lua_pushinteger(L, value);
    lua_setfield(L, -2, field);
}

// handle.c

typedef struct {
    const char *name;
    void (*destroy)(void *object);
} tsl_handle_kind;

// Pushes a userdata that will own an object of that kind, and gives its slot.
void **tsl_push_handle(lua_State *L, const tsl_handle_kind *kind);

// The slot of the handle at `index`. Raises if it has been closed.
void **tsl_handle(lua_State *L, int index, const tsl_handle_kind *kind);

// tuple.c

void tsl_push_integers(lua_State *L, const int64_t *numbers, int count);

// Replaces the list on top of the stack by a tuple: read-only, and counted from 0.
void tsl_make_tuple(lua_State *L);
void tsl_push_shape(lua_State *L, const ts_shape *shape);

// Pushes the list behind a tuple and returns true; pushes nothing for other values.
bool tsl_push_tuple_items(lua_State *L, int index);

// index.c

// Reads a Lua key. Tensors that it needs are left on the stack.
void tsl_index(lua_State *L, int key, ts_index *index);
int tsl_tensor_get(lua_State *L);
int tsl_tensor_set(lua_State *L);

// ops.c

// Pushes the public function of a row of the op table.
void tsl_push_op(lua_State *L, const char *name);

// For the C function of a row, one that is its method and saves a look-up; otherwise NULL.
lua_CFunction tsl_op_method(lua_CFunction function);

// Pushes a row's function as a metamethod. The row must exist.
void tsl_push_operator(lua_State *L, const char *name);

// method.c

// The tensors that methods were taken from and not yet called on. Calls nest, so it is a stack; it
// wraps around, since an entry that is lost costs only time.
enum { TSL_MOST_RECEIVERS = 16 };
typedef struct {
    const void *tensors[TSL_MOST_RECEIVERS];
    unsigned top;
} tsl_receiver_stack;
extern _Thread_local tsl_receiver_stack tsl_receivers;

static inline void tsl_note_receiver(const void *userdata) {
    tsl_receivers.tensors[++tsl_receivers.top % TSL_MOST_RECEIVERS] = userdata;
}

// Raises if the running function is a tensor's method that was called with a dot. It is slow.
void tsl_refuse_dot(lua_State *L);

// The start of every method: raises unless it was called on a tensor, with a colon.
void tsl_check_other_receiver(lua_State *L);
static inline void tsl_check_receiver(lua_State *L) {
    const void *first = lua_touserdata(L, 1);
    if (first && first == tsl_receivers.tensors[tsl_receivers.top % TSL_MOST_RECEIVERS])
        tsl_receivers.top--;
    else
        tsl_check_other_receiver(L);
}

// interrupt.c

// Called when an error is raised with Ctrl-C pending: lets __close handlers run while it unwinds.
void tsl_interrupt_unwind(lua_State *L);

// Makes running Lua code raise, for a GPU function that is overdue. Safe in a signal handler.
void tsl_interrupt_overrun(void);

// lease.c

typedef struct {
    uint32_t epoch; // of the lease whose code runs, or 0
    bool on_host;
} tsl_gpu_mode;

typedef struct {
    tsl_gpu_mode mode, resumers_mode;
} tsl_gpu_switch;

// They go before and after a coroutine is run.
tsl_gpu_switch tsl_gpu_resume(const lua_State *coroutine);
void tsl_gpu_return(lua_State *coroutine, tsl_gpu_switch saved);

// Sets the message for a GPU function that is overdue.
void tsl_gpu_describe_overrun(void);

// trace.c

// Tells the tracers that Lua reads the shape or the size of the tensor at `index`.
void tsl_trace_size(lua_State *L, int index);

// Whether a tracer needs the tensor at `index` to stay one, even at rank 0.
bool tsl_is_followed(lua_State *L, int index);

// labelled.c

// For a named function whose operand at `index` is a variable or a dataset: pushes the function
// that does its work lazily, if there is one.
bool tsl_forward(lua_State *L, int index);

// Each adds its functions to the table on top of the stack, which becomes "tshell.core".
void tsl_open_raise(lua_State *L);
void tsl_open_signature(lua_State *L);
void tsl_open_method(lua_State *L);
void tsl_open_box(lua_State *L);
void tsl_open_tuple(lua_State *L);
void tsl_open_index(lua_State *L);
void tsl_open_ops(lua_State *L);
void tsl_open_create(lua_State *L);
void tsl_open_shape(lua_State *L);
void tsl_open_compute(lua_State *L);
void tsl_open_layers(lua_State *L);
void tsl_open_system(lua_State *L);
void tsl_open_gpu(lua_State *L);
void tsl_open_handle(lua_State *L);
void tsl_open_blob(lua_State *L);
void tsl_open_chunks(lua_State *L);
void tsl_open_elements(lua_State *L);
void tsl_open_formats(lua_State *L);
void tsl_open_csv(lua_State *L);
void tsl_open_recode(lua_State *L);
void tsl_open_hdf5(lua_State *L);
void tsl_open_model(lua_State *L);
void tsl_open_model_run(lua_State *L);
void tsl_open_model_plan(lua_State *L);
void tsl_open_model_step(lua_State *L);
void tsl_open_model_infer(lua_State *L);
void tsl_open_model_wire(lua_State *L);
void tsl_open_quantize(lua_State *L);
void tsl_open_folders(lua_State *L);
void tsl_open_json(lua_State *L);
void tsl_open_unicode(lua_State *L);
void tsl_open_lease(lua_State *L);
void tsl_open_compile(lua_State *L);
void tsl_open_trace(lua_State *L);
void tsl_open_gradient(lua_State *L);
void tsl_open_log(lua_State *L);
void tsl_open_ranks(lua_State *L);
void tsl_open_tasks(lua_State *L);
void tsl_open_store(lua_State *L);
void tsl_open_transaction(lua_State *L);
void tsl_open_labelled(lua_State *L);
void tsl_open_digest(lua_State *L);
void tsl_open_snapshot(lua_State *L);
void tsl_open_canvas(lua_State *L);
void tsl_open_terminal(lua_State *L);

#endif
