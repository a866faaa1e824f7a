// An open HDF5 file: its groups, links and datasets.
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/heap.h"
#include "io/formats/hdf5/helper/h5.h"

// Closing a dataset may write to it.
static void forget(const h5_kept_object *object) {
    if (object->path && h5_check(H5Oclose(object->handle)))
        h5_pass_on();
    free(object->path);
}

void h5_forget_objects(h5_file *s) {
    for (int i = 0; i < H5_KEPT_OBJECTS; i++) {
        forget(&s->kept[i]);
        s->kept[i].path = NULL;
    }
}

ts_status h5_close(h5_file *s) {
    h5_forget_objects(s);
    while (s->name_count > 0)
        free(s->names[--s->name_count].name);
    free(s->names);
    H5Pclose(s->links);
    ts_status status = h5_check(H5Fflush(s->handle, H5F_SCOPE_LOCAL));
    if (h5_check(H5Fclose(s->handle)))
        status = TS_FAILED;
    free(s);
    return status;
}

bool h5_lies_in(const h5_file *file, hid_t object) {
    hid_t home = H5Iget_file_id(object);
    H5Idec_ref(home);
    return home == file->handle;
}

bool h5_is_elsewhere(const h5_file *file, hid_t dataset, hid_t creation) {
    return H5Pget_layout(creation) == H5D_VIRTUAL || H5Pget_external_count(creation) > 0 ||
           !h5_lies_in(file, dataset);
}

static ts_status open_object(const h5_file *s, const char *path, h5_kept_object *object) {
    *object = (h5_kept_object){NULL, h5_open_object(s->handle, path, s->links)};
    TS_TRY(h5_check(object->handle));
    object->path = ts_heap_format("%s", path);
    if (!object->path)
        H5Oclose(object->handle);
    return object->path ? TS_OK : TS_FAILED;
}

// Borrowed until the next call.
static h5_kept_object *find(h5_file *s, const char *path) {
    int at = 0;
    while (at < H5_KEPT_OBJECTS && !(s->kept[at].path && strcmp(s->kept[at].path, path) == 0))
        at++;
    h5_kept_object object;
    if (at < H5_KEPT_OBJECTS)
        object = s->kept[at];
    else if (open_object(s, path, &object))
        return NULL;
    else
        forget(&s->kept[--at]);
    memmove(s->kept + 1, s->kept, (size_t)at * sizeof object);
    s->kept[0] = object;
    return s->kept;
}

hid_t h5_find(h5_file *file, const char *path) {
    const h5_kept_object *object = find(file, path);
    return object ? object->handle : -1;
}

typedef struct {
    h5_names names;
    int64_t most; // or 0
} listing;

static herr_t add_name(hid_t group, const char *name, const H5L_info_t *info, void *context) {
    (void)group, (void)info;
    listing *l = context;
    if (h5_names_add(&l->names, name) < 0)
        return -1;
    return l->names.count == l->most;
}

// In the order in which they were made, if the file keeps that. To sort them HDF5 would read all,
// so the first few are taken as they come.
static ts_tensor *list_members(hid_t group, int64_t most) {
    unsigned order = 0;
    hid_t creation = H5Gget_create_plist(group);
    H5Pget_link_creation_order(creation, &order);
    H5Pclose(creation);
    listing l = {.most = most};
    herr_t result = H5Literate(group, order ? H5_INDEX_CRT_ORDER : H5_INDEX_NAME,
                               most ? H5_ITER_NATIVE : H5_ITER_INC, NULL, add_name, &l);
    return h5_names_end(&l.names, h5_check(result));
}

static ts_tensor *look_up(hid_t group, const char *name) {
    h5_names names = {0};
    bool is_name = *name && !strchr(name, '/') && strcmp(name, ".") != 0;
    htri_t exists = is_name ? H5Lexists(group, name, H5P_DEFAULT) : 0;
    return h5_names_end(&names, h5_check(exists > 0 ? h5_names_add(&names, name) : exists));
}

ts_tensor *h5_members(hid_t group, const ts_h5_request *request) {
    if (group < 0)
        return NULL;
    if (request->name)
        return look_up(group, request->name);
    ts_tensor *names = list_members(group, request->number);
    if (!names || names->size >= request->number)
        return names;
    ts_tensor_release(names);
    return list_members(group, 0);
}

ts_tensor *h5_list_of_type(hid_t dataset, const ts_h5_request *request) {
    h5_handles h = {0};
    h5_type type;
    if (dataset < 0 ||
        h5_type_for_reading(&h, h5_hold(&h, H5Dget_type(dataset)), request->field, &type))
        return h5_release_with(&h, NULL);
    return h5_release_with(&h, request->operation == TS_H5_LABELS ? h5_labels(&type)
                                                                  : h5_enum_values(&type));
}

// Keeps the message of the failed open unless the path is a soft or an external link.
static ts_status describe_dangling(hid_t file, const char *path, ts_entry *entry) {
    H5L_info_t link;
    char target[PATH_MAX];
    const char *other_file = NULL, *inner = target;
    if (H5Lget_info(file, path, &link, H5P_DEFAULT) < 0 ||
        (link.type != H5L_TYPE_SOFT && link.type != H5L_TYPE_EXTERNAL) ||
        link.u.val_size > sizeof target ||
        H5Lget_val(file, path, target, sizeof target, H5P_DEFAULT) < 0)
        return TS_FAILED;
    if (link.type == H5L_TYPE_EXTERNAL &&
        H5Lunpack_elink_val(target, link.u.val_size, NULL, &other_file, &inner) < 0)
        return TS_FAILED;
    entry->kind = TS_ENTRY_DANGLING;
    snprintf(entry->note, sizeof entry->note, "a dangling link to %.100s%s%.100s", inner,
             other_file ? " in " : "", other_file ? other_file : "");
    return TS_OK;
}

