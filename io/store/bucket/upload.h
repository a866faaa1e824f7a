// A transaction in a bucket. Each function is the one of that name in ../transaction.h.
//
//   a new object          is written to a local scratch file, and uploaded. That needs no turn
//   an object in place    is downloaded first, and uploaded on the condition that it is unchanged
//   many objects          are put as drafts, and committed by a journal: see redo.h. But nobody can
//                         see the chunks of a store that has no metadata yet, so those need no
//                         drafts
#ifndef TS_BUCKET_UPLOAD_H
#define TS_BUCKET_UPLOAD_H

#include "io/store/blob.h"

typedef struct ts_upload ts_upload;

ts_upload *ts_upload_begin(const char *url, bool is_inside);
const char *ts_upload_name(const ts_upload *u);
ts_blob *ts_upload_replace_file(ts_upload *u);
ts_blob *ts_upload_change_file(ts_upload *u);
ts_blob *ts_upload_add_file(ts_upload *u, const char *key);
ts_status ts_upload_put(ts_upload *u, const char *key, const void *bytes, size_t size);

// The key "" is the whole of the folder that the transaction is inside.
ts_status ts_upload_add_folder(ts_upload *u, const char *key);

// It also takes the turn.
ts_status ts_upload_depend_on_target(ts_upload *u);

ts_blob *ts_upload_scratch(void);
ts_status ts_upload_commit(ts_upload *u);
void ts_upload_end(ts_upload *u);

#endif
