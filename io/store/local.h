// A file on a disk, as it was when it was opened.
//
// A reader holds no lock, so it never keeps a writer waiting. It looks at the file's stamp after
// each read instead. When this very process changes the file in place, its readers are handed the
// old pages first, and can go on.
#ifndef TS_LOCAL_H
#define TS_LOCAL_H

#include "io/store/patch.h"

ts_blob *ts_local_open(const char *path);
ts_version ts_local_version(ts_stamp stamp, uint64_t inode);

// For a commit. Between the first two, no thread reads.
void ts_local_stop_readers(void);
void ts_local_resume_readers(void);
ts_status ts_local_keep_old_pages(const ts_patch *patch);
void ts_local_restamp(const ts_patch *patch, ts_stamp stamp);

#endif
