// A folder of objects, as it was when it was opened.
//
// Other programs replace objects one at a time, and leave no mark on the whole. So each object that
// is read must itself be older than the opening. For a key without one, that holds for the nearest
// folder above it, from which it might have been removed.
//
// When this very process changes the folder, its readers are handed the old objects first, and can
// go on.
#ifndef TS_FOLDER_H
#define TS_FOLDER_H

#include "io/store/staging.h"
#include "io/store/store.h"

ts_store *ts_folder_open(const char *path);

// They go around this process's turn at a folder, whose own traces are no change to its readers.
// `began` is by the file system's clock.
ts_status ts_folder_begin_turn(const ts_place *place, int64_t began);
void ts_folder_end_turn(const ts_place *place, bool is_settled);

// Before a commit touches anything.
ts_status ts_folder_keep_old_objects(const ts_staging *staging);

#endif
