// Results share their first rows, which is safe because a row is written only once: they are all
// read-only, and only the longest may grow. Appending to a shorter one, as when a chat is cut back
// or two streams part, starts new memory.
#include "tensor/ops/append.h"

#include "base/heap.h"
#include "tensor/core/device.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/join.h"
#include "tensor/ops/view.h"

enum { MOST_SPARE_ROWS = 64, MOST_SPARE_BYTES = 1 << 20 }; // besides a share of the length

// On the host this lies before the elements, in the same memory. On a card it is what the storage
// has `prepared`.
typedef struct {
    _Alignas(64) ts_prepared base;
    ts_storage *memory; // which owns both, on the host
    ts_dtype dtype;
    ts_shape shape; // of all the rows
    int axis;
    _Atomic int64_t length; // rows that have been given out
} header;

static void destroy_on_host(ts_storage *storage) {
    ts_storage_release(((header *)(void *)storage->base - 1)->memory);
}

static void destroy_on_card(ts_prepared *prepared) {
    free(prepared);
}

// NULL for any other storage.
static header *header_of(const ts_storage *storage) {
    if (storage->destroy == destroy_on_host)
        return (header *)(void *)storage->base - 1;
    ts_prepared *prepared = ts_device_is_host(storage->device) ? NULL : storage->prepared;
    return prepared && prepared->destroy == destroy_on_card ? (header *)prepared : NULL;
}

bool ts_is_appendable(const ts_tensor *x) {
    return header_of(x->storage);
}

static bool differ_only_along(const ts_shape *a, const ts_shape *b, int axis) {
    bool same = a->rank == b->rank;
    for (int i = 0; same && i < a->rank; i++)
        same = i == axis || a->dims[i] == b->dims[i];
    return same;
}

static bool is_first_rows(const ts_tensor *x, const header *h) {
    bool is = x->data == x->storage->base && x->dtype == h->dtype &&
              differ_only_along(&x->shape, &h->shape, h->axis);
    int64_t stride = 1;
    for (int i = x->shape.rank - 1; is && i >= 0; i--) {
        is = x->strides[i] == stride;
        stride *= h->shape.dims[i];
    }
    return is;
}

// Takes the rows after `past` for the caller, if they are free. On the host, a link means a copy on
// a card, which would not get them.
static bool claim_rows(const ts_tensor *past, int axis, int64_t count) {
    header *h = past ? header_of(past->storage) : NULL;
    if (!h || (past->storage->link && ts_is_on_host(past)))
        return false;
    int64_t length = past->shape.dims[axis];
    return h->axis == axis && is_first_rows(past, h) && length + count <= h->shape.dims[axis] &&
           atomic_compare_exchange_strong(&h->length, &length, length + count);
}

// From a sixteenth to a quarter of the length, in turns. A caller holds all its old caches until it
// has all the new ones, so if they ran out of room in the same call, it would need twice the
// memory.
static int64_t spare_rows(int64_t length, int64_t row_bytes) {
    static atomic_uint turn;
    int64_t share = 8 + turn++ % 24; // in 128ths
    return length / 128 * share + TS_MIN(MOST_SPARE_ROWS, MOST_SPARE_BYTES / row_bytes);
}

static ts_storage *storage_on_host(size_t bytes, header *h) {
    // Small storages are not aligned for the header.
    h->memory = ts_storage_new(ts_host(), TS_MAX(bytes, 1024) + sizeof *h);
    ts_storage *storage =
        h->memory ? ts_storage_wrap(h->memory->base + sizeof *h, bytes, destroy_on_host) : NULL;
    if (storage)
        *header_of(storage) = *h;
    else
        ts_storage_release(h->memory);
    return storage;
}

