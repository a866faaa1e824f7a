// Choosing the kind of blob or store for a path or a URL.
#ifndef TS_STORE_OPEN_H
#define TS_STORE_OPEN_H

#include "io/store/store.h"

bool ts_is_url(const char *location);

// Each takes a path or a URL.
ts_blob *ts_blob_open(const char *location);
ts_store *ts_store_open(const char *location, bool has_turn);

#endif
