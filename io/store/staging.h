// New files and folders that take their places together: the changed objects of a store, or a model
// and its weights. They are written in the draft, which is then a folder, and renamed at the
// commit.
#ifndef TS_STAGING_H
#define TS_STAGING_H

#include "io/store/access.h"
#include "io/store/journal.h"

typedef struct {
    char *key; // its path below the place's folder
    // As the journal has them:
    struct ts_staged_facts {
        int64_t is_folder, had_old, key_length;
        uint64_t old_fingerprint, new_fingerprint; // of files
        int64_t new_modified;
    } facts;
} ts_staged;

// The caller sets the place. The rest start as zeros.
typedef struct {
    ts_place place;
    int count;
    ts_staged *items;
    int64_t files_made;                   // also inside folders
    ts_access folder_access, file_access; // for what replaces nothing
    bool has_draft, has_journal, is_committed;
} ts_staging;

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

// Finishes or undoes what a writer left. The caller has the turn, and removes the journal and then
// the draft.
ts_status ts_staging_recover(const ts_journal *journal, const ts_place *place);

#endif
