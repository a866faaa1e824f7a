// Writing an HDF5 file.
#include <hdf5_hl.h>
#include <string.h>

#include "io/formats/hdf5/helper/h5.h"
#include "tensor/core/device.h"
#include "tensor/core/text.h"

// Strings as the addresses of their bytes, which `t` keeps alive.
static const void *elements(ts_temps *t, const ts_tensor *x) {
    if (x->dtype != TS_STRING)
        return x->size ? x->data : "";
    ts_tensor *table = ts_temp(t, ts_tensor_new(&ts_cpu, TS_UINT64, TS_SHAPE(x->size + 1)));
    for (int64_t i = 0; table && i < x->size; i++) {
        const ts_text *text = ts_text_at(x, i);
        if (strlen(ts_text_bytes(text)) != ts_text_length(text))
            return ts_fail_null("an HDF5 string cannot hold a zero byte");
        TS_ELEMENTS(const char *, table)[i] = ts_text_bytes(text);
    }
    return table ? table->data : NULL;
}

// netCDF changes only files that keep the order in which things were made. Without times, the same
// arrays give the same file.
hid_t h5_creation_list(hid_t class) {
    hid_t list = H5Pcreate(class);
    if (class != H5P_DATASET_CREATE)
        H5Pset_link_creation_order(list, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED);
    H5Pset_attr_creation_order(list, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED);
    H5Pset_obj_track_times(list, false);
    return list;
}

static hid_t link_list(h5_handles *h) {
    hid_t list = h5_hold(h, H5Pcreate(H5P_LINK_CREATE));
    H5Pset_create_intermediate_group(list, true);
    H5Pset_char_encoding(list, H5T_CSET_UTF8);
    return list;
}

static ts_status end_with(h5_handles *h, hid_t made) {
    return h5_release(h, h5_hold(h, made) < 0 ? TS_FAILED : TS_OK);
}

ts_status h5_add_group(h5_file *file, const char *path) {
    h5_handles h = {0};
    hid_t creation = h5_hold(&h, h5_creation_list(H5P_GROUP_CREATE));
    return end_with(&h, H5Gcreate2(file->handle, path, link_list(&h), creation, H5P_DEFAULT));
}

static hid_t text_type(h5_handles *h, size_t length) {
    hid_t type = h5_hold(h, H5Tcopy(H5T_C_S1));
    H5Tset_size(type, TS_MAX(length, 1));
    return type;
}

ts_status h5_add_attribute(h5_file *file, const char *path, const char *name,
                           const ts_tensor *value, bool fixed) {
    h5_handles h = {0};
    ts_temps t = {0};
    fixed &= value->dtype == TS_STRING && value->shape.rank == 0;
    hid_t type = fixed ? text_type(&h, ts_text_length(ts_text_at(value, 0)))
                       : h5_type_for_writing(&h, value->dtype),
          attribute = -1;
    const void *buffer = NULL;
    if (type >= 0)
        buffer = fixed ? ts_text_bytes(ts_text_at(value, 0)) : elements(&t, value);
    hid_t object = buffer ? h5_find(file, path) : -1;
    if (object >= 0)
        attribute = h5_hold(&h, H5Acreate2(object, name, type, h5_hold(&h, h5_space(&value->shape)),
                                           H5P_DEFAULT, H5P_DEFAULT));
    return h5_release(
        &h, ts_temps_end_status(&t, attribute < 0 ? TS_FAILED
                                                  : h5_check(H5Awrite(attribute, type, buffer))));
}

static void to_sizes(const int64_t *numbers, int count, hsize_t *sizes) {
    for (int i = 0; i < count; i++)
        sizes[i] = (hsize_t)numbers[i];
}

// All the elements of a new array get written. Without chunks, HDF5 would first write the fill
// value to each.
static ts_status set_storage(hid_t creation, const ts_entry *e) {
    if (e->chunks.rank == 0 && e->dtype != TS_STRING)
        TS_TRY(h5_check(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER)));
    hsize_t chunk[TS_MAX_RANK];
    to_sizes(e->chunks.dims, e->chunks.rank, chunk);
    TS_TRY(e->chunks.rank ? h5_check(H5Pset_chunk(creation, e->chunks.rank, chunk)) : TS_OK);
    TS_TRY(e->shuffled ? h5_check(H5Pset_shuffle(creation)) : TS_OK);
    return e->level ? h5_check(H5Pset_deflate(creation, (unsigned)e->level)) : TS_OK;
}

