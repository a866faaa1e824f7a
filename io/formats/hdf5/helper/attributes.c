// Attributes, and the names that dimension scales give to axes.
#include <limits.h>
#include <string.h>

#include "base/heap.h"
#include "io/formats/hdf5/helper/h5.h"
#include "tensor/core/device.h"
#include "tensor/core/text.h"

static herr_t add_name(hid_t object, const char *name, const H5A_info_t *info, void *names) {
    (void)object, (void)info;
    return h5_names_add(names, name);
}

static ts_tensor *attribute_names(hid_t object) {
    h5_names names = {0};
    return h5_names_end(
        &names, h5_check(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, NULL, add_name, &names)));
}

static herr_t read_attribute(void *attribute, hid_t memory_type, void *buffer) {
    return H5Aread(*(hid_t *)attribute, memory_type, buffer);
}

ts_tensor *h5_attribute(hid_t object, const char *name) {
    if (object < 0)
        return NULL;
    h5_handles h = {0};
    hid_t attribute = h5_hold(&h, H5Aopen(object, name, H5P_DEFAULT));
    h5_type type;
    ts_shape shape;
    if (h5_type_for_reading(&h, h5_hold(&h, H5Aget_type(attribute)), NULL, &type) ||
        h5_shape(h5_hold(&h, H5Aget_space(attribute)), &shape) ||
        ts_shape_extend(&shape, &type.inner, 0, type.inner.rank))
        return h5_release_with(&h, NULL);
    ts_tensor *x = type.dtype == TS_NO_DTYPE || type.form == TS_RAGGED
                       ? ts_fail_null("cannot read %s",
                                      type.form == TS_RAGGED ? "rows of varying length" : type.note)
                       : ts_tensor_new(&ts_cpu, type.dtype, &shape);
    return h5_release_with(
        &h, x ? ts_tensor_checked(x, h5_read_elements(x, &type, read_attribute, &attribute, object))
              : NULL);
}

static bool is_among(const char *name, const char *lines) {
    size_t length = strlen(name);
    for (const char *at = lines; (at = strchr(at, '\n')); at++)
        if (strncmp(at + 1, name, length) == 0 && at[length + 1] == '\n')
            return true;
    return false;
}

// One that cannot be read does not spoil the others, unless the machine is at fault.
static ts_status add_value(hid_t object, const char *name, const ts_tensor *reasons, int64_t place,
                           h5_result *result) {
    long mishaps = ts_mishap_count();
    ts_tensor *value = h5_attribute(object, name);
    if (value || ts_mishap_count() != mishaps)
        return h5_result_add(result, value);
    return ts_text_set(reasons, place, ts_error_message(), strlen(ts_error_message()));
}

ts_status h5_all_attributes(hid_t object, const char *unwanted, h5_result *result) {
    TS_TRY(object < 0 ? TS_FAILED : h5_result_add(result, attribute_names(object)));
    const ts_tensor *names = result->tensors[result->count - 1];
    TS_TRY(h5_result_add(result, ts_tensor_new(&ts_cpu, TS_STRING, &names->shape)));
    const ts_tensor *reasons = result->tensors[result->count - 1];
    for (int64_t i = 0; i < names->size; i++) {
        const char *name = ts_text_bytes(ts_text_at(names, i));
        if (is_among(name, unwanted))
            TS_TRY(ts_text_set(reasons, i, "unwanted", strlen("unwanted")));
        else
            TS_TRY(add_value(object, name, reasons, i, result));
    }
    return TS_OK;
}

static ts_status set_last_part(const ts_tensor *names, int axis, const char *path) {
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    return ts_text_set(names, axis, name, strlen(name));
}

// NULL if it has none. References mean something else in a linked file, so those are not kept.
static const char *name_of(h5_file *file, hid_t dataset, const hobj_ref_t *reference, char *path) {
    bool keeps = h5_lies_in(file, dataset);
    for (int i = 0; keeps && i < file->name_count; i++)
        if (file->names[i].reference == *reference)
            return file->names[i].name;
    if (H5Rget_name(dataset, H5R_OBJECT, reference, path, PATH_MAX) <= 0)
        return NULL;
    char *copy = keeps ? ts_heap_text(path, strlen(path)) : NULL;
    struct h5_known_name *known = copy ? TS_APPEND(file->names, file->name_count) : NULL;
    if (known)
        *known = (struct h5_known_name){*reference, copy};
    else
        free(copy);
    return path;
}

static ts_status name_by_scales(h5_file *file, hid_t dataset, const ts_tensor *names) {
    h5_handles h = {0};
    hid_t attribute = h5_hold(&h, H5Aopen(dataset, "DIMENSION_LIST", H5P_DEFAULT));
    hid_t space = h5_hold(&h, H5Aget_space(attribute)),
          type = h5_hold(&h, H5Tvlen_create(H5T_STD_REF_OBJ));
    hvl_t scales[TS_MAX_RANK] = {0};
    ts_status status = TS_OK;
    // An attribute of that name but of another form names nothing.
    if (H5Sget_simple_extent_npoints(space) != names->size || H5Aread(attribute, type, scales) < 0)
        return h5_release(&h, TS_OK);
    for (int i = 0; i < names->size; i++) {
        char path[PATH_MAX];
        const char *name = scales[i].len ? name_of(file, dataset, scales[i].p, path) : NULL;
        if (status == TS_OK && name)
            status = set_last_part(names, i, name);
        H5free_memory(scales[i].p);
    }
    return h5_release(&h, status);
}

static bool is_scale(hid_t dataset) {
    ts_tensor *class = H5Aexists(dataset, "CLASS") > 0 ? h5_attribute(dataset, "CLASS") : NULL;
    bool found = class && class->dtype == TS_STRING && class->size == 1 &&
                 !strcmp(ts_text_bytes(ts_text_at(class, 0)), "DIMENSION_SCALE");
    ts_tensor_release(class);
    return found;
}

ts_tensor *h5_axis_names(h5_file *file, hid_t dataset) {
    h5_handles h = {0};
    ts_shape shape;
    if (h5_release(&h, h5_shape(h5_hold(&h, H5Dget_space(dataset)), &shape)))
        return NULL;
    ts_tensor *names = ts_tensor_new(&ts_cpu, TS_STRING, TS_SHAPE(shape.rank));
    char path[PATH_MAX];
    if (names && H5Aexists(dataset, "DIMENSION_LIST") > 0)
        return ts_tensor_checked(names, name_by_scales(file, dataset, names));
    if (names && shape.rank > 0 && is_scale(dataset) && H5Iget_name(dataset, path, sizeof path) > 0)
        return ts_tensor_checked(names, set_last_part(names, 0, path));
    return names;
}
