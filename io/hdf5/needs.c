// What a dataset needs from outside its file: filters, and the sources of a virtual dataset.
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "io/hdf5/h5.h"

ts_status h5_require_filters(hid_t dataset) {
    hid_t creation = H5Dget_create_plist(dataset);
    ts_status status = TS_OK;
    for (int i = 0; i < H5Pget_nfilters(creation) && status == TS_OK; i++) {
        char name[64] = "";
        H5Z_filter_t filter = H5Pget_filter2(creation, (unsigned)i, NULL, &(size_t){0}, NULL,
                                             sizeof name, name, NULL);
        if (filter >= 0 && H5Zfilter_avail(filter) <= 0)
            status = ts_fail("it is compressed with HDF5 filter %d (%s), which is not installed: "
                             "name a folder with its plugin in HDF5_PLUGIN_PATH",
                             filter, *name ? name : "unnamed");
    }
    H5Pclose(creation);
    return status;
}

static bool has_dataset(const char *file_name, const char *path) {
    hid_t access = h5_file_access(), file = H5Fopen(file_name, H5F_ACC_RDONLY, access);
    hid_t dataset = file < 0 ? -1 : H5Dopen2(file, path, H5P_DEFAULT);
    h5_release(&(h5_handles){3, {access, file, dataset}}, TS_OK);
    return dataset >= 0;
}

// Looks where HDF5 does: under the name itself, then beside the parent file.
static bool has_source(const char *parent, const char *file, const char *path) {
    if (strcmp(file, ".") == 0)
        return has_dataset(parent, path);
    char beside[2 * PATH_MAX];
    const char *slash = strrchr(parent, '/');
    snprintf(beside, sizeof beside, "%.*s%s", slash ? (int)(slash - parent) + 1 : 0, parent,
             *file == '/' ? strrchr(file, '/') + 1 : file);
    return has_dataset(beside, path) || has_dataset(file, path);
}

static ts_status require_source(hid_t dataset, hid_t creation, size_t index, bool is_local) {
    char parent[PATH_MAX], file[PATH_MAX], path[PATH_MAX];
    TS_TRY(h5_check(H5Fget_name(dataset, parent, sizeof parent)));
    TS_TRY(h5_check(H5Pget_virtual_filename(creation, index, file, sizeof file)));
    TS_TRY(h5_check(H5Pget_virtual_dsetname(creation, index, path, sizeof path)));
    if (!is_local && strcmp(file, ".") != 0)
        return ts_fail(
            "it is a virtual dataset, and its source %s can be found only from a local file", file);
    // A name with %b stands for as many sources as there are.
    if (!is_local || strstr(file, "%b") || strstr(path, "%b") || has_source(parent, file, path))
        return TS_OK;
    return ts_fail("it is a virtual dataset, and its source %s in %s is missing", path, file);
}

ts_status h5_require_sources(hid_t dataset, bool is_local) {
    hid_t creation = H5Dget_create_plist(dataset);
    size_t count = 0;
    ts_status status = H5Pget_layout(creation) == H5D_VIRTUAL
                           ? h5_check(H5Pget_virtual_count(creation, &count))
                           : TS_OK;
    for (size_t i = 0; i < count && status == TS_OK; i++)
        status = require_source(dataset, creation, i, is_local);
    H5Pclose(creation);
    return status;
}
