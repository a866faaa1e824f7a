// An open HDF5 file: its groups, links and datasets.
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "io/engine.h"
#include "io/hdf5/h5.h"
#include "tensor/heap.h"
#include "tensor/module.h"

enum { CACHE_BYTES = 64 << 20, CACHE_SLOTS = 4093, KEPT_OBJECTS = 4 };

// An open dataset holds its decoded chunks, which the next slice will often need.
typedef struct {
    char *path;
    hid_t handle;
    bool sources_found;
} kept_object;

typedef struct {
    ts_store base;
    hid_t file, links;
    kept_object kept[KEPT_OBJECTS]; // the latest first
} h5_store;

static void forget(const kept_object *object) {
    if (object->path)
        H5Oclose(object->handle);
    free(object->path);
}

static void close_store(ts_store *store) {
    h5_store *s = (h5_store *)store;
    for (int i = 0; i < KEPT_OBJECTS; i++)
        forget(&s->kept[i]);
    H5Pclose(s->links);
    H5Fclose(s->file);
    free(s);
}

static ts_status open_object(const h5_store *s, const char *path, kept_object *object) {
    *object = (kept_object){NULL, H5Oopen(s->file, path, s->links)};
    TS_TRY(h5_check(object->handle));
    object->path = ts_heap_format("%s", path);
    if (!object->path)
        H5Oclose(object->handle);
    return object->path ? TS_OK : TS_FAILED;
}

// Borrowed until the next call.
static kept_object *find(ts_store *store, const char *path) {
    h5_store *s = (h5_store *)store;
    int at = 0;
    while (at < KEPT_OBJECTS && !(s->kept[at].path && strcmp(s->kept[at].path, path) == 0))
        at++;
    kept_object object;
    if (at < KEPT_OBJECTS)
        object = s->kept[at];
    else if (open_object(s, path, &object))
        return NULL;
    else
        forget(&s->kept[--at]);
    memmove(s->kept + 1, s->kept, (size_t)at * sizeof object);
    s->kept[0] = object;
    return s->kept;
}

static herr_t add_name(hid_t group, const char *name, const H5L_info_t *info, void *names) {
    (void)group, (void)info;
    return h5_names_add(names, name);
}

static ts_tensor *list(ts_store *store, const char *path) {
    const kept_object *group = find(store, path);
    h5_names names = {0};
    return h5_names_end(&names, group ? h5_check(H5Literate(group->handle, H5_INDEX_NAME,
                                                            H5_ITER_INC, NULL, add_name, &names))
                                      : TS_FAILED);
}

// Keeps the message of the failed open unless the path is a soft or an external link.
static ts_status describe_dangling(hid_t file, const char *path, ts_entry *entry) {
    H5L_info_t link;
    char target[PATH_MAX];
    const char *other_file = NULL, *inner = target;
    if (H5Lget_info(file, path, &link, H5P_DEFAULT) < 0 || link.type == H5L_TYPE_HARD ||
        link.u.val_size > sizeof target ||
        H5Lget_val(file, path, target, sizeof target, H5P_DEFAULT) < 0)
        return TS_FAILED;
    if (link.type != H5L_TYPE_SOFT &&
        H5Lunpack_elink_val(target, link.u.val_size, NULL, &other_file, &inner) < 0)
        return TS_FAILED;
    entry->kind = TS_ENTRY_DANGLING;
    snprintf(entry->note, sizeof entry->note, "a dangling link to %.100s%s%.100s", inner,
             other_file ? " in " : "", other_file ? other_file : "");
    return TS_OK;
}

static ts_status describe_group(hid_t group, ts_entry *entry) {
    H5G_stat_t info; // the one form of this call that every version has
    TS_TRY(h5_check(H5Gget_objinfo(group, ".", true, &info)));
    // A linked file gets a new number each time that it is opened, so its name stands for it.
    char name[PATH_MAX], resolved[PATH_MAX];
    TS_TRY(h5_check(H5Fget_name(group, name, sizeof name)));
    uint64_t hash = 0;
    for (const char *at = realpath(name, resolved) ? resolved : name; *at; at++)
        hash = hash * 1099511628211U + (unsigned char)*at;
    snprintf(entry->identity, sizeof entry->identity, "%" PRIx64 ":%lx:%lx", hash, info.objno[0],
             info.objno[1]);
    return TS_OK;
}

