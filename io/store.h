// An open file of arrays, in a tree of groups. Paths inside it start with a slash.
#ifndef TS_STORE_H
#define TS_STORE_H

#include "tensor/index.h"

typedef enum { TS_ENTRY_GROUP, TS_ENTRY_ARRAY, TS_ENTRY_DANGLING, TS_ENTRY_TYPE } ts_entry_kind;

typedef struct {
    ts_entry_kind kind;
    ts_dtype dtype; // TS_NO_DTYPE for an array that cannot be read
    ts_shape shape, chunks;
    char identity[64]; // the same for two paths to one group
    char note[256];    // what an unreadable array holds, or where a dangling link points
} ts_entry;

// Evenly spaced elements on each axis. Steps are positive, and counts are too.
typedef struct {
    ts_shape count;
    int64_t start[TS_MAX_RANK], step[TS_MAX_RANK];
} ts_slab;

typedef struct ts_store ts_store;

// Lists of names are string tensors. The last three are NULL for a format that has no such thing.
typedef struct {
    void (*close)(ts_store *store);
    ts_tensor *(*list)(ts_store *store, const char *group);
    ts_status (*describe)(ts_store *store, const char *path, ts_entry *entry);
    ts_tensor *(*read)(ts_store *store, const char *path, const ts_slab *slab);
    ts_tensor *(*attribute_names)(ts_store *store, const char *path);
    ts_tensor *(*attribute)(ts_store *store, const char *path, const char *name);
    ts_tensor *(*axis_names)(ts_store *store, const char *path); // empty where there is none
} ts_store_methods;

struct ts_store {
    const ts_store_methods *methods;
};

// Indexes an array as if it were a tensor, and reads little more than the result needs.
ts_tensor *ts_store_index(ts_store *store, const char *path, const ts_index *index);

// For formats that read whole arrays: the slab of one, in memory of its own.
ts_tensor *ts_slab_copy(const ts_tensor *whole, const ts_slab *slab);

// Whether the slab is all of `shape`.
static inline bool ts_slab_is_whole(const ts_slab *slab, const ts_shape *shape) {
    return ts_shape_equal(&slab->count, shape);
}

#endif
