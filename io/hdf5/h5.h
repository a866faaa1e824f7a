// What the files of the hdf5 module share. It works with HDF5 1.10 to 1.14.
#ifndef TS_H5_H
#define TS_H5_H

#include <hdf5.h>

#include "io/store.h"
#include "io/writer.h"

// The handles of one function, closed together.
typedef struct {
    int count;
    hid_t items[16];
} h5_handles;

// Takes over a handle and gives it back. One that is not valid sets the error message, unless an
// earlier one has: a call on a bad handle fails too, so a chain of calls needs one check.
hid_t h5_hold(h5_handles *handles, hid_t handle);
ts_status h5_release(h5_handles *handles, ts_status status);
ts_tensor *h5_release_with(h5_handles *handles, ts_tensor *result);

// Fails with the innermost reason on HDF5's error stack.
ts_status h5_fail(void);

static inline ts_status h5_check(int64_t result) {
    return result < 0 ? h5_fail() : TS_OK;
}

// A new access list for files, after the library has been made ready.
hid_t h5_file_access(void);

// How stored elements are brought into memory.
typedef struct {
    ts_dtype dtype;   // TS_NO_DTYPE when they cannot be
    const char *note; // then: what they are
    hid_t memory;
    size_t text_width; // of a fixed string; 0 for a variable one
} h5_type;

ts_status h5_type_for_reading(h5_handles *handles, hid_t stored, h5_type *type);

// The type that is stored for a dtype, and that has its layout in memory. Strings are variable.
hid_t h5_type_for_writing(h5_handles *handles, ts_dtype dtype);

ts_status h5_shape(hid_t space, ts_shape *shape);

// A new dataspace.
hid_t h5_space(const ts_shape *shape);

// Fills `x` by one call of `read`, which is H5Dread or H5Aread in effect.
typedef herr_t (*h5_read_fn)(void *context, hid_t memory_type, void *buffer);
ts_status h5_read_elements(const ts_tensor *x, const h5_type *type, h5_read_fn read, void *context);

ts_tensor *h5_read_slab(hid_t dataset, const ts_slab *slab);

// Fails if HDF5 would give fill values for, or cannot decode, what the dataset stores.
ts_status h5_require_sources(hid_t dataset);
ts_status h5_require_filters(hid_t dataset);

ts_tensor *h5_attribute_names(hid_t object);
ts_tensor *h5_attribute(hid_t object, const char *name);
ts_tensor *h5_axis_names(hid_t dataset);

// Names that HDF5 hands to a callback.
typedef struct {
    char **items;
    int count;
} h5_names;

herr_t h5_names_add(h5_names *names, const char *name);

// Frees the names, and gives them as a tensor when `status` is TS_OK.
ts_tensor *h5_names_end(h5_names *names, ts_status status);

ts_writer *h5_create(const char *path, const ts_write_options *options);

#endif
