// The C API for models.
#include "graph/run/call.h"
#include "graph/run/open.h"

#include <pthread.h>
#include <string.h>

#include "api/tshell.h"
#include "base/heap.h"
#include "base/threads.h"
#include "tensor/core/text.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/transfer.h"

_Static_assert(TSHELL_MAX_RANK == TS_MAX_RANK && (int)TSHELL_ERROR == (int)TS_FAILED,
               "they must agree");

struct tshell_model {
    ts_model *model;
    pthread_mutex_t turn;
};

const char *tshell_version(void) {
    return PACKAGE_VERSION;
}

const char *tshell_last_error(void) {
    return ts_error_message();
}

int tshell_set_threads(int count) {
    return ts_threads_set_count(count);
}

static ts_status require(const void *pointer, const char *what) {
    return pointer ? TS_OK : ts_fail("%s is NULL", what);
}

tshell_model *tshell_model_open(const char *path) {
    tshell_model *m = require(path, "the path") ? NULL : ts_heap_zeros(1, sizeof *m);
    if (m && (m->model = ts_model_open(path, NULL, NULL, true))) {
        pthread_mutex_init(&m->turn, NULL);
        return m;
    }
    free(m);
    if (path && strstr(path, "://")) // the message would hold its password
        ts_error_set("a model is opened from a local file, not from a URL");
    return NULL;
}

void tshell_model_free(tshell_model *model) {
    if (!model)
        return;
    ts_model_close(model->model);
    pthread_mutex_destroy(&model->turn);
    free(model);
}

int tshell_model_set_device(tshell_model *model, const char *device) {
    ts_device *found;
    if (require(model, "the model") || require(device, "the device") ||
        ts_device_parse(device, &found))
        return TSHELL_ERROR;
    if (found == &ts_meta)
        return ts_fail("a model cannot run on meta");
    pthread_mutex_lock(&model->turn);
    ts_model_move(model->model, found);
    pthread_mutex_unlock(&model->turn);
    return TSHELL_OK;
}

int64_t tshell_model_opset(const tshell_model *model, const char *domain) {
    TS_TRY(require(model, "the model"));
    const ts_onnx_opsets *opsets = model->model->opsets;
    domain = domain && strcmp(domain, "ai.onnx") != 0 ? domain : "";
    for (int i = 0; i < opsets->count; i++)
        if (strcmp(opsets->items[i].domain, domain) == 0)
            return opsets->items[i].version;
    return ts_fail("%s does not import the domain '%s'", model->model->path, domain);
}

// NULL past the last.
static const ts_onnx_port *port_at(const ts_model *m, bool output, int index) {
    if (output)
        return index >= 0 && index < m->graph->output_count ? &m->graph->outputs[index] : NULL;
    for (const ts_onnx_port *port = m->graph->inputs;
         port < m->graph->inputs + m->graph->input_count; port++)
        if (!m->values[ts_model_find(m, port->name)].weight && index-- == 0)
            return port;
    return NULL;
}

int tshell_model_input_count(const tshell_model *model) {
    TS_TRY(require(model, "the model"));
    int count = 0;
    while (port_at(model->model, false, count))
        count++;
    return count;
}

int tshell_model_output_count(const tshell_model *model) {
    return require(model, "the model") ? TSHELL_ERROR : model->model->graph->output_count;
}

static void set_type(tshell_tensor *t, ts_dtype dtype, const ts_shape *shape) {
    t->dtype = ts_onnx_dtype_number(dtype);
    t->rank = shape->rank;
    memcpy(t->shape, shape->dims, sizeof t->shape);
}

static ts_status fail_at(bool output, int index) {
    return ts_fail("the model has no %s %d", output ? "output" : "input", index);
}

static int declare(const tshell_model *model, bool output, int index, tshell_tensor *declared) {
    TS_TRY(require(model, "the model") || require(declared, "the tensor") ? TS_FAILED : TS_OK);
    const ts_onnx_port *port = port_at(model->model, output, index);
    if (!port)
        return fail_at(output, index);
    *declared = (tshell_tensor){port->name};
    set_type(declared, port->element ? TS_NO_DTYPE : port->dtype, &port->shape);
    declared->rank = port->ranked ? declared->rank : -1;
    return TSHELL_OK;
}

int tshell_model_input(const tshell_model *model, int index, tshell_tensor *declared) {
    return declare(model, false, index, declared);
}

int tshell_model_output(const tshell_model *model, int index, tshell_tensor *declared) {
    return declare(model, true, index, declared);
}

static ts_status find_value(const ts_model *m, bool output, int index, const char *name,
                            int *value) {
    if (!name && !port_at(m, output, index))
        return fail_at(output, index);
    *value = ts_model_find(m, name ? name : port_at(m, output, index)->name);
    return *value == TS_NO_VALUE ? ts_fail("%s has no value named '%s'", m->path, name) : TS_OK;
}

