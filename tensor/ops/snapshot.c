#include "tensor/ops/snapshot.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/heap.h"
#include "tensor/core/layout.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/view.h"

// Copying fewer bytes than this is quicker than collecting garbage.
enum { WORTH_COLLECTING = 256 << 10 };

struct ts_snapshot {
    ts_tensor *tensor;
    bool is_sharing; // it still views the memory that it was taken of
    LIST_ENTRY(ts_snapshot) of_sharing;
};

// Nothing is allocated under the lock, since an allocation may collect garbage and so free
// snapshots.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, ts_snapshot) sharing;

static ts_tensor *view_of(const ts_tensor *x) {
    return ts_tensor_view(x, 0, &x->shape, x->strides);
}

ts_snapshot *ts_snapshot_new(const ts_tensor *x) {
    ts_tensor *view = view_of(x);
    ts_snapshot *snapshot = view ? ts_heap_zeros(1, sizeof *snapshot) : NULL;
    if (!snapshot) {
        ts_tensor_release(view);
        return NULL;
    }
    snapshot->tensor = view;
    snapshot->is_sharing = true;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&sharing, snapshot, of_sharing);
    view->storage->has_snapshots = true;
    pthread_mutex_unlock(&lock);
    return snapshot;
}

void ts_snapshot_free(ts_snapshot *snapshot) {
    pthread_mutex_lock(&lock);
    if (snapshot->is_sharing)
        LIST_REMOVE(snapshot, of_sharing);
    pthread_mutex_unlock(&lock);
    ts_tensor_release(snapshot->tensor);
    free(snapshot);
}

ts_tensor *ts_snapshot_view(const ts_snapshot *snapshot) {
    return view_of(snapshot->tensor);
}

static size_t shared_bytes(const ts_storage *storage) {
    size_t bytes = 0;
    pthread_mutex_lock(&lock);
    for (const ts_snapshot *s = LIST_FIRST(&sharing); s; s = LIST_NEXT(s, of_sharing))
        if (s->tensor->storage == storage)
            bytes += ts_tensor_bytes(s->tensor);
    pthread_mutex_unlock(&lock);
    return bytes;
}

// The tensor of any one snapshot that shares the storage, or NULL.
static ts_tensor *next_sharer(const ts_storage *storage) {
    pthread_mutex_lock(&lock);
    const ts_snapshot *snapshot = LIST_FIRST(&sharing);
    while (snapshot && snapshot->tensor->storage != storage)
        snapshot = LIST_NEXT(snapshot, of_sharing);
    ts_tensor *found = snapshot ? ts_tensor_retain(snapshot->tensor) : NULL;
    pthread_mutex_unlock(&lock);
    return found;
}

// An axis that repeats one element does so in the copy too.
static ts_tensor *compact_copy(const ts_tensor *x) {
    ts_shape distinct = x->shape;
    for (int i = 0; i < distinct.rank; i++)
        if (x->strides[i] == 0)
            distinct.dims[i] = TS_MIN(distinct.dims[i], 1);
    ts_temps t = {0};
    ts_tensor *copy =
        ts_temp(&t, ts_copy(ts_temp(&t, ts_tensor_view(x, 0, &distinct, x->strides))));
    return ts_temps_end(&t, ts_broadcast_to(copy, &x->shape));
}

static bool shows_the_same(const ts_tensor *a, const ts_tensor *b) {
    return a->storage == b->storage && a->dtype == b->dtype && a->calendar == b->calendar &&
           ts_shape_equal(&a->shape, &b->shape) && ts_layout_same(a, b);
}

// One copy serves all the snapshots that were taken of the same view.
static void move_to_copy(const ts_tensor *x, const ts_tensor *copy) {
    pthread_mutex_lock(&lock);
    for (ts_snapshot *snapshot = LIST_FIRST(&sharing), *next; snapshot; snapshot = next) {
        next = LIST_NEXT(snapshot, of_sharing);
        if (snapshot->tensor == x || shows_the_same(snapshot->tensor, x)) {
            LIST_REMOVE(snapshot, of_sharing);
            snapshot->is_sharing = false;
            ts_tensor_replace(&snapshot->tensor, ts_tensor_retain(copy));
        }
    }
    pthread_mutex_unlock(&lock);
}

ts_status ts_snapshot_detach(ts_storage *storage) {
    if (!storage->has_snapshots)
        return TS_OK;
    // A snapshot that is garbage, such as the one that saving a tensor took, needs no copy.
    if (shared_bytes(storage) > WORTH_COLLECTING)
        ts_storage_collect();
    for (ts_tensor *x = next_sharer(storage); x; x = next_sharer(storage)) {
        ts_tensor *copy = compact_copy(x);
        if (!copy) {
            ts_tensor_release(x);
            return TS_FAILED;
        }
        move_to_copy(x, copy);
        ts_tensor_release(copy);
        ts_tensor_release(x);
    }
    storage->has_snapshots = false;
    return TS_OK;
}
