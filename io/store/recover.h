// Clearing up after writers that were killed.
#ifndef TS_RECOVER_H
#define TS_RECOVER_H

#include "io/store/place.h"

// For a writer that has the turn: finishes or undoes a commit, and removes the journal and the
// draft.
ts_status ts_recover(const ts_place *place);

// For a reader: returns once no commit is half done there. It waits for one that is going on, and
// recovers from one that has stopped. Without a journal, it writes nothing.
ts_status ts_settle_place(const ts_place *place);

// The same for a path, which need not exist.
ts_status ts_settle_path(const char *path);

// The same for a path and for every store that it is or lies in. A commit may have moved aside the
// very folder or document by which such a store is known.
ts_status ts_settle_around(const char *path);

// Removes the lock and the draft of a writer that is gone, and a journal that nothing can need.
void ts_sweep_place(const ts_place *place);

// The same for all that is in a folder.
void ts_sweep(const char *folder);

#endif