ts_status h5_add_array(h5_file *file, const char *path, const ts_entry *e, const ts_tensor *fill) {
    h5_handles h = {0};
    hsize_t dims[TS_MAX_RANK], most[TS_MAX_RANK];
    for (int i = 0; i < e->shape.rank; i++) {
        dims[i] = (hsize_t)e->shape.dims[i];
        most[i] = ts_axes_has(e->unlimited, i) ? H5S_UNLIMITED : dims[i];
    }
    hid_t type = e->form == TS_CHARACTERS ? text_type(&h, 1) : h5_type_for_writing(&h, e->dtype);
    if (type < 0)
        return h5_release(&h, TS_FAILED);
    hid_t creation = h5_hold(&h, h5_creation_list(H5P_DATASET_CREATE)),
          space = h5_hold(&h, e->shape.rank ? H5Screate_simple(e->shape.rank, dims, most)
                                            : H5Screate(H5S_SCALAR));
    if (set_storage(creation, e) ||
        (fill && fill->dtype == e->dtype && e->dtype != TS_STRING && fill->size == 1 &&
         h5_check(H5Pset_fill_value(creation, type, fill->data))))
        return h5_release(&h, TS_FAILED);
    return end_with(
        &h, H5Dcreate2(file->handle, path, type, space, link_list(&h), creation, H5P_DEFAULT));
}

// HDF5 converts no string of varying length to a fixed one, nor between character sets.
static hid_t memory_type(h5_handles *h, hid_t dataset, ts_dtype dtype) {
    hid_t stored = h5_hold(h, H5Dget_type(dataset));
    if (H5Tget_class(stored) != H5T_STRING)
        return H5Tget_class(stored) == H5T_ENUM &&
                       H5Tget_size(stored) == (size_t)ts_dtype_size(dtype)
                   ? h5_hold(h, H5Tget_native_type(stored, H5T_DIR_ASCEND))
                   : h5_type_for_writing(h, dtype);
    if (dtype == TS_STRING || (dtype == TS_UINT8 && H5Tget_size(stored) == 1))
        return stored;
    return ts_fail("it holds strings, and %s was given", ts_dtype_name(dtype));
}

// Strings as a type of fixed width has them, which `t` keeps alive.
static const void *padded_strings(ts_temps *t, const ts_tensor *x, hid_t type) {
    size_t width = H5Tget_size(type);
    ts_tensor *rows =
        ts_temp(t, ts_tensor_new(&ts_cpu, TS_UINT8, TS_SHAPE(x->size + 1, (int64_t)width)));
    if (!rows)
        return NULL;
    memset(rows->data, H5Tget_strpad(type) == H5T_STR_SPACEPAD ? ' ' : 0, ts_tensor_bytes(rows));
    for (int64_t i = 0; i < x->size; i++) {
        const ts_text *text = ts_text_at(x, i);
        if (ts_text_length(text) > width)
            return ts_fail_null("its strings have %zu bytes at most, and one has %zu", width,
                                ts_text_length(text));
        memcpy(rows->data + (size_t)i * width, ts_text_bytes(text), ts_text_length(text));
    }
    return rows->data;
}

static const void *elements_as(ts_temps *t, const ts_tensor *x, hid_t type) {
    bool is_fixed = x->dtype == TS_STRING && H5Tis_variable_str(type) == 0;
    return is_fixed ? padded_strings(t, x, type) : elements(t, x);
}

// A transaction covers one file.
static hid_t find_to_change(h5_file *file, const char *path) {
    h5_handles h = {0};
    hid_t dataset = h5_find(file, path);
    if (dataset < 0)
        return -1;
    hid_t creation = h5_hold(&h, H5Dget_create_plist(dataset));
    h5_note_chunks(dataset, creation);
    bool is_elsewhere = h5_is_elsewhere(file, dataset, creation);
    h5_release(&h, TS_OK);
    if (is_elsewhere)
        return ts_fail("its elements lie in another file: change that one");
    return h5_require_filters(dataset) ? -1 : dataset;
}

