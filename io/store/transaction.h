// A change that is whole or absent, whatever stops it. All that tshell writes goes through one.
//
// Beginning waits for the target's turn, and clears up after any writer that was killed. Then the
// change takes one of three forms, and no reader sees any of it before the commit:
//
//   a new file            is written as a draft, and renamed
//   a file in place       holds back its changes to old bytes: see patch.h
//   files and folders     wait in a draft, and are renamed together: see staging.h
//
// The last two take several steps to commit, and keep a journal meanwhile: see journal.h.
//
// A target in a bucket has the same forms, by other means: see bucket/upload.h.
#ifndef TS_TRANSACTION_H
#define TS_TRANSACTION_H

#include "io/store/blob.h"

typedef struct ts_transaction ts_transaction;

// For a file or a folder as a whole, which need not exist.
ts_transaction *ts_transaction_begin(const char *path);

// For what is inside a folder.
ts_transaction *ts_transaction_begin_inside(const char *folder);

// The target's own name, where a link has led to it.
const char *ts_transaction_name(const ts_transaction *t);

// Each gives a blob to write, which the caller releases: an empty one, or the file as it is.
ts_blob *ts_transaction_replace_file(ts_transaction *t);
ts_blob *ts_transaction_change_file(ts_transaction *t);

// A key is a path inside the folder; or else the target's name, or a longer one beside it. Each may
// be given once.
ts_blob *ts_transaction_add_file(ts_transaction *t, const char *key);
ts_status ts_transaction_put(ts_transaction *t, const char *key, const void *bytes, size_t size);

// An empty folder in place of whatever has that key. Keys below it that are put next go there.
ts_status ts_transaction_add_folder(ts_transaction *t, const char *key);

// For a new file that is made from the old: the commit fails if a program that takes no turns has
// changed that from now on.
ts_status ts_transaction_depend_on_target(ts_transaction *t);

// Room on the target's disk, which is given back when the blob is released.
ts_blob *ts_transaction_scratch(ts_transaction *t);

// After a failure, nothing has changed.
ts_status ts_transaction_commit(ts_transaction *t);

// Gives up whatever was not committed, and the turn. It leaves the thread's message alone.
void ts_transaction_end(ts_transaction *t);

// Whether this process has any.
bool ts_transaction_is_open(void);

// For the handler of a signal that ends the process. If a transaction is open, the signal is raised
// again when the last has ended, and the caller should interrupt the work. False otherwise, and for
// a second signal.
bool ts_transaction_postpone_signal(int signal);

#endif