static ts_status describe_dataset(hid_t dataset, ts_entry *entry) {
    h5_handles h = {0};
    h5_type type;
    if (h5_type_for_reading(&h, h5_hold(&h, H5Dget_type(dataset)), &type) ||
        h5_shape(h5_hold(&h, H5Dget_space(dataset)), &entry->shape))
        return h5_release(&h, TS_FAILED);
    entry->kind = TS_ENTRY_ARRAY;
    entry->dtype = type.dtype;
    snprintf(entry->note, sizeof entry->note, "%s", type.note);
    hid_t creation = h5_hold(&h, H5Dget_create_plist(dataset));
    hsize_t chunks[TS_MAX_RANK];
    int rank =
        H5Pget_layout(creation) == H5D_CHUNKED ? H5Pget_chunk(creation, TS_MAX_RANK, chunks) : 0;
    for (; entry->chunks.rank < TS_MIN(rank, TS_MAX_RANK); entry->chunks.rank++)
        entry->chunks.dims[entry->chunks.rank] = (int64_t)chunks[entry->chunks.rank];
    return h5_release(&h, TS_OK);
}

static ts_status describe(ts_store *store, const char *path, ts_entry *entry) {
    *entry = (ts_entry){TS_ENTRY_GROUP, TS_NO_DTYPE};
    const kept_object *object = find(store, path);
    if (!object)
        return describe_dangling(((h5_store *)store)->file, path, entry);
    if (H5Iget_type(object->handle) == H5I_GROUP)
        return describe_group(object->handle, entry);
    if (H5Iget_type(object->handle) == H5I_DATASET)
        return describe_dataset(object->handle, entry);
    *entry = (ts_entry){TS_ENTRY_TYPE, TS_NO_DTYPE, .note = "a named type"};
    return TS_OK;
}

static ts_tensor *read_slab(ts_store *store, const char *path, const ts_slab *slab) {
    kept_object *dataset = find(store, path);
    if (!dataset || (!dataset->sources_found && h5_require_sources(dataset->handle)))
        return NULL;
    dataset->sources_found = true;
    return h5_read_slab(dataset->handle, slab);
}

static ts_tensor *attribute_names(ts_store *store, const char *path) {
    const kept_object *object = find(store, path);
    return object ? h5_attribute_names(object->handle) : NULL;
}

static ts_tensor *attribute(ts_store *store, const char *path, const char *name) {
    const kept_object *object = find(store, path);
    return object ? h5_attribute(object->handle, name) : NULL;
}

static ts_tensor *axis_names(ts_store *store, const char *path) {
    const kept_object *object = find(store, path);
    return object ? h5_axis_names(object->handle) : NULL;
}

static ts_store *open_store(const char *path) {
    static const ts_store_methods methods = {close_store,     list,      describe,  read_slab,
                                             attribute_names, attribute, axis_names};
    hid_t access = h5_file_access();
    H5Pset_cache(access, 0, CACHE_SLOTS, CACHE_BYTES, 1.0);
    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, access);
    h5_store *s = h5_check(file) ? NULL : ts_heap_zeros(1, sizeof *s);
    if (s) {
        *s = (h5_store){{&methods}, file, H5Pcreate(H5P_LINK_ACCESS)};
        H5Pset_elink_fapl(s->links, access); // else a linked file is opened with locks
    } else if (file >= 0) {
        H5Fclose(file);
    } else if (!strstr(ts_error_message(), "cut off")) {
        ts_error_prefix("the file is cut off or damaged");
    }
    H5Pclose(access);
    return (ts_store *)s;
}

TS_MODULE_EXPORT(ts_format) = {open_store, h5_create};
