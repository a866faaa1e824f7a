// What the files of the helper program share. It works with HDF5 1.10 and later.
#ifndef TS_H5_H
#define TS_H5_H

#include <hdf5.h>

#include "io/formats/hdf5/protocol.h"
#include "io/helper/channel.h"

enum { H5_CACHE_BYTES = 64 << 20, H5_KEPT_OBJECTS = 4 };

// An open dataset holds its decoded chunks, which the next slice will often need.
typedef struct {
    char *path;
    hid_t handle;
    bool sources_found, has_raw_files;
} h5_kept_object;

typedef struct {
    int64_t blob;
    hid_t handle, links;
    bool is_local;
    bool is_remote;
    int64_t opened_at; // by tshell, which may have been before this helper started
    h5_kept_object kept[H5_KEPT_OBJECTS]; // the latest first
    // HDF5 searches the whole file for the name of what a reference points to, so names are kept.
    int name_count;
    struct h5_known_name {
        hobj_ref_t reference;
        char *name;
    } * names;
} h5_file;

// What a request gives.
typedef struct {
    ts_entry entry;
    h5_layout layout;
    int count;
    ts_tensor **tensors;
} h5_result;

// Takes over the tensor. Fails for NULL.
ts_status h5_result_add(h5_result *result, ts_tensor *x);

// main.c

extern ts_channel h5_parent;
extern const ts_tensor *h5_value; // of the request at hand, or NULL

// Work that goes on for seconds without this call is taken for a loop, and ends the process. From
// now until the next request, each step has time for that many bytes.
void h5_note_progress(double bytes);

// file.c

h5_file *h5_open(int64_t blob, int64_t size, const char *path, ts_h5_mode mode);
ts_status h5_close(h5_file *file);
void h5_forget_objects(h5_file *file); // and with them the chunks that they hold
ts_status h5_describe(h5_file *file, const ts_h5_request *request, h5_result *result);
ts_status h5_read(h5_file *file, const ts_h5_request *request, h5_result *result);

// These and those of attributes pass on the failure of an object that is negative.
ts_tensor *h5_members(hid_t group, const ts_h5_request *request);
ts_tensor *h5_list_of_type(hid_t dataset, const ts_h5_request *request);

// Whether it is the file's own, and not a linked file's.
bool h5_lies_in(const h5_file *file, hid_t object);

// Borrowed for the next few calls, or negative.
hid_t h5_find(h5_file *file, const char *path);

// Whether a dataset's elements may lie in other files.
bool h5_is_elsewhere(const h5_file *file, hid_t dataset, hid_t creation);

// handles.c

// The handles of one function, closed together.
typedef struct {
    int count;
    hid_t items[64];
} h5_handles;

// Takes over a handle and gives it back. One that is not valid sets the error message, unless an
// earlier one has: a call on a bad handle fails too, so a chain of calls needs one check.
hid_t h5_hold(h5_handles *handles, hid_t handle);
ts_status h5_release(h5_handles *handles, ts_status status);
ts_tensor *h5_release_with(h5_handles *handles, ts_tensor *result);

// Fails with the innermost reason on HDF5's error stack.
ts_status h5_fail(void);

// For a callback that has failed: keeps its message, for h5_fail to give and not HDF5's. Gives -1.
herr_t h5_pass_on(void);

// Fails if a callback has failed since this was last called.
ts_status h5_settle(void);

static inline ts_status h5_check(int64_t result) {
    return result < 0 ? h5_fail() : TS_OK;
}

void h5_start_library(void);

// driver.c

// Only from a local file can others be reached.
ts_status h5_use_driver(hid_t access, bool is_local, bool changes);

// Each opens through that driver: a blob, which shares nothing with other openings; a file as HDF5
// opens the source of a virtual dataset; and an object, through any links.
hid_t h5_open_blob(int64_t blob, int64_t size, const char *path, ts_h5_mode mode, hid_t creation,
                   hid_t access);
hid_t h5_open_source(const char *path);
hid_t h5_open_object(hid_t file, const char *path, hid_t links);

typedef struct {
    int64_t blob, offset, size;
} h5_extent;

herr_t h5_locate_chunk(hid_t dataset, const hsize_t *origin, h5_extent *extent, uint32_t *skipped);

// The start of a blob, which then need not be asked for. It is whole blocks, or all there is.
void h5_keep_first_bytes(int64_t blob, const ts_tensor *bytes);

