// Signature version 4, by which S3 and Google's XML API know who asks.
#ifndef TS_SIGNATURE_H
#define TS_SIGNATURE_H

#include "io/store/bucket/settings.h"
#include "io/store/http.h"

// The two differ only in these words.
typedef struct {
    const char *prefix; // of the service's own headers
    const char *algorithm, *service, *ending;
} ts_dialect;

extern const ts_dialect ts_amazon_dialect, ts_google_dialect;

enum { TS_MOST_HEADERS = 16 };

// Lines such as "host:example.org", with lower-case names. NULL follows the last.
typedef struct {
    int count;
    char *lines[TS_MOST_HEADERS + 1];
} ts_headers;

// Takes over a line from the heap, and fails if it is NULL.
ts_status ts_headers_add(ts_headers *headers, char *line);
void ts_headers_free(ts_headers *headers);

// The path and the query are encoded, and the query's entries sorted.
typedef struct {
    const char *method, *path, *query;
    ts_bytes body;
} ts_signed_parts;

// Signs all the headers so far, and adds those that a signature needs.
ts_status ts_sign(const ts_bucket_settings *settings, const ts_dialect *dialect,
                  const ts_signed_parts *parts, ts_headers *headers);

#endif
