#include "base/module.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// The shared library that holds this code, or NULL when that is the program itself.
static const char *host_library(void) {
    static const char marker = 0;
    Dl_info info;
    struct link_map *map;
    if (!dladdr1(&marker, &info, (void **)&map, RTLD_DL_LINKMAP) || !map->l_name[0])
        return NULL;
    return map->l_name;
}

// Modules call back into the engine, which a host such as stock Lua has loaded privately.
void ts_module_pin_host(void) {
    if (host_library())
        dlopen(host_library(), RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
}

// A module calls back into the first engine that was pinned. A process can have two, such as
// libtshell and the Python package.
static bool is_first_engine(void) {
    static const char marker = 0;
    void *first = dlsym(RTLD_DEFAULT, "ts_module_pin_host");
    Dl_info own, other;
    return !first || !dladdr(&marker, &own) || !dladdr(first, &other) ||
           own.dli_fbase == other.dli_fbase;
}

static bool try_folder(char *path, const char *folder, const char *below, const char *name) {
    int length = snprintf(path, PATH_MAX, "%s%s/%s.so", folder, below, name);
    return length < PATH_MAX && access(path, R_OK) == 0;
}

static bool find(char *path, const char *name) {
    const char *chosen = getenv("TSHELL_MODULE_DIR");
    if (chosen && *chosen)
        return try_folder(path, chosen, "", name);
    char host[PATH_MAX];
    if (realpath(host_library() ? host_library() : "/proc/self/exe", host)) {
        const char *folder = dirname(host);
        if (try_folder(path, folder, "/modules/.libs", name) ||
            try_folder(path, folder, "/../modules/.libs", name) ||
            try_folder(path, folder, "/tshell", name) ||
            try_folder(path, folder, "/../lib/tshell", name))
            return true;
        // In the wheel: from its program, and from its library.
        if (try_folder(path, folder, "/../libexec/tshell", name) ||
            try_folder(path, folder, "/../../../libexec/tshell", name))
            return true;
    }
    return try_folder(path, TS_MODULE_DIR, "", name);
}

bool ts_module_exists(const char *name) {
    char path[PATH_MAX];
    return find(path, name);
}

ts_status ts_module_find(const ts_module *module, char *path) {
    if (find(path, module->name))
        return TS_OK;
    if (!module->package)
        return ts_fail("the module %s.so is missing: tshell is not fully installed", module->name);
    return ts_fail("this tshell has no %s module: install %s and build it again", module->name,
                   module->package);
}

const void *ts_module_load(ts_module *module) {
    const void *exports = module->exports;
    if (exports)
        return exports;
    char path[PATH_MAX];
    if (ts_module_find(module, path))
        return NULL;
    ts_module_pin_host();
    if (!is_first_engine())
        return ts_fail_null("another copy of tshell is at work in this process: use only one of "
                            "libtshell, the Lua module and the Python package");
    void *handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    exports = handle ? dlsym(handle, "ts_module_exports") : NULL;
    if (!exports)
        return ts_fail_null("cannot load the %s module%s%s: %s", module->name,
                            module->package ? ", which needs " : "",
                            module->package ? module->package : "", dlerror());
    module->exports = exports;
    return exports;
}
