#include "io/array/chunks.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/progress.h"
#include "base/threads.h"
#include "io/store/file.h"
#include "io/store/flight.h"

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
    *bytes = (ts_bytes){0};
    if (at->key)
        return r->store->get(r->store, at->key, at->offset, at->size, bytes);
    return at->blob ? ts_blob_load(at->blob, at->offset, at->size, bytes) : TS_OK;
}

static ts_status decode(const ts_chunk_reading *r, const ts_chunk_location *at, ts_bytes *bytes) {
    if (r->decoder)
        return r->decoder(r->settings, at->detail, bytes, chunk_bytes(r));
    ts_codecs applied = {0};
    for (int i = 0; i < r->codecs.count; i++)
        if (!(at->skipped >> i & 1))
            applied.steps[applied.count++] = r->codecs.steps[i];
    return ts_decode(&applied, bytes, chunk_bytes(r));
}

static ts_status fail_in_chunk(const ts_chunk_reading *r, const ts_chunk_location *at) {
    ts_shape place = {r->chunk.rank};
    ts_chunk_place(&r->slab, &r->chunk, at - r->locations, place.dims);
    if (ts_error_last_code() != TS_ERROR_CHANGED)
        ts_error_prefix("chunk %s", ts_shape_format(&place).text);
    return TS_FAILED;
}

// Takes over the stored bytes, which are NULL for a chunk that has none.
static ts_status deliver(const ts_chunk_reading *r, const ts_chunk_location *at, ts_bytes bytes) {
    int64_t place[TS_MAX_RANK];
    ts_chunk_place(&r->slab, &r->chunk, at - r->locations, place);
    ts_status status = bytes.data ? decode(r, at, &bytes) : TS_OK;
    if (status == TS_OK)
        place_chunk(r, place, bytes.data);
    free(bytes.data);
    return status ? fail_in_chunk(r, at) : TS_OK;
}

static ts_status read_one(const ts_chunk_reading *r, const ts_chunk_location *at) {
    ts_bytes bytes;
    return fetch(r, at, &bytes) ? fail_in_chunk(r, at) : deliver(r, at, bytes);
}

static ts_status read_some(void *context, int64_t begin, int64_t end) {
    const ts_chunk_reading *r = context;
    ts_progress(r, "reading", (double)begin / (double)r->count);
    for (int64_t number = begin; number < end; number++)
        TS_TRY(read_one(r, &r->locations[number]));
    return TS_OK;
}

// A request grows by its neighbours up to a size at which WANTED_RUNS of them remain, since one
// connection is slower than many. It takes in a gap that costs less than its own headers do.
enum { WANTED_RUNS = 32, SHORTEST_RUN = 512 << 10, LONGEST_RUN = 8 << 20, LONGEST_GAP = 4 << 10 };

// Chunks that one request fetches.
typedef struct {
    ts_chunk_location range;
    const ts_chunk_location **members;
    int64_t count;
} run;

typedef struct {
    const ts_chunk_reading *reading;
    int64_t count;
    run *runs;
    int decoder_count;
    _Atomic int64_t fetched;
} run_list;

static int compare_sources(const ts_chunk_location *a, const ts_chunk_location *b) {
    if (a->blob != b->blob)
        return (uintptr_t)a->blob < (uintptr_t)b->blob ? -1 : 1;
    return strcmp(a->key ? a->key : "", b->key ? b->key : "");
}

static int compare_locations(const void *left, const void *right) {
    const ts_chunk_location *a = *(const ts_chunk_location *const *)left;
    const ts_chunk_location *b = *(const ts_chunk_location *const *)right;
    int order = compare_sources(a, b);
    return order ? order : (a->offset > b->offset) - (a->offset < b->offset);
}

static bool is_short_range(const ts_chunk_location *at) {
    return at->offset >= 0 && at->offset < INT64_MAX / 2 && at->size > 0 && at->size < LONGEST_RUN;
}

static bool extend(run *last, const ts_chunk_location *at, int64_t longest) {
    ts_chunk_location *range = &last->range;
    if (!is_short_range(range) || !is_short_range(at) || compare_sources(range, at) != 0)
        return false;
    int64_t size = TS_MAX(range->size, at->offset + at->size - range->offset);
    if (at->offset > range->offset + range->size + LONGEST_GAP || size > longest)
        return false;
    range->size = size;
    last->count++;
    return true;
}

// Of the many threads that fetch, only as many decode at once as there are cores. So the first
// chunks are done first, and few buffers are in use.
static struct {
    pthread_mutex_t turn;
    pthread_cond_t has_room;
    int busy;
} decoders = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void start_decoding(int most) {
    pthread_mutex_lock(&decoders.turn);
    while (decoders.busy >= most)
        pthread_cond_wait(&decoders.has_room, &decoders.turn);
    decoders.busy++;
    pthread_mutex_unlock(&decoders.turn);
}