static ts_storage *storage_on_card(ts_device *card, size_t bytes, const header *h) {
    header *kept = aligned_alloc(_Alignof(header), sizeof *h);
    if (!kept)
        return ts_heap_exhausted(1, sizeof *h);
    ts_storage *storage = ts_storage_new(card, bytes);
    if (!storage) {
        free(kept);
        return NULL;
    }
    *kept = *h;
    storage->prepared = &kept->base;
    storage->read_only = true;
    return storage;
}

// Memory for `length` rows like those of `x`, and for more to come.
static ts_storage *storage_new(const ts_tensor *x, int axis, int64_t length) {
    int64_t row_bytes = (int64_t)ts_tensor_bytes(x) / x->shape.dims[axis];
    header h = {{destroy_on_card}, .dtype = x->dtype, x->shape, axis, length};
    h.shape.dims[axis] = length + spare_rows(length, row_bytes);
    size_t bytes;
    if (__builtin_mul_overflow(h.shape.dims[axis], row_bytes, &bytes) || bytes > SIZE_MAX / 2)
        return ts_fail_null("the shape %s is too large", ts_shape_format(&h.shape).text);
    return ts_is_on_host(x) ? storage_on_host(bytes, &h)
                            : storage_on_card(ts_tensor_device(x), bytes, &h);
}

static ts_status write_rows(const ts_tensor *all, int axis, int64_t first, const ts_tensor *rows) {
    const header *h = header_of(all->storage);
    ts_tensor *room = h->memory ? ts_tensor_over(h->memory, sizeof *h, h->dtype, &h->shape)
                                : ts_tensor_over(all->storage, 0, h->dtype, &h->shape);
    ts_tensor_replace(&room, ts_narrow(room, axis, first, rows->shape.dims[axis]));
    ts_status status = ts_copy_into(room, rows);
    ts_tensor_release(room);
    return status;
}

// `past`, and after it `count` rows like those of `like`, which are not set.
static ts_tensor *lengthen(const ts_tensor *past, const ts_tensor *like, int64_t count, int axis) {
    ts_shape shape = like->shape;
    shape.dims[axis] = (past ? past->shape.dims[axis] : 0) + count;
    bool is_in_place = claim_rows(past, axis, count);
    ts_storage *storage =
        is_in_place ? ts_storage_retain(past->storage) : storage_new(like, axis, shape.dims[axis]);
    if (!storage)
        return NULL;
    ts_tensor *all = ts_tensor_over(storage, 0, like->dtype, &header_of(storage)->shape);
    ts_storage_release(storage);
    if (all)
        ts_tensor_replace(&all, ts_tensor_view(all, 0, &shape, all->strides));
    if (all && past && !is_in_place)
        return ts_tensor_checked(all, write_rows(all, axis, 0, past));
    return all;
}

ts_tensor *ts_append_room(const ts_tensor *past, int64_t count, int axis) {
    ts_tensor *all = lengthen(past, past, count, axis);
    return all ? ts_tensor_checked(all, ts_storage_will_write(all->storage)) : NULL;
}

static bool can_grow(const ts_tensor *x) {
    return ts_tensor_device(x) != &ts_meta && ts_dtype_is_number(x->dtype) && x->size > 0 &&
           !x->deferred;
}

static bool can_follow(const ts_tensor *past, const ts_tensor *more, int axis) {
    return can_grow(past) && past->dtype == more->dtype &&
           ts_tensor_device(past) == ts_tensor_device(more) &&
           differ_only_along(&past->shape, &more->shape, axis);
}

ts_tensor *ts_append(const ts_tensor *past, const ts_tensor *more, int axis) {
    if (!more)
        return NULL;
    if (!can_grow(more) || (past && !can_follow(past, more, axis)))
        return past ? ts_concat((const ts_tensor *[]){past, more}, 2, axis) : ts_copy(more);
    ts_tensor *all = lengthen(past, more, more->shape.dims[axis], axis);
    int64_t before = past ? past->shape.dims[axis] : 0;
    return all ? ts_tensor_checked(all, write_rows(all, axis, before, more)) : NULL;
}
