#include "tensor/ops/shared.h"

#include <sys/queue.h>

#include "base/heap.h"
#include "tensor/core/layout.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/foreign.h"

// The garbage among borrowed tensors that is allowed, which the collector cannot see by itself.
// Each share weighs something, since each is looked at in every turn.
enum { SLACK_BYTES = 64 << 20, SHARE_BYTES = 256 << 10 };

// A borrowed storage, or one loan of a storage of the engine.
typedef struct share {
    LIST_ENTRY(share) of_all;
    ts_tensor *tensor; // owned
    bool is_borrowed;
} share;

static LIST_HEAD(, share) shares;
static size_t borrowed_bytes, surviving_bytes;
static bool has_overlaps;
static _Thread_local bool passes_writes_on;

static size_t weight_of(const share *s) {
    return s->is_borrowed ? s->tensor->storage->bytes + SHARE_BYTES : 0;
}

// Takes over `tensor`.
static ts_status add_share(ts_tensor *tensor, bool is_borrowed) {
    share *s = tensor ? ts_heap_zeros(1, sizeof *s) : NULL;
    if (!s) {
        ts_tensor_release(tensor);
        return TS_FAILED;
    }
    s->tensor = tensor;
    s->is_borrowed = is_borrowed;
    LIST_INSERT_HEAD(&shares, s, of_all);
    borrowed_bytes += weight_of(s);
    return TS_OK;
}

static void drop_share(share *s) {
    LIST_REMOVE(s, of_all);
    borrowed_bytes -= weight_of(s);
    ts_tensor_release(s->tensor);
    free(s);
}

// The host's alias holds the tensor of a loan. Any view of a borrowed tensor holds its storage.
static bool has_ended(const share *s) {
    if (s->is_borrowed)
        return s->tensor->storage->references == 1;
    return s->tensor->references == 1;
}

static void drop_ended_shares(void) {
    for (share *s = LIST_FIRST(&shares), *next; s; s = next) {
        next = LIST_NEXT(s, of_all);
        if (has_ended(s))
            drop_share(s);
    }
    surviving_bytes = TS_MIN(surviving_bytes, borrowed_bytes);
    if (LIST_EMPTY(&shares))
        has_overlaps = false;
}

void ts_shared_forget_all(void) {
    for (share *s = LIST_FIRST(&shares), *next; s; s = next) {
        next = LIST_NEXT(s, of_all);
        drop_share(s);
    }
}

static bool contains(const ts_storage *outer, const ts_storage *inner) {
    uintptr_t start = (uintptr_t)outer->base;
    uintptr_t inner_start = (uintptr_t)inner->base;
    return outer->device == inner->device && start <= inner_start &&
           inner_start + inner->bytes <= start + outer->bytes;
}

// A new header, which a GPU function can point at its card without moving anyone else's.
static ts_tensor *view_in(ts_storage *storage, const ts_tensor *x) {
    ts_tensor *view =
        ts_tensor_over(storage, (size_t)(x->data - storage->base), x->dtype, &x->shape);
    if (!view)
        return NULL;
    view->calendar = x->calendar;
    for (int i = 0; i < x->shape.rank; i++)
        view->strides[i] = x->strides[i];
    return view;
}

// Memory that is shared already keeps its storage, so the engine sees views as what they are.
ts_tensor *ts_shared_borrow(const ts_tensor *x) {
    if (x->dtype == TS_STRING || x->size == 0)
        return ts_copy(x);
    ts_tensor *alias = ts_foreign_alias(x, false);
    if (!alias)
        return NULL;
    bool overlaps = false;
    for (const share *s = LIST_FIRST(&shares); s; s = LIST_NEXT(s, of_all)) {
        ts_storage *known = s->tensor->storage;
        if (contains(known, alias->storage) && known->read_only == alias->storage->read_only) {
            ts_tensor_release(alias);
            return view_in(known, x);
        }
        overlaps |= ts_layout_storages_overlap(known, alias->storage);
    }
    has_overlaps |= overlaps;
    passes_writes_on = has_overlaps;
    return add_share(alias, true) ? NULL : view_in(alias->storage, alias);
}

ts_tensor *ts_shared_lend(const ts_tensor *x) {
    if (x->dtype == TS_STRING || ts_tensor_is_literal(x))
        return ts_copy(x);
    ts_tensor *loan = view_in(x->storage, x);
    if (add_share(loan, false))
        return NULL;
    return ts_foreign_alias(loan, ts_layout_is_broadcast(x));
}

static ts_status wait_for_cards(void) {
    ts_device *waited_for = ts_host();
    for (const share *s = LIST_FIRST(&shares); s; s = LIST_NEXT(s, of_all)) {
        ts_device *device = ts_tensor_device(s->tensor);
        if (device != waited_for && device->synchronize) {
            TS_TRY(device->synchronize(device));
            waited_for = device;
        }
    }
    return TS_OK;
}

ts_status ts_shared_begin_turn(void) {
    ts_status status = wait_for_cards();
    drop_ended_shares();
    passes_writes_on = has_overlaps;
    return status;
}

static ts_status expect_writes(void) {
    for (const share *s = LIST_FIRST(&shares); s; s = LIST_NEXT(s, of_all)) {
        // What the host lends as read-only, it may still write to itself.
        if (s->is_borrowed || !s->tensor->storage->read_only)
            TS_TRY(ts_storage_will_write(s->tensor->storage));
    }
    return wait_for_cards();
}

ts_status ts_shared_end_turn(void) {
    passes_writes_on = false;
    bool has_grown = borrowed_bytes > surviving_bytes + TS_MAX(SLACK_BYTES, surviving_bytes / 2);
    if (has_grown)
        ts_storage_collect();
    drop_ended_shares();
    if (has_grown)
        surviving_bytes = borrowed_bytes;
    return expect_writes();
}

bool ts_shared_is_overlapped(const ts_storage *storage) {
    if (!passes_writes_on)
        return false;
    for (const share *s = LIST_FIRST(&shares); s; s = LIST_NEXT(s, of_all)) {
        const ts_storage *other = s->tensor->storage;
        if (other != storage && ts_layout_storages_overlap(other, storage))
            return true;
    }
    return false;
}

ts_status ts_shared_will_write(const ts_storage *storage) {
    if (!passes_writes_on)
        return TS_OK;
    passes_writes_on = false;
    ts_status status = TS_OK;
    for (const share *s = LIST_FIRST(&shares); s && status == TS_OK; s = LIST_NEXT(s, of_all)) {
        ts_storage *other = s->tensor->storage;
        if (other != storage && ts_layout_storages_overlap(other, storage))
            status = ts_storage_will_write(other);
    }
    passes_writes_on = true;
    return status;
}