// A copy, since the buffer need not be aligned.
static ts_tensor *read_buffer(const tshell_tensor *t) {
    ts_shape shape = {t->rank};
    ts_dtype dtype;
    int64_t size;
    if (t->rank < 0 || t->rank > TS_MAX_RANK)
        return ts_fail_null("its rank is %d", t->rank);
    memcpy(shape.dims, t->shape, sizeof *shape.dims * (size_t)t->rank);
    if (ts_onnx_dtype(t->dtype, &dtype) || ts_shape_size(&shape, &size) ||
        (size && require(t->data, "its data")))
        return NULL;
    if (t->bytes < (size_t)size * (size_t)ts_dtype_size(dtype))
        return ts_fail_null("it has %zu bytes, too few for %s %s", t->bytes, ts_dtype_name(dtype),
                            ts_shape_format(&shape).text);
    ts_tensor *x = dtype == TS_STRING ? ts_tensor_new(&ts_cpu, dtype, &shape)
                                      : ts_tensor_from(dtype, &shape, t->data);
    for (int64_t i = 0; x && dtype == TS_STRING && i < size; i++) {
        const char *text = ((const char *const *)t->data)[i];
        x = ts_tensor_checked(x, require(text, "a string") ? TS_FAILED
                                                           : ts_text_set(x, i, text, strlen(text)));
    }
    for (int64_t i = 0; x && dtype == TS_BOOL && i < size; i++)
        x->data[i] = (char)(x->data[i] != 0);
    return x;
}

static int write_buffer(tshell_tensor *t, const ts_tensor *x, const char *name) {
    if (ts_collection_in(x))
        return ts_fail("output '%s' is %s, which a buffer cannot hold", name,
                       ts_value_describe(x).text);
    size_t room = t->data ? t->bytes : 0;
    set_type(t, x->dtype, &x->shape);
    t->bytes = x->dtype == TS_STRING ? 0 : ts_tensor_bytes(x);
    for (int64_t i = 0; x->dtype == TS_STRING && i < x->size; i++) {
        size_t length = ts_text_length(ts_text_at(x, i)) + 1;
        if (t->data && t->bytes + length <= room)
            memcpy((char *)t->data + t->bytes, ts_text_bytes(ts_text_at(x, i)), length);
        t->bytes += length;
    }
    if (t->bytes > room)
        return ts_error_set("output '%s' needs %zu bytes, and has room for %zu", name, t->bytes,
                            room),
               TSHELL_TOO_SMALL;
    if (x->dtype != TS_STRING && t->data)
        memcpy(t->data, x->data, t->bytes);
    return TSHELL_OK;
}

static int run(ts_model *m, const tshell_tensor *inputs, tshell_tensor *outputs, ts_bindings feeds,
               int count, int *values) {
    ts_bindings results = {count, values + feeds.count, feeds.tensors + feeds.count};
    for (int i = 0; i < feeds.count; i++) {
        TS_TRY(find_value(m, false, i, inputs[i].name, &values[i]));
        for (int earlier = 0; earlier < i; earlier++)
            if (values[earlier] == values[i])
                return ts_fail("input '%s' is given twice", m->values[values[i]].name);
        if (!(feeds.tensors[i] = read_buffer(&inputs[i])))
            return ts_fail_within("input '%s'", m->values[values[i]].name);
    }
    for (int i = 0; i < count; i++)
        TS_TRY(find_value(m, true, i, outputs[i].name, &values[feeds.count + i]));
    TS_TRY(ts_model_run(m, feeds, results));
    int status = TSHELL_OK;
    for (int i = 0; status != TSHELL_ERROR && i < count; i++) {
        TS_TRY(ts_tensor_replace(&results.tensors[i], ts_to_device(results.tensors[i], &ts_cpu)));
        int written =
            write_buffer(&outputs[i], results.tensors[i], m->values[results.values[i]].name);
        status = written ? written : status;
    }
    return status;
}

int tshell_model_run(tshell_model *model, const tshell_tensor *inputs, int input_count,
                     tshell_tensor *outputs, int output_count) {
    if (input_count < 0 || output_count < 0)
        return ts_fail("a count is negative");
    if (require(model, "the model") || (input_count && require(inputs, "the list of inputs")) ||
        (output_count && require(outputs, "the list of outputs")))
        return TSHELL_ERROR;
    size_t total = (size_t)input_count + (size_t)output_count;
    int *values = ts_heap_zeros(total, sizeof *values);
    ts_tensor **tensors = ts_heap_zeros(total, sizeof(ts_tensor *));
    pthread_mutex_lock(&model->turn);
    int status = values && tensors
                     ? run(model->model, inputs, outputs,
                           (ts_bindings){input_count, values, tensors}, output_count, values)
                     : TSHELL_ERROR;
    // Still in turn, since the model may have kept references to these.
    for (size_t i = 0; tensors && i < total; i++)
        ts_tensor_release(tensors[i]);
    pthread_mutex_unlock(&model->turn);
    free(tensors);
    free(values);
    return status;
}
