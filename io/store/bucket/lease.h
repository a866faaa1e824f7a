// A writer's turn in a bucket.
//
// A bucket has no locks, but it can put an object on the condition that there is none. So the turn
// is such an object. Nothing removes it when its holder is killed, so it holds only for some
// seconds, and a thread keeps renewing it. Another writer takes over one that has run out, on the
// condition that it is still the same. Only the service's clock is compared with its own times.
#ifndef TS_BUCKET_LEASE_H
#define TS_BUCKET_LEASE_H

#include "io/store/bucket/objects.h"

typedef struct ts_lease ts_lease;

// What a writer that has not ended well may have left behind.
typedef enum {
    TS_LEFT_NOTHING,
    TS_LEFT_DRAFTS,
    TS_LEFT_NEW_STORE, // also chunks of a store that has no metadata yet
} ts_leftovers;

// Waits for the turn, and tells what the last holder has left.
ts_lease *ts_lease_take(const char *url, ts_leftovers *found);

// Tells any successor what there would be to clear up.
ts_status ts_lease_declare(ts_lease *lease, ts_leftovers leftovers);

// Fails unless the turn is sure to last a while longer.
ts_status ts_lease_require(ts_lease *lease);

// The same, and asks the service, in case that ignores conditions.
ts_status ts_lease_verify(ts_lease *lease);

// Unless all `is_tidy`, the object stays until it runs out, so that the next writer clears up.
void ts_lease_end(ts_lease *lease, bool is_tidy);

// For a reader, who may have no right to write.
ts_status ts_lease_is_held(const char *url, bool *is_held);

#endif
