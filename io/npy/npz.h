// The npz module: a zip archive of npy files, through libzip.
#ifndef TS_NPZ_H
#define TS_NPZ_H

#include "io/npy/npy.h"

ts_store *ts_npz_open(const char *path);
ts_writer *ts_npz_create(const char *path, const ts_write_options *options);

#endif
