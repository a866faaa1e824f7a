#include "gpu/lease/residence.h"

#include <sys/queue.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "tensor/core/context.h"
#include "tensor/core/evictable.h"
#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/core/text.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/shared.h"
#include "tensor/ops/snapshot.h"

enum {
    MOST_REPLICAS = 16,    // of one storage
    MOST_GROWTH = 4,       // of a replica that takes in its neighbours, over what was asked for
    ALIGNMENT = 16,        // of the start of such a replica
    COPY_COST = 256 << 10, // the bytes that could be copied in the time that it takes to start
};

typedef struct replica {
    LIST_ENTRY(replica) of_host, of_all, of_dirty;
    ts_storage *host, *proxy; // neither is owned; the second may be NULL
    ts_storage *block;        // the memory on the card
    size_t offset, asked;
    bool is_dirty;     // it is newer than the host's bytes
    bool is_transient; // of a result, which is unlikely to come back
} replica;

typedef enum { HOST, CARD_RESULT, PROXY, STALE, RETIRED } state;

// What a storage's `link` points at.
typedef struct residence {
    ts_link base;
    LIST_HEAD(, replica) replicas;    // of a host storage, the newest first
    LIST_ENTRY(residence) of_on_card; // while `on_card` is set
    ts_storage *on_card;              // the storage itself, as long as it uses the card's memory
    ts_storage *home, *block;         // of a proxy; owned
    size_t offset;                    // of a proxy in its home
    replica *replica;                 // of a proxy, until that is stale
} residence;

static LIST_HEAD(, replica) all_replicas, dirty_replicas;
static LIST_HEAD(, residence) all_on_card;
static _Atomic uint32_t stale_count;

static ts_status will_write(ts_storage *storage);
static void forget(ts_storage *storage);

static residence *residence_of(const ts_storage *storage) {
    return (residence *)storage->link;
}

// A tensor that the user has put on a card counts as HOST too: it is not ours to move.
static state state_of(const ts_storage *storage) {
    const residence *r = residence_of(storage);
    if (!r || (!r->on_card && !r->home))
        return HOST;
    if (!r->home)
        return CARD_RESULT;
    if (!r->on_card)
        return RETIRED;
    return r->replica ? PROXY : STALE;
}

static ts_status attach(ts_storage *storage) {
    if (storage->link)
        return TS_OK;
    residence *r = ts_heap_zeros(1, sizeof *r);
    if (!r)
        return TS_FAILED;
    r->base = (ts_link){will_write, forget};
    storage->link = &r->base;
    return TS_OK;
}

static replica *first_replica(const ts_storage *host) {
    return host->link ? LIST_FIRST(&residence_of(host)->replicas) : NULL;
}

static void set_dirty(replica *copy, bool is_dirty) {
    if (is_dirty && !copy->is_dirty)
        LIST_INSERT_HEAD(&dirty_replicas, copy, of_dirty);
    if (!is_dirty && copy->is_dirty)
        LIST_REMOVE(copy, of_dirty);
    copy->is_dirty = is_dirty;
}

// Half a copy would be neither the old values nor the new, so it cannot be interrupted.
static ts_status write_back(replica *copy) {
    const ts_storage *block = copy->block;
    ts_status status = TS_OK;
    if (copy->is_dirty && block->bytes > 0) {
        bool was_masked = ts_interrupt_mask(true);
        status = block->device->download(block->device, copy->host->base + copy->offset,
                                         block->base, block->bytes);
        ts_interrupt_mask(was_masked);
    }
    set_dirty(copy, status != TS_OK);
    return status;
}

static void drop(replica *copy) {
    set_dirty(copy, false);
    LIST_REMOVE(copy, of_host);
    LIST_REMOVE(copy, of_all);
    if (copy->proxy) {
        residence_of(copy->proxy)->replica = NULL;
        stale_count++;
    }
    ts_storage_release(copy->block);
    free(copy);
}

