#include "tensor/residence.h"

#include <sys/queue.h>

#include "tensor/deferred.h"
#include "tensor/heap.h"
#include "tensor/interrupt.h"
#include "tensor/layout.h"
#include "tensor/snapshot.h"
#include "tensor/text.h"

enum {
    MOST_TWINS = 16,       // of one storage
    MOST_GROWTH = 4,       // of a twin that takes in its neighbours, over what was asked for
    COPY_COST = 256 << 10, // the bytes that could be copied in the time that it takes to start
};

typedef struct twin {
    LIST_ENTRY(twin) of_host, of_all, of_dirty;
    ts_storage *host, *stand_in; // neither is owned; the second may be NULL
    ts_storage *block;
    size_t offset, asked;
    bool dirty;
    bool transient; // of a result, which is unlikely to come back
} twin;

typedef struct ts_link {
    LIST_HEAD(, twin) twins;       // of a host storage, the newest first
    LIST_ENTRY(ts_link) of_guests; // while `storage` is set
    ts_storage *storage;           // on the card: made there, or a stand-in with a block
    ts_storage *home, *block;      // of a stand-in
    size_t offset;
    twin *twin; // NULL once it has retired
} storage_link;

struct ts_visit ts_visit;
pthread_mutex_t ts_residence_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static LIST_HEAD(, twin) all_twins, dirty_twins;
static LIST_HEAD(, ts_link) guests;
static ts_resident *residents;

static storage_link *link_of(ts_storage *storage) {
    return storage->link ? storage->link
                         : (storage->link = ts_heap_zeros(1, sizeof *storage->link));
}

static void mark(twin *t, bool dirty) {
    if (dirty && !t->dirty)
        LIST_INSERT_HEAD(&dirty_twins, t, of_dirty);
    if (!dirty && t->dirty)
        LIST_REMOVE(t, of_dirty);
    t->dirty = dirty;
}

// Half a copy would be neither the old values nor the new, so it cannot be interrupted.
static ts_status write_back(twin *t) {
    ts_device *card = t->block->device;
    if (!t->dirty)
        return TS_OK;
    bool before = ts_interrupt_mask(true);
    ts_status status = t->block->bytes ? card->download(card, t->host->base + t->offset,
                                                        t->block->base, t->block->bytes)
                                       : TS_OK;
    ts_interrupt_mask(before);
    mark(t, status != TS_OK);
    return status;
}

static void drop(twin *t) {
    mark(t, false);
    LIST_REMOVE(t, of_host);
    LIST_REMOVE(t, of_all);
    if (t->stand_in)
        t->stand_in->link->twin = NULL, ts_visit.retirements++;
    ts_storage_release(t->block);
    free(t);
}

static ts_status retire(twin *t) {
    TS_TRY(write_back(t));
    drop(t);
    return TS_OK;
}

static twin *twin_new(ts_storage *host, ts_storage *block, size_t offset) {
    twin *t = link_of(host) ? ts_heap_zeros(1, sizeof *t) : NULL;
    if (!t)
        return NULL;
    *t = (twin){.host = host, .block = ts_storage_retain(block), offset, block->bytes};
    LIST_INSERT_HEAD(&host->link->twins, t, of_host);
    LIST_INSERT_HEAD(&all_twins, t, of_all);
    return t;
}

static void enlist(ts_storage *storage) {
    if (!storage->link->storage)
        LIST_INSERT_HEAD(&guests, storage->link, of_guests);
    storage->link->storage = storage;
}

static void stand_in_for(twin *t, ts_storage *storage) {
    storage_link *l = storage->link;
    l->home = ts_storage_retain(t->host), l->block = ts_storage_retain(t->block);
    l->offset = t->offset, l->twin = t, t->stand_in = storage;
    enlist(storage);
}

// A header over the same memory, which does not own it.
static ts_storage *alias_of(const ts_storage *block) {
    ts_storage *alias = ts_storage_wrap(block->base, block->bytes, NULL);
    if (alias)
        alias->device = block->device, alias->read_only = false, alias->epoch = 0;
    return alias;
}

static ts_storage *stand_in_of(twin *t) {
    if (t->stand_in)
        return ts_storage_retain(t->stand_in);
    ts_storage *made = alias_of(t->block);
    if (!made || !link_of(made)) {
        ts_storage_release(made);
        return NULL;
    }
    made->read_only = t->host->read_only;
    stand_in_for(t, made);
    return made;
}

