// The journal: what it takes to undo a commit of more than one step.
//
// As in SQLite, nothing that exists is touched until the journal is whole, on the disk, and sealed.
// The commit is over when the journal is removed. So whoever finds a journal without a writer knows
// what to do. If it is not sealed, the old contents are all there. If it is, the commit may have
// stopped anywhere, and is undone unless all of its steps were taken.
//
// Other programs know nothing of journals, and may have written to the target since. So a journal
// is acted on only while the contents are those that it describes.
//
// The file has a header, in the machine's byte order, and from TS_JOURNAL_BODY on a body, which
// patch.c or staging.c describes.
#ifndef TS_JOURNAL_H
#define TS_JOURNAL_H

#include "io/store/place.h"
#include "io/store/stamp.h"

enum { TS_JOURNAL_VERSION = 1, TS_JOURNAL_BODY = 4096 };

typedef enum { TS_JOURNAL_EMPTY, TS_JOURNAL_PATCH, TS_JOURNAL_STAGING } ts_journal_kind;

typedef struct {
    char magic[16];
    int64_t version, kind, is_sealed;
    int64_t count; // of pages, or of objects
    // For a patch: the file as it was.
    ts_stamp stamp;
    uint64_t fingerprint, inode;
} ts_journal_header;

typedef struct {
    int descriptor; // -1 if there is no journal
    ts_journal_header header;
} ts_journal;

// The caller has set the header from `kind` on.
ts_status ts_journal_create(ts_journal *journal, const ts_place *place);

// Once its body has been written.
ts_status ts_journal_seal(ts_journal *journal, const ts_place *place, int64_t count);

// Succeeds also if there is none. One whose header was never written is TS_JOURNAL_EMPTY.
ts_status ts_journal_open(ts_journal *journal, const ts_place *place);

ts_status ts_journal_fail_damaged(const ts_place *place);

// Tells the user that it cannot be acted on.
void ts_journal_note_overtaken(const ts_place *place);

ts_status ts_journal_remove(const ts_place *place);
void ts_journal_close(ts_journal *journal);

#endif
