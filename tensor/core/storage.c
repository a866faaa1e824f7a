#include "tensor/core/storage.h"

#include <string.h>

#include "base/fault.h"
#include "base/heap.h"
#include "base/recycle.h"
#include "tensor/core/context.h"
#include "tensor/core/device.h"
#include "tensor/core/text.h"

enum {
    INLINE_BYTES = 512,     // host data up to this size shares a malloc with its header
    RECYCLED_BYTES = 128,   // and up to this size, a recycled block
    HEADER_BYTES = 96,      // where that data starts
    HANDLE_BYTES = 384,     // what a tensor costs besides its data
    STEP_BYTES = 1 << 20,   // how often the collector hears of new bytes
    SLACK_BYTES = 64 << 20, // the garbage that is usually allowed between full collections
};
_Static_assert(sizeof(ts_storage) <= HEADER_BYTES, "inline data must not overlap its header");

static _Thread_local struct {
    ts_collector collect;
    void *context;
    size_t debt, next_step;
} collector;

static _Thread_local ts_recycler small_storages;
static _Thread_local size_t slack = SLACK_BYTES;

void ts_storage_set_collector(ts_collector collect, void *context) {
    collector.collect = collect;
    collector.context = context;
}

void ts_storage_limit_garbage(size_t bytes) {
    slack = TS_MIN(bytes, SLACK_BYTES);
}

void ts_storage_collect(void) {
    if (collector.collect)
        collector.collect(collector.context, collector.debt, true);
    collector.debt = 0;
    collector.next_step = STEP_BYTES;
}

static void collect_fully(ts_device *device) {
    ts_storage_collect();
    device->survivors = device->live;
}

// Runs before an allocation, so that what it frees can serve that allocation. Young collections
// alone let garbage pile up once it has grown old, hence the budget for a full one.
static void make_room(ts_device *device, size_t bytes) {
    collector.debt += bytes + HANDLE_BYTES;
    if (collector.debt < collector.next_step || !collector.collect)
        return;
    if (collector.collect(collector.context, collector.debt, false))
        collector.debt = 0;
    collector.next_step = collector.debt + STEP_BYTES;
    size_t live = device->live, survivors = TS_MIN(device->survivors, live);
    device->survivors = survivors;
    if (live > survivors + TS_MAX(slack, survivors / 2))
        collect_fully(device);
}

static void *allocate(ts_device *device, size_t bytes) {
    void *base = device->allocate(device, bytes);
    if (base)
        return base;
    collect_fully(device);
    device->empty_cache(device);
    base = device->allocate(device, bytes);
    if (!base && device->evict) {
        device->evict();
        device->empty_cache(device);
        base = device->allocate(device, bytes);
    }
    if (base)
        return base;
    ts_mishap_add();
    return ts_fail_null("out of memory on %s: cannot allocate %s (%zu bytes), with %s in use%s",
                        device->name, ts_bytes_format((double)bytes).text, bytes,
                        ts_bytes_format((double)device->live).text,
                        device->limit ? device->limit_advice : "");
}

static void destroy_inline(ts_storage *storage) {
    storage->device->live -= storage->bytes;
}

static void destroy_allocated(ts_storage *storage) {
    storage->device->live -= storage->bytes;
    storage->device->release(storage->device, storage->base, storage->bytes);
}

static ts_storage *header_new(ts_device *device, size_t bytes, size_t room) {
    bool recycled = room > 0 && room <= RECYCLED_BYTES && TS_RECYCLED_BLOCKS > 0;
    if (ts_fault())
        return ts_heap_exhausted(1, HEADER_BYTES);
    ts_storage *storage = recycled
                              ? ts_recycler_take(&small_storages, HEADER_BYTES + RECYCLED_BYTES)
                              : malloc(HEADER_BYTES + room);
    if (!storage)
        return ts_heap_exhausted(1, HEADER_BYTES);
    // Copying is quicker than the instruction with which GCC would clear so many bytes.
    static ts_storage blank = {.references = 1};
    memcpy(storage, &blank, sizeof blank);
    storage->recycled = recycled;
    storage->device = device;
    storage->bytes = bytes;
    storage->epoch = ts_context.epoch;
    return storage;
}

ts_storage *ts_storage_new(ts_device *device, size_t bytes) {
    if (!device->allocate)
        return header_new(device, bytes, 0);
    make_room(device, bytes);
    bool is_inline = device == &ts_cpu && bytes <= INLINE_BYTES;
    ts_storage *storage = header_new(device, bytes, is_inline ? bytes : 0);
    if (!storage)
        return NULL;
    if (is_inline)
        storage->base = (char *)storage + HEADER_BYTES;
    else if (ts_fault())
        storage->base = ts_heap_exhausted(1, bytes);
    else
        storage->base = allocate(device, bytes);
    if (!storage->base) {
        free(storage);
        return NULL;
    }
    storage->destroy = is_inline ? destroy_inline : destroy_allocated;
    device->live += bytes;
    return storage;
}

ts_storage *ts_storage_new_unfilled(ts_device *device, size_t bytes) {
    make_room(device, 0);
    return header_new(device, bytes, 0);
}

ts_status ts_storage_fill(ts_storage *storage) {
    make_room(storage->device, storage->bytes);
    if (!(storage->base = allocate(storage->device, storage->bytes)))
        return TS_FAILED;
    storage->destroy = destroy_allocated;
    storage->device->live += storage->bytes;
    return TS_OK;
}

ts_storage *ts_storage_wrap(void *base, size_t bytes, void (*destroy)(ts_storage *storage)) {
    ts_storage *storage = header_new(&ts_cpu, bytes, 0);
    if (storage) {
        storage->base = base;
        storage->destroy = destroy;
        storage->read_only = true;
    }
    return storage;
}

ts_storage *ts_storage_retain(ts_storage *storage) {
    atomic_fetch_add_explicit(&storage->references, 1, memory_order_relaxed);
    return storage;
}

void ts_storage_release(ts_storage *storage) {
    // The sole owner needs no locked instruction, and most tensors have one owner.
    if (!storage || (storage->references != 1 && --storage->references > 0))
        return;
    if (storage->link)
        storage->link->forget(storage);
    ts_prepared_destroy(storage->prepared);
    if (storage->text)
        ts_text_owner_free(storage->text);
    if (storage->destroy)
        storage->destroy(storage);
    if (storage->recycled)
        ts_recycler_give(&small_storages, storage);
    else
        free(storage);
}
