// A change to a file in place, which costs what it writes and keeps the file's links and owner.
//
// Bytes past the old end go straight to the file, where no reader looks for them. Changes to old
// bytes are held back in the journal, and the writer alone sees them until the commit.
//
// The commit cannot write many pages at one moment. After a kill in between, another program would
// read rows that were never written, or append to them. So the file is marked as half changed for
// that time, by a version number that such a program refuses.
#ifndef TS_PATCH_H
#define TS_PATCH_H

#include "io/store/blob.h"
#include "io/store/journal.h"
#include "io/store/pages.h"

typedef struct {
    ts_blob blob; // the file as the change has it so far
    ts_place place;
    int descriptor;
    struct stat before;
    ts_journal journal;
    ts_pages pages;
    bool has_written_pages, is_committed;
} ts_patch;

// The caller has the turn. This takes HDF5's lock. It fails with TS_ERROR_CHANGED if a writer
// that used another of the file's names has left a journal meanwhile.
ts_patch *ts_patch_begin(const ts_place *place);

// The two halves of a commit. The first may take long, and touches no old byte.
ts_status ts_patch_prepare(ts_patch *patch);
ts_status ts_patch_apply(ts_patch *patch);

// Undoes it unless it was committed, and gives the file's stamp. False if that has to be left to
// the next opening. The blob can still be released.
bool ts_patch_end(ts_patch *patch, ts_stamp *stamp);

// Finishes or undoes what a writer left. The caller has the turn, and removes the journal.
ts_status ts_patch_recover(const ts_journal *journal, const ts_place *place, bool for_writer);

// The file may have been renamed in its folder, as logs are; or copied together with its journal.
ts_path ts_patch_find_file(const ts_journal *journal, const ts_place *place);

// The place of the journal of a file that is open under one of its names.
ts_place ts_patch_journal_place(const ts_place *place, int descriptor);

// Whether the file has only grown by a change that is not committed. If so, gives its old stamp.
bool ts_patch_is_pending(const ts_place *place, int descriptor, ts_stamp *stamp);

#endif