static ts_status write_back_and_drop(replica *copy) {
    TS_TRY(write_back(copy));
    drop(copy);
    return TS_OK;
}

static replica *new_replica(ts_storage *host, ts_storage *block, size_t offset) {
    replica *copy = attach(host) ? NULL : ts_heap_zeros(1, sizeof *copy);
    if (!copy)
        return NULL;
    *copy = (replica){.host = host, .block = ts_storage_retain(block), offset, block->bytes};
    LIST_INSERT_HEAD(&residence_of(host)->replicas, copy, of_host);
    LIST_INSERT_HEAD(&all_replicas, copy, of_all);
    return copy;
}

static void note_on_card(ts_storage *storage) {
    residence *r = residence_of(storage);
    if (!r->on_card)
        LIST_INSERT_HEAD(&all_on_card, r, of_on_card);
    r->on_card = storage;
}

static void make_proxy(ts_storage *storage, replica *copy) {
    residence *r = residence_of(storage);
    r->home = ts_storage_retain(copy->host);
    r->block = ts_storage_retain(copy->block);
    r->offset = copy->offset;
    r->replica = copy;
    copy->proxy = storage;
    note_on_card(storage);
}

// A header over the same memory, which does not own it.
static ts_storage *alias_of(const ts_storage *block) {
    ts_storage *alias = ts_storage_wrap(block->base, block->bytes, NULL);
    if (!alias)
        return NULL;
    alias->device = block->device;
    alias->read_only = false;
    alias->epoch = 0;
    return alias;
}

static void hand_over_memory(ts_storage *from, ts_storage *to) {
    to->destroy = from->destroy;
    from->destroy = NULL;
}

static ts_storage *proxy_for(replica *copy) {
    if (copy->proxy)
        return ts_storage_retain(copy->proxy);
    ts_storage *proxy = alias_of(copy->block);
    if (!proxy || attach(proxy)) {
        ts_storage_release(proxy);
        return NULL;
    }
    proxy->read_only = copy->host->read_only;
    make_proxy(proxy, copy);
    return proxy;
}

// Makes a CARD_RESULT the proxy of a new home, which is yet to be written.
static ts_status give_home(ts_storage *result) {
    ts_storage *home = ts_storage_new(&ts_cpu, result->bytes);
    ts_storage *block = home ? alias_of(result) : NULL;
    replica *copy = NULL;
    if (block && ts_text_share(home, result) == TS_OK)
        copy = new_replica(home, block, 0);
    if (copy) {
        hand_over_memory(result, block);
        home->epoch = 0;
        home->read_only = result->read_only;
        copy->is_transient = true;
        set_dirty(copy, true);
        make_proxy(result, copy);
    }
    ts_storage_release(home);
    ts_storage_release(block);
    return copy ? TS_OK : TS_FAILED;
}

// Callers may hold the header while they read other operands, so it is changed in place if it can
// be.
static ts_status point(ts_tensor **slot, ts_storage *storage, size_t offset) {
    if ((*slot)->references > 1) {
        ts_tensor *own = ts_tensor_view(*slot, 0, &(*slot)->shape, (*slot)->strides);
        if (!own)
            return TS_FAILED;
        own->serial = (*slot)->serial;
        ts_tensor_replace(slot, own);
    }
    ts_storage *before = (*slot)->storage;
    (*slot)->storage = ts_storage_retain(storage);
    (*slot)->data = storage->base + offset;
    ts_storage_release(before);
    return TS_OK;
}

static size_t offset_of(const ts_tensor *x) {
    return (size_t)(x->data - x->storage->base);
}

static size_t end_of(const replica *copy) {
    return copy->offset + copy->block->bytes;
}

static replica *find_replica(const ts_storage *host, ts_extent wanted, size_t width) {
    for (replica *copy = first_replica(host); copy; copy = LIST_NEXT(copy, of_host))
        if (copy->offset <= wanted.start && wanted.end <= end_of(copy) &&
            (wanted.start - copy->offset) % width == 0)
            return copy;
    return NULL;
}

