// Requests to S3, and to Google Cloud Storage through its XML API, which is nearly the same.
//
// An object is named by a URL such as s3://bucket/key. All after the bucket's slash is the key,
// letter for letter. Credentials go only to the endpoint of settings.h.
#ifndef TS_BUCKET_SERVICE_H
#define TS_BUCKET_SERVICE_H

#include "io/store/http.h"

bool ts_is_bucket_url(const char *location);

// Only the first two fields must be set.
typedef struct {
    const char *method, *url;
    const char *query; // encoded, sorted by name, and with = after each name
    const char *range; // a whole header
    // The version that the object must have, as ts_bucket_version gives it; "" if there must be
    // no object. A request whose condition fails is answered with 412.
    const char *condition;
    const char *mark;        // a word that is stored with the object
    const char *copy_source; // the URL of an object in the same bucket
    ts_bytes body;
    bool is_urgent;
} ts_bucket_request;

// As ts_http_send.
ts_status ts_bucket_send(const ts_bucket_request *request, ts_http_answer *answer);

// Where a request for that object would go. It goes to free().
char *ts_bucket_address(const char *url);

// Of the object that was put or looked at.
ts_header_value ts_bucket_version(const char *url, const ts_http_answer *answer);
ts_header_value ts_bucket_mark(const ts_http_answer *answer);

// False also for an error that comes with the status 200, as one of a long operation may.
bool ts_bucket_has_succeeded(const ts_http_answer *answer);

// Whether the bucket is there, and has no such key.
bool ts_bucket_lacks_key(const ts_http_answer *answer);

// Whether it is the 403 that those get for a missing key who may not list the bucket.
bool ts_bucket_may_hide_missing(const ts_http_answer *answer);

// Fails with what the service has said, and what may help.
ts_status ts_bucket_fail(const char *url, const ts_http_answer *answer);

#endif
