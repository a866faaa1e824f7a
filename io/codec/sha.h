// SHA-1 and SHA-256, from the sha module, by which a model hub names its files.
#ifndef TS_SHA_H
#define TS_SHA_H

#include "base/module.h"
#include "io/store/blob.h"

enum { TS_SHA_TEXT_BYTES = 65 };

typedef struct {
    // The hash of `prefix` and then the blob, in hexadecimal. `algorithm` is "sha1" or "sha256".
    ts_status (*of_blob)(const char *algorithm, ts_bytes prefix, ts_blob *blob, char *text);
} ts_sha;

#endif
