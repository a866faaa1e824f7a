// Files and stores on an HTTP server.
#ifndef TS_REMOTE_H
#define TS_REMOTE_H

#include "io/store/store.h"

ts_blob *ts_remote_blob_open(const char *url);

// Keys go between the URL's path and its query. An object that the server says was modified after
// the store's first answer counts as a change.
ts_store *ts_remote_store_open(const char *url);

enum { TS_EDITION_BYTES = 128 };

// What a server tells of a whole file.
typedef struct {
    int64_t size;
    char edition[TS_EDITION_BYTES]; // its ETag, or else when it was last modified; or empty
    bool has_tag;
    int64_t modified, now; // in seconds, by the server's clock; or 0
} ts_http_file;

// The table of the http module. `get` reads what there is of the range. It gives all from a server
// that knows no ranges.
typedef struct {
    ts_status (*get)(const char *url, int64_t offset, int64_t size, ts_bytes *bytes,
                     ts_http_file *file);
} ts_http;

#endif
