// Shared objects loaded at first use, so that start-up pays for no library that goes unused.
#ifndef TS_MODULE_H
#define TS_MODULE_H

#include "base/error.h"

typedef struct {
    const char *name;    // NAME.so, which exports a table called ts_module_exports
    const char *package; // the Debian package that it is built from, or NULL
    const void *_Atomic exports;
} ts_module;

// The module's table, or NULL with a message that names the package. Modules are looked for in
// $TSHELL_MODULE_DIR, then relative to the program (build tree, moved installation), then where
// they were installed.
const void *ts_module_load(ts_module *module);

// Writes where it is to `path`, which has room for PATH_MAX bytes; or fails with that message.
ts_status ts_module_find(const ts_module *module, char *path);

// Whether NAME.so can be found. It is not loaded.
bool ts_module_exists(const char *name);

// Keeps the library that holds the engine loaded for good, and open to modules.
void ts_module_pin_host(void);

#define TS_MODULE_EXPORT(type) __attribute__((visibility("default"))) const type ts_module_exports

#endif