// Makes a storage that was made on the card the stand-in of a new home, which is yet to be written.
static ts_status give_home(ts_storage *made) {
    ts_storage *home = ts_storage_new(&ts_cpu, made->bytes), *block = home ? alias_of(made) : NULL;
    twin *t = block && ts_text_share(home, made) == TS_OK ? twin_new(home, block, 0) : NULL;
    if (t) {
        block->destroy = made->destroy, made->destroy = NULL;
        home->epoch = 0, t->transient = true;
        mark(t, true);
        stand_in_for(t, made);
    }
    ts_storage_release(home);
    ts_storage_release(block);
    return t ? TS_OK : TS_FAILED;
}

// Callers may hold the header while they read other operands, so it is changed in place if it can
// be.
static ts_status point(ts_tensor **slot, ts_storage *storage, size_t offset) {
    if ((*slot)->references > 1) {
        ts_tensor *own = ts_tensor_view(*slot, 0, &(*slot)->shape, (*slot)->strides);
        TS_TRY(own ? ts_tensor_replace(slot, own) : TS_FAILED);
    }
    ts_storage *before = (*slot)->storage;
    (*slot)->storage = ts_storage_retain(storage), (*slot)->data = storage->base + offset;
    ts_storage_release(before);
    return TS_OK;
}

static size_t offset_of(const ts_tensor *x) {
    return (size_t)(x->data - x->storage->base);
}

static twin *covering(const ts_storage *host, ts_extent wanted, size_t width) {
    for (twin *t = host->link ? LIST_FIRST(&host->link->twins) : NULL; t; t = LIST_NEXT(t, of_host))
        if (t->offset <= wanted.start && wanted.end <= t->offset + t->block->bytes &&
            (wanted.start - t->offset) % width == 0)
            return t;
    return NULL;
}

// No two twins share a byte. The new one takes in those that it meets, since operands of one
// operation must see each other's writes; but not without end, as a sliding window would have it.
static ts_status make_way(const ts_storage *host, ts_extent *extent) {
    size_t asked = extent->end - extent->start;
    int count = 0;
    for (twin *t = host->link ? LIST_FIRST(&host->link->twins) : NULL; t;) {
        ts_extent both = {TS_MIN(extent->start, t->offset) / 16 * 16,
                          TS_MAX(extent->end, t->offset + t->block->bytes)};
        bool meets = t->offset < extent->end && extent->start < t->offset + t->block->bytes;
        if (!meets && ++count < MOST_TWINS) {
            t = LIST_NEXT(t, of_host);
            continue;
        }
        if (meets && both.end - both.start <= MOST_GROWTH * (asked + t->asked) + 16)
            *extent = both;
        TS_TRY(retire(t));
        t = LIST_FIRST(&host->link->twins), count = 0;
    }
    return TS_OK;
}

static twin *upload(ts_storage *host, ts_extent wanted) {
    ts_extent extent = wanted;
    ts_device *card = ts_visit.card;
    ts_storage *block =
        make_way(host, &extent) ? NULL : ts_storage_new(card, extent.end - extent.start);
    twin *t = !block || (block->bytes &&
                         card->upload(card, block->base, host->base + extent.start, block->bytes))
                  ? NULL
                  : twin_new(host, block, extent.start);
    if (t)
        t->asked = wanted.end - wanted.start;
    ts_storage_release(block);
    return t;
}

static ts_status go_to_card(ts_tensor **slot) {
    ts_storage *host = (*slot)->storage;
    if (host->epoch == ts_visit.epoch || (*slot)->dtype == TS_STRING || ts_tensor_is_literal(*slot))
        return TS_OK;
    TS_TRY(ts_deferred_run(*slot));
    TS_TRY(host->watchers ? ts_deferred_run_all() : TS_OK);
    ts_extent extent = ts_layout_extent(*slot);
    twin *t = covering(host, extent, (size_t)ts_dtype_size((*slot)->dtype));
    ts_storage *stand_in = t || (t = upload(host, extent)) ? stand_in_of(t) : NULL;
    ts_status status = stand_in ? point(slot, stand_in, offset_of(*slot) - t->offset) : TS_FAILED;
    ts_storage_release(stand_in);
    return status;
}

static ts_status place(ts_tensor **slot) {
    storage_link *l = (*slot)->storage->link;
    if (l && l->storage && ts_visit.card && (l->twin || !l->home))
        return TS_OK;
    if (l && l->storage && !l->home && (ts_deferred_run(*slot) || give_home(l->storage)))
        return TS_FAILED;
    TS_TRY(l && l->home ? point(slot, l->home, l->offset + offset_of(*slot)) : TS_OK);
    if (ts_tensor_device(*slot) != &ts_cpu)
        return ts_residence_adopt(*slot);
    if (ts_visit.card)
        return go_to_card(slot);
    l = (*slot)->storage->link;
    for (twin *t = l ? LIST_FIRST(&l->twins) : NULL; t; t = LIST_NEXT(t, of_host))
        TS_TRY(write_back(t));
    return TS_OK;
}

