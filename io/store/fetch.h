// A range of a file on a server or in a bucket.
#ifndef TS_FETCH_H
#define TS_FETCH_H

#include "io/store/http.h"

// What a server tells of a whole file.
typedef struct {
    int64_t size;
    char edition[TS_EDITION_BYTES]; // its ETag, or else when it was last modified; or empty
    bool has_tag;
    int64_t modified, now; // in seconds, by the server's clock; or 0
    bool is_denied;        // after a failure: it was a 403 that a missing file could get too
} ts_http_file;

// Reads what there is of a range as ts_blob_load takes it, or all from a server that knows no
// ranges. It leaves the data NULL if there is no such file.
ts_status ts_fetch(const char *url, int64_t offset, int64_t size, ts_bytes *bytes,
                   ts_http_file *file);

#endif
