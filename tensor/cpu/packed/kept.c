#include "tensor/cpu/packed/kept.h"

#include <string.h>

#include "base/heap.h"
#include "base/machine.h"

enum {
    MOST_VIEWS = 6,        // of one storage, such as the query, key and value parts of a matrix
    MOST_BYTES = 1 << 30,  // of all weights that are kept packed
    SMALL_BYTES = 1 << 20, // not worth a look at the machine's free memory
};

typedef struct {
    const char *data;
    ts_dtype dtype;
    ts_shape shape;
    int64_t strides[TS_MAX_RANK], groups;
    enum { SEEN_ONCE, KEPT, NO_ROOM } state;
    ts_packed *packed;
    size_t bytes;
} note;

typedef struct ts_notes {
    ts_prepared base;
    uint64_t version;
    int count;
    note views[MOST_VIEWS];
} ts_notes;

static atomic_size_t kept_bytes;

static void forget_views(ts_notes *notes) {
    for (note *n = notes->views; n < notes->views + notes->count; n++) {
        ts_prepared_destroy(ts_packed_base(n->packed));
        kept_bytes -= n->bytes;
    }
    notes->count = 0;
}

static void destroy(ts_prepared *prepared) {
    forget_views((ts_notes *)prepared);
    free(prepared);
}

static note *find_view(ts_notes *notes, const ts_tensor *x, int64_t groups) {
    for (note *n = notes->views; n < notes->views + notes->count; n++)
        if (n->data == x->data && n->dtype == x->dtype && n->groups == groups &&
            ts_shape_equal(&n->shape, &x->shape) &&
            memcmp(n->strides, x->strides, (size_t)x->shape.rank * sizeof *x->strides) == 0)
            return n;
    return NULL;
}

// A gradient multiplies by the transpose of each frozen weight, and a third copy is too dear.
static bool has_transpose(const ts_notes *notes, const ts_tensor *x) {
    for (const note *n = notes->views; n < notes->views + notes->count; n++)
        if (x->shape.rank == 2 && n->shape.rank == 2 && n->data == x->data &&
            n->strides[0] == x->strides[1] && n->strides[1] == x->strides[0])
            return true;
    return false;
}

static void add_view(ts_notes *notes, const ts_tensor *x, int64_t groups) {
    if (notes->count == MOST_VIEWS || has_transpose(notes, x))
        return;
    note *n = &notes->views[notes->count++];
    *n = (note){x->data, x->dtype, x->shape, .groups = groups, .state = SEEN_ONCE};
    memcpy(n->strides, x->strides, sizeof n->strides);
}

static bool has_room(size_t bytes) {
    if (kept_bytes + bytes > MOST_BYTES)
        return false;
    return bytes < SMALL_BYTES || bytes < ts_machine_free_memory() / 8;
}

static ts_status keep(note *n, const ts_tensor *weights) {
    if (!has_room(ts_tensor_bytes(weights))) {
        n->state = NO_ROOM;
        return TS_OK;
    }
    n->packed = weights->shape.rank == 2 ? ts_cpu_pack_matrix(weights)
                                         : ts_cpu_pack_filters(weights, n->groups);
    if (!n->packed)
        return TS_FAILED;
    n->state = KEPT;
    n->bytes = ts_tensor_bytes(weights);
    kept_bytes += n->bytes;
    return TS_OK;
}

ts_status ts_weights_begin_use(ts_weights_use *use, const ts_tensor *weights, int64_t groups) {
    ts_storage *storage = weights->storage;
    ts_notes *notes = (ts_notes *)atomic_exchange(&storage->prepared, NULL);
    if (!notes && !(notes = ts_heap_zeros(1, sizeof *notes)))
        return TS_FAILED;
    notes->base.destroy = destroy;
    if (notes->version != storage->version)
        forget_views(notes);
    notes->version = storage->version;
    *use = (ts_weights_use){storage, notes};

    note *n = find_view(notes, weights, groups);
    if (!n) {
        add_view(notes, weights, groups);
        return TS_OK;
    }
    if (n->state == SEEN_ONCE && keep(n, weights)) {
        ts_weights_end_use(use);
        return TS_FAILED;
    }
    use->packed = n->packed;
    return TS_OK;
}

void ts_weights_end_use(ts_weights_use *use) {
    ts_prepared_destroy(atomic_exchange(&use->storage->prepared, &use->notes->base));
}