static void end_decoding(void) {
    pthread_mutex_lock(&decoders.turn);
    decoders.busy--;
    pthread_cond_signal(&decoders.has_room);
    pthread_mutex_unlock(&decoders.turn);
}

// Takes over the bytes.
static ts_status deliver_run(const ts_chunk_reading *r, const run *own, ts_bytes all) {
    if (own->count == 1)
        return deliver(r, own->members[0], all);
    ts_status status = TS_OK;
    for (int64_t i = 0; i < own->count && status == TS_OK; i++) {
        const ts_chunk_location *at = own->members[i];
        ts_bytes bytes = {NULL, (size_t)at->size};
        if (all.data)
            bytes.data = ts_heap_text(all.data + (at->offset - own->range.offset), bytes.size);
        status = all.data && !bytes.data ? TS_FAILED : deliver(r, at, bytes);
    }
    free(all.data);
    return status;
}

static ts_status hear_witness(void *reading, int64_t number) {
    const ts_chunk_reading *r = reading;
    const ts_witness *w = &r->witnesses[number];
    ts_bytes now = {0};
    TS_TRY(r->store->get(r->store, w->key, 0, (int64_t)w->start.size, &now));
    bool is_same =
        now.data && now.size == w->start.size && memcmp(now.data, w->start.data, now.size) == 0;
    free(now.data);
    return is_same ? TS_OK : ts_file_fail_changed("store");
}

// The thread that gets the last chunks asks the witnesses, while the others still decode.
static ts_status read_run(void *context, int64_t number) {
    run_list *list = context;
    const ts_chunk_reading *r = list->reading;
    const run *own = &list->runs[number];
    ts_progress(r, "reading", (double)number / (double)list->count);
    ts_bytes all;
    if (fetch(r, &own->range, &all))
        return fail_in_chunk(r, own->members[0]);
    bool is_last = ++list->fetched == list->count;
    if (is_last && ts_in_flight(r->witness_count, 0, hear_witness, (void *)r))
        return ts_bytes_discard(&all);
    start_decoding(list->decoder_count);
    ts_status status = deliver_run(r, own, all);
    end_decoding();
    return status;
}

static ts_status read_in_runs(run_list *list, const ts_chunk_location **sorted) {
    const ts_chunk_reading *r = list->reading;
    int64_t total = 0;
    for (int64_t i = 0; i < r->count; i++) {
        sorted[i] = &r->locations[i];
        total += is_short_range(sorted[i]) ? sorted[i]->size : 0;
    }
    qsort(sorted, (size_t)r->count, sizeof(void *), compare_locations);
    int64_t longest = TS_MIN(TS_MAX(total / WANTED_RUNS, SHORTEST_RUN), LONGEST_RUN);
    for (int64_t i = 0; i < r->count; i++)
        if (list->count == 0 || !extend(&list->runs[list->count - 1], sorted[i], longest))
            list->runs[list->count++] = (run){*sorted[i], &sorted[i], 1};
    return ts_in_flight(list->count, longest + 2 * (int64_t)chunk_bytes(r), read_run, list);
}

static ts_status read_remote(const ts_chunk_reading *r) {
    run_list list = {r, 0, ts_heap_alloc((size_t)r->count, sizeof(run)), ts_threads_count()};
    const ts_chunk_location **sorted = ts_heap_alloc((size_t)r->count, sizeof(void *));
    ts_status status = list.runs && sorted ? read_in_runs(&list, sorted) : TS_FAILED;
    free(sorted);
    free(list.runs);
    return status;
}

static bool is_remote(const ts_chunk_reading *r) {
    for (int64_t i = 0; i < r->count; i++)
        if (r->locations[i].blob && r->locations[i].blob->is_remote)
            return true;
    return r->store && r->store->is_remote;
}

static ts_status read_all(ts_task *task) {
    ts_chunk_reading *r = (ts_chunk_reading *)task;
    ts_status status;
    if (is_remote(r))
        status = read_remote(r);
    else
        status = ts_parallel_for(r->count, ts_grain((int64_t)chunk_bytes(r)), read_some, r);
    ts_progress(r, "reading", 1);
    return status;
}

static void destroy_reading(ts_task *task) {
    ts_chunk_reading *r = (ts_chunk_reading *)task;
    for (int64_t i = 0; r->locations && i < r->count; i++) {
        free(r->locations[i].key);
        ts_blob_release(r->locations[i].blob);
    }
    for (int i = 0; i < r->witness_count; i++) {
        free(r->witnesses[i].key);
        free(r->witnesses[i].start.data);
    }
    free(r->witnesses);
    free(r->locations);
    free(r->settings.data);
    free(r->fill);
    ts_store_release(r->store);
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
