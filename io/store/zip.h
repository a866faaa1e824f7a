// Zip archives, from the zip module.
#ifndef TS_ZIP_H
#define TS_ZIP_H

#include "io/store/store.h"

// An archive is a store, whose keys are the names of its members.
typedef struct {
    ts_store *(*open)(ts_blob *blob);
    const char *(*name)(ts_store *archive, int64_t index); // NULL past the last
    // It keeps the archive open. A compressed one is slow to read out of order.
    ts_blob *(*member)(ts_store *archive, const char *name, bool *compressed);
    // Writes an archive with a vector of names. Their contents lie end to end in a blob.
    ts_status (*pack)(ts_blob *out, const ts_tensor *names, ts_blob *contents, const int64_t *ends,
                      bool compress);
} ts_zip;

#endif