static ts_status describe_identity(hid_t object, ts_entry *entry) {
    H5G_stat_t info; // the one form of this call that every version has
    TS_TRY(h5_check(H5Gget_objinfo(object, ".", true, &info)));
    // A linked file gets a new number each time that it is opened, so its name stands for it.
    char name[PATH_MAX], resolved[PATH_MAX];
    TS_TRY(h5_check(H5Fget_name(object, name, sizeof name)));
    uint64_t hash = ts_hash_text(realpath(name, resolved) ? resolved : name);
    snprintf(entry->identity, sizeof entry->identity, "%" PRIx64 ":%lx:%lx", hash, info.objno[0],
             info.objno[1]);
    return TS_OK;
}

static ts_status describe_dataset(const h5_file *file, hid_t dataset, const char *field,
                                  ts_entry *entry) {
    h5_handles h = {0};
    h5_type type;
    hid_t space = h5_hold(&h, H5Dget_space(dataset));
    if (h5_type_for_reading(&h, h5_hold(&h, H5Dget_type(dataset)), field, &type) ||
        h5_shape(space, &entry->shape))
        return h5_release(&h, TS_FAILED);
    entry->kind = TS_ENTRY_ARRAY;
    entry->inner = type.inner;
    entry->dtype = type.text_width == 1 ? TS_UINT8 : type.dtype;
    entry->form = type.text_width == 1 ? TS_CHARACTERS : type.form;
    snprintf(entry->note, sizeof entry->note, "%s", type.note);
    hsize_t most[H5S_MAX_RANK];
    for (int i = 0, rank = H5Sget_simple_extent_dims(space, NULL, most); i < rank; i++)
        entry->unlimited |= (ts_axes)(most[i] == H5S_UNLIMITED) << i;
    hid_t creation = h5_hold(&h, H5Dget_create_plist(dataset));
    h5_describe_storage(creation, entry);
    entry->is_elsewhere = h5_is_elsewhere(file, dataset, creation);
    return h5_release(&h, TS_OK);
}

ts_status h5_describe(h5_file *file, const ts_h5_request *request, h5_result *result) {
    ts_entry *entry = &result->entry;
    *entry = (ts_entry){TS_ENTRY_GROUP, .dtype = TS_NO_DTYPE};
    hid_t object = h5_find(file, request->path);
    if (object < 0)
        return describe_dangling(file->handle, request->path, entry);
    if (H5Iget_type(object) == H5I_GROUP)
        return describe_identity(object, entry);
    if (H5Iget_type(object) != H5I_DATASET) {
        *entry = (ts_entry){TS_ENTRY_TYPE, .dtype = TS_NO_DTYPE, .note = "a named type"};
        return TS_OK;
    }
    TS_TRY(describe_dataset(file, object, request->field, entry));
    if (!request->name)
        return describe_identity(object, entry);
    TS_TRY(h5_result_add(result, h5_axis_names(file, object)));
    return h5_all_attributes(object, request->name, result);
}

ts_status h5_read(h5_file *file, const ts_h5_request *request, h5_result *result) {
    h5_kept_object *dataset = find(file, request->path);
    if (!dataset)
        return TS_FAILED;
    if (!dataset->sources_found)
        TS_TRY(h5_require_sources(file, dataset->handle, &dataset->has_raw_files));
    dataset->sources_found = true;
    TS_TRY(h5_read_slab(file, dataset->handle, request, result));
    // HDF5 reads raw files by itself, so nothing has looked at their stamps.
    if (dataset->has_raw_files)
        return h5_require_sources(file, dataset->handle, &dataset->has_raw_files);
    return TS_OK;
}

h5_file *h5_open(int64_t blob, int64_t size, const char *path, ts_h5_mode mode) {
    enum { CACHE_SLOTS = 4093, SIEVE_BYTES = 4096 };
    h5_handles h = {0};
    hid_t access = h5_hold(&h, H5Pcreate(H5P_FILE_ACCESS)), creation = H5P_DEFAULT;
    H5Pset_cache(access, 0, CACHE_SLOTS, H5_CACHE_BYTES, 1.0);
    if (mode == TS_H5_TO_CREATE) {
        // The format of HDF5 1.8 is the oldest that takes attributes of over 64 kB.
        H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
        // A run of values that is shorter than the sieve costs a read and a write of all of that.
        H5Pset_sieve_buf_size(access, SIEVE_BYTES);
        creation = h5_hold(&h, h5_creation_list(H5P_FILE_CREATE));
    }
    hid_t handle = h5_use_driver(access, path != NULL, mode == TS_H5_TO_CHANGE)
                       ? -1
                       : h5_open_blob(blob, size, path, mode, creation, access);
    h5_file *file = h5_check(handle) ? NULL : ts_heap_zeros(1, sizeof *file);
    if (file) {
        *file = (h5_file){blob, handle, H5Pcreate(H5P_LINK_ACCESS), path != NULL};
        h5_use_driver(access, path != NULL, false);
        H5Pset_elink_fapl(file->links, access); // so that a linked file has our driver too
        H5Pset_elink_acc_flags(file->links, H5F_ACC_RDONLY);
    } else if (handle >= 0) {
        H5Fclose(handle);
    } else if (mode == TS_H5_TO_READ && ts_error_last_code() == TS_ERROR_LIBRARY) {
        ts_error_prefix("the file is cut off or damaged");
    }
    h5_release(&h, TS_OK);
    return file;
}
