// Files that no engine reads.
#ifndef TS_FOREIGN_H
#define TS_FOREIGN_H

#include "io/engine.h"

// Sets the error message to what the file seems to be, and what to do about it.
void ts_explain_foreign(const ts_file_head *head);

#endif
