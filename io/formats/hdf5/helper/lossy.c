// Two ways in which HDF5 alters values without a word. A type of reduced precision, as the n-bit
// filter goes with, clamps them. The scale-offset filter keeps a fixed number of bits or digits,
// and given values that do not fit those, it spoils their whole chunk.
#include <math.h>
#include <string.h>

#include "io/formats/hdf5/helper/h5.h"
#include "tensor/core/device.h"

// The elements as doubles, after a round through the type `via`.
static ts_tensor *converted(const ts_tensor *x, hid_t given, hid_t via) {
    ts_tensor *y = ts_tensor_new(&ts_cpu, TS_FLOAT64, TS_SHAPE(x->size));
    if (!y)
        return NULL;
    size_t count = (size_t)x->size;
    memcpy(y->data, x->data, count * H5Tget_size(given));
    bool failed = h5_check(H5Tconvert(given, via, count, y->data, NULL, H5P_DEFAULT)) ||
                  h5_check(H5Tconvert(via, H5T_NATIVE_DOUBLE, count, y->data, NULL, H5P_DEFAULT));
    return ts_tensor_checked(y, failed ? TS_FAILED : TS_OK);
}

// Floats may be rounded, as they are for any narrower type, but may not overflow.
static ts_status require_kept(const ts_tensor *given, const ts_tensor *kept, hid_t stored) {
    bool is_float = H5Tget_class(stored) == H5T_FLOAT;
    for (int64_t i = 0; i < given->size; i++) {
        double a = TS_ELEMENTS(double, given)[i], b = TS_ELEMENTS(double, kept)[i];
        if (is_float ? isfinite(a) && !isfinite(b) : a != b)
            return ts_fail("its type has %zu bits, and cannot hold the values: %g would become %g",
                           H5Tget_precision(stored), a, b);
    }
    return TS_OK;
}

ts_status h5_require_room(hid_t dataset, hid_t type, const ts_tensor *x) {
    h5_handles h = {0};
    hid_t stored = h5_hold(&h, H5Dget_type(dataset));
    bool is_number = H5Tget_class(stored) == H5T_INTEGER || H5Tget_class(stored) == H5T_FLOAT;
    if (!is_number || x->size == 0 || H5Tget_size(stored) > sizeof(double) ||
        H5Tget_size(type) > sizeof(double) || H5Tget_precision(stored) >= 8 * H5Tget_size(type))
        return h5_release(&h, TS_OK);
    ts_temps t = {0};
    const ts_tensor *given = ts_temp(&t, converted(x, type, type));
    const ts_tensor *kept = given ? ts_temp(&t, converted(x, type, stored)) : NULL;
    ts_status status = kept ? require_kept(given, kept, stored) : TS_FAILED;
    return h5_release(&h, ts_temps_end_status(&t, status));
}

// What scale-offset may change a value by; negative for a dataset without that filter.
static double allowed_error(hid_t creation) {
    enum { KIND, DIGITS, SETTINGS };
    unsigned settings[SETTINGS] = {0};
    if (H5Pget_filter_by_id2(creation, H5Z_FILTER_SCALEOFFSET, NULL, &(size_t){SETTINGS}, settings,
                             0, NULL, NULL) < 0)
        return -1;
    return settings[KIND] == H5Z_SO_INT ? 0 : pow(10, -(double)(int)settings[DIGITS]);
}

// The chunks that a box touches, as far as they lie in the dataset.
static ts_tensor *read_chunks_around(hid_t dataset, const hsize_t *first, const hsize_t *count) {
    h5_handles h = {0};
    hsize_t chunk[H5S_MAX_RANK], extent[H5S_MAX_RANK], start[H5S_MAX_RANK], length[H5S_MAX_RANK];
    hid_t space = h5_hold(&h, H5Dget_space(dataset));
    ts_shape shape = {H5Sget_simple_extent_dims(space, extent, NULL)};
    if (h5_check(H5Pget_chunk(h5_hold(&h, H5Dget_create_plist(dataset)), H5S_MAX_RANK, chunk)))
        return h5_release_with(&h, NULL);
    for (int i = 0; i < shape.rank; i++) {
        start[i] = first[i] / chunk[i] * chunk[i];
        length[i] = TS_MIN((first[i] + count[i] + chunk[i] - 1) / chunk[i] * chunk[i], extent[i]) -
                    start[i];
        shape.dims[i] = (int64_t)length[i];
    }
    ts_tensor *x = ts_tensor_new(&ts_cpu, TS_FLOAT64, &shape);
    bool failed = !x ||
                  h5_check(H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, length, NULL)) ||
                  h5_check(H5Dread(dataset, H5T_NATIVE_DOUBLE, h5_hold(&h, h5_space(&shape)), space,
                                   H5P_DEFAULT, x->data));
    return h5_release_with(&h, ts_tensor_checked(x, failed ? TS_FAILED : TS_OK));
}

static ts_status require_close(const ts_tensor *given, const ts_tensor *stored, double error) {
    const double float_rounding = 0x1p-22;
    for (int64_t i = 0; i < given->size; i++) {
        double a = TS_ELEMENTS(double, given)[i], b = TS_ELEMENTS(double, stored)[i];
        bool is_close = error > 0 && isfinite(a) && fabs(a - b) <= error + fabs(a) * float_rounding;
        if (a != b && !is_close && !(isnan(a) && isnan(b)))
            return ts_fail("its scale-offset filter cannot hold the values: %g would become %g", a,
                           b);
    }
    return TS_OK;
}

ts_status h5_flush_checked(h5_file *file, const char *path, const hsize_t *first,
                           const hsize_t *count) {
    h5_handles h = {0};
    hid_t dataset = h5_find(file, path);
    double error = allowed_error(h5_hold(&h, H5Dget_create_plist(dataset)));
    h5_release(&h, TS_OK);
    if (error < 0)
        return h5_check(H5Dflush(dataset));
    ts_temps t = {0};
    const ts_tensor *given = ts_temp(&t, read_chunks_around(dataset, first, count));
    h5_forget_objects(file);
    dataset = given ? h5_find(file, path) : -1;
    const ts_tensor *stored =
        dataset < 0 ? NULL : ts_temp(&t, read_chunks_around(dataset, first, count));
    return ts_temps_end_status(&t, stored ? require_close(given, stored, error) : TS_FAILED);
}
