// Whole files in memory. One that changes under its mapping gives an error, and no bus error.
#ifndef TS_MAPPING_H
#define TS_MAPPING_H

#include <sys/stat.h>

#include "tensor/core/storage.h"

// The whole file, read-only. A small one is read, and a large one mapped. `info` tells which file
// it was.
ts_storage *ts_file_map(const char *path, struct stat *info);

// Fails if the storage is a mapping whose file has been cut or written to. What was read from it
// since may be wrong. Renaming another file over it does no harm.
ts_status ts_file_require_unchanged(const ts_storage *storage);

// The same for each operation on a tensor, which looks at the file only once in a millisecond.
ts_status ts_file_require_lately_unchanged(const ts_storage *storage);

// Gives back the memory of bytes that have been copied out, if they lie in a mapped file. They can
// still be read.
void ts_file_forget(const ts_storage *file, const void *start, size_t size);

#endif
