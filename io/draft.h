// A file or a folder is written under another name and renamed when it is whole. So a failure
// leaves an older one as it was, and those who have that one open keep what they had.
#ifndef TS_DRAFT_H
#define TS_DRAFT_H

#include <stdbool.h>

#include "tensor/error.h"

typedef struct {
    char *path, *target;
    bool is_folder;
} ts_draft;

// An empty file or folder beside the target.
ts_draft *ts_draft_new(const char *target, bool is_folder);

// Fills a draft of a file with what its target has now.
ts_status ts_draft_copy_target(const ts_draft *draft);

ts_status ts_draft_publish(const ts_draft *draft);

// Removes whatever is left under the draft's name.
void ts_draft_free(ts_draft *draft);

#endif
