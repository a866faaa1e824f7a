// The C API for running a model, on buffers or on arrays.
#include "api/array.h"
#include "api/model.h"
#include "api/turn.h"
#include "base/heap.h"
#include "graph/run/call.h"
#include "tensor/ops/foreign.h"

// The values of one run, first those that are fed and then those that are asked for.
typedef struct {
    tshell_model *model;
    int input_count, output_count;
    int *values;
    ts_tensor **tensors;
} run;

// Unless it fails, the run has the model's turn, and must be ended.
static ts_status begin(run *r, const void *inputs, const void *outputs) {
    if (r->input_count < 0 || r->output_count < 0)
        return ts_fail("a count is negative");
    TS_TRY(ts_api_require(r->model, "the model"));
    if (r->input_count > 0)
        TS_TRY(ts_api_require(inputs, "the list of inputs"));
    if (r->output_count > 0)
        TS_TRY(ts_api_require(outputs, "the list of outputs"));
    size_t total = (size_t)r->input_count + (size_t)r->output_count;
    r->values = ts_heap_zeros(total, sizeof(int));
    r->tensors = ts_heap_zeros(total, sizeof(ts_tensor *));
    if (r->values && r->tensors && ts_api_take_turn(&r->model->turn) == TS_OK)
        return TS_OK;
    free(r->tensors);
    free(r->values);
    return TS_FAILED;
}

static int end(run *r, int status) {
    // Still in turn, since the model may have kept references to these.
    for (size_t i = 0; i < (size_t)r->input_count + (size_t)r->output_count; i++)
        ts_tensor_release(r->tensors[i]);
    pthread_mutex_unlock(&r->model->turn);
    free(r->tensors);
    free(r->values);
    return status;
}

static const char *name_at(const run *r, int place) {
    return r->model->model->values[r->values[place]].name;
}

static ts_status find_value(const run *r, int place, const char *name) {
    const ts_model *m = r->model->model;
    bool is_output = place >= r->input_count;
    if (!name) {
        const ts_onnx_port *port =
            ts_api_port(m, is_output, is_output ? place - r->input_count : place);
        if (!port)
            return TS_FAILED;
        name = port->name;
    }
    r->values[place] = ts_model_find(m, name);
    if (r->values[place] == TS_NO_VALUE)
        return ts_fail("%s has no value named '%s'", m->path, name);
    for (int earlier = 0; !is_output && earlier < place; earlier++)
        if (r->values[earlier] == r->values[place])
            return ts_fail("input '%s' is given twice", name);
    return TS_OK;
}

static ts_status execute(const run *r) {
    ts_bindings feeds = {r->input_count, r->values, r->tensors};
    ts_bindings results = {r->output_count, r->values + feeds.count, r->tensors + feeds.count};
    return ts_model_run(r->model->model, feeds, results);
}

static int run_on_buffers(const run *r, const tshell_tensor *inputs, tshell_tensor *outputs) {
    for (int i = 0; i < r->input_count; i++) {
        TS_TRY(find_value(r, i, inputs[i].name));
        r->tensors[i] = ts_api_read_buffer(&inputs[i]);
        if (!r->tensors[i])
            return ts_fail_within("input '%s'", name_at(r, i));
    }
    for (int i = 0; i < r->output_count; i++)
        TS_TRY(find_value(r, r->input_count + i, outputs[i].name));
    TS_TRY(execute(r));
    int status = TSHELL_OK;
    for (int i = 0; i < r->output_count && status != TSHELL_ERROR; i++) {
        int place = r->input_count + i;
        int written = ts_api_write_buffer(&outputs[i], r->tensors[place], name_at(r, place));
        if (written != TSHELL_OK)
            status = written;
    }
    return status;
}

int tshell_model_run(tshell_model *model, const tshell_tensor *inputs, int input_count,
                     tshell_tensor *outputs, int output_count) {
    run r = {model, input_count, output_count};
    TS_TRY(begin(&r, inputs, outputs));
    return end(&r, run_on_buffers(&r, inputs, outputs));
}

// The caller may write to an array between runs, and give it to several at once. So each run gets
// an alias, which it cannot write to, and which takes with it whatever was worked out from it.
static ts_tensor *feed_for(const ts_tensor *x) {
    const ts_collection *collection = ts_collection_in(x);
    if (collection) {
        ts_tensor *fed = ts_collection_new(collection->kind, collection->count);
        for (int i = 0; fed && i < collection->count; i++)
            ts_collection_set(&fed, i, feed_for(collection->items[i]));
        return fed;
    }
    if (x->dtype == TS_STRING)
        return ts_tensor_retain(x);
    if (ts_api_wait_for(ts_tensor_device(x)))
        return NULL;
    return ts_foreign_alias(x, true);
}

static ts_status run_on_arrays(const run *r, const tshell_value *inputs, tshell_value *outputs) {
    for (int i = 0; i < r->input_count; i++) {
        TS_TRY(find_value(r, i, inputs[i].name));
        if (ts_api_require(inputs[i].array, "its array") == TS_OK)
            r->tensors[i] = feed_for(ts_api_tensor(inputs[i].array));
        if (!r->tensors[i])
            return ts_fail_within("input '%s'", name_at(r, i));
    }
    for (int i = 0; i < r->output_count; i++)
        TS_TRY(find_value(r, r->input_count + i, outputs[i].name));
    TS_TRY(execute(r));
    // The inputs are the caller's again once this returns.
    TS_TRY(ts_api_wait_for(r->model->model->device));
    for (int i = 0; i < r->output_count; i++)
        outputs[i].array = ts_api_array(ts_tensor_retain(r->tensors[r->input_count + i]));
    return TS_OK;
}

int tshell_model_compute(tshell_model *model, const tshell_value *inputs, int input_count,
                         tshell_value *outputs, int output_count) {
    for (int i = 0; outputs && i < output_count; i++)
        outputs[i].array = NULL;
    run r = {model, input_count, output_count};
    TS_TRY(begin(&r, inputs, outputs));
    return end(&r, run_on_arrays(&r, inputs, outputs));
}
