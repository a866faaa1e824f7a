// HDF5's handles, errors and dataspaces, in the engine's terms.
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/heap.h"
#include "io/formats/hdf5/helper/h5.h"
#include "io/store/file.h"
#include "tensor/core/device.h"
#include "tensor/core/text.h"

hid_t h5_hold(h5_handles *handles, hid_t handle) {
    bool failed_before = false;
    for (int i = 0; i < handles->count; i++)
        failed_before |= handles->items[i] < 0;
    if (handle < 0 && !failed_before)
        h5_fail();
    return handles->items[handles->count++] = handle;
}

ts_status h5_release(h5_handles *handles, ts_status status) {
    while (handles->count > 0)
        if (handles->items[--handles->count] >= 0)
            H5Idec_ref(handles->items[handles->count]);
    return status;
}

ts_tensor *h5_release_with(h5_handles *handles, ts_tensor *result) {
    h5_release(handles, TS_OK);
    return result;
}

static int64_t number_after(const char *text, const char *label) {
    const char *at = strstr(text, label);
    return at ? strtoll(at + strlen(label), NULL, 10) : 0;
}

static void quote_library(const char *text) {
    int length = (int)strcspn(text, "\n");
    if (strstr(text, "bad version number"))
        ts_error_set(
            "it is in a newer format than this build's HDF5 %d.%d reads, or else damaged (%.*s)",
            H5_VERS_MAJOR, H5_VERS_MINOR, length, text);
    else
        ts_error_set("HDF5 says: %.*s", length, text);
    ts_error_set_code(TS_ERROR_LIBRARY);
}

static herr_t take_reason(unsigned depth, const H5E_error2_t *error, void *context) {
    (void)context;
    const char *text = error->desc ? error->desc : "";
    if (depth > 0)
        return 0;
    if (strstr(text, "truncated file"))
        ts_file_fail_cut(number_after(text, "eof = "), number_after(text, "stored_eof = "));
    else if ((errno = (int)number_after(text, "errno = ")))
        ts_file_fail_system();
    else
        quote_library(text);
    return 0;
}

static char passed_on[512];

herr_t h5_pass_on(void) {
    if (!*passed_on)
        snprintf(passed_on, sizeof passed_on, "%s", ts_error_message());
    return -1;
}

ts_status h5_settle(void) {
    ts_status status = *passed_on ? h5_fail() : TS_OK;
    *passed_on = 0;
    return status;
}

ts_status h5_fail(void) {
    if (*passed_on)
        return ts_fail("%s", passed_on);
    ts_error_set("HDF5 failed, and gave no reason");
    ts_error_set_code(TS_ERROR_LIBRARY);
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take_reason, NULL);
    return TS_FAILED;
}

void h5_start_library(void) {
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    h5_register_filters();
}

ts_status h5_result_add(h5_result *result, ts_tensor *x) {
    ts_tensor **slot =
        x ? ts_heap_append(&result->tensors, &result->count, sizeof(ts_tensor *)) : NULL;
    if (!slot) {
        ts_tensor_release(x);
        return TS_FAILED;
    }
    *slot = x;
    return TS_OK;
}

ts_status h5_shape(hid_t space, ts_shape *shape) {
    hsize_t dims[H5S_MAX_RANK];
    int rank = space < 0 ? -1 : H5Sget_simple_extent_dims(space, dims, NULL);
    if (rank < 0)
        return space < 0 ? TS_FAILED : h5_fail();
    *shape = H5Sget_simple_extent_type(space) == H5S_NULL ? *TS_SHAPE(0) : *TS_SCALAR_SHAPE;
    for (int i = 0; i < rank; i++)
        TS_TRY(ts_shape_append(shape, (int64_t)dims[i]));
    int64_t size;
    return ts_shape_size(shape, &size);
}

hid_t h5_space(const ts_shape *shape) {
    hsize_t dims[TS_MAX_RANK];
    for (int i = 0; i < shape->rank; i++)
        dims[i] = (hsize_t)shape->dims[i];
    return shape->rank ? H5Screate_simple(shape->rank, dims, NULL) : H5Screate(H5S_SCALAR);
}

herr_t h5_names_add(h5_names *names, const char *name) {
    char **slot = TS_APPEND(names->items, names->count);
    return slot && (*slot = ts_heap_text(name, strlen(name))) ? 0 : h5_pass_on();
}

ts_tensor *h5_names_end(h5_names *names, ts_status status) {
    ts_tensor *list = status ? NULL : ts_tensor_new(&ts_cpu, TS_STRING, TS_SHAPE(names->count));
    for (int i = 0; i < names->count; i++) {
        if (list)
            list = ts_tensor_checked(
                list, ts_text_set(list, i, names->items[i], strlen(names->items[i])));
        free(names->items[i]);
    }
    free(names->items);
    return list;
}
