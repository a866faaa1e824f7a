#include "io/formats/hdf5/ahead.h"

#include <string.h>

#include "base/heap.h"
#include "tensor/core/device.h"

// Of a read, whose answer holds room for them. A larger one takes longer than any opening.
enum { MOST_ELEMENTS = 1 << 19 };

static ts_status copy_text(const char *text, const char **copy) {
    *copy = text ? ts_heap_text(text, strlen(text)) : NULL;
    return *copy || !text ? TS_OK : TS_FAILED;
}

static ts_status add_step(ts_h5_file *file, const ts_h5_request *request) {
    h5_step *step = TS_APPEND(file->steps, file->step_count);
    if (!step)
        return TS_FAILED;
    *step = (h5_step){.request = {.operation = request->operation,
                                  .number = request->number,
                                  .slab = request->slab}};
    TS_TRY(copy_text(request->path, &step->request.path));
    TS_TRY(copy_text(request->field, &step->request.field));
    return copy_text(request->name, &step->request.name);
}

ts_status h5_steps_copy(ts_h5_file *file, const ts_h5_file *model) {
    for (int i = 0; model && i < model->step_count; i++)
        if (model->steps[i].state == H5_ASKED)
            TS_TRY(add_step(file, &model->steps[i].request));
    return TS_OK;
}

void h5_steps_free(ts_h5_file *file) {
    for (int i = 0; i < file->step_count; i++) {
        h5_step *step = &file->steps[i];
        ts_h5_reply_clear(&step->reply);
        free((char *)step->request.path);
        free((char *)step->request.field);
        free((char *)step->request.name);
    }
    free(file->steps);
    file->steps = NULL;
    file->step_count = 0;
}

ts_status h5_steps_send(ts_h5_file *file) {
    int64_t size = TS_MIN(file->blob->size, H5_FIRST_BYTES);
    ts_tensor *first = ts_tensor_new(&ts_cpu, TS_UINT8, TS_SHAPE(size));
    ts_status status = first ? ts_blob_read(file->blob, 0, first->data, (size_t)size) : TS_FAILED;
    if (status == TS_OK) {
        h5_send_request(file, &(ts_h5_request){TS_H5_OPEN_AHEAD, file->step_count,
                                               .path = file->path, .value = first});
        for (int i = 0; i < file->step_count; i++)
            h5_send_request(file, &file->steps[i].request);
        ts_channel_flush(&file->process->channel); // a failure shows when the answers are due
    }
    ts_tensor_release(first);
    return status;
}

h5_outcome h5_steps_receive(ts_h5_file *file) {
    ts_h5_reply opened = {0};
    h5_outcome outcome = h5_receive_reply(file, &(ts_h5_request){TS_H5_OPEN}, &opened);
    ts_h5_reply_clear(&opened);
    for (int i = 0; i < file->step_count && outcome != H5_BROKEN; i++) {
        h5_step *step = &file->steps[i];
        h5_outcome own = h5_receive_reply(file, &step->request, &step->reply);
        if (own == H5_ANSWERED)
            step->state = H5_READY;
        else if (own != H5_REFUSED)
            outcome = own;
    }
    if (outcome != H5_ANSWERED)
        h5_steps_free(file);
    return outcome;
}

static bool is_same_text(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool is_same_slab(const ts_slab *a, const ts_slab *b) {
    bool is_same = a->count.rank == b->count.rank;
    for (int i = 0; is_same && i < a->count.rank; i++)
        is_same = a->start[i] == b->start[i] && a->step[i] == b->step[i] &&
                  a->count.dims[i] == b->count.dims[i];
    return is_same;
}

static bool is_same_request(const ts_h5_request *a, const ts_h5_request *b) {
    return a->operation == b->operation && a->number == b->number &&
           is_same_text(a->path, b->path) && is_same_text(a->field, b->field) &&
           is_same_text(a->name, b->name) && is_same_slab(&a->slab, &b->slab);
}

ts_status h5_steps_ask(ts_h5_file *file, const ts_h5_request *request, ts_h5_reply *reply,
                       bool *is_answered) {
    for (int i = 0; i < file->step_count; i++) {
        h5_step *step = &file->steps[i];
        if (step->state == H5_ASKED || !is_same_request(&step->request, request))
            continue;
        *is_answered = step->state == H5_READY;
        if (*is_answered) {
            *reply = step->reply;
            step->reply = (ts_h5_reply){0};
        }
        step->state = H5_ASKED;
        return TS_OK;
    }
    const ts_shape *count = &request->slab.count;
    if (file->step_count == H5_MOST_STEPS || ts_shape_span(count, 0, count->rank) > MOST_ELEMENTS)
        return TS_OK;
    TS_TRY(add_step(file, request));
    file->steps[file->step_count - 1].state = H5_ASKED;
    return TS_OK;
}
