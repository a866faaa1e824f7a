// Reading evenly spaced bytes with few calls.
#include <string.h>

#include "io/blob.h"
#include "io/file.h"
#include "tensor/device.h"
#include "tensor/heap.h"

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

ts_tensor *ts_blob_gather(ts_blob *blob, int64_t offset, const ts_shape *counts,
                          const int64_t *strides) {
    gathering g = {blob, counts, strides};
    int64_t size, reach;
    if (ts_shape_size(counts, &size))
        return NULL;
    g.spans[counts->rank] = g.sizes[counts->rank] = 1;
    for (int i = counts->rank - 1; size && i >= 0; i--) {
        g.sizes[i] = g.sizes[i + 1] * counts->dims[i];
        if (offset < 0 || (counts->dims[i] > 1 && strides[i] < g.spans[i + 1]) ||
            __builtin_mul_overflow(counts->dims[i] - 1, strides[i], &reach) ||
            __builtin_add_overflow(reach, g.spans[i + 1], &g.spans[i]) ||
            offset > INT64_MAX - g.spans[i])
            return ts_fail_null("the file is damaged: an array's place is out of range");
    }
    if (size && offset + g.spans[0] > blob->size)
        return ts_file_fail_cut(blob->size, offset + g.spans[0]), NULL;
    ts_tensor *x = ts_tensor_new(&ts_cpu, TS_UINT8, counts);
    if (!x || size == 0)
        return x;
    g.out = x->data, g.buffer = ts_heap_alloc(g.spans[0] == size ? 1 : BUFFER_BYTES, 1);
    x = ts_tensor_checked(x, g.buffer ? gather(&g, 0, offset) : TS_FAILED);
    free(g.buffer);
    return x;
}
