// What a dataset needs from outside its file: filters, raw files, and the sources of a virtual
// dataset. For a source that it cannot find, HDF5 gives fill values and no error.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/formats/hdf5/helper/h5.h"
#include "io/store/stamp.h"

// HDF5 would follow a circle of virtual datasets until its stack overflows.
enum { MOST_DEPTH = 8 };

ts_status h5_require_filters(hid_t dataset) {
    hid_t creation = H5Dget_create_plist(dataset);
    ts_status status = TS_OK;
    for (int i = 0; i < H5Pget_nfilters(creation) && status == TS_OK; i++) {
        char name[64] = "";
        H5Z_filter_t filter = H5Pget_filter2(creation, (unsigned)i, NULL, &(size_t){0}, NULL,
                                             sizeof name, name, NULL);
        if (filter >= 0 && H5Zfilter_avail(filter) <= 0)
            status =
                ts_fail("it is compressed with HDF5 filter %d (%.63s), which is not installed: "
                        "name a folder with its plugin in HDF5_PLUGIN_PATH",
                        filter, *name ? name : "unnamed");
    }
    H5Pclose(creation);
    return status;
}

// Turns %% into %. False for a name with %b, which stands for as many sources as there are.
static bool make_plain(char *name) {
    char *to = name;
    for (; *name; name++) {
        if (*name == '%' && *++name != '%')
            return false;
        *to++ = *name;
    }
    *to = 0;
    return true;
}

// A folder of length 0 is the working one.
static hid_t open_in(const char *folder, size_t length, const char *name) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%.*s%s%s", (int)length, folder, length ? "/" : "", name) >=
        (int)sizeof path)
        return -1;
    return h5_open_source(path);
}

static hid_t open_beside(const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return open_in(path, slash ? (size_t)(slash - path) + 1 : 0, name);
}

static hid_t open_under_prefixes(const char *parent, const char *name) {
    static const char origin[] = "${ORIGIN}";
    const char *prefixes = getenv("HDF5_VDS_PREFIX");
    hid_t file = -1;
    if (prefixes && strncmp(prefixes, origin, strlen(origin)) == 0) {
        char below[2 * PATH_MAX];
        snprintf(below, sizeof below, ".%s/%s", prefixes + strlen(origin), name);
        file = open_beside(parent, below);
    }
    for (size_t length; file < 0 && prefixes && *prefixes;
         prefixes += length + (prefixes[length] == ':'))
        file = open_in(prefixes, length = strcspn(prefixes, ":"), name);
    return file;
}

// Looks where HDF5 does, in its order.
static hid_t find_file(hid_t dataset, const char *name) {
    char parent[PATH_MAX], resolved[PATH_MAX];
    if (strcmp(name, ".") == 0)
        return H5Iget_file_id(dataset);
    if (H5Fget_name(dataset, parent, sizeof parent) < 0)
        return -1;
    hid_t file = *name == '/' ? open_in("", 0, name) : -1;
    name = *name == '/' ? strrchr(name, '/') + 1 : name;
    file = file < 0 ? open_under_prefixes(parent, name) : file;
    file = file < 0 ? open_beside(parent, name) : file;
    file = file < 0 ? open_in("", 0, name) : file;
    return file < 0 && realpath(parent, resolved) ? open_beside(resolved, name) : file;
}

typedef struct {
    const h5_file *file;
    bool has_raw_files;
} search;

static ts_status require_sources(search *s, hid_t dataset, int depth);

static ts_status require_source(search *s, hid_t dataset, const char *name, const char *path,
                                int depth) {
    if (!s->file->is_local && strcmp(name, ".") != 0)
        return ts_fail(
            "it is a virtual dataset, and its source %s can be found only from a local file", name);
    if (depth == MOST_DEPTH)
        return ts_fail("it is a virtual dataset whose sources form a circle, or lie too deep");
    h5_handles h = {0};
    hid_t file = h5_hold(&h, find_file(dataset, name)),
          source = h5_hold(&h, H5Dopen2(file, path, H5P_DEFAULT));
    return h5_release(
        &h, source < 0
                ? ts_fail("it is a virtual dataset, and its source %s in %s is missing", path, name)
                : require_sources(s, source, depth + 1));
}

static ts_status require_mappings(search *s, hid_t dataset, hid_t creation, int depth) {
    size_t count = 0;
    TS_TRY(h5_check(H5Pget_virtual_count(creation, &count)));
    for (size_t i = 0; i < count; i++) {
        char name[PATH_MAX], path[PATH_MAX];
        TS_TRY(h5_check(H5Pget_virtual_filename(creation, i, name, sizeof name)));
        TS_TRY(h5_check(H5Pget_virtual_dsetname(creation, i, path, sizeof path)));
        h5_note_progress(0);
        name[PATH_MAX - 1] = path[PATH_MAX - 1] = 0;
        if ((make_plain(name) && make_plain(path)) || !s->file->is_local)
            TS_TRY(require_source(s, dataset, name, path, depth));
    }
    return TS_OK;
}

static ts_status require_unchanged(const search *s, const char *path) {
    struct stat info;
    if (stat(path, &info))
        return TS_OK; // HDF5 says so if it needs that one
    int64_t changed = ts_nanoseconds(info.st_ctim);
    if (changed > s->file->opened_at && changed <= ts_clock_now())
        return ts_file_fail_changed("file that holds its elements");
    return TS_OK;
}

// HDF5 looks for a raw file under the dataset's prefix, or else in the working folder.
static ts_status require_raw_files(search *s, hid_t dataset, hid_t creation) {
    if (!s->file->is_local)
        return ts_fail("its elements lie in other files, which can be found only from a local one");
    s->has_raw_files = true;
    ts_clock_pass(s->file->opened_at);
    char prefix[PATH_MAX] = "";
    hid_t access = H5Dget_access_plist(dataset);
    H5Pget_efile_prefix(access, prefix, sizeof prefix);
    H5Pclose(access);
    for (int i = 0; i < H5Pget_external_count(creation); i++) {
        char name[PATH_MAX] = "";
        TS_TRY(h5_check(H5Pget_external(creation, (unsigned)i, sizeof name - 1, name, NULL, NULL)));
        bool has_prefix = *prefix && *name != '/';
        TS_TRY(
            require_unchanged(s, has_prefix ? ts_path_format("%s/%s", prefix, name).text : name));
    }
    return TS_OK;
}

static ts_status require_sources(search *s, hid_t dataset, int depth) {
    h5_handles h = {0};
    hid_t creation = h5_hold(&h, H5Dget_create_plist(dataset));
    if (creation < 0)
        return TS_FAILED;
    ts_status status = TS_OK;
    if (H5Pget_external_count(creation) > 0)
        status = require_raw_files(s, dataset, creation);
    else if (H5Pget_layout(creation) == H5D_VIRTUAL)
        status = require_mappings(s, dataset, creation, depth);
    return h5_release(&h, status);
}

ts_status h5_require_sources(const h5_file *file, hid_t dataset, bool *has_raw_files) {
    search s = {file};
    ts_status status = require_sources(&s, dataset, 0);
    *has_raw_files = s.has_raw_files;
    return status;
}