ts_status h5_write(h5_file *file, const char *path, const int64_t *start, const ts_tensor *x) {
    h5_handles h = {0};
    ts_temps t = {0};
    hsize_t first[TS_MAX_RANK], count[TS_MAX_RANK];
    to_sizes(start, x->shape.rank, first);
    to_sizes(x->shape.dims, x->shape.rank, count);
    hid_t dataset = find_to_change(file, path),
          type = dataset < 0 ? -1 : memory_type(&h, dataset, x->dtype);
    if (type < 0)
        return h5_release(&h, TS_FAILED);
    hid_t place = h5_hold(&h, H5Dget_space(dataset)), shape = h5_hold(&h, h5_space(&x->shape));
    const void *buffer = H5Sget_simple_extent_ndims(place) == x->shape.rank
                             ? elements_as(&t, x, type)
                             : ts_fail_null("it has another number of axes");
    bool failed = !buffer || h5_require_room(dataset, type, x) ||
                  (x->shape.rank && h5_check(H5Sselect_hyperslab(place, H5S_SELECT_SET, first, NULL,
                                                                 count, NULL))) ||
                  h5_check(H5Dwrite(dataset, type, shape, place, H5P_DEFAULT, buffer)) ||
                  h5_flush_checked(file, path, first, count);
    return h5_release(&h, ts_temps_end_status(&t, failed ? TS_FAILED : TS_OK));
}

// HDF5 gives an array its room at the first write, so it gets one element. That must have reached
// the file before tshell writes over it.
ts_tensor *h5_reserve(h5_file *file, const char *path) {
    static const hsize_t origin[H5S_MAX_RANK];
    static const double zero[2];
    h5_handles h = {0};
    hid_t dataset = h5_find(file, path);
    if (dataset < 0)
        return NULL;
    hid_t type = h5_hold(&h, H5Dget_type(dataset));
    hid_t place = h5_hold(&h, H5Dget_space(dataset));
    hid_t one = h5_hold(&h, H5Screate(H5S_SCALAR));
    if (H5Tget_size(type) > sizeof zero)
        return h5_release_with(&h, ts_fail_null("it holds no numbers"));
    if (h5_check(H5Sselect_elements(place, H5S_SELECT_SET, 1, origin)) ||
        h5_check(H5Dwrite(dataset, type, one, place, H5P_DEFAULT, zero)))
        return h5_release_with(&h, NULL);
    haddr_t offset = H5Dget_offset(dataset);
    h5_forget_objects(file);
    if (offset == HADDR_UNDEF)
        return h5_release_with(&h, ts_fail_null("it has no one place in the file"));
    ts_tensor *x = ts_tensor_new(&ts_cpu, TS_INT64, TS_SCALAR_SHAPE);
    if (x)
        *TS_ELEMENTS(int64_t, x) = (int64_t)offset;
    return h5_release_with(&h, x);
}

ts_status h5_resize(h5_file *file, const char *path, const ts_shape *shape) {
    hsize_t dims[H5S_MAX_RANK] = {0};
    to_sizes(shape->dims, shape->rank, dims);
    hid_t dataset = find_to_change(file, path);
    return dataset < 0 ? TS_FAILED : h5_check(H5Dset_extent(dataset, dims));
}

ts_status h5_make_scale(h5_file *file, const char *path, const char *name) {
    hid_t dataset = h5_find(file, path);
    return dataset < 0 ? TS_FAILED : h5_check(H5DSset_scale(dataset, name));
}

ts_status h5_attach_scale(h5_file *file, const char *path, int axis, const char *scale) {
    hid_t dataset = h5_find(file, path), other = dataset < 0 ? -1 : h5_find(file, scale);
    return other < 0 ? TS_FAILED : h5_check(H5DSattach_scale(dataset, other, (unsigned)axis));
}
