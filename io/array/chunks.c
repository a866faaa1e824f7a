#include "io/array/chunks.h"

#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/progress.h"
#include "base/threads.h"

static int64_t touched_along(const ts_slab *slab, const ts_shape *chunk, int axis) {
    int64_t count = slab->count.dims[axis], length = chunk->dims[axis], start = slab->start[axis];
    return slab->step[axis] >= length || count == 0
               ? count
               : (start + (count - 1) * slab->step[axis]) / length - start / length + 1;
}

int64_t ts_chunks_touched(const ts_slab *slab, const ts_shape *chunk) {
    int64_t count = 1;
    for (int i = 0; i < chunk->rank; i++)
        count *= touched_along(slab, chunk, i);
    return count;
}

void ts_chunk_place(const ts_slab *slab, const ts_shape *chunk, int64_t number, int64_t *place) {
    for (int i = chunk->rank - 1; i >= 0; i--) {
        int64_t touched = touched_along(slab, chunk, i), count = TS_MAX(touched, 1),
                length = chunk->dims[i];
        place[i] = (slab->start[i] + number % count * TS_MAX(slab->step[i], length)) / length;
        number /= count;
    }
}

// The part of one chunk that goes into the result. Strides are in bytes.
typedef struct {
    int rank;
    size_t width;
    int64_t counts[TS_MAX_RANK], from[TS_MAX_RANK], to[TS_MAX_RANK];
} box;

static void copy_box(const box *b, int axis, char *to, const char *from) {
    if (axis == b->rank)
        memcpy(to, from, b->width);
    else if (axis == b->rank - 1 && b->from[axis] == (int64_t)b->width)
        memcpy(to, from, (size_t)b->counts[axis] * b->width);
    else
        for (int64_t i = 0; i < b->counts[axis]; i++)
            copy_box(b, axis + 1, to + i * b->to[axis], from + i * b->from[axis]);
}

static void place_chunk(const ts_chunk_reading *r, const int64_t *place, const char *data) {
    const ts_slab *slab = &r->slab;
    box b = {r->chunk.rank, r->width};
    int64_t stored = data ? (int64_t)r->width : 0, gathered = (int64_t)r->width;
    for (int i = b.rank - 1; i >= 0; i--) {
        int64_t axis = r->order.dims[i];
        b.from[axis] = stored;
        stored *= r->chunk.dims[axis];
        b.to[i] = gathered;
        gathered *= slab->count.dims[i];
    }
    const char *from = data ? data : r->fill;
    char *to = r->task.result->data;
    for (int i = 0; i < b.rank; i++) {
        int64_t origin = place[i] * r->chunk.dims[i] - slab->start[i],
                first = ts_divide_up(TS_MAX(origin, 0), slab->step[i]);
        b.counts[i] =
            TS_MIN(ts_divide_up(origin + r->chunk.dims[i], slab->step[i]), slab->count.dims[i]) -
            first;
        from += (first * slab->step[i] - origin) * b.from[i];
        to += first * b.to[i];
        b.from[i] *= TS_MIN(slab->step[i], r->chunk.dims[i]);
    }
    copy_box(&b, 0, to, from);
}

static size_t chunk_bytes(const ts_chunk_reading *r) {
    return (size_t)ts_shape_span(&r->chunk, 0, r->chunk.rank) * r->width;
}

static ts_status fetch(const ts_chunk_reading *r, const ts_chunk_location *at, ts_bytes *bytes) {
    if (!at->is_stored)
        return TS_OK;
    if (at->key)
        TS_TRY(r->store->get(r->store, at->key, at->offset, at->size, bytes));
    else
        TS_TRY(ts_blob_load(r->blob, at->offset, at->size, bytes));
    ts_codecs applied = {0};
    for (int i = 0; i < r->codecs.count; i++)
        if (!(at->skipped >> i & 1))
            applied.steps[applied.count++] = r->codecs.steps[i];
    return bytes->data ? ts_decode(&applied, bytes, chunk_bytes(r)) : TS_OK;
}

static ts_status read_some(void *context, int64_t begin, int64_t end) {
    const ts_chunk_reading *r = context;
    ts_progress(r, "reading", (double)begin / (double)r->count);
    for (int64_t number = begin; number < end; number++) {
        ts_shape place = {r->chunk.rank};
        ts_bytes bytes = {0};
        ts_chunk_place(&r->slab, &r->chunk, number, place.dims);
        ts_status status = fetch(r, &r->locations[number], &bytes);
        if (status == TS_OK)
            place_chunk(r, place.dims, bytes.data);
        free(bytes.data);
        if (status && ts_error_last_code() != TS_ERROR_CHANGED)
            ts_error_prefix("chunk %s", ts_shape_format(&place).text);
        TS_TRY(status);
    }
    return TS_OK;
}

static ts_status read_all(ts_task *task) {
    ts_chunk_reading *r = (ts_chunk_reading *)task;
    ts_status status = ts_parallel_for(r->count, ts_grain((int64_t)chunk_bytes(r)), read_some, r);
    ts_progress(r, "reading", 1);
    return status;
}

static void destroy_reading(ts_task *task) {
    ts_chunk_reading *r = (ts_chunk_reading *)task;
    for (int64_t i = 0; r->locations && i < r->count; i++)
        free(r->locations[i].key);
    free(r->locations);
    free(r->fill);
    ts_store_release(r->store);
    ts_blob_release(r->blob);
}

ts_chunk_reading *ts_chunk_reading_new(const ts_slab *slab, const ts_shape *chunk, size_t width,
                                       const void *fill) {
    ts_chunk_reading *r = ts_heap_zeros(1, sizeof *r);
    if (!r)
        return NULL;
    *r = (ts_chunk_reading){{read_all, destroy_reading}, *slab, *chunk, {chunk->rank}, width};
    for (int i = 0; i < chunk->rank; i++)
        r->order.dims[i] = i;
    r->count = ts_chunks_touched(slab, chunk);
    r->fill = ts_heap_text(fill, width);
    r->locations = r->fill ? ts_heap_zeros((size_t)r->count, sizeof *r->locations) : NULL;
    if (r->locations)
        return r;
    ts_task_free(&r->task);
    return NULL;
}