// No two replicas share a byte. The new one takes in those that it meets, since operands of one
// operation must see each other's writes; but not without end, as a sliding window would have it.
static ts_status make_way(const ts_storage *host, ts_extent *extent) {
    size_t asked = extent->end - extent->start;
    int count = 0;
    replica *copy = first_replica(host);
    while (copy) {
        bool overlaps = copy->offset < extent->end && extent->start < end_of(copy);
        if (!overlaps && ++count < MOST_REPLICAS) {
            copy = LIST_NEXT(copy, of_host);
            continue;
        }
        ts_extent both = {TS_MIN(extent->start, copy->offset) / ALIGNMENT * ALIGNMENT,
                          TS_MAX(extent->end, end_of(copy))};
        if (overlaps && both.end - both.start <= MOST_GROWTH * (asked + copy->asked) + ALIGNMENT)
            *extent = both;
        TS_TRY(write_back_and_drop(copy));
        copy = first_replica(host);
        count = 0;
    }
    return TS_OK;
}

static replica *upload(ts_storage *host, ts_extent wanted) {
    ts_extent extent = wanted;
    ts_device *card = ts_context.card;
    if (make_way(host, &extent))
        return NULL;
    ts_storage *block = ts_storage_new(card, extent.end - extent.start);
    if (!block)
        return NULL;
    replica *copy = NULL;
    if (block->bytes == 0 ||
        card->upload(card, block->base, host->base + extent.start, block->bytes) == TS_OK)
        copy = new_replica(host, block, extent.start);
    if (copy)
        copy->asked = wanted.end - wanted.start;
    ts_storage_release(block);
    return copy;
}

static ts_status go_to_card(ts_tensor **slot) {
    ts_storage *host = (*slot)->storage;
    bool was_made_in_this_call = host->epoch == ts_context.epoch;
    if (was_made_in_this_call || (*slot)->dtype == TS_STRING || ts_tensor_is_literal(*slot))
        return TS_OK;
    if (ts_shared_is_overlapped(host)) // each would get a replica, blind to the other's writes
        return ts_fail("the tensor overlaps another array that is shared with Python, so it "
                       "cannot follow a GPU function: share a copy");
    TS_TRY(ts_deferred_run(*slot));
    if (host->watchers > 0)
        TS_TRY(ts_deferred_run_all());
    ts_extent extent = ts_layout_extent(*slot);
    replica *copy = find_replica(host, extent, (size_t)ts_dtype_size((*slot)->dtype));
    if (!copy)
        copy = upload(host, extent);
    ts_storage *proxy = copy ? proxy_for(copy) : NULL;
    if (!proxy)
        return TS_FAILED;
    ts_status status = point(slot, proxy, offset_of(*slot) - copy->offset);
    ts_storage_release(proxy);
    return status;
}

static ts_status place(ts_tensor **slot) {
    state now = state_of((*slot)->storage);
    if (ts_context.card && (now == CARD_RESULT || now == PROXY))
        return TS_OK;
    if (now == CARD_RESULT) {
        TS_TRY(ts_deferred_run(*slot));
        TS_TRY(give_home((*slot)->storage));
    }
    if (now != HOST) {
        const residence *r = residence_of((*slot)->storage);
        TS_TRY(point(slot, r->home, r->offset + offset_of(*slot)));
    }
    if (ts_tensor_device(*slot) != &ts_cpu)
        return ts_residence_adopt(*slot);
    if (ts_context.card)
        return go_to_card(slot);
    for (replica *copy = first_replica((*slot)->storage); copy; copy = LIST_NEXT(copy, of_host))
        TS_TRY(write_back(copy));
    return TS_OK;
}

static void lock(void) {
    pthread_mutex_lock(&ts_eviction_lock);
}

