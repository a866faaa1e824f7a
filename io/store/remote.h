// Files and stores on an HTTP server, or in a bucket.
#ifndef TS_REMOTE_H
#define TS_REMOTE_H

#include "io/store/fetch.h"
#include "io/store/store.h"

ts_blob *ts_remote_blob_open(const char *url);

// Keys go between the URL's path and its query. An object that the server says was modified after
// the store's first answer counts as a change, unless this process has the store's turn.
ts_store *ts_remote_store_open(const char *url, bool has_turn);

// What the two share. `what` is "file" or "store".
ts_status ts_remote_fail_changed(const char *what);
bool ts_remote_is_unchanged(const ts_http_file *a, const ts_http_file *b);

// HTTP gives times in whole seconds. So what was modified in the server's current second can be
// modified again and keep its time, until that second is over.
ts_status ts_remote_wait_out_second(int64_t answered_at);

#endif
