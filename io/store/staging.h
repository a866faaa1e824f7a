// New files and folders that take their places together: the changed objects of a store, or a model
// and its weights. They are written in the draft, which is then a folder, and renamed at the
// commit. A store's objects get there by way of links, where they can: see links.h.
#ifndef TS_STAGING_H
#define TS_STAGING_H

#include "io/store/staged.h"

// A descriptor for a new file, which the caller closes; or -1. Each key may be given once.
int ts_staging_add_file(ts_staging *staging, const char *key);

// The same, for a file inside the folder that was added last.
ts_status ts_staging_add_folder(ts_staging *staging, const char *key);
int ts_staging_add_to_folder(ts_staging *staging, const char *inner_key);

// The two halves of a commit. The first may take long, and touches nothing that exists.
ts_status ts_staging_prepare(ts_staging *staging);
ts_status ts_staging_apply(ts_staging *staging);

// Undoes it unless it was committed. False if that has to be left to the next opening.
bool ts_staging_end(ts_staging *staging);

#endif