static ts_status unlock(ts_status status) {
    pthread_mutex_unlock(&ts_eviction_lock);
    return status;
}

ts_status ts_residence_place(ts_tensor **x) {
    bool was_tracing = ts_trace_pause();
    lock();
    ts_status status = unlock(place(x));
    ts_trace_resume(was_tracing);
    return status;
}

uint32_t ts_residence_stale_count(void) {
    return stale_count;
}

ts_status ts_residence_adopt(const ts_tensor *x) {
    ts_storage *storage = x->storage;
    if (storage->device != ts_context.card || storage->epoch != ts_context.epoch || storage->link)
        return TS_OK;
    lock();
    ts_status status = attach(storage);
    if (status == TS_OK)
        note_on_card(storage);
    return unlock(status);
}

static ts_status will_write_locked(ts_storage *storage) {
    residence *r = residence_of(storage);
    if (r->home) { // the write will be copied back to it
        TS_TRY(ts_snapshot_detach(r->home));
        if (!r->replica)
            return ts_fail("the tensor overlaps another operand, and moved: copy one of them");
        set_dirty(r->replica, true);
        r->home->version++;
    }
    while (first_replica(storage))
        TS_TRY(write_back_and_drop(first_replica(storage)));
    return TS_OK;
}

static ts_status will_write(ts_storage *storage) {
    lock();
    return unlock(will_write_locked(storage));
}

static void leave_card(residence *r) {
    if (r->on_card)
        LIST_REMOVE(r, of_on_card);
    if (r->replica)
        r->replica->proxy = NULL;
    ts_storage_release(r->block);
    r->on_card = NULL;
    r->block = NULL;
    r->replica = NULL;
}

static void forget(ts_storage *storage) {
    lock();
    residence *r = residence_of(storage);
    leave_card(r);
    while (first_replica(storage))
        drop(first_replica(storage));
    ts_storage_release(r->home);
    free(r);
    unlock(TS_OK);
}

size_t ts_residence_result_bytes(void) {
    size_t bytes = 0;
    lock();
    for (const residence *r = LIST_FIRST(&all_on_card); r; r = LIST_NEXT(r, of_on_card))
        if (state_of(r->on_card) == CARD_RESULT)
            bytes += r->on_card->bytes + COPY_COST;
    unlock(TS_OK);
    return bytes;
}

// What cannot be copied home stays where it is, as an ordinary tensor of the card.
static ts_status send_home(ts_storage *storage) {
    residence *r = residence_of(storage);
    if (state_of(storage) == CARD_RESULT && storage->base)
        TS_TRY(give_home(storage));
    replica *copy = r->replica;
    if (!copy)
        return TS_OK;
    if (write_back(copy)) {
        hand_over_memory(copy->block, storage);
        drop(copy);
        ts_storage_release(r->home);
        r->home = NULL;
        return TS_FAILED;
    }
    if (copy->is_transient)
        drop(copy);
    return TS_OK;
}

ts_status ts_residence_settle(void) {
    ts_status status = TS_OK;
    lock();
    while (!LIST_EMPTY(&all_on_card)) {
        ts_storage *storage = ts_storage_retain(LIST_FIRST(&all_on_card)->on_card);
        if (send_home(storage))
            status = TS_FAILED;
        leave_card(residence_of(storage));
        ts_storage_release(storage);
    }
    while (!LIST_EMPTY(&dirty_replicas)) {
        replica *copy = LIST_FIRST(&dirty_replicas);
        if (write_back(copy)) {
            drop(copy);
            status = TS_FAILED;
        }
    }
    return unlock(status);
}

void ts_residence_evict(void) {
    lock();
    for (replica *copy = LIST_FIRST(&all_replicas), *next; copy; copy = next) {
        next = LIST_NEXT(copy, of_all);
        if (!copy->proxy)
            write_back_and_drop(copy); // one that cannot be written back is kept
    }
    ts_evict_all();
    unlock(TS_OK);
}