static ts_status unlock(ts_status status) {
    pthread_mutex_unlock(&ts_residence_lock);
    return status;
}

ts_status ts_residence_place(ts_tensor **x) {
    pthread_mutex_lock(&ts_residence_lock);
    return unlock(place(x));
}

ts_status ts_residence_adopt(const ts_tensor *x) {
    ts_storage *storage = x->storage;
    if (storage->device != ts_visit.card || storage->epoch != ts_visit.epoch || storage->link)
        return TS_OK;
    pthread_mutex_lock(&ts_residence_lock);
    if (link_of(storage))
        enlist(storage);
    return unlock(storage->link ? TS_OK : TS_FAILED);
}

ts_status ts_residence_will_write(ts_storage *storage) {
    pthread_mutex_lock(&ts_residence_lock);
    storage_link *l = storage->link;
    if (l->home && ts_snapshot_detach(l->home)) // the write will be copied back to it
        return unlock(TS_FAILED);
    if (l->home && !l->twin)
        return unlock(ts_fail("the tensor overlaps another operand, and moved: copy one of them"));
    if (l->twin)
        mark(l->twin, true);
    while (!LIST_EMPTY(&l->twins))
        if (retire(LIST_FIRST(&l->twins)))
            return unlock(TS_FAILED);
    return unlock(TS_OK);
}

static void leave_card(storage_link *l) {
    if (l->storage)
        LIST_REMOVE(l, of_guests);
    if (l->twin)
        l->twin->stand_in = NULL;
    ts_storage_release(l->block);
    l->storage = l->block = NULL, l->twin = NULL;
}

void ts_residence_forget(ts_storage *storage) {
    pthread_mutex_lock(&ts_residence_lock);
    storage_link *l = storage->link;
    leave_card(l);
    while (!LIST_EMPTY(&l->twins))
        drop(LIST_FIRST(&l->twins));
    ts_storage_release(l->home);
    free(l);
    unlock(TS_OK);
}

size_t ts_residence_guest_bytes(void) {
    size_t bytes = 0;
    pthread_mutex_lock(&ts_residence_lock);
    for (const storage_link *l = LIST_FIRST(&guests); l; l = LIST_NEXT(l, of_guests))
        bytes += l->home ? 0 : l->storage->bytes + COPY_COST;
    unlock(TS_OK);
    return bytes;
}

static ts_status send_home(storage_link *l) {
    TS_TRY(l->home || !l->storage->base ? TS_OK : give_home(l->storage));
    twin *t = l->twin;
    if (t && write_back(t)) { // it stays where it is, as a tensor of the card
        l->storage->destroy = t->block->destroy, t->block->destroy = NULL;
        drop(t);
        ts_storage_release(l->home), l->home = NULL;
        return TS_FAILED;
    }
    if (t && t->transient)
        drop(t);
    return TS_OK;
}

ts_status ts_residence_settle(void) {
    ts_status status = TS_OK;
    pthread_mutex_lock(&ts_residence_lock);
    while (!LIST_EMPTY(&guests)) {
        ts_storage *storage = ts_storage_retain(LIST_FIRST(&guests)->storage);
        status |= send_home(storage->link);
        leave_card(storage->link);
        ts_storage_release(storage);
    }
    while (!LIST_EMPTY(&dirty_twins))
        if (write_back(LIST_FIRST(&dirty_twins)))
            drop(LIST_FIRST(&dirty_twins)), status = TS_FAILED;
    return unlock(status);
}

void ts_residence_evict(void) {
    pthread_mutex_lock(&ts_residence_lock);
    for (twin *t = LIST_FIRST(&all_twins), *next; t; t = next) {
        next = LIST_NEXT(t, of_all);
        if (!t->stand_in)
            retire(t); // one that cannot be written back is kept
    }
    for (; residents; residents = residents->next)
        residents->evict(residents->owner);
    unlock(TS_OK);
}

void ts_resident_remove(ts_resident *resident) {
    pthread_mutex_lock(&ts_residence_lock);
    ts_resident **at = &residents;
    while (*at && *at != resident)
        at = &(*at)->next;
    *at = *at ? resident->next : NULL;
    unlock(TS_OK);
}

void ts_resident_add(ts_resident *resident) {
    pthread_mutex_lock(&ts_residence_lock);
    ts_resident_remove(resident);
    resident->next = residents, residents = resident;
    unlock(TS_OK);
}
