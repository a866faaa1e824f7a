// NumPy's array format, alone in a file or as a member of an archive.
#ifndef TS_NPY_H
#define TS_NPY_H

#include "io/store.h"
#include "io/writer.h"

#define TS_NPY_MAGIC "\223NUMPY"

// Bytes that are read in order.
typedef struct {
    ts_status (*read)(void *context, void *bytes, size_t size);
    void *context;
    int64_t size;
} ts_npy_source;

typedef struct {
    ts_dtype dtype; // TS_NO_DTYPE when it cannot be read
    ts_shape shape;
    char code;     // NumPy's letter for the kind
    int64_t width; // of a stored element, in bytes
    char unit[8];  // of a time
    bool swapped, fortran;
    int64_t offset; // of the first element
    char note[96];  // what the array holds, when it cannot be read
} ts_npy_header;

ts_status ts_npy_read_header(const ts_npy_source *source, ts_npy_header *header);
void ts_npy_describe(const ts_npy_header *header, ts_entry *entry);

// Reads the elements, which follow the header.
ts_tensor *ts_npy_read_body(const ts_npy_source *source, const ts_npy_header *header);

// The bytes of a file, as two contiguous host tensors. On failure one may have been made.
ts_status ts_npy_encode(const ts_tensor *x, ts_tensor **header, ts_tensor **body);

// A file of its own is a store with one array, which any path names.
ts_store *ts_npy_open(const char *path);
ts_writer *ts_npy_create(const char *path, const ts_write_options *options);

#endif
