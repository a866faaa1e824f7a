#include "io/array/gather.h"

#include <string.h>

#include "base/buffer.h"
#include "base/heap.h"
#include "io/store/file.h"
#include "io/store/flight.h"

// Reading across a gap of up to NEAR_BYTES costs less than one more call.
enum { NEAR_BYTES = 16 << 10, BUFFER_BYTES = 1 << 20 };

typedef struct {
    ts_blob *blob;
    const ts_shape *counts;
    const int64_t *strides;
    int64_t spans[TS_MAX_RANK + 1],
        sizes[TS_MAX_RANK + 1]; // of the axes from each on: stored, and gathered
    char *buffer, *out;
} gathering;

static void copy_out(gathering *g, int axis, int64_t count, const char *from) {
    for (int64_t i = 0; i < count; i++, from += g->strides[axis]) {
        if (g->spans[axis + 1] != g->sizes[axis + 1]) {
            copy_out(g, axis + 1, g->counts->dims[axis + 1], from);
            continue;
        }
        memcpy(g->out, from, (size_t)g->sizes[axis + 1]);
        g->out += g->sizes[axis + 1];
    }
}

static ts_status gather(gathering *g, int axis, int64_t offset) {
    if (g->spans[axis] == g->sizes[axis]) {
        g->out += g->sizes[axis];
        return ts_blob_read(g->blob, offset, g->out - g->sizes[axis], (size_t)g->sizes[axis]);
    }
    int64_t count = g->counts->dims[axis], stride = g->strides[axis];
    int64_t batch = count > 1 && stride <= NEAR_BYTES && g->spans[axis + 1] <= stride
                        ? BUFFER_BYTES / stride
                        : 0;
    for (int64_t first = 0; first < count; first += TS_MAX(batch, 1)) {
        int64_t taken = TS_MIN(batch, count - first);
        TS_TRY(batch ? ts_blob_read(g->blob, offset + first * stride, g->buffer,
                                    (size_t)((taken - 1) * stride + g->spans[axis + 1]))
                     : gather(g, axis + 1, offset + first * stride));
        copy_out(g, axis, taken, g->buffer);
    }
    return TS_OK;
}

// Sets the spans and the sizes, which stay 0 if there is nothing to read.
static ts_status measure(gathering *g, int64_t offset, int64_t blob_size) {
    const ts_shape *counts = g->counts;
    int64_t size, reach;
    TS_TRY(ts_shape_size(counts, &size));
    if (size == 0)
        return TS_OK;
    g->spans[counts->rank] = g->sizes[counts->rank] = 1;
    for (int i = counts->rank - 1; i >= 0; i--) {
        g->sizes[i] = g->sizes[i + 1] * counts->dims[i];
        if (offset < 0 || (counts->dims[i] > 1 && g->strides[i] < g->spans[i + 1]) ||
            __builtin_mul_overflow(counts->dims[i] - 1, g->strides[i], &reach) ||
            __builtin_add_overflow(reach, g->spans[i + 1], &g->spans[i]) ||
            offset > INT64_MAX - g->spans[i])
            return ts_fail("the file is damaged: an array's place is out of range");
    }
    if (offset + g->spans[0] > blob_size)
        return ts_file_fail_cut(blob_size, offset + g->spans[0]);
    return TS_OK;
}

typedef struct {
    ts_task task;
    ts_spacing spacing;
    gathering work;
} gather_task;

static ts_status gather_with_buffer(gathering g, int axis, int64_t offset) {
    char *buffer = ts_buffer_new(g.spans[axis] == g.sizes[axis] ? 1 : BUFFER_BYTES);
    g.buffer = buffer;
    ts_status status = buffer ? gather(&g, axis, offset) : TS_FAILED;
    free(buffer);
    return status;
}

// The first axis whose entries take no more than one read each, or else are near one another.
static int axis_of_requests(const gathering *g) {
    int axis = 0;
    while (g->spans[axis] != g->sizes[axis] &&
           (g->counts->dims[axis] == 1 || g->strides[axis] > NEAR_BYTES))
        axis++;
    return axis;
}

// One entry of the axes before that one.
static ts_status gather_entry(void *task, int64_t number) {
    const gather_task *t = task;
    gathering g = t->work;
    int axis = axis_of_requests(&g);
    g.out += number * g.sizes[axis];
    int64_t offset = t->spacing.offset;
    for (int i = axis - 1; i >= 0; i--) {
        offset += number % g.counts->dims[i] * g.strides[i];
        number /= g.counts->dims[i];
    }
    return gather_with_buffer(g, axis, offset);
}

static ts_status run(ts_task *task) {
    gather_task *t = (gather_task *)task;
    gathering *g = &t->work;
    if (g->sizes[0] == 0)
        return TS_OK;
    g->out = task->result->data;
    if (!g->blob->is_remote)
        return gather_with_buffer(*g, 0, t->spacing.offset);
    int64_t entry_bytes = g->sizes[axis_of_requests(g)];
    return ts_in_flight(g->sizes[0] / entry_bytes, entry_bytes + BUFFER_BYTES, gather_entry, t);
}

static void destroy(ts_task *task) {
    ts_blob_release(((gather_task *)task)->work.blob);
}

ts_task *ts_gather_task(ts_blob *blob, const ts_spacing *spacing) {
    gather_task *t = ts_heap_zeros(1, sizeof *t);
    if (!t)
        return NULL;
    *t = (gather_task){
        {run, destroy}, *spacing, {ts_blob_retain(blob), &t->spacing.counts, t->spacing.strides}};
    if (measure(&t->work, spacing->offset, blob->size) == TS_OK)
        return &t->task;
    ts_task_free(&t->task);
    return NULL;
}
