#include "graph/run/open.h"

#include <string.h>

#include "base/heap.h"
#include "graph/run/planner.h"

enum { NEWEST_IR_VERSION = 14 };

static ts_status load(ts_model *m, const char *path, const ts_storage *bytes,
                      const ts_model *origin) {
    // An edited model has the files of its origin, and looks for none by its name.
    if (!(m->file = ts_onnx_open(origin && bytes ? "" : path, bytes)) ||
        !(m->path = ts_arena_text(&m->file->arena, path, strlen(path))))
        return TS_FAILED;
    if (origin && ts_onnx_share_externals(m->file, origin->file))
        return TS_FAILED;
    if (m->file->ir_version > NEWEST_IR_VERSION)
        ts_notice("%s has IR version %" PRId64
                  ", and tshell knows up to %d; it runs if its operators are known",
                  path, m->file->ir_version, NEWEST_IR_VERSION);
    m->graph = &m->file->graph;
    m->opsets = &m->file->opsets;
    return ts_model_load(m);
}

ts_model *ts_model_open(const char *path, const ts_storage *bytes, const ts_model *origin,
                        bool optimize) {
    static const ts_operator_set operators = {ts_operator_find, &ts_function_operator};
    ts_model *m = ts_heap_zeros(1, sizeof *m);
    if (m)
        *m = (ts_model){.root = m,
                        .scope = "",
                        .operators = &operators,
                        .optimize = optimize,
                        .device = ts_host()};
    if (m && load(m, path, bytes, origin) == TS_OK)
        return m;
    ts_model_close(m);
    ts_error_prefix("%s", path);
    return NULL;
}

static void free_plans(ts_plan **plans) {
    for (int i = 0; i < TS_KEPT_PLANS; i++) {
        ts_plan_free(plans[i]);
        plans[i] = NULL;
    }
}

static void forget_away_plans(ts_model *model, void *unused) {
    (void)unused;
    free_plans(model->away.plans);
}

// The model is listed only between its runs.
static void evict(void *model) {
    ts_model_for_each_graph(model, forget_away_plans, NULL);
}

static void change_places(ts_model *model, void *device) {
    struct ts_plan *own[TS_KEPT_PLANS];
    memcpy(own, model->plans, sizeof own);
    memcpy(model->plans, model->away.plans, sizeof own);
    memcpy(model->away.plans, own, sizeof own);
    model->device = device;
}

static void come_home(ts_model *model) {
    ts_evictable_remove(&model->away.evictable);
    evict(model);
}

void ts_model_leave(ts_model *model, ts_device *card) {
    ts_evictable_remove(&model->away.evictable);
    ts_model_for_each_graph(model, change_places, card);
}

void ts_model_return(ts_model *model) {
    ts_model_for_each_graph(model, change_places, ts_host());
    model->away.evictable = (ts_evictable){evict, model};
    ts_evictable_add(&model->away.evictable);
}

static void move(ts_model *model, void *device) {
    free_plans(model->plans);
    model->device = device;
}

void ts_model_move(ts_model *model, ts_device *device) {
    if (device != model->device)
        ts_model_for_each_graph(model, move, device);
}

static void supply(ts_model *model, void *names) {
    const char *const *wanted = names;
    free_plans(model->plans);
    for (ts_node *node = model->nodes; node != model->nodes + model->node_count; node++)
        if (strcmp(node->proto->domain, wanted[0]) == 0 &&
            strcmp(node->proto->op, wanted[1]) == 0) {
            node->op = &ts_supplied_operator;
            node->is_supplied = true;
        }
}

void ts_model_supply(ts_model *model, const char *domain, const char *op) {
    come_home(model);
    ts_model_for_each_graph(model, supply, (const char *[]){domain, op});
}

static void clear(ts_model *model, void *unused) {
    (void)unused;
    free_plans(model->plans);
    for (const ts_node *node = model->nodes; node != model->nodes + model->node_count; node++)
        for (int i = 0; node->lists && i < node->proto->attribute_count; i++)
            ts_tensor_release(node->lists[i]);
    free(model->names.slots);
}

void ts_model_close(ts_model *model) {
    if (!model)
        return;
    come_home(model);
    ts_model_for_each_graph(model, clear, NULL);
    ts_onnx_close(model->file);
    free(model->graphs);
    free(model);
}
