// Other programs that write a file without any lock: those that use classic netCDF, and HDF5 in
// SWMR mode or with its locking switched off, as it often is on clusters.
#ifndef TS_WRITERS_H
#define TS_WRITERS_H

#include "io/store/file.h"

// Waits a short while if another process has an HDF5 or netCDF file open for writing, and then
// fails. Other kinds of file are often held open by whoever chose their name, as with mkstemp.
ts_status ts_writers_wait(const char *path);

// Fails at once if it is a classic netCDF file with such a writer. Those never take a lock, so one
// may have come since the wait.
ts_status ts_writers_require_none_classic(int descriptor);

// Where a netCDF or HDF5 file has the version of its format; or -1. While this bit is set there,
// other programs take the file for one that they cannot read: see patch.h.
enum { TS_HALF_CHANGED = 0x80 };
int64_t ts_find_version_byte(int descriptor);

// Whether HDF5's lock has a meaning for the file. Any other lock on it is the user's own business.
bool ts_is_hdf5(const char *path);

#endif
