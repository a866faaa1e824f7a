// Results share their first rows, which is safe because a row is written only once: they are all
// read-only, and only the longest may grow. Appending to a shorter one, as when a chat is cut back
// or two streams part, starts new memory.
#include "tensor/ops/append.h"

#include <string.h>

#include "tensor/core/device.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/join.h"
#include "tensor/ops/view.h"

enum { MOST_SPARE_ROWS = 64, MOST_SPARE_BYTES = 1 << 20 }; // besides a share of the length

// This lies before the elements, in the same memory.
typedef struct {
    _Alignas(64) ts_tensor *room; // all the rows, writable; it owns the memory
    int axis;
    _Atomic int64_t length; // rows that have been given out
} header;

static header *header_of(const ts_storage *storage) {
    return (header *)(void *)storage->base - 1;
}

static void destroy(ts_storage *storage) {
    ts_tensor_release(header_of(storage)->room);
}

bool ts_is_appendable(const ts_tensor *x) {
    return x->storage->destroy == destroy;
}

static bool differ_only_along(const ts_tensor *a, const ts_tensor *b, int axis) {
    bool same = a->dtype == b->dtype && a->shape.rank == b->shape.rank;
    for (int i = 0; same && i < a->shape.rank; i++)
        same = i == axis || a->shape.dims[i] == b->shape.dims[i];
    return same;
}

// Takes the rows after `past` for the caller, if they are free. A link means a copy on a card,
// which would not get them.
static bool claim_rows(const ts_tensor *past, int axis, int64_t count) {
    if (!past || !ts_is_appendable(past) || past->storage->link)
        return false;
    header *h = header_of(past->storage);
    int64_t length = past->shape.dims[axis];
    size_t stride_bytes = (size_t)past->shape.rank * sizeof *past->strides;
    return h->axis == axis && past->data == h->room->data &&
           differ_only_along(past, h->room, axis) &&
           memcmp(past->strides, h->room->strides, stride_bytes) == 0 &&
           length + count <= h->room->shape.dims[axis] &&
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

// Memory for `length` rows like those of `x`, and for more to come.
static ts_storage *storage_new(const ts_tensor *x, int axis, int64_t length) {
    int64_t row_bytes = (int64_t)ts_tensor_bytes(x) / x->shape.dims[axis];
    ts_shape shape = x->shape;
    shape.dims[axis] = length + spare_rows(length, row_bytes);
    size_t bytes;
    if (__builtin_mul_overflow(shape.dims[axis], row_bytes, &bytes) || bytes > SIZE_MAX / 2)
        return ts_fail_null("the shape %s is too large", ts_shape_format(&shape).text);

    // Small storages are not aligned for the header.
    ts_storage *memory = ts_storage_new(ts_host(), TS_MAX(bytes, 1024) + sizeof(header));
    ts_tensor *room = memory ? ts_tensor_over(memory, sizeof(header), x->dtype, &shape) : NULL;
    ts_storage_release(memory);
    ts_storage *storage = room ? ts_storage_wrap(room->data, bytes, destroy) : NULL;
    if (storage)
        *header_of(storage) = (header){room, axis, length};
    else
        ts_tensor_release(room);
    return storage;
}

static ts_status write_rows(const header *h, int64_t first, const ts_tensor *rows) {
    ts_tensor *place = ts_narrow(h->room, h->axis, first, rows->shape.dims[h->axis]);
    ts_status status = ts_copy_into(place, rows);
    ts_tensor_release(place);
    return status;
}

static bool can_grow(const ts_tensor *x) {
    return ts_is_on_host(x) && ts_dtype_is_number(x->dtype) && x->size > 0 && !x->deferred;
}

ts_tensor *ts_append(const ts_tensor *past, const ts_tensor *more, int axis) {
    if (!more)
        return NULL;
    if (!can_grow(more) || (past && !(can_grow(past) && differ_only_along(past, more, axis))))
        return past ? ts_concat((const ts_tensor *[]){past, more}, 2, axis) : ts_copy(more);

    int64_t before = past ? past->shape.dims[axis] : 0;
    int64_t length = before + more->shape.dims[axis];
    bool is_in_place = claim_rows(past, axis, more->shape.dims[axis]);
    ts_storage *storage =
        is_in_place ? ts_storage_retain(past->storage) : storage_new(more, axis, length);
    if (!storage)
        return NULL;
    const header *h = header_of(storage);
    ts_tensor *all = ts_tensor_over(storage, 0, more->dtype, &h->room->shape);
    ts_storage_release(storage);
    if (!all)
        return NULL;
    ts_status status = write_rows(h, before, more);
    if (status == TS_OK && past && !is_in_place)
        status = write_rows(h, 0, past);
    ts_shape shape = all->shape;
    shape.dims[axis] = length;
    ts_tensor *result = status == TS_OK ? ts_tensor_view(all, 0, &shape, all->strides) : NULL;
    ts_tensor_release(all);
    return result;
}
