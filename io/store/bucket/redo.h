// Changing many objects together, which no object store can do by itself.
//
// The new objects are first put under other keys, as drafts. Then one more object, the journal,
// lists which drafts are to be copied where, and what is to be deleted. Putting it is the commit:
// from then on, anybody who finds the journal can finish the work, as often as need be, since the
// drafts stay until the journal is gone. Readers do not open what has a journal.
//
// Beside a target NAME, or at the top of a store with no NAME, these keys are used:
//
//   .tshell-NAME.lock       the turn: see lease.h
//   .tshell-NAME.part/...   drafts
//   .tshell-NAME.journal    a line "tshell bucket journal 1", and then for each object its key and
//                           its draft's, each ending in a zero byte. No draft means to delete it
#ifndef TS_BUCKET_REDO_H
#define TS_BUCKET_REDO_H

#include "io/store/bucket/lease.h"

// Keys count from the folder, which is a URL that ends in a slash.
typedef struct {
    char *folder, *name;
} ts_bucket_place;

// With `is_inside`, the URL is the folder, and the name is empty. Free it also after a failure.
ts_status ts_bucket_place_find(const char *url, bool is_inside, ts_bucket_place *place);
void ts_bucket_place_free(ts_bucket_place *place);

// Each gives a URL, which goes to free(). An ending is such as "lock".
char *ts_bucket_place_url(const ts_bucket_place *place, const char *key);
char *ts_bucket_place_side(const ts_bucket_place *place, const char *ending);

// Whether a key is that of metadata. Other programs then see it only after the chunks.
bool ts_key_is_document(const char *key);

ts_status ts_bucket_delete_all(const ts_bucket_place *place, const ts_texts *keys);

// `steps` has each key and then its draft, or "". Once `*is_recorded` is set, the change will be
// made even if this fails.
ts_status ts_redo_commit(const ts_bucket_place *place, ts_lease *lease, const ts_texts *steps,
                         bool *is_recorded);

// Takes the turn, and finishes or clears up what an earlier writer has left.
ts_lease *ts_redo_take_turn(const ts_bucket_place *place);

// Returns once there is no journal, and tells whether there was one.
ts_status ts_redo_settle(const char *url, bool is_inside, bool *had_journal);

#endif
