// Writing an HDF5 file.
#include <string.h>

#include "io/hdf5/h5.h"
#include "tensor/copy.h"
#include "tensor/datetime.h"
#include "tensor/heap.h"
#include "tensor/interrupt.h"
#include "tensor/text.h"

enum { CHUNK_BYTES = 1 << 20, DEFLATE_LEVEL = 4 };

typedef struct {
    ts_writer base;
    hid_t file, links;
    bool compress;
} h5_writer;

// Row-major on the host, with strings as the addresses of their bytes, which `t` keeps alive.
static const void *elements(ts_temps *t, const ts_tensor *x) {
    x = ts_temp(t, ts_contiguous(ts_temp(t, ts_to_device(x, &ts_cpu))));
    if (!x || x->dtype != TS_STRING)
        return x ? x->size ? x->data : "" : NULL;
    ts_tensor *table = ts_temp(t, ts_tensor_new(&ts_cpu, TS_UINT64, TS_SHAPE(x->size + 1)));
    for (int64_t i = 0; table && i < x->size; i++) {
        const ts_text *text = ts_text_at(x, i);
        if (strlen(ts_text_bytes(text)) != ts_text_length(text))
            return ts_fail_null("an HDF5 string cannot hold a zero byte");
        ((const char **)(void *)table->data)[i] = ts_text_bytes(text);
    }
    return table ? table->data : NULL;
}

static ts_status add_group(ts_writer *writer, const char *path) {
    const h5_writer *w = (h5_writer *)writer;
    h5_handles h = {0};
    return h5_release(&h,
                      h5_hold(&h, H5Gcreate2(w->file, path, w->links, H5P_DEFAULT, H5P_DEFAULT)) < 0
                          ? TS_FAILED
                          : TS_OK);
}

static ts_status add_attribute(ts_writer *writer, const char *path, const char *name,
                               const ts_tensor *value) {
    h5_handles h = {0};
    ts_temps t = {0};
    hid_t type = h5_type_for_writing(&h, value->dtype), attribute = -1;
    const void *buffer = type < 0 ? NULL : elements(&t, value);
    if (buffer) {
        hid_t space = h5_hold(&h, h5_space(&value->shape));
        attribute = h5_hold(&h, H5Acreate_by_name(((h5_writer *)writer)->file, path, name, type,
                                                  space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    }
    return h5_release(
        &h, ts_temps_end_status(&t, attribute < 0 ? TS_FAILED
                                                  : h5_check(H5Awrite(attribute, type, buffer))));
}

static ts_status add_text(ts_writer *writer, const char *path, const char *name, const char *text) {
    ts_tensor *value = ts_text_scalar(text, strlen(text));
    ts_status status = value ? add_attribute(writer, path, name, value) : TS_FAILED;
    ts_tensor_release(value);
    return status;
}

// Chunks are cut from the first axes, since batches are read along those.
static void set_compression(hid_t creation, const ts_tensor *x) {
    hsize_t chunk[TS_MAX_RANK];
    int64_t room = CHUNK_BYTES / ts_dtype_size(x->dtype);
    for (int i = x->shape.rank - 1; i >= 0; i--) {
        chunk[i] = (hsize_t)TS_MIN(x->shape.dims[i], room);
        room /= (int64_t)chunk[i];
    }
    H5Pset_chunk(creation, x->shape.rank, chunk);
    H5Pset_shuffle(creation);
    H5Pset_deflate(creation, DEFLATE_LEVEL);
}

static ts_status write_dataset(const h5_writer *w, const char *path, const ts_tensor *x,
                               const void *buffer) {
    h5_handles h = {0};
    hid_t type = h5_type_for_writing(&h, x->dtype);
    if (type < 0)
        return h5_release(&h, TS_FAILED);
    hid_t space = h5_hold(&h, h5_space(&x->shape)),
          creation = h5_hold(&h, H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_obj_track_times(creation, false); // so that the same arrays give the same file
    if (w->compress && x->size > 1 && x->dtype != TS_STRING)
        set_compression(creation, x);
    hid_t dataset =
        h5_hold(&h, H5Dcreate2(w->file, path, type, space, w->links, creation, H5P_DEFAULT));
    if (dataset < 0 || h5_check(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, buffer)))
        return h5_release(&h, TS_FAILED);
    return h5_release(&h, h5_check(H5Dflush(dataset)));
}

static ts_status add_array(ts_writer *writer, const char *path, const ts_tensor *x) {
    ts_temps t = {0};
    const void *buffer = ts_interrupt_check() ? NULL : elements(&t, x);
    TS_TRY(ts_temps_end_status(&t, buffer ? write_dataset((h5_writer *)writer, path, x, buffer)
                                          : TS_FAILED));
    if (x->dtype != TS_DATETIME)
        return TS_OK;
    TS_TRY(add_text(writer, path, "units", "microseconds since 1970-01-01 00:00:00"));
    return add_text(writer, path, "calendar", ts_calendar_name(x->calendar));
}

static ts_status close_writer(ts_writer *writer, bool keep) {
    h5_writer *w = (h5_writer *)writer;
    H5Pclose(w->links);
    ts_status status = H5Fclose(w->file) < 0 && keep ? h5_fail() : TS_OK;
    free(w);
    return status;
}

ts_writer *h5_create(const char *path, const ts_write_options *options) {
    static const ts_writer_methods methods = {add_group, add_attribute, add_array, close_writer};
    hid_t access = h5_file_access();
    // The format of HDF5 1.8 is the oldest that takes attributes of over 64 kB.
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
    hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    h5_writer *w = h5_check(file) ? NULL : ts_heap_zeros(1, sizeof *w);
    H5Pclose(access);
    if (!w) {
        H5Fclose(file);
        return NULL;
    }
    *w = (h5_writer){{&methods}, file, H5Pcreate(H5P_LINK_CREATE), options->compress};
    H5Pset_create_intermediate_group(w->links, true);
    H5Pset_char_encoding(w->links, H5T_CSET_UTF8);
    return &w->base;
}
