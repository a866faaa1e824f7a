// The pages of a patch on their way from the journal into the file, and back.
#ifndef TS_OVERWRITE_H
#define TS_OVERWRITE_H

#include "io/store/journal.h"

// A journal's pages, and the file that they are for.
typedef struct {
    int file, journal;
    int64_t old_size, count;
    const int64_t *numbers;
} ts_overwrite;

// Adds the pages as they were to a journal that has them as they are to be.
ts_status ts_overwrite_prepare(const ts_overwrite *b);

ts_status ts_overwrite_apply(const ts_overwrite *b);
ts_status ts_overwrite_undo(const ts_overwrite *b);

// For a sealed journal whose writer is gone: keeps a change that is whole, and undoes any other.
ts_status ts_overwrite_recover(int file, const ts_journal *journal, const ts_place *place);

// Whether the file still starts as it did. Any program that adds to it changes its header.
ts_status ts_overwrite_has_old_start(int file, const ts_journal_header *header, bool *result);

// Gives the file its old size, unless another program has added to it.
ts_status ts_overwrite_cut_back(int file, const ts_journal_header *header);

#endif
