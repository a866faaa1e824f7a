// Other programs that write a file without any lock: those that use classic netCDF, and HDF5 in
// SWMR mode or with its locking switched off, as it often is on clusters.
#ifndef TS_WRITERS_H
#define TS_WRITERS_H

#include "io/store/file.h"

// Waits a short while if another process has an HDF5 or netCDF file open for writing, and then
// fails. Other kinds of file are often held open by whoever chose their name, as with mkstemp.
ts_status ts_writers_wait(const char *path);

#endif