// While it is on, tshell is told to fetch all the nodes that a node of a chunk index points to.
void h5_foresee_index(bool is_on);

// filters.c

void h5_register_filters(void);

// False for a filter that is none of tshell's codecs.
bool h5_codec_for(H5Z_filter_t filter, ts_codec_kind *kind);

// The other files.

// How stored elements are brought into memory.
typedef struct {
    ts_dtype dtype;   // TS_NO_DTYPE when they cannot be
    const char *note; // then: what they are
    hid_t memory;
    size_t text_width; // of a fixed string; 0 for a variable one
    ts_element_form form;
    bool refers; // they are references to objects, which are read as their paths
    ts_shape inner;
    hid_t element; // the stored type, without the records, arrays and rows that it lies in
} h5_type;

// `field` may be NULL.
ts_status h5_type_for_reading(h5_handles *handles, hid_t stored, const char *field, h5_type *type);

// The names of an enumeration or of the fields of records, and the values of the former.
ts_tensor *h5_labels(const h5_type *type);
ts_tensor *h5_enum_values(const h5_type *type);

// The type that is stored for a dtype, and that has its layout in memory. Strings are variable.
hid_t h5_type_for_writing(h5_handles *handles, ts_dtype dtype);

ts_status h5_shape(hid_t space, ts_shape *shape);

// A new dataspace.
hid_t h5_space(const ts_shape *shape);

// Fills `x` by one call of `read`, which is H5Dread or H5Aread in effect.
typedef herr_t (*h5_read_fn)(void *context, hid_t memory_type, void *buffer);
ts_status h5_read_elements(const ts_tensor *x, const h5_type *type, h5_read_fn read, void *context,
                           hid_t near);

ts_status h5_read_slab(const h5_file *file, hid_t dataset, const ts_h5_request *request,
                       h5_result *result);

// Whether what was never written reads as a fill value. If not, HDF5 leaves the buffer as it was.
bool h5_is_filled(hid_t creation);

// Sets the result's layout, if the elements are stored as tshell can read them.
ts_status h5_locate(const h5_file *file, hid_t dataset, hid_t creation, const h5_type *type,
                    const ts_slab *slab, h5_result *result);

// Allows the time that it may take to decode or encode one of a dataset's chunks.
void h5_note_chunks(hid_t dataset, hid_t creation);

// Sets the chunks and the compression.
void h5_describe_storage(hid_t creation, ts_entry *entry);

// Fails if HDF5 would give fill values for, or cannot decode, what the dataset stores.
// The first also fails if a raw file of external storage has changed since the opening, and tells
// whether there are any.
ts_status h5_require_sources(const h5_file *file, hid_t dataset, bool *has_raw_files);
ts_status h5_require_filters(hid_t dataset);

ts_status h5_all_attributes(hid_t object, const char *unwanted, h5_result *result);
ts_tensor *h5_attribute(hid_t object, const char *name);
ts_tensor *h5_axis_names(h5_file *file, hid_t dataset);

// Names that HDF5 hands to a callback.
typedef struct {
    char **items;
    int count;
} h5_names;

herr_t h5_names_add(h5_names *names, const char *name);

// Frees the names, and gives them as a tensor when `status` is TS_OK.
ts_tensor *h5_names_end(h5_names *names, ts_status status);

hid_t h5_creation_list(hid_t class);

// Fails if the dataset's type has too few bits for the elements, which are of the type given.
ts_status h5_require_room(hid_t dataset, hid_t type, const ts_tensor *x);

// Writes out the chunks that hold a box of a dataset. Fails if its filters did not keep the values.
ts_status h5_flush_checked(h5_file *file, const char *path, const hsize_t *first,
                           const hsize_t *count);

// The operations that write.
ts_status h5_add_group(h5_file *file, const char *path);
ts_status h5_add_array(h5_file *file, const char *path, const ts_entry *entry,
                       const ts_tensor *fill);
ts_status h5_add_attribute(h5_file *file, const char *path, const char *name,
                           const ts_tensor *value, bool fixed);
ts_status h5_write(h5_file *file, const char *path, const int64_t *start, const ts_tensor *x);
ts_tensor *h5_reserve(h5_file *file, const char *path);
ts_status h5_resize(h5_file *file, const char *path, const ts_shape *shape);
ts_status h5_make_scale(h5_file *file, const char *path, const char *name);
ts_status h5_attach_scale(h5_file *file, const char *path, int axis, const char *scale);

#endif
