// Files that are installed beside a module, as those of the wheel's own libraries are.
#ifndef TS_BUNDLED_H
#define TS_BUNDLED_H

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

// Writes the folder of the calling module and then `relative` to `path`, which has room for
// PATH_MAX bytes. It is inline so that it knows which module that is.
static inline bool ts_bundled_path(char *path, const char *relative) {
    static const char marker = 0;
    Dl_info module;
    char file[PATH_MAX];
    if (!dladdr(&marker, &module) || !realpath(module.dli_fname, file))
        return false;
    return snprintf(path, PATH_MAX, "%s/%s", dirname(file), relative) < PATH_MAX;
}

#endif
