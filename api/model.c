// The C API for opening a model and looking at it.
#include "api/model.h"

#include <string.h>

#include "api/array.h"
#include "base/heap.h"
#include "base/threads.h"
#include "graph/run/open.h"

const char *tshell_version(void) {
    return PACKAGE_VERSION;
}

const char *tshell_last_error(void) {
    return ts_error_message();
}

int tshell_set_threads(int count) {
    return ts_threads_set_count(count);
}

tshell_model *tshell_model_open(const char *path) {
    tshell_model *m = ts_api_require(path, "the path") ? NULL : ts_heap_zeros(1, sizeof *m);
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
    if (ts_api_require(model, "the model") || ts_api_device(device, &found))
        return TSHELL_ERROR;
    pthread_mutex_lock(&model->turn);
    ts_model_move(model->model, found);
    pthread_mutex_unlock(&model->turn);
    return TSHELL_OK;
}

int64_t tshell_model_opset(const tshell_model *model, const char *domain) {
    TS_TRY(ts_api_require(model, "the model"));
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

const ts_onnx_port *ts_api_port(const ts_model *m, bool output, int index) {
    const ts_onnx_port *port = port_at(m, output, index);
    if (!port)
        return ts_fail_null("the model has no %s %d", output ? "output" : "input", index);
    return port;
}

int tshell_model_input_count(const tshell_model *model) {
    TS_TRY(ts_api_require(model, "the model"));
    int count = 0;
    while (port_at(model->model, false, count))
        count++;
    return count;
}

int tshell_model_output_count(const tshell_model *model) {
    return ts_api_require(model, "the model") ? TSHELL_ERROR : model->model->graph->output_count;
}

static int declare(const tshell_model *model, bool output, int index, tshell_tensor *declared) {
    TS_TRY(ts_api_require(model, "the model") || ts_api_require(declared, "the tensor") ? TS_FAILED
                                                                                        : TS_OK);
    const ts_onnx_port *port = ts_api_port(model->model, output, index);
    if (!port)
        return TSHELL_ERROR;
    *declared = (tshell_tensor){port->name};
    ts_api_set_type(declared, port->element ? TS_NO_DTYPE : port->dtype, &port->shape);
    declared->rank = port->ranked ? declared->rank : -1;
    return TSHELL_OK;
}

int tshell_model_input(const tshell_model *model, int index, tshell_tensor *declared) {
    return declare(model, false, index, declared);
}

int tshell_model_output(const tshell_model *model, int index, tshell_tensor *declared) {
    return declare(model, true, index, declared);
}

int tshell_model_value_count(const tshell_model *model) {
    TS_TRY(ts_api_require(model, "the model"));
    return model->model->value_count;
}

const char *tshell_model_value_name(const tshell_model *model, int index) {
    if (ts_api_require(model, "the model"))
        return NULL;
    if (index < 0 || index >= model->model->value_count)
        return ts_fail_null("the model has no value %d", index);
    return model->model->values[index].name;
}
