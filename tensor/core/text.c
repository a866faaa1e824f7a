#include "tensor/core/text.h"

#include <string.h>

#include "base/heap.h"
#include "tensor/core/device.h"

// Blocks are storages, so that their bytes count toward the collector's budget.
struct ts_text_owner {
    ts_storage **blocks;
    int count;
    ts_storage *open; // the block that new strings go into
    size_t used;      // of the open block
};

void ts_text_owner_free(ts_text_owner *owner) {
    for (int i = 0; i < owner->count; i++)
        ts_storage_release(owner->blocks[i]);
    free(owner->blocks);
    free(owner);
}

static ts_status keep_block(ts_storage *storage, ts_storage *block) {
    if (!storage->text)
        storage->text = ts_heap_zeros(1, sizeof *storage->text);
    ts_text_owner *owner = storage->text;
    ts_storage **slot =
        owner ? ts_heap_append(&owner->blocks, &owner->count, sizeof(ts_storage *)) : NULL;
    if (!slot)
        return TS_FAILED;
    *slot = ts_storage_retain(block);
    return TS_OK;
}

static size_t room_for(size_t length) {
    return (sizeof(ts_text) + length + 8) & ~(size_t)7;
}

static ts_status open_block(ts_storage *storage, size_t bytes) {
    ts_storage *block = ts_storage_new(&ts_cpu, bytes);
    ts_status status = block ? keep_block(storage, block) : TS_FAILED;
    if (status == TS_OK) {
        storage->text->open = block;
        storage->text->used = 0;
    }
    ts_storage_release(block);
    return status;
}

static ts_text *reserve(ts_storage *storage, size_t length) {
    size_t room = room_for(length);
    size_t capacity = storage->text && storage->text->open ? storage->text->open->bytes : 0;
    if ((!capacity || storage->text->used + room > capacity) &&
        open_block(storage, TS_MAX(room, 2 * capacity)))
        return NULL;
    ts_text *text = (void *)(storage->text->open->base + storage->text->used);
    storage->text->used += room;
    text->length = length;
    text->bytes[length] = '\0';
    return text;
}

static void store(const ts_tensor *x, int64_t index, const ts_text *text) {
    ((const ts_text **)(void *)x->data)[index] = text;
}

ts_status ts_text_set(const ts_tensor *x, int64_t index, const char *bytes, size_t length) {
    ts_text *text = length ? reserve(x->storage, length) : NULL;
    if (length && !text)
        return TS_FAILED;
    if (text)
        memcpy(text->bytes, bytes, length);
    store(x, index, text);
    return TS_OK;
}

ts_status ts_text_set_joined(const ts_tensor *x, int64_t index, const ts_text *first,
                             const ts_text *second) {
    ts_text *text = reserve(x->storage, ts_text_length(first) + ts_text_length(second));
    if (!text)
        return TS_FAILED;
    memcpy(text->bytes, ts_text_bytes(first), ts_text_length(first));
    memcpy(text->bytes + ts_text_length(first), ts_text_bytes(second), ts_text_length(second));
    store(x, index, text);
    return TS_OK;
}

ts_tensor *ts_text_scalar(const char *bytes, size_t length) {
    ts_tensor *x = ts_tensor_new(&ts_cpu, TS_STRING, TS_SCALAR_SHAPE);
    return x ? ts_tensor_checked(x, ts_text_set(x, 0, bytes, length)) : NULL;
}

int ts_text_compare(const ts_text *a, const ts_text *b) {
    size_t first = ts_text_length(a), second = ts_text_length(b);
    int order = memcmp(ts_text_bytes(a), ts_text_bytes(b), TS_MIN(first, second));
    return order ? (order > 0) - (order < 0) : (first > second) - (first < second);
}

ts_status ts_text_share(ts_storage *to, const ts_storage *from) {
    for (int i = 0; to != from && from->text && i < from->text->count; i++)
        TS_TRY(keep_block(to, from->text->blocks[i]));
    return TS_OK;
}

ts_status ts_text_compact(ts_storage *storage) {
    const ts_text **elements = (void *)storage->base;
    size_t count = storage->bytes / sizeof(ts_text *), bytes = 8;
    // The threshold grows with the tensor, so that assigning element by element stays linear.
    if (!storage->text || (size_t)storage->text->count < 64 + count / 8)
        return TS_OK;
    for (size_t i = 0; i < count; i++)
        bytes += elements[i] ? room_for(elements[i]->length) : 0;
    ts_storage fresh = {0};
    if (open_block(&fresh, bytes)) {
        free(fresh.text);
        return TS_FAILED;
    }
    for (size_t i = 0; i < count; i++) {
        ts_text *copy = elements[i] ? reserve(&fresh, elements[i]->length) : NULL;
        if (copy)
            memcpy(copy->bytes, elements[i]->bytes, copy->length);
        elements[i] = copy;
    }
    ts_text_owner_free(storage->text);
    storage->text = fresh.text;
    return TS_OK;
}
