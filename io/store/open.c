#include "io/store/open.h"

#include <strings.h>

#include "io/store/bucket/service.h"
#include "io/store/folder.h"
#include "io/store/local.h"
#include "io/store/remote.h"

bool ts_is_url(const char *location) {
    return strncasecmp(location, "http://", 7) == 0 || strncasecmp(location, "https://", 8) == 0 ||
           ts_is_bucket_url(location);
}

ts_blob *ts_blob_open(const char *location) {
    return ts_is_url(location) ? ts_remote_blob_open(location) : ts_local_open(location);
}

ts_store *ts_store_open(const char *location, bool has_turn) {
    if (ts_is_url(location))
        return ts_remote_store_open(location, has_turn);
    return ts_folder_open(location);
}
