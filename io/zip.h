// Zip archives, from the zip module.
#ifndef TS_ZIP_H
#define TS_ZIP_H

#include "io/blob.h"

typedef struct ts_archive ts_archive;

typedef struct {
    ts_archive *(*open)(ts_blob *blob);
    void (*release)(ts_archive *archive);
    const char *(*name)(ts_archive *archive, int64_t index); // NULL past the last
    // It keeps the archive open. A compressed one is slow to read out of order.
    ts_blob *(*member)(ts_archive *archive, int64_t index, bool *compressed);
    // Packs files, which a vector of strings names, under the names in another.
    ts_status (*pack)(const char *path, const ts_tensor *names, const ts_tensor *files,
                      bool compress);
} ts_zip;

#endif
