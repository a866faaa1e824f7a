#include "io/formats/onnx/collection.h"

#include <stdio.h>

#include "base/heap.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/transfer.h"

static void destroy(ts_storage *storage) {
    ts_collection *collection = (void *)storage->base;
    for (int i = 0; i < collection->count; i++)
        ts_tensor_release(collection->items[i]);
    free(collection);
}

ts_tensor *ts_collection_new(ts_collection_kind kind, int64_t count) {
    if (count > INT32_MAX)
        return ts_fail_null("a sequence of %" PRId64 " is too long", count);
    ts_collection *collection =
        ts_heap_zeros(1, sizeof *collection + (size_t)count * sizeof(ts_tensor *));
    ts_storage *storage = collection ? ts_storage_wrap(collection, 0, destroy) : NULL;
    if (!storage) {
        free(collection);
        return NULL;
    }
    collection->kind = kind;
    collection->count = (int)count;
    ts_tensor *wrapper = ts_tensor_over(storage, 0, TS_UINT8, TS_SHAPE(0));
    ts_storage_release(storage);
    return wrapper;
}

ts_collection *ts_collection_in(const ts_tensor *x) {
    return x && x->storage->destroy == destroy ? (void *)x->storage->base : NULL;
}

ts_status ts_collection_set(ts_tensor **wrapper, int index, ts_tensor *item) {
    ts_collection_in(*wrapper)->items[index] = item;
    return item ? TS_OK : ts_tensor_replace(wrapper, NULL);
}

ts_tensor *ts_collection_from(ts_collection_kind kind, const ts_tensor *const *items, int count) {
    ts_tensor *wrapper = ts_collection_new(kind, count);
    for (int i = 0; wrapper && i < count; i++)
        ts_collection_set(&wrapper, i, ts_tensor_retain(items[i]));
    return wrapper;
}

ts_tensor *ts_value_copy(const ts_tensor *x, ts_device *device) {
    const ts_collection *from = ts_collection_in(x);
    ts_tensor *copy = from ? ts_collection_new(from->kind, from->count) : ts_copy(x);
    for (int i = 0; copy && from && i < from->count; i++)
        ts_collection_set(&copy, i,
                          ts_value_copy(from->items[i], from->kind == TS_MAP ? &ts_cpu : device));
    if (!from)
        ts_tensor_replace(&copy, ts_to_device(copy, device));
    return copy;
}

ts_shape_text ts_value_describe(const ts_tensor *x) {
    const ts_collection *collection = ts_collection_in(x);
    if (!collection)
        return ts_tensor_describe(x);
    ts_shape_text result = {"nothing"};
    if (collection->kind == TS_SEQUENCE)
        sprintf(result.text, "a sequence of %d", collection->count);
    if (collection->kind == TS_MAP)
        sprintf(result.text, "a map of %" PRId64, collection->items[TS_KEYS]->size);
    return result;
}
