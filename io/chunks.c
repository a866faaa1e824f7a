#include "io/chunks.h"

#include <stdlib.h>
#include <string.h>

#include "tensor/progress.h"
#include "tensor/threads.h"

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
    const ts_slab *slab = r->slab;
    box b = {r->chunk.rank, r->width};
    int64_t stored = data ? (int64_t)r->width : 0, gathered = (int64_t)r->width;
    for (int i = b.rank - 1; i >= 0; i--) {
        int64_t axis = r->order ? r->order[i] : i;
        b.from[axis] = stored, stored *= r->chunk.dims[axis];
        b.to[i] = gathered, gathered *= slab->count.dims[i];
    }
    const char *from = data ? data : r->fill;
    char *to = r->out;
    for (int i = 0; i < b.rank; i++) {
        int64_t origin = place[i] * r->chunk.dims[i] - slab->start[i],
                first = ts_divide_up(TS_MAX(origin, 0), slab->step[i]);
        b.counts[i] =
            TS_MIN(ts_divide_up(origin + r->chunk.dims[i], slab->step[i]), slab->count.dims[i]) -
            first;
        from += (first * slab->step[i] - origin) * b.from[i], to += first * b.to[i];
        b.from[i] *= TS_MIN(slab->step[i], r->chunk.dims[i]);
    }
    copy_box(&b, 0, to, from);
}

static size_t chunk_bytes(const ts_chunk_reading *r) {
    return (size_t)ts_shape_span(&r->chunk, 0, r->chunk.rank) * r->width;
}

static ts_status read_some(void *context, int64_t begin, int64_t end) {
    const ts_chunk_reading *r = context;
    ts_progress(r, "reading", (double)begin / (double)ts_chunks_touched(r->slab, &r->chunk));
    for (int64_t number = begin; number < end; number++) {
        ts_shape place = {r->chunk.rank};
        ts_bytes bytes = {0};
        ts_codecs codecs = r->codecs;
        ts_chunk_place(r->slab, &r->chunk, number, place.dims);
        bool failed = r->fetch(r->context, number, place.dims, &bytes, &codecs) ||
                      (bytes.data && ts_decode(&codecs, &bytes, chunk_bytes(r)));
        if (!failed)
            place_chunk(r, place.dims, bytes.data);
        free(bytes.data);
        if (failed)
            return ts_fail_within("chunk %s", ts_shape_format(&place).text);
    }
    return TS_OK;
}

ts_status ts_chunks_read(const ts_chunk_reading *reading) {
    ts_status status =
        ts_parallel_for(ts_chunks_touched(reading->slab, &reading->chunk),
                        ts_grain((int64_t)chunk_bytes(reading)), read_some, (void *)reading);
    ts_progress(reading, "reading", 1);
    return status;
}
