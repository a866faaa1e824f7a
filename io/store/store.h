// Where bytes are read from. One file is a blob. Many objects under keys, as in a folder, in an
// archive or on a server, are a store. Either gives what it had when it was opened, or fails with
// TS_ERROR_CHANGED. Both are written through transaction.h.
#ifndef TS_STORE_H
#define TS_STORE_H

#include "io/store/blob.h"

typedef struct ts_store {
    atomic_int references;
    // On any thread. It takes a range as ts_blob_load does, and leaves the data NULL for a key that
    // has no object.
    ts_status (*get)(struct ts_store *store, const char *key, int64_t offset, int64_t size,
                     ts_bytes *bytes);
    // Calls `found` with each name under a prefix, which is empty or ends in a slash. NULL where
    // the names are known in another way.
    ts_status (*list)(struct ts_store *store, const char *prefix,
                      ts_status (*found)(void *context, const char *name), void *context);
    // Fails if another process has written any object under a prefix. NULL unless it is a folder.
    ts_status (*require_current)(struct ts_store *store, const char *prefix);
    void (*destroy)(struct ts_store *store);
    bool is_remote; // as for a blob
} ts_store;

ts_store *ts_store_retain(ts_store *store);
void ts_store_release(ts_store *store);

#endif
